/* Paths of a host directory that no change of a sandbox's may replace. */
#pragma once

#include "sandbox/changes/list.h"

/* `masks` is a list (fs/masks.h) whose paths are beneath `workspace`. Returns why the change's
 * path, or a directory above it, must stay as it is; or NULL. */
const char *protected_why(struct slice masks, const char *workspace, const struct change *);

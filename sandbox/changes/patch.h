/* Kept changes as a patch that `git apply` takes. Git writes it, from copies of the files before
 * and after, with none of the workspace's configuration. */
#pragma once

#include "sandbox/changes/apply.h"

/* Leaves out what the host already has. */
MUST_USE bool patch_print(struct kept *, struct path_selection, struct problem *);

/* Removing a tree that a sandbox or an image may have shaped. */
#pragma once

#include "base/common.h"

/* Removes `name`, which is as for openat, with all beneath it, whatever the depth and the modes.
 * Follows no link and enters no other mount. Succeeds if it does not exist. Sets errno. */
MUST_USE bool remove_tree(int directory, const char *name);

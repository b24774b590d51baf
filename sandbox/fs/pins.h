/* Keeps a directory from being renamed or removed. The kernel does that for any directory that has
 * a mount on it in this namespace. A mount in plain view would also stop files from being moved in
 * and out (EXDEV), so it is made on a copy of the directory, in a place that is out of sight. */
#pragma once

#include "base/common.h"

/* Makes that place, once the root is built. Its descriptor, or -1. Both set errno. */
int pins_open(void);
/* Does nothing to a directory that is pinned already. */
MUST_USE bool pins_add(int pins, int directory);

/* The kernel that a microVM boots: a distribution's bzImage and the modules that are installed with
 * it. What a VM needs from those is unpacked once, into the data directory. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

#include <limits.h>

enum { KERNEL_RELEASE_BYTES = 128, KERNEL_ID_BYTES = KERNEL_RELEASE_BYTES + 64 };

struct kernel {
    char path[PATH_MAX], modules[PATH_MAX];
    char id[KERNEL_ID_BYTES]; /* A file name, which changes with the kernel. */
};

/* `path` is NULL for the newest in /boot. */
MUST_USE bool kernel_find(const char *path, struct kernel *, struct problem *);
/* Opens the uncompressed kernel, and the start of an initial RAM disk with its modules. */
MUST_USE bool kernel_open(const struct kernel *, int *image, int *modules, struct problem *);

/* Adds a file to an initial RAM disk, which is a cpio archive. */
void initrd_add(struct buf *archive, const char *path, struct slice content);

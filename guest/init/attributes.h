/* A file's extended attributes that have a request's prefix. These block, and set errno.
 *
 * gVisor has no extended attributes on the files that it is given. There they are kept in a side
 * file in /dev/shm, which sandbox/preload/gvisor.c uses too. Its name has the inode's number, which
 * follows a rename. It is a list: the file's size, since that number may be used again, and then
 * each NAME=VALUE. */
#pragma once

#include "base/problem.h"
#include "guest/protocol.h"

#include <sys/stat.h>

/* Adds NAME=VALUE for each, without the prefix. */
void attributes_read(const char *path, const struct stat *, const char *prefix, struct buf *list);
MUST_USE bool attributes_replace(const struct guest_request *, int file, struct problem *);

/* Single files of an image, for the init, once the image is its root. The image chose every link,
 * and the init can reach more than the workload can, so a path may not leave the image's own file
 * system. All of these set errno. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

bool image_file_exists(const char *path);
/* Appends a regular file. */
bool image_file_read(const char *path, size_t max_bytes, struct buf *out);
/* With its parents. Those that it makes get this owner. An O_PATH descriptor, or -1. */
int image_file_make_directory(const char *path, uid_t, gid_t);
/* In place of whatever has the name, be it a link. Makes the parents. */
bool image_file_replace(const char *path, struct slice bytes, uid_t, gid_t);
/* To a regular file, through links, as a line of its own. `seen` keeps two paths to one file from
 * appending twice. */
bool image_file_append(const char *path, struct slice bytes, struct buf *seen);

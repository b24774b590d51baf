/* What yett has put in an image's upper directory before the first command: mount points, names and
 * trust. Until the sandbox changes them, they are in no event and no snapshot. */
#pragma once

#include "base/buf.h"
#include "sandbox/scan.h"

void own_files_list(int upper, struct buf *list);
/* A directory counts whatever has been made in it since. */
bool own_files_have(struct slice list, const struct scan_entry *);
/* Appends the paths, each with its NUL, that are as yett left them, with all beneath them. */
void own_files_list_untouched(struct slice list, int upper, struct buf *paths);

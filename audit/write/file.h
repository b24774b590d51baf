/* An audit file that is open for writing, and holds whole lines whatever goes wrong. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

#include <sys/types.h>

struct audit_file {
    int fd;
    char *name;
    size_t begun;    /* How much of the next line has been written and could not be taken back. */
    off_t torn_size; /* Its size, if it was found ending in the middle of a line; else 0. */
};

/* NULL or "-" is standard output. The file is share-locked, which keeps it from being pruned. */
MUST_USE bool audit_file_open(struct audit_file *file, const char *path, struct problem *);
/* Makes one write, and drops from `lines` those that are now whole in the file. Returns 0 if it
 * got anywhere, else an errno. */
int audit_file_write(struct audit_file *file, struct buf *lines);
/* Goes on in `next`, which is left closed. If it is the same file, a half line is continued. */
void audit_file_replace(struct audit_file *file, struct audit_file *next);
void audit_file_close(struct audit_file *file);

/* An audit file that is open for writing, and holds whole lines whatever goes wrong. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

#include <sys/types.h>

struct audit_file {
    int fd;
    int reader; /* The same file, or -1 if it is no plain file or may not be read. */
    char *name;
    size_t begun;    /* How much of the next line has been written and could not be taken back. */
    off_t torn_size; /* Its size, if it was found ending in the middle of a line; else 0. */
    off_t size;      /* What it would be if nobody else wrote; -1 until it is first checked. */
    bool folder_synced;
};

#define AUDIT_FILE_CLOSED ((struct audit_file){.fd = -1, .reader = -1})

enum audit_file_change {
    AUDIT_FILE_AS_LEFT,
    AUDIT_FILE_GROWN, /* Another writer has appended. */
    AUDIT_FILE_NEW,   /* Newly opened, or truncated, as by logrotate's copytruncate. */
};

/* NULL or "-" is standard output. The file is share-locked, which keeps it from being pruned. */
MUST_USE bool audit_file_open(struct audit_file *file, const char *path, struct problem *);
/* Makes one write, and drops from `lines` those that are now whole in the file. Returns 0 if it
 * got anywhere, else an errno. */
int audit_file_write(struct audit_file *file, struct buf *lines);
/* What has happened to it since the last check, apart from this writer's own writes. */
enum audit_file_change audit_file_check(struct audit_file *file);
/* Appends the last bytes that it had at that check, or nothing if they cannot be read. */
void audit_file_read_tail(const struct audit_file *file, size_t max_bytes, struct buf *out);
int audit_file_sync(struct audit_file *file); /* Returns 0 or an errno. */
/* Goes on in `next`, which is left closed. If it is the same file, a half line is continued. */
void audit_file_replace(struct audit_file *file, struct audit_file *next);
void audit_file_close(struct audit_file *file);

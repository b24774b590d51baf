/* Revocations for a gateway that has no store: a file in its state directory, with a line
 * "TIME ID" for each. It is always replaced whole. These functions block, but for the first. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

#define REVOCATION_FILE "revoked-tokens"

enum { REVOCATION_FILE_BYTES = 32 * MIB };
/* A line is dropped once it is too old to matter by the times of all of this many last lines. */
enum { REVOCATION_RECENT_LINES = 1000 };

MUST_USE bool revocation_line_parse(struct slice line, struct slice *id, int64_t *wall_ms);

enum revocation_reading {
    REVOCATIONS_UNREADABLE,
    REVOCATIONS_DAMAGED, /* Passing over the bad line would bring a token back. The others count. */
    REVOCATIONS_READ,    /* Also if there is no file. */
};

/* Appends the lines. `problem` is set for the first two outcomes. */
MUST_USE enum revocation_reading revoked_file_read(const char *directory, struct buf *lines,
                                                   struct problem *);
/* Also drops the lines that no longer matter. Safe when several processes do it at once. */
MUST_USE bool revoked_file_add(const char *directory, struct slice id, int64_t wall_ms,
                               struct problem *);

/* The output of a detached command, kept in its folder of the registry for `yett attach`.
 *
 * The file `output` starts with the line "yett-output 1". Records follow: a byte for the descriptor
 * (1 or 2), a 32-bit length in network order, and the bytes. A full file becomes `output.old`, and
 * the next one starts with a record for descriptor 0 that holds its 32-bit serial number. */
#pragma once

#include "sandbox/control/registry.h"

enum { OUTPUT_FILE_BYTES = 32 * MIB, OUTPUT_RECORD_BYTES = 64 * KIB, OUTPUT_MESSAGES_BYTES = MIB };

struct output_writer {
    const char *folder; /* Borrowed. */
    int fd;             /* -1 once a write has failed. */
    size_t written;
    uint32_t serial;
};

MUST_USE bool output_open(struct output_writer *, const char *folder, struct problem *);
/* Says so, once, if the output can no longer be kept. */
void output_write(struct output_writer *, int descriptor, struct slice bytes);
void output_close(struct output_writer *);

/* The file `messages` is the standard error of a detached supervisor and of its gateway. */
int output_open_messages(const struct registry_entry *);  /* Makes it. Sets errno. */
void output_show_messages(const struct registry_entry *); /* On standard error. */

/* Copies what is there to this process's standard output and error, and follows it until the
 * supervisor has gone. The entry then has its last state. */
MUST_USE bool output_follow(struct registry_entry *, struct problem *);

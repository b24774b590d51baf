/* The files of a sandbox that has no image, saved as one file on the host.
 *
 * It starts with the line "yett-files 1". Entries follow, each directory before what is in it: nine
 * 32-bit numbers in network order (see enum number in saved.c), a name, a link's target, and
 * extended attributes as NAME, NUL, a 32-bit length and the value. A regular file's entry is
 * followed by pieces {offset in 64 bits, length in 32, bytes}, and a last one of length 0. An entry
 * with mode 0 ends the file. Hard links become copies, and sockets and pipes are left out. */
#pragma once

#include "sandbox/plan.h"

/* Both block while a child process does the work. `store` is the root of the sandbox's tmpfs, with
 * nothing mounted beneath it. While saving, the sandbox must be frozen; the file appears whole or
 * not at all. */
MUST_USE bool saved_write(const struct plan *, int user_namespace, int store, const char *path,
                          struct problem *);
MUST_USE bool saved_restore(const struct plan *, int user_namespace, int store, const char *path,
                            struct problem *);

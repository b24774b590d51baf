/* What the programs share that compile a seccomp filter at build time (cmake/seccomp.cmake). They
 * run on the machine that builds, which may be of another architecture than the target. They are no
 * part of yett. Each function here exits with a message if it fails. */
#pragma once

#include <linux/filter.h>
#include <seccomp.h>
#include <stdio.h>

struct generator {
    scmp_filter_ctx filter; /* It has the target's ABI and no other. */
    uint32_t abi;
    FILE *out;
};

/* The arguments are a name for the target that libseccomp knows, or "native", and the output. */
struct generator generator_start(int argc, char **argv, uint32_t default_action);
void generator_check(int libseccomp_result, const char *what);
/* Writes the prologue and then the filter, as the array `program`, and closes the output. */
void generator_finish(struct generator *, const struct sock_filter *prologue, size_t count);

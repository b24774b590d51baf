/* Runs a command in a fresh sandbox, and returns when nothing of that is left.
 *
 * Three processes take part. The launcher, which calls this, stays on the host: it speaks to the
 * gateway (attach.h), keeps the record and watches the limits. Its child is the sandbox's init
 * (init.h), and that one's child is the command (command.h). */
#pragma once

#include "policy/spec/sandbox.h"

struct launch {
    const struct sandbox_spec *spec;
    const char *id;
    char **command;
    const char *policy_name;          /* For a shared gateway; else "". */
    const char *const *private_files; /* To hide, beside those that the gateway names. */
    size_t private_file_count;
    /* Gives a blocking control connection, or -1. It may fork: the caller of it has one thread. */
    int (*connect)(void *owner, struct problem *);
    void *owner;
};

/* Says what goes wrong, and returns the status to exit with. It takes over the process: its
 * standard input and output, its signals, and perhaps its cgroup. */
int launch_sandbox(const struct launch *);

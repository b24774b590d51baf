/* Confines the calling process and all that it starts: capabilities, Landlock and seccomp. */
#pragma once

#include "base/problem.h"

/* Zeroed, these give an ordinary sandbox that can write nowhere. */
struct confine_options {
    /* Paths as the sandbox sees them. Each list ends with NULL. */
    const char *const *writable;
    const char *const *executable; /* All that may run. NULL permits everything. */

    bool trace;        /* Programs, opened files and connections go to the listener too. */
    bool renames;      /* So do renames, if there is a listener. */
    bool pinned;       /* CPU affinity enforces --cpus, so it cannot be changed. */
    bool shares_group; /* The process group has members outside the sandbox. */

    bool ptrace; /* Debuggers and sanitizers work. PID 1 is safe only while it is not dumpable. */
    /* User namespaces, and mounts inside them. Landlock forbids mounts, so this goes without it,
     * and cannot be combined with `executable`. It also permits openat2, which is not traced. */
    bool nested;
    /* The caller is uid 0. It keeps power over files, ids and processes, and none over the network
     * or the mounts, and setuid programs work. */
    bool root;
    /* Any file may be made setuid or setgid, which is not for a sandbox that can write to the
     * host's files. Otherwise the listener decides: see setid.h. */
    bool setid_modes;
    bool fake_chown; /* chown succeeds and does nothing, for root with only one id mapped. */
};

/* The caller has one thread, its final ids and all capabilities of its user namespace. It can open
 * its present standard streams again (as /dev/stdout does) with the access that they have.
 *
 * Each refused or traced call then waits for an answer on `*listener` (see seccomp_notify.h), which
 * is close-on-exec. It is -1 if an outer filter has a listener already; refusals then go
 * unrecorded. */
MUST_USE bool confine_sandbox(const struct confine_options *, int *listener, struct problem *);

/* For a runtime that confines the workload itself: only hands over setuid and setgid modes. Needs
 * no_new_privs. */
MUST_USE bool confine_runtime(int *listener, struct problem *);

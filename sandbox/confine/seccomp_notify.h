/* The supervisor's end of the seccomp filter: records each call that the filter hands over, and
 * answers it. Answers depend only on registers; what is read from the caller's memory, which it
 * could change meanwhile, goes only into the record, or to setid.h. */
#pragma once

#include "audit/write/log.h"

/* Of programs, of files and of connections, each. Later ones are merged like any other flood. */
enum { NOTIFY_TRACED_IN_FULL = 20000 };

struct plan;

struct seccomp_notify {
    int listener;
    struct audit_log *log;
    const char *sandbox;
    /* Stands in for kill(0, ...), to reach only the members that are inside the sandbox. */
    void (*signal_group)(void *owner, int signal);
    void *owner;
    /* Called before a rename goes ahead, with its source. The caller may have changed that by then.
     */
    void (*before_rename)(const struct plan *, pid_t process, int directory, const char *path);
    const struct plan *plan;
    pid_t guest;        /* PID 1, as the supervisor numbers it. Its calls are not traced. */
    bool setid_modes;   /* As in struct confine_options. */
    dev_t image_device; /* Of the root, if that is an image; else 0. */
    uint64_t programs, files, connections; /* Traced so far. */
};

/* Answers one call, if one waits. False once no process is left that could call. */
bool seccomp_notify_serve(struct seccomp_notify *);

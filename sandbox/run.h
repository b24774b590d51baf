/* The launcher's state for one run, shared by launch.c (before and after) and supervise.c. */
#pragma once

#include "audit/write/log.h"
#include "sandbox/fs/git.h"
#include "sandbox/launch.h"
#include "sandbox/limits/cgroup.h"
#include "sandbox/net/publish.h"
#include "sandbox/terminal.h"

enum run_phase {
    RUN_BUILDING, /* The init exists. The gateway has not answered, so there is no log. */
    RUN_STARTED,  /* The log is open, and the init has been told to start the command. */
};

/* Why a run ended. The first cause to be noticed holds. */
enum run_cause {
    CAUSE_NONE,
    CAUSE_EXIT,
    CAUSE_SIGNAL,
    CAUSE_TIMEOUT,
    CAUSE_CPU_TIME,
    CAUSE_MEMORY,
    CAUSE_NOT_STARTED,
    CAUSE_GATEWAY,
    CAUSE_FAILURE
};

/* Every descriptor is -1 until it has been opened or has arrived. */
struct run {
    const struct launch *launch;
    struct plan plan;
    struct cgroup cgroup;
    struct publisher publisher;
    struct git_guard git;
    struct buf kept; /* What --out must not replace: see changes_collect. */
    struct terminal terminal;
    struct loop *loop;
    struct audit_log *log;
    pid_t init;
    int link, control, audit, out;
    int netfilter, queue, proc, changes, listener;

    enum run_phase phase;
    int64_t started_ms;
    bool emptied; /* The init has said that it is the only process left. */
    struct resource_usage usage;
    enum run_cause cause;
    int status;
    struct problem reason; /* Empty for an end that needs no words. */
};

/* Blocks the signals that supervise will take, and notes the caller's mask in the plan. */
void supervise_block_signals(struct plan *);
/* Returns with a cause set, once the sandbox has ended or must be ended. */
void supervise(struct run *);

/* A runtime starts the guest inside the finished jail. The jail's ids, cgroup, network and root are
 * the same for every runtime. policy/spec/runtimes.h lists them. */
#pragma once

#include "sandbox/plan.h"

#define RUNTIME_GUEST_PATH SANDBOX_OWN_DIRECTORY "/yett-init"

enum runtime_feature {
    /* The workload's processes are the host kernel's. They can inherit the caller's terminal, and
     * seccomp, Landlock, RLIMIT_NPROC and CPU affinity apply to them directly. */
    RUNTIME_HOST_KERNEL = 1 << 0,
    /* It runs programs of the host, which an image does not have. With an image, `start` must call
     * image_root_enter_outer (sandbox/fs/image_root.h) to reach them. */
    RUNTIME_HOST_PROGRAMS = 1 << 1,
    RUNTIME_LINUX = 1 << 2, /* The workload's kernel is Linux: the host's, or one of its own. */
    RUNTIME_DEVICES =
        1 << 7, /* Its own kernel can pass some devices on. `check` refuses the others. */
};

struct freezer;

struct runtime {
    const char *name;  /* As --runtime and the record have it. */
    const char *title; /* As a sentence has it. */
    unsigned features;
    unsigned own_threads; /* Its threads on the host, which are added to the limit on processes. */
    uint64_t own_memory_bytes;     /* The same for memory. */
    uint64_t default_memory_bytes; /* 0 for a share of the host's. */
    /* After `check`: NAME=VALUE texts that programs need, each with its NUL. May be NULL. */
    struct slice (*environment)(void);

    /* On the host, before anything is started: whether it can run this plan. */
    bool (*check)(const struct plan *, struct problem *);
    /* On the host, after `check`: opens the plan's runtime_files. May be NULL. */
    bool (*prepare)(struct plan *, struct problem *);
    /* In the jail, while the root is writable. May be NULL. */
    bool (*add_files)(const struct plan *, struct problem *);
    /* In the jail's init, which has its final ids and all capabilities of its user namespace.
     * Confines the process, sends `confined` on the init's socket (sandbox/init_socket.h), and
     * replaces the process with one that runs the guest on `channel`, or stays to watch that one.
     * Returns only on failure. */
    void (*start)(const struct plan *, int init_socket, int channel, struct problem *);
    /* In the supervisor. */
    bool (*pause)(struct freezer *, struct problem *);
    void (*resume)(struct freezer *);
    /* Has a paused jail write its memory into its root, and resumes the jail for that. Returns a
     * socket, or -1. It gets one text with its NUL: why that failed, or nothing. The workload then
     * stays stopped, and the files stay, until the socket is closed. `names` are from
     * attachment_list_names. NULL if only files are saved.
     */
    int (*save)(struct freezer *, int init_socket, struct slice names, struct problem *);
};

extern const struct runtime *const runtimes[]; /* By enum sandbox_runtime. Ends with NULL. */

static inline bool plan_on_host_kernel(const struct plan *plan)
{
    return plan->runtime->features & RUNTIME_HOST_KERNEL;
}

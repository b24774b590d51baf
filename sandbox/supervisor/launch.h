/* Makes the calling process the supervisor of a new sandbox, until nothing of that is left.
 *
 * The supervisor stays on the host. It builds the jail (jail/init.h), attaches it to a gateway
 * (gateway/attachment.h), has the guest run the command (guest/protocol.h), keeps the record,
 * watches the limits and answers the control socket (control/socket.h). */
#pragma once

#include "policy/spec/sandbox.h"

/* For `yett api`: see sandbox/control/managed.h. */
struct launch_managed {
    int channel; /* To the manager. The supervisor takes it. */
    bool pooled; /* It attaches only when claimed, and the claim names its policy. */
    int guest;   /* A sealed file with the guest, which sandboxes share; or -1. */
    /* Where a pause puts its files. With an image they become `paused_image`, and this is empty. */
    const char *paused_image, *paused_owner;
    const char *saved_path;
    const char *restore_path; /* Saved files to start from, or NULL. */
    bool resuming;            /* The image, or those files, are what its own pause saved. */
    bool reboots;             /* It starts from the image's files, even if that has memory. */
    /* A caller's defaults for commands, which only the guest reads. Each may be empty. */
    const char *user, *directory;
    struct slice variables; /* A list, as in guest/protocol.h. */
};

struct launch {
    const struct sandbox_spec *spec;
    const char *id;
    char **command; /* Ends with NULL. A detached sandbox may have none. */
    /* The supervisor is a new process, and the call returns once the command has started. Such a
     * sandbox outlives its gateway. */
    bool detached;
    /* May be NULL. It goes with `detached`, but the calling process is itself the supervisor. */
    const struct launch_managed *managed;
    const char *policy_name;          /* For a shared gateway; else "". */
    const char *policy_path;          /* The file of the run's own gateway, or NULL. */
    const char *const *private_files; /* To hide, beside those that the gateway names. */
    size_t private_file_count;
    /* Both give a blocking control connection, or -1. They may fork: the process has one thread.
     * The second is for when the gateway has gone; gateway/attachment.h describes `audit_path`. */
    int (*connect)(void *owner, struct problem *);
    int (*reconnect)(void *owner, const char *audit_path);
    void *owner;
};

/* Says what goes wrong, and returns the status to exit with. It takes over the process: its
 * standard input and output, its signals, and perhaps its cgroup. If detached, it returns in both
 * processes. */
int launch_sandbox(const struct launch *);

/* The supervisor's state, and what the files of this folder call in each other. */
#pragma once

#include "audit/write/log.h"
#include "base/acceptor.h"
#include "gateway/attachment.h"
#include "guest/host/mux.h"
#include "guest/host/relay.h"
#include "image/image.h"
#include "sandbox/confine/seccomp_notify.h"
#include "sandbox/control/output.h"
#include "sandbox/fs/mask_renewal.h"
#include "sandbox/git/carrier.h"
#include "sandbox/limits/freezer.h"
#include "sandbox/net/publish.h"
#include "sandbox/runtime.h"
#include "sandbox/status.h"
#include "sandbox/supervisor/launch.h"
#include "sandbox/supervisor/managed.h"
#include "sandbox/supervisor/terminal.h"

enum supervisor_phase {
    PHASE_BUILDING, /* The init exists. The gateway has not answered, so there is no log. */
    PHASE_STARTING, /* The log is open, and the guest has been sent its first requests. */
    PHASE_RUNNING,  /* The command has started, and the control socket is served. */
    PHASE_ENDING,   /* There is a cause. */
};

/* Why a sandbox ended. The first cause to be noticed holds. */
enum end_cause {
    CAUSE_NONE,
    CAUSE_EXIT,
    CAUSE_SIGNAL,
    CAUSE_STOPPED,
    CAUSE_TIMEOUT,
    CAUSE_CPU_TIME,
    CAUSE_MEMORY,
    CAUSE_DISK,
    CAUSE_NOT_STARTED,
    CAUSE_GATEWAY,
    CAUSE_FAILURE
};

/* In all of these, a descriptor is -1 until it has been opened or has arrived. */
struct jail {
    pid_t init; /* 0 once it has been waited for. */
    struct cgroup cgroup;
    struct freezer freezer;
    struct masks masks;
    struct mask_renewal renewal;
    struct seccomp_notify notify;
    unsigned next_message;
    int init_socket, channel, netfilter, queue, handshakes, proc, changes, user_namespace;
    struct buf own_files; /* Of an image's root: see sandbox/fs/own_files.h. */
    dev_t image_device;
    bool restored; /* Its processes came from the image's memory. */
    struct watch init_watch, renewal_watch, queue_watch, handshake_watch, listener_watch;
};

struct workload {
    struct guest *guest;
    bool answered; /* The guest has answered, and has not been lost since. */
    struct guest_mux *clients;
    struct guest_stream *command; /* One of these two while the command runs. */
    struct guest_relay *relay;
    struct output_writer output;
    struct timer still_running;
    struct timer drain;
    int64_t drain_until_ms;
};

struct workspace {
    char *folder; /* Where its changes are kept (changes/kept.h), or NULL if they are not. */
    bool has_changes;
    int out;
    struct buf masks; /* What its changes must not replace: see changes/protected.h. */
    uint64_t launched_ns;
};

struct disk_watch {
    struct timer timer;
    pid_t process; /* While it measures. The rest is set only then. */
    int result;
    struct watch watch;
    int64_t began_ms;
    uint64_t bytes; /* As last measured. */
};

enum snapshot_kind { SNAPSHOT_FILES, SNAPSHOT_ALL /* Memory too, if the runtime saves that. */ };

struct snapshot {
    pid_t process; /* While one is being made. The rest is set only then. */
    int result;
    bool resumes; /* The sandbox was paused for this alone. */
    char *name;
    void (*on_done)(void *owner, const char *refusal);
    void *owner;
    struct watch watch;
    int memory; /* From the runtime's `save`, or -1. */
};

struct control_server {
    char *path;
    int listener; /* Until the acceptor takes it. */
    struct acceptor acceptor;
    struct link clients;
    size_t client_count;
};

struct supervisor {
    const struct launch *launch;
    struct plan plan;
    struct loop *loop;
    enum supervisor_phase phase;
    struct registry_entry entry; /* Empty if a foreground run could not be listed. */
    int starter; /* The socket to the caller of a detached launch, while it waits. */

    struct jail jail;
    struct workload workload;
    struct control_server control;
    struct publisher publisher;
    struct terminal terminal;

    struct managed *managed;       /* NULL unless `yett api` runs it. */
    struct attachment *attachment; /* NULL while it is in a pool. */
    int audit;
    struct audit_log *log; /* Replaced when the gateway is. */

    struct git_guard git;
    pid_t git_carrier;
    enum git_outcome git_outcome;
    struct workspace workspace;

    struct watch signal_watch;
    int signals;
    bool suspend_asked; /* The caller has sent a signal that stops, so it expects to see a stop. */

    int64_t started_ms;
    struct timer deadline, limit_check, sample, stop_grace;
    struct resource_usage usage;
    struct disk_watch disk;
    struct snapshot snapshot;
    bool paused, had_lease;
    bool has_asked; /* A request has waited for approval. */

    enum end_cause cause;
    int status;
    struct problem reason; /* Empty if there is nothing to report. */
};

/* lifecycle.c */
void supervisor_watch(struct supervisor *, struct watch *, int fd, void (*)(void *, short));
void supervisor_started(struct supervisor *);
void supervisor_end(struct supervisor *, enum end_cause, int status, const char *reason);
/* SIGTERM to the command, and the end after `grace_ms`. */
void supervisor_stop(struct supervisor *, int64_t grace_ms);
MUST_USE bool supervisor_pause(struct supervisor *, struct problem *);
void supervisor_resume(struct supervisor *);

/* detach.c. Returns -1 in the new supervisor, and otherwise the status to exit with. */
int detach_supervisor(struct supervisor *);
void detach_release_starter(struct supervisor *);

/* listing.c: the sandbox's entry in the registry. */
MUST_USE bool listing_create(struct supervisor *, struct problem *);
void listing_update(struct supervisor *); /* After a change of phase, of pause or of ports. */

/* jail.c */
MUST_USE bool jail_create(struct supervisor *, struct problem *);
/* Once the gateway has answered: sends the init what it needs to finish. */
MUST_USE bool jail_complete(struct supervisor *, const struct message *attached, struct problem *);
/* Handles all that the init has sent so far, which ends the sandbox if that has failed. */
void jail_read_messages(struct supervisor *);
void jail_kill(struct supervisor *);
void jail_reap(struct jail *);
void jail_free(struct jail *);

/* protected.c: lists the masks, and what changes must not replace. */
MUST_USE bool protected_list(struct supervisor *, json_t *attached, struct problem *);

/* workspace.c. It is described once its masks are listed, and finished once no process is left. */
MUST_USE bool workspace_prepare(struct supervisor *, struct problem *);
MUST_USE bool workspace_describe(struct supervisor *, struct problem *);
void workspace_await_file_clock(const struct supervisor *); /* Before any command starts. */
void workspace_finish(struct supervisor *);
void workspace_free(struct workspace *);

/* git.c. The first adds shares to the plan; the second follows workspace_finish. */
MUST_USE bool supervisor_git_prepare(struct supervisor *, struct problem *);
void supervisor_git_finish(struct supervisor *);

/* gateway.c */
MUST_USE bool gateway_attach(struct supervisor *, struct problem *);
MUST_USE bool gateway_attach_as(struct supervisor *, const char *policy_name, struct problem *);
/* For one in a pool, once it has a jail: builds the rest without attaching. */
MUST_USE bool gateway_describe(struct supervisor *, struct problem *);
/* As attachment_add_sockets. The kinds must be static texts. */
void gateway_add_sockets(struct supervisor *, const char *const *kinds, const int *fds,
                         size_t count);
void gateway_detach(struct supervisor *);

/* workload.c */
MUST_USE bool workload_start(struct supervisor *, const struct message *attached, struct problem *);
/* Gives the guest its defaults, with the list `variables` on top. */
MUST_USE bool workload_set_up(struct supervisor *, const struct message *attached,
                              struct slice variables, struct problem *);
bool workload_signal(struct workload *, int signal, enum guest_reach); /* False with no command. */
/* Has the guest end every process and deliver their output, and then stops the loop. */
void workload_shut_down(struct supervisor *);
void workload_free(struct workload *);

/* signals.c. Blocking comes before any fork, and notes the caller's mask in the plan. */
void signals_block(struct plan *);
void signals_start(struct supervisor *);
void signals_command_stopped(struct supervisor *, int signal);

/* limits.c */
void limits_start(struct supervisor *);
void limits_end_out_of_memory(struct supervisor *);
void limits_stop(struct supervisor *);
void limits_check(struct supervisor *, bool timed_out); /* Ends a sandbox that is over one. */

/* disk.c */
void disk_watch_start(struct supervisor *);
void disk_watch_stop(struct disk_watch *);

/* snapshot.c. If it starts, `on_done` is called once, later, with NULL for success. */
MUST_USE bool snapshot_is_possible(const struct supervisor *, struct problem *);
bool snapshot_can_keep_memory(const struct supervisor *);
MUST_USE bool snapshot_start(struct supervisor *, struct image_name, enum snapshot_kind,
                             void (*on_done)(void *owner, const char *refusal), void *owner,
                             struct problem *);
void snapshot_cancel(struct supervisor *);

/* root_files.c. Collecting comes before the workspace's changes are read. */
void root_files_collect(struct supervisor *);

/* events.c. The caller adds any fields to an event that it begins, and calls audit_end. */
void events_begin(const struct supervisor *, const char *event);
void events_write_start(const struct supervisor *);
void events_write_request(void *supervisor, const struct guest_request *);
void events_write_end(struct supervisor *);
const char *events_cause_name(enum end_cause);

/* questions.c. The first is the attachment's hook. An answer that grants a rule sets `*change`, for
 * attachment_change_rules. */
void questions_list(void *owner, json_t *list);
MUST_USE bool questions_answer(struct supervisor *, const char *id, const char *answer,
                               json_t **change, struct problem *);

/* control.c */
json_t *control_server_caller(void); /* Who is behind a request, for the record. */
MUST_USE bool control_server_listen(struct control_server *, struct problem *);
void control_server_start(struct supervisor *);
void control_server_stop(struct control_server *); /* Takes no more connections. */
void control_server_free(struct control_server *);

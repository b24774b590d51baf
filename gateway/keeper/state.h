/* The keeper's state, and what its parts call on one another. All runs on the keeper's one loop.
 *
 *   lifecycle.c       start, signals, failure and exit
 *   listeners.c       the sockets of `yett serve`
 *   worker_process.c  the worker process
 *   reload.c          moving to a new config
 *   control*.c        control connections; client.h has their messages and their other parts */
#pragma once

#include "audit/write/monitor.h"
#include "base/acceptor.h"
#include "gateway/keeper/keeper.h"
#include "gateway/keeper/loaded_config.h"
#include "gateway/protocol.h"
#include "secrets/store.h"

#include <pthread.h>

enum keeper_phase {
    KEEPER_STARTING, /* Secrets are being fetched, or the worker configured. No client is answered.
                      */
    KEEPER_SERVING,
    KEEPER_DRAINING,  /* The worker has been told to finish. */
    KEEPER_DETACHING, /* No worker. Supervisors have been told, and may send their last events. */
    KEEPER_CLOSING,   /* Leases and logins are being revoked. */
};

enum worker_process_state {
    WORKER_NOT_STARTED, /* Orders are held back. */
    WORKER_STARTING,    /* Its first `configure` has no answer yet. */
    WORKER_RUNNING,
    WORKER_GONE,
};

struct worker_process {
    enum worker_process_state state;
    pid_t pid;
    struct channel *control;
    struct link threads; /* Their channels. */
    struct link held_orders;
    bool unused; /* It started early and orders are still held back, so it has nothing to drain. */
    struct timer exit_deadline; /* For a worker that does not finish its drain. */
};

enum reload_stage {
    RELOAD_IDLE,
    RELOAD_READING,     /* The helper thread owns the source, `next` and `problem`. */
    RELOAD_FETCHING,    /* The store is preparing the secrets of `next`. */
    RELOAD_CONFIGURING, /* The worker is compiling it. */
};

struct reload {
    enum reload_stage stage;
    bool wanted; /* One more follows, since the files may have changed after they were read. */
    pthread_t helper;
    struct loaded_config *next;
    struct problem problem;
};

enum { KEEPER_SIGNALS = 3 };

struct keeper {
    enum keeper_phase phase;
    struct loop *loop;
    const struct keeper_run *run; /* NULL for `yett serve`. */
    uint64_t sandbox_digest;      /* That of the policy which the run started with. */
    int supervisor_fd;            /* A run's control connection, until it becomes a client. */
    int status;                   /* To exit with. */
    struct problem failure;       /* If `status` is not 0. */
    struct event signals[KEEPER_SIGNALS];
    struct timer deadline; /* Of detaching, and of closing. */

    const struct keeper_service *service; /* Only under `yett api`. */
    struct policy_source *source;
    struct loaded_config *current;
    struct authority *authority;
    bool authority_generated; /* It exists only in memory. */
    struct secret_store *store;
    char *run_audit_path; /* A run keeps one file. `yett serve` follows its policy. */
    struct timer prune;   /* Of earlier runs' records. */
    struct audit_monitor *monitor;
    struct audit_sink *sink;
    struct audit_log *log;
    struct telemetry *telemetry; /* NULL until a collector is named. */

    json_t *endpoints; /* Where the gateway listens, as texts. */
    struct acceptor control_listener;
    struct link clients;
    uint64_t last_serial;
    struct worker_process worker;
    struct reload reload;
    struct revoked_watch *revocations;
    struct questions *questions; /* NULL until one is asked. */
};

/* lifecycle.c */
/* Takes the policy. Begins to start; a failure, now or later, ends with the loop being stopped. */
void keeper_open(struct keeper *keeper, const struct policy *policy);
int keeper_close(struct keeper *keeper); /* After the loop has stopped. Returns the exit status. */
void keeper_on_worker_ready(struct keeper *keeper);
void keeper_on_worker_gone(struct keeper *keeper);
void keeper_on_client_gone(struct keeper *keeper);
void keeper_stop(struct keeper *keeper, int64_t grace_ms);
void keeper_fail(struct keeper *keeper, int status, const struct problem *problem);
void keeper_record(struct keeper *keeper, const char *type, const char *event, const char *reason);
/* Appends, as PEM, all that sandboxes should trust beside the system's roots. */
void keeper_write_trusted(const struct keeper *keeper, const struct loaded_config *config,
                          struct buf *pem);

/* NULL for standard output. A run may have a file of its own instead. */
const char *keeper_audit_path(const struct keeper *keeper, const struct policy *policy);

/* listeners.c */
/* Binds the policy's listeners, and passes them to the worker. */
MUST_USE bool listeners_open(struct keeper *keeper, struct problem *problem);
/* Fails, naming the setting, if going from one to the other would need a restart. */
MUST_USE bool listeners_unchanged(const struct gateway_spec *from, const struct gateway_spec *to,
                                  struct problem *problem);

/* worker_process.c */
MUST_USE bool worker_process_start(struct keeper *keeper, struct problem *problem);
/* Starts a run's worker now, if it has not started. A failure ends the keeper. */
void worker_process_need(struct keeper *keeper);
/* The same, but it is given no sandbox until there is traffic. */
void worker_process_start_early(struct keeper *keeper);
/* Takes the order, and the descriptor unless that is -1. Orders wait for the worker to start. */
void worker_process_order(struct keeper *keeper, json_t *order, int fd);
/* Takes the socket. A run's worker is started when such a socket first has something to read. */
void worker_process_listen(struct keeper *keeper, int socket, enum socket_kind kind, size_t index,
                           uint64_t serial);
void worker_process_configure(struct keeper *keeper, const struct loaded_config *config);
void worker_process_announce_authority(struct keeper *keeper);
void worker_process_drain(struct keeper *keeper,
                          int64_t grace_ms);     /* keeper_on_worker_gone follows. */
void worker_process_kill(struct keeper *keeper); /* The same, at once. */
/* A message from the worker: on its control channel, or on a thread's. False if it is unknown, out
 * of turn or malformed. */
MUST_USE bool worker_process_receive(struct keeper *keeper, struct message *message,
                                     struct problem *problem);
MUST_USE bool worker_process_receive_from_thread(struct keeper *keeper, struct channel *thread,
                                                 struct message *message);

/* reload.c */
void reload_request(struct keeper *keeper);
void reload_on_worker_answer(struct keeper *keeper, const char *rejection /* NULL if none */);
/* False if the helper thread is stuck in a file, and may still use the keeper. */
bool reload_cancel(struct keeper *keeper);

/* telemetry.c */
void telemetry_follow(struct keeper *keeper); /* The present config, once its secrets are there. */
void telemetry_stop(struct keeper *keeper);   /* After the sink has closed. */

/* revoked_watch.c */
void revoked_watch_follow(struct keeper *keeper); /* The present config's file, if any. */
void revoked_watch_stop(struct keeper *keeper);

/* control_socket.c */
MUST_USE bool control_listen(struct keeper *keeper, struct problem *problem);
void control_apply_access(struct keeper *keeper); /* After the config has changed. */
void control_stop_listening(struct keeper *keeper);

/* control.c */
/* Takes the descriptor. `is_owner` is for the gateway's own user and root. */
void control_add_client(struct keeper *keeper, int fd, bool is_owner);
void control_on_tenant_ended(struct keeper *keeper, uint64_t serial, const char *cause);
void control_on_overlay_applied(struct keeper *keeper, uint64_t serial);
void control_on_reload_begun(struct keeper *keeper);
void control_on_reload_ended(struct keeper *keeper, const char *failure /* NULL if none */);
void control_reject_all(struct keeper *keeper, const char *why);
bool control_has_supervisors(const struct keeper *keeper); /* Any that has yet to detach. */
void control_close_all(struct keeper *keeper);             /* Sends the last `detached`. */

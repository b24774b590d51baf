/* What the files managed*.c share. The `owner` of a callback is the supervisor. */
#pragma once

#include "sandbox/supervisor/managed.h"
#include "sandbox/supervisor/managed_snapshots.h"
#include "sandbox/supervisor/state.h"

enum managed_phase { UNCLAIMED, CLAIMING, CLAIMED };
enum on_timeout { TIMEOUT_KILLS, TIMEOUT_PAUSES, TIMEOUT_SAVES };

struct managed {
    enum managed_phase phase;
    struct channel *channel; /* NULL while there is no manager. */
    uint64_t channel_serial;
    struct message sockets; /* Only descriptors. */
    const char *socket_kinds[MESSAGE_MAX_FDS];
    json_t *attached, *claim;
    struct buf leases;

    struct timer deadline;
    int64_t end_ms;
    enum on_timeout on_timeout;
    int store;     /* -1 with an image. */
    json_t *pause; /* The question that waits for the files to be saved. */
    bool saving;   /* It is pausing, and then ends. */
    struct managed_snapshots snapshots;

    struct sample *samples; /* A ring. */
    size_t sample_count;
    int64_t sampled_ms;
    uint64_t sampled_cpu_ms;
};

/* managed.c */
void managed_send(struct managed *, struct message);
/* Takes `result`, which may be NULL. */
void managed_answer(struct managed *, const json_t *question, const char *refusal, json_t *result);
void managed_end_now(struct supervisor *, enum end_cause, int status, const char *reason);

/* managed_claim.c */
void managed_on_claim(void *owner, struct message *);

/* managed_pause.c */
bool managed_is_in_snapshot(const struct managed *);
void managed_set_deadline(struct managed *, const json_t *terms);
void managed_on_deadline(void *owner);
void managed_on_run(void *owner, struct message *);
void managed_on_pause(void *owner, struct message *);
void managed_on_snapshot(void *owner, struct message *);

/* managed_metrics.c */
uint64_t managed_cpu_count(const struct plan *);
void managed_on_metrics(void *owner, struct message *);

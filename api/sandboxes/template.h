/* What sandboxes are made from, and the pool of started ones that each may have. */
#pragma once

#include "api/sandboxes/record.h"

enum {
    API_LONGEST_TIMEOUT_MS = 24 * 60 * 60 * 1000, /* Unless the template has a `timeout`. */
    POOL_STALE_MS = 60 * 60 * 1000,
    POOL_STARTING = 4, /* Of one pool at once. */
    POOL_FIRST_PAUSE_MS = 250,
    POOL_LONGEST_PAUSE_MS = 60 * 1000,
};

struct api_template {
    struct link link;
    struct api *api;
    char *name;
    /* Stored with each sandbox, and sent to the launcher (api/process/state.h):
     * {template: the policy's on which it is based, start: [words], ready: [words]}. A caller's
     * template adds `contents` (api/templates/contents.h) and whether they are an `image`; `user`,
     * `directory` and `env` for commands; and `limits` {cpuCount, memoryMB}. With `started`, the
     * contents were saved after `start` and `ready`. In a fleet they have a `digest`. */
    json_t *launch;
    int64_t created_ms, last_used_ms;
    uint64_t uses;

    size_t pool_size;
    struct link pooled, filling; /* api_sandbox.pool_link; the oldest is first. */
    size_t pooled_count, filling_count;
    struct timer refill;
    int64_t pause_ms; /* After a failure to start one. */
    /* A pool of microVMs boots one, and restores the others from its snapshot. */
    bool wants_snapshot;                     /* It has none, and has not failed to make one. */
    char snapshot_id[CONTENTS_ID_BYTES + 1]; /* Of the contents, from when they are asked for. */
    json_t *snapshot;                        /* The launch that starts from them, once saved. */
};

/* One of the policy's, or NULL. A name may end in ":default". */
struct api_template *template_find(const struct api *, const char *name);
/* The policy's template's, as far as the launch's own lower them. */
struct sandbox_limits launch_limits(const struct api_spec *, const json_t *launch);
void launch_add_variables(const json_t *launch, struct buf *list); /* As in guest/protocol.h. */
int64_t template_longest_timeout_ms(const struct api *, const json_t *launch);

void templates_open(struct api *); /* Adds the policy's, and starts to fill their pools. */
void templates_close(struct api *);

void pool_open(struct api_template *, size_t size);
/* After a reload, which may have changed the CA. Their snapshots then need sweeping. */
void pools_replace(struct api *);

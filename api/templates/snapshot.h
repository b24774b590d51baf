/* Snapshots and forks. Both go on if their caller leaves. */
#pragma once

#include "api/templates/catalog.h"

enum { FORK_MOST = 100, SNAPSHOTS_AT_ONCE = 128 /* Of one key, forks included. */ };

/* These answer the request, whose sandbox must be running. */
void snapshot_make(struct api_request *, const struct template_reference *);
/* `describe` gives what a client needs to reach a new sandbox. */
void snapshot_fork(struct api_request *, size_t count, int64_t timeout_ms,
                   json_t *(*describe)(struct api_request *, const struct api_sandbox *));

json_t *snapshot_describe(const char *name, const char *tag);
void snapshots_abandon(struct api *); /* At the service's end, once the requests have been cut. */

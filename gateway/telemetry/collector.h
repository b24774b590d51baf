/* Where spans go and how, from the policy and OpenTelemetry's environment variables. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/field.h"
#include "base/problem.h"

enum { COLLECTOR_FIELDS = 32, COLLECTOR_TIMEOUT_MS = 10 * 1000 };

struct policy;
struct secret_store;

/* It owns or holds all that it points to, so it may be handed to another thread. */
struct collector {
    struct arena arena;
    const struct policy *policy; /* For `gateway.upstream`. */
    struct slice url, parent_password;
    struct field fields[COLLECTOR_FIELDS];
    size_t field_count;
    struct buf resource; /* Encoded. */
    const char *ca_file; /* May be NULL. */
    int64_t timeout_ms;
    bool gzip;
};

/* The store must have the policy's secrets. Leaves NULL if no collector is named. Fails if a
 * setting cannot be used. */
MUST_USE bool collector_choose(const struct policy *, struct secret_store *, bool use_environment,
                               struct collector **, struct problem *);
void collector_free(struct collector *collector); /* Ignores NULL. */

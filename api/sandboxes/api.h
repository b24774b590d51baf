/* The state of the API process, which has one thread. */
#pragma once

#include "api/sandboxes/hooks.h"
#include "api/sandboxes/keys.h"
#include "base/channel.h"
#include "base/histogram.h"
#include "base/table.h"
#include "policy/policy.h"

struct api {
    struct loop *loop;
    const struct policy *policy;
    const struct api_spec *spec;
    struct endpoint endpoint;
    const char *directory;  /* Its stored state: see api/sandboxes/record.h. */
    const char *audit_path; /* Where the gateway writes events; NULL if that is no file. */
    struct api_keys *keys;
    struct channel *launcher; /* To the process that forks supervisors. */
    bool has_id_range;        /* Sandboxes on the host's system have root. */

    struct catalog *catalog; /* Callers' templates: see api/templates/catalog.h. */
    struct link templates;   /* The policy's. */
    struct link sandboxes;   /* All, those in pools and those that are ending included. */
    struct table by_id;      /* Those that a caller can name. */
    size_t supervised;       /* How many have a supervisor. */
    size_t starting;
    struct histogram pooled_creates, fresh_creates;
    uint64_t failed_creates;

    struct fleet *fleet; /* These two are NULL for a single service. */
    const struct api_hooks *hooks;
    bool draining;
};

extern const int32_t api_create_bounds_ms[HISTOGRAM_BUCKETS];

/* Has the launcher fork a process for `order`, which this takes. Returns a socket to it, or -1. */
int api_order_process(struct api *, json_t *order, struct problem *);

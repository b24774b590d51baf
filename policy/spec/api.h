/* The `api:` and `templates:` sections, for `yett api`, with their defaults filled in. */
#pragma once

#include "policy/spec/gateway.h"
#include "policy/spec/sandbox.h"

enum {
    API_DEFAULT_PORT = 3000,
    API_DEFAULT_SANDBOXES = 2000,
    API_MOST_SANDBOXES = 100 * 1000,
    API_MOST_KEYS = 10 * 1000,
    API_NAME_BYTES = 64,         /* Of a key or a template. */
    API_DEFAULT_TEMPLATES = 200, /* Of a key, with its snapshots. */
    API_MOST_TEMPLATES = 10 * 1000,
    API_MOST_POOLED = 1000,
    FLEET_MOST_KEYS = 8,
    FLEET_DEFAULT_LEASE_MS = 10 * 1000,
    FLEET_LEAST_LEASE_MS = 2000,
    FLEET_DEFAULT_DRAIN_MS = 60 * 1000,
};

struct api_key_spec {
    const char *name;       /* May be NULL. */
    const char *file, *env; /* Where the key is: one of the two. */
    const char *policy;     /* Known to exist; "" for the top-level rules. */
    uint64_t sandboxes;     /* Its quota; 0 for none. */
    uint64_t templates;     /* Its quota of those and of snapshots; 0 for the default. */
};

struct template_spec {
    const char *name;
    struct sandbox_spec sandbox; /* The `sandbox:` section, and the template's keys on top. */
    uint64_t pool;
    const struct slice *start, *ready; /* Commands, as words. */
    size_t start_count, ready_count;
};

/* The policy then has `gateway.store` too. */
struct fleet_spec {
    struct endpoint listen;                            /* For the other nodes. */
    const struct secret_source *keys[FLEET_MOST_KEYS]; /* The first is used; all are accepted. */
    size_t key_count;
    const char *repository; /* REGISTRY/NAME, not yet checked. */
    const char *login;      /* An auth file for it; or NULL, for the user's stored logins. */
    bool plain_http;
    int64_t lease_ms, drain_ms;
};

struct api_spec {
    struct listen_spec listen;
    const struct endpoint *admin;   /* May be NULL. */
    const struct fleet_spec *fleet; /* May be NULL. */
    const char *domain;             /* HOST[:PORT] in lower case, or NULL. */
    uint64_t sandboxes;             /* On this host at once, those in pools included. */
    const struct api_key_spec *keys;
    const struct template_spec *templates; /* The default ones, if the policy has none. */
    size_t key_count, template_count;
};

/* The policy's named rulesets must be in place. `root` is the whole document. */
MUST_USE bool api_spec_read(struct reader *, const struct node *root, const struct policy *,
                            struct secret_specs *, const struct sandbox_spec *defaults,
                            struct api_spec *);
const struct template_spec *api_spec_template(const struct api_spec *, const char *name);

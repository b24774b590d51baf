/* The `gateway:` section, with its defaults filled in. Paths are absolute, and NULL when unset.
 * Every policy name in it is known to exist; NULL stands for the top-level rules. */
#pragma once

#include "base/url.h"

struct node;
struct policy;
struct reader;
struct secret_source;
struct secret_specs;

struct listen_spec {
    struct endpoint endpoint;
    const char *cert, *key; /* Both, for a proxy listener that speaks TLS; or neither. */
    const char *client_ca;
};

/* Each kind of listener takes one address or a list. */
struct listen_specs {
    const struct listen_spec *items;
    size_t count;
};

/* `control: PATH`, or {path, users, groups}: who may connect beside the gateway's own user. */
struct control_spec {
    const char *path;
    const struct slice *users, *groups; /* Names or numbers, NUL-terminated. */
    size_t user_count, group_count;
};

struct certificate_identity {
    struct slice name; /* '*' stands for any run of bytes but '/', and "**" for any at all. */
    const char *policy;
    int64_t idle_ms;
};

struct source_identity {
    struct address_range range;
    const char *policy;
    int64_t idle_ms;
};

struct identity_spec {
    const struct secret_source *const *token_keys; /* The first signs; all verify. */
    const struct certificate_identity *certificates;
    const struct source_identity *sources;
    size_t token_key_count, certificate_count, source_count;
};

enum on_error { ON_ERROR_DENY, ON_ERROR_ALLOW };

/* `url` is redis://HOST[:PORT][/DATABASE]. */
struct store_spec {
    struct host host;
    uint16_t port;
    unsigned database;
    const char *user;                     /* May be NULL. */
    const struct secret_source *password; /* May be NULL. */
    const char *prefix;                   /* Of every key; "yett" by default. */
    enum on_error on_error;
};

struct parent_proxy_spec {
    struct url url; /* http or https. */
    const char *user;
    const struct secret_source *password;
    const struct slice *bypass_names;
    const struct address_range *bypass_ranges;
    size_t bypass_name_count, bypass_range_count;
};

/* `client_certificates: [{host: PATTERN, cert: FILE, key: FILE}]` */
struct client_certificate_spec {
    struct slice host;
    const char *cert, *key;
};

struct static_host {
    struct host name;
    const struct address *addresses;
    size_t address_count;
};

struct upstream_spec {
    const char *const *ca_files;
    const struct parent_proxy_spec *proxy; /* May be NULL. */
    const struct endpoint *resolvers;      /* None: the host's. */
    const struct static_host *hosts;
    const struct address_range *addresses; /* Already part of every decision's permit. */
    const struct client_certificate_spec *client_certificates;
    size_t ca_file_count, resolver_count, host_count, address_count, client_certificate_count;
};

enum dns_mode { DNS_SYNTHETIC, DNS_FIXED, DNS_REAL };

/* `dns: {mode: synthetic | fixed | real, range: CIDR, address: IP or a list}` */
struct dns_spec {
    enum dns_mode mode;
    struct address_range range;      /* IPv4; 198.18.0.0/15 by default. */
    const struct address *addresses; /* DNS_FIXED: at least one. */
    size_t address_count;
};

struct telemetry_header {
    struct slice name;
    const struct secret_source *value;
};

/* `telemetry: {otlp: URL, headers: {NAME: SOURCE}}` */
struct telemetry_spec {
    const char *otlp; /* A collector's base URL, or NULL. */
    const struct telemetry_header *headers;
    size_t header_count;
};

struct approvals_spec {
    int64_t timeout_ms;  /* 2 min. */
    const char *webhook; /* May be NULL, as may the key that signs its calls. */
    const struct secret_source *key;
};

struct gateway_spec {
    struct {
        struct listen_specs proxy, transparent, dns, admin;
        struct control_spec control;
    } listen;
    struct identity_spec identity;
    const struct store_spec *store; /* NULL: counters stay in the process. */
    const char *state_dir;
    struct {
        int64_t connect_ms, head_ms, idle_ms, drain_ms; /* 10 s, 30 s, 15 min, 30 s. */
    } timeouts;
    struct {
        unsigned connections, streams; /* At once, for one sandbox: 16,384 and 32,768. */
    } limits;
    unsigned workers; /* 0: the command's default. */
    struct {
        const char *cert, *key;        /* Both or neither. */
        const char *const *also_trust; /* Certificates that sandboxes trust during a rotation. */
        size_t also_trust_count;
    } ca;
    struct {
        const char *path; /* NULL when unset, or "-". `audit: FILE`, or a mapping. */
        enum on_error on_error;
        const char *key; /* Signs the chain. */
        int64_t sync_ms; /* 0: never. */
    } audit;
    struct telemetry_spec telemetry;
    struct approvals_spec approvals;
    struct dns_spec dns;
    struct upstream_spec upstream;
};

bool gateway_has_identity(const struct gateway_spec *);
bool parent_proxy_bypassed(const struct parent_proxy_spec *, const struct host *);
/* The first that names the host, or NULL. */
const struct client_certificate_spec *upstream_spec_certificate(const struct upstream_spec *,
                                                                const struct host *);
/* The first entry that matches, or NULL. */
const struct certificate_identity *identity_spec_certificate(const struct identity_spec *,
                                                             struct slice name);
/* The narrowest range that holds the address, or NULL. */
const struct source_identity *identity_spec_source(const struct identity_spec *,
                                                   const struct address *);

/* The policy's named rulesets must be in place. The node may be NULL. */
MUST_USE bool gateway_spec_read(struct reader *, const struct node *, struct secret_specs *,
                                struct policy *);

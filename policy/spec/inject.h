/* A rule's `inject:`: which credentials its requests get, and where. */
#pragma once

#include "policy/spec/secret.h"

enum { INJECT_MAX_SECRETS = 32, INJECT_MAX_TEXTS = 64, AWS_TEXTS = 3 };

/* What a client signs with in place of real AWS keys. */
#define AWS_PLACEHOLDER_ID "AKIAYETTPLACEHOLDER0"
#define AWS_PLACEHOLDER_KEY "yettPlaceholderForAnAwsSecretAccessKey00"

struct ruleset;

/* Literal text, or a field of a secret. */
struct inject_part {
    struct slice literal;
    bool is_secret;
    uint8_t secret, field; /* Into the rule's `secrets`, and that secret's `fields`. */
};

enum inject_place {
    INJECT_HEADER,
    INJECT_BASIC, /* The parts spell "user:password". */
    INJECT_QUERY,
    INJECT_SWAP,
    INJECT_AWS_ID, /* These three come together, and in this order. */
    INJECT_AWS_KEY,
    INJECT_AWS_TOKEN, /* May have no parts. */
};

/* One text that a request is given. */
struct inject_text {
    enum inject_place place;
    struct slice name; /* The header, the parameter, or the placeholder. */
    const struct inject_part *parts;
    size_t part_count;
};

struct sigv4_spec {
    size_t first_text; /* That of INJECT_AWS_ID. */
    /* What a client's scope may name. With none, the origin is left to check it. */
    const struct slice *regions, *services;
    size_t region_count, service_count;
};

struct inject_spec {
    uint64_t serial; /* Unique in the process. */
    const struct secret_source *secrets[INJECT_MAX_SECRETS];
    size_t secret_count;
    bool minted; /* One of them differs from sandbox to sandbox. */
    const struct inject_text *texts;
    size_t text_count;
    const struct sigv4_spec *sigv4; /* May be NULL. */

    bool swaps, swap_in_query, swap_in_path;
    const struct slice *swap_headers; /* None: all. */
    size_t swap_header_count;
    /* `or_bearer:`. The rule's one header is sent as a bearer token instead if the value begins
     * with this, or if the client sent the placeholder as one. */
    struct slice bearer_prefix;
    bool refuses_foreign_keys;
    bool scrubs;
};

/* A NULL node leaves `inject` alone. Notes in `specs` which fields the rule uses. */
MUST_USE bool inject_spec_read(struct reader *, const struct node *, struct secret_specs *specs,
                               const struct inject_spec **inject);

bool inject_header_is_reserved(struct slice name); /* It belongs to the connection. */

bool ruleset_uses_secret(const struct ruleset *, const struct secret_source *);

/* Calls back with each variable that the ruleset's sandboxes get in place of a secret. */
typedef void placeholder_visitor(void *context, const char *variable, const char *value);
void ruleset_placeholders(const struct ruleset *, placeholder_visitor *visit, void *context);

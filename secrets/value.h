/* A secret as the keeper holds it: text, named fields, or both. Immutable once it is validated,
 * reference-counted, and wiped at its last release. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "policy/spec/secret.h"

#include <jansson.h>

enum { VALUE_MAX_FIELDS = 1024 };

struct value_field {
    struct value_field *next;
    struct slice name, text;
};

struct secret_value {
    unsigned references;
    struct arena arena;
    struct slice text; /* The value itself: that of `key:`, if there is one. */
    struct value_field *fields;
    size_t field_count;
    int64_t refresh_ms, expires_ms; /* On the steady clock, or SECRET_NEVER. */

    /* For what the keeper can renew or revoke. */
    bool renewable, revocable;
    int64_t revoke_by_ms;    /* It may be good at the backend until then, whatever `ttl:` says. */
    int64_t granted_ms;      /* The length of the first grant. */
    struct slice lease;      /* Vault's id for it. */
    struct slice granted_to; /* The Vault token that made it, and whose end ends it. */
    int64_t lease_refresh_ms, lease_expires_ms; /* The lease's own, whatever that token's are. */
};

/* Additions that find no memory leave `arena.failed` set. */
struct secret_value *value_new(void); /* NULL without memory. */
struct secret_value *value_copy(const struct secret_value *value);
struct secret_value *value_hold(struct secret_value *value); /* Both ignore NULL. */
void value_release(struct secret_value *value);

/* Whether they are one credential, whatever their lifetimes. */
bool value_same(const struct secret_value *a, const struct secret_value *b);

void value_set_text(struct secret_value *value, struct slice text);
void value_add_field(struct secret_value *value, struct slice name, struct slice text);
void value_add_fields(struct secret_value *value, json_t *object);

/* The text for "", else the field. One that is not there is also looked for in another letter case,
 * without underscores, and under AWS's other names for it. Empty if there is none. */
struct slice value_field(const struct secret_value *value, const char *name);

struct slice without_final_newline(struct slice text); /* LF, or CR LF. */

/* Picks `key:`, and checks that every field that the policy uses is there and fit for its place.
 * The problem quotes no value. */
MUST_USE bool value_validate(struct secret_value *value, const struct secret_source *source,
                             struct problem *problem);
/* The fields that rules use, as in secrets/protocol.h. */
void value_write_fields(const struct secret_value *value, const struct secret_source *source,
                        struct buf *out);
/* The records that secrets/store.h describes. */
void value_write_hand_in(const struct secret_value *value, const struct hand_in_spec *hand_in,
                         struct buf *out);

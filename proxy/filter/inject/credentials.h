/* Where credentials stand in a request: ours, the placeholders for them, and other people's. */
#pragma once

#include "policy/spec/inject.h"
#include "proxy/filter/exchange.h"

enum { SWAPS_PER_REQUEST = 64 };

/* One request, at the moment when it may be given its secrets. */
struct injection {
    struct exchange *x;
    const struct inject_spec *spec;
    const struct slice *texts; /* One for each of the spec's. They outlast the exchange's use. */
    struct http_head *outgoing;
};

/* Sets the headers and parameters, in place of any that the client sent under those names. */
MUST_USE enum fault credentials_write(const struct injection *in);
/* Replaces placeholders. */
MUST_USE enum fault credentials_swap(const struct injection *in);
/* Refuses a request that brings a key other than the rule's placeholders. Drops its cookies. */
MUST_USE enum fault credentials_check_own(struct exchange *x, const struct inject_spec *spec);

void credentials_note(const struct injection *in,
                      size_t text); /* Names its secrets in the event. */
MUST_USE enum fault credentials_set_field(const struct injection *in, struct slice name,
                                          struct slice value);
void credentials_set_target(const struct injection *in, struct buf *target); /* Empties the buf. */
/* Moves the text to the exchange's arena, and leaves the buf empty. */
struct slice credentials_keep(struct exchange *x, struct buf *text);

/* The path; `query` gets what follows the '?'. */
struct slice target_split(struct slice target, struct slice *query);
/* Whether the item "NAME=VALUE" has that name, however it is escaped, in any letter case. */
bool query_item_named(struct slice item, struct slice name);
/* Appends the "user:password" of a Basic login. False if the value is none. */
MUST_USE bool basic_decode(struct slice value, struct buf *login);

/* The names of keys in the store. Replicas of different versions share them. */
#pragma once

#include "tenant/store/connection.h"
#include "tenant/tenant.h"

struct counter_owner {
    struct slice prefix;
    enum tenant_kind kind;
    struct slice ruleset, id;
};

/* Adds the key of the rate with that rule's `key`, or of the budget if `rate` is empty. */
void store_words_add_counter_key(struct store_words *, const struct counter_owner *,
                                 struct slice rate);
void store_revocations_key(const struct store_spec *, struct buf *key);

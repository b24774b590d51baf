/* The parts of `gateway:`. Each node may be NULL. */
#pragma once

#include "policy/node.h"
#include "policy/policy.h"

/* `listen:` and `identity:`, which are checked against each other. */
MUST_USE bool gateway_read_clients(struct reader *, const struct node *gateway,
                                   struct secret_specs *, struct policy *);
MUST_USE bool gateway_read_upstream(struct reader *, const struct node *upstream,
                                    struct secret_specs *, struct upstream_spec *);

/* `cert` and `key` of a mapping: both or neither. */
MUST_USE bool read_key_pair(struct reader *, const struct node *map, const char **cert,
                            const char **key);
MUST_USE bool read_paths(struct reader *, const struct node *, const char *const **paths,
                         size_t *count);
MUST_USE bool read_addresses(struct reader *, const struct node *, const struct address **,
                             size_t *count);

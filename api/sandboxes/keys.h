/* The API's keys. Only their hashes are kept. */
#pragma once

#include "base/table.h"
#include "ca/digest.h"
#include "policy/spec/api.h"

enum { API_KEY_LEAST_BYTES = 16, API_KEY_MOST_BYTES = 1024 };

struct api_key {
    struct table_entry entry;
    char hash[SHA256_BYTES];
    /* Owns things in the stored state: its name, or else the start of its hash. */
    char owner[API_NAME_BYTES + 1];
    const char *policy;
    uint64_t quota;            /* Of sandboxes, paused ones included; 0 for none. */
    uint64_t in_use;           /* Against that quota. */
    uint64_t in_use_elsewhere; /* In the rest of a fleet, at the last catalog_refresh. */
    uint64_t template_quota;
    bool skips_pool; /* Its policy hands in files, which a started sandbox cannot take. */
};

struct api_keys {
    struct api_key *all;
    size_t count;
    struct table by_hash;
};

/* If the spec has no keys, there is one in `directory`, made on first use and added to `own`. The
 * keys borrow the spec, and need freeing even after a failure. */
MUST_USE bool api_keys_load(struct api_keys *, const struct api_spec *, const char *directory,
                            struct buf *own, struct problem *);
struct api_key *api_keys_find(const struct api_keys *, struct slice key);
struct api_key *api_keys_find_owner(const struct api_keys *, const char *owner);
void api_keys_free(struct api_keys *);

void api_random_hex(struct buf *out, size_t bytes); /* Fit for a key or a token. */

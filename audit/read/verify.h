/* Checks a record against its chain (audit/chain/link.h), in one pass. */
#pragma once

#include "audit/chain/key.h"

enum {
    VERIFY_WRITERS = 1000 * 1000, /* Chains in one record. */
    VERIFY_RECENT_LINKS = 65536,  /* How far back a link's `after` may point. */
};

/* The values are the exit statuses of `yett log --verify`. */
enum verify_outcome {
    VERIFY_WHOLE = 0,
    VERIFY_ALTERED = 1,
    VERIFY_UNREADABLE = 2,
    VERIFY_UNCHAINED = 3,
    VERIFY_UNFINISHED = 4,
};

struct verify_request {
    const char *const *paths; /* Oldest first; "-" is standard input. */
    size_t path_count;
    const struct chain_key *keys; /* If there are any, one of them must have signed each link. */
    size_t key_count;
};

/* `finding` is what was found, and where. `notes` gets whole lines on what that rests on. */
enum verify_outcome audit_verify(const struct verify_request *, struct problem *finding,
                                 struct buf *notes);

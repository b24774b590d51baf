/* A package's metadata, held whole while it arrives. It counts toward HELD_SANDBOX_BYTES. */
#pragma once

#include "proxy/filter/exchange.h"

enum { METADATA_BYTES = 128 * MIB };

struct held_metadata {
    struct buf text;
    size_t charge;
};

/* Refuses the exchange if it fails. */
MUST_USE enum fault metadata_hold(struct held_metadata *held, struct exchange *x,
                                  struct slice bytes);
void metadata_release(struct held_metadata *held, struct exchange *x);

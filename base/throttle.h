/* A bandwidth limit that any number of streams, on any threads, share. Each direction has the
 * whole rate. Set `bytes_per_second` on a zeroed one before it is used; 0 is no limit. */
#pragma once

#include "base/common.h"

#include <stdatomic.h>

enum throttle_direction { THROTTLE_IN, THROTTLE_OUT };

struct throttle {
    uint64_t bytes_per_second;
    _Atomic int64_t paid_until_us[2]; /* When the bytes moved so far will have been earned. */
};

/* How many bytes may move now. With 0, `wait_ms` says when to ask again. */
size_t throttle_allowance(struct throttle *, enum throttle_direction, int64_t now_us,
                          int64_t *wait_ms);
void throttle_charge(struct throttle *, enum throttle_direction, int64_t now_us, size_t bytes);

#include "base/throttle.h"

enum { SECOND_US = 1000000, BURST_US = 50000 };

size_t throttle_allowance(struct throttle *throttle, enum throttle_direction direction,
                          int64_t now_us, int64_t *wait_ms)
{
    int64_t owed_us = atomic_load(&throttle->paid_until_us[direction]) - now_us;
    *wait_ms = owed_us / 1000 + 1;
    return owed_us > 0 ? 0 : throttle->bytes_per_second / (SECOND_US / BURST_US) + 1;
}

void throttle_charge(struct throttle *throttle, enum throttle_direction direction, int64_t now_us,
                     size_t bytes)
{
    int64_t cost_us = (int64_t)(bytes * SECOND_US / throttle->bytes_per_second);
    int64_t paid = atomic_load(&throttle->paid_until_us[direction]);
    while (!atomic_compare_exchange_weak(&throttle->paid_until_us[direction], &paid,
                                         GREATER(paid, now_us - BURST_US) + cost_us))
        ;
}

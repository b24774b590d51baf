#include "sandbox/limits/affinity.h"

#include "sandbox/runtime.h"

#include <sched.h>

bool affinity_can_enforce(const struct plan *plan)
{
    return plan->limits.millicpus % 1000 == 0 && plan_on_host_kernel(plan);
}

bool affinity_enforce(const struct plan *plan)
{
    cpu_set_t allowed, chosen;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return false;
    CPU_ZERO(&chosen);
    /* From where the scheduler has put this one, so that sandboxes spread out. */
    int current = sched_getcpu();
    size_t first = current < 0 ? 0 : (size_t)current;
    uint64_t left = plan->limits.millicpus / 1000;
    for (size_t i = 0; left && i < CPU_SETSIZE; i++) {
        size_t cpu = (first + i) % CPU_SETSIZE;
        if (CPU_ISSET(cpu, &allowed)) {
            CPU_SET(cpu, &chosen);
            left--;
        }
    }
    return sched_setaffinity(0, sizeof chosen, &chosen) == 0;
}

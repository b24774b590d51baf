#include "sandbox/plan_limits.h"

#include <sys/sysinfo.h>

enum { DEFAULT_PIDS = 4096 };

static const struct sandbox_limits strict_limits = {
    .millicpus = 1000,
    .memory_bytes = 512 * MIB,
    .pids = 128,
    .disk_bytes = 512 * MIB,
    .timeout_ms = 5 * 60 * 1000,
};

static void fill_limits(struct sandbox_limits *limits, const struct sandbox_limits *from)
{
    if (!limits->millicpus)
        limits->millicpus = from->millicpus;
    if (!limits->memory_bytes)
        limits->memory_bytes = from->memory_bytes;
    if (!limits->pids)
        limits->pids = from->pids;
    if (!limits->disk_bytes)
        limits->disk_bytes = from->disk_bytes;
    if (!limits->timeout_ms)
        limits->timeout_ms = from->timeout_ms;
}

struct sandbox_limits plan_limits_asked(const struct sandbox_spec *spec)
{
    struct sandbox_limits limits = spec->limits;
    if (spec->profile == PROFILE_STRICT)
        fill_limits(&limits, &strict_limits);
    return limits;
}

struct sandbox_limits plan_limits_of(const struct sandbox_spec *spec)
{
    struct sysinfo host;
    int failed = sysinfo(&host); /* Only for a bad address. */
    INVARIANT(!failed);
    uint64_t mebibytes = (uint64_t)host.totalram * host.mem_unit / MIB;
    struct sandbox_limits limits = plan_limits_asked(spec);
    fill_limits(&limits, &(struct sandbox_limits){.memory_bytes = mebibytes * 3 / 4 * MIB,
                                                  .disk_bytes = mebibytes / 2 * MIB,
                                                  .pids = DEFAULT_PIDS});
    return limits;
}

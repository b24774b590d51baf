/* The samples of CPU, memory and disk that `yett api` serves as a sandbox's metrics. */
#include "base/clock.h"
#include "sandbox/supervisor/managed_state.h"

#include <sys/statvfs.h>
#include <sys/sysinfo.h>

enum { MANAGED_SAMPLES = 720, SAMPLES_A_RECORD = 12 };

struct sample {
    int64_t wall_ms;
    uint64_t cpu_permille, memory_bytes, disk_bytes;
};

uint64_t managed_cpu_count(const struct plan *plan)
{
    return plan->limits.millicpus ? (plan->limits.millicpus + 999) / 1000 : (uint64_t)get_nprocs();
}

static uint64_t disk_bytes(const struct supervisor *s)
{
    struct statvfs store;
    if (s->managed->store < 0 || fstatvfs(s->managed->store, &store) != 0)
        return s->disk.bytes;
    return (uint64_t)(store.f_blocks - store.f_bfree) * store.f_frsize;
}

bool managed_on_sample(struct supervisor *s)
{
    struct managed *m = s->managed;
    if (m->phase != CLAIMED || s->paused)
        return false;
    if (!m->samples)
        m->samples = must_have(reallocarray(NULL, MANAGED_SAMPLES, sizeof *m->samples));
    int64_t now = clock_ms();
    uint64_t elapsed_ms = (uint64_t)GREATER(now - GREATER(m->sampled_ms, s->started_ms), 1);
    uint64_t cpu_ms = s->usage.cpu_ms - LESSER(m->sampled_cpu_ms, s->usage.cpu_ms);
    m->samples[m->sample_count++ % MANAGED_SAMPLES] = (struct sample){
        clock_wall_ms(), LESSER(cpu_ms * 1000 / elapsed_ms / managed_cpu_count(&s->plan), 1000),
        s->usage.memory_bytes, disk_bytes(s)};
    m->sampled_ms = now;
    m->sampled_cpu_ms = s->usage.cpu_ms;
    return m->sample_count % SAMPLES_A_RECORD == 1;
}

void managed_on_metrics(void *owner, struct message *message)
{
    struct managed *m = ((struct supervisor *)owner)->managed;
    json_t *list = json_array();
    for (size_t i = m->sample_count - LESSER(m->sample_count, MANAGED_SAMPLES); i < m->sample_count;
         i++) {
        const struct sample *sample = &m->samples[i % MANAGED_SAMPLES];
        json_array_append_new(
            list, json_pack("[IIII]", (json_int_t)sample->wall_ms, (json_int_t)sample->cpu_permille,
                            (json_int_t)sample->memory_bytes, (json_int_t)sample->disk_bytes));
    }
    managed_answer(m, message->json, NULL, list);
}

/* Watches the limits that the kernel does not end a sandbox for, and samples what it uses. */
#include "base/clock.h"
#include "sandbox/limits/resource_usage.h"
#include "sandbox/supervisor/state.h"

enum {
    LIMIT_CHECK_MS = 100,
    SAMPLE_MS = 1000,         /* For the first SAMPLE_OFTEN_MS; then ten times as long. */
    MANAGED_SAMPLE_MS = 5000, /* The API may have thousands of sandboxes. */
    SAMPLE_OFTEN_MS = 5 * 60 * 1000,
};

void limits_end_out_of_memory(struct supervisor *s)
{
    struct problem why;
    problem_set(&why,
                "the sandbox ran out of memory at its limit of %g MiB; raise it with --memory",
                (double)s->plan.limits.memory_bytes / MIB);
    supervisor_end(s, CAUSE_MEMORY, STATUS_SIGNAL_BASE + SIGKILL, why.text);
}

void limits_check(struct supervisor *s, bool timed_out)
{
    const struct sandbox_limits *limits = &s->plan.limits;
    const struct cgroup *cgroup = &s->jail.cgroup;
    struct problem why;
    if (cgroup_ran_out_of_memory(cgroup)) {
        limits_end_out_of_memory(s);
    } else if (timed_out) {
        problem_set(&why, "the sandbox timed out after %gs; raise the limit with --timeout",
                    (double)limits->timeout_ms / 1000);
        supervisor_end(s, CAUSE_TIMEOUT, STATUS_TIMEOUT, why.text);
    } else if (limits->cpu_time_ms && cgroup_cpu_ms(cgroup) >= (uint64_t)limits->cpu_time_ms) {
        problem_set(&why,
                    "the sandbox used up its %gs of CPU time; raise the limit with --cpu-time",
                    (double)limits->cpu_time_ms / 1000);
        supervisor_end(s, CAUSE_CPU_TIME, STATUS_TIMEOUT, why.text);
    }
}

static void on_deadline(void *owner)
{
    limits_check(owner, true);
}

static void on_limit_check(void *owner)
{
    struct supervisor *s = owner;
    limits_check(s, false);
    bool checks_often = !s->managed || s->plan.limits.cpu_time_ms;
    timer_start(&s->limit_check, checks_often ? LIMIT_CHECK_MS : MANAGED_SAMPLE_MS);
}

static void on_sample(void *owner)
{
    struct supervisor *s = owner;
    if (s->phase == PHASE_ENDING)
        return;
    s->usage = (struct resource_usage){0};
    usage_read_processes(s->jail.proc, &s->usage);
    cgroup_read_usage(&s->jail.cgroup, &s->usage);
    if (s->managed) {
        if (managed_on_sample(s))
            usage_record(&s->usage, s->jail.netfilter, s->log, s->plan.id);
        timer_start(&s->sample, MANAGED_SAMPLE_MS);
        return;
    }
    usage_record(&s->usage, s->jail.netfilter, s->log, s->plan.id);
    timer_start(&s->sample,
                clock_ms() - s->started_ms < SAMPLE_OFTEN_MS ? SAMPLE_MS : 10 * SAMPLE_MS);
}

void limits_start(struct supervisor *s)
{
    timer_init(&s->deadline, s->loop, on_deadline, s);
    timer_init(&s->limit_check, s->loop, on_limit_check, s);
    timer_init(&s->sample, s->loop, on_sample, s);
    if (s->plan.limits.timeout_ms)
        timer_start(&s->deadline, s->plan.limits.timeout_ms);
    if (cgroup_has(&s->jail.cgroup, CONTROL_MEMORY) || s->plan.limits.cpu_time_ms)
        timer_start(&s->limit_check, LIMIT_CHECK_MS);
    timer_start(&s->sample, SAMPLE_MS);
    if (s->plan.image || s->plan.kept.source)
        disk_watch_start(s);
}

void limits_stop(struct supervisor *s)
{
    timer_stop(&s->deadline);
    timer_stop(&s->limit_check);
    timer_stop(&s->sample);
    disk_watch_stop(&s->disk);
    timer_stop(&s->stop_grace);
}

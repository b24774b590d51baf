/* The supervisor's `lifecycle` events. */
#include "base/clock.h"
#include "image/image.h"
#include "sandbox/confine/landlock.h"
#include "sandbox/limits/resource_usage.h"
#include "sandbox/supervisor/state.h"

const char *events_cause_name(enum end_cause cause)
{
    static const char *const names[] = {
        [CAUSE_EXIT] = "exit",         [CAUSE_SIGNAL] = "signal",
        [CAUSE_STOPPED] = "stopped",   [CAUSE_TIMEOUT] = "timeout",
        [CAUSE_CPU_TIME] = "cpu_time", [CAUSE_MEMORY] = "memory",
        [CAUSE_DISK] = "disk",         [CAUSE_NOT_STARTED] = "not_started",
        [CAUSE_GATEWAY] = "gateway",   [CAUSE_FAILURE] = "failure",
    };
    return names[cause];
}

void events_begin(const struct supervisor *s, const char *event)
{
    audit_begin(s->log, "lifecycle", s->plan.id);
    audit_string(s->log, "event", event);
}

static void record_limit(struct audit_log *log, const char *name, uint64_t value, bool enforced)
{
    if (value && enforced)
        audit_number(log, name, (int64_t)value);
}

void events_write_start(const struct supervisor *s)
{
    const struct plan *plan = &s->plan;
    unsigned enforced = s->jail.cgroup.enforced;
    struct audit_log *log = s->log;
    events_begin(s, "start");
    audit_list_begin(log, "command");
    for (char **word = plan->command; *word; word++)
        audit_list_item(log, slice_of(*word));
    audit_list_end(log);
    audit_string(log, "workspace", plan->workspace);
    if (plan->image) {
        audit_string(log, "image", plan->image->name);
        audit_string(log, "image_id", plan->image->id);
    }
    if (plan->user_name)
        audit_string(log, "user", plan->user_name);
    audit_string(log, "runtime", plan->runtime->name);
    audit_string(log, "profile", plan->strict ? "strict" : "default");
    audit_number(log, "landlock",
                 plan_on_host_kernel(plan) && !plan->spec->nested ? landlock_version() : 0);
    record_limit(log, "memory_limit", plan->limits.memory_bytes, enforced & 1U << CONTROL_MEMORY);
    record_limit(log, "disk_limit", plan->limits.disk_bytes, true);
    record_limit(log, "pids_limit", plan->limits.pids,
                 !(plan->user.owns_system || user_has_range(&plan->user)) ||
                     (enforced & 1U << CONTROL_PIDS));
    record_limit(log, "millicpus_limit", plan->limits.millicpus, true);
    record_limit(log, "timeout_ms", (uint64_t)plan->limits.timeout_ms, true);
    audit_end(log);
    /* Now, or the gateway's events of the workload could reach the record before this one. */
    audit_log_flush(log);
}

/* NULL for a request that neither runs anything nor moves a file's content. */
static const char *event_of(enum guest_operation operation)
{
    switch (operation) {
    case GUEST_SPAWN:
        return "exec";
    case GUEST_READ:
    case GUEST_PACK:
        return "copy_out";
    case GUEST_WRITE:
    case GUEST_UNPACK:
        return "copy_in";
    default:
        return NULL;
    }
}

void events_write_request(void *supervisor, const struct guest_request *request)
{
    struct supervisor *s = supervisor;
    const char *event = event_of((enum guest_operation)request->operation);
    if (!event)
        return;
    events_begin(s, event);
    if (request->operation == GUEST_SPAWN) {
        struct slice words = request->arguments;
        audit_list_begin(s->log, "command");
        for (const char *word; (word = guest_list_take(&words));)
            audit_list_item(s->log, slice_of(word));
        audit_list_end(s->log);
    } else {
        audit_string(s->log, "path", request->path);
    }
    if (request->user)
        audit_string(s->log, "user", request->user);
    audit_end(s->log);
}

void events_write_end(struct supervisor *s)
{
    usage_record(&s->usage, s->jail.netfilter, s->log, s->plan.id);
    events_begin(s, "exit");
    audit_number(s->log, "status", s->status);
    audit_string(s->log, "cause", events_cause_name(s->cause));
    if (s->reason.text[0])
        audit_string(s->log, "reason", s->reason.text);
    audit_number(s->log, "duration_ms", clock_ms() - s->started_ms);
    audit_end(s->log);
}

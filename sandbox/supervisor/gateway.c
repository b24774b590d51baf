/* The supervisor's side of its attachment to a gateway. */
#include "base/clock.h"
#include "sandbox/supervisor/state.h"

static void close_log(struct supervisor *s)
{
    audit_log_close(s->log);
    s->log = NULL;
    close_descriptor(&s->audit);
}

static void on_attached(void *owner, struct message *attached, bool resumed)
{
    struct supervisor *s = owner;
    close_log(s);
    s->audit = message_take_fd(attached, 0);
    s->log = must_have(audit_log_open(s->loop, (struct audit_port){s->audit, -1}));
    if (resumed) {
        say("the gateway is back, and so is the sandbox's network");
        return;
    }
    registry_update(&s->entry,
                    json_pack("{sO*}", "record", json_object_get(attached->json, "record")));
    s->started_ms = clock_ms();
    if (s->phase != PHASE_RUNNING)
        events_write_start(s);
    managed_on_attached(s, attached);
    if (s->phase != PHASE_BUILDING)
        return;
    s->phase = PHASE_STARTING;
    struct problem problem;
    workspace_await_file_clock(s);
    if (jail_complete(s, attached, &problem) && workload_start(s, attached, &problem))
        limits_start(s);
    else
        supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, problem.text);
}

static void on_lost(void *owner, const char *why, bool final)
{
    struct supervisor *s = owner;
    if (s->has_asked)
        registry_update(&s->entry, json_pack("{s[]}", "questions"));
    if (final)
        supervisor_end(owner, CAUSE_GATEWAY, STATUS_OWN_FAILURE, why);
    else
        say("%s", why);
}

static int reconnect(void *owner, const char *audit_path)
{
    const struct launch *launch = ((struct supervisor *)owner)->launch;
    return launch->reconnect(launch->owner, audit_path);
}

bool gateway_describe(struct supervisor *s, struct problem *problem)
{
    struct message description;
    AUTO_CLOSE int control = s->launch->connect(s->launch->owner, problem);
    if (control < 0 || !attachment_describe(control, &description, problem))
        return false;
    on_attached(s, &description, false);
    message_release(&description);
    return true;
}

bool gateway_attach(struct supervisor *s, struct problem *problem)
{
    return managed_is_pooled(s) || gateway_attach_as(s, s->launch->policy_name, problem);
}

bool gateway_attach_as(struct supervisor *s, const char *policy_name, struct problem *problem)
{
    static const struct attachment_hooks foreground = {on_attached, on_lost,
                                                       .questions = questions_list};
    static const struct attachment_hooks detached = {on_attached, on_lost, reconnect,
                                                     questions_list};
    const struct launch *launch = s->launch;
    int control = launch->connect(launch->owner, problem);
    if (control < 0)
        return false;
    struct attachment_terms terms = {launch->id, policy_name, s->plan.limits.bandwidth_bytes,
                                     s->plan.spec->ask};
    s->attachment =
        attachment_open(s->loop, control, &terms, launch->detached ? &detached : &foreground, s);
    return true;
}

void gateway_add_sockets(struct supervisor *s, const char *const *kinds, const int *fds,
                         size_t count)
{
    if (!managed_hold_sockets(s, kinds, fds, count))
        attachment_add_sockets(s->attachment, kinds, fds, count);
}

void gateway_detach(struct supervisor *s)
{
    bool was_served = s->log && s->cause != CAUSE_GATEWAY;
    close_log(s);
    struct problem problem;
    if (s->attachment && !attachment_end(s->attachment, &problem) && was_served) {
        say("%s", problem.text);
        s->status = s->status ? s->status : STATUS_OWN_FAILURE;
    }
    s->attachment = NULL;
}

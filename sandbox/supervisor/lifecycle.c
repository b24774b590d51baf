/* The changes of a sandbox's state: started, paused, resumed, stopped and ended. */
#include "sandbox/supervisor/state.h"

void supervisor_watch(struct supervisor *s, struct watch *watch, int fd,
                      void (*callback)(void *, short))
{
    watch_init(watch, s->loop, fd, callback, s);
    if (!watch_want(watch, EV_READ))
        supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE,
                       "cannot supervise the sandbox: out of memory or descriptors");
}

void supervisor_started(struct supervisor *s)
{
    /* The guest has another socket, so its answer can be read before the init's messages. */
    if (s->phase == PHASE_STARTING)
        jail_read_messages(s);
    if (s->phase != PHASE_STARTING)
        return;
    s->phase = PHASE_RUNNING;
    publish_start(&s->publisher, s->workload.guest);
    control_server_start(s);
    listing_update(s);
    detach_release_starter(s);
    managed_on_started(s);
}

/* Past a limit or a failure nothing more may run. Otherwise the guest delivers what is left. */
static bool ends_in_order(enum end_cause cause)
{
    return cause == CAUSE_EXIT || cause == CAUSE_SIGNAL || cause == CAUSE_STOPPED ||
           cause == CAUSE_TIMEOUT;
}

void supervisor_end(struct supervisor *s, enum end_cause cause, int status, const char *reason)
{
    bool first = s->cause == CAUSE_NONE;
    if (first) {
        s->phase = PHASE_ENDING;
        s->cause = cause;
        s->status = status;
        problem_set(&s->reason, "%s", reason);
    }
    if (!ends_in_order(cause) || !s->workload.answered || s->paused) {
        if (s->loop)
            loop_stop(s->loop);
    } else if (first) {
        workload_shut_down(s);
    }
}

static void on_grace_over(void *owner)
{
    supervisor_end(owner, CAUSE_STOPPED, STATUS_SIGNAL_BASE + SIGKILL,
                   "the command did not end on SIGTERM, so `yett stop` killed it");
}

void supervisor_stop(struct supervisor *s, int64_t grace_ms)
{
    supervisor_resume(s);
    events_begin(s, "stop");
    audit_end(s->log);
    if (!workload_signal(&s->workload, SIGTERM, GUEST_REACH_PROCESS)) {
        supervisor_end(s, CAUSE_STOPPED, 0, "");
        return;
    }
    workload_signal(&s->workload, SIGCONT, GUEST_REACH_PROCESS);
    timer_stop(&s->stop_grace);
    timer_init(&s->stop_grace, s->loop, on_grace_over, s);
    timer_start(&s->stop_grace, grace_ms);
}

static void set_paused(struct supervisor *s, bool paused)
{
    s->paused = paused;
    events_begin(s, paused ? "pause" : "resume");
    audit_end(s->log);
    listing_update(s);
    managed_on_pause_changed(s);
}

bool supervisor_pause(struct supervisor *s, struct problem *problem)
{
    s->snapshot.resumes = false;
    if (s->paused)
        return true;
    if (!s->plan.runtime->pause(&s->jail.freezer, problem))
        return false;
    set_paused(s, true);
    return true;
}

void supervisor_resume(struct supervisor *s)
{
    snapshot_cancel(s);
    if (!s->paused)
        return;
    s->plan.runtime->resume(&s->jail.freezer);
    set_paused(s, false);
}

/* A sandbox's life from top to bottom: create, run the loop until there is a cause, destroy. */
#include "sandbox/fs/root.h"
#include "sandbox/supervisor/state.h"

static bool listen_on_ports(struct supervisor *s, struct problem *problem)
{
    for (const struct sandbox_port *port = s->plan.spec->ports; port; port = port->next)
        if (!publish_add(&s->publisher, port->host, port->inside, problem))
            return false;
    return true;
}

/* All that can be known to be wrong before anything is started. */
static bool prepare(struct supervisor *s, struct problem *problem)
{
    struct cgroup *cgroup = &s->jail.cgroup;
    if (!cgroup_prepare(cgroup, &s->plan, problem))
        return false;
    s->plan.pinned = s->plan.limits.millicpus && !cgroup->place.parents[CONTROL_CPU];
    if (s->plan.runtime->prepare && !s->plan.runtime->prepare(&s->plan, problem))
        return false;
    return workspace_prepare(s, problem) && supervisor_git_prepare(s, problem) &&
           root_idmap_shares(&s->plan, problem) && listen_on_ports(s, problem) &&
           (!s->plan.image || upper_create(&s->plan.upper, &s->plan.user, problem));
}

/* The gateway starts, the init builds, and the supervisor makes the cgroup, all at once. */
static bool create(struct supervisor *s, struct problem *problem)
{
    s->loop = loop_new();
    if (!s->loop)
        return problem_errno(problem, "cannot make an event loop");
    if (!managed_begin(s, problem) || !gateway_attach(s, problem))
        return false;
    signals_block(&s->plan);
    if (!jail_create(s, problem) ||
        !git_carrier_start(&s->git_carrier, &s->git, s->jail.init, problem))
        return false;
    s->terminal = terminal_hand_over(&s->plan);
    if (!s->entry.path && !listing_create(s, problem))
        say("`yett ps` and `yett exec` will not find this run: %s", problem->text);
    signals_start(s);
    if (!s->managed)
        registry_prune_sometimes();
    return !managed_is_pooled(s) || gateway_describe(s, problem);
}

/* The guest is not trusted to have ended the workload. So whatever is read from the sandbox and
 * written on the host waits until the kernel reports the jail's end; a plain run overlaps that wait
 * with the rest. */
static void end_processes(struct supervisor *s)
{
    control_server_stop(&s->control);
    watch_want(&s->signal_watch, 0);
    limits_stop(s);
    snapshot_cancel(s);
    cgroup_read_usage(&s->jail.cgroup, &s->usage);
    jail_kill(s);
    publish_close(&s->publisher);
    workload_free(&s->workload);
    if (plan_has_writable_share(&s->plan) || s->workspace.out >= 0 || s->plan.terminal)
        jail_reap(&s->jail);
    terminal_take_back(&s->terminal);
}

static void destroy(struct supervisor *s)
{
    end_processes(s);
    if (s->reason.text[0])
        say("%s", s->reason.text);
    root_files_collect(s);
    workspace_finish(s);
    supervisor_git_finish(s);
    if (s->log)
        events_write_end(s);
    gateway_detach(s);
    jail_free(&s->jail);
    listing_update(s);
    managed_end(s, s->reason.text);
    struct problem problem;
    if (!s->launch->managed && s->plan.spec->remove && s->git_outcome == GIT_CARRIED &&
        s->entry.path && s->starter < 0 && !registry_remove(&s->entry, &problem))
        say("%s", problem.text);
}

static void supervise(struct supervisor *s)
{
    struct problem problem;
    if (!prepare(s, &problem) || !create(s, &problem))
        supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, problem.text);
    if (s->cause == CAUSE_NONE)
        loop_run(s->loop);
    destroy(s);
}

static void supervisor_free(struct supervisor *s)
{
    control_server_free(&s->control);
    if (s->loop)
        loop_free(s->loop);
    close_descriptor(&s->signals);
    workspace_free(&s->workspace);
    git_guard_free(&s->git);
    plan_free(&s->plan);
    registry_entry_free(&s->entry);
    close_descriptor(&s->starter);
}

int launch_sandbox(const struct launch *launch)
{
    CLEANUP(supervisor_free) struct supervisor s = {.launch = launch};
    struct jail *jail = &s.jail;
    int *descriptors[] = {&s.starter,         &s.audit,
                          &s.workspace.out,   &s.signals,
                          &s.terminal.fd,     &s.control.listener,
                          &jail->init_socket, &jail->channel,
                          &jail->netfilter,   &jail->queue,
                          &jail->handshakes,  &jail->proc,
                          &jail->changes,     &jail->user_namespace,
                          &jail->masks.pins,  &jail->notify.listener};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        *descriptors[i] = -1;
    signal(SIGCHLD, SIG_DFL); /* A caller that ignores it would have the statuses thrown away. */

    struct problem problem;
    if (!plan_make(&s.plan, launch->spec, launch->id, launch->command, launch->detached,
                   &problem)) {
        say("%s", problem.text);
        managed_end(&s, problem.text);
        return STATUS_OWN_FAILURE;
    }
    int starter_status = launch->detached && !launch->managed ? detach_supervisor(&s) : -1;
    if (starter_status >= 0)
        return starter_status;
    supervise(&s);
    return s.status;
}

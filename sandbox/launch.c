#include "sandbox/launch.h"

#include "base/clock.h"
#include "sandbox/attach.h"
#include "sandbox/fs/changes.h"
#include "sandbox/fs/root.h"
#include "sandbox/init.h"
#include "sandbox/limits/resource_usage.h"
#include "sandbox/link.h"
#include "sandbox/run.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const cause_names[] = {
    [CAUSE_EXIT] = "exit",         [CAUSE_SIGNAL] = "signal",   [CAUSE_TIMEOUT] = "timeout",
    [CAUSE_CPU_TIME] = "cpu_time", [CAUSE_MEMORY] = "memory",   [CAUSE_NOT_STARTED] = "not_started",
    [CAUSE_GATEWAY] = "gateway",   [CAUSE_FAILURE] = "failure",
};

/* All that can be known to be wrong before anything is started. */
static bool prepare(struct run *run, struct problem *problem)
{
    const struct launch *launch = run->launch;
    if (!plan_make(&run->plan, launch->spec, launch->id, launch->command, problem) ||
        !cgroup_prepare(&run->cgroup, &run->plan, problem))
        return false;
    run->plan.pinned = run->plan.limits.millicpus && !run->cgroup.place.parents[CONTROL_CPU];
    return changes_open_out(&run->plan, &run->out, problem) &&
           root_idmap_shares(&run->plan, problem) &&
           publish_listen(&run->publisher, launch->spec->ports, problem);
}

static bool fork_init(struct run *run, struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return problem_errno(problem, "cannot make a socket pair");
    run->link = ends[0];
    AUTO_CLOSE int far_end = ends[1];
    run->init = user_fork(USER_SANDBOX_NAMESPACES, problem);
    if (run->init == 0)
        init_main(&run->plan, &run->publisher, far_end);
    return run->init > 0;
}

static bool send_cgroup(struct run *run, struct problem *problem)
{
    int entries[CONTROLLER_COUNT];
    size_t count = 0;
    bool ok = cgroup_create(&run->cgroup, &run->plan, problem) &&
              cgroup_open_entries(&run->cgroup, entries, &count, problem);
    if (ok)
        link_send(run->link,
                  json_pack("{ss si}", "type", "cgroup", "version", run->cgroup.place.version),
                  entries, count);
    while (count)
        close(entries[--count]);
    return ok;
}

/* The gateway starts, the init builds, and the launcher makes the cgroup, all at once. */
static bool begin(struct run *run, struct problem *problem)
{
    const struct launch *launch = run->launch;
    run->control = launch->connect(launch->owner, problem);
    if (run->control < 0)
        return false;
    attach_request(run->control, launch->id, launch->policy_name, run->plan.limits.bandwidth_bytes);
    supervise_block_signals(&run->plan);
    if (!fork_init(run, problem) || !user_map(&run->plan.user, run->init, problem))
        return false;
    link_send(run->link, json_pack("{ss}", "type", "mapped"), NULL, 0);
    /* Its environment holds secrets. Any sooner, and the init's maps could not have been written.
     */
    prctl(PR_SET_DUMPABLE, 0);
    publish_close(&run->publisher);
    run->terminal = terminal_hand_over(&run->plan);
    if (!send_cgroup(run, problem))
        return false;
    cgroup_sweep(&run->cgroup);
    run->loop = loop_new();
    return run->loop || problem_errno(problem, "cannot make an event loop");
}

static void reap_init(struct run *run)
{
    while (run->init > 0 && waitpid(run->init, NULL, 0) < 0 && errno == EINTR)
        continue;
    run->init = 0;
}

static void record_end(struct run *run)
{
    if (run->changes >= 0 &&
        !changes_collect(&run->plan, run->changes, run->out, buf_slice(&run->kept), run->log) &&
        run->status == 0)
        run->status = STATUS_OWN_FAILURE;
    cgroup_read_usage(&run->cgroup, &run->usage);
    usage_record(&run->usage, run->netfilter, run->log, run->plan.id);
    audit_begin(run->log, "lifecycle", run->plan.id);
    audit_string(run->log, "event", "exit");
    audit_number(run->log, "status", run->status);
    audit_string(run->log, "cause", cause_names[run->cause]);
    if (run->reason.text[0])
        audit_string(run->log, "reason", run->reason.text);
    audit_number(run->log, "duration_ms", clock_ms() - run->started_ms);
    audit_end(run->log);
    audit_log_close(run->log);
}

static void finish(struct run *run)
{
    if (run->init > 0 && !run->emptied) {
        kill(run->init, SIGKILL);
        reap_init(run);
    }
    terminal_take_back(&run->terminal);
    if (run->reason.text[0])
        say("%s", run->reason.text);
    if (run->log)
        record_end(run);
    git_guard_end(&run->git);

    struct problem problem;
    if (run->control >= 0 && !attach_end(run->control, &problem) && run->phase == RUN_STARTED &&
        run->cause != CAUSE_GATEWAY) {
        say("%s", problem.text);
        run->status = run->status ? run->status : STATUS_OWN_FAILURE;
    }
    cgroup_remove(&run->cgroup);
    reap_init(run);
}

int launch_sandbox(const struct launch *launch)
{
    struct run run = {.launch = launch, .terminal.fd = -1};
    int *descriptors[] = {&run.link,  &run.control, &run.audit,   &run.out,     &run.netfilter,
                          &run.queue, &run.proc,    &run.changes, &run.listener};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        *descriptors[i] = -1;
    signal(SIGCHLD, SIG_DFL); /* A caller that ignores it would have the statuses thrown away. */

    struct problem problem;
    if (prepare(&run, &problem) && begin(&run, &problem)) {
        supervise(&run);
    } else {
        run.cause = CAUSE_FAILURE;
        run.status = STATUS_OWN_FAILURE;
        run.reason = problem;
    }
    finish(&run);

    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        close_descriptor(descriptors[i]);
    if (run.loop)
        loop_free(run.loop);
    publish_close(&run.publisher);
    buf_free(&run.kept);
    plan_free(&run.plan);
    return run.status;
}

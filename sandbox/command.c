#include "sandbox/command.h"

#include "sandbox/confinement.h"
#include "sandbox/coverage.h"
#include "sandbox/environment.h"
#include "sandbox/gvisor.h"
#include "sandbox/limits/affinity.h"
#include "sandbox/link.h"

#include <errno.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static bool set_environment(struct slice records, struct problem *problem)
{
    uint8_t kind;
    struct slice name, value;
    while (environment_take(&records, &kind, &name, &value))
        if (kind == 'e' && setenv(name.at, value.len ? value.at : "", 1) != 0)
            return problem_errno(problem, "cannot set the variable %s", name.at);
    return true;
}

static bool lower_limit(int resource, uint64_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_max = LESSER(limit.rlim_max, most);
    limit.rlim_cur = LESSER(limit.rlim_cur, most);
    return setrlimit(resource, &limit) == 0;
}

static bool lower_limits(const struct plan *plan, struct problem *problem)
{
    /* The init counts as one of the user's processes. The other limit is for while the launcher,
     * which adds up CPU time, is stopped. */
    uint64_t cpu_seconds = (uint64_t)plan->limits.cpu_time_ms / 1000 + 2;
    return (lower_limit(RLIMIT_NPROC, plan->limits.pids + 1) && lower_limit(RLIMIT_CORE, 0) &&
            (!plan->limits.cpu_time_ms || lower_limit(RLIMIT_CPU, cpu_seconds)) &&
            (!plan->pinned || affinity_enforce(plan))) ||
           problem_errno(problem, "cannot set the command's limits");
}

static bool isolate_process(const struct plan *plan, struct problem *problem)
{
    if (unshare(CLONE_NEWCGROUP) != 0 || (!plan->terminal && setpgid(0, 0) != 0) ||
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) != 0)
        return problem_errno(problem, "cannot set the command apart");
    return user_become(&plan->user, problem) && lower_limits(plan, problem);
}

static bool confine(const struct plan *plan, int *listener, struct problem *problem)
{
    if (chdir(plan->workspace) != 0)
        return problem_errno(problem, "cannot enter %s", plan->workspace);
    if (plan->spec->trace) /* So that the launcher can read the arguments of the first exec too. */
        prctl(PR_SET_DUMPABLE, 1);
    coverage_save();
    return confinement_apply(plan, listener, problem);
}

void command_start(const struct plan *plan, struct slice records, int link)
{
    struct problem problem;
    int listener = -1;
    if (!isolate_process(plan, &problem))
        link_fail(link, STATUS_OWN_FAILURE, &problem);
    if (plan->spec->runtime == RUNTIME_GVISOR)
        gvisor_run(plan, records, link);
    if (!set_environment(records, &problem) || !confine(plan, &listener, &problem))
        link_fail(link, STATUS_OWN_FAILURE, &problem);
    link_send(link, json_pack("{ss}", "type", "confined"), &listener, listener >= 0);
    sigprocmask(SIG_SETMASK, &plan->caller_mask, NULL);
    execvp(plan->command[0], plan->command);

    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    problem_errno(&problem, "cannot run %s%s", plan->command[0],
                  plan->strict && errno == EACCES
                      ? " (the strict profile runs nothing from a writable place)"
                      : "");
    link_fail(link, status, &problem);
}

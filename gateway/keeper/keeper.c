/* The two ways for a process to become a keeper. */
#include "gateway/confine.h"
#include "gateway/keeper/state.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SUPERVISOR_FD = 3 };

/* The worker inherits it. */
static void raise_descriptor_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* Whatever started this process may have blocked or ignored any signal. */
static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static int run_keeper(struct keeper *keeper, const struct policy *policy)
{
    struct problem problem;
    if (!confine_memory(&problem)) {
        say("%s", problem.text);
        policy_release(policy);
        return GATEWAY_FAILED;
    }
    raise_descriptor_limit();
    reset_signals();
    keeper_open(keeper, policy);
    loop_run(keeper->loop);
    return keeper_close(keeper);
}

int keeper_serve(struct policy_source *source, const struct policy *policy)
{
    return keeper_serve_api(source, policy, NULL);
}

int keeper_serve_api(struct policy_source *source, const struct policy *policy,
                     const struct keeper_service *service)
{
    return run_keeper(&(struct keeper){.source = source, .service = service, .supervisor_fd = -1},
                      policy);
}

/* A pipe that the keeper held open would never end for whoever reads it. */
static bool close_inherited_descriptors(int control, bool keep_output)
{
    if (dup2(control, SUPERVISOR_FD) < 0 || fcntl(SUPERVISOR_FD, F_SETFD, FD_CLOEXEC) != 0)
        return false;
    closefrom(SUPERVISOR_FD + 1);
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    return nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
           (keep_output || dup2(nothing, STDOUT_FILENO) >= 0);
}

static _Noreturn void become_keeper(const struct keeper_run *run, int control)
{
    const char *audit = run->audit ? run->audit : run->policy->gateway.audit.path;
    bool audit_on_output = audit && (strcmp(audit, "-") == 0 || strcmp(audit, "/dev/stdout") == 0);
    prctl(PR_SET_NAME, "yett-keeper");
    if (setsid() < 0 || !close_inherited_descriptors(control, audit_on_output)) {
        struct problem problem;
        problem_errno(&problem, "the keeper cannot leave the supervisor's session");
        say("%s", problem.text);
        _exit(GATEWAY_FAILED);
    }
    struct keeper keeper = {.run = run, .source = run->source, .supervisor_fd = SUPERVISOR_FD};
    int status = run_keeper(&keeper, policy_hold(run->policy));
#if defined YETT_SANITIZED || defined YETT_COVERAGE
    exit(status); /* These builds do their reporting in exit handlers. */
#else
    _exit(status);
#endif
}

int keeper_fork(const struct keeper_run *run, pid_t *pid, struct problem *problem)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        problem_errno(problem, "cannot make a channel to the gateway");
        return -1;
    }
    fflush(NULL);
    *pid = fork();
    if (*pid == 0)
        become_keeper(run, pair[1]);
    if (*pid < 0) {
        problem_errno(problem, "cannot start the gateway");
        close_descriptor(&pair[0]);
    }
    close(pair[1]);
    return pair[0];
}

const char *keeper_audit_path(const struct keeper *keeper, const struct policy *policy)
{
    const char *path = policy->gateway.audit.path;
    return !path && keeper->service ? keeper->service->audit_path : path;
}

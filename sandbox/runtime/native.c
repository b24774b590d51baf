/* The default runtime: the jail's init confines itself and becomes the guest. Every process is the
 * guest's descendant, so all are confined alike, whoever asked for them. */
#include "guest/protocol.h"
#include "sandbox/confine/confine.h"
#include "sandbox/confine/landlock.h"
#include "sandbox/confine/programs.h"
#include "sandbox/coverage.h"
#include "sandbox/fs/open_root.h"
#include "sandbox/init_socket.h"
#include "sandbox/limits/freezer.h"
#include "sandbox/runtime.h"

#include <fcntl.h>
#include <unistd.h>

static bool check(const struct plan *plan, struct problem *problem)
{
    if (plan->spec->nested && (plan->strict || plan->programs))
        return problem_set(problem,
                           "--nested goes without Landlock, which %s needs; drop one of them",
                           plan->strict ? "--profile strict" : "--program");
    for (size_t i = 0; i < plan->share_count && plan->spec->nested && plan->image; i++)
        if (plan->shares[i].kind == SHARE_WRITABLE)
            return problem_set(problem,
                               "with --nested, an overlay could copy the image's setuid files to "
                               "%s; drop --nested, or do not write through to the host",
                               plan->shares[i].source);
    return !plan->strict || landlock_version() ||
           problem_set(problem, "--profile strict needs Landlock; boot Linux 5.19 or later with "
                                "landlock in lsm=");
}

/* The fixed paths, `extra`, and then the shares that are read-only or those that are not. For
 * free(). */
static const char **list_paths(const struct plan *plan, const char *const *fixed, const char *extra,
                               bool read_only)
{
    size_t count = 0;
    while (fixed[count])
        count++;
    const char **paths = must_calloc(count + plan->share_count + 2, sizeof *paths);
    memcpy(paths, fixed, count * sizeof *paths);
    if (extra)
        paths[count++] = extra;
    for (size_t i = 0; i < plan->share_count; i++)
        if ((plan->shares[i].kind == SHARE_READ_ONLY) == read_only)
            paths[count++] = plan->shares[i].target;
    return paths;
}

static bool confine(const struct plan *plan, int *listener, struct problem *problem)
{
    /* In an image the mounts say what can be written and run. Landlock keeps out the host's files.
     */
    static const char *const everything[] = {"/", NULL};
    AUTO_FREE const char **writable = list_paths(
        plan,
        (plan->image && !plan->strict) || open_root_applies(plan) ? everything : plan_scratch(plan),
        NULL, false);
    AUTO_FREE const char **executable =
        plan->strict ? list_paths(plan, plan->image ? everything : plan_system_paths,
                                  RUNTIME_GUEST_PATH, true)
                     : NULL;
    AUTO_ARENA struct arena arena = {0};
    const char **programs = NULL;
    if (plan->programs && !(programs = programs_with_loaders(plan->programs, &arena, problem)))
        return false;
    struct confine_options options = {
        .writable = writable,
        .executable = programs ? programs : executable,
        .ptrace = plan->spec->ptrace,
        .nested = plan->spec->nested,
        .trace = plan->spec->trace,
        .renames = plan_copies_on_write(plan),
        .pinned = plan->pinned,
        .shares_group = plan->terminal,
        .root = plan->user.has_root,
        .setid_modes = plan_permits_any_mode(plan),
        .fake_chown = plan->user.has_root && !user_has_range(&plan->user),
    };
    return confine_sandbox(&options, listener, problem);
}

static void start(const struct plan *plan, int init_socket, int channel, struct problem *problem)
{
    char number[sizeof "2147483647"];
    snprintf(number, sizeof number, "%d", channel);
    int listener = -1;
    coverage_save();
    if (!confine(plan, &listener, problem))
        return;
    init_socket_send(init_socket, json_pack("{ss}", "type", "confined"), &listener, listener >= 0);
    char *arguments[] = {GUEST_NAME, number, number, NULL}, *variables[] = {NULL};
    bool passed = fcntl(channel, F_SETFD, 0) == 0;
    if (passed && plan->guest_file)
        fexecve(plan->guest_file, arguments, variables);
    else if (passed)
        execve(RUNTIME_GUEST_PATH, arguments, variables);
    problem_errno(problem, "cannot start the sandbox's guest");
}

const struct runtime runtime_native = {
    .name = "native",
    .title = "namespaces",
    .features = RUNTIME_HOST_KERNEL | RUNTIME_LINUX,
    .check = check,
    .start = start,
    .pause = freezer_pause,
    .resume = freezer_resume,
};

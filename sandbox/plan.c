#include "sandbox/plan.h"

#include "base/file.h"
#include "image/image.h"
#include "sandbox/control/managed.h"
#include "sandbox/environment.h"
#include "sandbox/plan_image.h"
#include "sandbox/plan_limits.h"
#include "sandbox/runtime.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

const char *const plan_system_paths[] = {
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/var/lib/dpkg",
    "/var/cache/fontconfig",
    "/sys/devices/system/cpu",
    NULL,
};

const char *const *plan_scratch(const struct plan *plan)
{
    static const char *const paths[] = {
        MANAGED_HOME, "/root",           "/tmp", "/var/tmp", "/dev/shm",
        SANDBOX_HOME, SANDBOX_WORKSPACE, NULL,
    };
    return plan->spec->user_account ? paths : paths + 2;
}

const char *path_beneath(const char *path, const char *directory)
{
    size_t len = strlen(directory);
    bool beneath = strncmp(path, directory, len) == 0 && (path[len] == '\0' || path[len] == '/');
    return beneath ? path + len : NULL;
}

static void choose_limits(struct plan *plan)
{
    plan->asked = plan_limits_asked(plan->spec);
    plan->limits = plan_limits_of(plan->spec);
    if (!plan->asked.memory_bytes && plan->runtime->default_memory_bytes)
        plan->limits.memory_bytes = plan->runtime->default_memory_bytes;
    plan->limits.pids += plan->runtime->own_threads;
}

static const char *keep(struct plan *plan, const char *text)
{
    return must_have((void *)arena_printf(&plan->arena, "%s", text).at);
}

static bool is_reserved(const char *target)
{
    return strcmp(target, "/") == 0 || strcmp(target, "/dev") == 0 ||
           strcmp(target, "/home") == 0 || path_beneath(target, "/proc") ||
           path_beneath(SANDBOX_OWN_DIRECTORY, target);
}

/* `target` is NULL for a share that keeps its path. */
static bool add_share(struct plan *plan, const char *flag, const char *path, const char *target,
                      enum share_kind kind, struct problem *problem)
{
    char source[PATH_MAX];
    struct stat status;
    if (!realpath(path, source) || stat(source, &status) != 0)
        return problem_errno(problem, "--%s %s", flag, path);
    if (!S_ISDIR(status.st_mode) && (target || strcmp(flag, "workspace") == 0))
        return problem_set(problem, "--%s %s is not a directory; for a file use --ro or --rw", flag,
                           path);
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
        return problem_set(problem, "--%s %s is a device; pass it in with --device", flag, path);
    if (is_reserved(source))
        return problem_set(problem,
                           "--%s %s would cover the sandbox's own; name what is needed "
                           "beneath it",
                           flag, source);

    struct share share = {.source = keep(plan, source), .kind = kind, .tree = -1};
    share.target = target ? target : share.source;
    if (!target && strcmp(path, source) != 0 && !strstr(path, "/.."))
        share.alias = path;
    size_t at = 0;
    while (at < plan->share_count && strcmp(plan->shares[at].target, share.target) < 0)
        at++;
    if (at < plan->share_count && strcmp(plan->shares[at].target, share.target) == 0)
        return plan->shares[at].kind == kind ||
               problem_set(problem, "%s is given twice, in different ways; keep one", source);
    memmove(&plan->shares[at + 1], &plan->shares[at], (plan->share_count - at) * sizeof share);
    plan->shares[at] = share;
    plan->share_count++;
    if (strcmp(flag, "workspace") == 0)
        plan->workspace = share.target;
    return true;
}

void plan_add_share(struct plan *plan, const char *source, const char *target, enum share_kind kind)
{
    const struct share *old = plan->shares;
    struct share added = {keep(plan, source), keep(plan, target), .kind = kind, .tree = -1};
    size_t before = 0;
    while (before < plan->share_count && strcmp(old[before].target, target) < 0)
        before++;
    size_t after = plan->share_count - before;
    if (after && strcmp(old[before].target, target) == 0) {
        added.alias = old[before].alias;
        after--;
    }
    plan->shares = must_have(ARENA_NEW(&plan->arena, struct share, before + 1 + after));
    memcpy(plan->shares, old, before * sizeof *old);
    plan->shares[before] = added;
    memcpy(plan->shares + before + 1, old + plan->share_count - after, after * sizeof *old);
    plan->share_count = before + 1 + after;
}

static bool resolve_shares(struct plan *plan, struct problem *problem)
{
    const struct sandbox_spec *spec = plan->spec;
    size_t most = 2;
    for (const struct sandbox_path *path = spec->paths; path; path = path->next)
        most++;
    plan->shares = must_have(ARENA_NEW(&plan->arena, struct share, most));
    plan->workspace = SANDBOX_WORKSPACE;

    if (spec->out && spec->workspace && spec->write_through)
        return problem_set(problem, "--out has nothing to collect from a workspace that is written "
                                    "through; drop --out or the :rw");
    if (spec->workspace &&
        !add_share(plan, "workspace", spec->workspace, NULL,
                   spec->write_through ? SHARE_WRITABLE : SHARE_COPY_ON_WRITE, problem))
        return false;
    if (spec->home && (!directory_make(spec->home, 0700, problem) ||
                       !add_share(plan, "home", spec->home, SANDBOX_HOME, SHARE_WRITABLE, problem)))
        return false;
    for (const struct sandbox_path *path = spec->paths; path; path = path->next)
        if (!add_share(plan, path->writable ? "rw" : "ro", path->path, NULL,
                       path->writable ? SHARE_WRITABLE : SHARE_READ_ONLY, problem))
            return false;
    return true;
}

static bool resolve_programs(struct plan *plan, struct problem *problem)
{
    if (!plan->spec->programs)
        return true;
    if (!plan_on_host_kernel(plan))
        return problem_set(problem, "--program cannot be enforced under %s; drop one of them",
                           plan->runtime->title);
    const char **next = plan->programs =
        must_have(ARENA_NEW(&plan->arena, const char *, SANDBOX_MAX_PATHS + 2));
    *next++ = RUNTIME_GUEST_PATH;
    for (const struct sandbox_path *given = plan->spec->programs; given; given = given->next) {
        char found[PATH_MAX];
        bool is_name = given->path[0] != '/';
        if (is_name && (plan->image || !environment_find_program(plan, given->path, found)))
            return problem_set(problem, "--program %s is not %s; give its path", given->path,
                               plan->image ? "looked up in an image" : "on the sandbox's PATH");
        *next++ = is_name ? keep(plan, found) : given->path;
    }
    return true;
}

/* The init wipes the caller's arguments, so the command needs a copy. */
static void keep_command(struct plan *plan, char **command)
{
    size_t count = 0;
    while (command[count])
        count++;
    plan->command = must_have(ARENA_NEW(&plan->arena, char *, count + 1));
    for (size_t i = 0; i < count; i++)
        plan->command[i] = (char *)keep(plan, command[i]);
}

static bool check_standard_streams(struct plan *plan, struct problem *problem)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
            return problem_set(problem,
                               "descriptor %d is a directory, which would lead out of "
                               "the sandbox; use --ro to show it",
                               fd);
        plan->terminal = plan->terminal || (plan->inherits && tcgetpgrp(fd) > 0);
    }
    return true;
}

bool plan_make(struct plan *plan, const struct sandbox_spec *spec, const char *id, char **command,
               bool detached, struct problem *problem)
{
    plan->spec = spec;
    plan->kept = (struct share){.kind = SHARE_WRITABLE, .tree = -1};
    plan->id = keep(plan, id);
    plan->strict = spec->profile == PROFILE_STRICT;
    plan->made = time(NULL);
    plan->runtime = runtimes[spec->runtime];
    plan->detached = detached;
    plan->inherits = !detached && plan_on_host_kernel(plan);
    keep_command(plan, command);
    const char *home = getenv("HOME");
    plan->caller_home = home && home[0] == '/' && home[1] ? keep(plan, home) : NULL;
    choose_limits(plan);
    return plan_choose_system(plan, problem) && check_standard_streams(plan, problem) &&
           resolve_shares(plan, problem) && plan_apply_image(plan, problem) &&
           resolve_programs(plan, problem) && devices_resolve(plan, problem) &&
           plan->runtime->check(plan, problem);
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->share_count; i++)
        close_descriptor(&plan->shares[i].tree);
    if (plan->kept.source)
        close_descriptor(&plan->kept.tree);
    for (size_t i = 0; i < PLAN_RUNTIME_FILES; i++)
        if (plan->runtime_files[i] > 0)
            close(plan->runtime_files[i]);
    upper_free(&plan->upper);
    image_close(plan->image);
    devices_free(&plan->devices);
    arena_free(&plan->arena);
}

bool plan_has_own_home(const struct plan *plan)
{
    return !plan->image || plan->strict || plan->spec->home;
}

bool plan_has_writable_share(const struct plan *plan)
{
    for (size_t i = 0; i < plan->share_count; i++)
        if (plan->shares[i].kind != SHARE_READ_ONLY)
            return true;
    return false;
}

bool plan_permits_any_mode(const struct plan *plan)
{
    return !plan_has_writable_share(plan) && plan->image && !plan->spec->out;
}

bool plan_is_system(const char *host_path)
{
    for (const char *const *path = plan_system_paths; *path; path++)
        if (path_beneath(host_path, *path))
            return true;
    return false;
}

bool plan_shows(const struct plan *plan, const char *host_path)
{
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        if ((share->target == share->source && path_beneath(host_path, share->source)) ||
            (share->alias && path_beneath(host_path, share->alias)))
            return true;
    }
    return !plan->image && plan_is_system(host_path);
}

bool plan_copies_on_write(const struct plan *plan)
{
    return plan->spec->workspace && !plan->spec->write_through;
}

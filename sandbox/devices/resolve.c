#include "base/file.h"
#include "sandbox/runtime.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *keep(struct devices *devices, const char *text)
{
    return must_have((void *)arena_printf(&devices->arena, "%s", text).at);
}

bool devices_add(struct devices *devices, enum device_part_kind kind, const char *source,
                 const char *target, struct problem *problem)
{
    if (target[0] != '/' || strstr(target, "/..") || (kind != DEVICE_LINK && source[0] != '/'))
        return problem_set(problem, "%s and %s must be absolute paths with no ..", source, target);
    for (size_t i = 0; i < devices->count; i++)
        if (strcmp(devices->parts[i].target, target) == 0)
            return true;
    if (devices->count == DEVICE_MAX_PARTS)
        return problem_set(problem, "more than %d nodes, files and links; name fewer devices",
                           DEVICE_MAX_PARTS);
    if (!devices->parts)
        devices->parts =
            must_have(ARENA_NEW(&devices->arena, struct device_part, DEVICE_MAX_PARTS));
    devices->parts[devices->count++] =
        (struct device_part){kind, keep(devices, source), keep(devices, target), -1};
    return true;
}

void devices_free(struct devices *devices)
{
    arena_free(&devices->arena);
    buf_free(&devices->environment);
    buf_free(&devices->library_path);
}

/* Only beneath /dev does Landlock let a sandbox write to a device. */
static bool add_path(struct devices *devices, const char *path, struct problem *problem)
{
    AUTO_FREE char *in_dev = path_join("/dev", strrchr(path, '/') + 1);
    return devices_add(devices, DEVICE_NODE, path, path_beneath(path, "/dev") ? path : in_dev,
                       problem);
}

static bool check_node(const struct plan *plan, const char *path, struct problem *problem)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return problem_errno(problem, "--device: %s", path);
    if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode))
        return problem_set(problem, "--device: %s is not a device; for a file use --ro or --rw",
                           path);
    if (plan->user.borrowed && !(status.st_mode & S_IROTH))
        return problem_set(
            problem,
            "--device: root's sandbox is another user, who may not open %s; run yett "
            "as a member of its group, or chmod o+rw it",
            path);
    return access(path, R_OK) == 0 ||
           problem_errno(problem, "--device: you cannot open %s (join its group)", path);
}

bool devices_resolve(struct plan *plan, struct problem *problem)
{
    struct devices *devices = &plan->devices;
    if (plan->spec->devices && !(plan->runtime->features & (RUNTIME_HOST_KERNEL | RUNTIME_DEVICES)))
        return problem_set(problem, "--device does not go with --runtime %s", plan->runtime->name);
    for (const struct sandbox_path *asked = plan->spec->devices; asked; asked = asked->next)
        if (!(asked->path[0] == '/' ? add_path : devices_add_cdi)(devices, asked->path, problem))
            return problem_prefix(problem, "--device %s", asked->path);
    for (size_t i = 0; i < devices->count; i++)
        if (devices->parts[i].kind == DEVICE_NODE &&
            !check_node(plan, devices->parts[i].source, problem))
            return false;
    /* The host's own cache of libraries lists them already, and an image's does not. */
    if (plan->image && devices->library_path.len)
        buf_printf(&devices->environment, "LD_LIBRARY_PATH=%s%c", buf_text(&devices->library_path),
                   '\0');
    return !devices->environment.failed || problem_set(problem, "out of memory");
}

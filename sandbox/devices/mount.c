#include "base/same_file.h"
#include "sandbox/device.h"
#include "sandbox/fs/tree.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

bool devices_take(struct devices *devices, struct problem *problem)
{
    for (size_t i = 0; i < devices->count; i++) {
        struct device_part *part = &devices->parts[i];
        uint64_t attributes =
            part->kind == DEVICE_NODE ? MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID : TREE_READ_ONLY;
        if (part->kind != DEVICE_LINK &&
            (part->tree = tree_copy(AT_FDCWD, part->source, attributes)) < 0)
            return problem_errno(problem, "--device: cannot mount %s", part->source);
    }
    return true;
}

/* Through the links that the system has on the way, such as /lib. `path` is absolute. */
static void resolve_parent(const char *path, char resolved[PATH_MAX])
{
    const char *rest = strrchr(path, '/');
    for (; rest > path; rest = memrchr(path, '/', (size_t)(rest - path))) {
        char start[PATH_MAX];
        snprintf(start, sizeof start, "%.*s", (int)(rest - path), path);
        if (realpath(start, resolved))
            break;
    }
    size_t len = rest > path && resolved[1] ? strlen(resolved) : 0;
    snprintf(resolved + len, PATH_MAX - len, "%s", rest);
}

/* The host's system has most of them in place already, and cannot be added to. */
static bool is_in_place(const struct device_part *part)
{
    struct stat there, wanted;
    if (part->kind == DEVICE_LINK)
        return lstat(part->target, &there) == 0;
    return stat(part->target, &there) == 0 && fstat(part->tree, &wanted) == 0 &&
           same_inode(&there, &wanted);
}

static void make_link(const struct device_part *part, char path[PATH_MAX])
{
    char *name = strrchr(path, '/');
    *name++ = '\0';
    AUTO_CLOSE int directory = tree_make_point(path[0] ? path : "/", true);
    if (directory < 0 || symlinkat(part->source, directory, name) != 0)
        say("the device's link %s is missing, since its directory is read-only", part->target);
}

bool devices_attach(struct devices *devices, struct problem *problem)
{
    for (size_t i = 0; i < devices->count; i++) {
        struct device_part *part = &devices->parts[i];
        char path[PATH_MAX];
        resolve_parent(part->target, path);
        if (is_in_place(part))
            close_descriptor(&part->tree);
        else if (part->kind == DEVICE_LINK)
            make_link(part, path);
        else if (!tree_attach(part->tree, path))
            return problem_errno(problem,
                                 "--device: cannot mount at %s (with --image, any path "
                                 "can be)",
                                 part->target);
    }
    return true;
}

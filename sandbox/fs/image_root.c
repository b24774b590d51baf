#include "sandbox/fs/image_root.h"

#include "base/buf.h"
#include "image/image.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"
#include "sandbox/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATH_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC };

static bool mount_overlay(const struct image *image, int folder)
{
    char path[TREE_PATH_BYTES];
    tree_path_of(folder, path);
    AUTO_BUF struct buf options = {0};
    AUTO_BUF struct buf point = {0};
    for (size_t i = 0; i < image->layer_count; i++)
        buf_printf(&options, "%s%s", i ? ":" : "lowerdir=", image->layers[i]);
    /* Without `volatile`, the last unmount would wait until the whole file system is on disk. */
    buf_printf(&options,
               ",upperdir=%s/" UPPER_CHANGES ",workdir=%s/" UPPER_WORK ",userxattr,volatile", path,
               path);
    buf_printf(&point, "%s/" UPPER_WORK, path);
    return !options.failed &&
           mount("overlay", buf_text(&point), "overlay", MS_NODEV, buf_text(&options)) == 0;
}

int image_root_mount(const struct plan *plan, struct problem *problem)
{
    /* The sandbox's root may be unable to walk these two paths. */
    AUTO_CLOSE int folder = open(plan->upper.path, PATH_FLAGS);
    if (folder < 0 || chdir(plan->image->layer_directory) != 0) {
        problem_errno(problem, "cannot reach the files of %s", plan->image->name);
        return -1;
    }
    if (!user_become(&plan->user, problem))
        return -1;
    int overlay = mount_overlay(plan->image, folder) ? tree_copy(folder, UPPER_WORK, 0) : -1;
    if (overlay < 0)
        problem_errno(problem,
                      "cannot mount %s, which takes overlayfs and a data directory on ext4, XFS or "
                      "Btrfs (set XDG_DATA_HOME; in a container, to a volume)",
                      plan->image->name);
    return overlay;
}

static bool cannot_mount(const char *path, struct problem *problem)
{
    return problem_errno(problem,
                         "cannot mount %s, where the image must have a directory or "
                         "nothing, with no symbolic link on the way",
                         path);
}

/* The outer root is left on top of the new one. */
static bool pivot(int overlay)
{
    return mkdir(IMAGE_ROOT_HIDDEN, 0700) == 0 && mkdir(IMAGE_ROOT_OUTER, 0700) == 0 &&
           mkdir(IMAGE_ROOT_FROM_OUTSIDE, 0755) == 0 &&
           move_mount(overlay, "", AT_FDCWD, IMAGE_ROOT_FROM_OUTSIDE, MOVE_MOUNT_F_EMPTY_PATH) ==
               0 &&
           fchdir(overlay) == 0 && syscall(SYS_pivot_root, ".", ".") == 0;
}

bool image_root_show(const char *path, unsigned attributes)
{
    AUTO_CLOSE int outer = open(IMAGE_ROOT_OUTER, PATH_FLAGS);
    return tree_attach(tree_copy(outer, path + 1, attributes), path);
}

static bool show_scratch(const struct plan *plan, struct problem *problem)
{
    for (const char *const *path = plan_scratch(plan); *path; path++) {
        bool is_collected = plan->spec->out && strcmp(*path, plan->workspace) == 0;
        if (((plan->strict && !path_beneath(*path, "/dev")) || is_collected) &&
            !image_root_show(*path, 0))
            return cannot_mount(*path, problem);
    }
    return true;
}

bool image_root_enter(const struct plan *plan, int overlay, struct problem *problem)
{
    static const char *const shown[] = {SANDBOX_OWN_DIRECTORY, "/dev", "/proc", "/sys"};
    AUTO_CLOSE int outer = open("/", PATH_FLAGS);
    if (!pivot(overlay))
        return problem_errno(problem, "cannot enter the image");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        if (faccessat(outer, shown[i] + 1, F_OK, 0) == 0 &&
            !tree_attach(tree_copy(outer, shown[i] + 1, 0), shown[i]))
            return cannot_mount(shown[i], problem);
    if (move_mount(outer, "", AT_FDCWD, IMAGE_ROOT_OUTER, MOVE_MOUNT_F_EMPTY_PATH) != 0)
        return problem_errno(problem, "cannot enter the image");
    return show_scratch(plan, problem);
}

static bool make_read_only(const char *path)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    return mount_setattr(AT_FDCWD, path, 0, &read_only, sizeof read_only) == 0;
}

static bool hide_outer(const char *path)
{
    return tree_attach(tree_copy(AT_FDCWD, ROOT_SHUT_DIRECTORY, TREE_READ_ONLY), path);
}

bool image_root_finish(const struct plan *plan, struct problem *problem)
{
    return (make_read_only(SANDBOX_OWN_DIRECTORY) && make_read_only("/dev") &&
            (access(IMAGE_ROOT_OUTER "/sys", F_OK) != 0 || make_read_only("/sys")) &&
            (!plan->strict || make_read_only("/")) &&
            ((plan->runtime->features & RUNTIME_HOST_PROGRAMS) || hide_outer(IMAGE_ROOT_HIDDEN))) ||
           problem_errno(problem, "cannot make yett's own files read-only");
}

bool image_root_enter_outer(struct problem *problem)
{
    /* A mount that came from another user namespace cannot be the new root, but its copy can. */
    return (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
            mount(IMAGE_ROOT_OUTER, IMAGE_ROOT_OUTER, NULL, MS_REC | MS_BIND, NULL) == 0 &&
            chdir(IMAGE_ROOT_OUTER) == 0 &&
            syscall(SYS_pivot_root, ".", "." IMAGE_ROOT_FROM_OUTSIDE) == 0 && chdir("/") == 0 &&
            hide_outer(IMAGE_ROOT_FROM_OUTSIDE IMAGE_ROOT_HIDDEN)) ||
           problem_errno(problem, "cannot show the host's programs to the runtime");
}

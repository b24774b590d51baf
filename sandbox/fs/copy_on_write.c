#include "sandbox/fs/copy_on_write.h"

#include "sandbox/fs/tree.h"
#include "sandbox/fs/unmapped.h"

#include <fcntl.h>
#include <mntent.h>
#include <sys/stat.h>
#include <unistd.h>

#define LAYERS "/proc/layers"
enum { OPTIONS_BYTES = 160 };

bool copy_on_write_check(const struct plan *plan, struct problem *problem)
{
    if (!plan_copies_on_write(plan) || !plan->user.borrowed)
        return true;
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return problem_errno(problem, "cannot read /proc/self/mounts");
    bool clear = true;
    for (struct mntent *entry; clear && (entry = getmntent(table));) {
        const char *rest = path_beneath(entry->mnt_dir, plan->workspace);
        if (rest && rest[0])
            clear = problem_set(problem,
                                "cannot make %s copy-on-write, since %s is a mount beneath it; "
                                "use DIR:rw, or a workspace with no mount beneath it",
                                plan->workspace, entry->mnt_dir);
    }
    endmntent(table);
    return clear;
}

static int open_layer(const char *path, bool make)
{
    return !make || mkdir(path, 0755) == 0 ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
}

bool copy_on_write_open(struct plan *plan, struct overlay_directories *directories)
{
    bool in_memory = !plan->kept.source;
    int tree = plan->kept.tree;
    plan->kept.tree = -1;
    if (in_memory ? mkdir(LAYERS, 0755) != 0 : !tree_attach(tree, LAYERS))
        return false;
    directories->upper = open_layer(LAYERS "/upper", in_memory);
    directories->work = open_layer(LAYERS "/work", in_memory);
    return directories->upper >= 0 && directories->work >= 0;
}

/* Without `volatile`, the unmount would wait for all that anyone has written to the disk. */
bool copy_on_write_mount(const struct plan *plan, const char *target,
                         const struct overlay_directories *directories)
{
    char paths[3][TREE_PATH_BYTES], options[OPTIONS_BYTES];
    AUTO_CLOSE int lower = tree_open_point(target);
    struct stat status;
    if (lower < 0 || fstat(lower, &status) != 0 ||
        fchmod(directories->upper, (status.st_mode & 0777) | S_IRWXU) != 0)
        return false;
    unmapped_copy_up(&plan->user, lower, directories->upper);
    snprintf(options, sizeof options, "lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile",
             tree_path_of(lower, paths[0]), tree_path_of(directories->upper, paths[1]),
             tree_path_of(directories->work, paths[2]));
    unsigned long flags = MS_NOSUID | MS_NODEV | (plan->strict ? MS_NOEXEC : 0);
    return mount("overlay", paths[0], "overlay", flags, options) == 0;
}

void overlay_directories_close(struct overlay_directories *directories)
{
    close_descriptor(&directories->upper);
    close_descriptor(&directories->work);
}

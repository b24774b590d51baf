#include "sandbox/fs/tree.h"

#include "base/slice.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int tree_copy(int directory, const char *path, uint64_t attributes)
{
    int tree = open_tree(directory, path,
                         OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};
    if (tree >= 0 &&
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) != 0)
        close_descriptor(&tree);
    return tree;
}

int tree_new(const char *type, const char *const *options, unsigned attributes)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    for (; options[0]; options += 2)
        if (fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, options[0],
                     options[1], 0) != 0)
            return -1;
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, attributes);
}

int tree_open_point(const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
}

int tree_make_point(const char *path, bool directory)
{
    int point = tree_open_point(path);
    if (point >= 0 || errno != ENOENT)
        return point;
    point = tree_open_point("/");
    for (struct slice rest = slice_of(path); rest.len && point >= 0;) {
        char name[NAME_MAX + 1];
        if (!slice_to_text(slice_take_item(&rest, '/'), name, sizeof name) || !name[0])
            continue;
        bool is_directory = directory || rest.len;
        AUTO_CLOSE int parent = point;
        int made = is_directory ? mkdirat(parent, name, 0755) : mknodat(parent, name, 0644, 0);
        if (made != 0 && errno != EEXIST)
            return -1;
        point = openat(parent, name,
                       O_PATH | O_NOFOLLOW | O_CLOEXEC | (is_directory ? O_DIRECTORY : 0));
    }
    return point;
}

bool tree_attach_at(int tree, int point)
{
    AUTO_CLOSE int owned = tree;
    return owned >= 0 && point >= 0 &&
           move_mount(owned, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

bool tree_attach(int tree, const char *path)
{
    struct stat status;
    if (tree < 0 || fstat(tree, &status) != 0)
        return false;
    AUTO_CLOSE int point = tree_make_point(path, S_ISDIR(status.st_mode));
    return tree_attach_at(tree, point);
}

const char *tree_path_of(int fd, char out[TREE_PATH_BYTES])
{
    snprintf(out, TREE_PATH_BYTES, "/proc/self/fd/%d", fd);
    return out;
}

#include "sandbox/fs/open_root.h"

#include "guest/tree.h"
#include "sandbox/fs/tree.h"

#include <fcntl.h>
#include <sys/stat.h>

bool open_root_applies(const struct plan *plan)
{
    return plan->spec->user_account && !plan->image && !plan->strict;
}

/* A mount point cannot be renamed or removed, even if it is a symbolic link. */
static bool protect(int root, const char *name)
{
    AUTO_CLOSE int point = openat(root, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statx status;
    if (point < 0 || statx(point, "", AT_EMPTY_PATH, 0, &status) != 0)
        return false;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return true;
    int tree = tree_copy(point, "", 0);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    if (tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) != 0)
        close_descriptor(&tree);
    return tree_attach_at(tree, point);
}

bool open_root_protect_names(void)
{
    AUTO_CLOSE int root = tree_open_point("/");
    AUTO_BUF struct buf names = {0};
    if (root < 0 || !guest_directory_names(root, ".", &names))
        return false;
    struct slice rest = buf_slice(&names);
    for (const char *name; (name = guest_list_take(&rest));)
        if (!protect(root, name))
            return false;
    return true;
}

static bool begin_alike(const char *one, const char *other)
{
    struct slice a = slice_after(slice_of(one), 1), b = slice_after(slice_of(other), 1);
    return slice_equal(slice_take_item(&a, '/'), slice_take_item(&b, '/'));
}

static bool begins_like_any(const char *path, const char *const *others)
{
    while (*others && !begin_alike(path, *others))
        others++;
    return *others != NULL;
}

bool open_root_holds(const struct plan *plan, const char *path)
{
    static const char *const own[] = {"/proc", SANDBOX_OWN_DIRECTORY, NULL};
    for (size_t i = 0; i < plan->share_count; i++)
        if (begin_alike(path, plan->shares[i].target) || begin_alike(path, plan->shares[i].alias))
            return false;
    return open_root_applies(plan) && !begins_like_any(path, own) &&
           !begins_like_any(path, plan_system_paths) && !begins_like_any(path, plan_scratch(plan));
}

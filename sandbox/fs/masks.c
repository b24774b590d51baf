#include "sandbox/fs/masks.h"

#include "base/same_file.h"
#include "sandbox/fs/image_root.h"
#include "sandbox/fs/pins.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"
#include "sandbox/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { OPTIONS_BYTES = 128, MOST_LINKS = 40 };

static void add_joined(struct buf *list, enum mask_kind kind, const char *start, struct slice rest)
{
    buf_printf(list, "%c%s%.*s%c", kind, start, SLICE_ARG(rest), '\0');
}

void masks_add(struct buf *list, enum mask_kind kind, const char *path)
{
    add_joined(list, kind, path, SLICE(""));
}

static void add_beneath(struct buf *list, enum mask_kind kind, const struct share *share,
                        const char *host_path)
{
    struct slice rest = slice_of(path_beneath(host_path, share->source));
    for (size_t i = 1; i < rest.len; i++)
        if (rest.at[i] == '/')
            add_joined(list, MASK_PIN, share->target, slice_first(rest, i));
    add_joined(list, kind, share->target, rest);
}

bool masks_add_if_writable(struct buf *list, enum mask_kind kind, const struct plan *plan,
                           const char *host_path)
{
    bool writable = false;
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        if (share->kind == SHARE_WRITABLE && path_beneath(host_path, share->source)) {
            add_beneath(list, kind, share, host_path);
            writable = true;
        }
    }
    return writable;
}

/* Follows `rest` from the directory in `resolved`. */
static bool follow(struct buf *list, const struct plan *plan, struct slice rest,
                   char resolved[PATH_MAX], int *links_left)
{
    if (slice_starts(rest, SLICE("/")))
        resolved[0] = '\0';
    while (rest.len) {
        struct slice name = slice_take_item(&rest, '/');
        size_t len = strlen(resolved);
        if (slice_equal(name, SLICE("..")) && len) {
            masks_add_if_writable(list, MASK_PIN, plan, resolved);
            *strrchr(resolved, '/') = '\0';
        }
        if (!name.len || slice_equal(name, SLICE(".")) || slice_equal(name, SLICE("..")))
            continue;
        if (name.len >= PATH_MAX - len - 1)
            return false;
        snprintf(resolved + len, PATH_MAX - len, "/%.*s", SLICE_ARG(name));
        char target[PATH_MAX];
        ssize_t target_len = readlink(resolved, target, sizeof target);
        if (target_len <= 0)
            continue;
        masks_add_if_writable(list, MASK_READ_ONLY, plan, resolved);
        resolved[len] = '\0';
        if ((*links_left)-- == 0 ||
            !follow(list, plan, (struct slice){target, (size_t)target_len}, resolved, links_left))
            return false;
    }
    return true;
}

bool masks_resolve(struct buf *list, const struct plan *plan, const char *host_path,
                   char resolved[PATH_MAX])
{
    int links_left = MOST_LINKS;
    resolved[0] = '\0';
    return host_path[0] == '/' && follow(list, plan, slice_of(host_path), resolved, &links_left);
}

/* An image's root is writable, and masks are renewed by their paths. */
static void pin_in_image(struct buf *list, const char *target)
{
    struct slice path = slice_of(target);
    for (size_t i = 1; i < path.len; i++)
        if (path.at[i] == '/')
            add_joined(list, MASK_PIN, "", slice_first(path, i));
}

void masks_pin_shares(struct buf *list, const struct plan *plan)
{
    if (plan->image && (plan->share_count || (plan->runtime->features & RUNTIME_HOST_PROGRAMS)))
        pin_in_image(list, SANDBOX_OWN_DIRECTORY);
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *inner = &plan->shares[i];
        if (plan->image)
            pin_in_image(list, inner->target);
        for (size_t j = 0; j < plan->share_count; j++) {
            const struct share *outer = &plan->shares[j];
            if (i != j && outer->kind == SHARE_WRITABLE &&
                path_beneath(inner->source, outer->source))
                add_beneath(list, MASK_PIN, outer, inner->source);
        }
    }
}

static void freeze_parent(struct buf *list, const struct plan *plan, const char *path)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(strrchr(path, '/') - path), path);
    if (!plan_shows(plan, parent))
        return;
    for (size_t i = 0; i < plan->share_count; i++) {
        const char *rest = path_beneath(plan->shares[i].target, parent);
        if (rest && rest[0])
            return;
    }
    masks_add(list, MASK_FREEZE, parent);
}

/* `path` has no link before its last part. */
static void hide_resolved(struct buf *list, const struct plan *plan, const char *path,
                          bool replaceable)
{
    const struct share *nearest = NULL;
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        if (share->target == share->source && path_beneath(path, share->source))
            nearest = share;
    }
    masks_add_if_writable(list, MASK_HIDE, plan, path);
    if (plan->image && root_shows_runtime(plan, path))
        add_joined(list, MASK_HIDE, IMAGE_ROOT_OUTER, slice_of(path));
    if (nearest ? nearest->kind == SHARE_WRITABLE : plan->image || !plan_is_system(path))
        return;
    if (replaceable && (!nearest || nearest->kind == SHARE_READ_ONLY))
        freeze_parent(list, plan, path);
    masks_add(list, MASK_HIDE, path);
}

void masks_hide(struct buf *list, const struct plan *plan, const char *host_path)
{
    const char *name = strrchr(host_path, '/');
    char text[PATH_MAX], parent[PATH_MAX], resolved[PATH_MAX];
    if (!name || !masks_resolve(list, plan, host_path, resolved) || !resolved[0])
        return;
    hide_resolved(list, plan, resolved, true);
    snprintf(text, sizeof text, "%.*s/", (int)(name - host_path), host_path);
    if (!realpath(text, parent))
        return;

    /* The name too, if it is a link, since the host may put a file in its place. */
    struct stat status;
    if (snprintf(text, sizeof text, "%s%s", parent, name) < PATH_MAX && lstat(text, &status) == 0 &&
        S_ISLNK(status.st_mode))
        hide_resolved(list, plan, text, true);
    /* Kubernetes rotates a secret into a new directory beside the old one. */
    if (snprintf(text, sizeof text, "%s/..data", parent) < PATH_MAX && lstat(text, &status) == 0)
        hide_resolved(list, plan, parent, true);
}

void masks_hide_directory(struct buf *list, const struct plan *plan, const char *host_path)
{
    char resolved[PATH_MAX];
    if (masks_resolve(list, plan, host_path, resolved) && resolved[0])
        hide_resolved(list, plan, resolved, false);
}

static void hide_if_a_project(struct buf *list, const struct plan *plan, const char *path)
{
    static const char *const project_roots[] = {"/opt", "/usr/src", "/usr/local/src", "/usr/home"};
    for (size_t i = 0; i < plan->share_count; i++)
        if (path_beneath(path, plan->shares[i].source) ||
            path_beneath(plan->shares[i].source, path))
            return;
    for (size_t i = 0; i < COUNT_OF(project_roots); i++) {
        const char *rest = path_beneath(path, project_roots[i]);
        if (rest && rest[0])
            masks_add(list, MASK_HIDE, path);
    }
}

/* For a sandbox that permissions do not stop: see host_user.owns_system. */
static void hide_private_system_files(struct buf *list)
{
    static const char *const kernel_settings[] = {
        "/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi"};
    for (size_t i = 0; i < COUNT_OF(kernel_settings); i++)
        masks_add(list, MASK_READ_ONLY, kernel_settings[i]);
    FTS *walk = must_have(fts_open((char *[]){"/etc", NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL));
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS ||
            (entry->fts_statp->st_mode & S_IROTH))
            continue;
        masks_add(list, MASK_HIDE, entry->fts_path);
        fts_set(walk, entry, FTS_SKIP);
    }
    fts_close(walk);
}

void masks_hide_caller(struct buf *list, const struct plan *plan)
{
    char path[PATH_MAX];
    const char *home = getenv("HOME");
    if (plan->image)
        return;
    if (getcwd(path, sizeof path))
        hide_if_a_project(list, plan, path);
    if (home && realpath(home, path))
        hide_if_a_project(list, plan, path);
    if (plan->user.owns_system)
        hide_private_system_files(list);
}

bool masks_has(struct slice list, enum mask_kind kind, struct slice path)
{
    for (struct slice record; slice_take_until(&list, '\0', &record);)
        if (record.at[0] == (char)kind && slice_equal(slice_after(record, 1), path))
            return true;
    return false;
}

static bool hide(int point, const struct statx *status, const char *late_path)
{
    const char *shut = S_ISDIR(status->stx_mode) ? ROOT_SHUT_DIRECTORY : ROOT_SHUT_FILE;
    struct stat here, mask;
    if (fstat(point, &here) != 0 || stat(shut, &mask) != 0)
        return false;
    if (same_inode(&here, &mask))
        return true;
    if (!tree_attach_at(tree_copy(AT_FDCWD, shut, TREE_READ_ONLY), point))
        return false;
    if (late_path)
        say("%s is new or was replaced, and the sandbox could reach it for a moment; keep it out "
            "of what the sandbox is shown",
            late_path);
    return true;
}

static bool pin(struct masks *masks, int point, const struct statx *status)
{
    if (status->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return true;
    if (!S_ISDIR(status->stx_mode))
        return tree_attach_at(tree_copy(point, "", 0), point);
    if (masks->pins < 0)
        masks->pins = pins_open();
    return masks->pins >= 0 && pins_add(masks->pins, point);
}

static bool apply(struct masks *masks, enum mask_kind kind, const char *path, bool late)
{
    AUTO_CLOSE int point = tree_open_point(path);
    if (point < 0) /* The init can reach all that the command can. */
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES;
    struct statx status;
    struct statvfs filesystem;
    if (statx(point, "", AT_EMPTY_PATH, STATX_TYPE, &status) != 0 || fstatvfs(point, &filesystem))
        return false;
    switch (kind) {
    case MASK_HIDE:
        return hide(point, &status, late ? path : NULL);
    case MASK_READ_ONLY:
        return (filesystem.f_flag & ST_RDONLY) ||
               tree_attach_at(tree_copy(point, "", TREE_READ_ONLY), point);
    case MASK_PIN:
        return pin(masks, point, &status);
    case MASK_FREEZE:
        break;
    }
    return true;
}

static bool apply_some(struct masks *masks, bool pins, bool late, struct problem *problem)
{
    struct slice list = buf_slice(&masks->list);
    for (struct slice record; slice_take_until(&list, '\0', &record);) {
        const char *path = slice_after(record, 1).at;
        if ((record.at[0] == MASK_PIN) == pins && !apply(masks, record.at[0], path, late))
            return problem_errno(problem, "cannot protect %s", path);
    }
    return true;
}

/* Copying a mount takes longer with each mount that is on it. A pin adds none there, so at the
 * start they come first. Later, hiding a file again is the more urgent. */
static bool apply_all(struct masks *masks, bool late, struct problem *problem)
{
    return apply_some(masks, !late, late, problem) && apply_some(masks, late, late, problem);
}

bool masks_apply(struct masks *masks, struct problem *problem)
{
    return apply_all(masks, false, problem);
}

bool masks_renew(struct masks *masks, struct problem *problem)
{
    return apply_all(masks, true, problem);
}

void masks_apply_freezes(struct slice list)
{
    const char *previous = "";
    for (struct slice record; slice_take_until(&list, '\0', &record);) {
        const char *path = slice_after(record, 1).at;
        if (record.at[0] != MASK_FREEZE || strcmp(path, previous) == 0)
            continue;
        previous = path;
        AUTO_CLOSE int point = tree_open_point(path);
        char lower[TREE_PATH_BYTES], options[OPTIONS_BYTES];
        snprintf(options, sizeof options, "lowerdir=%s:" ROOT_EMPTY_DIRECTORY ",userxattr",
                 tree_path_of(point, lower));
        /* Where this fails, the file is still hidden, and is hidden again if it is replaced. */
        mount("overlay", lower, "overlay", MS_RDONLY | MS_NOSUID | MS_NODEV, options);
    }
}

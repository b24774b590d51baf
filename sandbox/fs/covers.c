#include "sandbox/fs/covers.h"

#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { OPTIONS_BYTES = 128 };

static void add_joined(struct buf *list, enum cover_kind kind, const char *start, struct slice rest)
{
    buf_printf(list, "%c%s%.*s%c", kind, start, SLICE_ARG(rest), '\0');
}

void covers_add(struct buf *list, enum cover_kind kind, const char *path)
{
    add_joined(list, kind, path, SLICE(""));
}

void covers_add_beneath(struct buf *list, enum cover_kind kind, const struct share *share,
                        const char *host_path)
{
    struct slice rest = slice_of(path_beneath(host_path, share->source));
    for (size_t i = 1; i < rest.len; i++)
        if (rest.at[i] == '/')
            add_joined(list, COVER_PIN, share->target, slice_first(rest, i));
    add_joined(list, kind, share->target, rest);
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
    covers_add(list, COVER_FREEZE, parent);
}

/* `path` has no link before its last part. */
static void hide_resolved(struct buf *list, const struct plan *plan, const char *path)
{
    const struct share *nearest = NULL;
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        if (!path_beneath(path, share->source))
            continue;
        if (share->target == share->source)
            nearest = share;
        if (share->kind == SHARE_WRITABLE)
            covers_add_beneath(list, COVER_HIDE, share, path);
    }
    if (nearest ? nearest->kind == SHARE_WRITABLE : !plan_is_system(path))
        return;
    if (!nearest || nearest->kind == SHARE_READ_ONLY)
        freeze_parent(list, plan, path);
    covers_add(list, COVER_HIDE, path);
}

void covers_hide(struct buf *list, const struct plan *plan, const char *host_path)
{
    const char *name = strrchr(host_path, '/');
    char text[PATH_MAX], parent[PATH_MAX], resolved[PATH_MAX];
    if (!name)
        return;
    snprintf(text, sizeof text, "%.*s/", (int)(name - host_path), host_path);
    if (!realpath(text, parent))
        return;
    bool exists = realpath(host_path, resolved) != NULL;
    if (exists)
        hide_resolved(list, plan, resolved);

    /* The name too, if it is a link that could be pointed elsewhere, or a file yet to come. */
    struct stat status;
    if (snprintf(text, sizeof text, "%s%s", parent, name) < PATH_MAX &&
        (!exists || (lstat(text, &status) == 0 && S_ISLNK(status.st_mode))))
        hide_resolved(list, plan, text);
    /* Kubernetes rotates a secret into a new directory beside the old one. */
    if (snprintf(text, sizeof text, "%s/..data", parent) < PATH_MAX && lstat(text, &status) == 0)
        hide_resolved(list, plan, parent);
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
            covers_add(list, COVER_HIDE, path);
    }
}

/* For a sandbox that permissions do not stop: see host_user.owns_system. */
static void hide_private_system_files(struct buf *list)
{
    static const char *const kernel_settings[] = {
        "/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi"};
    for (size_t i = 0; i < COUNT_OF(kernel_settings); i++)
        covers_add(list, COVER_READ_ONLY, kernel_settings[i]);
    FTS *walk = must_have(fts_open((char *[]){"/etc", NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL));
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS ||
            (entry->fts_statp->st_mode & S_IROTH))
            continue;
        covers_add(list, COVER_HIDE, entry->fts_path);
        fts_set(walk, entry, FTS_SKIP);
    }
    fts_close(walk);
}

void covers_hide_caller(struct buf *list, const struct plan *plan)
{
    char path[PATH_MAX];
    const char *home = getenv("HOME");
    if (getcwd(path, sizeof path))
        hide_if_a_project(list, plan, path);
    if (home && realpath(home, path))
        hide_if_a_project(list, plan, path);
    if (plan->user.owns_system)
        hide_private_system_files(list);
}

static bool hide(int point, const struct statx *status)
{
    const char *shut = S_ISDIR(status->stx_mode) ? ROOT_SHUT_DIRECTORY : ROOT_SHUT_FILE;
    struct stat here, mask;
    if (fstat(point, &here) != 0 || stat(shut, &mask) != 0)
        return false;
    return (here.st_dev == mask.st_dev && here.st_ino == mask.st_ino) ||
           tree_attach_at(tree_copy(AT_FDCWD, shut, TREE_READ_ONLY), point);
}

static bool apply(enum cover_kind kind, const char *path)
{
    AUTO_CLOSE int point = tree_open_point(path);
    if (point < 0) /* The init can reach all that the command can. */
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES;
    struct statx status;
    struct statvfs filesystem;
    if (statx(point, "", AT_EMPTY_PATH, STATX_TYPE, &status) != 0 || fstatvfs(point, &filesystem))
        return false;
    switch (kind) {
    case COVER_HIDE:
        return hide(point, &status);
    case COVER_READ_ONLY:
        return (filesystem.f_flag & ST_RDONLY) ||
               tree_attach_at(tree_copy(point, "", TREE_READ_ONLY), point);
    case COVER_PIN:
        return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) ||
               tree_attach_at(tree_copy(point, "", 0), point);
    case COVER_FREEZE:
        break;
    }
    return true;
}

bool covers_apply(struct slice list, struct problem *problem)
{
    for (struct slice record; slice_take_until(&list, '\0', &record);) {
        const char *path = slice_after(record, 1).at;
        if (!apply(record.at[0], path))
            return problem_errno(problem, "cannot protect %s", path);
    }
    return true;
}

void covers_apply_freezes(struct slice list)
{
    const char *previous = "";
    for (struct slice record; slice_take_until(&list, '\0', &record);) {
        const char *path = slice_after(record, 1).at;
        if (record.at[0] != COVER_FREEZE || strcmp(path, previous) == 0)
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

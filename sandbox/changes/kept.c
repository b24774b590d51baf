#include "sandbox/changes/kept.h"

#include "base/file.h"
#include "base/remove_tree.h"
#include "sandbox/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define FORMAT "yett-changes 1"
#define ABOUT_FILE "about"
#define LIST_FILE "list"
#define BASE_FOLDER "base"
enum { LIST_BYTES = 1024 * MIB };

bool kept_create(const char *folder, struct problem *problem)
{
    AUTO_CLOSE int made =
        mkdir(folder, 0700) == 0 || errno == EEXIST ? open(folder, DIRECTORY_FLAGS) : -1;
    return (made >= 0 && mkdirat(made, KEPT_UPPER, 0700) == 0 &&
            mkdirat(made, KEPT_WORK, 0700) == 0) ||
           problem_errno(problem, "cannot make %s", folder);
}

bool kept_can_be_upper(const char *folder, const char *workspace)
{
    struct statfs filesystem;
    if (path_beneath(folder, workspace) || statfs(folder, &filesystem) != 0)
        return false;
    unsigned type = (unsigned)filesystem.f_type;
    return (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC) &&
           setxattr(folder, "user.yett", "", 0, 0) == 0;
}

/* Not file_write, whose wait for the disk every launch would pay. */
bool kept_describe(const char *folder, const char *workspace, uint64_t launched_ns,
                   struct slice masks, struct problem *problem)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, FORMAT "%c%s%c%" PRIu64 "%c", '\0', workspace, '\0', launched_ns, '\0');
    buf_add(&text, masks);
    AUTO_FREE char *path = path_join(folder, ABOUT_FILE);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (fd >= 0 && !text.failed && fd_write_all(fd, buf_slice(&text))) ||
           problem_errno(problem, "cannot write %s", path);
}

void kept_select(struct change_list *list)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->changes[i];
        if (change->kind == CHANGE_DELETED ||
            (change_can_be_copied(change) && !(change->flags & CHANGE_SAME)))
            list->changes[count++] = *change;
    }
    list->count = count;
}

static struct place base_place(int base, size_t index, char name[KEPT_NAME_BYTES])
{
    snprintf(name, KEPT_NAME_BYTES, "%zu", index);
    return (struct place){base, name};
}

/* A base that is not saved only makes the comparison stricter, so a failure here is no error. */
static void save_bases(int folder, struct change_list *list, int workspace)
{
    AUTO_CLOSE int base =
        mkdirat(folder, BASE_FOLDER, 0700) == 0 ? openat(folder, BASE_FOLDER, DIRECTORY_FLAGS) : -1;
    AUTO_FOLDER struct folder host = folder_of(workspace, PARENTS_FAIL);
    uint64_t room_bytes = KEPT_BASE_BYTES, room_files = KEPT_BASE_FILES;
    for (size_t i = 0; i < list->count && room_files; i++) {
        struct change *change = &list->changes[i];
        const struct file_version *before = &change->before;
        char name[KEPT_NAME_BYTES];
        if (!(S_ISREG(before->mode) || S_ISLNK(before->mode)) || before->size > room_bytes ||
            !place_copy(folder_place(&host, change->path), base_place(base, i, name),
                        COPY_WITH_TIMES))
            continue;
        change->flags |= CHANGE_HAS_BASE;
        room_bytes -= before->size;
        room_files--;
    }
}

/* Goes on past a failure, to keep as much as it can. Hard links could make the copies far larger
 * than the originals, so they are counted. */
static void copy_upper(int folder, struct change_list *list, int upper, uint64_t room_bytes)
{
    AUTO_CLOSE int copy = openat(folder, KEPT_UPPER, DIRECTORY_FLAGS);
    AUTO_FOLDER struct folder from = folder_of(upper, PARENTS_FAIL);
    AUTO_FOLDER struct folder to = folder_of(copy, PARENTS_MAKE);
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->changes[i];
        struct place source = folder_place(&from, change->path);
        struct stat status = {0};
        bool exists = change->kind != CHANGE_DELETED && place_stat(source, &status);
        uint64_t bytes = LESSER((uint64_t)status.st_blocks * S_BLKSIZE, change->size);
        errno = EDQUOT;
        if (change->kind == CHANGE_DELETED ||
            (exists && bytes <= room_bytes &&
             place_copy(source, folder_place(&to, change->path), COPY_AS_EDIT))) {
            room_bytes -= bytes;
            list->changes[count++] = *change;
        } else if (list->unread++ == 0) {
            problem_errno(&list->first_unread, "%.200s: it could not be kept", change->path);
        }
    }
    list->count = count;
}

bool kept_save(const char *folder, struct change_list *list, int upper, int workspace,
               uint64_t room_bytes, struct problem *problem)
{
    AUTO_CLOSE int directory = open(folder, DIRECTORY_FLAGS);
    UNUSED bool removed = remove_tree(directory, KEPT_WORK);
    if (upper >= 0)
        copy_upper(directory, list, upper, room_bytes);
    save_bases(directory, list, workspace);
    AUTO_BUF struct buf text = {0};
    change_list_encode(list, &text);
    AUTO_FREE char *path = path_join(folder, LIST_FILE);
    if (text.failed)
        return problem_set(problem, "out of memory");
    if (file_write(path, buf_slice(&text), 0600, FILE_REPLACE, problem))
        return true;
    /* On a full disk, the list matters more than the bases. */
    for (size_t i = 0; i < list->count; i++)
        list->changes[i].flags &= ~(unsigned)CHANGE_HAS_BASE;
    buf_truncate(&text, 0);
    change_list_encode(list, &text);
    return remove_tree(directory, BASE_FOLDER) &&
           file_write(path, buf_slice(&text), 0600, FILE_REPLACE, problem);
}

static bool read_about(struct kept *kept, const char *folder, struct problem *problem)
{
    AUTO_FREE char *path = path_join(folder, ABOUT_FILE);
    buf_printf(&kept->storage, "%s%c", folder, '\0');
    if (!file_read(path, LIST_BYTES, &kept->storage, problem))
        return false;
    struct slice rest = buf_slice(&kept->storage), own_path, format, workspace, launched;
    if (!slice_take_until(&rest, '\0', &own_path) || !slice_take_until(&rest, '\0', &format) ||
        !slice_equal(format, SLICE(FORMAT)) || !slice_take_until(&rest, '\0', &workspace) ||
        !slice_take_until(&rest, '\0', &launched) || !slice_to_u64(launched, &kept->launched_ns))
        return problem_set(problem, "%s is damaged, or was written by a later yett", path);
    kept->path = own_path.at;
    kept->workspace = workspace.at;
    kept->masks = rest;
    return true;
}

static bool read_list(struct kept *kept, struct problem *problem)
{
    AUTO_FREE char *path = path_join(kept->path, LIST_FILE);
    AUTO_BUF struct buf text = {0};
    if (file_read(path, LIST_BYTES, &text, problem))
        return change_list_decode(&kept->list, buf_slice(&text)) ||
               problem_set(problem, "%s is damaged; remove it, and it is made again", path);
    if (errno != ENOENT)
        return false;
    change_list_scan(&kept->list, kept->upper.root, kept->host.root);
    kept_select(&kept->list);
    return true;
}

bool kept_has_files(const char *folder)
{
    AUTO_FREE char *path = path_join(folder, KEPT_UPPER);
    return access(path, F_OK) == 0;
}

bool kept_open(struct kept *kept, const char *folder, struct problem *problem)
{
    *kept = (struct kept){0};
    if (!read_about(kept, folder, problem))
        return false;
    AUTO_CLOSE int directory = open(folder, DIRECTORY_FLAGS);
    kept->opened = true;
    kept->base = openat(directory, BASE_FOLDER, DIRECTORY_FLAGS);
    kept->upper = folder_of(openat(directory, KEPT_UPPER, DIRECTORY_FLAGS), PARENTS_FAIL);
    int host = open(kept->workspace, DIRECTORY_FLAGS);
    kept->host = folder_of(host, PARENTS_FAIL);
    kept->host_making = folder_of(host, PARENTS_MAKE);
    if (host < 0)
        return problem_errno(problem,
                             "the changed files are in %s/" KEPT_UPPER
                             ", but their workspace %s cannot be opened",
                             folder, kept->workspace);
    if (kept->upper.root < 0 || flock(kept->upper.root, LOCK_EX) != 0)
        return problem_errno(problem, "cannot open %s/" KEPT_UPPER, folder);
    return read_list(kept, problem);
}

void kept_free(struct kept *kept)
{
    if (kept->opened) {
        folder_free(&kept->upper);
        folder_free(&kept->host);
        folder_free(&kept->host_making);
        close_descriptor(&kept->upper.root);
        close_descriptor(&kept->host.root);
        close_descriptor(&kept->base);
    }
    change_list_free(&kept->list);
    buf_free(&kept->storage);
}

struct place kept_base(struct kept *kept, const struct change *change, char name[KEPT_NAME_BYTES])
{
    return change->flags & CHANGE_HAS_BASE
               ? base_place(kept->base, (size_t)(change - kept->list.changes), name)
               : folder_place(&kept->host, change->path);
}

static bool same_mode(uint64_t one, uint64_t other)
{
    uint64_t always_set = S_ISDIR(one) ? S_IRWXU : S_IRUSR;
    return !((one ^ other) & (S_IFMT | (0777 & ~always_set)));
}

static bool is_as_before(struct kept *kept, const struct change *change, struct place host,
                         const struct stat *status)
{
    const struct file_version *before = &change->before, now = file_version_of(status);
    char name[KEPT_NAME_BYTES];
    if (S_ISDIR(before->mode) || S_ISDIR(now.mode))
        return S_ISDIR(before->mode) && S_ISDIR(now.mode);
    /* What the sandbox began from is not known if the host wrote the file during the run. */
    if (change->kind == CHANGE_CREATED || before->changed_ns > kept->launched_ns)
        return false;
    return memcmp(before, &now, sizeof now) == 0 ||
           ((change->flags & CHANGE_HAS_BASE) && same_mode(before->mode, now.mode) &&
            place_same_content(kept_base(kept, change, name), host));
}

enum host_state kept_compare(struct kept *kept, const struct change *change)
{
    struct place host = folder_place(&kept->host, change->path);
    struct stat status;
    if (!place_stat(host, &status)) {
        if (errno != ENOENT && errno != ENOTDIR)
            return HOST_HAS_CHANGED;
        return change->kind == CHANGE_DELETED   ? HOST_AS_AFTER
               : change->kind == CHANGE_CREATED ? HOST_AS_BEFORE
                                                : HOST_HAS_CHANGED;
    }
    if (change->kind == CHANGE_DELETED) {
        /* An entry of the other type may be the sandbox's own, from an earlier apply. */
        if (S_ISDIR(change->before.mode) != S_ISDIR(status.st_mode))
            return HOST_AS_AFTER;
    } else if (S_ISDIR(change->mode)) {
        if (S_ISDIR(status.st_mode) &&
            (change->kind == CHANGE_CREATED || same_mode(change->mode, status.st_mode)))
            return HOST_AS_AFTER;
    } else if (same_mode(change->mode, status.st_mode) &&
               place_same_content(folder_place(&kept->upper, change->path), host)) {
        return HOST_AS_AFTER;
    }
    return is_as_before(kept, change, host, &status) ? HOST_AS_BEFORE : HOST_HAS_CHANGED;
}

void kept_discard_files(const char *folder)
{
    AUTO_CLOSE int directory = open(folder, DIRECTORY_FLAGS);
    if (remove_tree(directory, KEPT_UPPER) && remove_tree(directory, KEPT_WORK) &&
        remove_tree(directory, ABOUT_FILE))
        rmdir(folder);
}

/* By way of another name, so that a removal that is interrupted leaves no changes that look whole.
 */
bool kept_remove(const char *folder)
{
    AUTO_BUF struct buf removed = {0};
    buf_printf(&removed, "%s.removed", folder);
    return rename(folder, buf_text(&removed)) == 0 && remove_tree(AT_FDCWD, buf_text(&removed));
}

#include "sandbox/changes/list.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/xattr.h>
#include <unistd.h>

struct scan {
    struct change_list *list;
    struct buf path; /* Of the entry in hand. */
};

/* One directory in both trees. Either may be -1. */
struct level {
    int upper, lower;
    int depth;
    bool opaque;    /* It, or one above it, was made afresh: nothing of `lower` shows through. */
    unsigned flags; /* For all that is created in it. */
};

struct file_version file_version_of(const struct stat *status)
{
    uint64_t seconds = (uint64_t)status->st_ctim.tv_sec;
    return (struct file_version){status->st_mode, (uint64_t)status->st_size, status->st_ino,
                                 seconds * 1000000000 + (uint64_t)status->st_ctim.tv_nsec};
}

static void add_change(struct change_list *list, struct slice path, struct change change)
{
    if (list->count == list->capacity) {
        list->capacity = GREATER(2 * list->capacity, 16);
        list->changes = must_have(reallocarray(list->changes, list->capacity, sizeof change));
    }
    change.path = must_have((void *)arena_copy(&list->arena, path).at);
    list->changes[list->count++] = change;
}

static void leave_unread(struct scan *scan, const char *why)
{
    if (scan->list->unread++ == 0)
        problem_set(&scan->list->first_unread, "%.200s: %s", buf_text(&scan->path), why);
}

/* Either status may be NULL. */
static void add(struct scan *scan, unsigned flags, const struct stat *now,
                const struct stat *before)
{
    struct change change = {.kind = !now     ? CHANGE_DELETED
                                    : before ? CHANGE_CHANGED
                                             : CHANGE_CREATED,
                            .flags = flags,
                            .mode = now ? now->st_mode : 0,
                            .size = now ? (uint64_t)now->st_size : 0};
    if (before)
        change.before = file_version_of(before);
    if (scan->list->count < CHANGES_MAX_ENTRIES)
        add_change(scan->list, buf_slice(&scan->path), change);
    else
        leave_unread(scan, "there are too many changes");
}

typedef void visitor(struct scan *, const struct level *, const char *name);

static void each_entry(struct scan *scan, int directory, const struct level *level, visitor *visit)
{
    int fd = openat(directory, ".", DIRECTORY_FLAGS);
    if (fd < 0) {
        leave_unread(scan, strerror(errno));
        return;
    }
    DIR *entries = must_have(fdopendir(fd));
    size_t len = scan->path.len;
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        buf_printf(&scan->path, "%s%s", len ? "/" : "", entry->d_name);
        visit(scan, level, entry->d_name);
        buf_truncate(&scan->path, len);
    }
    closedir(entries);
}

/* Lists the lower entry, and all beneath it, as deleted. */
static void visit_deleted(struct scan *scan, const struct level *level, const char *name)
{
    struct stat before;
    if (!place_stat((struct place){level->lower, name}, &before))
        return;
    AUTO_CLOSE int lower = openat(level->lower, name, DIRECTORY_FLAGS);
    if (lower >= 0 && level->depth < CHANGES_MAX_DEPTH)
        each_entry(scan, lower, &(struct level){.lower = lower, .depth = level->depth + 1},
                   visit_deleted);
    add(scan, 0, NULL, &before);
}

static void visit_if_gone(struct scan *scan, const struct level *level, const char *name)
{
    struct stat status;
    if (!place_stat((struct place){level->upper, name}, &status))
        visit_deleted(scan, level, name);
}

static bool make_readable(struct place place, const struct stat *status)
{
    mode_t needed = S_ISDIR(status->st_mode) ? S_IRWXU : S_ISREG(status->st_mode) ? S_IRUSR : 0;
    return (status->st_mode & needed) == needed ||
           fchmodat(place.directory, place.name, (status->st_mode & 0777) | needed,
                    AT_SYMLINK_NOFOLLOW) == 0;
}

static void visit_upper(struct scan *scan, const struct level *level, const char *name);

static void visit_directory(struct scan *scan, struct level level, const char *name,
                            const struct stat *now, const struct stat *before)
{
    if (level.depth++ == CHANGES_MAX_DEPTH) {
        leave_unread(scan, "it is nested too deeply");
        return;
    }
    AUTO_CLOSE int upper = level.upper = openat(level.upper, name, DIRECTORY_FLAGS);
    if (upper < 0) {
        leave_unread(scan, strerror(errno));
        return;
    }
    AUTO_CLOSE int lower = level.lower = openat(level.lower, name, DIRECTORY_FLAGS);
    char mark = 0;
    level.opaque |= fgetxattr(upper, "user.overlay.opaque", &mark, 1) == 1 && mark == 'y';
    if (!before || ((now->st_mode ^ before->st_mode) & (S_IRWXG | S_IRWXO)))
        add(scan, level.flags, now, before);
    if (lower >= 0 && level.opaque)
        each_entry(scan, lower, &level, visit_if_gone);
    each_entry(scan, upper, &level, visit_upper);
}

static void visit_other(struct scan *scan, const struct level *level, const char *name,
                        const struct stat *now, const struct stat *before)
{
    bool same =
        before && !((now->st_mode ^ before->st_mode) & (S_IFMT | 0777)) &&
        place_same_content((struct place){level->upper, name}, (struct place){level->lower, name});
    if (!same || now->st_mtim.tv_sec != before->st_mtim.tv_sec ||
        now->st_mtim.tv_nsec != before->st_mtim.tv_nsec)
        add(scan, level->flags | (same ? CHANGE_SAME : 0), now, before);
}

static void visit_upper(struct scan *scan, const struct level *level, const char *name)
{
    struct place upper = {level->upper, name};
    struct stat now, before;
    if (!place_stat(upper, &now) || !make_readable(upper, &now)) {
        leave_unread(scan, strerror(errno));
        return;
    }
    struct level here = *level;
    bool existed = place_stat((struct place){level->lower, name}, &before);
    bool is_whiteout = S_ISCHR(now.st_mode);
    if (existed && (is_whiteout || S_ISDIR(before.st_mode) != S_ISDIR(now.st_mode))) {
        visit_deleted(scan, level, name);
        existed = false;
        here.flags |= CHANGE_AFTER_DELETION;
    }
    if (S_ISDIR(now.st_mode))
        visit_directory(scan, here, name, &now, existed ? &before : NULL);
    else if (!is_whiteout)
        visit_other(scan, &here, name, &now, existed ? &before : NULL);
}

void change_list_scan(struct change_list *list, int upper, int lower)
{
    struct scan scan = {list};
    struct stat status;
    if (fstat(upper, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU)
        fchmod(upper, (status.st_mode & 0777) | S_IRWXU);
    each_entry(&scan, upper, &(struct level){upper, lower}, visit_upper);
    buf_free(&scan.path);
}

void change_list_free(struct change_list *list)
{
    arena_free(&list->arena);
    free(list->changes);
    *list = (struct change_list){0};
}

/* Each record ends with a NUL. The first is the count of unread entries, a space and why. Each
 * other is eight numbers and a path, with a space after each number. */
void change_list_encode(const struct change_list *list, struct buf *out)
{
    buf_printf(out, "%" PRIu64 " %s%c", list->unread, list->first_unread.text, '\0');
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->changes[i];
        const struct file_version *before = &change->before;
        uint64_t numbers[] = {change->kind, change->flags, change->mode,  change->size,
                              before->mode, before->size,  before->inode, before->changed_ns};
        for (size_t j = 0; j < COUNT_OF(numbers); j++)
            buf_printf(out, "%" PRIu64 " ", numbers[j]);
        buf_printf(out, "%s%c", change->path, '\0');
    }
}

static bool take_number(struct slice *record, uint64_t *number)
{
    return slice_to_u64(slice_take_item(record, ' '), number);
}

bool change_list_decode(struct change_list *list, struct slice bytes)
{
    struct slice record;
    if (!slice_take_until(&bytes, '\0', &record) || !take_number(&record, &list->unread))
        return false;
    problem_set(&list->first_unread, "%.*s", SLICE_ARG(record));
    while (slice_take_until(&bytes, '\0', &record)) {
        struct change change = {0};
        struct file_version *before = &change.before;
        uint64_t kind, flags;
        uint64_t *numbers[] = {&kind,         &flags,        &change.mode,   &change.size,
                               &before->mode, &before->size, &before->inode, &before->changed_ns};
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            if (!take_number(&record, numbers[i]))
                return false;
        if (kind > CHANGE_DELETED || !record.len)
            return false;
        change.kind = (enum change_kind)kind;
        change.flags = (unsigned)flags;
        add_change(list, record, change);
    }
    return bytes.len == 0;
}

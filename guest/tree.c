#include "guest/tree.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CONTENT_BYTES = 60 * KIB, PERMISSIONS = 0777 };

struct copy {
    const struct guest_tree_io *io;
    struct problem *problem;
    struct buf path;    /* Of the entry at hand, for messages. */
    struct buf records; /* Not yet written, or not yet taken. */
    size_t taken;       /* The length of the record at hand, which is still in `records`. */
    unsigned depth;
};

static void copy_free(struct copy *copy)
{
    int saved = errno;
    buf_free(&copy->path);
    buf_free(&copy->records);
    errno = saved;
}

static bool fail(struct copy *copy, const char *verb)
{
    return problem_errno(copy->problem, "cannot %s %s", verb, buf_text(&copy->path));
}

static bool refuse(struct copy *copy, int error, const char *why)
{
    errno = error;
    return problem_set(copy->problem, "cannot copy %s: %s", buf_text(&copy->path), why);
}

static bool skip(struct copy *copy)
{
    if (copy->io->on_skipped)
        copy->io->on_skipped(copy->io->owner, buf_text(&copy->path));
    return true;
}

static bool descend(struct copy *copy, const char *name)
{
    if (++copy->depth > GUEST_MAX_TREE_DEPTH) {
        errno = ELOOP;
        return problem_set(copy->problem, "cannot copy a tree more than %d directories deep",
                           GUEST_MAX_TREE_DEPTH);
    }
    buf_printf(&copy->path, "/%s", name);
    return !copy->path.failed || refuse(copy, ENOMEM, "out of memory");
}

static void ascend(struct copy *copy, size_t path_len)
{
    copy->depth--;
    buf_truncate(&copy->path, path_len);
}

static bool is_name(const char *name)
{
    return name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
           strlen(name) <= NAME_MAX;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

bool guest_directory_names(int at, const char *path, struct buf *list)
{
    struct dirent **entries;
    int count = scandirat(at, path, &entries, NULL, compare_names);
    if (count < 0)
        return false;
    for (int i = 0; i < count; i++) {
        if (is_name(entries[i]->d_name))
            guest_list_add(list, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    errno = ENOMEM;
    return !list->failed;
}

static bool flush(struct copy *copy)
{
    bool written = copy->io->write(copy->io->owner, buf_slice(&copy->records), copy->problem);
    buf_truncate(&copy->records, 0);
    return written;
}

static bool put(struct copy *copy, struct guest_record record)
{
    if (!guest_record_add(&copy->records, &record) || copy->records.failed)
        return refuse(copy, ENOMEM, "out of memory");
    return copy->records.len < CONTENT_BYTES || flush(copy);
}

static bool pack_content(struct copy *copy, int file)
{
    AUTO_FREE char *bytes = must_have(malloc(CONTENT_BYTES));
    ssize_t got;
    while ((got = read(file, bytes, CONTENT_BYTES)) > 0)
        if (!put(copy, (struct guest_record){GUEST_CONTENT, .content = {bytes, (size_t)got}}))
            return false;
    return got == 0 || fail(copy, "read");
}

static bool pack(struct copy *copy, int at, const char *name);

// NOLINTNEXTLINE(misc-no-recursion): descend() bounds it.
static bool pack_directory(struct copy *copy, int directory)
{
    AUTO_BUF struct buf names = {0};
    if (!guest_directory_names(directory, ".", &names))
        return fail(copy, "list");
    struct slice rest = buf_slice(&names);
    for (const char *name; (name = guest_list_take(&rest));) {
        size_t path_len = copy->path.len;
        if (!descend(copy, name) || !pack(copy, directory, name))
            return false;
        ascend(copy, path_len);
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): descend() bounds it.
static bool pack(struct copy *copy, int at, const char *name)
{
    struct stat status;
    if (fstatat(at, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return fail(copy, "read");
    struct guest_record entry = {
        .kind = GUEST_ENTRY,
        .path = copy->depth ? name : NULL,
        .mode = status.st_mode,
        .modified_seconds = (uint64_t)status.st_mtim.tv_sec,
        .modified_nanoseconds = (uint64_t)status.st_mtim.tv_nsec,
    };
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *target = must_calloc(PATH_MAX + 1, 1);
        entry.link_target = target;
        return readlinkat(at, name, target, PATH_MAX) < 0 ? fail(copy, "read") : put(copy, entry);
    }
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return skip(copy) && put(copy, entry);
    /* Another kind of file may have taken its place since. */
    AUTO_CLOSE int fd = openat(at, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return fail(copy, "read");
    return put(copy, entry) &&
           (S_ISDIR(status.st_mode) ? pack_directory(copy, fd) : pack_content(copy, fd)) &&
           put(copy, (struct guest_record){GUEST_LEAVE});
}

bool guest_tree_pack(const char *path, const struct guest_tree_io *io, struct problem *problem)
{
    CLEANUP(copy_free) struct copy copy = {io, problem};
    buf_add_text(&copy.path, path);
    return pack(&copy, AT_FDCWD, path) && (!copy.records.len || flush(&copy));
}

static bool malformed(struct copy *copy)
{
    return refuse(copy, EPROTO, "the sender's description of it is malformed");
}

/* The record is valid until the next is taken. */
static bool take(struct copy *copy, struct guest_record *record)
{
    buf_drop(&copy->records, copy->taken);
    for (;;) {
        struct slice rest = buf_slice(&copy->records);
        enum guest_parse parse = guest_record_take(&rest, record);
        copy->taken = copy->records.len - rest.len;
        if (parse != GUEST_INCOMPLETE)
            return parse == GUEST_PARSED || malformed(copy);
        if (!copy->io->read(copy->io->owner, &copy->records, copy->problem))
            return false;
        if (copy->records.failed)
            return refuse(copy, ENOMEM, "out of memory");
    }
}

/* Uses only the entry's numbers, which outlast its record. */
static bool set_mode_and_time(struct copy *copy, int fd, const struct guest_record *entry)
{
    struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {(time_t)entry->modified_seconds, (long)entry->modified_nanoseconds},
    };
    return (fchmod(fd, entry->mode & PERMISSIONS) == 0 && futimens(fd, times) == 0) ||
           fail(copy, "set the mode and time of");
}

static bool unpack_content(struct copy *copy, int at, const char *name,
                           const struct guest_record *entry)
{
    AUTO_CLOSE int file = openat(at, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return fail(copy, "write");
    for (struct guest_record record; take(copy, &record);) {
        if (record.kind == GUEST_LEAVE)
            return set_mode_and_time(copy, file, entry);
        if (record.kind != GUEST_CONTENT)
            return malformed(copy);
        if (!fd_write_all(file, record.content))
            return fail(copy, "write");
    }
    return false;
}

static bool unpack_file(struct copy *copy, int at, const char *name,
                        const struct guest_record *entry)
{
    struct stat old;
    if (fstatat(at, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old.st_mode) &&
        !S_ISLNK(old.st_mode))
        return refuse(copy, EEXIST, "a directory or a special file has that name");
    uint64_t random;
    char temporary[32];
    random_fill(&random, sizeof random);
    snprintf(temporary, sizeof temporary, ".yett-%016" PRIx64, random);
    bool made = S_ISREG(entry->mode)
                    ? unpack_content(copy, at, temporary, entry)
                    : symlinkat(entry->link_target, at, temporary) == 0 || fail(copy, "write");
    if (made && (renameat(at, temporary, at, name) == 0 || fail(copy, "write")))
        return true;
    int saved = errno;
    unlinkat(at, temporary, 0);
    errno = saved;
    return false;
}

/* A directory that is already there keeps its mode. */
// NOLINTNEXTLINE(misc-no-recursion): descend() bounds it.
static bool unpack(struct copy *copy, int at, const char *name, const struct guest_record *entry)
{
    if (entry->kind != GUEST_ENTRY)
        return malformed(copy);
    if (S_ISREG(entry->mode) || S_ISLNK(entry->mode))
        return unpack_file(copy, at, name, entry);
    if (!S_ISDIR(entry->mode))
        return skip(copy);
    bool is_new = mkdirat(at, name, 0700) == 0;
    if (!is_new && errno != EEXIST)
        return fail(copy, "make");
    AUTO_CLOSE int directory = openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return fail(copy, "write into");
    for (struct guest_record child; take(copy, &child);) {
        if (child.kind == GUEST_LEAVE)
            return !is_new || set_mode_and_time(copy, directory, entry);
        if (!is_name(child.path))
            return malformed(copy);
        AUTO_FREE char *child_name = must_have(strdup(child.path));
        size_t path_len = copy->path.len;
        if (!descend(copy, child_name) || !unpack(copy, directory, child_name, &child))
            return false;
        ascend(copy, path_len);
    }
    return false;
}

bool guest_tree_unpack(const char *path, const char *name, const struct guest_tree_io *io,
                       struct problem *problem)
{
    CLEANUP(copy_free) struct copy copy = {io, problem};
    buf_add_text(&copy.path, path);
    struct stat status = {0};
    if (lstat(path, &status) != 0 && errno != ENOENT)
        return fail(&copy, "write");
    if (S_ISLNK(status.st_mode))
        return refuse(&copy, ELOOP, "it is a symbolic link; remove it, or add a / to follow it");
    struct guest_record entry;
    if (!take(&copy, &entry))
        return false;

    AUTO_FREE char *for_parent = must_have(strdup(path));
    AUTO_FREE char *for_name = must_have(strdup(path));
    const char *parent = path;
    bool ends_in_slash = slice_ends(slice_of(path), SLICE("/"));
    if (!S_ISDIR(status.st_mode)) {
        if (ends_in_slash && !S_ISDIR(entry.mode))
            return refuse(&copy, ENOENT, "there is no such directory");
        parent = dirname(for_parent);
        name = basename(for_name);
    } else if (is_name(name)) {
        buf_printf(&copy.path, "%s%s", ends_in_slash ? "" : "/", name);
    } else {
        name = ".";
    }
    AUTO_CLOSE int at = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return at < 0 ? fail(&copy, "write") : unpack(&copy, at, name, &entry);
}

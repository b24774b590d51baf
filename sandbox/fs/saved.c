#include "sandbox/fs/saved.h"

#include "base/file.h"
#include "base/replace.h"
#include "ca/truststore/trust.h"
#include "sandbox/control/managed.h"
#include "sandbox/fs/files.h"
#include "sandbox/fs/open_root.h"
#include "sandbox/scan.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <sys/fsuid.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define HEADING "yett-files 1\n"
enum { PIECE_BYTES = 64 * KIB, ATTRIBUTES_BYTES = MIB };

enum number {
    MODE,
    DEPTH,
    OWNER,
    GROUP,
    SECONDS,
    NANOSECONDS,
    NAME_LENGTH,
    TARGET_LENGTH,
    ATTRIBUTES_LENGTH,
    NUMBERS
};

struct archive {
    const struct plan *plan;
    FILE *file;
    uint64_t room; /* For content. Hard links could otherwise multiply it without end. */
    int error;
    char piece[PIECE_BYTES];
};

static bool put(struct archive *archive, const void *bytes, size_t len)
{
    return !len || fwrite(bytes, len, 1, archive->file) == 1;
}

static bool put_numbers(struct archive *archive, const uint32_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!put(archive, &(uint32_t){htonl(numbers[i])}, sizeof(uint32_t)))
            return false;
    return true;
}

static bool put_piece(struct archive *archive, uint64_t offset, size_t len)
{
    const uint32_t numbers[] = {(uint32_t)(offset >> 32), (uint32_t)offset, (uint32_t)len};
    return put_numbers(archive, numbers, COUNT_OF(numbers)) && put(archive, archive->piece, len);
}

static bool put_content(struct archive *archive, int file, off_t size)
{
    for (off_t at = 0; (at = lseek(file, at, SEEK_DATA)) >= 0;) {
        off_t hole = lseek(file, at, SEEK_HOLE);
        ssize_t got = pread(file, archive->piece, (size_t)LESSER(hole - at, PIECE_BYTES), at);
        if (got > 0 && (uint64_t)got > archive->room)
            errno = EDQUOT;
        if (got <= 0 || (uint64_t)got > archive->room ||
            !put_piece(archive, (uint64_t)at, (size_t)got))
            return false;
        archive->room -= (uint64_t)got;
        at += got;
    }
    return errno == ENXIO && put_piece(archive, (uint64_t)size, 0);
}

static void read_attributes(struct archive *archive, int file, struct buf *list)
{
    static char names[XATTR_LIST_MAX];
    ssize_t len = file < 0 ? 0 : flistxattr(file, names, sizeof names);
    for (struct slice rest = {names, (size_t)GREATER(len, 0)}, name;
         slice_take_until(&rest, '\0', &name);) {
        ssize_t size = slice_starts(name, SLICE("user."))
                           ? fgetxattr(file, name.at, archive->piece, sizeof archive->piece)
                           : -1;
        if (size < 0 || list->len + name.len + (size_t)size >= ATTRIBUTES_BYTES / 2)
            continue;
        buf_add(list, (struct slice){name.at, name.len + 1});
        buf_add_u32(list, (uint32_t)size);
        buf_add(list, (struct slice){archive->piece, (size_t)size});
    }
}

/* What the sandbox can write, and the directories that lead there. */
static bool is_wanted(const struct plan *plan, const char *path)
{
    if (path_beneath(path, "/dev") || path_beneath(path, MANAGED_HOME "/" TRUST_NSS_DIRECTORY))
        return false;
    for (const char *const *scratch = plan_scratch(plan); *scratch; scratch++)
        if (path_beneath(path, *scratch) || path_beneath(*scratch, path))
            return true;
    return open_root_holds(plan, path);
}

static bool put_entry(void *context, const struct scan_entry *entry)
{
    struct archive *archive = context;
    const struct stat *status = &entry->status;
    bool is_link = S_ISLNK(status->st_mode), is_file = S_ISREG(status->st_mode);
    if (archive->error || !(is_link || is_file || S_ISDIR(status->st_mode)) ||
        !is_wanted(archive->plan, entry->path.at))
        return false;
    char target[PATH_MAX];
    ssize_t target_len =
        is_link ? readlinkat(entry->parent, entry->name, target, sizeof target) : 0;
    AUTO_CLOSE int file =
        is_link ? -1 : openat(entry->parent, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    AUTO_BUF struct buf attributes = {0};
    read_attributes(archive, file, &attributes);
    const uint32_t numbers[NUMBERS] = {
        status->st_mode,
        entry->depth,
        status->st_uid,
        status->st_gid,
        (uint32_t)status->st_mtim.tv_sec,
        (uint32_t)status->st_mtim.tv_nsec,
        (uint32_t)strlen(entry->name),
        (uint32_t)target_len,
        (uint32_t)attributes.len,
    };
    if (target_len < 0 || (!is_link && file < 0) || !put_numbers(archive, numbers, NUMBERS) ||
        !put(archive, entry->name, numbers[NAME_LENGTH]) ||
        !put(archive, target, (size_t)target_len) ||
        !put(archive, buf_slice(&attributes).at, attributes.len) ||
        (is_file && !put_content(archive, file, status->st_size)))
        archive->error = errno ? errno : EIO;
    return !archive->error;
}

static bool put_all(struct archive *archive, int store)
{
    if (!put(archive, HEADING, strlen(HEADING)))
        return false;
    bool whole = scan_tree(store, put_entry, archive);
    errno = archive->error ? archive->error : ENAMETOOLONG;
    return whole && !archive->error && put_numbers(archive, (uint32_t[NUMBERS]){0}, NUMBERS) &&
           fflush(archive->file) == 0;
}

/* With a NUL after it, so `size` must be more than `len`. */
static bool get(struct archive *archive, void *out, size_t len, size_t size)
{
    errno = EBADMSG;
    if (len >= size || (len && fread(out, len, 1, archive->file) != 1))
        return false;
    ((char *)out)[len] = '\0';
    return true;
}

static bool get_numbers(struct archive *archive, uint32_t *numbers, size_t count)
{
    errno = EBADMSG;
    if (fread(numbers, sizeof *numbers, count, archive->file) != count)
        return false;
    for (size_t i = 0; i < count; i++)
        numbers[i] = ntohl(numbers[i]);
    return true;
}

static bool get_content(struct archive *archive, int file)
{
    for (uint32_t numbers[3]; get_numbers(archive, numbers, COUNT_OF(numbers));) {
        off_t offset = (off_t)((uint64_t)numbers[0] << 32 | numbers[1]);
        size_t len = numbers[2];
        if (!len)
            return ftruncate(file, offset) == 0;
        if (len > PIECE_BYTES || fread(archive->piece, len, 1, archive->file) != 1 ||
            lseek(file, offset, SEEK_SET) < 0 ||
            !fd_write_all(file, (struct slice){archive->piece, len}))
            break;
    }
    return false;
}

static bool set_attributes(int file, struct slice list)
{
    uint32_t size;
    for (struct slice name, value; slice_take_until(&list, '\0', &name) &&
                                   slice_take_u32(&list, &size) && slice_take(&list, size, &value);)
        if (fsetxattr(file, name.at, value.at, value.len, 0) != 0)
            return false;
    return true;
}

/* Leaves a directory's descriptor in `*opened`. */
static bool get_entry(struct archive *archive, const uint32_t numbers[NUMBERS], int parent,
                      int *opened)
{
    static char attributes[ATTRIBUTES_BYTES];
    char name[NAME_MAX + 1], target[PATH_MAX + 1];
    mode_t mode = numbers[MODE];
    if (!get(archive, name, numbers[NAME_LENGTH], sizeof name) || strchr(name, '/') ||
        strcmp(name, "..") == 0 || !get(archive, target, numbers[TARGET_LENGTH], sizeof target) ||
        !get(archive, attributes, numbers[ATTRIBUTES_LENGTH], sizeof attributes))
        return false;
    if (S_ISDIR(mode)) {
        unlinkat(parent, name, 0);
        mkdirat(parent, name, 0700);
        *opened = openat(parent, name, DIRECTORY_FLAGS);
    } else if (S_ISLNK(mode)) {
        unlinkat(parent, name, 0);
        if (symlinkat(target, parent, name) != 0)
            return false;
    } else {
        unlinkat(parent, name, 0);
        *opened = openat(parent, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);
        if (*opened < 0 || !get_content(archive, *opened))
            return false;
    }
    const struct timespec time = {numbers[SECONDS], numbers[NANOSECONDS]};
    return fchownat(parent, name, numbers[OWNER], numbers[GROUP], AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(mode) ||
            (set_attributes(*opened, (struct slice){attributes, numbers[ATTRIBUTES_LENGTH]}) &&
             fchmod(*opened, mode & ALLPERMS) == 0)) &&
           utimensat(parent, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool get_all(struct archive *archive, int store)
{
    char heading[sizeof HEADING];
    if (!get(archive, heading, strlen(HEADING), sizeof heading) || strcmp(heading, HEADING) != 0)
        return false;
    int parents[SCAN_MAX_DEPTH + 2] = {store};
    uint32_t depth = 0;
    for (uint32_t numbers[NUMBERS]; get_numbers(archive, numbers, NUMBERS);) {
        if (!numbers[MODE])
            return true;
        while (depth > numbers[DEPTH])
            close(parents[depth--]);
        parents[depth + 1] = -1;
        if (depth != numbers[DEPTH] || depth == SCAN_MAX_DEPTH ||
            !get_entry(archive, numbers, parents[depth], &parents[depth + 1]))
            break;
        depth++;
    }
    return false;
}

/* In the sandbox's user namespace ids read the same whoever launched it, and on whichever range. */
static _Noreturn void work(const struct plan *plan, int user_namespace, int store, int file,
                           bool writing)
{
    static struct archive archive;
    struct stat root;
    archive.plan = plan;
    archive.room = 2 * plan->limits.disk_bytes;
    archive.file = fdopen(file, writing ? "w" : "r");
    /* An ordinary user's child is there already, and gets EINVAL. */
    if (!archive.file || (setns(user_namespace, CLONE_NEWUSER) != 0 && errno != EINVAL) ||
        fstat(store, &root) != 0)
        _exit(errno);
    setfsgid(root.st_gid);
    setfsuid(root.st_uid);
    int top = openat(store, ".", DIRECTORY_FLAGS);
    bool done = top >= 0 && (writing ? put_all : get_all)(&archive, top);
    _exit(done ? 0 : errno ? errno : EIO);
}

/* Sets errno. */
static bool transfer(const struct plan *plan, int user_namespace, int store, int file, bool writing)
{
    int status = 0;
    pid_t child = user_fork_for_files(user_namespace);
    if (child == 0)
        work(plan, user_namespace, store, file, writing);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child)
        return false;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return status == 0;
}

bool saved_write(const struct plan *plan, int user_namespace, int store, const char *path,
                 struct problem *problem)
{
    const char *name = strrchr(path, '/') + 1;
    AUTO_FREE char *parent = must_have(strndup(path, (size_t)(name - path)));
    AUTO_CLOSE int directory = open(parent, DIRECTORY_FLAGS);
    if (directory < 0)
        return problem_errno(problem, "cannot open %s", parent);
    CLEANUP(replacement_close) struct replacement draft;
    return (replacement_open(&draft, directory, 0600) &&
            transfer(plan, user_namespace, store, draft.fd, true) && fsync(draft.fd) == 0 &&
            replacement_commit(&draft, name) && fsync(directory) == 0) ||
           problem_errno(problem, "cannot save the sandbox's files in %s", parent);
}

bool saved_restore(const struct plan *plan, int user_namespace, int store, const char *path,
                   struct problem *problem)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    return (file >= 0 && transfer(plan, user_namespace, store, file, false)) ||
           problem_errno(problem, "cannot restore the sandbox's files from %s", path);
}

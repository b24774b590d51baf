#include "sandbox/fs/files.h"

#include "base/replace.h"

#include <errno.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { COMPARE_BYTES = 32 * KIB, FILE_FLAGS = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC };

struct folder folder_of(int root, enum missing_parents missing)
{
    return (struct folder){root, missing, -1};
}

void folder_free(struct folder *folder)
{
    close_descriptor(&folder->last);
    buf_free(&folder->last_path);
}

/* Only root can give a file away. Anyone else keeps the group, where they are in it. */
static void take_owner_of(int fd, const struct stat *model)
{
    UNUSED int failed = fchown(fd, geteuid() == 0 ? model->st_uid : (uid_t)-1, model->st_gid);
}

static int make_directory(struct place place, mode_t mode)
{
    struct stat parent;
    if (!replace_with_directory(place.directory, place.name, mode))
        return -1;
    int made = openat(place.directory, place.name, DIRECTORY_FLAGS);
    if (made >= 0 && geteuid() == 0 && fstat(place.directory, &parent) == 0)
        take_owner_of(made, &parent);
    return made;
}

static int open_child(const struct folder *folder, int parent, const char *name)
{
    int child = openat(parent, name, DIRECTORY_FLAGS);
    bool make = errno == ENOENT ? folder->missing != PARENTS_FAIL
                                : errno == ENOTDIR && folder->missing == PARENTS_REPLACE;
    return child < 0 && make ? make_directory((struct place){parent, name}, 0777) : child;
}

struct place folder_place(struct folder *folder, const char *relative_path)
{
    const char *slash = strrchr(relative_path, '/');
    if (!slash)
        return (struct place){folder->root, relative_path};
    struct slice parent = {relative_path, (size_t)(slash - relative_path)};
    if (folder->last >= 0 && slice_equal(parent, buf_slice(&folder->last_path)))
        return (struct place){folder->last, slash + 1};

    close_descriptor(&folder->last);
    buf_truncate(&folder->last_path, 0);
    buf_add(&folder->last_path, parent);
    do {
        char name[NAME_MAX + 1];
        AUTO_CLOSE int above = folder->last;
        bool fits = slice_to_text(slice_take_item(&parent, '/'), name, sizeof name);
        folder->last = fits ? open_child(folder, above < 0 ? folder->root : above, name) : -1;
    } while (parent.len && folder->last >= 0);
    return (struct place){folder->last, slash + 1};
}

bool place_stat(struct place place, struct stat *status)
{
    return place.directory >= 0 &&
           fstatat(place.directory, place.name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static int open_regular(struct place place, struct stat *status)
{
    int fd = openat(place.directory, place.name, FILE_FLAGS);
    if (fd >= 0 && (fstat(fd, status) != 0 || !S_ISREG(status->st_mode))) {
        close_descriptor(&fd);
        errno = EINVAL;
    }
    return fd;
}

static bool read_link(struct place place, char target[PATH_MAX])
{
    ssize_t len = readlinkat(place.directory, place.name, target, PATH_MAX - 1);
    target[GREATER(len, 0)] = '\0';
    return len > 0;
}

/* Where the next data is at or after `at`, or `size` if only a hole is left. */
static off_t next_data(int fd, off_t at, off_t size)
{
    off_t data = lseek(fd, at, SEEK_DATA);
    return data >= 0 ? LESSER(data, size) : errno == ENXIO ? size : at;
}

static bool same_bytes(int one, int other, off_t size)
{
    char ones[COMPARE_BYTES], others[COMPARE_BYTES];
    for (off_t at = 0;;) {
        off_t in_one = next_data(one, at, size), in_other = next_data(other, at, size);
        at = LESSER(in_one, in_other);
        if (at >= size)
            return true;
        ssize_t got = pread(one, ones, sizeof ones, at);
        if (got <= 0 || pread(other, others, sizeof others, at) != got ||
            memcmp(ones, others, (size_t)got) != 0)
            return false;
        at += got;
    }
}

bool place_same_content(struct place one, struct place other)
{
    struct stat a, b;
    if (!place_stat(one, &a) || !place_stat(other, &b) || a.st_size != b.st_size)
        return false;
    if (S_ISLNK(a.st_mode)) {
        char ones[PATH_MAX], others[PATH_MAX];
        return read_link(one, ones) && read_link(other, others) && strcmp(ones, others) == 0;
    }
    if (!S_ISREG(a.st_mode) || !S_ISREG(b.st_mode))
        return false;
    AUTO_CLOSE int first = open_regular(one, &a);
    AUTO_CLOSE int second = open_regular(other, &b);
    return first >= 0 && second >= 0 && same_bytes(first, second, a.st_size);
}

static bool copy_bytes(int from, int to, off_t size)
{
    for (off_t at = 0; (at = next_data(from, at, size)) < size;) {
        off_t hole = lseek(from, at, SEEK_HOLE), end = hole > at ? LESSER(hole, size) : size;
        if (lseek(to, at, SEEK_SET) != at)
            return false;
        while (at < end)
            if (sendfile(to, from, &at, (size_t)(end - at)) <= 0)
                return false;
    }
    return ftruncate(to, size) == 0;
}

static bool copy_file(struct place from, struct place to, enum copy_style style)
{
    struct stat status, model;
    AUTO_CLOSE int source = open_regular(from, &status);
    if (source < 0)
        return false;
    mode_t mode = (status.st_mode & 0777) | S_IRUSR;
    CLEANUP(replacement_close) struct replacement copy;
    if (!replacement_open(&copy, to.directory, mode) ||
        !copy_bytes(source, copy.fd, status.st_size))
        return false;
    if (style == COPY_AS_EDIT &&
        (place_stat(to, &model) || (geteuid() == 0 && fstat(to.directory, &model) == 0)))
        take_owner_of(copy.fd, &model);
    /* A file system without modes, such as FAT, refuses to change one. */
    bool described =
        style == COPY_AS_EDIT
            ? fchmod(copy.fd, mode) == 0 || errno == EPERM
            : futimens(copy.fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0;
    return described && replacement_commit(&copy, to.name);
}

static bool copy_directory(struct place to, mode_t mode, enum copy_style style)
{
    struct stat now;
    bool exists = place_stat(to, &now) && S_ISDIR(now.st_mode);
    AUTO_CLOSE int made =
        exists ? openat(to.directory, to.name, DIRECTORY_FLAGS) : make_directory(to, 0777);
    if (made < 0 || fstat(made, &now) != 0)
        return false;
    mode_t wanted = (mode & 0777) | S_IRWXU | (now.st_mode & (S_ISGID | S_ISVTX));
    return style != COPY_AS_EDIT || (now.st_mode & 07777) == wanted || fchmod(made, wanted) == 0 ||
           errno == EPERM;
}

bool place_copy(struct place from, struct place to, enum copy_style style)
{
    struct stat status, parent;
    char target[PATH_MAX];
    if (to.directory < 0 || !place_stat(from, &status))
        return false;
    if (S_ISDIR(status.st_mode))
        return copy_directory(to, status.st_mode, style);
    if (!S_ISLNK(status.st_mode))
        return copy_file(from, to, style);
    if (!read_link(from, target) || !replace_with_link(to.directory, to.name, target))
        return false;
    UNUSED bool given =
        style == COPY_AS_EDIT && geteuid() == 0 && fstat(to.directory, &parent) == 0 &&
        fchownat(to.directory, to.name, parent.st_uid, parent.st_gid, AT_SYMLINK_NOFOLLOW) == 0;
    return true;
}

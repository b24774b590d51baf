#include "image/tree/node.h"

#include "image/format/limits.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define OPAQUE_ATTRIBUTE "user.overlay.opaque"
#define CAPABILITY_ATTRIBUTE "security.capability"

bool tree_usage_add(struct tree_usage *usage, uint64_t entry_bytes, struct problem *problem)
{
    if (entry_bytes > LAYER_BYTES - usage->bytes)
        return problem_set(problem, "the layer is larger than the limit of %d GiB", LAYER_GIB);
    usage->bytes += entry_bytes;
    usage->image_bytes += entry_bytes;
    if (usage->image_bytes > IMAGE_BYTES)
        return problem_set(problem, "the image is larger than the limit of %d GiB", IMAGE_GIB);
    return ++usage->image_entries <= IMAGE_ENTRIES ||
           problem_set(problem, "the image has more than the limit of %d files", IMAGE_ENTRIES);
}

int node_open(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)flags | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    return (int)syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how);
}

bool node_make_whiteout(int directory, const char *name)
{
    return mknodat(directory, name, S_IFCHR, 0) == 0;
}

bool node_is_opaque(int directory)
{
    char value;
    return fgetxattr(directory, OPAQUE_ATTRIBUTE, &value, 1) == 1 && value == 'y';
}

bool node_make_opaque(int directory)
{
    return fsetxattr(directory, OPAQUE_ATTRIBUTE, "y", 1, 0) == 0;
}

bool node_set_status(int directory, const char *name, const struct stat *status)
{
    const struct timespec times[] = {status->st_mtim, status->st_mtim};
    /* A change of owner clears the setuid bit, so the mode comes after. */
    return fchownat(directory, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(status->st_mode) ||
            fchmodat(directory, name, status->st_mode & ALLPERMS, 0) == 0) &&
           utimensat(directory, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_kept(const char *name)
{
    return strcmp(name, CAPABILITY_ATTRIBUTE) == 0 ||
           (slice_starts(slice_of(name), SLICE("user.")) &&
            !slice_starts(slice_of(name), SLICE("user.overlay.")));
}

bool node_set_attribute(int fd, const char *name, struct slice value)
{
    /* EINVAL is a capability that belongs to the root of some other user namespace. */
    return !is_kept(name) || fsetxattr(fd, name, value.at, value.len, 0) == 0 || errno == ENOTSUP ||
           errno == EINVAL;
}

bool node_visit_attributes(int fd, attribute_visitor *visit, void *context)
{
    ssize_t len = flistxattr(fd, NULL, 0);
    if (len <= 0)
        return len == 0 || errno == ENOTSUP;
    AUTO_FREE char *names = must_have(malloc((size_t)len));
    AUTO_FREE char *value = must_have(malloc(XATTR_SIZE_MAX));
    if ((len = flistxattr(fd, names, (size_t)len)) < 0)
        return false;
    for (struct slice rest = {names, (size_t)len}; rest.len;) {
        const char *name = slice_take_item(&rest, '\0').at;
        if (!is_kept(name))
            continue;
        ssize_t size = fgetxattr(fd, name, value, XATTR_SIZE_MAX);
        if (size < 0 || !visit(context, name, (struct slice){value, (size_t)size}))
            return false;
    }
    return true;
}

struct attribute_copy {
    int to;
    uint32_t root_id;
};

static bool copy_attribute(void *context, const char *name, struct slice value)
{
    const struct attribute_copy *copy = context;
    struct vfs_ns_cap_data capability;
    if (copy->root_id && strcmp(name, CAPABILITY_ATTRIBUTE) == 0) {
        if (value.len != sizeof capability)
            return true;
        memcpy(&capability, value.at, sizeof capability);
        capability.rootid = htole32(copy->root_id);
        value.at = (const char *)&capability;
    }
    return node_set_attribute(copy->to, name, value);
}

/* copy_file_range shares blocks where the file system can, but does not cross to another. */
static bool copy_range(int from, int to, off_t at, off_t end)
{
    if (lseek(to, at, SEEK_SET) < 0)
        return false;
    while (at < end) {
        ssize_t len = copy_file_range(from, &at, to, NULL, (size_t)(end - at), 0);
        if (len < 0)
            len = sendfile(to, from, &at, (size_t)(end - at));
        if (len <= 0)
            return len == 0;
    }
    return true;
}

/* Holes stay holes. */
static bool copy_content(int from, int to, off_t size)
{
    off_t end = 0;
    while (end < size) {
        off_t start = lseek(from, end, SEEK_DATA);
        if (start < 0)
            return errno == ENXIO && ftruncate(to, size) == 0;
        end = lseek(from, start, SEEK_HOLE);
        if (end < 0 || !copy_range(from, to, start, LESSER(end, size)))
            return false;
    }
    return true;
}

bool node_copy(int from_directory, const char *name, const struct stat *status, int to_directory,
               uint32_t root_id)
{
    if (S_ISFIFO(status->st_mode))
        return mkfifoat(to_directory, name, 0) == 0 && node_set_status(to_directory, name, status);
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX] = "";
        return readlinkat(from_directory, name, target, sizeof target - 1) >= 0 &&
               symlinkat(target, to_directory, name) == 0 &&
               node_set_status(to_directory, name, status);
    }
    bool is_directory = S_ISDIR(status->st_mode);
    AUTO_CLOSE int from = node_open(from_directory, name, O_RDONLY | O_NONBLOCK);
    if (from < 0 || (is_directory && mkdirat(to_directory, name, S_IRWXU) != 0))
        return false;
    int flags = is_directory ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL;
    AUTO_CLOSE int to = openat(to_directory, name, flags | O_NOFOLLOW | O_CLOEXEC, S_IRUSR);
    return to >= 0 && (is_directory || copy_content(from, to, status->st_size)) &&
           node_set_status(to_directory, name, status) &&
           node_visit_attributes(from, copy_attribute, &(struct attribute_copy){to, root_id});
}

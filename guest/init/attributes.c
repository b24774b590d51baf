#include "guest/init/attributes.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MAX_ATTRIBUTE_BYTES = 32 * KIB }; /* Of one file's, in an entry. More are left out. */

/* Valid until the next call. */
static const char *side_file(const struct stat *status)
{
    static char path[NAME_MAX];
    snprintf(path, sizeof path, "/dev/shm/.yett-attributes-%lu-%lu", status->st_dev,
             status->st_ino);
    return path;
}

static void read_side_file(const struct stat *status, struct buf *list)
{
    AUTO_CLOSE int file = open(side_file(status), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return;
    AUTO_FREE char *bytes = must_have(malloc(MAX_ATTRIBUTE_BYTES));
    ssize_t len = read(file, bytes, MAX_ATTRIBUTE_BYTES);
    struct slice rest = {bytes, len > 0 ? (size_t)len : 0}, pair;
    uint64_t size;
    if (!slice_to_u64(slice_take_item(&rest, '\0'), &size) || size != (uint64_t)status->st_size)
        return;
    while (slice_take_until(&rest, '\0', &pair))
        if (slice_has_byte(pair, '=') && pair.at[0] != '=')
            guest_list_add(list, pair.at);
}

static bool write_side_file(const struct stat *status, struct slice attributes)
{
    AUTO_CLOSE int file = open(side_file(status), O_WRONLY | O_CREAT | O_EXCL, 0644);
    return file >= 0 && dprintf(file, "%ld%c", status->st_size, 0) > 0 &&
           fd_write_all(file, attributes);
}

void attributes_read(const char *path, const struct stat *status, const char *prefix,
                     struct buf *list)
{
    AUTO_FREE char *names = must_have(malloc(XATTR_LIST_MAX));
    AUTO_FREE char *value = must_have(malloc(XATTR_SIZE_MAX));
    ssize_t len = listxattr(path, names, XATTR_LIST_MAX);
    if (len <= 0)
        read_side_file(status, list);
    struct slice rest = {names, len > 0 ? (size_t)len : 0};
    for (const char *name; (name = guest_list_take(&rest));) {
        struct slice key = slice_of(name);
        if (!slice_take_prefix(&key, slice_of(prefix)) || !key.len || slice_has_byte(key, '='))
            continue;
        len = getxattr(path, name, value, XATTR_SIZE_MAX);
        if (len < 0 || memchr(value, '\0', (size_t)len) ||
            list->len + key.len + (size_t)len > MAX_ATTRIBUTE_BYTES)
            continue;
        buf_printf(list, "%s=%.*s", key.at, (int)len, value);
        buf_add_byte(list, '\0');
    }
}

bool attributes_replace(const struct guest_request *request, int file, struct problem *problem)
{
    const char *prefix = request->attribute_prefix;
    if (!prefix)
        return true;
    AUTO_FREE char *names = must_have(malloc(XATTR_LIST_MAX));
    ssize_t len = flistxattr(file, names, XATTR_LIST_MAX);
    struct slice rest = {names, len > 0 ? (size_t)len : 0};
    for (const char *name; (name = guest_list_take(&rest));)
        if (slice_starts(slice_of(name), slice_of(prefix)) && fremovexattr(file, name) != 0)
            return problem_errno(problem, "cannot remove %s from %s", name, request->path);
    struct stat status;
    if (fstat(file, &status) != 0)
        return problem_errno(problem, "cannot read %s", request->path);
    unlink(side_file(&status));
    rest = request->attributes;
    for (const char *pair; (pair = guest_list_take(&rest));) {
        struct slice value = slice_of(pair), key = slice_take_item(&value, '=');
        AUTO_BUF struct buf name = {0};
        buf_printf(&name, "%s%.*s", prefix, SLICE_ARG(key));
        if (fsetxattr(file, buf_text(&name), value.at, value.len, 0) != 0)
            return (errno == ENOTSUP && write_side_file(&status, request->attributes)) ||
                   problem_errno(problem, "cannot set %s on %s", buf_text(&name), request->path);
    }
    return true;
}

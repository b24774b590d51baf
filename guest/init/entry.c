#include "guest/init/entry.h"

#include "base/file.h"
#include "guest/init/user.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MAX_ATTRIBUTE_BYTES = 32 * KIB }; /* Of one file's, in an entry. More are left out. */

bool record_write(const struct guest_record *record, struct problem *problem)
{
    AUTO_BUF struct buf bytes = {0};
    errno = ENOMEM;
    return (guest_record_add(&bytes, record) && !bytes.failed &&
            fd_write_all(STDOUT_FILENO, buf_slice(&bytes))) ||
           problem_errno(problem, "cannot describe a file");
}

static void read_attributes(const char *path, const char *prefix, struct buf *list)
{
    AUTO_FREE char *names = must_have(malloc(XATTR_LIST_MAX));
    AUTO_FREE char *value = must_have(malloc(XATTR_SIZE_MAX));
    ssize_t len = listxattr(path, names, XATTR_LIST_MAX);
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

bool path_make_absolute(const char *path, struct buf *absolute, struct problem *problem)
{
    char here[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(here, sizeof here))
        return problem_errno(problem, "cannot name the working directory");
    buf_add_text(absolute, strcmp(here, "/") == 0 ? "" : here);
    for (struct slice rest = slice_of(path); rest.len;) {
        struct slice name = slice_take_item(&rest, '/');
        if (name.len && !slice_equal(name, SLICE(".")))
            buf_printf(absolute, "/%.*s", SLICE_ARG(name));
    }
    if (!absolute->len)
        buf_add_byte(absolute, '/');
    return true;
}

bool entry_write(const struct guest_request *request, enum guest_record_kind kind, const char *path,
                 const char *shown, struct problem *problem)
{
    struct stat status, target;
    if (lstat(path, &status) != 0)
        return problem_errno(problem, "cannot read %s", path);
    AUTO_BUF struct buf attributes = {0};
    if (request->attribute_prefix)
        read_attributes(path, request->attribute_prefix, &attributes);
    must_have(attributes.failed ? NULL : &attributes);
    char link[PATH_MAX + 1] = {0};
    bool is_link = S_ISLNK(status.st_mode) && readlink(path, link, PATH_MAX) > 0;
    bool in_full = request->flags & GUEST_FULL_PATHS;
    AUTO_FREE char *resolved = is_link && in_full ? realpath(path, NULL) : NULL;
    AUTO_BUF struct buf absolute = {0};
    if (in_full && !path_make_absolute(path, &absolute, problem))
        return false;
    struct guest_record entry = {
        .kind = kind,
        .path = shown,
        .mode = status.st_mode,
        .size = (uint64_t)status.st_size,
        .uid = status.st_uid,
        .gid = status.st_gid,
        .modified_seconds = (uint64_t)status.st_mtim.tv_sec,
        .modified_nanoseconds = (uint64_t)status.st_mtim.tv_nsec,
        .owner = user_name(status.st_uid),
        .group = group_name(status.st_gid),
        .link_target = resolved  ? resolved
                       : is_link ? link
                                 : NULL,
        .target_mode = is_link && stat(path, &target) == 0 ? target.st_mode : 0,
        .attributes = buf_slice(&attributes),
        .full_path = in_full ? buf_text(&absolute) : NULL,
    };
    return record_write(&entry, problem);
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
    rest = request->attributes;
    for (const char *pair; (pair = guest_list_take(&rest));) {
        struct slice value = slice_of(pair), key = slice_take_item(&value, '=');
        AUTO_BUF struct buf name = {0};
        buf_printf(&name, "%s%.*s", prefix, SLICE_ARG(key));
        if (fsetxattr(file, buf_text(&name), value.at, value.len, 0) != 0)
            return problem_errno(problem, "cannot set %s on %s", buf_text(&name), request->path);
    }
    return true;
}

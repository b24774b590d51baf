#include "guest/init/entry.h"

#include "base/file.h"
#include "guest/init/attributes.h"
#include "guest/init/user.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

bool record_write(const struct guest_record *record, struct problem *problem)
{
    AUTO_BUF struct buf bytes = {0};
    errno = ENOMEM;
    return (guest_record_add(&bytes, record) && !bytes.failed &&
            fd_write_all(STDOUT_FILENO, buf_slice(&bytes))) ||
           problem_errno(problem, "cannot describe a file");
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
        attributes_read(path, &status, request->attribute_prefix, &attributes);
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

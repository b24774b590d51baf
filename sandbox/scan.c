#include "sandbox/scan.h"

#include "base/buf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>

struct scan {
    scan_visitor *visit;
    void *context;
    struct buf path;
};

static bool scan_directory(struct scan *scan, int parent, const char *name, unsigned depth)
{
    if (depth == SCAN_MAX_DEPTH)
        return false;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) /* These three mean that it has just been removed or replaced. */
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
    DIR *entries = must_have(fdopendir(fd));
    size_t len = scan->path.len;
    bool whole = true;
    for (struct dirent *found; (found = readdir(entries));) {
        struct scan_entry entry = {.parent = fd, .name = found->d_name, .depth = depth};
        if (strcmp(entry.name, ".") == 0 || strcmp(entry.name, "..") == 0 ||
            fstatat(fd, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        buf_printf(&scan->path, "/%s", entry.name);
        entry.path = slice_of(buf_text(&scan->path));
        if (scan->visit(scan->context, &entry) && S_ISDIR(entry.status.st_mode))
            whole = scan_directory(scan, fd, entry.name, depth + 1) && whole;
        buf_truncate(&scan->path, len);
    }
    closedir(entries);
    return whole;
}

bool scan_tree(int directory, scan_visitor *visit, void *context)
{
    struct scan scan = {visit, context};
    bool whole = scan_directory(&scan, directory, ".", 0) && !scan.path.failed;
    buf_free(&scan.path);
    return whole;
}

#include "base/remove_tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

/* A directory below this depth is moved to the top, which bounds the stack and the descriptors. */
enum { MOST_DEPTH = 64, MOVED_NAME_BYTES = 32 };

struct removal {
    int top;
    bool moved; /* Something has been moved to the top, so that must be read again. */
};

static bool remove_entry(struct removal *removal, int parent, const char *name, int depth);

static DIR *open_for_removal(int parent, const char *name)
{
    struct statx status;
    if (statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_MODE, &status) != 0)
        return NULL;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
        errno = EBUSY;
        return NULL;
    }
    if ((status.stx_mode & S_IRWXU) != S_IRWXU &&
        fchmodat(parent, name, S_IRWXU, AT_SYMLINK_NOFOLLOW) != 0)
        return NULL;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? NULL : must_have(fdopendir(fd));
}

static bool remove_entries(struct removal *removal, DIR *directory, int depth)
{
    for (struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            !remove_entry(removal, dirfd(directory), entry->d_name, depth + 1))
            return false;
    return true;
}

static bool move_to_top(struct removal *removal, int parent, const char *name)
{
    char moved[MOVED_NAME_BYTES];
    uint64_t tag;
    random_fill(&tag, sizeof tag);
    snprintf(moved, sizeof moved, "%" PRIx64, tag);
    removal->moved = true;
    return renameat(parent, name, removal->top, moved) == 0;
}

static bool remove_entry(struct removal *removal, int parent, const char *name, int depth)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return true;
    DIR *directory = errno == EISDIR ? open_for_removal(parent, name) : NULL;
    if (!directory)
        return false;
    if (depth == 0)
        removal->top = dirfd(directory);
    bool too_deep = depth == MOST_DEPTH;
    bool ok =
        too_deep ? move_to_top(removal, parent, name) : remove_entries(removal, directory, depth);
    while (ok && depth == 0 && removal->moved) {
        removal->moved = false;
        rewinddir(directory);
        ok = remove_entries(removal, directory, depth);
    }
    int error = errno;
    closedir(directory);
    errno = error;
    return ok && (too_deep || unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT);
}

bool remove_tree(int directory, const char *name)
{
    return remove_entry(&(struct removal){.top = -1}, directory, name, 0);
}

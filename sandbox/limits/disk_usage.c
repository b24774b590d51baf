#include "sandbox/limits/disk_usage.h"

#include "base/buf.h"
#include "sandbox/scan.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

/* Even an empty file uses up an inode. */
enum { BLOCK_BYTES = 512, LEAST_FILE_BYTES = 4 * KIB, MAX_INODES_TRACKED = 4096 };

struct tree {
    const char *except;
    uint64_t bytes;
};

static bool add_entry(void *context, const struct scan_entry *entry)
{
    struct tree *tree = context;
    if (entry->depth == 0 && tree->except && strcmp(entry->name, tree->except) == 0)
        return false;
    const struct stat *status = &entry->status;
    uint64_t names = S_ISDIR(status->st_mode) ? 1 : GREATER(status->st_nlink, 1U);
    uint64_t own = (uint64_t)status->st_blocks * BLOCK_BYTES;
    tree->bytes += GREATER(own, (uint64_t)LEAST_FILE_BYTES) / names;
    return true;
}

bool disk_usage_add_tree(int directory, const char *except, uint64_t *bytes)
{
    struct tree tree = {except};
    bool whole = scan_tree(directory, add_entry, &tree);
    *bytes += tree.bytes;
    return whole;
}

struct unlinked {
    uint64_t bytes;
    ino_t seen[MAX_INODES_TRACKED]; /* Any further files count once for each descriptor. */
    size_t count;
};

static bool add_descriptor(void *context, const struct scan_entry *entry)
{
    struct unlinked *unlinked = context;
    AUTO_CLOSE int file = openat(entry->parent, entry->name, O_PATH | O_CLOEXEC);
    struct stat status;
    struct statfs filesystem;
    if (file < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink ||
        fstatfs(file, &filesystem) != 0 || filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
        return false;
    for (size_t i = 0; i < unlinked->count; i++)
        if (unlinked->seen[i] == status.st_ino)
            return false;
    if (unlinked->count < MAX_INODES_TRACKED)
        unlinked->seen[unlinked->count++] = status.st_ino;
    unlinked->bytes += (uint64_t)status.st_blocks * BLOCK_BYTES;
    return false;
}

static bool add_process(void *unlinked, const struct scan_entry *entry)
{
    if (entry->depth == 0)
        return ascii_digit(entry->name[0]);
    return entry->depth == 1 ? strcmp(entry->name, "fd") == 0 : add_descriptor(unlinked, entry);
}

void disk_usage_add_unlinked(int proc, uint64_t *bytes)
{
    AUTO_FREE struct unlinked *unlinked = must_calloc(1, sizeof *unlinked);
    scan_tree(proc, add_process, unlinked);
    *bytes += unlinked->bytes;
}

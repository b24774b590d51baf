#include "sandbox/fs/own_files.h"

enum { STAMP_BYTES = 80 };

/* A list is a path and a stamp for each, both with their NULs. No program can set a ctime. */
static struct slice stamp_of(const struct stat *status, char room[STAMP_BYTES])
{
    if (S_ISDIR(status->st_mode))
        return SLICE("directory");
    snprintf(room, STAMP_BYTES, "%jd.%ld %jd", (intmax_t)status->st_ctim.tv_sec,
             status->st_ctim.tv_nsec, (intmax_t)status->st_size);
    return slice_of(room);
}

static bool add(void *list, const struct scan_entry *entry)
{
    char room[STAMP_BYTES];
    buf_printf(list, "%s%c%s%c", entry->path.at, '\0', stamp_of(&entry->status, room).at, '\0');
    return true;
}

void own_files_list(int upper, struct buf *list)
{
    scan_tree(upper, add, list);
}

bool own_files_have(struct slice list, const struct scan_entry *entry)
{
    char room[STAMP_BYTES];
    for (struct slice path, stamp;
         slice_take_until(&list, '\0', &path) && slice_take_until(&list, '\0', &stamp);)
        if (slice_equal(path, entry->path))
            return slice_equal(stamp, stamp_of(&entry->status, room));
    return false;
}

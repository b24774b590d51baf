#include "sandbox/fs/own_files.h"

enum { STAMP_BYTES = 80 };

/* A list is a path and a stamp for each, both with their NULs. No program can set a ctime. */
static struct slice stamp_of(const struct stat *status, char room[STAMP_BYTES])
{
    snprintf(room, STAMP_BYTES, "%c%jd.%ld %jd", S_ISDIR(status->st_mode) ? 'd' : 'f',
             (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec, (intmax_t)status->st_size);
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

static struct slice find_stamp(struct slice list, struct slice wanted)
{
    for (struct slice path, stamp;
         slice_take_until(&list, '\0', &path) && slice_take_until(&list, '\0', &stamp);)
        if (slice_equal(path, wanted))
            return stamp;
    return SLICE("");
}

static bool is_unchanged(struct slice list, const struct scan_entry *entry)
{
    char room[STAMP_BYTES];
    return slice_equal(find_stamp(list, entry->path), stamp_of(&entry->status, room));
}

bool own_files_have(struct slice list, const struct scan_entry *entry)
{
    return S_ISDIR(entry->status.st_mode) ? slice_starts(find_stamp(list, entry->path), SLICE("d"))
                                          : is_unchanged(list, entry);
}

struct search {
    struct slice list;
    struct buf *found;
    /* Where the directory that is being read at each depth is in `found`, if it is there. */
    size_t places[SCAN_MAX_DEPTH];
};

static bool find_untouched(void *context, const struct scan_entry *entry)
{
    struct search *search = context;
    search->places[entry->depth] = SIZE_MAX;
    if (is_unchanged(search->list, entry)) {
        search->places[entry->depth] = search->found->len;
        buf_printf(search->found, "%s%c", entry->path.at, '\0');
        return true;
    }
    for (unsigned depth = 0; depth < entry->depth; depth++)
        if (search->places[depth] < search->found->len)
            ((char *)buf_slice(search->found).at)[search->places[depth]] = '-';
    return own_files_have(search->list, entry);
}

void own_files_list_untouched(struct slice list, int upper, struct buf *paths)
{
    AUTO_BUF struct buf found = {0};
    scan_tree(upper, find_untouched, &(struct search){list, &found});
    for (struct slice rest = buf_slice(&found), path; slice_take_until(&rest, '\0', &path);)
        if (path.at[0] == '/')
            buf_add(paths, (struct slice){path.at, path.len + 1});
    paths->failed = paths->failed || found.failed;
}

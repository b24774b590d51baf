#include "sandbox/fs/unmapped.h"

#include "sandbox/fs/files.h"

#include <dirent.h>
#include <unistd.h>

enum { OVERFLOW_ID = 65534 }; /* How the kernel shows an id that is not mapped. */

struct search {
    const struct host_user *user;
    struct folder lower, upper;
    struct buf queue; /* Of directories, nearest first: each path with a final '/' and a NUL. */
    uint64_t entries_left, bytes_left;
    bool found, incomplete;
};

static bool needs_copy(const struct search *search, struct place place, const struct stat *status)
{
    return (status->st_uid == OVERFLOW_ID || status->st_gid == OVERFLOW_ID) &&
           (S_ISREG(status->st_mode) || S_ISDIR(status->st_mode)) &&
           (status->st_uid != OVERFLOW_ID || search->user->borrowed ||
            faccessat(place.directory, place.name, W_OK, AT_EACCESS) == 0);
}

/* With their own modes, or the directories would be listed as changed. */
static bool copy_with_parents(struct search *search, char *path, bool is_directory)
{
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        struct place parent = folder_place(&search->lower, path);
        if (!place_copy(parent, folder_place(&search->upper, path), COPY_AS_EDIT))
            return false;
    }
    struct place from = folder_place(&search->lower, path);
    return place_copy(from, folder_place(&search->upper, path),
                      is_directory ? COPY_AS_EDIT : COPY_WITH_TIMES);
}

static void examine(struct search *search, struct place place, const char *directory)
{
    struct stat status;
    if (!place_stat(place, &status))
        return;
    if (S_ISDIR(status.st_mode) && strcmp(place.name, ".git") != 0)
        buf_printf(&search->queue, "%s%s/%c", directory, place.name, '\0');
    if (!needs_copy(search, place, &status))
        return;
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%s%s", directory, place.name);
    search->found = true;
    if ((uint64_t)status.st_size <= search->bytes_left &&
        copy_with_parents(search, (char *)buf_text(&path), S_ISDIR(status.st_mode)))
        search->bytes_left -= (uint64_t)status.st_size;
    else
        search->incomplete = true;
}

static void search_directory(struct search *search, const char *path)
{
    int fd = openat(folder_place(&search->lower, path).directory, ".", DIRECTORY_FLAGS);
    if (fd < 0)
        return;
    DIR *entries = must_have(fdopendir(fd));
    for (struct dirent *entry; search->entries_left && (entry = readdir(entries));) {
        search->entries_left--;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            examine(search, (struct place){fd, entry->d_name}, path);
    }
    closedir(entries);
}

/* A user with one group has such files too seldom for every launch to pay for the search. */
static bool may_have_unmapped_files(const struct host_user *user)
{
    gid_t only;
    int count = getgroups(1, &only);
    return user->borrowed || count < 0 || (count == 1 && only == OVERFLOW_ID);
}

void unmapped_copy_up(const struct host_user *user, int lower, int upper)
{
    if (!may_have_unmapped_files(user))
        return;
    struct search search = {user, folder_of(lower, PARENTS_FAIL), folder_of(upper, PARENTS_FAIL),
                            .entries_left = UNMAPPED_SEARCH_ENTRIES,
                            .bytes_left = UNMAPPED_COPY_BYTES};
    buf_add_byte(&search.queue, '\0');
    while (search.queue.len && search.entries_left) {
        AUTO_FREE char *path = must_have(strdup(buf_text(&search.queue)));
        buf_drop(&search.queue, strlen(path) + 1);
        search_directory(&search, path);
    }
    if (search.incomplete || (search.found && !search.entries_left))
        say("some files of the workspace belong to another group or user, and a write to them may "
            "fail with \"Value too large\"; use DIR:rw, or chgrp them to your own group");
    folder_free(&search.lower);
    folder_free(&search.upper);
    buf_free(&search.queue);
}

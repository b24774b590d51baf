#include "sandbox/fs/owners.h"

#include "sandbox/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct transfer {
    struct id_range users, groups; /* As this process sees them. `root` is who gets the files. */
    time_t since;
    bool failed;
};

static uint32_t new_id(const struct id_range *range, uint32_t id)
{
    return id - range->first < range->count - 1 ? range->root : UINT32_MAX;
}

static bool is_foreign(const struct transfer *transfer, const struct stat *status)
{
    return status->st_ctime >= transfer->since &&
           (new_id(&transfer->users, status->st_uid) != UINT32_MAX ||
            new_id(&transfer->groups, status->st_gid) != UINT32_MAX);
}

/* Through a descriptor, since another sandbox may be replacing the name. In a user namespace, an id
 * that is not mapped looks like `nobody`, and its files cannot be changed. */
static void give(struct transfer *transfer, int file)
{
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && is_foreign(transfer, &status) &&
        fchownat(file, "", new_id(&transfer->users, status.st_uid),
                 new_id(&transfer->groups, status.st_gid), AT_EMPTY_PATH) != 0 &&
        errno != EPERM)
        transfer->failed = true;
}

static bool visit(void *context, const struct scan_entry *entry)
{
    if (is_foreign(context, &entry->status)) {
        AUTO_CLOSE int file = openat(entry->parent, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        give(context, file);
    }
    /* The sandbox could not have made or listed a directory that this process cannot list. */
    return S_ISDIR(entry->status.st_mode) &&
           faccessat(entry->parent, entry->name, R_OK | X_OK, AT_EACCESS) == 0;
}

bool owners_give_back(const struct host_user *user, int directory, time_t since, uid_t owner,
                      gid_t group)
{
    struct transfer transfer = {user->map.users, user->map.groups, since};
    transfer.users.root = user->borrowed ? owner : 0;
    transfer.groups.root = user->borrowed ? group : 0;
    if (!user->borrowed)
        transfer.users.first = transfer.groups.first = 1;
    give(&transfer, directory);
    return scan_tree(directory, visit, &transfer) && !transfer.failed;
}

struct reclaim {
    struct host_user user;
    int directory;
};

static bool reclaim_as_root(void *argument, struct problem *problem)
{
    const struct reclaim *reclaim = argument;
    return owners_give_back(&reclaim->user, reclaim->directory, 0, 0, 0) ||
           problem_errno(problem, "cannot change their owner");
}

void owners_reclaim(const char *folder)
{
    struct id_map map;
    struct problem problem;
    AUTO_CLOSE int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* With one id all files are the caller's, and root can use any. */
    if (directory < 0 || !id_map_choose(&map, &problem) || map.kind != ID_MAP_SUBORDINATE)
        return;
    if (!id_map_run(&map, reclaim_as_root, &(struct reclaim){user_with_root(&map), directory},
                    &problem))
        say("some files in %s still belong to the sandbox's users: %s", folder, problem.text);
}

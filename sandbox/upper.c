#include "sandbox/upper.h"

#include "base/file.h"
#include "base/remove_tree.h"
#include "base/user_directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DIRECTORY_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, MOST_ATTEMPTS = 8 };

/* -1 if another process has the lock, or had it and has removed the folder. */
static int open_locked(int parent, const char *name)
{
    int folder = openat(parent, name, DIRECTORY_FLAGS);
    if (folder >= 0 &&
        (flock(folder, LOCK_EX | LOCK_NB) != 0 || faccessat(parent, name, F_OK, 0) != 0))
        close_descriptor(&folder);
    return folder;
}

static bool give(int folder, const char *name, const struct host_user *user)
{
    return !user->borrowed || fchownat(folder, name, user->uid, user->gid, 0) == 0;
}

/* The upper directory's owner and mode become those of the sandbox's root. */
static bool fill(struct upper *upper, const struct host_user *user)
{
    return mkdirat(upper->folder, UPPER_CHANGES, 0700) == 0 &&
           mkdirat(upper->folder, UPPER_WORK, 0700) == 0 &&
           (upper->changes = openat(upper->folder, UPPER_CHANGES, DIRECTORY_FLAGS)) >= 0 &&
           fchmod(upper->changes, 0755) == 0 && give(upper->folder, UPPER_CHANGES, user) &&
           give(upper->folder, UPPER_WORK, user) && give(upper->folder, ".", user);
}

bool upper_create(struct upper *upper, const struct host_user *user, struct problem *problem)
{
    AUTO_FREE char *data = user_data_directory(problem);
    if (!data)
        return false;
    AUTO_FREE char *roots = path_join(data, "roots");
    if (!directory_make(roots, 0700, problem))
        return false;
    /* Another launch may sweep a new folder away before it has its lock. */
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        AUTO_FREE char *path = path_join(roots, "XXXXXX");
        if (!mkdtemp(path))
            break;
        int folder = open_locked(AT_FDCWD, path);
        if (folder < 0)
            continue;
        *upper = (struct upper){must_have(strdup(path)), folder, -1};
        if (fill(upper, user))
            return true;
        break;
    }
    return problem_errno(problem, "cannot make room in %s for changes to the image", roots);
}

void upper_sweep(const struct upper *upper, const struct host_user *user)
{
    int roots = openat(upper->folder, "..", DIRECTORY_FLAGS);
    if (roots < 0)
        return;
    DIR *entries = must_have(fdopendir(roots));
    for (struct dirent *entry; (entry = readdir(entries));) {
        AUTO_CLOSE int folder = entry->d_name[0] == '.' ? -1 : open_locked(roots, entry->d_name);
        struct problem problem;
        if (folder >= 0 && !id_map_remove_tree(&user->map, roots, entry->d_name, &problem))
            say("an earlier sandbox left files beside %s: %s", upper->path, problem.text);
    }
    closedir(entries);
}

void upper_remove(const struct upper *upper)
{
    if (upper->path && !remove_tree(AT_FDCWD, upper->path))
        say("cannot remove %s: %s", upper->path, strerror(errno));
}

void upper_free(struct upper *upper)
{
    if (!upper->path)
        return;
    close_descriptor(&upper->changes);
    close_descriptor(&upper->folder);
    free(upper->path);
    upper->path = NULL;
}

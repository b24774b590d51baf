#include "base/user_directory.h"

#include "base/file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TEMPORARY_PATH_BYTES = 64 };

char *user_temporary_directory(const char *purpose, struct problem *problem)
{
    char path[TEMPORARY_PATH_BYTES];
    struct stat status;
    snprintf(path, sizeof path, "/tmp/yett-%s-%u", purpose, geteuid());
    if ((mkdir(path, 0700) == 0 || errno == EEXIST) && lstat(path, &status) == 0 &&
        S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & 077))
        return must_have(strdup(path));
    problem_set(problem, "%s is not this user's alone", path);
    return NULL;
}

/* Under sudo the variables may still name another user's folders, which root must not fill. */
static bool is_own_or_shared(const char *path)
{
    struct stat status;
    return stat(path, &status) != 0 || status.st_uid == geteuid() || status.st_uid == 0;
}

/* NULL if the variable is unset, or the folder cannot be made and written. */
static char *beneath_variable(const char *variable, const char *name)
{
    const char *parent = getenv(variable);
    if (!parent || parent[0] != '/' || !is_own_or_shared(parent))
        return NULL;
    char *path = path_join(parent, name);
    struct problem ignored;
    struct stat status;
    if (directory_make(path, 0700, &ignored) && stat(path, &status) == 0 &&
        status.st_uid == geteuid() && access(path, W_OK | X_OK) == 0)
        return path;
    free(path);
    return NULL;
}

static char *or_temporary(char *path, const char *purpose, const char *fix, struct problem *problem)
{
    struct problem cause;
    if (!path && !(path = user_temporary_directory(purpose, &cause)))
        problem_set(problem, "%s; set %s to a folder of your own", cause.text, fix);
    return path;
}

char *user_data_directory(struct problem *problem)
{
    char *path = beneath_variable("XDG_DATA_HOME", "yett");
    if (!path)
        path = beneath_variable("HOME", ".local/share/yett");
    if (!path)
        path = beneath_variable("STATE_DIRECTORY", "data");
    return or_temporary(path, "data", "HOME or XDG_DATA_HOME", problem);
}

char *user_socket_directory(struct problem *problem)
{
    return or_temporary(beneath_variable("XDG_RUNTIME_DIR", "yett"), "sockets", "XDG_RUNTIME_DIR",
                        problem);
}

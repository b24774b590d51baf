#include "policy/registry/client.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CLIENT_MAX_BYTES = MIB, CLIENT_SILENCE_MS = 15 * 1000, READ_BYTES = 4096 };

struct slice client_file(const char *directory, const char *name, struct buf *room)
{
    char path[PATH_MAX];
    struct problem ignored;
    room->sensitive = true; /* These files hold tokens too. */
    buf_truncate(room, 0);
    if (!directory || (size_t)snprintf(path, sizeof path, "%s%s", directory, name) >= sizeof path ||
        path[0] != '/' || !file_read(path, CLIENT_MAX_BYTES, room, &ignored))
        return SLICE("");
    return buf_slice(room);
}

/* From the root or the home directory, everything that is installed would count as beneath it. */
static bool is_in_workspace(struct slice directory)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    struct slice workspace = slice_of(here);
    return workspace.len > 1 && !slice_equal(workspace, slice_of(getenv("HOME"))) &&
           slice_take_prefix(&directory, workspace) && (!directory.len || directory.at[0] == '/');
}

char *client_find(const char *program)
{
    for (struct slice rest = slice_of(getenv("PATH")); rest.len;) {
        struct slice directory = slice_take_item(&rest, ':');
        char *path;
        if (!slice_starts(directory, SLICE("/")) || is_in_workspace(directory) ||
            asprintf(&path, "%.*s/%s", SLICE_ARG(directory), program) < 0)
            continue;
        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

static bool start(const char *path, const char *const *argv, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0)
        return false;
    bool started =
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
        posix_spawn_file_actions_addchdir_np(&actions, "/") == 0 &&
        posix_spawn(child, path, &actions, NULL, (char *const *)argv, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    return started;
}

static bool read_to_end(int fd, struct buf *out)
{
    while (out->len < CLIENT_MAX_BYTES) {
        int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, CLIENT_SILENCE_MS);
        if (ready < 0 && errno == EINTR)
            continue;
        char *room = ready > 0 ? buf_reserve(out, READ_BYTES) : NULL;
        ssize_t len = room ? read(fd, room, READ_BYTES) : -1;
        if (len <= 0)
            return len == 0;
        buf_commit(out, (size_t)len);
    }
    return false;
}

struct slice client_ask(const char *const *argv, struct buf *room)
{
    AUTO_FREE char *path = client_find(argv[0]);
    int ends[2];
    buf_truncate(room, 0);
    if (!path || pipe2(ends, O_CLOEXEC) != 0)
        return SLICE("");
    pid_t child;
    bool started = start(path, argv, ends[1], &child);
    close(ends[1]);
    bool answered = started && read_to_end(ends[0], room);
    close(ends[0]);
    if (started) {
        kill(child, SIGKILL); /* In case it still runs. */
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    return answered ? buf_slice(room) : SLICE("");
}

#include "sandbox/runtime/runsc.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Debian 12 has 20221219, which needs the preload. 20240729 is known not to. */
enum { FIRST_WITHOUT_PRELOAD = 20240729, DATE_DIGITS = 8, VERSION_BYTES = 4 * KIB };

/* False for a runsc that lacks the flag, which exits with status 2. */
static bool ask_version(const char *path, struct buf *text)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return true; /* The launch then fails, and does not go without the flag. */
    AUTO_CLOSE int answer = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    bool started = posix_spawn(&child, path, &actions, NULL,
                               (char *[]){"runsc", RUNSC_NO_DIRECTFS, "--version", NULL},
                               (char *[]){NULL}) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!fd_read_all(answer, VERSION_BYTES, text))
        buf_truncate(text, 0);
    close_descriptor(&answer);
    int status = 0;
    if (started)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return !WIFEXITED(status) || WEXITSTATUS(status) != 2;
}

/* A version is "0.0~20221219.0" or "release-20240729.0". A build from source has no date. */
static bool is_old(struct slice text)
{
    for (uint64_t date; text.len >= DATE_DIGITS; text = slice_after(text, 1))
        if (slice_to_u64(slice_first(text, DATE_DIGITS), &date))
            return date < FIRST_WITHOUT_PRELOAD;
    return false;
}

bool runsc_find(struct runsc *runsc)
{
    /* Only in system directories, which the jail sees and cannot write. */
    static const char *const places[] = {"/usr/local/bin/runsc", "/usr/bin/runsc"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (access(places[i], X_OK) != 0)
            continue;
        AUTO_BUF struct buf version = {0};
        bool has_directfs = ask_version(places[i], &version);
        *runsc =
            (struct runsc){places[i], has_directfs, !has_directfs || is_old(buf_slice(&version))};
        return true;
    }
    return false;
}

#include "sandbox/confine/landlock.h"

#include "base/confine/landlock.h"

#include <fcntl.h>
#include <unistd.h>

int landlock_version(void)
{
    int abi = landlock_abi();
    return abi >= LANDLOCK_ABI_REFER ? abi : 0;
}

bool landlock_scopes_signals(void)
{
    return landlock_abi() >= LANDLOCK_ABI_SCOPES;
}

/* /dev/stdout opens the caller's file afresh: that may not give more than the descriptor has. */
static bool allow_standard_streams(const struct landlock *ruleset)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int mode = fcntl(fd, F_GETFL) & O_ACCMODE;
        uint64_t access =
            (mode == O_WRONLY ? 0 : LANDLOCK_READ) | (mode == O_RDONLY ? 0 : LANDLOCK_WRITE_FILE);
        if (!landlock_allow_fd(ruleset, fd, access))
            return false;
    }
    return true;
}

static bool allow_each(const struct landlock *ruleset, const char *const *paths, uint64_t access)
{
    for (; paths && *paths; paths++)
        if (!landlock_allow(ruleset, *paths, access))
            return false;
    return true;
}

bool landlock_confine(const struct confine_options *options, struct problem *problem)
{
    if (!landlock_version())
        return true;
    CLEANUP(landlock_close) struct landlock ruleset;
    uint64_t everywhere = LANDLOCK_READ | (options->executable ? 0 : LANDLOCK_EXECUTE);
    return (landlock_open(&ruleset) && landlock_allow(&ruleset, "/", everywhere) &&
            landlock_allow(&ruleset, "/dev", LANDLOCK_WRITE_FILE) &&
            landlock_allow(&ruleset, "/proc", LANDLOCK_WRITE_FILE) &&
            allow_standard_streams(&ruleset) &&
            allow_each(&ruleset, options->writable, LANDLOCK_READ_WRITE) &&
            allow_each(&ruleset, options->executable, LANDLOCK_EXECUTE) &&
            landlock_enforce(&ruleset)) ||
           problem_errno(problem, "cannot confine the command with Landlock");
}

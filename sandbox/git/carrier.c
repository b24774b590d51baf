#include "sandbox/git/carrier.h"

#include "base/clock.h"
#include "sandbox/descriptors.h"
#include "sandbox/git/carry.h"
#include "sandbox/git/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A pass changes the directories that are watched, and a change that comes during a pass cannot be
 * told from those. So each change is followed by a few passes. */
enum { PASSES_A_CHANGE = 3, NOT_FINISHED = 125 };

struct progress {
    uint64_t stamp;
    int passes_left;
};

/* Git replaces each file by a rename, which changes the time of its directory. */
static uint64_t stamp_of(int directory, const char *path, int levels)
{
    AUTO_CLOSE int fd = git_open_directory(directory, path);
    AUTO_BUF struct buf names = {0};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return 0;
    uint64_t stamp = (uint64_t)status.st_ctim.tv_sec * 1000000000 + status.st_ctim.tv_nsec;
    if (levels)
        git_list_directory(fd, "", DT_DIR, &names);
    EACH_TEXT (name, &names)
        stamp += stamp_of(fd, name.at, levels - 1);
    return stamp;
}

static uint64_t stamp_of_store(const struct git_store *store)
{
    uint64_t stamp = 0;
    const int sides[] = {store->host, store->private};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        stamp += stamp_of(sides[i], "", 0) + stamp_of(sides[i], "refs", GIT_MAX_DEPTH) +
                 stamp_of(sides[i], "worktrees", 1);
    return stamp;
}

static void carry_if_changed(const struct git_store *store, struct progress *progress)
{
    uint64_t before = stamp_of_store(store);
    if (before != progress->stamp)
        progress->passes_left = PASSES_A_CHANGE;
    if (!progress->passes_left)
        return;
    git_store_carry(store);
    progress->stamp = stamp_of_store(store);
    bool is_quiet = progress->stamp == before && progress->passes_left < PASSES_A_CHANGE;
    progress->passes_left = is_quiet ? 0 : progress->passes_left - 1;
}

static bool is_over_limit(const struct git_kept *kept, uint64_t start_bytes, uint64_t limit_bytes,
                          uint64_t *bytes)
{
    *bytes = 0;
    for (size_t i = 0; i < kept->count; i++) {
        uint64_t more = kept->items[i].live ? 0 : git_measure(kept->items[i].store.private);
        if (more == UINT64_MAX)
            return true;
        *bytes += more;
    }
    return *bytes > start_bytes && *bytes - start_bytes > limit_bytes;
}

/* The supervisor measures this, since the sandbox may have written by the time the carrier runs. */
static uint64_t measure_start(const struct git_guard *guard)
{
    CLEANUP(git_kept_free) struct git_kept kept = {.folder = -1};
    uint64_t bytes = 0;
    if (guard->has_copied && git_kept_open(&kept, guard->changes))
        is_over_limit(&kept, 0, 0, &bytes);
    return bytes;
}

static void follow(struct git_kept *kept, const struct git_guard *guard, int init,
                   uint64_t start_bytes)
{
    AUTO_FREE struct progress *progress = must_calloc(kept->count + 1, sizeof *progress);
    uint64_t bytes;
    int64_t measured_ms = clock_ms();
    kept->carry.pass = GIT_PASS_LIVE;
    while (poll(&(struct pollfd){.fd = init, .events = POLLIN}, 1, GIT_CARRY_EVERY_MS) <= 0) {
        for (size_t i = 0; i < kept->count; i++)
            if (kept->items[i].live && !kept->items[i].is_tree)
                carry_if_changed(&kept->items[i].store, &progress[i]);
        if (clock_ms() - measured_ms < GIT_MEASURE_EVERY_MS)
            continue;
        measured_ms = clock_ms();
        if (is_over_limit(kept, start_bytes, guard->before.limits.disk_bytes, &bytes) &&
            syscall(SYS_pidfd_send_signal, init, SIGKILL, NULL, 0) == 0)
            say("the sandbox's git directory is past the disk limit (--disk), or cannot be "
                "measured, so the sandbox was ended");
    }
}

static enum git_outcome finish(struct git_kept *kept, const struct git_guard *guard)
{
    enum git_outcome outcome = git_kept_carry(kept, true);
    const char *id = guard->before.id;
    if (outcome != GIT_CARRIED)
        say("the sandbox's git data is kept; `yett apply %s` tries again, and `yett rm %s` drops "
            "it",
            id, id);
    git_guard_name_new(guard);
    return outcome;
}

static _Noreturn void run(const struct git_guard *guard, int init, uint64_t start_bytes)
{
    descriptors_close_others(&(int){init}, 1);
    descriptors_drop_input_and_output();
    setsid();
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, "yett-git");
    struct git_kept kept;
    if (!git_kept_open(&kept, guard->changes))
        _exit(NOT_FINISHED);
    follow(&kept, guard, init, start_bytes);
    _exit((int)finish(&kept, guard));
}

bool git_carrier_start(pid_t *carrier, const struct git_guard *guard, pid_t init,
                       struct problem *problem)
{
    if (!guard->has_live && !guard->has_copied)
        return true;
    uint64_t start_bytes = measure_start(guard);
    AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, init, 0);
    pid_t child = process < 0 ? -1 : fork();
    if (child == 0)
        run(guard, process, start_bytes);
    *carrier = GREATER(child, 0);
    return child > 0 || problem_errno(problem, "cannot start the process that carries git's data");
}

enum git_outcome git_carrier_finish(pid_t carrier, const struct git_guard *guard)
{
    int status = -1;
    while (carrier && waitpid(carrier, &status, 0) < 0 && errno == EINTR)
        continue;
    if (carrier && WIFEXITED(status) && WEXITSTATUS(status) <= GIT_FAILED)
        return WEXITSTATUS(status);
    CLEANUP(git_kept_free) struct git_kept kept = {.folder = -1};
    return !guard->changes || git_kept_open(&kept, guard->changes) ? finish(&kept, guard)
                                                                   : GIT_FAILED;
}

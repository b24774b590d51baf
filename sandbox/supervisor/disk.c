/* Enforces --disk on what a sandbox writes to a disk of the host. A child process measures, since
 * that can take long, and needs rights over the sandbox's files. */
#include "base/clock.h"
#include "guest/vm/wire.h"
#include "sandbox/descriptors.h"
#include "sandbox/limits/disk_usage.h"
#include "sandbox/scan.h"
#include "sandbox/supervisor/state.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DISK_CHECK_MS = 1000,
    DISK_REST_FACTOR = 4, /* A slow check is followed by a pause so many times as long, */
    DISK_LONGEST_REST_MS = 10 * 1000, /* up to this. */
};

static _Noreturn void measure(struct supervisor *s, int result)
{
    int trees[] = {s->plan.upper.path ? s->plan.upper.changes : -1, s->jail.changes};
    int kept[] = {result, s->jail.proc, trees[0], trees[1]};
    descriptors_close_others(kept, COUNT_OF(kept));
    /* A VM cannot reach the place where its memory is saved. */
    const char *except[] = {s->plan.runtime->save ? VM_SAVED_NAME : NULL, NULL};
    uint64_t bytes = 0;
    disk_usage_add_unlinked(s->jail.proc, &bytes);
    for (size_t i = 0; i < COUNT_OF(trees); i++)
        if (trees[i] >= 0 && !disk_usage_add_tree(trees[i], except[i], &bytes))
            _exit(EXIT_FAILURE);
    _exit(write(result, &bytes, sizeof bytes) != sizeof bytes);
}

static void end_check(struct disk_watch *disk)
{
    if (!disk->process)
        return;
    watch_want(&disk->watch, 0);
    close(disk->result);
    kill(disk->process, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(disk->process, NULL, 0));
    disk->process = 0;
}

static void on_measured(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct disk_watch *disk = &s->disk;
    uint64_t bytes;
    bool measured = read(disk->result, &bytes, sizeof bytes) == sizeof bytes;
    end_check(disk);
    if (measured && bytes <= s->plan.limits.disk_bytes) {
        disk->bytes = bytes;
        int64_t rest_ms = (clock_ms() - disk->began_ms) * DISK_REST_FACTOR;
        rest_ms = LESSER(rest_ms, (int64_t)DISK_LONGEST_REST_MS);
        timer_start(&disk->timer, GREATER(rest_ms, (int64_t)DISK_CHECK_MS));
        return;
    }
    struct problem why;
    if (measured)
        problem_set(&why, "the sandbox wrote more than its limit of %g MiB; raise it with --disk",
                    (double)s->plan.limits.disk_bytes / MIB);
    else
        problem_set(&why,
                    "the sandbox's files cannot be measured for --disk; directories may be nested "
                    "%d deep at most",
                    SCAN_MAX_DEPTH - 1);
    supervisor_end(s, CAUSE_DISK, STATUS_SIGNAL_BASE + SIGKILL, why.text);
}

static void on_check(void *owner)
{
    struct supervisor *s = owner;
    struct disk_watch *disk = &s->disk;
    int ends[2];
    /* What fails for want of processes or descriptors is tried again. */
    if (s->jail.proc >= 0 && pipe2(ends, O_CLOEXEC) == 0) {
        pid_t process = user_fork_for_files(s->jail.user_namespace);
        if (process == 0)
            measure(s, ends[1]);
        close(ends[1]);
        if (process > 0) {
            disk->process = process;
            disk->result = ends[0];
            disk->began_ms = clock_ms();
            supervisor_watch(s, &disk->watch, disk->result, on_measured);
            return;
        }
        close(ends[0]);
    }
    timer_start(&disk->timer, DISK_CHECK_MS);
}

void disk_watch_start(struct supervisor *s)
{
    timer_init(&s->disk.timer, s->loop, on_check, s);
    timer_start(&s->disk.timer, DISK_CHECK_MS);
}

void disk_watch_stop(struct disk_watch *disk)
{
    timer_stop(&disk->timer);
    end_check(disk);
}

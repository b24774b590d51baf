#include "sandbox/limits/freezer.h"

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/descriptors.h"
#include "sandbox/sysfile.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_US = 200, PROCESS_LIST_BYTES = 8 * MIB, PID_BYTES = 32 };

/* Repeats `step` until it returns true, or the time is up. */
static bool repeat_until_done(struct freezer *freezer, bool (*step)(struct freezer *))
{
    int64_t deadline = clock_ms() + FREEZER_WAIT_MS;
    while (!step(freezer)) {
        if (clock_ms() > deadline)
            return false;
        usleep(POLL_US);
    }
    return true;
}

static bool v2_is_frozen(struct freezer *freezer)
{
    char room[SYSFILE_BYTES];
    int directory = cgroup_any_directory(freezer->cgroup);
    return sysfile_value(sysfile_read(directory, "cgroup.events", room), "frozen");
}

/* Returns how many were in `from`. A process that has just exited cannot be moved, and need not. */
static size_t v1_move_all(int from, int to)
{
    AUTO_CLOSE int list = openat(from, "cgroup.procs", O_RDONLY | O_CLOEXEC);
    AUTO_BUF struct buf text = {0};
    size_t count = 0;
    if (list < 0 || !fd_read_all(list, PROCESS_LIST_BYTES, &text))
        return 0;
    for (struct slice rest = buf_slice(&text), pid; (pid = sysfile_take_word(&rest)).len; count++)
        if (to >= 0)
            sysfile_write(to, "cgroup.procs", "%.*s", SLICE_ARG(pid));
    return count;
}

static bool v1_freeze_step(struct freezer *freezer)
{
    char room[SYSFILE_BYTES];
    AUTO_CLOSE int frozen = open(freezer->v1_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int jail = cgroup_any_directory(freezer->cgroup);
    if (sysfile_has_word(sysfile_read(frozen, "freezer.state", room), "FROZEN") &&
        v1_move_all(frozen, -1) >= v1_move_all(jail, -1))
        return true;
    v1_move_all(jail, frozen);
    return false;
}

static bool v1_remove_step(struct freezer *freezer)
{
    AUTO_CLOSE int frozen = open(freezer->v1_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int parent = openat(frozen, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    v1_move_all(frozen, parent);
    return rmdir(freezer->v1_path) == 0 || errno != EBUSY;
}

/* Under v1 even SIGKILL waits for the thaw, so a supervisor that is killed would leave its jail
 * frozen for ever. So the thaw is the work of a process that does it when its pipe closes. */
static bool v1_start_thawer(struct freezer *freezer)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    freezer->v1_thawer = fork();
    if (freezer->v1_thawer == 0) {
        descriptors_close_others(&ends[0], 1);
        close_range(STDIN_FILENO, STDERR_FILENO, 0);
        setsid();
        while (read(ends[0], &(char){0}, 1) < 0 && errno == EINTR)
            continue;
        AUTO_FREE char *state = path_join(freezer->v1_path, "freezer.state");
        sysfile_write(AT_FDCWD, state, "THAWED");
        repeat_until_done(freezer, v1_remove_step);
        _exit(0);
    }
    close(ends[0]);
    freezer->v1_pipe = ends[1];
    if (freezer->v1_thawer < 0)
        close(ends[1]);
    return freezer->v1_thawer > 0;
}

/* The cgroup is made only now, so that a launch does not pay for it. */
static bool v1_begin(struct freezer *freezer)
{
    AUTO_FREE char *parent = cgroup_place_v1_freezer();
    if (!parent)
        return false;
    freezer->v1_path = path_join(parent, freezer->cgroup->name);
    AUTO_FREE char *state = path_join(freezer->v1_path, "freezer.state");
    if (mkdir(freezer->v1_path, 0755) == 0 && sysfile_write(AT_FDCWD, state, "FROZEN") &&
        v1_start_thawer(freezer))
        return true;
    rmdir(freezer->v1_path);
    free(freezer->v1_path);
    return false;
}

static bool send_signal(int proc, pid_t pid, int signal)
{
    char name[PID_BYTES];
    snprintf(name, sizeof name, "%d", pid);
    AUTO_CLOSE int process = openat(proc, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return pidfd_send_signal(process, signal, NULL, 0) == 0;
}

static DIR *open_numbers(int proc, const char *path)
{
    int fd = openat(proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : must_have(fdopendir(fd));
}

static pid_t next_number(DIR *directory)
{
    uint64_t number;
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (slice_to_u64(slice_of(entry->d_name), &number))
            return (pid_t)number;
    return 0;
}

/* A parent in vfork waits in state D for a child that is stopped, so D counts once it has had the
 * signal. */
static bool has_running_thread(int proc, pid_t pid, bool signalled)
{
    char path[PATH_MAX], room[SYSFILE_BYTES];
    snprintf(path, sizeof path, "%d/task", pid);
    DIR *threads = open_numbers(proc, path);
    bool running = false;
    for (pid_t thread; !running && (thread = next_number(threads));) {
        snprintf(path, sizeof path, "%d/stat", thread);
        sysfile_read(dirfd(threads), path, room);
        struct slice rest = slice_after(slice_of(strrchr(room, ')')), 1);
        struct slice state = sysfile_take_word(&rest);
        running = state.len && !strchr(signalled ? "TtZXD" : "TZX", state.at[0]);
    }
    if (threads)
        closedir(threads);
    return running;
}

static bool was_signalled(const struct freezer *freezer, pid_t pid)
{
    const pid_t *pids = (const pid_t *)freezer->stopped.block;
    for (size_t i = 0; i < freezer->stopped.len / sizeof pid; i++)
        if (pids[i] == pid)
            return true;
    return false;
}

/* In the order of their ids, so that a shell usually stops before it can see its job stop. One that
 * was stopped already is left out, and so stays stopped. */
static bool signal_step(struct freezer *freezer)
{
    DIR *processes = open_numbers(freezer->proc, ".");
    bool all_stopped = processes != NULL;
    for (pid_t pid; (pid = next_number(processes));) {
        bool signalled = was_signalled(freezer, pid);
        if (!has_running_thread(freezer->proc, pid, signalled))
            continue;
        all_stopped = false;
        if (send_signal(freezer->proc, pid, SIGSTOP) && !signalled)
            buf_add(&freezer->stopped, (struct slice){(char *)&pid, sizeof pid});
    }
    if (processes)
        closedir(processes);
    return all_stopped;
}

bool freezer_pause(struct freezer *freezer, struct problem *problem)
{
    int directory = cgroup_any_directory(freezer->cgroup), version = freezer->cgroup->place.version;
    bool (*step)(struct freezer *) = signal_step;
    freezer->method = FREEZER_SIGNALS;
    if (directory >= 0 && version == 2 && sysfile_write(directory, "cgroup.freeze", "1")) {
        freezer->method = FREEZER_V2;
        step = v2_is_frozen;
    } else if (directory >= 0 && version == 1 && v1_begin(freezer)) {
        freezer->method = FREEZER_V1;
        step = v1_freeze_step;
    }
    if (repeat_until_done(freezer, step))
        return true;
    freezer_resume(freezer);
    return problem_set(problem, "some process did not stop within %d s, so all go on; try again",
                       FREEZER_WAIT_MS / 1000);
}

void freezer_resume(struct freezer *freezer)
{
    const pid_t *pids = (const pid_t *)freezer->stopped.block;
    switch (freezer->method) {
    case FREEZER_V2:
        sysfile_write(cgroup_any_directory(freezer->cgroup), "cgroup.freeze", "0");
        break;
    case FREEZER_V1:
        close(freezer->v1_pipe);
        waitpid(freezer->v1_thawer, NULL, 0);
        free(freezer->v1_path);
        break;
    case FREEZER_SIGNALS:
        for (size_t i = freezer->stopped.len / sizeof *pids; i-- > 0;)
            send_signal(freezer->proc, pids[i], SIGCONT);
        buf_free(&freezer->stopped);
        break;
    case FREEZER_RUNNING:
        break;
    }
    freezer->method = FREEZER_RUNNING;
}

/* A secret that a program prints. It runs with no shell, in the policy's folder, in a process
 * group of its own. Its standard error is dropped, since it may hold the secret. */
#include "secrets/backends/backends.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Its end is polled for, so that the store needs no claim on SIGCHLD. */
enum { POLL_FIRST_MS = 1, POLL_LONGEST_MS = 50, READ_BYTES = 4 * KIB };

struct child {
    struct job *job;
    pid_t pid; /* 0 once it is reaped. */
    int output;
    struct buf text;
    struct watch watch;
    struct timer poll;
    int64_t poll_ms;
    const char *name;
    output_handler *on_output;
};

static void stop_reading(struct child *child)
{
    if (child->output >= 0)
        watch_want(&child->watch, 0);
    close_descriptor(&child->output);
}

static void child_stop(struct job *job)
{
    struct child *child = job->state;
    stop_reading(child);
    timer_stop(&child->poll);
    buf_free(&child->text);
    if (child->pid > 0) {
        kill(-child->pid, SIGKILL);
        kill(child->pid, SIGKILL);
        while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
}

/* False if that ended the job. */
static bool read_output(struct child *child)
{
    while (child->output >= 0) {
        char *room = buf_reserve(&child->text, READ_BYTES);
        ssize_t got = room ? read(child->output, room, READ_BYTES) : 0;
        if (got < 0 && errno == EAGAIN)
            break;
        if (got > 0)
            buf_commit(&child->text, (size_t)got);
        else if (got == 0 || errno != EINTR)
            stop_reading(child);
        if (child->text.failed || child->text.len > SECRET_VALUE_BYTES + SLICE("\r\n").len) {
            child_stop(child->job);
            job_fail(child->job, JOB_FAILED, "the output of %s is too large: over %d bytes",
                     child->name, SECRET_VALUE_BYTES);
            return false;
        }
    }
    return true;
}

static void on_readable(void *owner, short ready UNUSED)
{
    struct child *child = owner;
    if (read_output(child) && child->output < 0) {
        child->poll_ms = POLL_FIRST_MS;
        timer_start(&child->poll, 0);
    }
}

static void conclude(struct child *child, int status)
{
    struct job *job = child->job;
    const char *program = child->name;
    child->pid = 0;
    if (!read_output(child))
        return;
    struct slice output = without_final_newline(job_keep(job, &child->text));
    child_stop(job);
    job->cancel = NULL;
    if (WIFSIGNALED(status))
        job_fail(job, JOB_FAILED, "%s was ended by signal %d", program, WTERMSIG(status));
    else if (WEXITSTATUS(status) != 0)
        job_fail(job, JOB_FAILED, "%s exited with status %d; run it by hand to see why", program,
                 WEXITSTATUS(status));
    else
        child->on_output(job, output);
}

static void on_poll(void *owner)
{
    struct child *child = owner;
    struct job *job = child->job;
    int status;
    if (waitpid(child->pid, &status, WNOHANG) == child->pid) {
        conclude(child, status);
    } else if (clock_ms() - job->started_ms >= job->timeout_ms) {
        child_stop(job);
        job_fail(job, JOB_UNAVAILABLE, "%s timed out after %.3g s; raise 'timeout' if it is slow",
                 child->name, (double)job->timeout_ms / 1000);
    } else {
        timer_start(&child->poll, child->poll_ms);
        child->poll_ms = LESSER(2 * child->poll_ms, POLL_LONGEST_MS);
    }
}

/* Returns an error number. */
static int spawn(const char *directory, char **arguments, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int error = ENOMEM;
    if (!posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) &&
        !posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) &&
        !posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) &&
        !posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1) &&
        !posix_spawn_file_actions_addchdir_np(&actions, directory))
        error = posix_spawnp(pid, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

void job_run_command(struct job *job, const char *name, char **arguments, output_handler *on_output)
{
    struct child *child = job->state = ARENA_NEW(&job->arena, struct child, 1);
    int ends[2];
    if (job->arena.failed || pipe2(ends, O_CLOEXEC) != 0) {
        job_fail(job, JOB_UNAVAILABLE, "cannot run %s: %s", name, strerror(errno));
        return;
    }
    *child = (struct child){job,
                            0,
                            ends[0],
                            {.sensitive = true},
                            .poll_ms = POLL_LONGEST_MS,
                            .name = name,
                            .on_output = on_output};
    watch_init(&child->watch, job->loop, child->output, on_readable, child);
    timer_init(&child->poll, job->loop, on_poll, child);

    const char *directory = job->source->directory ? job->source->directory : "/";
    int error = spawn(directory, arguments, ends[1], &child->pid);
    close(ends[1]);
    if (!error &&
        (fcntl(child->output, F_SETFL, O_NONBLOCK) || !watch_want(&child->watch, EV_READ)))
        error = errno;
    if (error) {
        child_stop(job);
        job_fail(job, JOB_FAILED, "cannot run %s: %s", name, strerror(error));
        return;
    }
    job->cancel = child_stop;
    timer_start(&child->poll, child->poll_ms);
}

static void take_output(struct job *job, struct slice output)
{
    value_set_text(job->value, output);
    job_succeed_static(job, REMOTE_REFRESH_MS);
}

void command_fetch(struct job *job)
{
    const struct secret_source *source = job->source;
    char **arguments = ARENA_NEW(&job->arena, char *, source->word_count + 1);
    for (size_t i = 0; arguments && i < source->word_count; i++)
        arguments[i] = (char *)source->words[i].at;
    job_run_command(job, source->subject, arguments, take_output);
}

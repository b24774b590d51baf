#include "guest/init/child.h"

#include "guest/init/files.h"
#include "guest/init/terminal.h"
#include "guest/init/user.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STANDARD_STREAMS = 3, REPORT_FILENO = 3 };

struct child {
    const struct guest_request *request, *defaults;
    enum guest_stdio stdio;
    int streams[STANDARD_STREAMS]; /* -1 where it is the one before. */
    int report;
    int signals; /* See guest/init/terminal.h. */
    struct report failure;
};

static bool open_pipe(int *own, int *child, bool child_reads)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *child = ends[!child_reads];
    *own = ends[child_reads];
    return fcntl(*own, F_SETFL, O_NONBLOCK) == 0;
}

static bool open_pipes(struct stream *stream, struct child *child)
{
    uint64_t flags = child->request->flags;
    if (flags & GUEST_NO_INPUT) {
        child->streams[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (child->streams[STDIN_FILENO] < 0)
            return false;
    } else if (!open_pipe(&stream->fds[FD_INPUT], &child->streams[STDIN_FILENO], true)) {
        return false;
    }
    return open_pipe(&stream->fds[FD_OUTPUT], &child->streams[STDOUT_FILENO], false) &&
           ((flags & GUEST_MERGE_ERRORS) || stream->kind == STREAM_FILES ||
            open_pipe(&stream->fds[FD_ERRORS], &child->streams[STDERR_FILENO], false));
}

/* A file operation makes no exec, and must not keep the host's pipe or another stream's pipe open.
 */
static void close_others(const struct stream *stream, struct link *streams)
{
    if (close_range(REPORT_FILENO + 1, ~0U, 0) == 0)
        return;
    int highest = GREATER(stream->host->read_fd, stream->host->write_fd);
    LIST_EACH (link, streams)
        for (size_t i = 0; i < STREAM_FDS; i++)
            highest = GREATER(highest, CONTAINER_OF(link, struct stream, in_list)->fds[i]);
    /* The child's own ends were opened along with the newest stream's. */
    for (int fd = REPORT_FILENO + 1; fd <= highest + STANDARD_STREAMS + 1; fd++)
        close(fd);
}

static bool take_streams(struct child *child)
{
    if (child->stdio == GUEST_INHERIT)
        return (child->request->flags & GUEST_KEEP_GROUP) || setpgid(0, 0) == 0;
    for (int fd = 0; fd < STANDARD_STREAMS; fd++)
        if (dup2(child->streams[fd] >= 0 ? child->streams[fd] : fd - 1, fd) < 0)
            return false;
    return setsid() >= 0 &&
           (child->stdio != GUEST_TERMINAL || ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0);
}

/* Forks twice, so that the helper is the guest's child and the command never waits for it. */
static bool start_terminal_helper(const struct child *child, const struct stream *stream,
                                  struct link *streams)
{
    if (child->signals < 0)
        return true;
    pid_t between = fork();
    if (between == 0) {
        pid_t helper = fork();
        if (helper != 0)
            _exit(helper < 0);
        dup2(child->signals, REPORT_FILENO);
        close_others(stream, streams);
        terminal_serve_signals(REPORT_FILENO);
    }
    int status;
    errno = EAGAIN;
    return between > 0 && waitpid(between, &status, 0) == between && status == 0;
}

static bool lower_limits(const struct child_context *context, struct problem *problem)
{
    const struct guest_request *defaults = &context->defaults;
    return (setrlimit(RLIMIT_NOFILE, &context->open_files) == 0 && lower_limit(RLIMIT_CORE, 0) &&
            (!defaults->max_processes || lower_limit(RLIMIT_NPROC, defaults->max_processes)) &&
            (!defaults->cpu_seconds || lower_limit(RLIMIT_CPU, defaults->cpu_seconds))) ||
           problem_errno(problem, "cannot set the command's limits");
}

/* Opening /dev/stdout checks the owner of the pipe or terminal behind it. */
static bool give_streams(const struct child *child, const struct user *user)
{
    if (child->stdio == GUEST_INHERIT || user->uid == geteuid())
        return true;
    bool given = true;
    for (int fd = child->request->flags & GUEST_NO_INPUT ? 1 : 0; fd < STANDARD_STREAMS; fd++)
        given = fchown(fd, user->uid, (gid_t)-1) == 0 && given;
    return given;
}

static bool enter(const char *directory, const struct user *user, struct problem *problem)
{
    if (!directory)
        return true;
    AUTO_BUF struct buf path = {0};
    bool from_home = directory[0] == '~' && (directory[1] == '/' || !directory[1]);
    buf_printf(&path, "%s%s", from_home ? user->home : "", directory + from_home);
    return chdir(buf_text(&path)) == 0 ||
           problem_errno(problem, "cannot enter %s", buf_text(&path));
}

static bool add_variables(struct slice list)
{
    for (const char *entry; (entry = guest_list_take(&list));)
        if (putenv((char *)entry) != 0)
            return false;
    return true;
}

static bool add_user_variables(const struct user *user, bool replace)
{
    if (replace && !user->name && (unsetenv("USER") != 0 || unsetenv("LOGNAME") != 0))
        return false;
    return setenv("HOME", user->home, replace) == 0 &&
           (!user->name || (setenv("USER", user->name, replace) == 0 &&
                            setenv("LOGNAME", user->name, replace) == 0));
}

static bool take_identity(struct child *child, struct problem *problem)
{
    const struct guest_request *request = child->request, *defaults = child->defaults;
    const char *name = request->user ? request->user : defaults->user;
    const char *directory = request->directory;
    bool is_relative = !directory || (directory[0] != '/' && directory[0] != '~');
    const char *base = is_relative ? defaults->directory : NULL;
    bool needs_home = (directory && directory[0] == '~') || (base && base[0] == '~');
    struct user user = {.home = "/"};
    if ((name || needs_home) && !user_find(name, &user, problem))
        return false;
    if (name) {
        /* If this fails the streams still work, and only cannot be opened again by name. */
        give_streams(child, &user);
        bool any_file = (request->flags & GUEST_ANY_FILE) && request->operation != GUEST_SPAWN;
        if (!user_become(&user, any_file, problem))
            return false;
    }
    if (!enter(base, &user, problem) || !enter(directory, &user, problem))
        return false;
    return (add_variables(defaults->environment) &&
            (!name || add_user_variables(&user, request->user != NULL)) &&
            add_variables(request->environment)) ||
           problem_errno(problem, "cannot set the command's variables");
}

static void restore_signals(const struct child *child)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    for (int number = 1; number <= GUEST_MAX_SIGNAL; number++) {
        if (child->request->blocked_signals >> (number - 1) & 1)
            sigaddset(&blocked, number);
        if (child->stdio != GUEST_INHERIT && number <= SIGSYS)
            signal(number, SIG_DFL);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

/* Returns only if it fails. */
static void execute(struct child *child)
{
    size_t count = 0;
    for (struct slice rest = child->request->arguments; guest_list_take(&rest);)
        count++;
    char **arguments = must_calloc(count + 1, sizeof *arguments);
    struct slice rest = child->request->arguments;
    for (size_t i = 0; i < count; i++)
        arguments[i] = (char *)guest_list_take(&rest);
    const char *program = child->request->arguments.at;
    if (child->request->flags & GUEST_TRACED)
        prctl(PR_SET_DUMPABLE, 1);
    restore_signals(child);
    execvp(program, arguments);
    child->failure.status = errno == ENOENT ? GUEST_STATUS_NOT_FOUND : GUEST_STATUS_CANNOT_RUN;
    problem_errno(&child->failure.problem, "cannot run %s", program);
    free(arguments);
}

static _Noreturn void run(struct child *child, const struct stream *stream,
                          const struct child_context *context)
{
    struct problem *problem = &child->failure.problem;
    if (!take_streams(child) || !start_terminal_helper(child, stream, context->streams) ||
        dup3(child->report, REPORT_FILENO, O_CLOEXEC) < 0) {
        problem_errno(problem, "cannot give the command its streams");
    } else {
        child->report = REPORT_FILENO;
        close_others(stream, context->streams);
        if (lower_limits(context, problem) && take_identity(child, problem)) {
            if (stream->kind == STREAM_COMMAND)
                execute(child);
            else if (files_serve(child->request, problem))
                _exit(0);
        }
    }
    child->failure.error = errno ? errno : EIO;
    UNUSED ssize_t put = write(child->report, &child->failure, sizeof child->failure);
    _exit(child->failure.status);
}

bool child_start(struct stream *stream, const struct guest_request *request,
                 const struct child_context *context, struct problem *problem)
{
    struct child child = {
        .request = request,
        .defaults = &context->defaults,
        .stdio = stream->kind == STREAM_COMMAND ? (enum guest_stdio)request->stdio : GUEST_PIPES,
        .streams = {-1, -1, -1},
        .report = -1,
        .signals = -1,
        .failure.status = GUEST_STATUS_FAILED,
    };
    bool opened = (child.stdio != GUEST_PIPES || open_pipes(stream, &child)) &&
                  (child.stdio != GUEST_TERMINAL ||
                   terminal_open(stream, request, &child.streams[STDIN_FILENO], &child.signals)) &&
                  open_pipe(&stream->fds[FD_REPORT], &child.report, false);
    pid_t pid = opened ? fork() : -1;
    if (pid == 0)
        run(&child, stream, context);
    for (size_t i = 0; i < STANDARD_STREAMS; i++)
        close_descriptor(&child.streams[i]);
    close_descriptor(&child.report);
    close_descriptor(&child.signals);
    if (pid < 0 && !opened)
        return problem_errno(problem, "cannot open %s in the sandbox",
                             child.stdio == GUEST_TERMINAL ? "a terminal" : "a pipe");
    if (pid < 0)
        return problem_errno(problem, "cannot start a process%s",
                             errno == EAGAIN ? " (the sandbox may be at its --pids limit)" : "");
    stream->pid = pid;
    stream->outlives_host = request->flags & GUEST_OUTLIVE;
    if (request->label && stream->kind == STREAM_COMMAND)
        stream->label = must_have(strdup(request->label));
    if (stream->fds[FD_INPUT] < 0)
        stream->input = INPUT_BROKEN;
    return true;
}

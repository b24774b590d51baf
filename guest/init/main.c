/* The guest: PID 1 of a sandbox, which serves guest/protocol.h.
 *
 * It has one thread, which waits only in poll, and it blocks every signal. The kernel keeps SIGKILL
 * and SIGSTOP from a namespace's first process, unless they come from outside. */
#include "base/clock.h"
#include "guest/init/child.h"
#include "guest/init/user.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { IDLE_MS = 1000 }; /* After so long without work, buffers go back to the kernel. */
enum { POLL_READ, POLL_WRITE, POLL_CHILDREN, POLL_RESTORES, OWN_POLLS };

enum phase {
    PHASE_SERVING,
    PHASE_DRAINING, /* SHUTDOWN has killed every process. Streams deliver until `deadline_ms`. */
    PHASE_LEAVING,  /* SHUTDOWN has its END. The host's pipe is flushed until `deadline_ms`. */
};

struct init {
    enum phase phase;
    struct host_pipe host;
    int children; /* A signalfd. */
    int restores; /* A socket to a microVM's agent, or -1. Each byte is a restore, and is answered.
                   */
    struct link streams;
    struct child_context context;
    char *setup;         /* The bytes that the defaults point into. */
    bool has_stdio;      /* Descriptors 0 to 2 are still there to inherit. */
    bool is_idle;        /* Memory has been released since the last work. */
    int64_t deadline_ms; /* 0 for none. */
    uint32_t shutdown_id;
    struct buf polls;
};

static struct stream *stream_of(struct link *link)
{
    return CONTAINER_OF(link, struct stream, in_list);
}

static struct stream *find_stream(struct init *init, uint32_t id)
{
    LIST_EACH (link, &init->streams)
        if (stream_of(link)->id == id && stream_of(link)->phase != STREAM_DISCARDING)
            return stream_of(link);
    return NULL;
}

static size_t count_open_streams(struct init *init)
{
    size_t count = 0;
    LIST_EACH (link, &init->streams)
        count += stream_of(link)->phase != STREAM_DISCARDING;
    return count;
}

static bool reap_one(struct init *init, int options)
{
    int status;
    struct rusage used = {0};
    pid_t pid = wait4(-1, &status, options | __WALL, &used);
    if (pid <= 0)
        return false;
    LIST_EACH (link, &init->streams)
        if (stream_of(link)->pid == pid)
            stream_take_status(stream_of(link), status, &used);
    return true;
}

static void reap(struct init *init)
{
    struct signalfd_siginfo ignored;
    UNUSED ssize_t got = read(init->children, &ignored, sizeof ignored);
    while (reap_one(init, WNOHANG | WUNTRACED))
        continue;
}

/* Again after each wait, in case a kernel lets a fork slip past the signal. */
static void kill_everything(struct init *init)
{
    do {
        while (reap_one(init, WNOHANG))
            continue;
        kill(-1, SIGKILL);
    } while (reap_one(init, 0));
}

/* Whoever reads the command's output then sees its end as soon as the command closes it. The
 * numbers stay taken, so that no pipe of a later child gets one of them. */
static void give_up_stdio(struct init *init)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup3(init->children, fd, O_CLOEXEC);
    init->has_stdio = false;
}

static void set_up(struct init *init, const struct guest_frame *frame)
{
    free_wiped(init->setup);
    init->setup = must_have(slice_duplicate(frame->payload));
    struct guest_request *defaults = &init->context.defaults;
    bool parsed = guest_request_parse((struct slice){init->setup, frame->payload.len}, defaults);
    INVARIANT(parsed);
    int64_t timeout_ms = (int64_t)LESSER(defaults->timeout_ms, INT64_MAX / 2);
    init->deadline_ms = timeout_ms ? clock_ms() + timeout_ms : 0;
    host_pipe_end(&init->host, frame->stream, (struct guest_result){0});
}

static void begin_shutdown(struct init *init, uint32_t id)
{
    kill_everything(init);
    init->phase = PHASE_DRAINING;
    init->shutdown_id = id;
    init->deadline_ms = clock_ms() + GUEST_DRAIN_MS;
    LIST_EACH (link, &init->streams)
        stream_drop_input(stream_of(link));
}

static void end_shutdown(struct init *init)
{
    LIST_EACH (link, &init->streams)
        if (stream_of(link)->phase != STREAM_DISCARDING)
            stream_cancel(stream_of(link));
    struct rusage used = {0};
    struct guest_result result = {0};
    getrusage(RUSAGE_CHILDREN, &used);
    result_add_usage(&result, &used);
    host_pipe_end(&init->host, init->shutdown_id, result);
    init->phase = PHASE_LEAVING;
    init->deadline_ms = clock_ms() + GUEST_DRAIN_MS;
}

static void open_stream(struct init *init, uint32_t id, const struct guest_request *request)
{
    enum stream_kind kind = request->operation == GUEST_SPAWN     ? STREAM_COMMAND
                            : request->operation == GUEST_CONNECT ? STREAM_PORT
                                                                  : STREAM_FILES;
    bool inherits = kind == STREAM_COMMAND && request->stdio == GUEST_INHERIT;
    if (inherits && !init->has_stdio) {
        host_pipe_fail(&init->host, id, EBADF,
                       "the sandbox has no standard streams left to hand on");
        return;
    }
    struct stream *stream = stream_new(&init->host, id, kind);
    struct problem problem;
    list_append(&init->streams, &stream->in_list);
    stream->port = (uint16_t)request->port;
    if (kind != STREAM_PORT && !child_start(stream, request, &init->context, &problem)) {
        host_pipe_fail(&init->host, id, errno, problem.text);
        stream_free(stream);
    } else if (inherits) {
        give_up_stdio(init);
    }
}

static void adopt(struct init *init, uint32_t id)
{
    LIST_EACH (link, &init->streams)
        if (stream_adopt(stream_of(link), id))
            return;
    host_pipe_fail(&init->host, id, ESRCH, "no process waits to be adopted");
}

static void take_request(struct init *init, const struct guest_frame *frame)
{
    struct host_pipe *host = &init->host;
    struct guest_request request;
    uint32_t id = frame->stream;
    if (find_stream(init, id))
        _exit(GUEST_STATUS_FAILED);
    if (!guest_request_parse(frame->payload, &request))
        host_pipe_fail(host, id, EINVAL,
                       "the request is malformed, or from another version of yett");
    else if (init->phase != PHASE_SERVING)
        host_pipe_fail(host, id, ESHUTDOWN, "the sandbox is ending");
    else if (request.operation == GUEST_PING && request.version != GUEST_VERSION)
        host_pipe_fail(host, id, EPROTO, "another version of yett started it");
    else if (request.operation == GUEST_PING)
        host_pipe_end(host, id, (struct guest_result){0});
    else if (request.operation == GUEST_SHUTDOWN)
        begin_shutdown(init, id);
    else if (host->timed_out)
        host_pipe_fail(host, id, ETIMEDOUT, "the sandbox has timed out");
    else if (request.operation == GUEST_SETUP)
        set_up(init, frame);
    else if (count_open_streams(init) >= GUEST_MAX_STREAMS)
        host_pipe_fail(host, id, EMFILE, "the sandbox has too many requests open");
    else if (request.operation == GUEST_ADOPT)
        adopt(init, id);
    else
        open_stream(init, id, &request);
}

static void take_frames(struct init *init)
{
    host_pipe_read(&init->host);
    struct slice rest = buf_slice(&init->host.in);
    struct guest_frame frame;
    enum guest_parse parse;
    while ((parse = guest_frame_take(&rest, GUEST_FROM_HOST, &frame)) == GUEST_PARSED) {
        struct stream *stream;
        if (frame.type == GUEST_OPEN)
            take_request(init, &frame);
        else if ((stream = find_stream(init, frame.stream)))
            stream_take_frame(stream, &frame);
    }
    if (parse == GUEST_INVALID)
        _exit(GUEST_STATUS_FAILED);
    buf_drop(&init->host.in, init->host.in.len - rest.len);
}

/* The result is valid until the next call. */
static const struct pollfd *wait_for_work(struct init *init)
{
    size_t most = OWN_POLLS, count = OWN_POLLS;
    LIST_EACH (link, &init->streams)
        most += STREAM_FDS;
    struct pollfd *polls = must_have(buf_reserve(&init->polls, most * sizeof *polls));
    polls[POLL_READ] = (struct pollfd){init->host.read_fd, POLLIN};
    polls[POLL_WRITE] = (struct pollfd){init->host.out.len ? init->host.write_fd : -1, POLLOUT};
    polls[POLL_RESTORES] = (struct pollfd){init->restores, POLLIN};
    polls[POLL_CHILDREN] = (struct pollfd){init->children, POLLIN};
    int64_t wait_ms = init->is_idle ? INT_MAX : IDLE_MS;
    if (init->deadline_ms) {
        int64_t left_ms = init->deadline_ms - clock_ms();
        wait_ms = LESSER(wait_ms, GREATER(left_ms, 0));
    }
    LIST_EACH (link, &init->streams)
        if (stream_prepare(stream_of(link), polls, &count))
            wait_ms = 0;
    int ready = poll(polls, count, (int)wait_ms);
    if (ready < 0 && errno != EINTR)
        _exit(GUEST_STATUS_FAILED);
    init->is_idle = ready == 0 && wait_ms >= IDLE_MS;
    if (init->is_idle)
        host_pipe_release_memory(&init->host);
    return polls;
}

/* The VM has been restored from a snapshot. Its commands go on, and nothing else does. */
static void forget_host(struct init *init)
{
    struct host_pipe *host = &init->host;
    char bytes[4 * KIB];
    LIST_EACH (each, &init->streams) {
        struct stream *stream = stream_of(each);
        stream->outlives_host |= stream->kind == STREAM_COMMAND && !stream->on_terminal;
        if (stream->phase != STREAM_DISCARDING)
            stream_cancel(stream);
    }
    while (read(host->read_fd, bytes, sizeof bytes) > 0)
        continue;
    buf_free(&host->in);
    buf_free(&host->out);
    if (read(init->restores, bytes, 1) != 1 || write(init->restores, bytes, 1) != 1)
        _exit(GUEST_STATUS_FAILED);
}

static void turn(struct init *init)
{
    const struct pollfd *polls = wait_for_work(init);
    if (polls[POLL_RESTORES].revents) {
        forget_host(init);
        return;
    }
    bool is_late = init->deadline_ms && clock_ms() >= init->deadline_ms;
    if (is_late && init->phase == PHASE_SERVING) {
        init->host.timed_out = true;
        init->deadline_ms = 0;
        is_late = false;
        kill_everything(init);
    }
    if (polls[POLL_READ].revents)
        take_frames(init);
    if (polls[POLL_CHILDREN].revents)
        reap(init);
    LIST_EACH (link, &init->streams) {
        stream_advance(stream_of(link));
        if (stream_is_spent(stream_of(link)))
            stream_free(stream_of(link));
    }
    if (is_late && init->phase == PHASE_LEAVING)
        _exit(GUEST_STATUS_FAILED);
    if (init->phase == PHASE_DRAINING && (is_late || !count_open_streams(init)))
        end_shutdown(init);
    host_pipe_flush(&init->host);
}

static int parse_descriptor(const char *text)
{
    uint64_t number;
    return slice_to_u64(slice_of(text), &number) && number <= INT_MAX ? (int)number : -1;
}

/* Moves the host's pipe above the standard streams, and out of the reach of commands. */
static bool take_link(struct init *init, int read_fd, int write_fd)
{
    struct host_pipe *host = &init->host;
    host->read_fd = fcntl(read_fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    host->write_fd = fcntl(write_fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (host->read_fd < 0 || host->write_fd < 0 || fcntl(host->read_fd, F_SETFL, O_NONBLOCK) != 0 ||
        fcntl(host->write_fd, F_SETFL, O_NONBLOCK) != 0)
        return false;
    if (LESSER(read_fd, write_fd) <= STDERR_FILENO)
        give_up_stdio(init);
    /* These numbers stay taken too: a child's report must not already have the one it moves to. */
    return dup3(init->children, read_fd, O_CLOEXEC) >= 0 &&
           dup3(init->children, write_fd, O_CLOEXEC) >= 0;
}

static bool start(struct init *init, int read_fd, int write_fd)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    init->children = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    prctl(PR_SET_NAME, GUEST_NAME);
    clearenv();
    if (init->children < 0 || prctl(PR_SET_DUMPABLE, 0) != 0 || !capabilities_drop_ptrace() ||
        getrlimit(RLIMIT_NOFILE, &init->context.open_files) != 0)
        return false;
    rlim_t most = init->context.open_files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
    return take_link(init, read_fd, write_fd);
}

int main(int count, char **arguments)
{
    static struct init init = {.has_stdio = true, .context.streams = &init.streams};
    /* Anywhere else, its kill(-1) would reach processes that are not the sandbox's. */
    if (count < 3 || count > 4 || getpid() != 1) {
        say(GUEST_NAME " runs only as PID 1 of a sandbox, with two descriptor numbers");
        return GUEST_STATUS_FAILED;
    }
    init.restores = count == 4 ? parse_descriptor(arguments[3]) : -1;
    if (!start(&init, parse_descriptor(arguments[1]), parse_descriptor(arguments[2]))) {
        say("the sandbox's init cannot start: %s", strerror(errno));
        return GUEST_STATUS_FAILED;
    }
    while (init.phase != PHASE_LEAVING || init.host.out.len)
        turn(&init);
    return 0;
}

#include "support.h"

#include "base/clock.h"
#include "base/file.h"
#include "guest/host/program.h"

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAIT_MS = 30000, LINK_FD = 50 };

int64_t test_deadline(void)
{
    return clock_ms() + WAIT_MS;
}

bool test_waits(struct loop *loop, int64_t deadline_ms, bool done)
{
    if (done)
        return false;
    assert_true(clock_ms() < deadline_ms);
    loop_run_once(loop, 10);
    return true;
}

static _Noreturn void exec_guest(int link, int stdio)
{
    int program = memfd_create(GUEST_NAME, MFD_CLOEXEC);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
        mount("proc", "/proc", "proc", 0, NULL) == 0 && setsid() >= 0 &&
        fd_write_all(program, guest_program()) && dup2(link, LINK_FD) >= 0 &&
        dup2(stdio, STDIN_FILENO) >= 0 && dup2(stdio, STDOUT_FILENO) >= 0)
        fexecve(program, (char *[]){GUEST_NAME, "50", "50", NULL}, (char *[]){"OUTER=1", NULL});
    perror("cannot start the guest");
    _exit(1);
}

static void on_lost(void *owner, const char *why)
{
    problem_set(&((struct fixture *)owner)->lost, "%s", why);
}

int fixture_start(void **state)
{
    static const struct guest_events events = {.on_lost = on_lost};
    struct fixture *fixture = *state = must_calloc(1, sizeof *fixture);
    *fixture = (struct fixture){must_have(loop_new()), .directory = "/tmp/yett-guest-XXXXXX"};
    signal(SIGPIPE, SIG_IGN);
    assert_non_null(mkdtemp(fixture->directory));
    int link[2], stdio[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stdio), 0);
    fixture->pid = (pid_t)syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0);
    if (fixture->pid == 0)
        exec_guest(link[1], stdio[1]);
    assert_true(fixture->pid > 0);
    close(link[1]);
    close(stdio[1]);
    fixture->stdio = stdio[0];
    fixture->guest = guest_open(fixture->loop, link[0], link[0], WAIT_MS, &events, fixture);
    struct guest_request setup = {GUEST_SETUP, .directory = fixture->directory,
                                  .environment = WORDS("PATH=/usr/bin:/bin\0A=default\0B=default")};
    assert_non_null(guest_start(fixture->guest, &setup, NULL, NULL, &fixture->lost));
    return chdir(fixture->directory);
}

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                      UNUSED struct FTW *place)
{
    return remove(path);
}

int fixture_stop(void **state)
{
    AUTO_FREE struct fixture *fixture = *state;
    guest_close(fixture->guest);
    loop_free(fixture->loop);
    close(fixture->stdio);
    assert_int_equal(waitpid(fixture->pid, NULL, 0), fixture->pid);
    return chdir("/") || nftw(fixture->directory, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void on_started(void *owner, uint32_t pid)
{
    struct call *call = owner;
    call->started = true;
    call->pid = pid;
}

static void on_data(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct call *call = owner;
    buf_add(channel == GUEST_OUTPUT ? &call->output : &call->errors, bytes);
    if (!call->withholds_credit)
        guest_consumed(call->stream, bytes.len);
}

static void on_eof(void *owner)
{
    ((struct call *)owner)->eof = true;
}

static void on_stopped(void *owner, int signal)
{
    ((struct call *)owner)->stopped = signal;
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct call *call = owner;
    call->stream = NULL;
    call->ended = true;
    call->result = *result;
    problem_set(&call->message, "%s", result->message);
}

void call_start_on(struct call *call, struct guest *guest, struct guest_request request)
{
    static const struct guest_stream_events events = {on_started, on_data,    on_eof,
                                                      NULL,       on_stopped, on_end};
    call_free(call);
    *call = (struct call){guest_loop(guest)};
    call->stream = guest_start(guest, &request, &events, call, &call->message);
    assert_non_null(call->stream);
}

void call_start(struct call *call, struct fixture *fixture, struct guest_request request)
{
    call_start_on(call, fixture->guest, request);
}

void call_wait(struct call *call)
{
    RUN_UNTIL(call->loop, call->ended);
}

void call_run(struct call *call, struct fixture *fixture, struct guest_request request)
{
    call_start(call, fixture, request);
    call_wait(call);
}

void call_send(struct call *call, struct slice bytes)
{
    while (bytes.len) {
        RUN_UNTIL(call->loop, call->ended || guest_room(call->stream));
        assert_false(call->ended);
        struct slice piece = slice_first(bytes, guest_room(call->stream));
        guest_write(call->stream, piece);
        bytes = slice_after(bytes, piece.len);
    }
}

void call_free(struct call *call)
{
    guest_cancel(call->stream);
    call->stream = NULL;
    buf_free(&call->output);
    buf_free(&call->errors);
}

bool call_has(struct call *call, const char *text)
{
    return slice_find(buf_slice(&call->output), slice_of(text)) < call->output.len;
}

void shell(struct fixture *fixture, const char *script)
{
    AUTO_BUF struct buf arguments = {0};
    AUTO_CALL struct call call = {0};
    buf_add(&arguments, WORDS("sh\0-ec"));
    guest_list_add(&arguments, script);
    call_run(&call, fixture,
             (struct guest_request){GUEST_SPAWN, .arguments = buf_slice(&arguments)});
    if (guest_exit_status(&call.result) != 0)
        fail_msg("%s: %s%s", script, call.message.text, buf_text(&call.errors));
}

#include "sandbox/runtime/microvm/monitor.h"

#include "base/clock.h"
#include "base/file.h"
#include "guest/host/program.h"
#include "guest/vm/wire.h"
#include "sandbox/confine/confine.h"
#include "sandbox/coverage.h"
#include "sandbox/fs/image_root.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"
#include "sandbox/init_socket.h"
#include "sandbox/runtime/microvm/boot_files.h"
#include "sandbox/runtime/microvm/saved_vm.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    PING_MS = 5000,
    HANG_PINGS = 12, /* The boot is bounded by the supervisor. */
    CONSOLE_LINE_BYTES = 400,
    FIRST_DESCRIPTOR = 3,
    SPARE_DESCRIPTOR = 64,
};

struct monitor {
    const struct plan *plan;
    struct machine machine;
    int init_socket, channel, memory;
    int kernel, initrd; /* Only during a boot. */
    int console, control, commands, server_control;
    int console_input, files_port; /* For the children. */
    pid_t vmm, server;
    bool has_booted;
    unsigned silent_pings;
    char line[CONSOLE_LINE_BYTES], first_error[CONSOLE_LINE_BYTES];
    size_t line_len;
};

/* Gives a child these descriptors from 3 on, and no others. -1 leaves a number closed. */
static bool place_descriptors(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0 && (fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, SPARE_DESCRIPTOR)) < 0)
            return false;
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0 && dup2(fds[i], FIRST_DESCRIPTOR + (int)i) < 0)
            return false;
    return true;
}

/* The child's mounts follow the jail's, so it gets the masks that are made later. */
static pid_t fork_child(int console)
{
    pid_t child = fork();
    if (child != 0)
        return child;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (dup2(nothing, STDIN_FILENO) < 0 || dup2(console, STDOUT_FILENO) < 0 ||
        dup2(console, STDERR_FILENO) < 0 || setsid() < 0 || unshare(CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0) {
        say("cannot start a process of the microVM: %s", strerror(errno));
        _exit(1);
    }
    return 0;
}

static _Noreturn void become_server(const struct monitor *m, int port, int control)
{
    const struct plan *plan = m->plan;
    const struct confine_options options = {
        .writable = NAMES("/"), /* The mounts say where. */
        .renames = plan_copies_on_write(plan),
        .root = plan->user.has_root,
        .setid_modes = plan_permits_any_mode(plan),
        .fake_chown = plan->user.has_root && !user_has_range(&plan->user),
    };
    struct problem problem;
    int listener, program = memfd_create(VM_SERVER_NAME, MFD_CLOEXEC);
    program = fcntl(program, F_DUPFD_CLOEXEC, SPARE_DESCRIPTOR);
    if (!fd_write_all(program, vm_program()) ||
        (plan->image && !tree_attach(tree_copy(AT_FDCWD, ROOT_SHUT_DIRECTORY, TREE_READ_ONLY),
                                     IMAGE_ROOT_HIDDEN))) {
        problem_errno(&problem, "cannot prepare the file server");
    } else if (confine_sandbox(&options, &listener, &problem)) {
        init_socket_send(m->init_socket, json_pack("{ss}", "type", "confined"), &listener,
                         listener >= 0);
        if (place_descriptors((int[]){port, control}, 2))
            fexecve(
                program,
                (char *[]){VM_SERVER_NAME, m->machine.restores ? VM_SERVER_RESTORE : NULL, NULL},
                (char *[]){NULL});
        problem_errno(&problem, "cannot start the file server");
    }
    say("%s", problem.text);
    _exit(1);
}

/* It can write no file. Nobody listens to its filter, so a refused call fails at once. */
static _Noreturn void become_vmm(const struct monitor *m, int fds[VMM_DESCRIPTORS])
{
    struct problem problem;
    int listener;
    if ((!m->plan->image || image_root_enter_outer(&problem)) &&
        confine_sandbox(&(struct confine_options){0}, &listener, &problem)) {
        if (place_descriptors(fds, VMM_DESCRIPTORS))
            vmm_execute(&m->machine, &problem);
        else
            problem_errno(&problem, "cannot start " VMM_TITLE);
    }
    say("%s", problem.text);
    _exit(1);
}

static bool open_pair(int *own, int *other)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    *own = ends[0];
    *other = ends[1];
    return true;
}

static bool start_vmm(struct monitor *m, int guest_port, struct problem *problem)
{
    int fds[VMM_DESCRIPTORS] = {[VMM_KERNEL] = m->kernel,
                                [VMM_INITRD] = m->initrd,
                                [VMM_KVM] =
                                    m->machine.uses_kvm ? m->plan->runtime_files[FILE_KVM] : -1,
                                [VMM_GUEST_PORT] = guest_port,
                                [VMM_MEMORY] = m->memory};
    if (!open_pair(&m->files_port, &fds[VMM_FILES_PORT]) ||
        !open_pair(&m->control, &fds[VMM_CONTROL_PORT]) ||
        !open_pair(&m->commands, &fds[VMM_COMMANDS]) || (m->vmm = fork_child(m->console_input)) < 0)
        return problem_errno(problem, "cannot start " VMM_TITLE);
    if (m->vmm == 0)
        become_vmm(m, fds);
    close(fds[VMM_FILES_PORT]);
    close(fds[VMM_CONTROL_PORT]);
    close(fds[VMM_COMMANDS]);
    return true;
}

static bool start_server(struct monitor *m, struct problem *problem)
{
    AUTO_CLOSE int control = -1;
    if (!open_pair(&m->server_control, &control) || (m->server = fork_child(m->console_input)) < 0)
        return problem_errno(problem, "cannot start the microVM's file server");
    if (m->server == 0)
        become_server(m, m->files_port, control);
    close_descriptor(&m->files_port);
    return true;
}

/* The VM has its own copy of the kernel by now. */
static void finish_boot(struct monitor *m)
{
    m->has_booted = true;
    UNUSED int emptied = ftruncate(m->kernel, 0) | ftruncate(m->initrd, 0);
    close_descriptor(&m->kernel);
    close_descriptor(&m->initrd);
}

static void send_order(const struct monitor *m, enum vm_order_kind kind)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct vm_order order = {kind, now.tv_sec, now.tv_nsec};
    INVARIANT(getentropy(order.seed, sizeof order.seed) == 0 &&
              getentropy(order.boot_id, sizeof order.boot_id) == 0);
    order.keeps_boot_id = kind == VM_RESTORED && m->plan->image_memory == MEMORY_RESUMED;
    send(m->control, &order, sizeof order, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Keeps the first line that says what went wrong. */
static void take_line(struct monitor *m)
{
    struct slice line = slice_trim((struct slice){m->line, m->line_len});
    struct slice panic = slice_after(line, slice_find(line, SLICE("Kernel panic")));
    m->line_len = 0;
    if (m->first_error[0] || slice_find(line, SLICE("warning:")) < line.len)
        return;
    if (panic.len || slice_take_prefix(&line, SLICE("yett: ")) ||
        slice_starts(line, SLICE(VMM_MESSAGE_PREFIX)) || slice_starts(line, SLICE("/usr/")))
        snprintf(m->first_error, sizeof m->first_error, "%.*s",
                 SLICE_ARG((panic.len ? panic : line)));
}

static bool read_console(struct monitor *m)
{
    char bytes[4 * KIB];
    ssize_t got = read(m->console, bytes, sizeof bytes);
    for (ssize_t i = 0; i < got; i++) {
        if (bytes[i] == '\n')
            take_line(m);
        else if (m->line_len < sizeof m->line)
            m->line[m->line_len++] = bytes[i];
    }
    return got > 0;
}

static void explain_end(struct monitor *m, bool of_vmm, struct problem *problem)
{
    int status = 0, server_status = 0;
    bool server_has_ended = poll(&(struct pollfd){m->server_control, POLLRDHUP}, 1, 0) > 0;
    /* The file server ends when the VMM does, which is then the cause. */
    if (!of_vmm && poll(&(struct pollfd){m->control, POLLRDHUP}, 1, PING_MS / 10) > 0)
        of_vmm = true;
    kill(of_vmm ? m->server : m->vmm, SIGKILL);
    waitpid(of_vmm ? m->vmm : m->server, &status, 0);
    /* But if the server was killed during a request, the VM has panicked for want of an answer. */
    if (of_vmm && server_has_ended && waitpid(m->server, &server_status, 0) > 0 &&
        WIFSIGNALED(server_status) && WTERMSIG(server_status) != SIGPIPE) {
        of_vmm = false;
        status = server_status;
    }
    while (read_console(m))
        continue;
    const char *who = of_vmm ? VMM_TITLE : "its file server";
    if (strstr(m->first_error, "Out of memory") || strstr(m->first_error, "deadlocked on memory"))
        init_socket_send(m->init_socket, json_pack("{ss}", "type", "out_of_memory"), NULL, 0);
    if (WIFSIGNALED(status))
        problem_set(problem, "the microVM ended: %s was killed by signal %d", who,
                    WTERMSIG(status));
    else if (m->first_error[0])
        problem_set(problem, "the microVM ended: %s", m->first_error);
    else
        problem_set(problem, "the microVM ended: %s exited with status %d", who,
                    WEXITSTATUS(status));
}

/* Pings are counted, and not timed, since time goes on while the jail is frozen. */
static bool check_for_hang(struct monitor *m, struct problem *problem)
{
    siginfo_t stopped = {0};
    waitid(P_PID, (id_t)m->vmm, &stopped, WSTOPPED | WNOHANG | WNOWAIT);
    if (!m->has_booted || stopped.si_pid)
        return true;
    if (m->silent_pings++ == 0)
        send_order(m, VM_PING);
    return m->silent_pings <= HANG_PINGS ||
           problem_set(problem, "the microVM has not answered for %d seconds, so it was ended",
                       HANG_PINGS * PING_MS / 1000);
}

static bool take_answer(struct monitor *m, struct problem *problem)
{
    char kind;
    if (read(m->control, &kind, 1) != 1) {
        explain_end(m, true, problem);
        return false;
    }
    if (kind != (m->has_booted ? VM_PING : VM_BOOT) || (m->has_booted && !m->silent_pings))
        return problem_set(problem, "the microVM sent something that its protocol does not allow");
    m->silent_pings = !m->has_booted;
    if (!m->has_booted) {
        send_order(m, VM_PING);
        finish_boot(m);
    }
    return true;
}

/* Meanwhile, drops what comes on `unwanted`, unless that is -1. */
static bool order_and_wait(struct monitor *m, enum vm_order_kind kind, int unwanted,
                           struct problem *problem)
{
    struct pollfd polls[] = {{m->control, POLLIN}, {unwanted, POLLIN}};
    char bytes[4 * KIB] = {0};
    send_order(m, kind);
    for (int64_t deadline = clock_ms() + HANG_PINGS * PING_MS; clock_ms() < deadline;) {
        if (poll(polls, COUNT_OF(polls), PING_MS) <= 0 ||
            (polls[1].revents && read(unwanted, bytes, sizeof bytes) > 0))
            continue;
        if (read(m->control, bytes, 1) != 1)
            break;
        if (bytes[0] == (char)kind)
            return true;
        m->silent_pings = 0;
    }
    return problem_set(problem, "the microVM did not answer");
}

static bool save_file_tables(const struct monitor *m, struct problem *problem)
{
    uint8_t error = 0;
    if (send(m->server_control, &error, 1, MSG_NOSIGNAL) != 1 ||
        poll(&(struct pollfd){m->server_control, POLLIN}, 1, HANG_PINGS * PING_MS) <= 0 ||
        read(m->server_control, &error, 1) != 1)
        error = EPIPE;
    errno = error;
    return !error || problem_errno(problem, "cannot save the list of the microVM's open files");
}

/* See `save` in sandbox/runtime.h. Fails if the VM cannot go on. */
static bool serve_save(struct monitor *m, struct problem *problem)
{
    AUTO_BUF struct buf storage = {0};
    struct message request;
    struct problem why;
    if (!message_receive(m->init_socket, -1, &storage, &request) || request.fd_count != 1)
        return problem_set(problem, "the supervisor has gone");
    if (order_and_wait(m, VM_HOLD, -1, &why) &&
        saved_vm_write(&m->machine, m->vmm, m->commands, m->memory, &why) &&
        saved_vm_write_names(request.bytes, &why) && save_file_tables(m, &why))
        why.text[0] = '\0';
    send(request.fds[0], why.text, strlen(why.text) + 1, MSG_NOSIGNAL);
    while (read(request.fds[0], why.text, 1) > 0)
        continue;
    message_release(&request);
    saved_vm_remove();
    m->silent_pings++;
    send_order(m, VM_PING);
    return vmm_continue(m->commands, problem);
}

static void watch(struct monitor *m, struct problem *problem)
{
    struct pollfd polls[] = {{m->console, POLLIN},
                             {m->control, POLLIN},
                             {m->server_control, POLLIN},
                             {m->init_socket, POLLIN}};
    for (int64_t ping_at = clock_ms() + PING_MS;;) {
        int64_t left_ms = ping_at - clock_ms();
        if (left_ms <= 0) {
            if (!check_for_hang(m, problem))
                return;
            ping_at = clock_ms() + (left_ms = PING_MS);
        }
        if (poll(polls, COUNT_OF(polls), (int)left_ms) <= 0)
            continue;
        if (polls[0].revents)
            read_console(m);
        if (polls[1].revents && !take_answer(m, problem))
            return;
        if (polls[2].revents) {
            explain_end(m, false, problem);
            return;
        }
        if (polls[3].revents && !serve_save(m, problem))
            return;
    }
}

static bool boot(struct monitor *m, struct problem *problem)
{
    m->machine.restores = false;
    m->machine.clock_khz = boot_measure_clock_khz();
    m->memory = memfd_create("memory", MFD_CLOEXEC);
    if (ftruncate(m->memory, (off_t)(m->machine.memory_mebibytes * MIB)) != 0)
        return problem_errno(problem, "cannot make the microVM's memory");
    if (!boot_files_make(m->plan, &m->kernel, &m->initrd, problem) ||
        !start_vmm(m, m->channel, problem))
        return false;
    send_order(m, VM_BOOT);
    return start_server(m, problem);
}

/* On failure nothing is left running. */
static bool load(struct monitor *m, int *old_port, struct problem *problem)
{
    AUTO_CLOSE int state = -1;
    AUTO_CLOSE int port = -1;
    if (!open_pair(old_port, &port))
        return problem_errno(problem, "cannot make a socket pair");
    if (!saved_vm_open(&m->machine, &m->memory, &state, problem) || !start_vmm(m, port, problem))
        return false;
    if (vmm_load(m->commands, state, problem))
        return true;
    kill(m->vmm, SIGKILL);
    waitpid(m->vmm, NULL, 0);
    while (read_console(m))
        continue;
    if (m->first_error[0])
        problem_set(problem, "%s", m->first_error);
    m->first_error[0] = '\0';
    int *fds[] = {&m->memory, &m->files_port, &m->control, &m->commands};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close_descriptor(fds[i]);
    return false;
}

/* The saved guest may be in the middle of a frame. So it gets the supervisor's channel only once it
 * has dropped all that it had of the old one. */
static bool restore(struct monitor *m, struct problem *problem)
{
    AUTO_CLOSE int old_port = -1;
    if (!load(m, &old_port, problem)) {
        say("the snapshot's memory cannot be restored, so it starts from its files: %s",
            problem->text);
        return boot(m, problem);
    }
    init_socket_send(m->init_socket, json_pack("{ss}", "type", "restored"), NULL, 0);
    saved_vm_look_up_names(m->plan->awaits_claim);
    if (!start_server(m, problem) || !vmm_continue(m->commands, problem) ||
        !order_and_wait(m, VM_RESTORED, old_port, problem) ||
        !vmm_replace_guest_port(m->commands, m->channel, problem))
        return problem_prefix(problem, "cannot resume the snapshot");
    m->has_booted = true;
    return true;
}

void monitor_run(const struct plan *plan, struct machine machine, int init_socket, int channel,
                 struct problem *problem)
{
    struct monitor m = {.plan = plan,
                        .machine = machine,
                        .init_socket = init_socket,
                        .channel = channel,
                        .kernel = -1,
                        .initrd = -1};
    int console[2];
    coverage_save();
    if (pipe2(console, O_CLOEXEC) != 0 || fcntl(console[0], F_SETFL, O_NONBLOCK) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) != 0) {
        problem_errno(problem, "cannot prepare the microVM's processes");
        return;
    }
    m.console = console[0];
    m.console_input = console[1];
    if (machine.restores ? restore(&m, problem) : boot(&m, problem))
        watch(&m, problem);
}

#include "base/arena.h"
#include "base/clock.h"
#include "base/file.h"
#include "guest/vm/wire.h"
#include "sandbox/runtime/microvm/vmm.h"

#include <inttypes.h>
#include <jansson.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define PROGRAM "qemu-system-x86_64"
enum { FIRST_DESCRIPTOR = 3, MOST_ARGUMENTS = 64, ANSWER_BYTES = 8 * KIB, ANSWER_MS = 60 * 1000 };

_Static_assert(FIRST_DESCRIPTOR + VMM_KVM == 5 && FIRST_DESCRIPTOR + VMM_MEMORY == 10,
               "as in preload/vmm_files.c");

static const char *program;

bool vmm_find(struct problem *problem)
{
    static const char *const places[] = {"/usr/local/bin/" PROGRAM, "/usr/bin/" PROGRAM};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (access(program = places[i], X_OK) == 0)
            return true;
    return problem_set(
        problem, "--runtime microvm needs " PROGRAM ", in /usr/bin or "
                 "/usr/local/bin, and a kernel (apt install qemu-system-x86 linux-image-amd64)");
}

struct command {
    struct arena arena;
    const char *words[MOST_ARGUMENTS];
    size_t count;
};

static void add(struct command *command, const char *option, const char *format, ...)
    PRINTF_LIKE(3, 4);
static void add(struct command *command, const char *option, const char *format, ...)
{
    AUTO_BUF struct buf value = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&value, format, arguments);
    va_end(arguments);
    INVARIANT(command->count + 2 < MOST_ARGUMENTS);
    command->words[command->count++] = option;
    command->words[command->count++] =
        must_have((void *)arena_printf(&command->arena, "%s", buf_text(&value)).at);
}

static int number_of(enum vmm_descriptor descriptor)
{
    return FIRST_DESCRIPTOR + (int)descriptor;
}

static void add_port(struct command *command, enum vm_port port, int fd)
{
    add(command, "-chardev", "socket,id=port%d,fd=%d", port, fd);
    add(command, "-device", "virtserialport,chardev=port%d,nr=%d", port, port);
}

static void add_machine(struct command *command, const struct machine *machine)
{
    add(command, "-machine", "microvm,memory-backend=ram,rtc=on");
    add(command, "-accel", "%s", machine->uses_kvm ? "kvm" : "tcg,tb-size=128");
    /* Vector instructions are slower to emulate than the code that does without them. */
    add(command, "-cpu", "%s", machine->uses_kvm ? "host" : "Nehalem-v1,+rdrand");
    add(command, "-smp", "%u", machine->cpus);
    add(command, "-m", "%" PRIu64 "M", machine->memory_mebibytes);
    add(command, "-object",
        "memory-backend-file,id=ram,size=%" PRIu64 "M,mem-path=/proc/self/fd/%d,share=on",
        machine->memory_mebibytes, number_of(VMM_MEMORY));
    if (machine->restores) {
        add(command, "-incoming", "defer");
        return;
    }
    add(command, "-kernel", "/proc/self/fd/%d", number_of(VMM_KERNEL));
    add(command, "-initrd", "/proc/self/fd/%d", number_of(VMM_INITRD));
    /* On a busy host the kernel fails to time its own clock. Under emulation the host's own
     * defences against speculation are the ones that count. */
    add(command, "-append",
        "console=ttyS0 loglevel=1 panic=-1 reboot=t cryptomgr.notests no_timer_check tsc=reliable "
        "tsc_early_khz=%" PRIu64 " init_on_alloc=0 pci=off i8042.noaux noautogroup%s",
        machine->clock_khz, machine->uses_kvm ? "" : " mitigations=off");
}

void vmm_execute(const struct machine *machine, struct problem *problem)
{
    struct command command = {.words = {program, "-nodefaults", "-no-user-config", "-no-reboot"},
                              .count = 4};
    add_machine(&command, machine);
    add(&command, "-display", "none");
    add(&command, "-serial", "stdio");
    add(&command, "-netdev",
        "user,id=net,ipv6=off,net=" VM_NETWORK ",host=" VM_ROUTER ",dns=" VM_RESOLVER
        ",dhcpstart=" VM_ADDRESS);
    add(&command, "-device", "virtio-net-device,netdev=net");
    add(&command, "-device", "virtio-serial-device,max_ports=4");
    add_port(&command, VM_PORT_GUEST, number_of(VMM_GUEST_PORT));
    add_port(&command, VM_PORT_FILES, number_of(VMM_FILES_PORT));
    add_port(&command, VM_PORT_CONTROL, number_of(VMM_CONTROL_PORT));
    add(&command, "-chardev", "socket,id=commands,fd=%d", number_of(VMM_COMMANDS));
    add(&command, "-mon", "chardev=commands,mode=control");
    execve(program, (char **)command.words, (char *[]){"LD_PRELOAD=" VMM_PRELOAD, NULL});
    problem_errno(problem, "cannot run %s", program);
}

static bool send_command(int commands, json_t *command, int fd)
{
    AUTO_FREE char *text = json_dumps(command, JSON_COMPACT);
    json_decref(command);
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec bytes = {must_have(text), strlen(text)};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = room;
        message.msg_controllen = sizeof room;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    return sendmsg(commands, &message, MSG_NOSIGNAL) == (ssize_t)bytes.iov_len;
}

static json_t *read_line(int commands)
{
    char line[ANSWER_BYTES];
    for (size_t len = 0; len < sizeof line; len++) {
        if (poll(&(struct pollfd){commands, POLLIN}, 1, ANSWER_MS) <= 0 ||
            read(commands, line + len, 1) != 1)
            return NULL;
        if (line[len] == '\n')
            return json_loadb(line, len, 0, NULL);
    }
    return NULL;
}

/* Runs a command of QMP, whose arguments are JSON. Returns the result, or NULL. */
static json_t *ask(int commands, const char *name, const char *arguments, int fd,
                   struct problem *problem)
{
    json_t *command =
        json_pack("{ss so}", "execute", name, "arguments", json_loads(arguments, 0, NULL));
    bool sent = send_command(commands, command, fd);
    for (json_t *line; sent && (line = read_line(commands)); json_decref(line)) {
        json_t *result = json_incref(json_object_get(line, "return"));
        const char *why =
            json_string_value(json_object_get(json_object_get(line, "error"), "desc"));
        if (why)
            problem_set(problem, "QEMU refused %s: %s", name, why);
        if (result || why) {
            json_decref(line);
            return result;
        }
    }
    problem_set(problem, "QEMU did not answer %s", name);
    return NULL;
}

static bool tell(int commands, const char *name, const char *arguments, int fd,
                 struct problem *problem)
{
    json_t *result = ask(commands, name, arguments, fd, problem);
    bool done = result != NULL;
    json_decref(result);
    return done;
}

/* Memory that is shared with a file stays out of the state. */
static bool prepare_migration(int commands, int state, struct problem *problem)
{
    /* This is refused when it is not the first command, which does no harm. */
    tell(commands, "qmp_capabilities", "{}", -1, problem);
    return tell(commands, "migrate-set-capabilities",
                "{\"capabilities\": [{\"capability\": \"x-ignore-shared\", \"state\": true}]}", -1,
                problem) &&
           tell(commands, "migrate-set-parameters", "{\"max-bandwidth\": 1099511627776}", -1,
                problem) &&
           tell(commands, "getfd", "{\"fdname\": \"state\"}", state, problem);
}

static bool await_migration(int commands, struct problem *problem)
{
    for (int64_t deadline = clock_ms() + ANSWER_MS; clock_ms() < deadline; poll(NULL, 0, 2)) {
        json_t *result = ask(commands, "query-migrate", "{}", -1, problem);
        if (!result)
            return false;
        struct slice status = slice_of(json_string_value(json_object_get(result, "status")));
        bool done = slice_equal(status, SLICE("completed"));
        bool failed = slice_equal(status, SLICE("failed"));
        json_decref(result);
        if (done || failed)
            return done || problem_set(problem, "QEMU failed to copy the VM's state");
    }
    return problem_set(problem, "QEMU took too long to copy the VM's state");
}

bool vmm_save(int commands, int state, struct problem *problem)
{
    return prepare_migration(commands, state, problem) &&
           tell(commands, "stop", "{}", -1, problem) &&
           tell(commands, "migrate", "{\"uri\": \"fd:state\"}", -1, problem) &&
           await_migration(commands, problem);
}

bool vmm_load(int commands, int state, struct problem *problem)
{
    return prepare_migration(commands, state, problem) &&
           tell(commands, "migrate-incoming", "{\"uri\": \"fd:state\"}", -1, problem) &&
           await_migration(commands, problem);
}

bool vmm_continue(int commands, struct problem *problem)
{
    return tell(commands, "cont", "{}", -1, problem);
}

bool vmm_replace_guest_port(int commands, int socket, struct problem *problem)
{
    _Static_assert(VM_PORT_GUEST == 1, "as in the id");
    return tell(commands, "getfd", "{\"fdname\": \"guest\"}", socket, problem) &&
           tell(commands, "chardev-change",
                "{\"id\": \"port1\", \"backend\": {\"type\": \"socket\", \"data\": {\"server\": "
                "false, \"addr\": {\"type\": \"fd\", \"data\": {\"str\": \"guest\"}}}}}",
                -1, problem);
}

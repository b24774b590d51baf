#include "base/arena.h"
#include "base/file.h"
#include "guest/vm/wire.h"
#include "sandbox/runtime/microvm/vmm.h"

#include <inttypes.h>
#include <unistd.h>

#define PROGRAM "qemu-system-x86_64"
enum { FIRST_DESCRIPTOR = 3, MOST_ARGUMENTS = 64 };

_Static_assert(FIRST_DESCRIPTOR + VMM_KVM == 5 && FIRST_DESCRIPTOR + VMM_MEMORY == 10,
               "as in preload/vmm_files.c");

static const char *program;

bool vmm_find(struct problem *problem)
{
    static const char *const places[] = {"/usr/local/bin/" PROGRAM, "/usr/bin/" PROGRAM};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (access(program = places[i], X_OK) == 0)
            return true;
    return problem_set(problem, "--runtime microvm needs " PROGRAM ", in /usr/bin or "
                                "/usr/local/bin (apt install qemu-system-x86)");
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
    if (fd < 0)
        add(command, "-chardev", "null,id=port%d", port);
    else
        add(command, "-chardev", "socket,id=port%d,fd=%d", port, fd);
    add(command, "-device", "virtserialport,chardev=port%d,nr=%d", port, port);
}

static void add_machine(struct command *command, const struct machine *machine)
{
    add(command, "-machine", "microvm,memory-backend=ram,rtc=on");
    add(command, "-accel", "%s", machine->uses_kvm ? "kvm" : "tcg,tb-size=128");
    /* Vector instructions are slower to emulate than the code that does without them. */
    add(command, "-cpu", "%s", machine->uses_kvm ? "host" : "Nehalem,+rdrand");
    add(command, "-smp", "%u", machine->cpus);
    add(command, "-m", "%" PRIu64 "M", machine->memory_mebibytes);
    add(command, "-object",
        "memory-backend-file,id=ram,size=%" PRIu64 "M,mem-path=/proc/self/fd/%d,share=%s",
        machine->memory_mebibytes, number_of(VMM_MEMORY), machine->restores ? "off" : "on");
    add(command, "-kernel", "/proc/self/fd/%d", number_of(VMM_KERNEL));
    add(command, "-initrd", "/proc/self/fd/%d", number_of(VMM_INITRD));
    /* On a busy host the kernel fails to time its own clock. Under emulation the host's own
     * defences against speculation are the ones that count. */
    add(command, "-append",
        "console=ttyS0 loglevel=1 panic=-1 reboot=t cryptomgr.notests no_timer_check tsc=reliable "
        "tsc_early_khz=%" PRIu64 " init_on_alloc=0 pci=off i8042.noaux%s",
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
    add_port(&command, VM_PORT_GUEST, machine->restores ? -1 : number_of(VMM_GUEST_PORT));
    add_port(&command, VM_PORT_FILES, number_of(VMM_FILES_PORT));
    add_port(&command, VM_PORT_CONTROL, number_of(VMM_CONTROL_PORT));
    add(&command, "-chardev", "socket,id=commands,fd=%d", number_of(VMM_COMMANDS));
    add(&command, "-mon", "chardev=commands,mode=control");
    if (machine->restores)
        add(&command, "-incoming", "defer");
    execve(program, (char **)command.words, (char *[]){"LD_PRELOAD=" VMM_PRELOAD, NULL});
    problem_errno(problem, "cannot run %s", program);
}

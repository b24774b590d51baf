/* The microVM's first process. It passes file requests to the host one at a time, and takes orders
 * between them. If it exits, the kernel panics and the VM ends. */
#include "base/file.h"
#include "guest/vm/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/random.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { EXPIRY_MARGIN_MS = 20 };

struct agent {
    int files, control, fuse, restores;
    pid_t guest;
};

static void pass_request(const struct agent *agent)
{
    static union {
        struct fuse_in_header header;
        char bytes[VM_MESSAGE_BYTES];
    } message;
    ssize_t got = read(agent->fuse, &message, sizeof message);
    if (got < 0) {
        require(errno == EAGAIN || errno == EINTR || errno == ENOENT, "read a file request");
        return;
    }
    uint32_t opcode = message.header.opcode;
    if (opcode == FUSE_INTERRUPT)
        return; /* Its request has been answered already. */
    require(fd_write_all(agent->files, (struct slice){message.bytes, (size_t)got}),
            "reach the file server");
    if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET)
        return;
    size_t len = read_message(agent->files, &message, sizeof(struct fuse_out_header));
    require(len > 0, "hear from the file server");
    /* This fails if the process that asked has been killed. */
    UNUSED ssize_t put = write(agent->fuse, &message, len);
}

/* Every copy of a snapshot has the same generator, until this. */
static void reseed(const struct vm_order *order)
{
    struct {
        int bits, bytes;
        uint8_t seed[sizeof order->seed];
    } entropy = {sizeof order->seed * 8, sizeof order->seed};
    memcpy(entropy.seed, order->seed, sizeof entropy.seed);
    AUTO_CLOSE int device = open("/dev/urandom", O_RDWR | O_CLOEXEC);
    require(ioctl(device, RNDADDENTROPY, &entropy) == 0 && ioctl(device, RNDRESEEDCRNG) == 0,
            "seed the random generator");
}

static void write_boot_id(const struct vm_order *order)
{
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < sizeof order->boot_id; i++)
        buf_printf(&text, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", order->boot_id[i]);
    buf_add_byte(&text, '\n');
    AUTO_CLOSE int file = open(BOOT_ID_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
    require(fd_write_all(file, buf_slice(&text)), "write the boot id");
}

static void answer(int fd, char kind)
{
    require(write(fd, &kind, 1) == 1, "answer an order");
}

static enum vm_order_kind take_order(const struct agent *agent)
{
    struct vm_order order;
    require(read_exactly(agent->control, &order, sizeof order), "hear from the host");
    bool is_new = order.kind == VM_BOOT || order.kind == VM_RESTORED;
    if (is_new)
        reseed(&order);
    if (is_new && !order.keeps_boot_id)
        write_boot_id(&order);
    /* The time in an order is already old, so it never puts a running clock back. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (is_new || order.seconds > now.tv_sec ||
        (order.seconds == now.tv_sec && order.nanoseconds > now.tv_nsec))
        clock_settime(CLOCK_REALTIME, &(struct timespec){order.seconds, order.nanoseconds});
    /* What the kernel has cached about files must expire, since a restore replaces some. */
    if (order.kind == VM_HOLD)
        poll(NULL, 0, VM_CACHE_SECONDS * 1000 + EXPIRY_MARGIN_MS);
    /* The guest answers a restore, and may need files before it can. */
    answer(order.kind == VM_RESTORED ? agent->restores : agent->control, (char)order.kind);
    return (enum vm_order_kind)order.kind;
}

void agent_main(void)
{
    boot_kernel();
    struct agent agent = {.files = boot_open_port(VM_PORT_FILES),
                          .control = boot_open_port(VM_PORT_CONTROL),
                          .fuse = boot_mount_root()};
    /* The first order has waited for the whole boot, so the second has the better time. */
    take_order(&agent);
    take_order(&agent);
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "make a socket pair");
    agent.restores = ends[0];
    agent.guest = boot_start_guest(ends[1]);
    struct pollfd polls[] = {{agent.fuse, POLLIN},
                             {agent.control, POLLIN},
                             {(int)syscall(SYS_pidfd_open, agent.guest, 0), POLLIN},
                             {agent.restores, POLLIN}};
    for (;;) {
        if (poll(polls, COUNT_OF(polls), -1) < 0)
            continue;
        if (polls[0].revents)
            pass_request(&agent);
        while (polls[1].revents && take_order(&agent) == VM_HOLD)
            continue;
        char kind;
        if (polls[3].revents && read(agent.restores, &kind, 1) == 1)
            answer(agent.control, kind);
        int status = 0;
        if (polls[2].revents && waitpid(agent.guest, &status, 0) == agent.guest)
            polls[2].fd = -1; /* After a shutdown in order, the host ends the VM. */
        if (status) {
            say("the sandbox's init died, and the command with it");
            _exit(1);
        }
    }
}

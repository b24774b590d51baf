/* Takes a microVM from its initial RAM disk to the guest. The agent stays on that disk, outside the
 * guest's PID and mount namespaces, so the workload cannot signal it and it never waits for FUSE.
 */
#include "base/file.h"
#include "guest/protocol.h"
#include "guest/vm/vm.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <linux/capability.h>
#include <net/if.h>
#include <net/route.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROOT "/sandbox"
enum { TEXT_BYTES = 160, PORT_RETRY_MS = 2, SETTINGS_BYTES = 2 * MIB, OPEN_FILES = 1 << 19 };
enum { PLAIN = MS_NOSUID | MS_NODEV | MS_NOEXEC };

static void mount_new(const char *type, const char *path, unsigned long flags, const char *options)
{
    mkdir(path, 0755);
    if (mount(type, path, type, flags, options) == 0)
        return;
    char what[TEXT_BYTES];
    snprintf(what, sizeof what, "mount %s at %s", type, path);
    require(false, what);
}

static bool write_text(const char *path, const char *text)
{
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CLOEXEC);
    return file >= 0 && fd_write_all(file, slice_of(text));
}

void boot_kernel(void)
{
    umask(0);
    mount_new("devtmpfs", "/dev", MS_NOSUID, NULL);
    mount_new("proc", "/proc", PLAIN, NULL);
    for (unsigned i = 0;; i++) {
        char path[TEXT_BYTES];
        snprintf(path, sizeof path, VM_MODULE_FORMAT, i);
        AUTO_CLOSE int module = open(path, O_RDONLY | O_CLOEXEC);
        if (module < 0)
            break;
        require(syscall(SYS_finit_module, module, "", 0) == 0, "load a kernel module");
        unlink(path);
    }
}

/* A port appears some time after its driver, and is connected later still. The host bounds the
 * wait. */
int boot_open_port(enum vm_port number)
{
    char pattern[TEXT_BYTES];
    snprintf(pattern, sizeof pattern, "/dev/vport*p%d", number);
    glob_t found;
    while (glob(pattern, 0, NULL, &found) != 0)
        poll(NULL, 0, PORT_RETRY_MS);
    struct pollfd port = {-1, POLLOUT};
    while ((port.fd = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC)) < 0 && errno == ENXIO)
        poll(NULL, 0, PORT_RETRY_MS);
    require(port.fd >= 0, "open a serial port");
    globfree(&found);
    while (poll(&port, 1, -1) < 0 || (port.revents & POLLHUP))
        poll(NULL, 0, PORT_RETRY_MS);
    return port.fd;
}

int boot_mount_root(void)
{
    int fuse = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    require(fuse >= 0, "open /dev/fuse");
    char options[TEXT_BYTES];
    snprintf(options, sizeof options,
             "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", fuse);
    mount_new("fuse", ROOT, MS_NODEV | MS_NOATIME, options);
    return fuse;
}

static struct sockaddr address_of(const char *text)
{
    union {
        struct sockaddr_in in;
        struct sockaddr any;
    } address = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)}};
    return address.any;
}

static bool raise_interface(int sock, const char *name, const char *address, const char *mask)
{
    struct ifreq request = {.ifr_addr = address_of(address)};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (ioctl(sock, SIOCSIFADDR, &request) != 0)
        return false;
    request.ifr_netmask = address_of(mask);
    if (ioctl(sock, SIOCSIFNETMASK, &request) != 0)
        return false;
    request.ifr_flags = IFF_UP;
    return ioctl(sock, SIOCSIFFLAGS, &request) == 0;
}

static void set_up_network(const struct vm_settings *settings)
{
    AUTO_CLOSE int sock = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct rtentry route = {.rt_dst = address_of("0.0.0.0"),
                            .rt_genmask = address_of("0.0.0.0"),
                            .rt_gateway = address_of(VM_ROUTER),
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    write_text("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");
    write_text("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    write_text("/proc/sys/net/ipv4/ping_group_range", "0 65535");
    require(raise_interface(sock, "lo", "127.0.0.1", "255.0.0.0") &&
                raise_interface(sock, "lo:1", settings->own_address, "255.255.255.255") &&
                raise_interface(sock, "eth0", VM_ADDRESS, VM_NETMASK) &&
                ioctl(sock, SIOCADDRT, &route) == 0 &&
                sethostname(settings->host_name, strlen(settings->host_name)) == 0,
            "set up the network");
}

static void take_limits(const struct vm_settings *settings)
{
    char number[TEXT_BYTES];
    snprintf(number, sizeof number, "%u", settings->pids + 1); /* The guest is one. */
    mount_new("cgroup2", "/cgroup", PLAIN, NULL);
    require(write_text("/cgroup/cgroup.subtree_control", "+pids") &&
                mkdir("/cgroup/sandbox", 0755) == 0 &&
                write_text("/cgroup/sandbox/pids.max", number) &&
                write_text("/cgroup/sandbox/cgroup.procs", "0") &&
                write_text("/proc/sys/vm/panic_on_oom", "1") &&
                setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, OPEN_FILES}) == 0 &&
                setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0,
            "set the limits");
}

static void enter_root(const struct vm_settings *settings)
{
    static const char *const links[][2] = {
        {"fd", "/proc/self/fd"},
        {"stdin", "/proc/self/fd/0"},
        {"stdout", "/proc/self/fd/1"},
        {"stderr", "/proc/self/fd/2"},
    };
    mount_new("proc", ROOT "/proc", PLAIN, NULL);
    mount_new("devtmpfs", ROOT "/dev", MS_NOSUID, NULL);
    mount_new("devpts", ROOT "/dev/pts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=0620,max=256");
    mount_new("tmpfs", ROOT "/dev/shm", settings->strict ? PLAIN : MS_NOSUID | MS_NODEV, NULL);
    if (access(ROOT "/sys", F_OK) == 0)
        mount_new("sysfs", ROOT "/sys", PLAIN, NULL);
    bool done =
        chdir(ROOT "/dev") == 0 &&
        mount(BOOT_ID_FILE, ROOT "/proc/sys/kernel/random/boot_id", NULL, MS_BIND, NULL) == 0;
    for (size_t i = 0; i < COUNT_OF(links); i++)
        done = done && symlink(links[i][1], links[i][0]) == 0;
    require(done && chdir(ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 &&
                chroot(".") == 0,
            "enter the sandbox's root");
}

static void limit_programs(struct slice paths)
{
    for (struct slice path; slice_take_until(&paths, '\0', &path);) {
        unsigned long flags = MS_NOSUID | MS_NODEV | (path.at[0] == '-' ? MS_NOEXEC : 0);
        require(mount(path.at + 1, path.at + 1, NULL, MS_BIND, NULL) == 0 &&
                    mount(NULL, path.at + 1, NULL, MS_REMOUNT | MS_BIND | flags, NULL) == 0,
                "forbid programs in a writable place");
    }
}

/* The kernel is the sandbox's own, so root keeps its power over it, unless the profile is strict.
 */
static void take_identity(const struct vm_settings *settings)
{
    for (int capability = CAP_SYS_MODULE; settings->strict && capability <= CAP_LAST_CAP;
         capability++)
        if (capability != CAP_SYS_CHROOT)
            prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
    require(setgroups(0, NULL) == 0 && setgid(settings->gid) == 0 && setuid(settings->uid) == 0 &&
                (!settings->uid || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0),
            "become the sandbox's user");
}

static _Noreturn void become_guest(int restores)
{
    struct buf bytes = {0};
    struct problem problem;
    struct vm_settings settings;
    require(file_read(VM_SETTINGS_FILE, SETTINGS_BYTES, &bytes, &problem) &&
                bytes.len >= sizeof settings,
            "read the settings");
    memcpy(&settings, buf_text(&bytes), sizeof settings);
    int program = open(VM_GUEST_FILE, O_RDONLY | O_CLOEXEC);
    int port = dup(boot_open_port(VM_PORT_GUEST));
    set_up_network(&settings);
    take_limits(&settings);
    enter_root(&settings);
    limit_programs(slice_after(buf_slice(&bytes), sizeof settings));
    take_identity(&settings);
    char number[TEXT_BYTES], last[TEXT_BYTES];
    snprintf(number, sizeof number, "%d", port);
    snprintf(last, sizeof last, "%d", dup(restores));
    umask(022);
    setsid();
    fexecve(program, (char *[]){GUEST_NAME, number, number, last, NULL}, (char *[]){NULL});
    require(false, "start the guest");
    _exit(1);
}

pid_t boot_start_guest(int restores)
{
    pid_t guest = (pid_t)syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0);
    require(guest >= 0, "start a process");
    if (guest == 0)
        become_guest(restores);
    return guest;
}

#include "sandbox/confine/seccomp_notify.h"

#include "base/address.h"
#include "sandbox/confine/filter.h"
#include "sandbox/confine/setid.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/net.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

enum { TEXT_BYTES = 4096, MOST_ARGUMENTS = 64 };

/* As much as is mapped. */
static size_t peek(const struct seccomp_notif *request, uint64_t address, void *out, size_t len)
{
    if (!(request->data.arch & __AUDIT_ARCH_64BIT))
        address = (uint32_t)address;
    struct iovec local = {out, len}, remote = {(void *)(uintptr_t)address, len};
    ssize_t got = process_vm_readv((pid_t)request->pid, &local, 1, &remote, 1, 0);
    return got > 0 ? (size_t)got : 0;
}

static struct slice peek_text(const struct seccomp_notif *request, uint64_t address,
                              char room[TEXT_BYTES])
{
    struct slice text = {room, peek(request, address, room, TEXT_BYTES)};
    return slice_first(text, slice_find_byte(text, '\0'));
}

static struct slice peek_destination(const struct seccomp_notif *request, char room[TEXT_BYTES])
{
    union {
        struct sockaddr_storage any;
        struct sockaddr_un local;
    } name = {0};
    peek(request, request->data.args[1], &name,
         LESSER(sizeof name - 1, (uint32_t)request->data.args[2]));
    struct endpoint endpoint;
    if (endpoint_from_sockaddr((struct sockaddr *)&name.any, &endpoint))
        return slice_of(endpoint_format(&endpoint, room));
    if (name.any.ss_family != AF_UNIX)
        return SLICE("");
    bool abstract = !name.local.sun_path[0];
    snprintf(room, TEXT_BYTES, "unix:%s%.*s", abstract ? "@" : "",
             (int)sizeof name.local.sun_path - 1, name.local.sun_path + abstract);
    return slice_of(room);
}

static void record_arguments(struct audit_log *log, const struct seccomp_notif *request,
                             uint64_t list)
{
    size_t width = request->data.arch & __AUDIT_ARCH_64BIT ? sizeof(uint64_t) : sizeof(uint32_t);
    audit_list_begin(log, "argv");
    for (size_t i = 0; i < MOST_ARGUMENTS; i++) {
        char room[TEXT_BYTES];
        uint64_t pointer = 0;
        if (peek(request, list + i * width, &pointer, width) != width || !pointer)
            break;
        audit_list_item(log, peek_text(request, pointer, room));
    }
    audit_list_end(log);
}

static void record_caller(struct audit_log *log, const struct seccomp_notif *request,
                          const struct call *call, enum verdict verdict)
{
    audit_verdict(log, verdict);
    audit_string(log, "name", call->name);
    audit_number(log, "pid", request->pid);
}

static void record_traced(struct seccomp_notify *notify, const struct seccomp_notif *request,
                          const struct call *call)
{
    struct audit_log *log = notify->log;
    const __u64 *arguments = request->data.args + call->argument;
    char room[TEXT_BYTES];
    bool connects = call->rule == CALL_CONNECT;
    struct slice subject =
        connects ? peek_destination(request, room) : peek_text(request, arguments[0], room);
    uint64_t *count = connects                  ? &notify->connections
                      : call->rule == CALL_EXEC ? &notify->programs
                                                : &notify->files;
    if (++*count <= NOTIFY_TRACED_IN_FULL)
        audit_begin(log, "syscall", notify->sandbox);
    else if (!audit_begin_mergeable(log, "syscall", notify->sandbox, VERDICT_ALLOW, subject))
        return;
    record_caller(log, request, call, VERDICT_ALLOW);
    audit_text(log, connects ? "destination" : "path", subject);
    if (call->rule == CALL_EXEC)
        record_arguments(log, request, arguments[1]);
    if (call->rule == CALL_OPEN)
        audit_bool(log, "write", (arguments[1] & O_ACCMODE) != O_RDONLY);
    audit_end(log);
}

static const char *hint_for(const struct seccomp_notif *request, const struct call *call)
{
    if ((call->rule == CALL_CLONE || call->rule == CALL_UNSHARE) &&
        (request->data.args[0] & CLONE_NEWCGROUP))
        return "--nested permits each namespace but a cgroup's; for bubblewrap, name the others in "
               "place of --unshare-all";
    if (call->kind == KIND_NESTING || call->kind == KIND_CHROOT)
        return "to permit bubblewrap, Chromium's sandbox and the like, add --nested";
    return call->kind == KIND_PTRACE ? "to permit debuggers and sanitizers, add --ptrace" : NULL;
}

static const char *reason_for(const struct seccomp_notif *request, const struct call *call)
{
    if (call->kind == KIND_SETID || call->kind == KIND_SETID_OPEN)
        return "a sandbox cannot make setuid or setgid files, except with chmod in its image";
    if (call->kind == KIND_AFFINITY && (uint32_t)request->data.args[0] != 1)
        return "with no cgroup, --cpus keeps the sandbox on its CPUs";
    if (call->kind == KIND_AFFINITY || call->kind == KIND_GUEST)
        return "a sandbox cannot change the limits or scheduling of PID 1, a group or a user";
    if (hint_for(request, call))
        return "a sandbox may not make this call by default";
    return "no sandbox may make this call";
}

static void record_refused(const struct seccomp_notify *notify, const struct seccomp_notif *request,
                           const struct call *call)
{
    if (!audit_begin_mergeable(notify->log, "syscall", notify->sandbox, VERDICT_DENY,
                               slice_of(call->name)))
        return;
    record_caller(notify->log, request, call, VERDICT_DENY);
    audit_string(notify->log, "reason", reason_for(request, call));
    if (hint_for(request, call))
        audit_string(notify->log, "hint", hint_for(request, call));
    audit_end(notify->log);
}

/* The filter hands over a refused `open` and a traced one alike. */
static bool is_only_traced(const struct seccomp_notify *notify, const struct seccomp_notif *request,
                           const struct call *call)
{
    const __u64 *arguments = request->data.args + call->argument;
    if (call->rule != CALL_OPEN)
        return call->kind == KIND_TRACED;
    return notify->setid_modes || !(arguments[1] & CALL_CREATING_FLAGS) ||
           !(arguments[2] & CALL_SETID_BITS);
}

/* As setid_change_mode answers. */
static int change_mode(const struct seccomp_notify *notify, const struct seccomp_notif *request,
                       const struct call *call)
{
    const __u64 *arguments = request->data.args;
    bool has_descriptor = call->name[0] == 'f', has_path = strcmp(call->name, "fchmod") != 0;
    uint32_t flags = call->number == CALL_FCHMODAT2 ? (uint32_t)arguments[3] : 0;
    char path[TEXT_BYTES] = {0}, name[sizeof "/proc/4294967295"];
    if (has_path && !peek(request, arguments[has_descriptor], path, 1))
        return SETID_REFUSED;
    if (has_path && peek_text(request, arguments[has_descriptor], path).len == TEXT_BYTES)
        return ENAMETOOLONG;
    snprintf(name, sizeof name, "/proc/%u", request->pid);
    AUTO_CLOSE int process = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* While the call still waits, its pid cannot have gone to another process. */
    if (process < 0 || ioctl(notify->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request->id) != 0)
        return SETID_REFUSED;
    struct setid_call change = {
        .process = process,
        .directory = has_descriptor ? (int)arguments[0] : AT_FDCWD,
        .path = has_path && (path[0] || !(flags & AT_EMPTY_PATH)) ? path : NULL,
        .follows = !(flags & AT_SYMLINK_NOFOLLOW),
        .mode = arguments[call->argument] & 07777,
    };
    return setid_change_mode(&change, notify->image_device);
}

static struct seccomp_notif_resp decide(struct seccomp_notify *notify,
                                        const struct seccomp_notif *request)
{
    struct seccomp_notif_resp proceed = {request->id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    const struct call *call = filter_find_call(request->data.arch, request->data.nr);
    if (call && is_only_traced(notify, request, call)) {
        if ((pid_t)request->pid != notify->guest)
            record_traced(notify, request, call);
        return proceed;
    }
    if (call && call->kind == KIND_RENAME) {
        char room[TEXT_BYTES], path[TEXT_BYTES];
        int directory = call->argument ? (int)request->data.args[0] : AT_FDCWD;
        if (slice_to_text(peek_text(request, request->data.args[call->argument], room), path,
                          sizeof path))
            notify->before_rename(notify->plan, (pid_t)request->pid, directory, path);
        return proceed;
    }
    /* libseccomp applies the rule for `connect` to this older way of calling it too. */
    if (call && call->rule == CALL_SOCKETCALL && (uint32_t)request->data.args[0] == SYS_CONNECT)
        return proceed;
    if (call && call->rule == CALL_KILL) {
        /* One that has left the supervisor's group has no name for it, and so cannot come back. */
        pid_t group = getpgid((pid_t)request->pid);
        if (group > 0 && group != getpgrp())
            return proceed;
        uint32_t signal = (uint32_t)request->data.args[1];
        if (signal < NSIG)
            notify->signal_group(notify->owner, (int)signal);
        return (struct seccomp_notif_resp){request->id, .error = signal < NSIG ? 0 : -EINVAL};
    }
    int error =
        call && call->rule == CALL_CHMOD ? change_mode(notify, request, call) : SETID_REFUSED;
    if (error != SETID_REFUSED)
        return (struct seccomp_notif_resp){request->id, .error = -error};
    if (call)
        record_refused(notify, request, call);
    return (struct seccomp_notif_resp){request->id, .error = -EPERM};
}

bool seccomp_notify_serve(struct seccomp_notify *notify)
{
    /* Receiving would block if nothing waits, whatever the descriptor's flags. */
    struct pollfd state = {.fd = notify->listener, .events = POLLIN};
    if (poll(&state, 1, 0) <= 0 || !(state.revents & POLLIN))
        return !(state.revents & POLLHUP);
    struct seccomp_notif request = {0};
    if (ioctl(notify->listener, SECCOMP_IOCTL_NOTIF_RECV, &request) == 0) {
        struct seccomp_notif_resp response = decide(notify, &request);
        ioctl(notify->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
    return true;
}

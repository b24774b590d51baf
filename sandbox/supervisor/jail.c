/* The supervisor's side of the jail: starts the init, takes what it hands out
 * (sandbox/init_socket.h), and ends it. */
#include "guest/host/program.h"
#include "sandbox/git/renames.h"
#include "sandbox/init_socket.h"
#include "sandbox/jail/init.h"
#include "sandbox/net/network.h"
#include "sandbox/net/packets.h"
#include "sandbox/supervisor/state.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum expected { EXPECT_NETWORK, EXPECT_BUILT, EXPECT_MASKED, EXPECT_CONFINED, EXPECT_CLOSE };

static void fail(struct supervisor *s, const struct problem *problem)
{
    supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, problem->text);
}

static void on_network(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    size_t next = 0;
    s->jail.netfilter = message_take_fd(message, next++);
    if (message_flag(message, "queue"))
        s->jail.queue = message_take_fd(message, next++);
    const char *kinds[NETWORK_MAX_SOCKETS];
    size_t count = LESSER(message->fd_count - next, NETWORK_MAX_SOCKETS);
    for (size_t i = 0; i < count; i++)
        kinds[i] = network_socket_kind(i);
    gateway_add_sockets(s, kinds, message->fds + next, count);
    s->jail.next_message = EXPECT_BUILT;
}

static void on_built(void *owner, struct message *message)
{
    struct jail *jail = &((struct supervisor *)owner)->jail;
    jail->proc = message_take_fd(message, 0);
    jail->changes = message_take_fd(message, 1);
    jail->freezer = (struct freezer){.cgroup = &jail->cgroup, .proc = jail->proc};
    jail->next_message = EXPECT_MASKED;
}

static void on_image(void *owner, struct message *message)
{
    struct jail *jail = &((struct supervisor *)owner)->jail;
    jail->image_device = (dev_t)message_number(message, "device");
    buf_add(&jail->own_files, message->bytes);
}

static void on_failed(void *owner, struct message *message)
{
    struct problem why;
    problem_set(&why, "%.*s", SLICE_ARG(message->bytes));
    fail(owner, &why);
}

static void on_out_of_memory(void *owner, UNUSED struct message *message)
{
    limits_end_out_of_memory(owner);
}

static void on_restored(void *owner, UNUSED struct message *message)
{
    ((struct supervisor *)owner)->jail.restored = true;
}

static void on_renewal_ended(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    AUTO_BUF struct buf storage = {0};
    struct message message;
    if (message_receive(s->jail.renewal.socket, -1, &storage, &message)) {
        on_failed(s, &message);
        message_release(&message);
    }
    supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE,
                   "the process that keeps private files hidden died, so the sandbox was ended");
}

static void on_masked(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct jail *jail = &s->jail;
    struct problem problem;
    jail->masks.pins = message_take_fd(message, 2);
    jail->next_message = EXPECT_CONFINED;
    if (mask_renewal_start(&jail->renewal, &s->plan, &jail->masks, message->fds[0], message->fds[1],
                           &problem))
        supervisor_watch(s, &jail->renewal_watch, jail->renewal.socket, on_renewal_ended);
    else
        fail(s, &problem);
    close_descriptor(&jail->masks.pins);
}

static void on_packets(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    packets_serve(s->jail.queue, s->jail.handshakes, s->log, s->plan.id);
}

static void on_handshake_answers(void *owner, UNUSED short ready)
{
    struct jail *jail = &((struct supervisor *)owner)->jail;
    if (packets_take_answers(jail->queue, jail->handshakes))
        return;
    watch_want(&jail->handshake_watch, 0);
    close_descriptor(&jail->handshakes);
}

/* Without this socket, no SYN is held. */
static void open_handshakes(struct supervisor *s)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    gateway_add_sockets(s, NAMES("handshakes"), &ends[1], 1);
    close(ends[1]);
    s->jail.handshakes = ends[0];
    supervisor_watch(s, &s->jail.handshake_watch, ends[0], on_handshake_answers);
}

static void on_system_call(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    s->jail.notify.log = s->log;
    if (!seccomp_notify_serve(&s->jail.notify))
        watch_want(&s->jail.listener_watch, 0);
}

static void signal_group(void *workload, int signal)
{
    workload_signal(workload, signal, GUEST_REACH_GROUP);
}

static void on_confined(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct jail *jail = &s->jail;
    jail->next_message = EXPECT_CLOSE;
    jail->notify = (struct seccomp_notify){.listener = message_take_fd(message, 0),
                                           .sandbox = s->plan.id,
                                           .signal_group = signal_group,
                                           .owner = &s->workload,
                                           .before_rename = renames_prepare,
                                           .plan = &s->plan,
                                           .guest = jail->init,
                                           .image_device = jail->image_device,
                                           .setid_modes = plan_permits_any_mode(&s->plan)};
    if (jail->notify.listener >= 0)
        supervisor_watch(s, &jail->listener_watch, jail->notify.listener, on_system_call);
    if (jail->queue >= 0)
        supervisor_watch(s, &jail->queue_watch, jail->queue, on_packets);
}

static const struct message_row rows[] = {
    {"network", IN_PHASE(EXPECT_NETWORK), on_network, {{"queue", MEMBER_FLAG}}, 2, MESSAGE_MAX_FDS},
    {"store", IN_PHASE(EXPECT_BUILT), managed_on_store, .least_fds = 1, .most_fds = 1},
    {"built", IN_PHASE(EXPECT_BUILT), on_built, .least_fds = 1, .most_fds = 2},
    {"image", IN_PHASE(EXPECT_MASKED), on_image, {{"device", MEMBER_AMOUNT}}},
    {"masked", IN_PHASE(EXPECT_MASKED), on_masked, .least_fds = 2, .most_fds = 3},
    {"confined", IN_PHASE(EXPECT_MASKED) | IN_PHASE(EXPECT_CONFINED), on_confined, .most_fds = 1},
    {"restored", ANY_PHASE, on_restored},
    {"out_of_memory", IN_PHASE(EXPECT_CLOSE), on_out_of_memory},
    {"failed", ANY_PHASE, on_failed},
    {0},
};

static void on_init_message(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct jail *jail = &s->jail;
    AUTO_BUF struct buf storage = {0};
    struct message message;
    struct problem problem;
    if (!message_receive(jail->init_socket, -1, &storage, &message)) {
        watch_want(&jail->init_watch, 0);
        close_descriptor(&jail->init_socket);
        if (jail->next_message != EXPECT_CLOSE)
            supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE,
                           "the sandbox's init died before the command had started");
        return;
    }
    if (message_dispatch(rows, jail->next_message, s, &message, &problem) != DISPATCH_HANDLED)
        fail(s, &problem);
    message_release(&message);
}

void jail_read_messages(struct supervisor *s)
{
    while (poll(&(struct pollfd){.fd = s->jail.init_socket, .events = POLLIN}, 1, 0) > 0)
        on_init_message(s, EV_READ);
}

struct cgroup_entries {
    int fds[CONTROLLER_COUNT];
    size_t count;
};

static void close_entries(struct cgroup_entries *entries)
{
    while (entries->count)
        close(entries->fds[--entries->count]);
}

static bool make_cgroup(struct supervisor *s, struct cgroup_entries *entries,
                        struct problem *problem)
{
    return cgroup_create(&s->jail.cgroup, &s->plan, problem) &&
           cgroup_open_entries(&s->jail.cgroup, entries->fds, &entries->count, problem);
}

/* An init that is born in its cgroup leaves `entries` empty. */
static bool fork_init(struct supervisor *s, struct cgroup_entries *entries, struct problem *problem)
{
    struct jail *jail = &s->jail;
    int init_socket[2], channel[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, init_socket) != 0)
        return problem_errno(problem, "cannot make a socket pair");
    jail->init_socket = init_socket[0];
    AUTO_CLOSE int far_socket = init_socket[1];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0)
        return problem_errno(problem, "cannot make a socket pair");
    jail->channel = channel[0];
    AUTO_CLOSE int far_channel = channel[1];

    pid_t init = entries->count ? user_fork_into(USER_SANDBOX_NAMESPACES, entries->fds[0]) : -1;
    if (init > 0)
        close_entries(entries);
    if (init < 0)
        init = user_fork(USER_SANDBOX_NAMESPACES, problem);
    if (init == 0)
        init_main(&s->plan, far_socket, far_channel);
    jail->init = GREATER(init, 0);
    return init > 0;
}

/* Chooses how the init gets the guest. Returns a file that is still to be filled, or -1. */
static int choose_guest_file(struct supervisor *s)
{
    struct plan *plan = &s->plan;
    /* Other runtimes, Landlock and tracing know the guest by its path. */
    if (!plan_on_host_kernel(plan) || plan->strict || plan->programs || plan->spec->trace)
        return -1;
    const struct launch_managed *managed = s->launch->managed;
    int empty = managed ? -1 : guest_file_create();
    plan->guest_file = GREATER(managed ? managed->guest : empty, 0);
    return empty;
}

bool jail_create(struct supervisor *s, struct problem *problem)
{
    struct jail *jail = &s->jail;
    CLEANUP(close_entries) struct cgroup_entries entries = {0};
    AUTO_CLOSE int empty_guest = choose_guest_file(s);
    /* cgroup_join says why the order depends on the version. */
    int version = jail->cgroup.place.version;
    if ((version == 2 && !make_cgroup(s, &entries, problem)) || !fork_init(s, &entries, problem) ||
        !user_map(&s->plan.user, jail->init, problem))
        return false;
    if ((jail->user_namespace = user_open_namespace(jail->init)) < 0)
        return problem_errno(problem, "cannot open the sandbox's user namespace");
    init_socket_send(jail->init_socket, json_pack("{ss}", "type", "mapped"), NULL, 0);
    /* This process holds secrets. Any sooner, and the init's maps could not have been written. */
    prctl(PR_SET_DUMPABLE, 0);
    if (version != 2 && !make_cgroup(s, &entries, problem))
        return false;
    init_socket_send(jail->init_socket, json_pack("{ss si}", "type", "cgroup", "version", version),
                     entries.fds, entries.count);
    /* While the init builds the jail. It runs nothing before `start`. */
    if (empty_guest >= 0 && !guest_file_fill(empty_guest))
        return problem_errno(problem, "cannot make the sandbox's guest");
    if (managed_sweeps(s))
        cgroup_sweep(&jail->cgroup);
    if (s->plan.image && managed_sweeps(s))
        upper_sweep(&s->plan.upper, &s->plan.user);
    supervisor_watch(s, &jail->init_watch, jail->init_socket, on_init_message);
    return true;
}

bool jail_complete(struct supervisor *s, const struct message *attached, struct problem *problem)
{
    if (message_flag(attached, "handshakes"))
        open_handshakes(s);
    if (!protected_list(s, attached->json, problem))
        return false;
    AUTO_BUF struct buf bytes = {.sensitive = true};
    buf_add(&bytes, buf_slice(&s->jail.masks.list));
    buf_add(&bytes, attached->bytes);
    s->had_lease = attached->bytes.len > 0;
    if (bytes.failed)
        return problem_set(problem, "out of memory");
    json_t *json = json_pack("{ss ss sI}", "type", "start", "ca", message_text(attached, "ca"),
                             "mask_bytes", (json_int_t)s->jail.masks.list.len);
    /* An init that has failed has left its reason on the init's socket. */
    if (!message_send(s->jail.init_socket, (struct message){json, buf_slice(&bytes)}))
        shutdown(s->jail.init_socket, SHUT_WR);
    return true;
}

void jail_kill(struct supervisor *s)
{
    struct jail *jail = &s->jail;
    if (jail->init)
        kill(jail->init, SIGKILL);
    freezer_resume(&jail->freezer);
    if (s->log && jail->queue >= 0)
        packets_serve(jail->queue, -1, s->log, s->plan.id);
    struct watch *watches[] = {&jail->init_watch, &jail->renewal_watch, &jail->queue_watch,
                               &jail->handshake_watch, &jail->listener_watch};
    for (size_t i = 0; i < COUNT_OF(watches); i++)
        watch_want(watches[i], 0);
}

void jail_reap(struct jail *jail)
{
    while (jail->init && waitpid(jail->init, NULL, 0) < 0 && errno == EINTR)
        continue;
    jail->init = 0;
    mask_renewal_stop(&jail->renewal);
}

void jail_free(struct jail *jail)
{
    jail_reap(jail);
    cgroup_remove(&jail->cgroup);
    int *descriptors[] = {&jail->init_socket, &jail->channel,         &jail->netfilter,
                          &jail->handshakes,  &jail->queue,           &jail->proc,
                          &jail->changes,     &jail->notify.listener, &jail->user_namespace};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        close_descriptor(descriptors[i]);
    buf_free(&jail->masks.list);
    buf_free(&jail->own_files);
}

/* Starts the worker, carries the keeper's half of gateway/protocol.h, and notices the worker's end.
 * The worker parses hostile bytes, so nothing that it says is trusted to be well formed. */
#include "ca/leaf_cache.h"
#include "gateway/config_blob.h"
#include "gateway/keeper/questions.h"
#include "policy/spec/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Past the drain's own deadline, for the worker to record what it cut and exit. */
enum { WORKER_EXIT_MS = 10 * 1000 };

struct thread_channel {
    struct link link;
    struct keeper *keeper;
    struct channel *channel;
};

struct held_order {
    struct link link;
    json_t *order;
    int fd;
    struct watch watch; /* In use if the descriptor is a listener. */
};

static void send_order(struct worker_process *worker, json_t *order, int fd)
{
    channel_send(worker->control, (struct message){order, .fds = {fd}, .fd_count = fd >= 0});
    close_descriptor(&fd);
}

static void release_held_orders(struct worker_process *worker)
{
    for (struct link *link; (link = list_pop(&worker->held_orders));) {
        struct held_order *held = CONTAINER_OF(link, struct held_order, link);
        watch_want(&held->watch, 0);
        if (worker->control) {
            send_order(worker, held->order, held->fd);
        } else {
            json_decref(held->order);
            close_descriptor(&held->fd);
        }
        free(held);
    }
}

void worker_process_need(struct keeper *keeper)
{
    struct worker_process *worker = &keeper->worker;
    struct problem problem;
    if (worker->state == WORKER_NOT_STARTED && !worker_process_start(keeper, &problem))
        keeper_fail(keeper, GATEWAY_FAILED, &problem);
    worker->unused = false;
    release_held_orders(worker);
}

void worker_process_start_early(struct keeper *keeper)
{
    if (keeper->worker.state != WORKER_NOT_STARTED || keeper->phase != KEEPER_SERVING)
        return;
    struct problem problem;
    keeper->worker.unused = true;
    if (!worker_process_start(keeper, &problem))
        keeper_fail(keeper, GATEWAY_FAILED, &problem);
}

static void on_first_traffic(void *owner, UNUSED short ready)
{
    worker_process_need(owner);
}

static void send_or_hold(struct keeper *keeper, json_t *order, int fd, bool is_listener)
{
    struct worker_process *worker = &keeper->worker;
    if (worker->control && !worker->unused) {
        send_order(worker, order, fd);
        return;
    }
    struct held_order *held = must_calloc(1, sizeof *held);
    *held = (struct held_order){.order = order, .fd = fd};
    list_append(&worker->held_orders, &held->link);
    if (worker->state == WORKER_GONE) {
        release_held_orders(worker);
    } else if (is_listener && keeper->run) {
        watch_init(&held->watch, keeper->loop, fd, on_first_traffic, keeper);
        if (!watch_want(&held->watch, EV_READ))
            worker_process_need(keeper);
    }
}

void worker_process_order(struct keeper *keeper, json_t *order, int fd)
{
    send_or_hold(keeper, order, fd, false);
}

void worker_process_listen(struct keeper *keeper, int socket, enum socket_kind kind, size_t index,
                           uint64_t serial)
{
    send_or_hold(keeper,
                 json_pack("{ss si sI sI}", "type", "listen", "kind", (int)kind, "index",
                           (json_int_t)index, "serial", (json_int_t)serial),
                 socket, true);
}

static void add_secret(struct keeper *keeper, struct buf *config_blob, enum config_blob_kind kind,
                       const struct secret_source *source)
{
    config_blob_add(config_blob, kind, secret_store_read(keeper->store, source));
}

void worker_process_configure(struct keeper *keeper, const struct loaded_config *config)
{
    const struct gateway_spec *gateway = &config->policy->gateway;
    AUTO_BUF struct buf config_blob = {.sensitive = true}, trusted = {0};
    buf_add(&config_blob, buf_slice(&config->config_blob));
    keeper_write_trusted(keeper, config, &trusted);
    config_blob_add(&config_blob, CONFIG_TRUSTED, buf_slice(&trusted));
    if (gateway->upstream.proxy)
        add_secret(keeper, &config_blob, CONFIG_PARENT_PASSWORD, gateway->upstream.proxy->password);
    if (gateway->store && !keeper->run)
        add_secret(keeper, &config_blob, CONFIG_STORE_PASSWORD, gateway->store->password);
    for (size_t i = 0; i < gateway->identity.token_key_count && !keeper->run; i++)
        add_secret(keeper, &config_blob, CONFIG_TOKEN_KEY, gateway->identity.token_keys[i]);
    if (config_blob.failed || trusted.failed)
        must_have(NULL);
    json_t *order = json_pack("{ss sO}", "type", "configure", "listeners", keeper->endpoints);
    channel_send(keeper->worker.control, (struct message){order, buf_slice(&config_blob)});
}

void worker_process_announce_authority(struct keeper *keeper)
{
    LIST_EACH (link, &keeper->worker.threads)
        leaf_announce_rotation(CONTAINER_OF(link, struct thread_channel, link)->channel);
}

/* Ends whatever is left of the worker, and returns its wait status. */
static int reap(struct keeper *keeper)
{
    struct worker_process *worker = &keeper->worker;
    int status = 0;
    if (worker->pid > 0) {
        /* One that is already exiting keeps its own status. */
        kill(worker->pid, SIGKILL);
        while (waitpid(worker->pid, &status, 0) < 0 && errno == EINTR)
            continue;
    }
    questions_close(keeper);
    for (struct link *link; (link = list_pop(&worker->threads));) {
        struct thread_channel *thread = CONTAINER_OF(link, struct thread_channel, link);
        secret_store_forget(keeper->store, thread->channel);
        channel_free(thread->channel);
        free(thread);
    }
    timer_stop(&worker->exit_deadline);
    channel_free(worker->control);
    worker->control = NULL;
    worker->pid = 0;
    worker->state = WORKER_GONE;
    worker->unused = false;
    release_held_orders(worker);
    return status;
}

void worker_process_kill(struct keeper *keeper)
{
    reap(keeper);
    keeper_on_worker_gone(keeper);
}

static void on_worker_exit(struct keeper *keeper)
{
    int status = reap(keeper);
    if (keeper->phase == KEEPER_DRAINING && status == 0) {
        keeper_on_worker_gone(keeper);
        return;
    }
    struct problem problem;
    if (WIFSIGNALED(status))
        problem_set(&problem, "the gateway's worker was killed by signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    else
        problem_set(&problem, "the gateway's worker exited with status %d", WEXITSTATUS(status));
    keeper_fail(keeper, GATEWAY_FAILED, &problem);
}

static void on_answer(struct keeper *keeper, const char *rejection)
{
    if (keeper->worker.state != WORKER_STARTING) {
        reload_on_worker_answer(keeper, rejection);
    } else if (rejection) {
        struct problem problem;
        problem_set(&problem, "%s", rejection);
        keeper_fail(keeper, GATEWAY_BAD_INPUT, &problem);
    } else {
        keeper->worker.state = WORKER_RUNNING;
        keeper_on_worker_ready(keeper);
    }
}

static void on_configured(void *keeper, UNUSED struct message *message)
{
    on_answer(keeper, NULL);
}

static void on_rejected(void *keeper, struct message *message)
{
    on_answer(keeper, message_text(message, "why"));
}

static void on_ended(void *keeper, struct message *message)
{
    control_on_tenant_ended(keeper, (uint64_t)message_number(message, "serial"),
                            message_text(message, "cause"));
}

static void on_overlay_applied(void *keeper, struct message *message)
{
    control_on_overlay_applied(keeper, (uint64_t)message_number(message, "serial"));
}

#define STARTED (IN_PHASE(WORKER_STARTING) | IN_PHASE(WORKER_RUNNING))

static const struct message_row worker_messages[] = {
    {"configured", STARTED, on_configured},
    {"rejected", STARTED, on_rejected, {{"why", MEMBER_TEXT}}},
    {"overlay_applied", ANY_PHASE, on_overlay_applied, {{"serial", MEMBER_AMOUNT}}},
    {"ended", ANY_PHASE, on_ended, {{"serial", MEMBER_AMOUNT}, {"cause", MEMBER_TEXT}}},
    {0},
};

bool worker_process_receive(struct keeper *keeper, struct message *message, struct problem *problem)
{
    return message_dispatch(worker_messages, keeper->worker.state, keeper, message, problem) ==
           DISPATCH_HANDLED;
}

bool worker_process_receive_from_thread(struct keeper *keeper, struct channel *thread,
                                        struct message *message)
{
    return leaf_serve(keeper->authority, thread, message) ||
           secret_store_receive(keeper->store, thread, message) ||
           questions_receive(keeper, thread, message);
}

/* A worker that breaks the protocol may be under an attacker's control. */
static void on_violation(struct keeper *keeper, struct problem *problem)
{
    problem_prefix(problem, "the gateway's worker broke the protocol, and was killed");
    keeper_fail(keeper, GATEWAY_FAILED, problem);
}

static void on_control_message(void *owner, struct message *message)
{
    struct problem problem;
    if (!message)
        on_worker_exit(owner);
    else if (!worker_process_receive(owner, message, &problem))
        on_violation(owner, &problem);
}

static void on_thread_message(void *owner, struct message *message)
{
    struct thread_channel *thread = owner;
    struct keeper *keeper = thread->keeper;
    if (message && !worker_process_receive_from_thread(keeper, thread->channel, message))
        on_violation(keeper, &(struct problem){"a thread's message is unknown or malformed"});
    /* In a drain, the worker's threads end before it does. */
    else if (!message && keeper->phase != KEEPER_DRAINING)
        on_worker_exit(keeper);
}

/* A turn of the loop frees and allocates far more than the seven blocks of a size that glibc
 * caches. And memcpy's `rep movsb` is slow on AMD processors when the two sides are not aligned
 * alike, as TLS records never are. Only the environment can set these. */
#define WORKER_TUNABLES                                                                            \
    "GLIBC_TUNABLES=glibc.malloc.tcache_count=128:glibc.cpu.x86_rep_movsb_threshold=1048576"

/* Nothing of the keeper's, but for what an instrumented build needs. */
static void choose_environment(char **environment, size_t room)
{
    size_t count = 0;
    environment[count++] = WORKER_TUNABLES;
#if defined YETT_SANITIZED || defined YETT_COVERAGE
    for (char **entry = environ; *entry && count + 1 < room; entry++) {
        struct slice rest = slice_of(*entry), name = slice_take_item(&rest, '=');
        if (slice_ends(name, SLICE("SAN_OPTIONS")) || slice_starts(name, SLICE("GCOV_")))
            environment[count++] = *entry;
    }
#endif
    INVARIANT(count < room);
    environment[count] = NULL;
}

/* A fresh image: the worker gets none of this process's memory. Returns an errno, or 0. */
static int spawn_worker(int control_fd, pid_t *pid)
{
    char *arguments[] = {"yett", "worker", NULL}, *environment[8];
    choose_environment(environment, COUNT_OF(environment));
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    if (!(error = posix_spawn_file_actions_adddup2(&actions, control_fd, WORKER_CONTROL_FD)) &&
        !(error = posix_spawn_file_actions_addclosefrom_np(&actions, WORKER_CONTROL_FD + 1)) &&
        !(error = posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDWR, 0)) &&
        !(error = posix_spawn_file_actions_adddup2(&actions, 0, 1)))
        error = posix_spawn(pid, "/proc/self/exe", &actions, NULL, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static size_t thread_count(const struct keeper *keeper)
{
    size_t count = keeper->current->policy->gateway.workers;
    cpu_set_t cores;
    if (!count && !keeper->run && sched_getaffinity(0, sizeof cores, &cores) == 0)
        count = (size_t)CPU_COUNT(&cores);
    return LESSER(GREATER(count, 1), WORKER_MAX_THREADS);
}

static bool make_pair(int pair[2], struct problem *problem)
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0 ||
           problem_errno(problem, "cannot make a channel to the worker");
}

static bool add_thread(struct keeper *keeper, struct problem *problem)
{
    int pair[2];
    if (!make_pair(pair, problem))
        return false;
    struct thread_channel *thread = must_calloc(1, sizeof *thread);
    thread->keeper = keeper;
    thread->channel = must_have(channel_open(keeper->loop, pair[0], on_thread_message, thread));
    list_append(&keeper->worker.threads, &thread->link);
    send_order(&keeper->worker, json_pack("{ss}", "type", "thread"), pair[1]);
    return true;
}

static void on_exit_deadline(void *owner)
{
    struct problem problem;
    problem_set(&problem, "the gateway's worker did not finish in time, and was killed");
    keeper_fail(owner, GATEWAY_FAILED, &problem);
}

bool worker_process_start(struct keeper *keeper, struct problem *problem)
{
    struct worker_process *worker = &keeper->worker;
    INVARIANT(worker->state == WORKER_NOT_STARTED);
    int pair[2];
    if (!make_pair(pair, problem))
        return false;
    int error = spawn_worker(pair[1], &worker->pid);
    close(pair[1]);
    if (error) {
        close(pair[0]);
        errno = error;
        return problem_errno(problem, "cannot start the worker from /proc/self/exe");
    }
    worker->state = WORKER_STARTING;
    worker->control = must_have(channel_open(keeper->loop, pair[0], on_control_message, keeper));
    timer_init(&worker->exit_deadline, keeper->loop, on_exit_deadline, keeper);

    struct audit_port port = audit_sink_port(keeper->sink);
    channel_send(worker->control,
                 (struct message){json_pack("{ss}", "type", "audit"),
                                  .fds = {port.socket, port.health}, .fd_count = 2});
    for (size_t left = thread_count(keeper); left; left--)
        if (!add_thread(keeper, problem))
            return false;
    worker_process_configure(keeper, keeper->current);
    if (!worker->unused)
        release_held_orders(worker);
    return true;
}

static bool traffic_waits(const struct worker_process *worker)
{
    LIST_EACH (link, &worker->held_orders) {
        const struct held_order *held = CONTAINER_OF(link, struct held_order, link);
        if (held->watch.wanted && poll(&(struct pollfd){held->fd, POLLIN}, 1, 0) > 0)
            return true;
    }
    return false;
}

void worker_process_drain(struct keeper *keeper, int64_t grace_ms)
{
    struct worker_process *worker = &keeper->worker;
    if (worker->state == WORKER_NOT_STARTED || worker->unused) {
        /* What a sandbox sent just before its end still belongs on the record. */
        if (keeper->run && traffic_waits(worker))
            worker_process_need(keeper);
        else
            worker_process_kill(keeper);
    }
    if (!worker->control)
        return;
    send_order(worker, json_pack("{ss sI}", "type", "drain", "grace_ms", (json_int_t)grace_ms), -1);
    timer_start(&worker->exit_deadline, grace_ms + WORKER_EXIT_MS);
}

/* The worker's control thread: it carries out the keeper's orders, compiles policies so that no
 * traffic thread has to, and serves the admin listener. */
#include "gateway/worker/process.h"

#include "base/acceptor.h"
#include "base/clock.h"
#include "base/unix_socket.h"
#include "gateway/confine.h"
#include "gateway/worker/admin.h"
#include "gateway/worker/listener.h"
#include "gateway/worker/revoker.h"
#include "gateway/worker/settings.h"
#include "gateway/worker/tenant_manager.h"
#include "proxy/conn/pipeline.h"
#include "tenant/revoked_tokens.h"

#include <fcntl.h>
#include <malloc.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { DRAIN_POLL_MS = 2 };

enum phase {
    PHASE_NEW,      /* Only the channel to the keeper exists. */
    PHASE_STARTING, /* The audit log, the tenant manager and the revoker exist too. */
    PHASE_UNUSABLE, /* The first settings were rejected, so the keeper will end this process. */
    PHASE_SERVING,  /* There are settings, and the traffic threads run. */
};

struct process {
    enum phase phase;
    struct loop *loop;
    struct channel *keeper;
    struct audit_log *log;
    struct threads threads;
    struct tenant_manager *manager;
    struct revoker *revoker;
    struct admin *admin;
    struct worker_settings *settings; /* The newest; NULL until one has been usable. */
    uint64_t reloads_applied, reloads_failed, spans_dropped;
    int64_t drain_deadline_ms; /* 0 until told to drain. */
    struct timer drain_poll;
    atomic_bool busy; /* What the latest poll found. */
};

/* One that was rejected is posted to the threads too, so that the answers keep their order. */
struct change {
    struct process *process;
    struct worker_settings *fresh; /* NULL if it was rejected. */
    struct worker_settings *stale; /* NULL then too, and for the first. */
    struct problem problem;
};

static void adopt_change(struct traffic_thread *thread, void *owner)
{
    struct change *change = owner;
    if (change->stale)
        thread_use_settings(thread, change->fresh);
}

static void finish_change(void *owner)
{
    AUTO_FREE struct change *change = owner;
    struct process *process = change->process;
    if (!change->fresh) {
        channel_send(process->keeper, protocol_why("rejected", change->problem.text));
        return;
    }
    tenant_manager_revalidate(process->manager, process->settings);
    process->reloads_applied += change->stale != NULL;
    worker_settings_free(change->stale);
    channel_send(process->keeper, (struct message){json_pack("{ss}", "type", "configured")});
}

static void configure(void *owner, struct message *message)
{
    struct process *process = owner;
    struct change *change = must_calloc(1, sizeof *change);
    change->process = process;
    change->fresh = worker_settings_new(process->loop, message, &change->problem);
    if (change->fresh) {
        revoker_configure(process->revoker, change->fresh);
        change->stale = process->settings;
        process->settings = change->fresh;
        if (!change->stale)
            threads_start(&process->threads, change->fresh);
    }
    process->phase = process->settings ? PHASE_SERVING : PHASE_UNUSABLE;
    threads_each(&process->threads, adopt_change, finish_change, change);
}

static void count_failed_reload(void *owner, UNUSED struct message *message)
{
    struct process *process = owner;
    process->reloads_failed++;
}

static void count_dropped_spans(void *owner, struct message *message)
{
    struct process *process = owner;
    process->spans_dropped = message_number(message, "total");
}

static void add_revocations(void *owner, struct message *message)
{
    struct process *process = owner;
    revoker_add_lines(process->revoker, message->bytes);
}

static void open_audit(void *owner, struct message *message)
{
    struct process *process = owner;
    process->threads.audit.socket = message_take_fd(message, 0);
    process->threads.audit.health = message_take_fd(message, 1);
    process->log = must_have(audit_log_open(process->loop, process->threads.audit));
    process->manager = tenant_manager_new(&process->threads, process->keeper, process->log);
    process->revoker = revoker_new(&process->threads);
    process->phase = PHASE_STARTING;
}

static void add_thread(void *owner, struct message *message)
{
    struct process *process = owner;
    threads_add(&process->threads, message_take_fd(message, 0));
}

static void attach(void *owner, struct message *message)
{
    struct process *process = owner;
    tenant_manager_attach(process->manager, process->settings, message);
}

static void set_overlay(void *owner, struct message *message)
{
    struct process *process = owner;
    tenant_manager_set_overlay(process->manager, (uint64_t)message_number(message, "serial"),
                               json_object_get(message->json, "list"));
}

static void detach(void *owner, struct message *message)
{
    struct process *process = owner;
    struct tenant *tenant =
        tenant_manager_attached(process->manager, (uint64_t)message_number(message, "serial"));
    if (tenant)
        tenants_end(process->threads.tenants, tenant, "detached");
}

static void listen_on(void *owner, struct message *message)
{
    struct process *process = owner;
    uint64_t serial = (uint64_t)message_number(message, "serial");
    enum socket_kind kind = (enum socket_kind)message_number(message, "kind");
    struct tenant *tenant = serial ? tenant_manager_attached(process->manager, serial) : NULL;
    if (process->drain_deadline_ms || (serial && !tenant))
        return;
    if (tenant && !message->fd_count)
        tenants_end(process->threads.tenants, tenant, fault_name(FAULT_NO_RESOURCES));
    else if (!message->fd_count)
        worker_fail("it has no descriptor left to start with; raise the limit on open files");
    else if (kind == SOCKET_ADMIN)
        admin_listen(process->admin, message_take_fd(message, 0));
    else
        listener_open(&process->threads, message_take_fd(message, 0), kind,
                      (size_t)message_number(message, "index"), tenant);
}

static void note_if_busy(struct traffic_thread *thread, void *owner)
{
    struct process *process = owner;
    if (pipeline_busy(thread->worker.pipeline))
        process->busy = true;
}

static void stop_if_drained(void *owner)
{
    struct process *process = owner;
    if (process->busy && clock_ms() < process->drain_deadline_ms)
        timer_start(&process->drain_poll, DRAIN_POLL_MS);
    else
        loop_stop(process->loop);
}

static void poll_drain(void *owner)
{
    struct process *process = owner;
    process->busy = false;
    threads_each(&process->threads, note_if_busy, stop_if_drained, process);
}

static void drain_pipeline(struct traffic_thread *thread, UNUSED void *owner)
{
    pipeline_drain(thread->worker.pipeline);
}

/* A round of its own: by now each thread has been posted the last connections handed to it. */
static void drain_pipelines(void *owner)
{
    struct process *process = owner;
    threads_each(&process->threads, drain_pipeline, poll_drain, process);
}

static void stop_accepting(struct traffic_thread *thread, UNUSED void *owner)
{
    worker_listeners_stop_accepting(thread);
}

static void drain(void *owner, struct message *message)
{
    struct process *process = owner;
    bool begun = process->drain_deadline_ms != 0;
    process->drain_deadline_ms = clock_ms() + message_number(message, "grace_ms");
    if (!begun)
        threads_each(&process->threads, stop_accepting, drain_pipelines, process);
}

#define SERVING IN_PHASE(PHASE_SERVING)
#define STARTING IN_PHASE(PHASE_STARTING)

static const struct message_row keeper_messages[] = {
    {"audit", IN_PHASE(PHASE_NEW), open_audit, .least_fds = 2, .most_fds = 2},
    {"thread", STARTING, add_thread, .least_fds = 1, .most_fds = 1},
    {"configure", STARTING | SERVING, configure, {{"listeners", MEMBER_TEXTS}}},
    {"reload_failed", SERVING, count_failed_reload},
    {"spans_dropped", SERVING, count_dropped_spans, {{"total", MEMBER_AMOUNT}}},
    {"revoked", SERVING, add_revocations},
    {"attach",
     SERVING,
     attach,
     {{"serial", MEMBER_AMOUNT},
      {"id", MEMBER_TEXT},
      {"policy", MEMBER_TEXT},
      {"bandwidth", MEMBER_AMOUNT},
      {"asks", MEMBER_FLAG},
      {"resumable", MEMBER_FLAG}},
     .most_fds = 1},
    {"overlay", SERVING, set_overlay, {{"serial", MEMBER_AMOUNT}, {"list", MEMBER_OBJECT}}},
    /* A socket that there was no room for ends only its own sandbox. */
    {"listen",
     SERVING,
     listen_on,
     {{"kind", MEMBER_AMOUNT}, {"index", MEMBER_AMOUNT}, {"serial", MEMBER_AMOUNT}},
     .most_fds = 1},
    {"detach", SERVING, detach, {{"serial", MEMBER_AMOUNT}}},
    {"drain", SERVING, drain, {{"grace_ms", MEMBER_AMOUNT}}},
    {0},
};

static void on_keeper_message(void *owner, struct message *message)
{
    struct process *process = owner;
    struct problem problem;
    if (!message)
        worker_fail_orphaned();
    if (process->phase != PHASE_UNUSABLE &&
        message_dispatch(keeper_messages, process->phase, process, message, &problem) !=
            DISPATCH_HANDLED)
        worker_fail(problem.text);
}

static void report_status(void *owner, struct admin_status *status)
{
    struct process *process = owner;
    for (size_t i = 0; i < process->threads.count; i++)
        metrics_merge(&status->total, &process->threads.all[i]->worker.metrics);
    status->gauges = (struct metrics_gauges){
        .sandboxes = tenants_count(process->threads.tenants),
        .reloads_applied = process->reloads_applied,
        .reloads_failed = process->reloads_failed,
        .spans_dropped = process->spans_dropped,
        .audit_healthy = audit_healthy(process->log),
        .draining = process->drain_deadline_ms != 0,
    };
    if (status->gauges.draining)
        status->unready = "draining\n";
    else if (!status->gauges.audit_healthy &&
             process->settings->policy->gateway.audit.on_error == ON_ERROR_DENY)
        status->unready = "the audit file cannot be written\n";
    else if (revoked_tokens_unread(process->threads.revocations) &&
             process->settings->identity.store->on_error == ON_ERROR_DENY)
        status->unready = "the store's revocations have not been read\n";
}

static bool prepare(struct process *process, struct problem *problem)
{
    /* A terminal or a service manager signals both processes, and the keeper decides. */
    static const int ignored[] = {SIGPIPE, SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    prctl(PR_SET_NAME, "yett-worker");

    process->threads.first_reserved_fd = acceptor_first_reserved();
    /* Streams take and return their buffers every turn, which must not cost a system call. */
    mallopt(M_MMAP_THRESHOLD, 1 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);

    /* jansson would read /dev/urandom for this, and fall back on a value that can be guessed. */
    size_t seed;
    random_fill(&seed, sizeof seed);
    json_object_seed(seed | 1);

    /* The last moment at which the system's OpenSSL configuration can be read. A run waits for this
     * process to exit, so OpenSSL's tables are left to the kernel to free. */
    if (!OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL))
        return problem_set(problem, "OpenSSL does not start; check its configuration");
    bool landlock = confine_has_landlock();
    if (!landlock)
        upstream_preload_roots();
    return confine_worker(landlock, problem);
}

static void finish(struct process *process)
{
    threads_stop(&process->threads);
    admin_free(process->admin);
    /* What the threads posted last may post once more. */
    loop_run_once(process->loop, 0);
    loop_run_once(process->loop, 0);
    timer_stop(&process->drain_poll);
    revoker_free(process->revoker);
    tenant_manager_free(process->manager);
    worker_settings_free(process->settings);
    audit_log_close(process->log);
    channel_free(process->keeper);
    loop_free(process->loop);
}

int worker_process_run(void)
{
    struct ucred keeper;
    if (!unix_peer(WORKER_CONTROL_FD, &keeper) || keeper.pid != getppid()) {
        say("`yett worker` is started by `yett serve` and `yett run`, not by hand");
        return GATEWAY_BAD_INPUT;
    }
    struct process process = {0};
    struct problem problem;
    if (!prepare(&process, &problem))
        worker_fail(problem.text);

    /* The channel gets a duplicate, so that the keeper reads end of file only at the exit. */
    process.loop = process.threads.control = must_have(loop_new());
    process.keeper = must_have(channel_open(
        process.loop, fcntl(WORKER_CONTROL_FD, F_DUPFD_CLOEXEC, 0), on_keeper_message, &process));
    process.admin = admin_new(process.loop, report_status, &process);
    timer_init(&process.drain_poll, process.loop, poll_drain, &process);
    loop_run(process.loop);
    finish(&process);
    return 0;
}

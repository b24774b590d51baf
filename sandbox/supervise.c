#include "sandbox/run.h"

#include "base/clock.h"
#include "sandbox/attach.h"
#include "sandbox/confine/landlock.h"
#include "sandbox/confine/seccomp_notify.h"
#include "sandbox/environment.h"
#include "sandbox/fs/secret_files.h"
#include "sandbox/limits/resource_usage.h"
#include "sandbox/link.h"
#include "sandbox/net/network.h"
#include "sandbox/net/packets.h"

#include <sys/signalfd.h>
#include <unistd.h>

enum {
    LIMIT_CHECK_MS = 100,
    TIMEOUT_GRACE_MS = 1000, /* The init keeps the time. Past this, it is not trusted to. */
    SAMPLE_MS = 1000,        /* For the first SAMPLE_OFTEN_MS; then ten times as long. */
    SAMPLE_OFTEN_MS = 5 * 60 * 1000,
};

static const int passed_signals[] = {SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                                     SIGALRM, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};

struct supervisor {
    struct run *run;
    int signals;
    bool stop_asked; /* The caller has sent a signal that stops, so it expects to see a stop. */
    struct watch link_watch, control_watch, signal_watch, queue_watch, listener_watch;
    struct timer limit_check, sample;
    struct seccomp_notify notify;
};

static sigset_t passed_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(passed_signals); i++)
        sigaddset(&set, passed_signals[i]);
    return set;
}

void supervise_block_signals(struct plan *plan)
{
    sigset_t set = passed_set();
    sigaddset(&set, SIGCHLD);
    sigaddset(&set, SIGPIPE);
    sigprocmask(SIG_BLOCK, &set, &plan->caller_mask);
}

static void end(struct run *run, enum run_cause cause, int status, const char *reason)
{
    loop_stop(run->loop);
    if (run->cause != CAUSE_NONE)
        return;
    run->cause = cause;
    run->status = status;
    problem_set(&run->reason, "%s", reason);
}

static void start_watch(struct supervisor *s, struct watch *watch, int fd,
                        void (*callback)(void *, short))
{
    watch_init(watch, s->run->loop, fd, callback, s);
    if (!watch_want(watch, EV_READ))
        end(s->run, CAUSE_FAILURE, STATUS_OWN_FAILURE,
            "cannot watch over the sandbox: out of memory or descriptors");
}

static int take_fd(struct message *message, size_t index)
{
    if (index >= message->fd_count)
        return -1;
    int fd = message->fds[index];
    message->fds[index] = -1;
    return fd;
}

static void end_if_over_limit(struct run *run, bool timed_out)
{
    const struct sandbox_limits *limits = &run->plan.limits;
    struct problem why;
    if (cgroup_ran_out_of_memory(&run->cgroup)) {
        problem_set(&why,
                    "the sandbox ran out of memory at its limit of %g MiB; raise it with --memory",
                    (double)limits->memory_bytes / MIB);
        end(run, CAUSE_MEMORY, STATUS_SIGNAL_BASE + SIGKILL, why.text);
    } else if (timed_out) {
        problem_set(&why, "the sandbox timed out after %gs; raise the limit with --timeout",
                    (double)limits->timeout_ms / 1000);
        end(run, CAUSE_TIMEOUT, STATUS_TIMEOUT, why.text);
    } else if (limits->cpu_time_ms &&
               cgroup_cpu_ms(&run->cgroup) >= (uint64_t)limits->cpu_time_ms) {
        problem_set(&why,
                    "the sandbox used up its %gs of CPU time; raise the limit with --cpu-time",
                    (double)limits->cpu_time_ms / 1000);
        end(run, CAUSE_CPU_TIME, STATUS_TIMEOUT, why.text);
    }
}

static void on_limit_check(void *owner)
{
    struct supervisor *s = owner;
    int64_t timeout_ms = s->run->plan.limits.timeout_ms;
    end_if_over_limit(s->run, timeout_ms &&
                                  clock_ms() - s->run->started_ms > timeout_ms + TIMEOUT_GRACE_MS);
    timer_start(&s->limit_check, LIMIT_CHECK_MS);
}

static void on_sample(void *owner)
{
    struct supervisor *s = owner;
    struct run *run = s->run;
    run->usage = (struct resource_usage){0};
    usage_read_processes(run->proc, &run->usage);
    cgroup_read_usage(&run->cgroup, &run->usage);
    usage_record(&run->usage, run->netfilter, run->log, run->plan.id);
    timer_start(&s->sample,
                clock_ms() - run->started_ms < SAMPLE_OFTEN_MS ? SAMPLE_MS : 10 * SAMPLE_MS);
}

static void pass_signal(struct run *run, int number, enum signal_reach reach)
{
    link_send(run->link,
              json_pack("{ss si si}", "type", "signal", "number", number, "reach", reach), NULL, 0);
}

static void signal_group(void *run, int number)
{
    pass_signal(run, number, REACH_GROUP);
}

static void on_signal(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct signalfd_siginfo info;
    if (read(s->signals, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    bool stops = number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
    if (s->run->phase == RUN_BUILDING) {
        if (stops)
            terminal_stop_with(number);
        else if (number != SIGWINCH && number != SIGCONT)
            end(s->run, CAUSE_SIGNAL, STATUS_SIGNAL_BASE + number, "");
        return;
    }
    s->stop_asked = stops || (s->stop_asked && number != SIGCONT);
    /* A hangup goes only to a session's leader, which the launcher may be. */
    bool from_terminal =
        info.ssi_code == SI_KERNEL && number != SIGHUP && number != SIGALRM && number != SIGCONT;
    pass_signal(s->run, number, from_terminal ? REACH_UNLESS_IN_GROUP : REACH_COMMAND);
}

static void on_packets(void *owner, UNUSED short ready)
{
    struct run *run = ((struct supervisor *)owner)->run;
    packets_serve(run->queue, run->log, run->plan.id);
}

static void on_system_call(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    if (!seccomp_notify_serve(&s->notify))
        watch_want(&s->listener_watch, 0);
}

static void take_network(struct run *run, struct message *message)
{
    size_t next = 0;
    run->netfilter = take_fd(message, next++);
    if (message_number(message, "queue"))
        run->queue = take_fd(message, next++);
    json_t *kinds = json_array();
    for (size_t i = next; i < message->fd_count; i++)
        json_array_append_new(kinds, json_string(network_socket_kind(i - next)));
    link_send(run->control, json_pack("{ss so}", "type", "sockets", "kinds", kinds),
              message->fds + next, message->fd_count - next);
}

static void take_exit(struct run *run, const struct message *message)
{
    run->emptied = true;
    run->usage = (struct resource_usage){
        .cpu_ms = GREATER(run->usage.cpu_ms, (uint64_t)message_number(message, "cpu_ms")),
        .io_read_bytes = (uint64_t)message_number(message, "io_read_bytes"),
        .io_write_bytes = (uint64_t)message_number(message, "io_write_bytes"),
    };
    end_if_over_limit(run, message_number(message, "timed_out"));
    int number = (int)message_number(message, "signal");
    if (number)
        end(run, CAUSE_SIGNAL, STATUS_SIGNAL_BASE + number, "");
    else
        end(run, CAUSE_EXIT, (int)message_number(message, "status"), "");
}

static void take_failure(struct run *run, const struct message *message)
{
    struct problem why;
    int status = (int)message_number(message, "status");
    problem_set(&why, "%.*s", SLICE_ARG(message->bytes));
    if (status == STATUS_NOT_FOUND)
        environment_explain_missing(&run->plan, &why);
    end(run, status == STATUS_OWN_FAILURE ? CAUSE_FAILURE : CAUSE_NOT_STARTED, status, why.text);
}

static void on_link(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct run *run = s->run;
    AUTO_BUF struct buf storage = {0};
    struct message message;
    if (!message_receive(run->link, -1, &storage, &message)) {
        end(run, CAUSE_FAILURE, STATUS_OWN_FAILURE,
            "the sandbox's init died, and the command with it");
        return;
    }
    if (message_is(&message, "network")) {
        take_network(run, &message);
    } else if (message_is(&message, "built")) {
        run->proc = take_fd(&message, 0);
        run->changes = take_fd(&message, 1);
    } else if (message_is(&message, "confined")) {
        run->listener = take_fd(&message, 0);
        s->notify =
            (struct seccomp_notify){run->listener, run->log, run->plan.id, signal_group, run};
        if (run->listener >= 0)
            start_watch(s, &s->listener_watch, run->listener, on_system_call);
        if (run->queue >= 0)
            start_watch(s, &s->queue_watch, run->queue, on_packets);
    } else if (message_is(&message, "stopped") && (run->plan.terminal || s->stop_asked)) {
        audit_log_flush(run->log);
        terminal_stop_with((int)message_number(&message, "number"));
    } else if (message_is(&message, "exited")) {
        take_exit(run, &message);
    } else if (message_is(&message, "failed")) {
        take_failure(run, &message);
    }
    message_release(&message);
}

static void record_limit(struct audit_log *log, const char *name, uint64_t value, bool enforced)
{
    if (value && enforced)
        audit_number(log, name, (int64_t)value);
}

static void record_start(const struct run *run)
{
    const struct plan *plan = &run->plan;
    struct audit_log *log = run->log;
    audit_begin(log, "lifecycle", plan->id);
    audit_string(log, "event", "start");
    audit_list_begin(log, "command");
    for (char **word = plan->command; *word; word++)
        audit_list_item(log, slice_of(*word));
    audit_list_end(log);
    audit_string(log, "workspace", plan->workspace);
    audit_string(log, "runtime", plan->spec->runtime == RUNTIME_GVISOR ? "gvisor" : "native");
    audit_string(log, "profile", plan->strict ? "strict" : "default");
    audit_number(log, "landlock", plan->spec->runtime == RUNTIME_NATIVE ? landlock_version() : 0);
    record_limit(log, "memory_limit", plan->limits.memory_bytes,
                 run->cgroup.enforced & 1U << CONTROL_MEMORY);
    record_limit(log, "disk_limit", plan->limits.disk_bytes, true);
    record_limit(log, "pids_limit", plan->limits.pids,
                 !plan->user.owns_system || (run->cgroup.enforced & 1U << CONTROL_PIDS));
    record_limit(log, "millicpus_limit", plan->limits.millicpus, true);
    record_limit(log, "timeout_ms", (uint64_t)plan->limits.timeout_ms, true);
    audit_end(log);
}

static bool list_protected(struct run *run, const struct plan *plan, json_t *attached,
                           struct buf *masks, struct problem *problem)
{
    json_t *hidden = json_object_get(attached, "hidden");
    if (!git_guard_begin(&run->git, plan, masks, problem))
        return false;
    for (size_t i = 0; i < run->launch->private_file_count; i++)
        masks_hide(masks, plan, run->launch->private_files[i]);
    for (size_t i = 0; i < json_array_size(hidden); i++)
        if (json_is_string(json_array_get(hidden, i)))
            masks_hide(masks, plan, json_string_value(json_array_get(hidden, i)));
    return !masks->failed || problem_set(problem, "out of memory");
}

/* In the end, --out is written to as a write-through workspace would be. */
static bool list_kept(struct run *run, json_t *attached, struct problem *problem)
{
    char path[PATH_MAX];
    if (run->out < 0)
        return true;
    if (!realpath(run->plan.spec->out, path))
        return problem_errno(problem, "--out %s", run->plan.spec->out);
    struct plan through = run->plan;
    through.shares =
        &(struct share){.source = path, .target = run->plan.workspace, .kind = SHARE_WRITABLE};
    through.share_count = 1;
    return list_protected(run, &through, attached, &run->kept, problem);
}

static bool list_masks(struct run *run, json_t *attached, struct buf *masks,
                       struct problem *problem)
{
    masks_pin_shares(masks, &run->plan);
    if (!list_protected(run, &run->plan, attached, masks, problem) ||
        !secret_files_hide(masks, &run->plan, json_object_get(attached, "secret_files"), problem))
        return false;
    masks_hide_caller(masks, &run->plan);
    return list_kept(run, attached, problem);
}

static bool start(struct supervisor *s, struct message *attached, struct problem *problem)
{
    struct run *run = s->run;
    run->audit = take_fd(attached, 0);
    if (run->audit < 0)
        return problem_set(problem, "the gateway gave no way to keep the record");
    run->log = must_have(audit_log_open(run->loop, (struct audit_port){run->audit, -1}));
    run->phase = RUN_STARTED;
    run->started_ms = clock_ms();
    record_start(run);

    AUTO_BUF struct buf bytes = {.sensitive = true};
    if (!list_masks(run, attached->json, &bytes, problem))
        return false;
    json_int_t mask_bytes = (json_int_t)bytes.len;
    if (!environment_build(&bytes, &run->plan, attached->json, problem))
        return false;
    buf_add(&bytes, attached->bytes);
    if (bytes.failed)
        return problem_set(problem, "out of memory");
    json_t *json = json_pack("{ss ss sI}", "type", "start", "ca", message_text(attached, "ca"),
                             "mask_bytes", mask_bytes);
    /* An init that has failed has left its reason on the link. */
    if (!message_send(run->link, (struct message){json, buf_slice(&bytes)}))
        shutdown(run->link, SHUT_WR);
    if (cgroup_has(&run->cgroup, CONTROL_MEMORY) || run->plan.limits.cpu_time_ms ||
        run->plan.limits.timeout_ms)
        timer_start(&s->limit_check, LIMIT_CHECK_MS);
    timer_start(&s->sample, SAMPLE_MS);
    return true;
}

static void on_control(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct run *run = s->run;
    AUTO_BUF struct buf storage = {0};
    struct message message;
    struct problem why;
    if (!message_receive(run->control, -1, &storage, &message)) {
        end(run, CAUSE_GATEWAY, STATUS_OWN_FAILURE,
            "the gateway is gone, so the sandbox was ended");
        return;
    }
    if (message_is(&message, "refused")) {
        end(run, CAUSE_GATEWAY, STATUS_OWN_FAILURE, message_text(&message, "why"));
    } else if (message_is(&message, "failed")) {
        problem_set(&why, "the gateway failed, so the sandbox was ended: %s",
                    message_text(&message, "why"));
        end(run, CAUSE_GATEWAY, STATUS_OWN_FAILURE, why.text);
    } else if (message_is(&message, "attached") && run->phase == RUN_BUILDING &&
               !start(s, &message, &why)) {
        end(run, CAUSE_FAILURE, STATUS_OWN_FAILURE, why.text);
    }
    message_release(&message);
}

void supervise(struct run *run)
{
    sigset_t set = passed_set();
    struct supervisor s = {.run = run, .signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC)};
    timer_init(&s.limit_check, run->loop, on_limit_check, &s);
    timer_init(&s.sample, run->loop, on_sample, &s);
    start_watch(&s, &s.signal_watch, s.signals, on_signal);
    start_watch(&s, &s.link_watch, run->link, on_link);
    start_watch(&s, &s.control_watch, run->control, on_control);
    if (run->cause == CAUSE_NONE)
        loop_run(run->loop);

    if (run->log && run->queue >= 0)
        packets_serve(run->queue, run->log, run->plan.id);
    struct watch *watches[] = {&s.link_watch, &s.control_watch, &s.signal_watch, &s.queue_watch,
                               &s.listener_watch};
    for (size_t i = 0; i < COUNT_OF(watches); i++)
        watch_want(watches[i], 0);
    timer_stop(&s.limit_check);
    timer_stop(&s.sample);
    close_descriptor(&s.signals);
}

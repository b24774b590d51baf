/* The supervisor's side of the guest: its defaults, the first command, and the shutdown. */
#include "base/clock.h"
#include "sandbox/control/managed.h"
#include "sandbox/descriptors.h"
#include "sandbox/environment.h"
#include "sandbox/supervisor/state.h"

#include <errno.h>
#include <unistd.h>

enum {
    GUEST_START_MS = 120 * 1000, /* For the runtime to start it, on a busy host. */
    SHUTDOWN_MS = GUEST_DRAIN_MS + 3000,
    DRAIN_CHECK_MS = 2,
    BRIEF_COMMAND_MS = 2, /* One that ends sooner is spared the start of the gateway's worker. */
};

static void on_ready(void *owner)
{
    ((struct supervisor *)owner)->workload.answered = true;
}

static void on_lost(void *owner, const char *why)
{
    struct supervisor *s = owner;
    struct problem reason;
    if (s->workload.answered)
        problem_set(&reason, "%s", why);
    else
        problem_set(&reason, "%s could not start the sandbox (%s); any words of its own are above",
                    s->plan.runtime->title, why);
    s->workload.answered = false;
    if (s->workload.drain_until_ms)
        return; /* The guest exits after SHUTDOWN. */
    jail_read_messages(s);
    limits_check(s, false);
    supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, reason.text);
}

static void on_set_up(void *owner, const struct guest_result *result)
{
    struct supervisor *s = owner;
    if (result->error)
        supervisor_end(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, result->message);
    else if (!s->plan.command[0])
        supervisor_started(s);
}

bool workload_set_up(struct supervisor *s, const struct message *attached, struct slice variables,
                     struct problem *problem)
{
    static const struct guest_stream_events events = {.on_end = on_set_up};
    const struct sandbox_limits *limits = &s->plan.limits;
    AUTO_BUF struct buf environment = {.sensitive = true};
    if (!environment_build(&environment, &s->plan, attached->json, attached->bytes, problem))
        return false;
    const struct launch_managed *managed = s->launch->managed;
    if (managed)
        buf_add(&environment, managed->variables);
    buf_add(&environment, variables);
    environment_say_if_another_runs(&s->plan);
    /* The supervisor enforces both limits. The guest's are for while that is suspended. */
    struct guest_request setup = {
        .operation = GUEST_SETUP,
        .environment = buf_slice(&environment),
        .user = s->plan.user_name,
        .directory = s->plan.workspace,
        .timeout_ms = (uint64_t)limits->timeout_ms,
        .cpu_seconds = limits->cpu_time_ms ? (uint64_t)limits->cpu_time_ms / 1000 + 2 : 0,
    };
    if (s->managed && !setup.user)
        setup.user = MANAGED_USER;
    if (s->managed && !s->plan.spec->workspace && (!s->plan.image || !s->plan.workspace[1]))
        setup.directory = "~";
    if (managed && *managed->user)
        setup.user = managed->user;
    if (managed && *managed->directory)
        setup.directory = managed->directory;
    return guest_start(s->workload.guest, &setup, &events, s, problem) != NULL;
}

static void on_still_running(void *owner)
{
    struct supervisor *s = owner;
    if (s->phase == PHASE_RUNNING && s->attachment)
        attachment_expect_traffic(s->attachment);
}

static void on_command_started(void *owner, UNUSED uint32_t pid)
{
    struct supervisor *s = owner;
    supervisor_started(s);
    timer_stop(&s->workload.still_running);
    timer_init(&s->workload.still_running, s->loop, on_still_running, s);
    timer_start(&s->workload.still_running, BRIEF_COMMAND_MS);
}

static void on_command_stopped(void *owner, int signal)
{
    signals_command_stopped(owner, signal);
}

static void on_command_output(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct workload *workload = &((struct supervisor *)owner)->workload;
    if (workload->output.folder)
        output_write(&workload->output, channel == GUEST_OUTPUT ? STDOUT_FILENO : STDERR_FILENO,
                     bytes);
    guest_consumed(workload->command, bytes.len);
}

static void end_not_started(struct supervisor *s, const struct guest_result *result)
{
    struct problem why;
    int status = guest_exit_status(result);
    problem_set(&why, "%s%s", result->message,
                result->error != EACCES ? ""
                : s->plan.programs ? " (--program must list it, and a script's interpreter too)"
                : s->plan.strict   ? " (the strict profile runs nothing from a writable place)"
                                   : "");
    if (status == STATUS_NOT_FOUND)
        environment_explain_missing(&s->plan, &why);
    supervisor_end(s, status == STATUS_OWN_FAILURE ? CAUSE_FAILURE : CAUSE_NOT_STARTED, status,
                   why.text);
}

static void on_command_ended(void *owner, const struct guest_result *result)
{
    struct supervisor *s = owner;
    s->workload.command = NULL;
    struct guest_relay *relay = s->workload.relay;
    s->workload.relay = NULL;
    if (s->cause == CAUSE_NONE)
        limits_check(s, result->timed_out);
    if (s->cause == CAUSE_NONE && result->error)
        end_not_started(s, result);
    else if (s->cause == CAUSE_NONE)
        supervisor_end(s,
                       timer_running(&s->stop_grace) ? CAUSE_STOPPED
                       : result->signal              ? CAUSE_SIGNAL
                                                     : CAUSE_EXIT,
                       guest_exit_status(result), "");
    guest_relay_free(relay);
}

static bool spawn_relayed(struct supervisor *s, struct guest_request spawn, struct problem *problem)
{
    static const struct guest_relay_events events = {on_command_started, on_command_stopped,
                                                     on_command_ended};
    const int streams[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
    s->workload.relay = guest_relay_start(s->workload.guest, spawn, streams, &events, s, problem);
    descriptors_drop_input_and_output();
    return s->workload.relay != NULL;
}

static bool spawn_command(struct supervisor *s, struct problem *problem)
{
    static const struct guest_stream_events events = {.on_started = on_command_started,
                                                      .on_data = on_command_output,
                                                      .on_stopped = on_command_stopped,
                                                      .on_end = on_command_ended};
    const struct plan *plan = &s->plan;
    AUTO_BUF struct buf arguments = {0};
    for (char **word = plan->command; *word; word++)
        guest_list_add(&arguments, *word);
    if (arguments.failed)
        return problem_set(problem, "out of memory");
    struct guest_request spawn = {
        .operation = GUEST_SPAWN,
        .arguments = buf_slice(&arguments),
        .flags = plan->spec->trace ? GUEST_TRACED : 0,
        .blocked_signals = guest_signal_bits(&plan->caller_mask),
    };
    if (plan->inherits) {
        spawn.stdio = GUEST_INHERIT;
        spawn.flags |= plan->terminal ? GUEST_KEEP_GROUP : 0;
    } else if (plan->detached) {
        spawn.flags |= GUEST_NO_INPUT;
        if (!output_open(&s->workload.output, s->entry.path, problem))
            return false;
    } else {
        return spawn_relayed(s, spawn, problem);
    }
    s->workload.command = guest_start(s->workload.guest, &spawn, &events, s, problem);
    return s->workload.command != NULL;
}

bool workload_start(struct supervisor *s, const struct message *attached, struct problem *problem)
{
    static const struct guest_events events = {on_ready, on_lost};
    struct workload *workload = &s->workload;
    int channel = s->jail.channel;
    s->jail.channel = -1;
    workload->guest = guest_open(s->loop, channel, channel, GUEST_START_MS, &events, s);
    workload->clients = guest_mux_new(workload->guest, events_write_request, s);
    return workload_set_up(s, attached, SLICE(""), problem) &&
           (!s->plan.command[0] || spawn_command(s, problem));
}

bool workload_signal(struct workload *workload, int signal, enum guest_reach reach)
{
    if (workload->relay)
        return guest_relay_signal(workload->relay, signal);
    if (workload->command)
        guest_signal(workload->command, signal, reach);
    return workload->command != NULL;
}

static void on_drain_check(void *owner)
{
    struct supervisor *s = owner;
    struct workload *workload = &s->workload;
    bool delivering =
        workload->relay || s->publisher.connection_count || guest_mux_has_output(workload->clients);
    if (delivering && clock_ms() < workload->drain_until_ms)
        timer_start(&workload->drain, DRAIN_CHECK_MS);
    else
        loop_stop(s->loop);
}

static void on_shut_down(void *owner, const struct guest_result *result)
{
    struct supervisor *s = owner;
    s->usage = (struct resource_usage){.cpu_ms = GREATER(s->usage.cpu_ms, result->cpu_ms),
                                       .io_read_bytes = result->io_read_bytes,
                                       .io_write_bytes = result->io_write_bytes};
    s->workload.drain_until_ms = clock_ms() + GUEST_DRAIN_MS;
    timer_init(&s->workload.drain, s->loop, on_drain_check, s);
    on_drain_check(s);
}

void workload_shut_down(struct supervisor *s)
{
    static const struct guest_stream_events events = {.on_end = on_shut_down};
    struct problem ignored;
    publish_stop_listening(&s->publisher);
    struct guest_stream *shutdown = guest_start(
        s->workload.guest, &(struct guest_request){GUEST_SHUTDOWN}, &events, s, &ignored);
    if (shutdown)
        guest_expect_end(shutdown, SHUTDOWN_MS);
    else
        loop_stop(s->loop);
}

void workload_free(struct workload *workload)
{
    timer_stop(&workload->still_running);
    timer_stop(&workload->drain);
    guest_relay_free(workload->relay);
    guest_mux_free(workload->clients);
    guest_close(workload->guest);
    output_close(&workload->output);
    *workload = (struct workload){0};
}

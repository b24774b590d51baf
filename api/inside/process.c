#include "api/inside/process.h"

#include "api/http/members.h"
#include "base/clock.h"
#include "base/encoding.h"

#include <errno.h>

static void adopt_next(struct inside *);

static void free_process(struct process *process)
{
    list_remove(&process->link);
    process->inside->process_count--;
    timer_stop(&process->deadline);
    json_decref(process->label);
    free(process);
}

void processes_free(struct inside *inside)
{
    LIST_EACH (link, &inside->processes)
        free_process(CONTAINER_OF(link, struct process, link));
}

static void return_credit(struct process *process)
{
    LIST_EACH (link, &process->followers)
        if (api_reply_congested(rpc_call_of(link)->request))
            return;
    guest_consumed(process->stream, process->unconsumed);
    process->unconsumed = 0;
}

static void on_follower_changed(struct call *call)
{
    return_credit(call->owner);
}

static void send_start(const struct process *process, struct call *call)
{
    char message[sizeof "{\"event\":{\"start\":{\"pid\":4294967295}}}"];
    snprintf(message, sizeof message, "{\"event\":{\"start\":{\"pid\":%u}}}", process->pid);
    rpc_send_text(call, message);
}

void process_follow(struct process *process, struct call *call)
{
    call->owner = process;
    call->on_drain = call->on_close = on_follower_changed;
    list_append(&process->followers, &call->link);
    if (process->pid)
        send_start(process, call);
}

static void on_deadline(void *owner)
{
    struct process *process = owner;
    int64_t timeout_ms = json_count(process->label, "timeout_ms", 0);
    /* Time in a pause is not the command's own. */
    if (sandbox_is_paused(process->inside->sandbox)) {
        timer_start(&process->deadline, GREATER(timeout_ms, PROCESS_KILL_MS));
        return;
    }
    LIST_EACH (link, &process->followers)
        rpc_fail(rpc_call_of(link), RPC_DEADLINE_EXCEEDED,
                 "the command was killed after its timeout of %lld ms", (long long)timeout_ms);
    guest_signal(process->stream, SIGKILL, GUEST_REACH_PROCESS);
}

static void start_deadline(struct process *process)
{
    int64_t end_ms = json_count(process->label, "end_ms", 0), now = clock_wall_ms();
    if (end_ms <= 0)
        return;
    /* One that was restored from saved memory has its time again, as one that was frozen does. */
    int64_t timeout_ms = GREATER(json_count(process->label, "timeout_ms", 0), 0);
    int64_t started_ms = json_count(process->inside->sandbox->record, "started_ms", 0);
    int64_t left_ms = GREATER(end_ms - now, timeout_ms - GREATER(now - started_ms, 0));
    timer_start(&process->deadline, GREATER(left_ms, 0));
}

static void on_started(void *owner, uint32_t pid)
{
    struct process *process = owner;
    process->pid = pid;
    LIST_EACH (link, &process->followers) {
        /* It is sent only once, and may be large. */
        json_object_clear(rpc_call_of(link)->message);
        send_start(process, rpc_call_of(link));
    }
}

/* The guest sends the label in a frame of its own. It is as little trusted as the guest. */
static void take_label(struct process *process, struct slice bytes)
{
    process->label = json_loadb(bytes.at, bytes.len - 1, 0, NULL);
    if (!json_is_object(json_object_get(process->label, "config"))) {
        json_decref(process->label);
        process->label = must_have(json_pack("{s{}}", "config"));
    }
    start_deadline(process);
    adopt_next(process->inside);
}

static void on_data(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct process *process = owner;
    process->unconsumed += bytes.len;
    if (!process->label) {
        take_label(process, bytes);
    } else if (!list_empty(&process->followers)) {
        AUTO_BUF struct buf message = {0};
        buf_printf(&message, "{\"event\":{\"data\":{\"%s\":\"",
                   json_flag(process->label, "terminal", false) ? "pty"
                   : channel == GUEST_OUTPUT                    ? "stdout"
                                                                : "stderr");
        base64_encode(&message, bytes);
        buf_add_text(&message, "\"}}}");
        LIST_EACH (link, &process->followers)
            rpc_send(rpc_call_of(link), &message);
    }
    return_credit(process);
}

static void write_input(void *owner)
{
    struct process *process = owner;
    LIST_EACH (link, &process->writers) {
        struct call *call = rpc_call_of(link);
        struct slice part = slice_first(buf_slice(&call->input), guest_room(process->stream));
        if (call->input.len)
            guest_write(process->stream, part);
        else
            guest_write_eof(process->stream);
        buf_drop(&call->input, part.len);
        if (call->input.len)
            return;
        list_remove(link);
        if (call->method->kind == RPC_CLIENT_STREAM)
            rpc_next(call);
        else
            rpc_reply_empty(call);
    }
}

void process_write(struct process *process, struct call *call)
{
    size_t waiting = call->input.len;
    LIST_EACH (link, &process->writers)
        waiting += rpc_call_of(link)->input.len;
    if (waiting > PROCESS_INPUT_BYTES) {
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED,
                 "process %u is not reading, and %d MiB of input wait for it", process->pid,
                 PROCESS_INPUT_BYTES / MIB);
        return;
    }
    process->input_closed = !call->input.len;
    list_append(&process->writers, &call->link);
    write_input(process);
}

static void on_kill_late(void *call)
{
    rpc_reply_empty(call);
}

/* The answer waits, so that the caller's next command finds the process gone. */
void process_kill(struct process *process, struct call *call)
{
    guest_signal(process->stream, SIGKILL, GUEST_REACH_PROCESS);
    list_append(&process->killers, &call->link);
    timer_stop(&call->deadline);
    timer_init(&call->deadline, call->request->loop, on_kill_late, call);
    timer_start(&call->deadline, PROCESS_KILL_MS);
}

/* In the words of Go's os package, which programs written for E2B may compare. */
static void describe_end(struct buf *message, const struct guest_result *result)
{
    char status[64];
    if (result->signal) {
        snprintf(status, sizeof status, "signal: %s", strsignal((int)result->signal));
        status[strlen("signal: ")] = ascii_lower(status[strlen("signal: ")]);
    } else {
        snprintf(status, sizeof status, "exit status %d", guest_exit_status(result));
    }
    buf_printf(message, "{\"event\":{\"end\":{\"exitCode\":%d,\"exited\":%s,\"status\":\"%s\"",
               result->signal ? -1 : guest_exit_status(result), result->signal ? "false" : "true",
               status);
    if (guest_exit_status(result))
        buf_printf(message, ",\"error\":\"%s\"", status);
    buf_add_text(message, "}}}");
}

static void fail_to_start(struct call *call, const struct guest_result *result)
{
    json_t *config = json_object_get(call->message, "process");
    /* The SDKs run every command with bash, which small images lack. */
    if (result->status == GUEST_STATUS_NOT_FOUND &&
        strcmp(json_text(config, "cmd"), "/bin/bash") == 0 &&
        json_object_set_new(config, "cmd", json_string("/bin/sh")) == 0)
        call->method->handle(call);
    else if (result->error == ENOENT)
        rpc_fail(call, RPC_INVALID_ARGUMENT, "%s", result->message);
    else
        rpc_fail_as_guest(call, result);
}

static void end_adoption(struct inside *inside)
{
    inside->adoption = ADOPTION_DONE;
    for (struct link *link; (link = list_pop(&inside->awaiting_adoption));)
        rpc_call_of(link)->method->handle(rpc_call_of(link));
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct process *process = owner;
    AUTO_BUF struct buf message = {0};
    describe_end(&message, result);
    for (struct link *link; (link = list_pop(&process->followers));) {
        struct call *call = rpc_call_of(link);
        call->on_drain = call->on_close = NULL;
        if (result->error)
            fail_to_start(call, result);
        else
            rpc_reply(call, &message);
    }
    LIST_EACH (link, &process->writers)
        rpc_fail(rpc_call_of(link), RPC_NOT_FOUND, "process %u ended before it read its input",
                 process->pid);
    LIST_EACH (link, &process->killers)
        rpc_reply_empty(rpc_call_of(link));
    struct inside *ends_adoption = process->label ? NULL : process->inside;
    free_process(process);
    if (ends_adoption)
        end_adoption(ends_adoption);
}

static struct process *open_process(struct inside *inside, const struct guest_request *request,
                                    struct problem *problem)
{
    static const struct guest_stream_events events = {on_started, on_data, .on_room = write_input,
                                                      .on_end = on_end};
    struct process *process = must_calloc(1, sizeof *process);
    process->inside = inside;
    timer_init(&process->deadline, inside->sandbox->api->loop, on_deadline, process);
    list_append(&inside->processes, &process->link);
    inside->process_count++;
    process->stream = guest_start(inside->sandbox->guest, request, &events, process, problem);
    if (process->stream)
        return process;
    free_process(process);
    return NULL;
}

void process_start(struct call *starter, struct guest_request *request, json_t *label)
{
    struct problem problem;
    struct process *process = NULL;
    AUTO_FREE char *text = must_have(json_dumps(label, JSON_COMPACT));
    request->label = text;
    if (starter->inside->process_count >= PROCESS_MOST)
        problem_set(&problem, "the sandbox already runs %d commands; kill one", PROCESS_MOST);
    else
        process = open_process(starter->inside, request, &problem);
    request->label = NULL;
    if (!process) {
        json_decref(label);
        rpc_fail(starter, RPC_RESOURCE_EXHAUSTED, "%s", problem.text);
        return;
    }
    process->label = label;
    timer_stop(&starter->deadline);
    start_deadline(process);
    process_follow(process, starter);
}

static void adopt_next(struct inside *inside)
{
    struct problem problem;
    inside->adoption = ADOPTION_RUNNING;
    if (open_process(inside, &(struct guest_request){GUEST_ADOPT}, &problem))
        return;
    inside->adoption = ADOPTION_NOT_BEGUN;
    LIST_EACH (link, &inside->awaiting_adoption)
        rpc_fail(rpc_call_of(link), RPC_RESOURCE_EXHAUSTED, "%s", problem.text);
}

bool processes_are_known(struct call *call)
{
    struct inside *inside = call->inside;
    if (inside->adoption == ADOPTION_DONE)
        return true;
    list_append(&inside->awaiting_adoption, &call->link);
    if (inside->adoption == ADOPTION_NOT_BEGUN)
        adopt_next(inside);
    return false;
}

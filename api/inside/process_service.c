/* The methods of process.Process. */
#include "api/http/members.h"
#include "api/inside/process.h"
#include "base/clock.h"
#include "base/encoding.h"

enum { DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80, TAG_BYTES = KIB };

static bool read_terminal(struct call *call, json_t *terminal, struct guest_request *request)
{
    json_int_t columns = 0, rows = 0;
    if (!rpc_unpack(call, terminal, "{s?{s?I s?I}}", "size", "cols", &columns, "rows", &rows))
        return false;
    if (LESSER(columns, rows) < 0 || GREATER(columns, rows) > UINT16_MAX)
        return rpc_fail(call, RPC_INVALID_ARGUMENT, "a terminal has at most %d rows and columns",
                        UINT16_MAX);
    request->stdio = GUEST_TERMINAL;
    request->rows = rows ? (uint64_t)rows : DEFAULT_ROWS;
    request->columns = columns ? (uint64_t)columns : DEFAULT_COLUMNS;
    return true;
}

static bool read_arguments(struct call *call, const json_t *words, struct buf *list)
{
    bool valid = !words || json_is_array(words);
    for (size_t i = 0; valid && i < json_array_size(words); i++) {
        valid = json_is_string(json_array_get(words, i));
        if (valid)
            guest_list_add(list, json_string_value(json_array_get(words, i)));
    }
    return valid || rpc_fail(call, RPC_INVALID_ARGUMENT, "`args` must be a list of strings");
}

static bool read_variables(struct call *call, json_t *variables, struct buf *list)
{
    const char *name;
    json_t *value;
    if (variables && !json_is_object(variables))
        return rpc_fail(call, RPC_INVALID_ARGUMENT, "`envs` must be an object");
    json_object_foreach (variables, name, value) {
        if (!name[0] || strchr(name, '=') || !json_is_string(value))
            return rpc_fail(call, RPC_INVALID_ARGUMENT,
                            "the variable '%.100s' needs a name without '=', and a string", name);
        buf_printf(list, "%s=", name);
        guest_list_add(list, json_string_value(value));
    }
    return true;
}

/* One that would be too large keeps only the name of the program. */
static json_t *make_label(const struct call *call, json_t *config, const char *tag, bool terminal,
                          bool input)
{
    json_int_t timeout_ms = call->timeout_ms;
    json_t *label = must_have(json_pack(
        "{sO ss* sb sb sI sI}", "config", config, "tag", tag, "terminal", terminal, "input", input,
        "timeout_ms", timeout_ms, "end_ms", timeout_ms ? clock_wall_ms() + timeout_ms : 0));
    if (json_dumpb(label, NULL, 0, JSON_COMPACT) > GUEST_MAX_LABEL_BYTES) {
        const char *program = json_text(config, "cmd");
        json_object_set_new(
            label, "config",
            must_have(json_pack("{ss}", "cmd", strlen(program) <= TAG_BYTES ? program : "")));
    }
    return label;
}

static void start(struct call *call)
{
    json_t *config, *words = NULL, *variables = NULL, *terminal = NULL;
    const char *program, *directory = "", *tag = NULL;
    int input = true;
    AUTO_BUF struct buf arguments = {0};
    AUTO_BUF struct buf environment = {0};
    AUTO_BUF struct buf from_home = {0};
    struct guest_request request = {GUEST_SPAWN, GUEST_OUTLIVE, .user = call->user};
    if (!rpc_unpack(call, call->message, "{so s?o s?s s?b}", "process", &config, "pty", &terminal,
                    "tag", &tag, "stdin", &input) ||
        !rpc_unpack(call, config, "{ss s?o s?o s?s}", "cmd", &program, "args", &words, "envs",
                    &variables, "cwd", &directory))
        return;
    guest_list_add(&arguments, program);
    if (!read_arguments(call, words, &arguments) ||
        !read_variables(call, variables, &environment) ||
        (terminal && !read_terminal(call, terminal, &request)))
        return;
    buf_printf(&from_home, "%s%s", directory[0] == '/' || directory[0] == '~' ? "" : "~/",
               directory);
    request.directory = directory[0] ? buf_text(&from_home) : NULL;
    request.arguments = buf_slice(&arguments);
    request.environment = buf_slice(&environment);
    request.flags |= input || terminal ? 0 : GUEST_NO_INPUT;
    if (slice_of(tag).len > TAG_BYTES)
        rpc_fail(call, RPC_INVALID_ARGUMENT, "a tag has at most %d bytes", TAG_BYTES);
    else if (arguments.failed || environment.failed || from_home.failed)
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "the service is out of memory");
    else
        process_start(call, &request, make_label(call, config, tag, terminal, input));
}

static void list(struct call *call)
{
    if (!processes_are_known(call) || !rpc_unpack(call, call->message, "{}"))
        return;
    const char *separator = "";
    buf_add_text(&call->output, "{\"processes\":[");
    LIST_EACH (link, &call->inside->processes) {
        const struct process *process = CONTAINER_OF(link, struct process, link);
        if (!process->pid)
            continue;
        json_auto_t *info =
            json_pack("{sO sI sO*}", "config", json_object_get(process->label, "config"), "pid",
                      (json_int_t)process->pid, "tag", json_object_get(process->label, "tag"));
        AUTO_FREE char *text = must_have(json_dumps(info, JSON_COMPACT));
        buf_printf(&call->output, "%s%s", separator, text);
        separator = ",";
    }
    buf_add_text(&call->output, "]}");
    rpc_reply(call, &call->output);
}

static struct process *find(struct call *call, json_int_t pid, const char *tag)
{
    LIST_EACH (link, &call->inside->processes) {
        struct process *process = CONTAINER_OF(link, struct process, link);
        if (process->pid && (tag ? tag[0] && strcmp(json_text(process->label, "tag"), tag) == 0
                                 : process->pid == pid))
            return process;
    }
    if (tag)
        rpc_fail(call, RPC_NOT_FOUND, "process with tag %.100s not found", tag);
    else
        rpc_fail(call, RPC_NOT_FOUND, "process with pid %lld not found", pid);
    return NULL;
}

/* The process that the message names. `other`, if it is not NULL, is the message's other member. */
static struct process *selected(struct call *call, json_t *message, const char *other,
                                json_t **value)
{
    json_int_t pid = 0;
    const char *tag = NULL;
    if (!processes_are_known(call) ||
        !rpc_unpack(call, message, other ? "{s{s?I s?s} s?o}" : "{s{s?I s?s}}", "process", "pid",
                    &pid, "tag", &tag, other, value))
        return NULL;
    return find(call, pid, tag);
}

static void follow(struct call *call)
{
    struct process *process = selected(call, call->message, NULL, NULL);
    if (process)
        process_follow(process, call);
}

static void update(struct call *call)
{
    json_t *terminal = NULL;
    struct guest_request size = {0};
    struct process *process = selected(call, call->message, "pty", &terminal);
    if (!process || (terminal && !read_terminal(call, terminal, &size)))
        return;
    if (terminal && !json_flag(process->label, "terminal", false)) {
        rpc_fail(call, RPC_FAILED_PRECONDITION, "process %u has no terminal", process->pid);
        return;
    }
    if (terminal)
        guest_resize(process->stream, (uint16_t)size.rows, (uint16_t)size.columns);
    rpc_reply_empty(call);
}

static void send_signal(struct call *call)
{
    json_t *signal = NULL;
    struct process *process = selected(call, call->message, "signal", &signal);
    struct slice name = slice_of(json_string_value(signal));
    if (!process)
        return;
    if (slice_equal(name, SLICE("SIGNAL_SIGKILL")) || json_integer_value(signal) == SIGKILL) {
        process_kill(process, call);
    } else if (slice_equal(name, SLICE("SIGNAL_SIGTERM")) ||
               json_integer_value(signal) == SIGTERM) {
        guest_signal(process->stream, SIGTERM, GUEST_REACH_PROCESS);
        rpc_reply_empty(call);
    } else {
        rpc_fail(call, RPC_INVALID_ARGUMENT, "the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    }
}

static bool check_input(struct call *call, const struct process *process, bool to_terminal)
{
    if (to_terminal != json_flag(process->label, "terminal", false))
        return rpc_fail(call, RPC_FAILED_PRECONDITION,
                        to_terminal ? "process %u has no terminal; send to its stdin"
                                    : "process %u has a terminal; send to that, and end its input "
                                      "with Ctrl+D",
                        process->pid);
    return to_terminal || (json_flag(process->label, "input", false) && !process->input_closed) ||
           rpc_fail(call, RPC_FAILED_PRECONDITION,
                    "the stdin of process %u is closed, or it was started without `stdin: true`",
                    process->pid);
}

static void take_input(struct call *call, struct process *process, json_t *input)
{
    const char *piped = NULL, *typed = NULL;
    if (!rpc_unpack(call, input, "{s?s s?s}", "stdin", &piped, "pty", &typed) ||
        !check_input(call, process, typed != NULL))
        return;
    bool decoded = base64_decode(&call->input, slice_of(typed ? typed : piped));
    json_object_clear(call->message);
    if (!decoded || call->input.failed)
        rpc_fail(call, RPC_INVALID_ARGUMENT, "the input must be base64");
    else if (call->input.len)
        process_write(process, call);
    else if (call->method->kind == RPC_CLIENT_STREAM)
        rpc_next(call);
    else
        rpc_reply_empty(call);
}

static void send_input(struct call *call)
{
    json_t *input = NULL;
    struct process *process = selected(call, call->message, "input", &input);
    if (process)
        take_input(call, process, input);
}

static void stream_input(struct call *call)
{
    json_t *first = NULL, *input = NULL, *keepalive;
    struct process *process;
    if (!call->message) {
        rpc_reply_empty(call);
    } else if (!processes_are_known(call) ||
               !rpc_unpack(call, call->message, "{s?o s?{so} s?o}", "start", &first, "data",
                           "input", &input, "keepalive", &keepalive)) {
        return;
    } else if (input) {
        if ((process = find(call, call->pid, NULL)))
            take_input(call, process, input);
    } else if (!first) {
        rpc_next(call);
    } else if ((process = selected(call, first, NULL, NULL))) {
        call->pid = process->pid;
        rpc_next(call);
    }
}

static void close_stdin(struct call *call)
{
    struct process *process = selected(call, call->message, NULL, NULL);
    if (process && process->input_closed)
        rpc_reply_empty(call);
    else if (process && check_input(call, process, false))
        process_write(process, call);
}

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"
const struct rpc_method process_methods[] = {
    {"/process.Process/Start", start, RPC_SERVER_STREAM, KEEPALIVE},
    {"/process.Process/Connect", follow, RPC_SERVER_STREAM, KEEPALIVE},
    {"/process.Process/List", list},
    {"/process.Process/Update", update},
    {"/process.Process/SendInput", send_input},
    {"/process.Process/StreamInput", stream_input, RPC_CLIENT_STREAM},
    {"/process.Process/SendSignal", send_signal},
    {"/process.Process/CloseStdin", close_stdin},
    {0},
};

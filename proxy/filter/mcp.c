/* `mcp`: limits the tools that are called on a Model Context Protocol server, records each call,
 * and hides the other tools. A body is one JSON-RPC message or a list of them, and is refused
 * whole. */
#include "audit/write/log.h"
#include "base/encoding.h"
#include "policy/spec/govern.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/request.h"
#include "proxy/filter/tool_hider.h"

enum { MCP_MAX_CALLS = 256 }; /* In one request. As many ids are answered in a refusal. */
enum { JSON_RPC_INVALID_PARAMS = -32602 }; /* MCP's code for a tool that is unknown. */

enum place { MESSAGE, ID, METHOD, PARAMS, TOOL };

static const struct json_watch params[] = {{SLICE_INIT("name"), TOOL}, {{0}}};
static const struct json_watch members[] = {
    {SLICE_INIT("id"), ID},
    {SLICE_INIT("method"), METHOD},
    {SLICE_INIT("params"), PARAMS, params},
    {{0}},
};
static const struct json_watch message = {.id = MESSAGE, .members = members};

struct call {
    struct call *next;
    struct slice tool;
};

struct mcp {
    struct exchange *x;
    struct call *calls, **last;
    size_t call_count;
    const char *error; /* Completes "the body ...". */
    bool judged;       /* The calls are known, and belong on record. */
    struct buf ids;    /* Of the requests, as JSON, a line each. */
    size_t id_count;
    bool is_batch;
    bool hides_tools; /* The reply may hold a list of tools. */
    struct tool_hider hider;
    struct {
        bool has_method, is_call, is_odd;
        struct buf tool, id;
    } current;
};

static void *mcp_open(struct exchange *x)
{
    struct mcp *mcp = x->decision.mcp ? ARENA_NEW(&x->arena, struct mcp, 1) : NULL;
    if (mcp)
        *mcp = (struct mcp){.x = x, .last = &mcp->calls};
    return mcp;
}

static void end_message(struct mcp *mcp)
{
    struct buf *tool = &mcp->current.tool;
    struct call *call;
    if (mcp->current.has_method && mcp->current.id.len && mcp->id_count++ < MCP_MAX_CALLS)
        buf_printf(&mcp->ids, "%s\n", buf_text(&mcp->current.id));
    if (!mcp->current.is_call)
        return;
    if (mcp->current.is_odd || !tool->len) {
        mcp->error = "calls a tool without naming it plainly in params.name";
    } else if (++mcp->call_count > MCP_MAX_CALLS) {
        mcp->error = "holds too many tool calls";
    } else if ((call = ARENA_NEW(&mcp->x->arena, struct call, 1))) {
        call->tool = arena_copy(&mcp->x->arena, buf_slice(tool));
        *mcp->last = call;
        mcp->last = &call->next;
    }
}

static void on_value(void *owner, const struct json_value *value)
{
    struct mcp *mcp = owner;
    bool is_name =
        value->kind == SCANNED_STRING && !value->cut && !slice_has_byte(value->text, '\0');
    switch ((enum place)value->id) {
    case MESSAGE:
        if (value->kind == SCANNED_OBJECT_END)
            end_message(mcp);
        else if (value->kind == SCANNED_STRING)
            mcp->error = "is not a JSON-RPC message";
        mcp->is_batch |= value->kind == SCANNED_ARRAY;
        mcp->current.has_method = mcp->current.is_call = mcp->current.is_odd = false;
        buf_truncate(&mcp->current.tool, 0);
        buf_truncate(&mcp->current.id, 0);
        break;
    case ID:
        buf_truncate(&mcp->current.id, 0);
        if (value->kind == SCANNED_NUMBER)
            buf_add(&mcp->current.id, value->text);
        else if (value->kind == SCANNED_STRING && !value->cut)
            json_quote(&mcp->current.id, value->text);
        break;
    case METHOD:
        if (!is_name)
            mcp->error = "has a method that is not a name";
        mcp->current.is_call = json_name_resembles(value->text, SLICE("tools/call"));
        mcp->current.has_method = true;
        mcp->hides_tools |= json_name_resembles(value->text, SLICE("tools/list"));
        break;
    case PARAMS:
        mcp->current.is_odd |= value->kind == SCANNED_ARRAY;
        break;
    case TOOL:
        mcp->current.is_odd |= !is_name;
        if (!mcp->current.is_odd)
            buf_add(&mcp->current.tool, value->text);
        break;
    }
}

static bool accepts_events(const struct http_head *request)
{
    struct slice accept = http_field_value(&request->fields, SLICE("accept"));
    return slice_find(accept, SLICE("text/event-stream")) < accept.len;
}

/* A client of the older HTTP+SSE transport posts to a URL that names its session, and reads answers
 * only from its event stream. It would wait in vain after a 200. */
static bool reads_reply_body(const struct exchange *x)
{
    return accepts_events(x->request) ||
           slice_find(x->url.query, SLICE("session")) == x->url.query.len;
}

static void write_error(const struct reply *reply, struct slice id, struct buf *out)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "yett: %.*s; %.*s", SLICE_ARG(reply->reason), SLICE_ARG(reply->hint));
    buf_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%.*s,\"error\":{\"code\":%d,\"message\":",
               SLICE_ARG(id), JSON_RPC_INVALID_PARAMS);
    json_quote(out, buf_slice(&text));
    buf_printf(out, ",\"data\":{\"error\":\"%s\",\"reason\":", fault_name(reply->fault));
    json_quote(out, reply->reason);
    buf_add_text(out, ",\"hint\":");
    json_quote(out, reply->hint);
    buf_add_text(out, "}}}");
    out->failed |= text.failed;
}

/* SDKs end the session on an HTTP error, so each request gets a JSON-RPC error with status 200. */
static void answer_in_json_rpc(const struct mcp *mcp, struct exchange *x)
{
    AUTO_BUF struct buf body = {0};
    bool as_list = mcp->is_batch && mcp->ids.len;
    buf_add_text(&body, as_list ? "[" : "");
    for (struct slice ids = mcp->ids.len ? buf_slice(&mcp->ids) : SLICE("null"); ids.len;) {
        write_error(&x->reply, slice_take_item(&ids, '\n'), &body);
        buf_add_text(&body, ids.len ? "," : "");
    }
    buf_add_text(&body, as_list ? "]\n" : "\n");
    if (body.failed || mcp->ids.failed)
        return;
    if (mcp->ids.len && reads_reply_body(x))
        x->reply.status = 200;
    x->reply.content_type = SLICE("application/json");
    x->reply.body = arena_copy(&x->arena, buf_slice(&body));
}

static enum fault judge_calls(struct mcp *mcp, struct exchange *x)
{
    TRY(request_scan_held(x, "mcp",
                          (struct json_scan_terms){&message, on_value, mcp, GOVERNED_NAME_BYTES}));
    if (mcp->error)
        return request_unreadable(x, "mcp", mcp->error);
    mcp->judged = true;
    const struct rule *rule = x->decision.mcp;
    for (const struct call *call = mcp->calls; call; call = call->next) {
        if (name_list_has(&rule->mcp->tools, call->tool))
            continue;
        exchange_refuse(x, FAULT_TOOL_REFUSED, "the tool '%.*s' may not be called on this server",
                        SLICE_ARG(call->tool));
        exchange_hint(x, "add it to `mcp.tools` on the rule '%s'", rule->text.at);
        answer_in_json_rpc(mcp, x);
        return FAULT_TOOL_REFUSED;
    }
    return FAULT_NONE;
}

/* At once, since a call's reply may be a stream that stays open. */
static void record_calls(const struct mcp *mcp, const struct exchange *x, enum verdict verdict)
{
    struct audit_log *log = x->worker->audit;
    for (const struct call *call = mcp->calls; mcp->judged && call; call = call->next) {
        if (verdict == VERDICT_ALLOW)
            audit_begin(log, "mcp", x->tenant->id);
        else if (!audit_begin_mergeable(log, "mcp", x->tenant->id, verdict, call->tool))
            continue;
        audit_verdict(log, verdict);
        audit_text(log, "host", host_slice(&x->url.host));
        audit_text(log, "tool", call->tool);
        exchange_write_id(x);
        audit_end(log);
    }
}

static enum step mcp_inspect(void *state, struct exchange *x)
{
    struct mcp *mcp = state;
    if (request_has_body(x->request) && !x->held_whole)
        return STEP_MORE;
    bool allowed = !x->held.len || judge_calls(mcp, x) == FAULT_NONE;
    record_calls(mcp, x, allowed ? VERDICT_ALLOW : VERDICT_DENY);
    /* The answer to any request can come on the stream that a GET opens or resumes. */
    mcp->hider.passes_long = !mcp->hides_tools;
    mcp->hides_tools |= !x->held.len && accepts_events(x->request);
    x->plain_response |= mcp->hides_tools;
    return allowed ? STEP_NEXT : STEP_STOP;
}

static enum fault mcp_response_head(void *state, UNUSED struct exchange *x, struct http_head *head)
{
    struct mcp *mcp = state;
    struct slice type = http_field_value(&head->fields, SLICE("content-type"));
    if (head->status < 200 && head->status != 101)
        return FAULT_NONE;
    mcp->hider.is_event_stream = slice_starts_nocase(type, SLICE("text/event-stream"));
    mcp->hides_tools &=
        head->status == 200 && (mcp->hider.is_event_stream || !mcp->hider.passes_long);
    if (mcp->hides_tools && head->body == BODY_SIZED)
        head->body = BODY_STREAMED;
    return FAULT_NONE;
}

static enum fault mcp_response_data(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    struct mcp *mcp = state;
    mcp->hider.permitted = &x->decision.mcp->mcp->tools; /* A reload can replace it. */
    switch (mcp->hides_tools ? tool_hider_pass(&mcp->hider, bytes, last) : HIDER_OK) {
    case HIDER_OK:
        break;
    case HIDER_TOO_LONG:
        exchange_refuse(x, FAULT_ORIGIN_PROTOCOL, "the server's list of tools is over %d MiB",
                        MCP_HELD_MESSAGE_BYTES / MIB);
        return exchange_hint(x, "have the server list its tools in pages");
    case HIDER_NO_MEMORY:
        return exchange_out_of_memory(x);
    }
    return FAULT_NONE;
}

static void mcp_close(void *state, UNUSED struct exchange *x)
{
    struct mcp *mcp = state;
    buf_free(&mcp->current.tool);
    buf_free(&mcp->current.id);
    buf_free(&mcp->ids);
    tool_hider_free(&mcp->hider);
}

const struct filter mcp_filter = {
    .open = mcp_open,
    .inspect = mcp_inspect,
    .response_head = mcp_response_head,
    .response_data = mcp_response_data,
    .close = mcp_close,
    .policy_replaced = filter_keeps_no_policy,
};

/* `mcp`: limits the tools that are called on a Model Context Protocol server, and records each
 * call. A body is one JSON-RPC message or a list of them, and is refused whole. */
#include "audit/write/log.h"
#include "policy/spec/govern.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/request.h"

enum { MCP_MAX_CALLS = 256 }; /* In one request. */

enum place { MESSAGE, METHOD, PARAMS, TOOL };

static const struct json_watch params[] = {{SLICE_INIT("name"), TOOL}, {{0}}};
static const struct json_watch members[] = {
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
    struct {
        bool is_call, is_odd;
        struct buf tool;
    } current;
};

static void *mcp_open(struct exchange *x)
{
    struct mcp *mcp = x->decision.mcp && request_has_body(x->request)
                          ? ARENA_NEW(&x->arena, struct mcp, 1)
                          : NULL;
    if (mcp)
        *mcp = (struct mcp){.x = x, .last = &mcp->calls};
    return mcp;
}

static void end_message(struct mcp *mcp)
{
    struct buf *tool = &mcp->current.tool;
    struct call *call;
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
        mcp->current.is_call = mcp->current.is_odd = false;
        buf_truncate(&mcp->current.tool, 0);
        break;
    case METHOD:
        if (!is_name)
            mcp->error = "has a method that is not a name";
        mcp->current.is_call = json_name_resembles(value->text, SLICE("tools/call"));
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
        return exchange_hint(x, "add it to `mcp.tools` on the rule '%s'", rule->text.at);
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
        else if (!audit_begin_folding(log, "mcp", x->tenant->id, verdict, call->tool))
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
    if (!x->held_whole)
        return STEP_MORE;
    bool allowed = !x->held.len || judge_calls(state, x) == FAULT_NONE;
    record_calls(state, x, allowed ? VERDICT_ALLOW : VERDICT_DENY);
    return allowed ? STEP_NEXT : STEP_STOP;
}

static void mcp_close(void *state, UNUSED struct exchange *x)
{
    buf_free(&((struct mcp *)state)->current.tool);
}

const struct filter mcp_filter = {.open = mcp_open, .inspect = mcp_inspect, .close = mcp_close};

/* Names follow OpenTelemetry's semantic conventions for HTTP client spans and for GenAI. What they
 * have no name for is under `yett.`. A command line, a query, a reason and a hint can each hold a
 * prompt or the sandbox's own credentials, so none is exported. */
#include "gateway/telemetry/traces.h"

#include "audit/read/event.h"
#include "base/encoding.h"
#include "gateway/telemetry/otlp.h"

enum { NAME_BYTES = 128 };

struct trace {
    struct table_entry entry;
    struct link link;
    char id[TRACE_ID_BYTES];
    uint64_t root_id;
    int64_t start_us, last_us;
    bool ended; /* It is kept, since the events of its last requests may follow. */
    char sandbox[];
};

static bool is(struct slice text, const char *word)
{
    return slice_equal(text, slice_of(word));
}

enum traced_event traces_classify(struct slice line)
{
    /* No value can hold this, since its quotes would be escaped. */
    const struct slice key = SLICE(",\"type\":\"");
    struct slice rest = slice_after(line, slice_find(line, key) + key.len);
    struct slice type = slice_take_item(&rest, '"');
    if (is(type, "http") || is(type, "tcp") || is(type, "llm"))
        return TRACED_SPAN;
    return is(type, "lifecycle") ? TRACED_LIFECYCLE : TRACED_NOT;
}

void traces_init(struct traces *traces)
{
    *traces = (struct traces){0};
    random_fill(&traces->salt, sizeof traces->salt);
}

static uint64_t random_id(void)
{
    uint64_t id;
    random_fill(&id, sizeof id);
    return id ? id : 1;
}

static void emit(struct traces *traces, struct span *span)
{
    span_finish(span, &traces->spans);
    traces->span_count++;
}

static void copy_text(struct span *span, const char *key, const struct audit_event *event,
                      const char *field)
{
    span_add_text(span, key, event_text(event, field));
}

static void copy_number(struct span *span, const char *key, const struct audit_event *event,
                        const char *field)
{
    if (event_value(event, field).kind == VALUE_NUMBER)
        span_add_number(span, key, (int64_t)event_amount(event, field));
}

/* `last` is the event that ends the sandbox, or NULL. */
static void end_trace(struct traces *traces, struct trace *trace, const struct audit_event *last)
{
    if (trace->ended)
        return;
    trace->ended = true;
    struct span span = {.id = trace->root_id,
                        .kind = SPAN_INTERNAL,
                        .start_us = trace->start_us,
                        .end_us = trace->last_us};
    memcpy(span.trace_id, trace->id, sizeof span.trace_id);
    buf_add_text(&span.name, "sandbox");
    span_add_text(&span, "yett.sandbox.id", trace->entry.key);
    if (last) {
        bool exited = is(event_text(last, "event"), "exit");
        copy_text(&span, "yett.sandbox.cause", last, exited ? "cause" : "reason");
        copy_number(&span, "process.exit.code", last, "status");
        span.failed = event_amount(last, "status") > 0;
    }
    emit(traces, &span);
}

static void forget(struct traces *traces, struct trace *trace)
{
    end_trace(traces, trace, NULL);
    table_remove(&traces->by_sandbox, &trace->entry);
    list_remove(&trace->link);
    free(trace);
}

bool traces_end_one(struct traces *traces)
{
    struct link *oldest = list_first(&traces->by_use);
    if (oldest)
        forget(traces, CONTAINER_OF(oldest, struct trace, link));
    return oldest != NULL;
}

static struct trace *find_trace(const struct traces *traces, struct slice sandbox)
{
    struct table_entry *entry = table_find(&traces->by_sandbox, sandbox);
    return entry ? CONTAINER_OF(entry, struct trace, entry) : NULL;
}

static struct trace *new_trace(struct traces *traces, struct slice sandbox, int64_t start_us)
{
    struct trace *trace = find_trace(traces, sandbox);
    if (trace)
        forget(traces, trace);
    if (traces->by_sandbox.count == TRACES_SANDBOXES)
        traces_end_one(traces);
    if (!(trace = calloc(1, sizeof *trace + sandbox.len)))
        return NULL;
    memcpy(trace->sandbox, sandbox.at, sandbox.len);
    if (!table_add(&traces->by_sandbox, &trace->entry,
                   (struct slice){trace->sandbox, sandbox.len})) {
        free(trace);
        return NULL;
    }
    random_fill(trace->id, sizeof trace->id);
    trace->root_id = random_id();
    trace->start_us = trace->last_us = start_us;
    list_append(&traces->by_use, &trace->link);
    return trace;
}

static bool add_lifecycle(struct traces *traces, const struct audit_event *event)
{
    struct slice what = event_text(event, "event");
    if (!event->sandbox.len)
        return true;
    if (is(what, "start") || is(what, "reattached"))
        return new_trace(traces, event->sandbox, event->time_ms * 1000) != NULL;
    struct trace *trace = find_trace(traces, event->sandbox);
    if (trace && !trace->ended && (is(what, "exit") || is(what, "end"))) {
        trace->last_us = GREATER(trace->last_us, event->time_ms * 1000);
        end_trace(traces, trace, event);
    }
    return true;
}

/* Sets the span's trace, and makes the sandbox's span its parent. */
static bool join_trace(struct traces *traces, struct slice sandbox, uint64_t request_id,
                       struct span *span)
{
    if (!sandbox.len) {
        memcpy(span->trace_id, &traces->salt, sizeof traces->salt);
        memcpy(span->trace_id + sizeof traces->salt, &request_id, sizeof request_id);
        return true;
    }
    struct trace *trace = find_trace(traces, sandbox);
    if (!trace || (trace->ended && span->start_us > trace->last_us + 1000))
        trace = new_trace(traces, sandbox, span->start_us);
    if (!trace)
        return false;
    if (!trace->ended) {
        trace->start_us = LESSER(trace->start_us, span->start_us);
        trace->last_us = GREATER(trace->last_us, span->end_us);
    }
    list_remove(&trace->link);
    list_append(&traces->by_use, &trace->link);
    memcpy(span->trace_id, trace->id, sizeof span->trace_id);
    span->parent_id = trace->root_id;
    return true;
}

static void add_outcome(struct span *span, const struct audit_event *event)
{
    struct slice error = event_text(event, "error");
    char status[8] = "";
    double code = event_amount(event, "status");
    if (code >= 400 && code < 1000)
        snprintf(status, sizeof status, "%d", (int)code);
    span_add_text(span, "error.type", error.len ? error : slice_of(status));
    span->failed = error.len || status[0];
    span_add_text(span, "yett.sandbox.id", event->sandbox);
    copy_text(span, "yett.verdict", event, "verdict");
    copy_text(span, "yett.rule", event, "rule");
    copy_number(span, "yett.count", event, "count");
    copy_number(span, "yett.bytes_up", event, "bytes_up");
    copy_number(span, "yett.bytes_down", event, "bytes_down");
}

static void add_server(struct span *span, const struct host *host, uint16_t port)
{
    span_add_text(span, "server.address", host_slice(host));
    span_add_number(span, "server.port", port);
}

static void describe_request(struct span *span, const struct audit_event *event)
{
    static const char *const methods[] = {"GET",   "HEAD",    "POST",  "PUT",    "DELETE",
                                          "PATCH", "OPTIONS", "TRACE", "CONNECT"};
    struct slice method = event_text(event, "method"), text = event_text(event, "url");
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        known |= is(method, methods[i]);
    buf_add(&span->name, known ? method : SLICE("HTTP"));
    span_add_text(span, "http.request.method", known ? method : SLICE("_OTHER"));
    if (!known)
        span_add_text(span, "http.request.method_original", method);
    text = slice_first(text, slice_find_byte(text, '?'));
    span_add_text(span, "url.full", text);
    struct url url;
    if (url_parse(text, &url))
        add_server(span, &url.host, url.port);
    copy_number(span, "http.response.status_code", event, "status");
}

static void describe_tunnel(struct span *span, const struct audit_event *event)
{
    struct host host;
    uint16_t port;
    buf_add_text(&span->name, "tunnel");
    span_add_text(span, "network.transport", SLICE("tcp"));
    if (authority_parse(event_text(event, "destination"), 0, &host, &port))
        add_server(span, &host, port);
}

static struct slice conventional_provider(struct slice provider)
{
    static const char *const names[][2] = {
        {"gemini", "gcp.gemini"},   {"vertex", "gcp.vertex_ai"}, {"azure", "azure.ai.openai"},
        {"bedrock", "aws.bedrock"}, {"mistral", "mistral_ai"},   {"xai", "x_ai"}};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (is(provider, names[i][0]))
            return slice_of(names[i][1]);
    return provider;
}

static const char *operation_of(struct slice provider, struct slice model)
{
    if (is(provider, "voyage") || slice_find(model, SLICE("embed")) < model.len)
        return "embeddings";
    return is(provider, "gemini") || is(provider, "vertex") ? "generate_content" : "chat";
}

/* The record has these only if the rule says `prompts: true`, and with secrets masked. */
static void add_message(struct span *span, const char *key, const char *members, struct slice text)
{
    if (!text.len)
        return;
    AUTO_BUF struct buf json = {0};
    buf_printf(&json, "[{%s,\"parts\":[{\"type\":\"text\",\"content\":", members);
    json_quote(&json, text);
    buf_add_text(&json, "}]}]");
    if (!json.failed)
        span_add_text(span, key, buf_slice(&json));
}

static void describe_model_call(struct span *span, const struct audit_event *event)
{
    struct slice provider = event_text(event, "provider"), model = event_text(event, "model");
    const char *operation = operation_of(provider, model);
    buf_add_text(&span->name, operation);
    if (model.len && model.len <= NAME_BYTES)
        buf_printf(&span->name, " %.*s", SLICE_ARG(model));
    span_add_text(span, "gen_ai.operation.name", slice_of(operation));
    span_add_text(span, "gen_ai.provider.name", conventional_provider(provider));
    span_add_text(span, "gen_ai.request.model", model);
    span_add_text(span, "gen_ai.response.model", model);
    copy_text(span, "server.address", event, "host");
    copy_number(span, "gen_ai.usage.input_tokens", event, "input_tokens");
    copy_number(span, "gen_ai.usage.cache_read.input_tokens", event, "cached_tokens");
    copy_number(span, "gen_ai.usage.output_tokens", event, "output_tokens");
    if (event_value(event, "usd").kind == VALUE_NUMBER)
        span_add_real(span, "yett.usd", event_amount(event, "usd"));
    add_message(span, "gen_ai.input.messages", "\"role\":\"user\"", event_text(event, "prompt"));
    add_message(span, "gen_ai.output.messages",
                "\"role\":\"assistant\",\"finish_reason\":\"unknown\"",
                event_text(event, "completion"));
}

static bool add_span(struct traces *traces, const struct audit_event *event)
{
    struct span span = {.kind = SPAN_CLIENT, .end_us = event->time_ms * 1000};
    double duration_us = event_amount(event, "duration_ms") * 1000;
    span.start_us = duration_us < (double)span.end_us ? span.end_us - (int64_t)duration_us : 0;
    if (!slice_hex_to_u64(event_text(event, "request_id"), &span.id) || !span.id)
        span.id = random_id();
    if (!join_trace(traces, event->sandbox, span.id, &span))
        return false;
    if (event->type == EVENT_LLM) {
        span.parent_id = span.id;
        span.id = random_id();
        describe_model_call(&span, event);
    } else if (event->type == EVENT_HTTP) {
        describe_request(&span, event);
    } else {
        describe_tunnel(&span, event);
    }
    add_outcome(&span, event);
    emit(traces, &span);
    return true;
}

bool traces_add(struct traces *traces, struct slice line)
{
    struct audit_event event;
    if (!audit_event_parse(line, &event))
        return false;
    bool added =
        event.type == EVENT_LIFECYCLE ? add_lifecycle(traces, &event) : add_span(traces, &event);
    audit_event_release(&event);
    return added;
}

void traces_free(struct traces *traces)
{
    while (traces_end_one(traces))
        buf_truncate(&traces->spans, 0);
    table_free(&traces->by_sandbox);
    buf_free(&traces->spans);
}

#include "proxy/filter/inject/masking.h"

static enum fault refuse(struct exchange *x, enum fault fault, const char *why)
{
    exchange_refuse(x, fault, "the response cannot be searched for secrets: %s", why);
    return exchange_hint(x,
                         "if this origin never echoes a request, add 'scrub: false' to 'inject'");
}

static bool is_read(const struct http_head *request)
{
    return slice_equal(request->method, SLICE("GET")) ||
           slice_equal(request->method, SLICE("HEAD"));
}

void masking_begin(struct masking *m, struct exchange *x, struct http_head *outgoing,
                   const struct scrub_patterns *patterns)
{
    m->patterns = patterns;
    if (outgoing->upgrade.len)
        http_field_remove(&outgoing->fields, SLICE("Sec-WebSocket-Extensions"));
    for (size_t i = 0; i < outgoing->fields.count; i++) {
        struct field *field = &outgoing->fields.at[i];
        if (slice_equal_nocase(field->name, SLICE("Accept-Encoding")) ||
            slice_equal_nocase(field->name, SLICE("grpc-accept-encoding")) ||
            slice_equal_nocase(field->name, SLICE("connect-accept-encoding")))
            field->value = SLICE("identity");
    }
    if (!m->stored_object && is_read(outgoing))
        range_widen(&m->range, outgoing, &x->arena, scrub_longest_spelling(patterns));
}

enum fault masking_fields(struct masking *m, struct exchange *x, struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        if (!scrub_text(m->patterns, &x->arena, &fields->at[i].name) ||
            !scrub_text(m->patterns, &x->arena, &fields->at[i].value))
            return exchange_out_of_memory(x);
    return FAULT_NONE;
}

static enum framing framing_of(const struct http_head *head)
{
    if (head->status == 101)
        return FRAMING_WEBSOCKET;
    enum framing other = head->body == BODY_SIZED ? FRAMING_NONE : FRAMING_LINES;
    struct slice type = http_field_value(&head->fields, SLICE("Content-Type"));
    if (head->status != 200 || !slice_take_prefix(&type, SLICE("application/")))
        return other;
    if ((slice_starts(type, SLICE("grpc")) && !slice_starts(type, SLICE("grpc-web-text"))) ||
        slice_starts(type, SLICE("connect+")))
        return FRAMING_GRPC;
    return slice_starts(type, SLICE("vnd.amazon.eventstream")) ? FRAMING_AWS_EVENTS : other;
}

static enum fault check_searchable(struct masking *m, struct exchange *x, struct http_head *head)
{
    const struct http_fields *fields = &head->fields;
    if (head->status == 101 && http_field_find(fields, SLICE("Sec-WebSocket-Extensions")))
        return refuse(x, FAULT_ORIGIN_ENCODING, "it uses a WebSocket extension unasked");
    if (m->stored_object) {
        struct slice coding = http_field_value(fields, SLICE("Content-Encoding"));
        bool coded = coding.len && !slice_equal_nocase(coding, SLICE("identity"));
        if (coded && head->status >= 400)
            return refuse(x, FAULT_ORIGIN_ENCODING, "it is an error in a content coding");
        return FAULT_NONE;
    }
    if (head->status != 206)
        return FAULT_NONE;
    if (m->range.kind != RANGE_NONE &&
        !range_narrow(&m->range, head, &x->arena, scrub_longest(m->patterns)))
        return refuse(x, FAULT_ORIGIN_PROTOCOL, "it is partial, with no usable Content-Range");
    if (m->range.kind == RANGE_NONE && range_is_of_bytes(x->request, head))
        return refuse(x, FAULT_ORIGIN_PROTOCOL, "it is partial, but not for a GET with one Range");
    return FAULT_NONE;
}

enum fault masking_head(struct masking *m, struct exchange *x, struct http_head *head)
{
    if (head->status == 101 || head->status >= 200) {
        m->body_left = head->body == BODY_SIZED && head->status != 101 ? head->length : UINT64_MAX;
        message_scrubber_init(&m->body, m->patterns, framing_of(head));
        TRY(check_searchable(m, x, head));
    }
    if (!scrub_text(m->patterns, &x->arena, &head->reason) ||
        !scrub_text(m->patterns, &x->arena, &head->upgrade))
        return exchange_out_of_memory(x);
    return masking_fields(m, x, &head->fields);
}

enum fault masking_data(struct masking *m, struct exchange *x, struct slice *bytes, bool last)
{
    /* The last bytes of a sized body were already fed as such. */
    if (m->body_left == 0 && bytes->len == 0)
        return FAULT_NONE;
    m->body_left -= LESSER(m->body_left, bytes->len);
    const char *error = message_scrubber_feed(&m->body, *bytes, last || m->body_left == 0, bytes);
    if (error)
        return refuse(x, FAULT_ORIGIN_ENCODING, error);
    *bytes = range_trim(&m->range, *bytes);
    return FAULT_NONE;
}

void masking_end(struct masking *m)
{
    message_scrubber_free(&m->body);
}

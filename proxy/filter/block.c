/* `block`: refuses a request that holds what a pattern matches. The whole body is held first, so a
 * match cannot straddle two pieces, and no part of a refused request leaves. */
#include "base/encoding.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/request.h"
#include "proxy/filter/search.h"

static void *block_open(struct exchange *x)
{
    return x->decision.block_count ? ARENA_NEW(&x->arena, struct search, 1) : NULL;
}

static enum fault check(struct search *search, struct exchange *x, const char *part,
                        struct slice text)
{
    for (size_t i = 0; i < x->decision.block_count; i++) {
        const struct rule *rule = x->decision.blocks[i];
        const struct block_pattern *pattern;
        switch (search_text(search, rule->block, text, &pattern)) {
        case SEARCH_CLEAN:
            break;
        case SEARCH_MATCHED:
            exchange_refuse(x, FAULT_BLOCKED, "the request's %s matches the blocked pattern '%.*s'",
                            part, SLICE_ARG(pattern->name));
            return exchange_hint(x, "leave that text out, or change `block` on the rule '%s'",
                                 rule->text.at);
        case SEARCH_GAVE_UP:
            exchange_refuse(x, FAULT_BLOCKED,
                            "the pattern '%.*s' passed its match limit on the request's %s",
                            SLICE_ARG(pattern->name), part);
            return exchange_hint(x, "begin the pattern with fixed text, and bound its repeats");
        }
    }
    return FAULT_NONE;
}

typedef void decoder(struct buf *out, struct slice text);

static enum fault check_decoded(struct search *search, struct exchange *x, const char *part,
                                struct slice text, decoder *decode)
{
    AUTO_BUF struct buf decoded = {0};
    decode(&decoded, text);
    if (decoded.failed)
        return exchange_out_of_memory(x);
    return check(search, x, part, buf_slice(&decoded));
}

static void form_decode(struct buf *out, struct slice text)
{
    for (struct slice word; slice_take_until(&text, '+', &word); buf_add_byte(out, ' '))
        percent_decode(out, word);
    percent_decode(out, text);
}

static void login_decode(struct buf *out, struct slice value)
{
    slice_take_item(&value, ' ');
    if (!base64_decode(out, slice_trim(value)))
        buf_add_byte(out, '\n'); /* What came before the damage still counts. */
}

static void add_string(void *out, const struct json_value *value)
{
    if (value->kind == SCANNED_STRING)
        buf_add(out, value->text);
}

/* Unescapes what stands between quotes, whether or not the whole is JSON. */
static void json_decode(struct buf *out, struct slice text)
{
    static const struct json_watch strings = {{0}};
    struct json_scan scan = {.terms = {&strings, add_string, out, text.len + KIB}};
    for (struct slice outside; slice_take_until(&text, '"', &outside);) {
        size_t length = 0;
        while (length < text.len && text.at[length] != '"')
            length += text.at[length] == '\\' ? 2 : 1;
        buf_add(out, outside);
        buf_add_byte(out, '"');
        json_scan_restart(&scan);
        json_scan_feed(&scan, SLICE("\""));
        json_scan_feed(&scan, slice_first(text, length + 1));
        buf_add_byte(out, '"');
        text = slice_after(text, length + 1);
    }
    out->failed |= scan.text.failed;
    json_scan_free(&scan);
}

/* The text as it is, and as it is once its escapes are undone. */
static enum fault check_escaped(struct search *search, struct exchange *x, const char *part,
                                struct slice text, bool may_be_form)
{
    TRY(check(search, x, part, text));
    if (slice_has_byte(text, '%'))
        TRY(check_decoded(search, x, part, text, percent_decode));
    if (may_be_form && slice_has_byte(text, '+'))
        TRY(check_decoded(search, x, part, text, form_decode));
    if (slice_has_byte(text, '\\'))
        TRY(check_decoded(search, x, part, text, json_decode));
    return FAULT_NONE;
}

static enum fault check_fields(struct search *search, struct exchange *x, const char *part,
                               const struct http_fields *fields)
{
    for (const struct field *field = fields->at; field < fields->at + fields->count; field++) {
        AUTO_BUF struct buf line = {0};
        buf_add(&line, field->name);
        buf_add(&line, SLICE(": "));
        buf_add(&line, field->value);
        if (line.failed)
            return exchange_out_of_memory(x);
        TRY(check_escaped(search, x, part, buf_slice(&line), false));
        TRY(check(search, x, part, field->value)); /* For a pattern that is anchored. */
        if (slice_starts_nocase(field->value, SLICE("basic ")))
            TRY(check_decoded(search, x, part, field->value, login_decode));
    }
    return FAULT_NONE;
}

static enum fault check_url(struct search *search, struct exchange *x)
{
    AUTO_BUF struct buf url = {0};
    url_write(&x->url, &url);
    if (url.failed)
        return exchange_out_of_memory(x);
    return check_escaped(search, x, "URL", buf_slice(&url), true);
}

static enum step block_admit(void *state, struct exchange *x)
{
    if (check_url(state, x) != FAULT_NONE) {
        x->url_withheld = true;
        return STEP_STOP;
    }
    return check_fields(state, x, "head", &x->request->fields) ? STEP_STOP : STEP_NEXT;
}

static enum fault check_body(struct search *search, struct exchange *x)
{
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    TRY(request_body(x, "block", &storage, &body));
    if (request_is_compressed(x->request)) /* Its header can hold a name and a comment. */
        TRY(check(search, x, "body", buf_slice(&x->held)));
    struct slice type = http_field_value(&x->request->fields, SLICE("content-type"));
    return check_escaped(search, x, "body", body,
                         slice_starts_nocase(type, SLICE("application/x-www-form-urlencoded")));
}

static enum step block_inspect(void *state, struct exchange *x)
{
    if (!request_has_body(x->request))
        return STEP_NEXT;
    if (!x->held_whole)
        return STEP_MORE;
    return check_body(state, x) ? STEP_STOP : STEP_NEXT;
}

static enum fault block_trailers(void *state, struct exchange *x, struct http_fields *trailers)
{
    return check_fields(state, x, "trailer", trailers);
}

static void block_close(void *state, UNUSED struct exchange *x)
{
    search_free(state);
}

const struct filter block_filter = {
    .open = block_open,
    .admit = block_admit,
    .inspect = block_inspect,
    .request_trailers = block_trailers,
    .close = block_close,
};

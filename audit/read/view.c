/* A line has the time, the sandbox, the type and the verdict; then the fields that name the event,
 * bare; then all the others as name=value, so that a field that is new here still shows. */
#include "audit/read/view.h"

#include "base/clock.h"
#include "base/encoding.h"

#include <unistd.h>

enum { LIST_ITEMS_SHOWN = 32, DATE_BYTES = sizeof "2026-01-02" - 1 };

#define PLAIN "\x1b[0m"
#define BOLD "\x1b[1m"
#define FAINT "\x1b[2m"
#define RED "\x1b[1;31m"
#define GREEN "\x1b[32m"
#define YELLOW "\x1b[33m"
#define CYAN "\x1b[36m"

static const char *const *headline_fields(enum event_type type)
{
    static const char *const request[] = {"method", "url", "status", NULL};
    static const char *const flow[] = {"protocol", "destination", NULL};
    static const char *const lookup[] = {"qtype", "name", NULL};
    static const char *const call[] = {"provider", "model", NULL};
    static const char *const act[] = {"host", "tool", "path", "refs", NULL};
    static const char *const syscall[] = {"name", "path", "destination", NULL};
    static const char *const file[] = {"change", "path", NULL};
    static const char *const question[] = {"answer", "method", "url", NULL};
    static const char *const happening[] = {"event", "action", "name", NULL};
    switch (type) {
    case EVENT_HTTP:
    case EVENT_HTTP_OPEN:
        return request;
    case EVENT_TCP:
    case EVENT_TCP_OPEN:
    case EVENT_PACKET:
        return flow;
    case EVENT_DNS:
        return lookup;
    case EVENT_LLM:
        return call;
    case EVENT_MCP:
    case EVENT_GIT:
    case EVENT_PACKAGE_LOOKUP:
        return act;
    case EVENT_SYSCALL:
        return syscall;
    case EVENT_FILE:
        return file;
    case EVENT_QUESTION:
    case EVENT_ANSWER:
        return question;
    case EVENT_RESOURCE:
    case EVENT_LIFECYCLE:
    case EVENT_SECRET:
    case EVENT_RELOAD:
    case EVENT_UNKNOWN:
        break;
    }
    return happening;
}

static bool listed(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (strcmp(name, *names) == 0)
            return true;
    return false;
}

bool view_wants_colour(int fd)
{
    return isatty(fd) && !slice_of(getenv("NO_COLOR")).len &&
           !slice_equal(slice_of(getenv("TERM")), SLICE("dumb"));
}

void view_text(struct buf *out, struct slice text)
{
    terminal_escape(out, slice_first(text, VIEW_VALUE_BYTES));
    if (text.len > VIEW_VALUE_BYTES)
        buf_add_text(out, "...");
}

void view_ascii(struct buf *out, struct slice text)
{
    for (size_t i = 0; i < LESSER(text.len, (size_t)VIEW_VALUE_BYTES); i++) {
        uint8_t byte = text.at[i];
        if (byte >= ' ' && byte < 0x7f)
            buf_add_byte(out, text.at[i]);
        else
            buf_printf(out, "\\x%02x", byte);
    }
    if (text.len > VIEW_VALUE_BYTES)
        buf_add_text(out, "...");
}

void view_size(struct buf *out, double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= KIB && unit + 1 < COUNT_OF(units); unit++)
        bytes /= KIB;
    buf_printf(out, "%.*f%s", unit ? 1 : 0, bytes, units[unit]);
}

void view_dollars(struct buf *out, double usd)
{
    buf_printf(out, "$%.*f", usd < 1 ? 4 : 2, usd);
}

static void add_number(struct buf *out, struct slice name, double value)
{
    if (slice_find(name, SLICE("bytes")) < name.len || slice_equal(name, SLICE("size")))
        view_size(out, value);
    else if (slice_ends(name, SLICE("_ms")) && value < 1000)
        buf_printf(out, "%.*fms", value < 10 ? 1 : 0, value);
    else if (slice_ends(name, SLICE("_ms")))
        buf_printf(out, "%.1fs", value / 1000);
    else if (slice_ends(name, SLICE("usd")))
        view_dollars(out, value);
    else
        buf_printf(out, "%.15g", value);
}

static void add_scalar(struct buf *out, struct slice name, const json_t *value)
{
    if (json_is_string(value)) {
        view_text(out, json_slice(value));
    } else if (json_is_number(value)) {
        add_number(out, name, json_number_value(value));
    } else {
        AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
        view_text(out, slice_of(text));
    }
}

static void add_value(struct buf *out, struct slice name, const json_t *value)
{
    if (!json_is_array(value)) {
        add_scalar(out, name, value);
        return;
    }
    buf_add_byte(out, '[');
    for (size_t i = 0; i < LESSER(json_array_size(value), (size_t)LIST_ITEMS_SHOWN); i++) {
        buf_add_text(out, i ? " " : "");
        add_scalar(out, name, json_array_get(value, i));
    }
    buf_add_text(out, json_array_size(value) > LIST_ITEMS_SHOWN ? " ...]" : "]");
}

static void paint(struct buf *out, struct view_style style, const char *colour)
{
    if (style.colour)
        buf_add_text(out, colour);
}

static void add_column(struct buf *out, struct slice text, size_t width)
{
    size_t end = out->len + width;
    view_text(out, text);
    while (out->len < end && !out->failed)
        buf_add_byte(out, ' ');
    buf_add_byte(out, ' ');
}

static void add_columns(struct buf *out, const struct audit_event *event, struct view_style style)
{
    char time[RFC3339_BYTES];
    rfc3339_format(event->time_ms, time);
    time[DATE_BYTES] = time[sizeof time - 1] = ' ';
    paint(out, style, FAINT);
    buf_add(out,
            slice_after((struct slice){time, sizeof time}, style.one_run ? DATE_BYTES + 1 : 0));
    if (!style.one_run)
        add_column(out, event->sandbox.len ? event->sandbox : SLICE("-"), 8);
    paint(out, style, PLAIN CYAN);
    add_column(out, event->type_name, sizeof "lifecycle" - 1);
    paint(out, style, event->denied ? RED : event_text(event, "error").len ? YELLOW : GREEN);
    add_column(out, event_text(event, "verdict"), sizeof "allow" - 1);
    paint(out, style, PLAIN);
}

static bool says_nothing(const char *name, const json_t *value)
{
    static const char *const not_listed[] = {"v",          "ts",    "sandbox", "type",
                                             "verdict",    "count", "reason",  "hint",
                                             "request_id", "chain", NULL};
    if (json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
        (json_is_array(value) && !json_array_size(value)))
        return true;
    if (strcmp(name, "complete") == 0)
        return json_is_true(value);
    if (slice_starts(slice_of(name), SLICE("bytes_")))
        return json_number_value(value) == 0;
    return json_is_false(value) || listed(name, not_listed);
}

/* The value shows its unit. */
static struct slice without_unit(struct slice name)
{
    slice_take_prefix(&name, SLICE("bytes_"));
    if (slice_ends(name, SLICE("_bytes")))
        return slice_first(name, name.len - strlen("_bytes"));
    return slice_ends(name, SLICE("_ms")) ? slice_first(name, name.len - strlen("_ms")) : name;
}

static void add_fields(struct buf *out, const struct audit_event *event, struct view_style style)
{
    json_auto_t *json = event_json(event);
    const char *const *headline = headline_fields(event->type);
    for (const char *const *name = headline; *name; name++) {
        const json_t *value = json_object_get(json, *name);
        if (value && !says_nothing(*name, value)) {
            add_value(out, slice_of(*name), value);
            buf_add_byte(out, ' ');
        }
    }
    if (event->count > 1) {
        paint(out, style, BOLD);
        buf_printf(out, "x%.0f ", event->count);
        paint(out, style, PLAIN);
    }
    paint(out, style, FAINT);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (listed(name, headline) || says_nothing(name, value))
            continue;
        view_text(out, without_unit(slice_of(name)));
        buf_add_byte(out, '=');
        add_value(out, slice_of(name), value);
        buf_add_byte(out, ' ');
    }
    paint(out, style, PLAIN);
}

void view_event(struct buf *out, const struct audit_event *event, struct view_style style)
{
    add_columns(out, event, style);
    add_fields(out, event, style);
    static const char *const sentences[] = {"reason", "hint"};
    for (size_t i = 0; i < COUNT_OF(sentences); i++) {
        struct slice sentence = event_text(event, sentences[i]);
        if (!sentence.len)
            continue;
        buf_add_text(out, "| ");
        view_text(out, sentence);
        buf_add_byte(out, ' ');
    }
    while (slice_ends(buf_slice(out), SLICE(" ")))
        buf_truncate(out, out->len - 1);
    buf_add_byte(out, '\n');
}

void view_event_json(struct buf *out, const struct audit_event *event)
{
    bool printable = true;
    for (size_t i = 0; i < event->line.len; i++)
        printable &= (uint8_t)event->line.at[i] >= ' ' && (uint8_t)event->line.at[i] < 0x80;
    size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15);
    json_auto_t *json = printable ? NULL : event_json(event);
    AUTO_FREE char *rewritten = printable ? NULL : must_have(json_dumps(json, flags));

    /* JSON lets DEL stand bare, and only inside a string. */
    struct slice rest = printable ? event->line : slice_of(rewritten), before;
    while (slice_take_until(&rest, 0x7f, &before)) {
        buf_add(out, before);
        buf_add_text(out, "\\u007f");
    }
    buf_add(out, rest);
    buf_add_byte(out, '\n');
}

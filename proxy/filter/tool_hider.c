#include "proxy/filter/tool_hider.h"

#include "proxy/filter/json_scan.h"

enum place { OTHER, TOOLS, NAME };

static const struct json_watch tool[] = {{SLICE_INIT("name"), NAME}, {{0}}};
static const struct json_watch result[] = {{SLICE_INIT("tools"), TOOLS, tool}, {{0}}};
static const struct json_watch members[] = {{SLICE_INIT("result"), OTHER, result}, {{0}}};
static const struct json_watch message = {.members = members};

/* Copies the JSON to `out`, up to `copied`, without the tools that are not permitted. */
struct rewrite {
    const struct name_list *permitted;
    struct slice json;
    struct buf *out;
    size_t copied, tool_start, kept, list_depth;
    bool tool_is_permitted, changed;
};

static void copy_up_to(struct rewrite *r, size_t end)
{
    buf_add(r->out, slice_after(slice_first(r->json, end), r->copied));
    r->copied = end;
}

static void end_tool(struct rewrite *r, size_t end)
{
    r->changed |= !r->tool_is_permitted;
    if (!r->tool_is_permitted)
        return;
    if (r->kept++)
        buf_add_byte(r->out, ',');
    r->copied = r->tool_start;
    copy_up_to(r, end);
}

static void on_value(void *owner, const struct json_value *value)
{
    struct rewrite *r = owner;
    if (value->id == NAME) {
        r->tool_is_permitted = value->kind == SCANNED_STRING && !value->cut &&
                               name_list_has(r->permitted, value->text);
    } else if (value->id != TOOLS) {
        return;
    } else if (value->kind == SCANNED_ARRAY && r->list_depth++ == 0) {
        r->kept = 0;
        copy_up_to(r, value->end);
    } else if (value->kind == SCANNED_ARRAY_END && --r->list_depth == 0) {
        r->copied = value->start;
    } else if (value->kind == SCANNED_OBJECT) {
        r->tool_start = value->start;
        r->tool_is_permitted = false;
    } else if (value->kind == SCANNED_OBJECT_END && r->list_depth) {
        end_tool(r, value->end);
    }
}

/* False if there is nothing to take out, or if the JSON is malformed, which is for the client to
 * report. */
static bool rewrite_json(const struct name_list *permitted, struct slice json, struct buf *out)
{
    struct rewrite r = {permitted, json, out};
    CLEANUP(json_scan_free)
    struct json_scan scan = {.terms = {&message, on_value, &r, GOVERNED_NAME_BYTES}};
    if (!json_scan_feed(&scan, json) || r.list_depth || !r.changed)
        return false;
    copy_up_to(&r, json.len);
    return true;
}

/* Keeps the event's other fields, such as the `id` that a client resumes from. */
static void write_event(struct slice event, struct slice data, struct buf *out)
{
    while (event.len) {
        struct slice line = slice_first(event, 0);
        while (line.len < event.len && !slice_has_byte(SLICE("\r\n"), event.at[line.len]))
            line.len++;
        event = slice_after(event, line.len + 1);
        if (line.len && !slice_starts(line, SLICE("data:"))) {
            buf_add(out, line);
            buf_add_byte(out, '\n');
        }
    }
    while (data.len) {
        buf_add(out, SLICE("data:"));
        buf_add(out, slice_take_item(&data, '\n'));
        buf_add_byte(out, '\n');
    }
    buf_add_byte(out, '\n');
}

static void release(struct tool_hider *h, bool is_whole)
{
    AUTO_BUF struct buf json = {0};
    struct slice held = buf_slice(&h->message);
    if (!is_whole ||
        !rewrite_json(h->permitted, h->is_event_stream ? buf_slice(&h->data) : held, &json))
        buf_add(&h->out, held);
    else if (h->is_event_stream)
        write_event(held, buf_slice(&json), &h->out);
    else
        buf_add(&h->out, buf_slice(&json));
    h->out.failed |= json.failed || h->message.failed || h->data.failed;
    buf_free(&h->message);
    buf_free(&h->data);
}

/* Takes input up to the next part of an event, and says whether that was the event's end. */
static bool hold_some(struct tool_hider *h, struct slice *rest)
{
    struct slice before = *rest, data;
    enum event_part part = EVENT_NOTHING;
    if (h->is_event_stream)
        part = event_stream_next(&h->stream, rest, &data);
    else
        *rest = slice_after(*rest, rest->len);
    buf_add(&h->message, slice_first(before, before.len - rest->len));
    if (part == EVENT_DATA || part == EVENT_WHOLE_DATA)
        buf_add(&h->data, data);
    return part == EVENT_END;
}

enum hider_result tool_hider_pass(struct tool_hider *h, struct slice *bytes, bool last)
{
    buf_free(&h->out);
    for (struct slice rest = *bytes; rest.len;) {
        bool ended = hold_some(h, &rest);
        h->passing |= h->message.len > MCP_HELD_MESSAGE_BYTES;
        if (h->passing && !h->passes_long)
            return HIDER_TOO_LONG;
        if (ended || h->passing)
            release(h, !h->passing);
        h->passing &= !ended;
    }
    if (last)
        release(h, !h->passing && !h->is_event_stream);
    *bytes = buf_slice(&h->out);
    return h->out.failed ? HIDER_NO_MEMORY : HIDER_OK;
}

void tool_hider_free(struct tool_hider *h)
{
    buf_free(&h->message);
    buf_free(&h->data);
    buf_free(&h->out);
}

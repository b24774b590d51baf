/* The text of an event. However long its values are, a line stays within AUDIT_LINE_BYTES. */
#include "audit/write/log_state.h"

#include "audit/chain/link.h"
#include "base/encoding.h"

enum {
    /* No field may end past here: the rest is for `truncated`, `count`, `mixed` and a link. */
    FIELDS_END = AUDIT_LINE_BYTES - 128 - LINK_BYTES,
    /* Nor a long text past here, so that the short fields after it still fit. */
    LONG_TEXTS_END = AUDIT_LINE_BYTES - 8 * KIB,
    SHORT_TEXT_BYTES = 128,
    WORST_ESCAPE_BYTES = sizeof "\\u0000" - 1,
};

void audit_begin(struct audit_log *log, const char *type, const char *sandbox)
{
    int64_t now = clock_wall_ms();
    if (now != log->stamp_ms) {
        log->stamp_ms = now;
        rfc3339_format(now, log->stamp);
    }
    struct buf *line = &log->line;
    buf_truncate(line, 0);
    log->truncated = false;
    log->merge = NULL;
    log->charged = false;
    log->text_bytes = AUDIT_LINE_BYTES;

    buf_add(line, SLICE("{\"v\":1,\"ts\":\""));
    buf_add(line, (struct slice){log->stamp, sizeof log->stamp});
    buf_add(line, SLICE("\",\"sandbox\":"));
    json_quote(line, slice_first(slice_of(sandbox), KIB));
    buf_add(line, SLICE(",\"type\":\""));
    buf_add_text(line, type);
    buf_add_byte(line, '"');
}

/* Returns where the field starts. */
static size_t field_begin(struct audit_log *log, const char *name)
{
    size_t start = log->line.len, len = strlen(name);
    char *room = buf_reserve(&log->line, len + 4);
    if (room) {
        room[0] = ',';
        room[1] = '"';
        char *end = mempcpy(room + 2, name, len);
        end[0] = '"';
        end[1] = ':';
        buf_commit(&log->line, len + 4);
    }
    return start;
}

/* Takes back what was added since `start` if it ends past `limit`. */
static bool keep_if_within(struct audit_log *log, size_t start, size_t limit)
{
    if (log->line.len <= limit)
        return true;
    buf_truncate(&log->line, start);
    log->truncated = true;
    return false;
}

/* The first n bytes or a few less, so that no character is cut in two. */
static struct slice cut_text(struct audit_log *log, struct slice text, size_t n)
{
    if (text.len <= n)
        return text;
    log->truncated = true;
    for (int back = 0; back < 3 && n > 0 && (text.at[n] & 0xc0) == 0x80; back++)
        n--;
    return slice_first(text, n);
}

static void add_quoted(struct audit_log *log, struct slice text, size_t max_bytes)
{
    size_t start = log->line.len;
    text = cut_text(log, text, LESSER(max_bytes, log->text_bytes));
    json_quote(&log->line, text);
    while (log->line.len > LONG_TEXTS_END && text.len > SHORT_TEXT_BYTES) {
        size_t excess = log->line.len - LONG_TEXTS_END;
        size_t drop = LESSER(GREATER(excess / WORST_ESCAPE_BYTES, (size_t)KIB), text.len);
        text = cut_text(log, text, GREATER(text.len - drop, (size_t)SHORT_TEXT_BYTES));
        buf_truncate(&log->line, start);
        json_quote(&log->line, text);
    }
}

void audit_long_text(struct audit_log *log, const char *name, struct slice value, size_t max_bytes)
{
    size_t start = field_begin(log, name);
    add_quoted(log, value, max_bytes);
    keep_if_within(log, start, FIELDS_END);
}

void audit_text(struct audit_log *log, const char *name, struct slice value)
{
    audit_long_text(log, name, value, AUDIT_TEXT_BYTES);
}

static void add_literal(struct audit_log *log, const char *name, struct slice json)
{
    size_t start = field_begin(log, name);
    buf_add(&log->line, json);
    keep_if_within(log, start, FIELDS_END);
}

void audit_null(struct audit_log *log, const char *name)
{
    add_literal(log, name, SLICE("null"));
}

void audit_bool(struct audit_log *log, const char *name, bool value)
{
    add_literal(log, name, value ? SLICE("true") : SLICE("false"));
}

void audit_verdict(struct audit_log *log, enum verdict verdict)
{
    add_literal(log, "verdict", verdict == VERDICT_ALLOW ? SLICE("\"allow\"") : SLICE("\"deny\""));
}

void audit_string(struct audit_log *log, const char *name, const char *value)
{
    if (value)
        audit_text(log, name, slice_of(value));
    else
        audit_null(log, name);
}

void audit_decimal(struct audit_log *log, const char *name, int64_t value, unsigned places)
{
    INVARIANT(places <= 18);
    char text[24];
    size_t first = sizeof text;
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    for (unsigned digits = 0; rest || digits <= places; digits++, rest /= 10) {
        if (digits && digits == places)
            text[--first] = '.';
        text[--first] = (char)('0' + rest % 10);
    }
    if (value < 0)
        text[--first] = '-';
    add_literal(log, name, slice_after((struct slice){text, sizeof text}, first));
}

void audit_number(struct audit_log *log, const char *name, int64_t value)
{
    audit_decimal(log, name, value, 0);
}

void audit_list_begin(struct audit_log *log, const char *name)
{
    size_t start = field_begin(log, name);
    buf_add_byte(&log->line, '[');
    log->list_open = keep_if_within(log, start, FIELDS_END);
}

void audit_list_item(struct audit_log *log, struct slice value)
{
    if (!log->list_open)
        return;
    size_t start = log->line.len;
    if (!slice_ends(buf_slice(&log->line), SLICE("[")))
        buf_add_byte(&log->line, ',');
    add_quoted(log, value, AUDIT_TEXT_BYTES);
    /* Closed at the first item that does not fit, so that what remains has no gaps. */
    if (!keep_if_within(log, start, LONG_TEXTS_END + 2))
        audit_list_end(log);
}

void audit_list_end(struct audit_log *log)
{
    if (log->list_open)
        buf_add_byte(&log->line, ']');
    log->list_open = false;
}

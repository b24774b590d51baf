/* A row's key is its text: what was tried, a newline, and the remedy. */
#include "audit/read/refusals.h"

#include "audit/read/view.h"
#include "base/fault.h"

static void add_pair(struct buf *out, struct slice kind, struct slice target)
{
    view_ascii(out, kind);
    buf_add_text(out, kind.len ? " " : "");
    view_ascii(out, target);
}

/* False for what is not worth a person's attention. */
static bool describe(struct buf *out, const struct audit_event *event)
{
    if (event->type == EVENT_HTTP) {
        struct slice url = event_text(event, "url");
        url = url.len ? slice_first(url, slice_find_byte(url, '?')) : SLICE("a request");
        add_pair(out, event_text(event, "method"), url);
    } else if (event->type == EVENT_TCP) {
        add_pair(out, SLICE("connection to"), event_text(event, "destination"));
    } else if (event->type == EVENT_PACKET) {
        view_ascii(out, event_text(event, "protocol"));
        add_pair(out, SLICE(" to"), event_text(event, "destination"));
    } else if (event->type == EVENT_DNS && !event_is_optional_lookup(event)) {
        add_pair(out, SLICE("lookup of"), event_text(event, "name"));
    } else if (event->type == EVENT_SYSCALL && event_text(event, "hint").len) {
        /* Programs probe for the calls that no flag permits, and do without them. */
        add_pair(out, SLICE("system call"), event_text(event, "name"));
    }
    return out->len > 0;
}

static void add(struct refusals *refusals, const struct audit_event *event, bool with_reason)
{
    AUTO_BUF struct buf key = {0};
    if (!describe(&key, event))
        return;
    struct slice hint = event_text(event, "hint");
    buf_add_byte(&key, '\n');
    if (with_reason || !hint.len)
        view_ascii(&key, event_text(event, "reason"));
    if (with_reason && hint.len)
        buf_add_text(&key, "; ");
    view_ascii(&key, hint);

    struct tally *tally = &refusals->tally;
    struct tally_row *row =
        event_flag(event, "mixed") ? &tally->others : tally_row(tally, buf_slice(&key));
    row->sums[0] += event->count;
    refusals->total += event->count;
}

void refusals_add(struct refusals *refusals, const struct audit_event *event)
{
    if (event->denied)
        add(refusals, event, false);
}

/* A client that gave up, and a stream that the end of its sandbox cut, need no remedy. */
static bool needs_remedy(struct slice error)
{
    static const enum fault harmless[] = {FAULT_NONE, FAULT_CLIENT_GONE, FAULT_REVOKED,
                                          FAULT_SHUTDOWN};
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (slice_equal(error, slice_of(fault_name(harmless[i]))))
            return false;
    return true;
}

void refusals_add_failure(struct refusals *refusals, const struct audit_event *event)
{
    if (event->allowed && needs_remedy(event_text(event, "error")))
        add(refusals, event, true);
}

void refusals_write(const struct refusals *refusals, size_t limit, const char *margin,
                    struct buf *out)
{
    double unlisted = refusals->total;
    for (size_t i = 0; i < LESSER(refusals->tally.count, limit); i++) {
        const struct tally_row *row = refusals->tally.rows[i];
        struct slice remedy = row->entry.key, attempt = slice_take_item(&remedy, '\n');
        buf_printf(out, "%s%.*s", margin, SLICE_ARG(attempt));
        if (row->sums[0] > 1)
            buf_printf(out, " (%.0f times)", row->sums[0]);
        buf_add_byte(out, '\n');
        if (remedy.len)
            buf_printf(out, "%s    %.*s\n", margin, SLICE_ARG(remedy));
        unlisted -= row->sums[0];
    }
    if (unlisted >= 1)
        buf_printf(out, "%sand %.0f more\n", margin, unlisted);
}

void refusals_free(struct refusals *refusals)
{
    tally_free(&refusals->tally);
    refusals->total = 0;
}

#include "audit/read/summary.h"

#include "audit/read/view.h"

_Static_assert((int)SUM_COUNT <= (int)TALLY_SUMS, "a row holds every sum");

enum { HOST_COLUMN_MAX = 60, NUMBER_COLUMN = 11 };

static const struct slice other_hosts = SLICE_INIT("(other hosts)");
static const struct slice no_host = SLICE_INIT("(no host)");

static const struct {
    const char *heading, *field;
} columns[] = {
    [SUM_ALLOWED] = {"ALLOWED", "allowed"},
    [SUM_REFUSED] = {"REFUSED", "refused"},
    [SUM_BYTES_UP] = {"UP", "bytes_up"},
    [SUM_BYTES_DOWN] = {"DOWN", "bytes_down"},
    [SUM_INPUT_TOKENS] = {"TOKENS IN", "input_tokens"},
    [SUM_OUTPUT_TOKENS] = {"TOKENS OUT", "output_tokens"},
    [SUM_USD] = {"COST", "usd"},
};

bool event_sums(const struct audit_event *event, double sums[SUM_COUNT])
{
    memset(sums, 0, SUM_COUNT * sizeof *sums);
    if (event->type == EVENT_LLM) {
        for (size_t sum = SUM_INPUT_TOKENS; sum <= SUM_USD; sum++)
            sums[sum] = event_amount(event, columns[sum].field);
        return true;
    }
    if ((event->type == EVENT_HTTP || event->type == EVENT_TCP) &&
        (event->allowed || event->denied)) {
        sums[SUM_BYTES_UP] = event_amount(event, "bytes_up");
        sums[SUM_BYTES_DOWN] = event_amount(event, "bytes_down");
    } else if (!event->denied || (event->type != EVENT_DNS && event->type != EVENT_PACKET)) {
        return false;
    }
    sums[SUM_ATTEMPTS] = sums[event->denied ? SUM_REFUSED : SUM_ALLOWED] = event->count;
    return true;
}

void audit_summary_add(struct audit_summary *summary, const struct audit_event *event)
{
    double sums[SUM_COUNT];
    if (!event_sums(event, sums))
        return;
    struct host host;
    /* A mixed line names only the first of its hosts. */
    struct tally_row *row =
        event_flag(event, "mixed")
            ? &summary->hosts.others
            : tally_row(&summary->hosts, event_host(event, &host) ? host_slice(&host) : no_host);
    for (size_t sum = 0; sum < SUM_COUNT; sum++) {
        row->sums[sum] += sums[sum];
        summary->totals[sum] += sums[sum];
    }
}

static bool has_others(const struct audit_summary *summary)
{
    for (size_t sum = 0; sum < SUM_COUNT; sum++)
        if (summary->hosts.others.sums[sum] > 0)
            return true;
    return false;
}

static void add_table_row(struct buf *out, int width, struct slice name, const double *sums)
{
    buf_printf(out, "%-*.*s", width, SLICE_ARG(name));
    for (size_t sum = 0; sum < COUNT_OF(columns); sum++) {
        AUTO_BUF struct buf cell = {0};
        if (sums[sum] == 0)
            buf_add_text(&cell, "-");
        else if (sum == SUM_BYTES_UP || sum == SUM_BYTES_DOWN)
            view_size(&cell, sums[sum]);
        else if (sum == SUM_USD)
            view_dollars(&cell, sums[sum]);
        else
            buf_printf(&cell, "%.0f", sums[sum]);
        buf_printf(out, " %*s", NUMBER_COLUMN, buf_text(&cell));
    }
    buf_add_byte(out, '\n');
}

void audit_summary_table(struct audit_summary *summary, struct buf *out)
{
    struct tally *hosts = &summary->hosts;
    tally_sort(hosts, SUM_ATTEMPTS);
    size_t longest = other_hosts.len;
    for (size_t i = 0; i < hosts->count; i++)
        longest = GREATER(longest, hosts->rows[i]->entry.key.len);
    int width = (int)LESSER(longest, (size_t)HOST_COLUMN_MAX);

    buf_printf(out, "%-*s", width, "HOST");
    for (size_t sum = 0; sum < COUNT_OF(columns); sum++)
        buf_printf(out, " %*s", NUMBER_COLUMN, columns[sum].heading);
    buf_add_byte(out, '\n');
    for (size_t i = 0; i < hosts->count; i++)
        add_table_row(out, width, hosts->rows[i]->entry.key, hosts->rows[i]->sums);
    if (has_others(summary))
        add_table_row(out, width, other_hosts, hosts->others.sums);
    add_table_row(out, width, SLICE("total"), summary->totals);
}

static json_t *row_json(struct slice host, const double *sums)
{
    static const double exact_below = 9e15;
    json_t *row = must_have(json_object());
    if (host.len)
        json_object_set_new(row, "host", json_stringn(host.at, host.len));
    for (size_t sum = 0; sum < COUNT_OF(columns); sum++) {
        bool whole = sum != SUM_USD && sums[sum] < exact_below;
        json_object_set_new(row, columns[sum].field,
                            whole ? json_integer((json_int_t)sums[sum]) : json_real(sums[sum]));
    }
    return row;
}

json_t *audit_summary_json(struct audit_summary *summary)
{
    struct tally *hosts = &summary->hosts;
    tally_sort(hosts, SUM_ATTEMPTS);
    json_t *rows = must_have(json_array());
    for (size_t i = 0; i < hosts->count; i++)
        json_array_append_new(rows, row_json(hosts->rows[i]->entry.key, hosts->rows[i]->sums));
    if (has_others(summary))
        json_array_append_new(rows, row_json(other_hosts, hosts->others.sums));
    json_t *total = row_json((struct slice){0}, summary->totals);
    return must_have(json_pack("{s:o,s:o}", "hosts", rows, "total", total));
}

void audit_summary_free(struct audit_summary *summary)
{
    tally_free(&summary->hosts);
}

#include "audit/read/report.h"

#include "audit/read/summary.h"
#include "base/encoding.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

static const struct asset {
    const char *name, *bytes;
    size_t len;
} assets[] = {
#include "audit_data.inc"
};

struct row {
    int64_t time_ms;
    double count, peak_memory, sums[SUM_COUNT];
    char *event; /* JSON, for free(). */
};

struct series {
    struct row *rows;
    size_t count;
    uint64_t seen;
    unsigned halvings; /* A row stands for two to this power of events. */
};

struct audit_report {
    struct series series[EVENT_TYPE_COUNT][2]; /* By type, and by whether it was refused. */
    struct audit_summary summary;
    int64_t first_ms, last_ms;
    uint64_t lines;
};

static void add_cut_text(struct buf *out, struct slice text)
{
    AUTO_BUF struct buf cut = {0};
    buf_add(&cut, slice_first(text, REPORT_TEXT_BYTES));
    if (text.len > REPORT_TEXT_BYTES)
        buf_add_text(&cut, "...");
    json_quote(out, buf_slice(&cut));
}

static void add_cut_value(struct buf *out, const json_t *value)
{
    if (json_is_string(value)) {
        add_cut_text(out, json_slice(value));
        return;
    }
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    AUTO_FREE char *text = must_have(json_dumps(value, flags));
    if (strlen(text) <= REPORT_TEXT_BYTES)
        buf_add_text(out, text);
    else
        add_cut_text(out, slice_of(text));
}

static char *shortened_json(const struct audit_event *event)
{
    AUTO_BUF struct buf out = {0};
    for (void *at = json_object_iter(event->json); at && out.len < REPORT_EVENT_BYTES;
         at = json_object_iter_next(event->json, at)) {
        buf_add_byte(&out, out.len ? ',' : '{');
        add_cut_text(&out, slice_of(json_object_iter_key(at)));
        buf_add_byte(&out, ':');
        add_cut_value(&out, json_object_iter_value(at));
    }
    buf_add_byte(&out, '}');
    return must_have(out.failed ? NULL : slice_duplicate(buf_slice(&out)));
}

static void row_absorb(struct row *row, const struct row *later)
{
    row->count += later->count;
    row->peak_memory = GREATER(row->peak_memory, later->peak_memory);
    for (size_t sum = 0; sum < SUM_COUNT; sum++)
        row->sums[sum] += later->sums[sum];
}

static void series_halve(struct series *series)
{
    for (size_t i = 0; i < series->count; i += 2) {
        row_absorb(&series->rows[i], &series->rows[i + 1]);
        free(series->rows[i + 1].event);
        series->rows[i / 2] = series->rows[i];
    }
    series->count /= 2;
    series->halvings++;
}

struct audit_report *audit_report_new(void)
{
    struct audit_report *report = must_calloc(1, sizeof *report);
    report->summary = (struct audit_summary)AUDIT_SUMMARY_INIT;
    return report;
}

void audit_report_add(struct audit_report *report, const struct audit_event *event)
{
    _Static_assert(REPORT_ROWS % 2 == 0, "rows are merged in pairs");
    report->first_ms = report->lines ? LESSER(report->first_ms, event->time_ms) : event->time_ms;
    report->last_ms = report->lines ? GREATER(report->last_ms, event->time_ms) : event->time_ms;
    report->lines++;
    audit_summary_add(&report->summary, event);

    struct row row = {event->time_ms, event->count, event_amount(event, "memory_bytes")};
    event_sums(event, row.sums);
    struct series *series = &report->series[event->type][event->denied];
    if (series->seen++ % ((uint64_t)1 << series->halvings)) {
        row_absorb(&series->rows[series->count - 1], &row);
        return;
    }
    if (!series->rows)
        series->rows = must_calloc(REPORT_ROWS, sizeof *series->rows);
    if (series->count == REPORT_ROWS)
        series_halve(series);
    row.event = shortened_json(event);
    series->rows[series->count++] = row;
}

/* In the order in which report.js takes a row apart. */
static void add_row(struct buf *out, const struct row *row, int64_t first_ms)
{
    buf_printf(out, "[%lld,%s,%.15g,%.15g", (long long)(row->time_ms - first_ms), row->event,
               row->count, row->peak_memory);
    for (size_t sum = 0; sum <= SUM_USD; sum++)
        buf_printf(out, ",%.15g", row->sums[sum]);
    buf_add_byte(out, ']');
}

static void add_data(struct buf *out, struct audit_report *report, struct slice title)
{
    json_t *summary = audit_summary_json(&report->summary);
    AUTO_FREE char *totals = must_have(json_dumps(summary, JSON_COMPACT));
    json_decref(summary);

    buf_add_text(out, "{\"title\":");
    json_quote(out, title);
    buf_printf(out, ",\"start\":%lld,\"span\":%lld,\"lines\":%llu,\"summary\":%s,\"rows\":[",
               (long long)report->first_ms, (long long)(report->last_ms - report->first_ms),
               (unsigned long long)report->lines, totals);
    const char *separator = "\n";
    for (size_t type = 0; type < EVENT_TYPE_COUNT; type++) {
        for (size_t refused = 0; refused < 2; refused++) {
            const struct series *series = &report->series[type][refused];
            for (size_t i = 0; i < series->count; i++, separator = ",\n") {
                buf_add_text(out, separator);
                add_row(out, &series->rows[i], report->first_ms);
            }
        }
    }
    buf_add_text(out, "]}");
}

/* Nothing but '<' can end a script element, and in JSON it stands only inside strings. */
static void add_inert_json(struct buf *page, struct slice json)
{
    struct slice before;
    while (slice_take_until(&json, '<', &before)) {
        buf_add(page, before);
        buf_add_text(page, "\\u003c");
    }
    buf_add(page, json);
}

static struct slice asset_named(struct slice name)
{
    size_t i = 0;
    while (i < COUNT_OF(assets) && !slice_equal(slice_of(assets[i].name), name))
        i++;
    INVARIANT(i < COUNT_OF(assets));
    return (struct slice){assets[i].bytes, assets[i].len};
}

static void add_digest(struct buf *page, struct slice bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    INVARIANT(EVP_Digest(bytes.at, bytes.len, digest, NULL, EVP_sha256(), NULL));
    base64_encode(page, (struct slice){(char *)digest, sizeof digest});
}

/* In report.html, @data@ is the record, @NAME@ an asset, and @digest NAME@ its SHA-256. */
void audit_report_write(struct audit_report *report, struct slice title, struct buf *page)
{
    AUTO_BUF struct buf data = {0};
    add_data(&data, report, title);
    for (struct slice rest = asset_named(SLICE("report.html")); rest.len;) {
        buf_add(page, slice_take_item(&rest, '@'));
        struct slice blank = slice_take_item(&rest, '@');
        if (slice_equal(blank, SLICE("data")))
            add_inert_json(page, buf_slice(&data));
        else if (slice_take_prefix(&blank, SLICE("digest ")))
            add_digest(page, asset_named(blank));
        else if (blank.len)
            buf_add(page, asset_named(blank));
    }
    if (data.failed || page->failed)
        must_have(NULL);
}

void audit_report_free(struct audit_report *report)
{
    for (size_t type = 0; type < EVENT_TYPE_COUNT; type++) {
        for (size_t refused = 0; refused < 2; refused++) {
            struct series *series = &report->series[type][refused];
            for (size_t i = 0; i < series->count; i++)
                free(series->rows[i].event);
            free(series->rows);
        }
    }
    audit_summary_free(&report->summary);
    free(report);
}

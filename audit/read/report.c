#include "audit/read/report.h"

#include "audit/read/page.h"
#include "audit/read/rows.h"
#include "audit/read/summary.h"
#include "base/encoding.h"

_Static_assert((int)SUM_USD + 1 == (int)ROW_SUMS, "a point has each of the summary's columns");
_Static_assert((int)REPORT_NOTABLE_ROWS <= (int)ROWS_GROUPS, "the bound on `max_subjects`");

/* A class is a type of event, or one of these subtypes, which get rows of their own. */
enum { CLASS_PROGRAM = EVENT_TYPE_COUNT, CLASS_START_OR_END, CLASS_COUNT };
/* What is kept of a sandbox's last `resource` event. A point of one has the first three as sums. */
enum { SAMPLE_CPU, SAMPLE_DISK, SAMPLE_NETWORK, SAMPLE_MEMORY, SAMPLE_TIME };

struct audit_report {
    struct rows rows[CLASS_COUNT][2]; /* The second has the refusals. */
    struct tally samples;             /* By sandbox. */
    struct buf key;
    int64_t origin_ms; /* Of the first event added. Rows count from it, so they never shift. */
    int64_t first_ms, last_ms;
    uint64_t events;
};

static size_t class_of(const struct audit_event *event)
{
    if (event->type == EVENT_SYSCALL && slice_starts(event_text(event, "name"), SLICE("exec")) &&
        !event->denied && !event_flag(event, "mixed"))
        return CLASS_PROGRAM;
    if (event->type != EVENT_LIFECYCLE)
        return event->type;
    struct slice what = event_text(event, "event");
    bool is_start_or_end = slice_equal(what, SLICE("start")) || slice_equal(what, SLICE("exit")) ||
                           slice_equal(what, SLICE("end"));
    return is_start_or_end ? CLASS_START_OR_END : EVENT_LIFECYCLE;
}

static bool is_frequent(size_t event_class)
{
    return event_class == EVENT_HTTP || event_class == EVENT_HTTP_OPEN ||
           event_class == EVENT_TCP || event_class == EVENT_TCP_OPEN ||
           event_class == EVENT_PACKET || event_class == EVENT_DNS || event_class == EVENT_SYSCALL;
}

struct audit_report *audit_report_new(void)
{
    struct audit_report *report = must_calloc(1, sizeof *report);
    report->samples.max_rows = ROWS_GROUPS;
    for (size_t event_class = 0; event_class < CLASS_COUNT; event_class++) {
        if (event_class == EVENT_RESOURCE)
            continue;
        for (size_t refused = 0; refused < 2; refused++) {
            struct rows *rows = &report->rows[event_class][refused];
            rows->max_singles = rows->max_subjects =
                is_frequent(event_class) && !refused ? REPORT_ROWS : REPORT_NOTABLE_ROWS;
        }
    }
    return report;
}

static void add_member(struct buf *key, const char *name, struct slice value)
{
    buf_add_text(key, key->len ? ",\"" : "{\"");
    buf_add_text(key, name);
    buf_add_text(key, "\":");
    json_quote(key, slice_first(value, REPORT_KEY_TEXT_BYTES));
}

/* The field that says what an event with no host is about. */
static const char *subject_field(size_t event_class)
{
    if (event_class == CLASS_PROGRAM)
        return "path";
    if (event_class == EVENT_FILE)
        return "change";
    return event_class == EVENT_SYSCALL || event_class == EVENT_SECRET ? "name" : "event";
}

/* False if the values are too long to tell events apart by. */
static bool add_identity(struct buf *key, const struct audit_event *event)
{
    static const char *const fields[] = {"method", "url",      "destination", "qtype",
                                         "path",   "protocol", "error"};
    size_t start = key->len;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        buf_add_byte(key, '\0');
        buf_add(key, event_text(event, fields[i]));
    }
    double outcome[] = {event_amount(event, "status"), event_flag(event, "write")};
    buf_add(key, (struct slice){(const char *)outcome, sizeof outcome});
    if (key->len - start <= REPORT_KEY_TEXT_BYTES)
        return true;
    buf_truncate(key, start);
    return false;
}

static void make_key(struct buf *key, const struct audit_event *event, size_t event_class,
                     struct row_input *input)
{
    buf_truncate(key, 0);
    add_member(key, "type", event->type == EVENT_UNKNOWN ? SLICE("unknown") : event->type_name);
    if (event->allowed || event->denied)
        add_member(key, "verdict", event->denied ? SLICE("deny") : SLICE("allow"));
    if (event_class == CLASS_PROGRAM)
        buf_add_text(key, ",\"program\":true");
    input->key_lengths[ROW_CLASS] = key->len;
    add_member(key, "sandbox", event->sandbox);
    input->key_lengths[ROW_SANDBOX] = key->len;

    /* A mixed line names only the first of its events. */
    if (event_class != EVENT_RESOURCE && !event_flag(event, "mixed")) {
        if (input->host.len)
            add_member(key, "host", input->host);
        else
            add_member(key, subject_field(event_class),
                       event_text(event, subject_field(event_class)));
        input->key_lengths[ROW_SUBJECT] = key->len;
        if (is_frequent(event_class) && add_identity(key, event))
            input->key_lengths[ROW_ALIKE] = key->len;
    }
    if (key->failed)
        must_have(NULL);
    input->key = buf_slice(key);
}

/* A sample has totals so far. Its point has what was used since the one before, so points add up.
 */
static void measure_sample(double *before, const struct audit_event *event, struct row_point *point)
{
    const double now[] = {
        [SAMPLE_CPU] = event_amount(event, "cpu_ms"),
        [SAMPLE_DISK] =
            event_amount(event, "io_read_bytes") + event_amount(event, "io_write_bytes"),
        [SAMPLE_NETWORK] =
            event_amount(event, "net_up_bytes") + event_amount(event, "net_down_bytes"),
    };
    for (size_t i = 0; i < COUNT_OF(now); i++) {
        point->sums[i] = GREATER(now[i] - before[i], 0);
        before[i] = now[i];
    }
    /* A run's last sample is taken when its processes are gone. */
    double memory = event_amount(event, "memory_bytes");
    point->peak = memory > 0 ? memory : before[SAMPLE_MEMORY];
    before[SAMPLE_MEMORY] = memory;
    if (before[SAMPLE_TIME] > 0)
        point->first_ms = LESSER((int64_t)before[SAMPLE_TIME], event->time_ms);
    before[SAMPLE_TIME] = (double)event->time_ms;
}

static void measure(struct audit_report *report, const struct audit_event *event,
                    size_t event_class, struct row_point *point)
{
    *point = (struct row_point){event->time_ms, event->time_ms, event->count};
    double sums[SUM_COUNT];
    event_sums(event, sums);
    memcpy(point->sums, sums, sizeof point->sums);
    if (event_class == EVENT_RESOURCE) {
        measure_sample(tally_row(&report->samples, event->sandbox)->sums, event, point);
    } else if (event_class == CLASS_START_OR_END) {
        double *before = tally_row(&report->samples, event->sandbox)->sums;
        memset(before, 0, TALLY_SUMS * sizeof *before);
        before[SAMPLE_TIME] = (double)event->time_ms;
    }
}

void audit_report_add(struct audit_report *report, const struct audit_event *event)
{
    if (!report->events)
        report->origin_ms = report->first_ms = report->last_ms = event->time_ms;
    report->first_ms = LESSER(report->first_ms, event->time_ms);
    report->last_ms = GREATER(report->last_ms, event->time_ms);

    size_t event_class = class_of(event);
    struct row_input input = {.line = event->line};
    struct host host;
    if (event->type != EVENT_SYSCALL && !event_flag(event, "mixed") && event_host(event, &host))
        input.host = host_slice(&host);
    make_key(&report->key, event, event_class, &input);
    measure(report, event, event_class, &input.point);
    rows_add(&report->rows[event_class][event->denied && event_class != EVENT_RESOURCE], &input,
             ++report->events);
}

void audit_report_data(const struct audit_report *report, uint64_t since, struct buf *out)
{
    buf_printf(out, "\"origin\":%lld,\"first\":%lld,\"last\":%lld,\"events\":%llu,\"rows\":[ ",
               (long long)report->origin_ms, (long long)(report->first_ms - report->origin_ms),
               (long long)(report->last_ms - report->origin_ms),
               (unsigned long long)report->events);
    for (size_t event_class = 0; event_class < CLASS_COUNT; event_class++)
        for (size_t refused = 0; refused < 2; refused++)
            rows_write(&report->rows[event_class][refused], since, report->origin_ms, out);
    if (out->failed)
        must_have(NULL);
    buf_truncate(out, out->len - 1); /* The last comma, or the space. */
    buf_add_byte(out, ']');
}

void audit_report_write(const struct audit_report *report, struct slice title, struct buf *page)
{
    AUTO_BUF struct buf data = {0};
    buf_add_text(&data, "{\"title\":");
    json_quote(&data, title);
    buf_add_byte(&data, ',');
    audit_report_data(report, 0, &data);
    buf_add_byte(&data, '}');
    if (data.failed)
        must_have(NULL);
    audit_page_write(buf_slice(&data), PAGE_FILE, page);
}

void audit_report_free(struct audit_report *report)
{
    for (size_t event_class = 0; event_class < CLASS_COUNT; event_class++)
        for (size_t refused = 0; refused < 2; refused++)
            rows_free(&report->rows[event_class][refused]);
    tally_free(&report->samples);
    buf_free(&report->key);
    free(report);
}

#include "proxy/metrics.h"

#include "version.h"

#include <inttypes.h>

static const int32_t duration_bounds_ms[HISTOGRAM_BUCKETS] = {1,    5,    10,    25,    100,   250,
                                                              1000, 2500, 10000, 60000, 300000};

void metrics_request(struct metrics *metrics, enum verdict verdict, unsigned status,
                     int64_t duration_us)
{
    metrics_add(metrics,
                verdict == VERDICT_ALLOW ? METRIC_REQUESTS_ALLOWED : METRIC_REQUESTS_DENIED, 1);
    if (status >= 100 && status / 100 <= METRICS_STATUS_CLASSES)
        counter_raise(&metrics->statuses[status / 100 - 1], 1);
    histogram_add(&metrics->durations, duration_bounds_ms, duration_us);
}

void metrics_merge(struct metrics *total, const struct metrics *one)
{
    counters_merge(total->counts, one->counts, COUNT_OF(one->counts));
    counters_merge(total->faults, one->faults, COUNT_OF(one->faults));
    counters_merge(total->statuses, one->statuses, COUNT_OF(one->statuses));
    histogram_merge(&total->durations, &one->durations);
}

/* One name and its samples. `label` is NULL if there is only one. */
struct family {
    struct buf *out;
    const char *name, *label;
};

static struct family family(struct buf *out, const char *type, const char *name, const char *label,
                            const char *help)
{
    buf_printf(out, "# HELP yett_%s %s\n# TYPE yett_%s %s\n", name, help, name, type);
    return (struct family){out, name, label};
}

static void sample(struct family f, const char *label_value, uint64_t value)
{
    buf_printf(f.out, "yett_%s", f.name);
    if (f.label)
        buf_printf(f.out, "{%s=\"%s\"}", f.label, label_value);
    buf_printf(f.out, " %" PRIu64 "\n", value);
}

static void render_counters(const struct metrics *total, struct buf *out)
{
    static const struct {
        const char *name, *help, *label, *values[2];
        enum metric metrics[2];
    } counters[] = {
        {"connections_total", "Connections accepted from clients.",
         .metrics = {METRIC_CONNECTIONS_OPENED}},
        {"accept_failures_total", "Times that accepting paused for want of descriptors or memory.",
         .metrics = {METRIC_ACCEPT_FAILURES}},
        {"requests_total", "HTTP requests that have ended.", "verdict", .values = {"allow", "deny"},
         .metrics = {METRIC_REQUESTS_ALLOWED, METRIC_REQUESTS_DENIED}},
        {"tunnels_total", "Raw TCP and TLS connections.", "verdict", .values = {"allow", "deny"},
         .metrics = {METRIC_TUNNELS_ALLOWED, METRIC_TUNNELS_DENIED}},
        {"dns_queries_total", "DNS queries from sandboxes.", "verdict", .values = {"allow", "deny"},
         .metrics = {METRIC_DNS_ALLOWED, METRIC_DNS_DENIED}},
        {"relayed_bytes_total", "Bytes of bodies and tunnels.", "direction",
         .values = {"up", "down"}, .metrics = {METRIC_BYTES_UP, METRIC_BYTES_DOWN}},
        {"llm_tokens_total", "Tokens of metered calls.", "kind", .values = {"input", "output"},
         .metrics = {METRIC_INPUT_TOKENS, METRIC_OUTPUT_TOKENS}},
    };
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        struct family f =
            family(out, "counter", counters[i].name, counters[i].label, counters[i].help);
        for (size_t v = 0; v < (f.label ? 2 : 1); v++)
            sample(f, counters[i].values[v], total->counts[counters[i].metrics[v]]);
    }

    struct family statuses =
        family(out, "counter", "responses_total", "status", "Responses by class of status.");
    for (size_t i = 0; i < METRICS_STATUS_CLASSES; i++)
        sample(statuses, (char[]){(char)('1' + i), 'x', 'x', '\0'}, total->statuses[i]);

    struct family faults =
        family(out, "counter", "errors_total", "error", "Refusals and failures by cause.");
    for (enum fault fault = FAULT_NONE + 1; fault < FAULT_COUNT; fault++)
        sample(faults, fault_name(fault), total->faults[fault]);
}

static void render_durations(const struct metrics *total, struct buf *out)
{
    family(out, "histogram", "request_duration_seconds", NULL,
           "From a request's head to the end of its response.");
    histogram_write(&total->durations, duration_bounds_ms, "yett_request_duration_seconds", NULL,
                    out);
}

void metrics_render(const struct metrics *total, const struct metrics_gauges *gauges,
                    struct buf *out)
{
    sample(family(out, "gauge", "build_info", "version", "The version that is running."),
           YETT_VERSION, 1);
    render_counters(total, out);
    render_durations(total, out);

    /* The two are read a moment apart, so more may seem closed than opened. */
    uint64_t opened = total->counts[METRIC_CONNECTIONS_OPENED];
    uint64_t closed = total->counts[METRIC_CONNECTIONS_CLOSED];
    sample(family(out, "gauge", "connections_open", NULL, "Connections from clients."), NULL,
           opened - LESSER(closed, opened));
    sample(family(out, "gauge", "sandboxes", NULL, "Sandboxes that have not ended."), NULL,
           gauges->sandboxes);
    sample(family(out, "gauge", "audit_healthy", NULL, "1 while events reach the audit file."),
           NULL, gauges->audit_healthy);
    sample(family(out, "gauge", "draining", NULL, "1 once the gateway has been told to stop."),
           NULL, gauges->draining);
    sample(family(out, "counter", "spans_dropped_total", NULL,
                  "Spans that did not reach the collector."),
           NULL, gauges->spans_dropped);
    struct family reloads = family(out, "counter", "reloads_total", "result", "Policy reloads.");
    sample(reloads, "applied", gauges->reloads_applied);
    sample(reloads, "failed", gauges->reloads_failed);
}

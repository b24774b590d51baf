/* Connects the audit sink to the exporter of traces, and reports the spans that it drops. */
#include "gateway/keeper/state.h"
#include "gateway/telemetry/exporter.h"

#include <inttypes.h>

enum { REPORT_MS = 1000 };

struct telemetry {
    struct exporter *exporter;
    struct timer report;
    uint64_t reported;
};

static void on_report_due(void *owner)
{
    struct keeper *keeper = owner;
    struct telemetry *telemetry = keeper->telemetry;
    uint64_t count = exporter_dropped(telemetry->exporter) - telemetry->reported;
    timer_start(&telemetry->report, REPORT_MS);
    if (!count)
        return;
    telemetry->reported += count;
    audit_begin(keeper->log, "lifecycle", keeper->run ? keeper->run->id : "");
    audit_string(keeper->log, "event", "spans_dropped");
    audit_number(keeper->log, "lost", (int64_t)count);
    audit_end(keeper->log);
    if (!keeper->run && keeper->phase == KEEPER_SERVING)
        worker_process_order(
            keeper,
            json_pack("{ss sI}", "type", "spans_dropped", "total", (json_int_t)telemetry->reported),
            -1);
}

static bool start(struct keeper *keeper, struct collector *collector, struct problem *problem)
{
    struct exporter *exporter = exporter_start(collector, problem);
    if (!exporter)
        return false;
    keeper->telemetry = must_calloc(1, sizeof *keeper->telemetry);
    keeper->telemetry->exporter = exporter;
    timer_init(&keeper->telemetry->report, keeper->loop, on_report_due, keeper);
    timer_start(&keeper->telemetry->report, REPORT_MS);
    return true;
}

/* A failure is only a warning: the variables may be meant for another program, and traffic does
 * not depend on its traces. A run ignores them, so that it exports only when its policy says so. */
void telemetry_follow(struct keeper *keeper)
{
    struct collector *collector;
    struct problem problem;
    bool usable = collector_choose(keeper->current->policy, keeper->store, !keeper->run, &collector,
                                   &problem);
    bool wanted = collector != NULL;
    if (keeper->telemetry)
        exporter_redirect(keeper->telemetry->exporter, collector);
    else if (wanted)
        usable = start(keeper, collector, &problem);
    if (!usable)
        say("warning: no traces will be exported: %s", problem.text);
    if (keeper->telemetry)
        audit_sink_set_tap(keeper->sink, wanted ? exporter_offer : NULL,
                           keeper->telemetry->exporter);
}

void telemetry_stop(struct keeper *keeper)
{
    if (!keeper->telemetry)
        return;
    timer_stop(&keeper->telemetry->report);
    uint64_t dropped = exporter_stop(keeper->telemetry->exporter);
    if (dropped)
        say("spans that did not reach the collector: %" PRIu64, dropped);
    free(keeper->telemetry);
    keeper->telemetry = NULL;
}

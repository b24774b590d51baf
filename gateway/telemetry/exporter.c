/* Lines move from `offered` to `taken`, become spans, and leave in one request at a time. */
#include "gateway/telemetry/exporter.h"

#include "gateway/telemetry/otlp.h"
#include "gateway/telemetry/traces.h"
#include "secrets/network.h"
#include "upstream/client.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#define ZLIB_CONST
#include <zlib.h>

struct exporter {
    pthread_t thread;
    struct loop *loop;
    _Atomic uint64_t dropped;

    pthread_mutex_t lock; /* Over this group. */
    struct buf offered;
    struct collector *next_collector;
    bool redirected;

    struct collector *collector; /* This group is the thread's own. NULL: export is off. */
    struct network *network;
    struct buf taken;
    struct traces traces;
    struct client_call *call;
    unsigned attempts; /* For the spans in `traces`. While it is above 0, none is added. */
    struct timer pause, deadline;
    bool failing, stopping;
};

void exporter_offer(void *owner, struct slice lines)
{
    struct exporter *exporter = owner;
    struct buf *offered = &exporter->offered;
    pthread_mutex_lock(&exporter->lock);
    while (lines.len) {
        struct slice line = slice_take_item(&lines, '\n');
        enum traced_event kind = traces_classify(line);
        if (kind == TRACED_NOT)
            continue;
        size_t bound = EXPORT_QUEUE_BYTES + (kind == TRACED_LIFECYCLE ? EXPORT_QUEUE_BYTES / 4 : 0);
        if (offered->len + line.len < bound && buf_reserve(offered, line.len + 1)) {
            buf_add(offered, line);
            buf_add_byte(offered, '\n');
        } else if (kind == TRACED_SPAN) {
            exporter->dropped++;
        }
    }
    pthread_mutex_unlock(&exporter->lock);
}

static bool take_offered(struct exporter *exporter)
{
    if (!exporter->taken.len) {
        buf_free(&exporter->taken);
        pthread_mutex_lock(&exporter->lock);
        exporter->taken = exporter->offered;
        exporter->offered = (struct buf){0};
        pthread_mutex_unlock(&exporter->lock);
    }
    return exporter->taken.len > 0;
}

static void follow_redirection(struct exporter *exporter)
{
    pthread_mutex_lock(&exporter->lock);
    bool redirected = exporter->redirected;
    struct collector *next = exporter->next_collector;
    exporter->redirected = false;
    exporter->next_collector = NULL;
    pthread_mutex_unlock(&exporter->lock);
    if (!redirected)
        return;
    collector_free(exporter->collector);
    exporter->collector = next;
    if (next) {
        network_follow(exporter->network, next->policy, next->parent_password);
        network_also_trust(exporter->network, next->ca_file);
    }
}

static bool batch_full(const struct traces *traces)
{
    return traces->span_count >= EXPORT_BATCH_SPANS || traces->spans.len >= EXPORT_BATCH_BYTES;
}

static void fill_batch(struct exporter *exporter)
{
    while (!batch_full(&exporter->traces) && take_offered(exporter)) {
        struct slice rest = buf_slice(&exporter->taken);
        if (!traces_add(&exporter->traces, slice_take_item(&rest, '\n')))
            exporter->dropped++;
        buf_drop(&exporter->taken, exporter->taken.len - rest.len);
    }
    while (exporter->stopping && !batch_full(&exporter->traces) &&
           traces_end_one(&exporter->traces))
        continue;
}

static void end_batch(struct exporter *exporter, uint64_t dropped)
{
    struct traces *traces = &exporter->traces;
    exporter->dropped += LESSER(dropped, traces->span_count);
    bool more = batch_full(traces) || exporter->stopping;
    timer_start(&exporter->pause, more ? 0 : EXPORT_PERIOD_MS);
    buf_free(&traces->spans);
    traces->span_count = exporter->attempts = 0;
}

/* `retry_ms` is negative if trying again cannot help, and 0 if the collector named no wait. */
static void fail_batch(struct exporter *exporter, const char *why, int64_t retry_ms)
{
    if (!exporter->failing)
        say("cannot export traces: %s; traffic goes on, and spans may be dropped", why);
    exporter->failing = true;
    if (retry_ms < 0 || exporter->attempts >= EXPORT_ATTEMPTS || exporter->stopping) {
        end_batch(exporter, UINT64_MAX);
        return;
    }
    int64_t backoff_ms = (int64_t)EXPORT_FIRST_RETRY_MS << (exporter->attempts - 1);
    timer_start(&exporter->pause, GREATER(retry_ms, backoff_ms));
}

/* The statuses are those that the OTLP specification calls retryable. */
static int64_t retry_wait(const struct client_response *response)
{
    unsigned status = response->status;
    if (status != 429 && status != 502 && status != 503 && status != 504)
        return -1;
    return client_retry_after_ms(response, EXPORT_LONGEST_RETRY_MS);
}

static void on_response(void *owner, const struct client_response *response)
{
    struct exporter *exporter = owner;
    exporter->call = NULL;
    if (response->fault != FAULT_NONE) {
        fail_batch(exporter, response->reason, 0);
    } else if (response->status / 100 != 2) {
        struct problem why;
        problem_set(&why, "the collector answered %u", response->status);
        fail_batch(exporter, why.text, retry_wait(response));
    } else {
        if (exporter->failing)
            say("traces are being exported again");
        exporter->failing = false;
        end_batch(exporter, otlp_rejected_spans(response->body));
    }
}

static void compress_body(struct buf *body)
{
    enum { GZIP_WINDOW = MAX_WBITS + 16, MEMORY_LEVEL = 8 };
    z_stream stream = {.next_in = (const Bytef *)buf_slice(body).at, .avail_in = (uInt)body->len};
    struct buf packed = {0};
    bool done = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                             Z_DEFAULT_STRATEGY) == Z_OK;
    if (done) {
        stream.avail_out = (uInt)deflateBound(&stream, body->len);
        stream.next_out = (Bytef *)buf_reserve(&packed, stream.avail_out);
        done = stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END;
        buf_commit(&packed, stream.total_out);
        deflateEnd(&stream);
    }
    packed.failed |= !done || body->failed;
    buf_free(body);
    *body = packed;
}

static void send_batch(struct exporter *exporter)
{
    const struct collector *collector = exporter->collector;
    AUTO_BUF struct buf body = {0};
    otlp_write_request(buf_slice(&collector->resource), buf_slice(&exporter->traces.spans), &body);
    if (collector->gzip)
        compress_body(&body);
    struct problem problem = {"out of memory"};
    struct upstream *upstream = network_upstream(exporter->network, &problem);
    struct client_request request = {SLICE("POST"),     collector->url,
                                     collector->fields, collector->field_count,
                                     buf_slice(&body),  collector->timeout_ms};
    exporter->attempts++;
    if (upstream && !body.failed && !exporter->traces.spans.failed)
        exporter->call = client_send(upstream, &request, on_response, exporter);
    if (!exporter->call)
        fail_batch(exporter, problem.text, -1);
}

static void on_pause_over(void *owner)
{
    struct exporter *exporter = owner;
    follow_redirection(exporter);
    if (!exporter->attempts)
        fill_batch(exporter);
    if (exporter->traces.span_count && exporter->collector)
        send_batch(exporter);
    else if (exporter->traces.span_count || !exporter->stopping)
        end_batch(exporter, UINT64_MAX);
    else
        loop_stop(exporter->loop);
}

static void on_deadline(void *owner)
{
    struct exporter *exporter = owner;
    loop_stop(exporter->loop);
}

static void on_stop(void *owner)
{
    struct exporter *exporter = owner;
    exporter->stopping = true;
    timer_start(&exporter->deadline, EXPORT_CLOSING_MS);
    if (!exporter->call)
        timer_start(&exporter->pause, 0);
}

static void count_unsent(struct exporter *exporter)
{
    while (take_offered(exporter)) {
        for (struct slice rest = buf_slice(&exporter->taken); rest.len;)
            exporter->dropped += traces_classify(slice_take_item(&rest, '\n')) == TRACED_SPAN;
        buf_truncate(&exporter->taken, 0);
    }
    while (traces_end_one(&exporter->traces))
        buf_truncate(&exporter->traces.spans, 0);
    exporter->dropped += exporter->traces.span_count;
}

static void *exporter_main(void *owner)
{
    struct exporter *exporter = owner;
    timer_start(&exporter->pause, EXPORT_PERIOD_MS);
    loop_run(exporter->loop);
    client_cancel(exporter->call);
    count_unsent(exporter);
    return NULL;
}

static void exporter_free(struct exporter *exporter)
{
    timer_stop(&exporter->pause);
    timer_stop(&exporter->deadline);
    network_free(exporter->network);
    loop_free(exporter->loop);
    collector_free(exporter->collector);
    collector_free(exporter->next_collector);
    traces_free(&exporter->traces);
    buf_free(&exporter->offered);
    buf_free(&exporter->taken);
    pthread_mutex_destroy(&exporter->lock);
    free(exporter);
}

struct exporter *exporter_start(struct collector *collector, struct problem *problem)
{
    struct exporter *exporter = must_calloc(1, sizeof *exporter);
    exporter->loop = must_have(loop_new());
    exporter->network = must_have(network_new(exporter->loop));
    pthread_mutex_init(&exporter->lock, NULL);
    traces_init(&exporter->traces);
    timer_init(&exporter->pause, exporter->loop, on_pause_over, exporter);
    timer_init(&exporter->deadline, exporter->loop, on_deadline, exporter);
    exporter_redirect(exporter, collector);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&exporter->thread, NULL, exporter_main, exporter);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        return exporter;
    problem_set(problem, "cannot start a thread: %s", strerror(error));
    exporter_free(exporter);
    return NULL;
}

void exporter_redirect(struct exporter *exporter, struct collector *collector)
{
    pthread_mutex_lock(&exporter->lock);
    collector_free(exporter->next_collector);
    exporter->next_collector = collector;
    exporter->redirected = true;
    pthread_mutex_unlock(&exporter->lock);
}

uint64_t exporter_dropped(const struct exporter *exporter)
{
    return exporter->dropped;
}

uint64_t exporter_stop(struct exporter *exporter)
{
    if (!loop_post(exporter->loop, on_stop, exporter))
        must_have(NULL);
    pthread_join(exporter->thread, NULL);
    uint64_t dropped = exporter->dropped;
    exporter_free(exporter);
    return dropped;
}

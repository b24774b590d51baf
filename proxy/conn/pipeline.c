#include "proxy/exchange/state.h"

#include "base/clock.h"
#include "proxy/conn/client.h"
#include "proxy/exchange/transit.h"

#include <openssl/ssl.h>

/* One timer for all transits spares each request a timer of its own. Thousands of long streams
 * would make each sweep a pause, so those already on record are visited less often. */
enum { SWEEP_MS = 100, SWEEPS_A_FULL_ONE = 10 };

static void sweep(void *owner)
{
    struct pipeline *pipeline = owner;
    int64_t now_us = clock_us();
    bool full = ++pipeline->sweep_count % SWEEPS_A_FULL_ONE == 0;
    struct link *head = &pipeline->transits;
    for (struct link *link = head->previous, *older; link != head; link = older) {
        struct transit *t = CONTAINER_OF(link, struct transit, link);
        if (t->announced && !full)
            break;
        older = link->previous;
        transit_check_age(t, now_us);
    }
    if (!list_empty(&pipeline->transits))
        pipeline_watch_transits(pipeline);
}

void pipeline_watch_transits(struct pipeline *pipeline)
{
    if (!timer_running(&pipeline->sweep))
        timer_start(&pipeline->sweep, SWEEP_MS);
}

struct pipeline *pipeline_new(struct worker *worker)
{
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline)
        return NULL;
    *pipeline = (struct pipeline){.worker = worker, .spare_pipe = {-1, -1}};
    timer_init(&pipeline->sweep, worker->loop, sweep, pipeline);
    return pipeline;
}

static void each_client(struct pipeline *pipeline, void (*visit)(struct client *))
{
    LIST_EACH (link, &pipeline->clients)
        visit(CONTAINER_OF(link, struct client, link));
    LIST_EACH (link, &pipeline->unidentified)
        visit(CONTAINER_OF(link, struct client, link));
}

static void shut_client(struct client *client)
{
    client_abort(client, FAULT_SHUTDOWN);
}

void pipeline_free(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    LIST_EACH (link, &pipeline->transits) {
        struct transit *t = CONTAINER_OF(link, struct transit, link);
        exchange_refuse(&t->x, FAULT_SHUTDOWN, "the gateway stopped");
        transit_abort(t);
    }
    each_client(pipeline, shut_client);
    timer_stop(&pipeline->sweep);
    SSL_CTX_free(pipeline->tls);
    buf_free(&pipeline->text);
    close_descriptor(&pipeline->spare_pipe[0]);
    close_descriptor(&pipeline->spare_pipe[1]);
    free(pipeline);
}

static void shut_client_if_ended(struct client *client)
{
    if (client->tenant && atomic_load(&client->tenant->ended))
        client_abort(client, FAULT_REVOKED);
}

void pipeline_rejudge(struct pipeline *pipeline)
{
    LIST_EACH (link, &pipeline->transits)
        transit_rejudge(CONTAINER_OF(link, struct transit, link));
    each_client(pipeline, shut_client_if_ended);
}

void pipeline_drain(struct pipeline *pipeline)
{
    pipeline->draining = true;
    each_client(pipeline, client_drain);
}

bool pipeline_busy(const struct pipeline *pipeline)
{
    return !list_empty(&pipeline->clients) || !list_empty(&pipeline->unidentified) ||
           !list_empty(&pipeline->transits) || stream_closing_count() > 0;
}

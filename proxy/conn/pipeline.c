#include "proxy/conn/pipeline.h"

#include "proxy/conn/client.h"
#include "proxy/conn/client_tls.h"
#include "proxy/exchange/approval.h"
#include "proxy/filter/jobs.h"

#include <openssl/ssl.h>

struct pipeline *pipeline_new(struct worker *worker)
{
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline)
        return NULL;
    *pipeline = (struct pipeline){.worker = worker, .spare_pipe = {-1, -1}};
    exchanges_init(&pipeline->exchanges, worker);
    return pipeline;
}

void pipeline_prepare_tls(struct pipeline *pipeline)
{
    if (!pipeline->tls)
        pipeline->tls = client_tls_new_context();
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
    exchanges_abort(&pipeline->exchanges);
    each_client(pipeline, shut_client);
    exchanges_free(&pipeline->exchanges);
    jobs_join();
    SSL_CTX_free(pipeline->tls);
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
    exchanges_rejudge(&pipeline->exchanges);
    each_client(pipeline, shut_client_if_ended);
}

bool pipeline_receive(struct pipeline *pipeline, struct message *message)
{
    return approval_receive(&pipeline->exchanges, message);
}

void pipeline_drain(struct pipeline *pipeline)
{
    pipeline->draining = true;
    each_client(pipeline, client_drain);
}

bool pipeline_busy(const struct pipeline *pipeline)
{
    return !list_empty(&pipeline->clients) || !list_empty(&pipeline->unidentified) ||
           !list_empty(&pipeline->exchanges.open) || stream_closing_count() > 0;
}

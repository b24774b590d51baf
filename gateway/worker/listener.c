#include "gateway/worker/listener.h"

#include "base/acceptor.h"
#include "dns/server.h"
#include "gateway/worker/settings.h"
#include "policy/verdict.h"
#include "proxy/conn/handshake.h"
#include "tenant/decision.h"
#include "tenant/identity.h"
#include "upstream/guard.h"

#include <unistd.h>

struct listener {
    struct link link;
    struct traffic_thread *thread;
    int fd; /* Until its traffic thread has opened it. */
    enum socket_kind kind;
    size_t index;
    struct tenant *tenant;
    struct acceptor acceptor;
    struct dns_server *dns;
    struct handshake_server *handshakes;
    struct tenant *asker; /* Of the latest DNS query, which borrows from it. */
    struct task forget_asker;
};

/* A connection on its way to the thread that will serve it. */
struct arrival {
    struct traffic_thread *thread;
    int fd;
    struct endpoint peer;
    enum socket_kind kind;
    size_t index;
    struct tenant *tenant;
};

static SSL_CTX *listener_tls(const struct traffic_thread *thread, enum socket_kind kind,
                             size_t index)
{
    const struct worker_settings *settings = thread->settings;
    return kind == SOCKET_PROXY && index < settings->listener_tls_count
               ? settings->listener_tls[index]
               : NULL;
}

static void admit(const struct arrival *arrival)
{
    struct listener_info info = {
        .kind = arrival->kind == SOCKET_PROXY ? LISTENER_PROXY : LISTENER_TRANSPARENT,
        .tenant = arrival->tenant,
        .tls = listener_tls(arrival->thread, arrival->kind, arrival->index),
    };
    pipeline_accept(arrival->thread->worker.pipeline, arrival->fd, &info, &arrival->peer);
}

static void admit_posted(void *owner)
{
    struct arrival *arrival = owner;
    admit(arrival);
    tenant_release(arrival->tenant);
    free(arrival);
}

static bool post_arrival(const struct arrival *arrival, struct traffic_thread *thread)
{
    struct arrival *posted = malloc(sizeof *posted);
    if (!posted)
        return false;
    *posted = *arrival;
    posted->thread = thread;
    tenant_hold(posted->tenant);
    if (loop_post(thread->worker.loop, admit_posted, posted))
        return true;
    tenant_release(posted->tenant);
    free(posted);
    return false;
}

static void record_shortage(struct listener *listener)
{
    struct worker *worker = &listener->thread->worker;
    metrics_add(&worker->metrics, METRIC_ACCEPT_FAILURES, 1);
    if (!audit_begin_mergeable(worker->audit, "tcp", listener->tenant ? listener->tenant->id : "",
                               VERDICT_DENY, slice_of(fault_name(FAULT_NO_RESOURCES))))
        return;
    audit_verdict(worker->audit, VERDICT_DENY);
    audit_null(worker->audit, "destination");
    audit_string(worker->audit, "error", fault_name(FAULT_NO_RESOURCES));
    audit_string(worker->audit, "reason", "the gateway is short of file descriptors");
    audit_string(worker->audit, "hint", "raise the gateway's hard limit on open files");
    audit_end(worker->audit);
}

/* Only a client of a plain proxy listener is known to read HTTP. */
static void refuse_connection(struct listener *listener, int fd)
{
    static const char body[] = "\"reason\":\"the gateway is short of file descriptors\","
                               "\"hint\":\"try again, with fewer connections\"}\n";
    if (listener->kind == SOCKET_PROXY &&
        !listener_tls(listener->thread, listener->kind, listener->index)) {
        AUTO_BUF struct buf json = {0}, response = {0};
        buf_printf(&json, "{\"error\":\"%s\",%s", fault_name(FAULT_NO_RESOURCES), body);
        buf_printf(&response,
                   "HTTP/1.1 503 Service Unavailable\r\nProxy-Status: yett; error=%s\r\n"
                   "Content-Type: application/json\r\nContent-Length: %zu\r\n"
                   "Connection: close\r\n\r\n%s",
                   fault_proxy_status(FAULT_NO_RESOURCES), json.len, buf_text(&json));
        send(fd, buf_slice(&response).at, response.len, MSG_NOSIGNAL);
    }
    close(fd);
}

static void on_accepted(void *owner, int fd, const struct endpoint *peer)
{
    struct listener *listener = owner;
    struct threads *threads = listener->thread->threads;
    if (fd < 0 || fd >= threads->first_reserved_fd) {
        record_shortage(listener);
        if (fd >= 0)
            refuse_connection(listener, fd);
        return;
    }
    if (handshake_complete(listener->thread->worker.pipeline, listener->tenant, fd, peer->port))
        return;
    struct arrival arrival = {listener->thread, fd, *peer, listener->kind, listener->index,
                              listener->tenant};
    struct traffic_thread *next = threads->all[threads->turn++ % threads->count];
    if (next == listener->thread || !post_arrival(&arrival, next))
        admit(&arrival);
}

static void forget_asker(void *owner)
{
    struct listener *listener = owner;
    tenant_release(listener->asker);
    listener->asker = NULL;
}

static bool identify_asker(void *owner, const struct endpoint *peer, struct dns_client *client)
{
    struct listener *listener = owner;
    struct worker *worker = &listener->thread->worker;
    struct identity_claim claim = {.attached = listener->tenant, .peer = peer->address};
    const char *why;
    forget_asker(listener);
    if (identity_resolve(&worker->identity, &claim, &listener->asker, &why) != FAULT_NONE)
        return false;
    task_schedule(worker->loop, &listener->forget_asker, forget_asker, listener);
    *client = (struct dns_client){
        .sandbox = listener->asker->id,
        .policy = worker->policy,
        .ruleset = policy_ruleset(worker->policy, slice_of(listener->asker->ruleset)),
        .names = listener->asker->names,
    };
    return client->ruleset != NULL;
}

static enum answer decide_name(void *owner, const struct dns_client *client,
                               const struct host *name, const struct rule **rule)
{
    struct listener *listener = owner;
    struct decision decision;
    struct ruling ruling = tenant_decide(listener->asker, client->ruleset,
                                         &(struct access){ACCESS_NAME, name}, &decision);
    *rule = decision.rule;
    return ruling.answer;
}

static struct resolver *resolver_of(void *owner)
{
    struct listener *listener = owner;
    return upstream_resolver(listener->thread->worker.upstream);
}

static bool guard_permits(UNUSED void *owner, const struct dns_client *client,
                          const struct host *name, const struct address *address)
{
    struct address_permit permit;
    name_permit(client->ruleset, name, &permit);
    return guard_judge(&(struct guard){.permit = &permit}, &(struct endpoint){*address}).permitted;
}

static void count_query(void *owner, enum verdict verdict)
{
    struct listener *listener = owner;
    metrics_add(&listener->thread->worker.metrics,
                verdict == VERDICT_ALLOW ? METRIC_DNS_ALLOWED : METRIC_DNS_DENIED, 1);
}

static const struct dns_hooks dns_hooks = {
    .identify = identify_asker,
    .decide = decide_name,
    .resolver = resolver_of,
    .permits = guard_permits,
    .judged = count_query,
};

static void listener_close(struct listener *listener)
{
    list_remove(&listener->link);
    acceptor_close(&listener->acceptor);
    dns_server_close(listener->dns);
    handshake_server_close(listener->handshakes);
    task_cancel(&listener->forget_asker);
    forget_asker(listener);
    tenant_release(listener->tenant);
    free(listener);
}

static void open_on_thread(void *owner)
{
    struct listener *listener = owner;
    struct worker *worker = &listener->thread->worker;
    list_append(&listener->thread->listeners, &listener->link);
    if (listener->kind == SOCKET_HANDSHAKES) {
        listener->handshakes =
            handshake_server_open(worker->pipeline, listener->fd, listener->tenant);
        if (!listener->handshakes)
            tenants_end(worker->identity.tenants, listener->tenant, "out_of_resources");
        return;
    }
    if (listener->kind != SOCKET_DNS) {
        acceptor_open(&listener->acceptor, worker->loop, listener->fd, on_accepted, listener);
        return;
    }
    listener->dns =
        dns_server_open(worker->loop, listener->fd, worker->audit, &dns_hooks, listener);
    if (!listener->dns && !listener->tenant)
        worker_fail("the DNS listener cannot be served");
    if (!listener->dns)
        tenants_end(worker->identity.tenants, listener->tenant, "out_of_resources");
}

void listener_open(struct threads *threads, int fd, enum socket_kind kind, size_t index,
                   struct tenant *tenant)
{
    struct listener *listener = must_calloc(1, sizeof *listener);
    /* A held handshake and the connection that completes it must meet on one thread. */
    uint64_t turn = tenant && kind != SOCKET_DNS ? tenant->serial : threads->turn++;
    listener->thread = threads->all[turn % threads->count];
    listener->fd = fd;
    listener->kind = kind;
    listener->index = index;
    listener->tenant = tenant_hold(tenant);
    worker_post(listener->thread->worker.loop, open_on_thread, listener);
}

void worker_listeners_close_ended(struct traffic_thread *thread)
{
    LIST_EACH (link, &thread->listeners) {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        if (listener->tenant && listener->tenant->ended)
            listener_close(listener);
    }
}

void worker_listeners_stop_accepting(struct traffic_thread *thread)
{
    LIST_EACH (link, &thread->listeners)
        acceptor_finish(&CONTAINER_OF(link, struct listener, link)->acceptor);
}

void worker_listeners_close_all(struct traffic_thread *thread)
{
    for (struct link *link; (link = list_pop(&thread->listeners));)
        listener_close(CONTAINER_OF(link, struct listener, link));
}

#include "proxy/worker/door.h"

#include "dns/server.h"
#include "policy/verdict.h"
#include "proxy/acceptor.h"
#include "proxy/identity.h"
#include "proxy/pipeline/pipeline.h"
#include "proxy/worker/settings.h"
#include "upstream/guard.h"

#include <unistd.h>

struct door {
    struct link link;
    struct crew_member *member;
    int fd; /* Until the member's thread has opened it. */
    enum socket_kind kind;
    size_t index;
    struct tenant *tenant;
    struct acceptor acceptor;
    struct dns_server *dns;
    struct tenant *asker; /* Of the latest DNS query, which borrows from it. */
    struct task forget_asker;
};

/* A connection on its way to the thread that will serve it. */
struct arrival {
    struct worker *worker;
    int fd;
    struct endpoint peer;
    enum socket_kind kind;
    size_t index;
    struct tenant *tenant;
};

static SSL_CTX *listener_tls(const struct worker *worker, enum socket_kind kind, size_t index)
{
    const struct worker_settings *settings = worker->settings;
    return kind == SOCKET_PROXY && index < settings->listener_tls_count
               ? settings->listener_tls[index]
               : NULL;
}

static void admit(const struct arrival *arrival)
{
    struct listener listener = {
        .kind = arrival->kind == SOCKET_PROXY ? LISTENER_PROXY : LISTENER_TRANSPARENT,
        .tenant = arrival->tenant,
        .tls = listener_tls(arrival->worker, arrival->kind, arrival->index),
    };
    pipeline_accept(arrival->worker->pipeline, arrival->fd, &listener, &arrival->peer);
}

static void admit_posted(void *owner)
{
    struct arrival *arrival = owner;
    admit(arrival);
    tenant_release(arrival->tenant);
    free(arrival);
}

static bool post_arrival(const struct arrival *arrival, struct worker *worker)
{
    struct arrival *posted = malloc(sizeof *posted);
    if (!posted)
        return false;
    *posted = *arrival;
    posted->worker = worker;
    tenant_hold(posted->tenant);
    if (loop_post(worker->loop, admit_posted, posted))
        return true;
    tenant_release(posted->tenant);
    free(posted);
    return false;
}

static void record_shortage(struct door *door)
{
    struct worker *worker = &door->member->worker;
    metrics_add(&worker->metrics, METRIC_ACCEPT_FAILURES, 1);
    if (!audit_begin_folding(worker->audit, "tcp", door->tenant ? door->tenant->id : "",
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
static void turn_away(struct door *door, int fd)
{
    static const char body[] = "\"reason\":\"the gateway is short of file descriptors\","
                               "\"hint\":\"try again, with fewer connections\"}\n";
    if (door->kind == SOCKET_PROXY &&
        !listener_tls(&door->member->worker, door->kind, door->index)) {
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
    struct door *door = owner;
    struct crew *crew = door->member->crew;
    if (fd < 0 || fd >= crew->first_reserved_fd) {
        record_shortage(door);
        if (fd >= 0)
            turn_away(door, fd);
        return;
    }
    struct arrival arrival = {&door->member->worker, fd,          *peer, door->kind,
                              door->index,           door->tenant};
    struct crew_member *next = crew->members[crew->turn++ % crew->count];
    if (next == door->member || !post_arrival(&arrival, &next->worker))
        admit(&arrival);
}

static void forget_asker(void *owner)
{
    struct door *door = owner;
    tenant_release(door->asker);
    door->asker = NULL;
}

static bool identify_asker(void *owner, const struct endpoint *peer, struct dns_client *client)
{
    struct door *door = owner;
    struct worker *worker = &door->member->worker;
    struct listener listener = {.kind = LISTENER_TRANSPARENT, .tenant = door->tenant};
    struct identity_claim claim = {.listener = &listener, .peer = peer->address};
    const char *why;
    forget_asker(door);
    if (identity_resolve(worker, &claim, &door->asker, &why) != FAULT_NONE)
        return false;
    task_schedule(worker->loop, &door->forget_asker, forget_asker, door);
    *client = (struct dns_client){
        .sandbox = door->asker->id,
        .policy = worker->policy,
        .ruleset = policy_ruleset(worker->policy, slice_of(door->asker->ruleset)),
        .names = door->asker->names,
    };
    return client->ruleset != NULL;
}

static struct resolver *resolver_of(void *owner)
{
    struct door *door = owner;
    return upstream_resolver(door->member->worker.upstream);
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
    struct door *door = owner;
    metrics_add(&door->member->worker.metrics,
                verdict == VERDICT_ALLOW ? METRIC_DNS_ALLOWED : METRIC_DNS_DENIED, 1);
}

static const struct dns_hooks dns_hooks = {
    .identify = identify_asker,
    .resolver = resolver_of,
    .permits = guard_permits,
    .judged = count_query,
};

static void door_close(struct door *door)
{
    list_remove(&door->link);
    acceptor_close(&door->acceptor);
    dns_server_close(door->dns);
    task_cancel(&door->forget_asker);
    forget_asker(door);
    tenant_release(door->tenant);
    free(door);
}

static void open_on_thread(void *owner)
{
    struct door *door = owner;
    struct worker *worker = &door->member->worker;
    list_append(&door->member->doors, &door->link);
    if (door->kind != SOCKET_DNS) {
        acceptor_open(&door->acceptor, worker->loop, door->fd, on_accepted, door);
        return;
    }
    door->dns = dns_server_open(worker->loop, door->fd, worker->audit, &dns_hooks, door);
    if (!door->dns && !door->tenant)
        worker_fail("the DNS listener cannot be served");
    if (!door->dns)
        tenants_end(worker->tenants, door->tenant, "out_of_resources");
}

void door_open(struct crew *crew, int fd, enum socket_kind kind, size_t index,
               struct tenant *tenant)
{
    struct door *door = must_calloc(1, sizeof *door);
    door->member = crew->members[crew->turn++ % crew->count];
    door->fd = fd;
    door->kind = kind;
    door->index = index;
    door->tenant = tenant_hold(tenant);
    worker_post(door->member->worker.loop, open_on_thread, door);
}

void doors_close_ended(struct crew_member *member)
{
    LIST_EACH (link, &member->doors) {
        struct door *door = CONTAINER_OF(link, struct door, link);
        if (door->tenant && door->tenant->ended)
            door_close(door);
    }
}

void doors_stop_accepting(struct crew_member *member)
{
    LIST_EACH (link, &member->doors)
        acceptor_finish(&CONTAINER_OF(link, struct door, link)->acceptor);
}

void doors_close_all(struct crew_member *member)
{
    for (struct link *link; (link = list_pop(&member->doors));)
        door_close(CONTAINER_OF(link, struct door, link));
}

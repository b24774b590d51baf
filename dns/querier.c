/* Queries are written here and sent with ares_send. That keeps search lists and host files out of
 * it, and lets the id come from the kernel: c-ares 1.18 falls back on rand() when it cannot open
 * /dev/urandom, as in a confined worker. */
#include "dns/querier.h"

#include "dns/wire.h"

#define CARES_NO_DEPRECATED /* Later versions deprecate the only calls that 1.18 has. */
#include <ares.h>
#include <pthread.h>

enum { TRIES = 3, FIRST_TRY_SHARE = 5 };

struct querier_channel {
    ares_channel ares;
    struct loop *loop;
    struct timer retry;
    struct link sockets;
};

struct watched_socket {
    struct link link;
    struct querier_channel *channel;
    struct watch watch;
    int fd;
};

/* c-ares cannot cancel one query, so it holds this, which may outlive the address_query. */
struct query_handle {
    struct address_query *query; /* NULL once nobody waits. */
    bool v6;
};

static void schedule_retry(struct querier_channel *channel)
{
    struct timeval wait;
    if (ares_timeout(channel->ares, NULL, &wait))
        timer_start(&channel->retry, wait.tv_sec * 1000 + wait.tv_usec / 1000 + 1);
    else
        timer_stop(&channel->retry);
}

static void on_retry_due(void *owner)
{
    struct querier_channel *channel = owner;
    ares_process_fd(channel->ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    schedule_retry(channel);
}

static void on_socket_ready(void *owner, short ready)
{
    struct watched_socket *socket = owner;
    struct querier_channel *channel = socket->channel; /* The socket may be freed below. */
    ares_process_fd(channel->ares, ready & EV_READ ? socket->fd : ARES_SOCKET_BAD,
                    ready & EV_WRITE ? socket->fd : ARES_SOCKET_BAD);
    schedule_retry(channel);
}

/* If a socket cannot be watched, its queries time out. */
static void on_socket_state(void *owner, ares_socket_t fd, int readable, int writable)
{
    struct querier_channel *channel = owner;
    struct watched_socket *socket = NULL;
    LIST_EACH (link, &channel->sockets)
        if (CONTAINER_OF(link, struct watched_socket, link)->fd == fd)
            socket = CONTAINER_OF(link, struct watched_socket, link);
    if (!socket) {
        if (!(socket = calloc(1, sizeof *socket)))
            return;
        socket->channel = channel;
        socket->fd = fd;
        watch_init(&socket->watch, channel->loop, fd, on_socket_ready, socket);
        list_append(&channel->sockets, &socket->link);
    }
    watch_want(&socket->watch, (short)((readable ? EV_READ : 0) | (writable ? EV_WRITE : 0)));
    if (!readable && !writable) {
        list_remove(&socket->link);
        free(socket);
    }
}

static bool set_servers(ares_channel ares, const struct server_list *list)
{
    struct ares_addr_port_node nodes[RESOLVER_SERVERS] = {0};
    for (size_t i = 0; i < list->count; i++) {
        const struct endpoint *server = &list->servers[i];
        nodes[i].next = i + 1 < list->count ? &nodes[i + 1] : NULL;
        nodes[i].udp_port = nodes[i].tcp_port = server->port;
        nodes[i].family = address_is_v4(&server->address) ? AF_INET : AF_INET6;
        if (nodes[i].family == AF_INET)
            nodes[i].addr.addr4.s_addr = htonl(address_to_v4(&server->address));
        else
            memcpy(&nodes[i].addr.addr6, server->address.bytes, sizeof server->address.bytes);
    }
    return ares_set_servers_ports(ares, nodes) == ARES_SUCCESS;
}

static void start_library(void)
{
    ares_library_init(ARES_LIB_INIT_ALL);
}

static struct querier_channel *channel_new(const struct querier *querier)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    struct querier_channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->loop = querier->loop;
    timer_init(&channel->retry, querier->loop, on_retry_due, channel);

    struct ares_options options = {.timeout = (int)(querier->timeout_ms / FIRST_TRY_SHARE + 1),
                                   .tries = TRIES,
                                   .lookups = "b",
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = channel};
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                ARES_OPT_DOMAINS | ARES_OPT_NOROTATE | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    given |= ARES_OPT_QUERY_CACHE; /* With a lifetime of 0: the resolver has the cache. */
#endif
    if (ares_init_options(&channel->ares, &options, given) == ARES_SUCCESS) {
        if (set_servers(channel->ares, &querier->servers))
            return channel;
        ares_destroy(channel->ares);
    }
    free(channel);
    return NULL;
}

static void add_answer(struct address_query *query, const struct address *address, int ttl_seconds)
{
    lookup_add_address(&query->result, address);
    query->ttl_ms = LESSER(query->ttl_ms, (int64_t)ttl_seconds * 1000);
}

static int read_v4_answers(struct address_query *query, const unsigned char *response, int len)
{
    struct ares_addrttl found[LOOKUP_ADDRESSES / 2];
    int count = COUNT_OF(found);
    int status = ares_parse_a_reply(response, len, NULL, found, &count);
    for (int i = 0; status == ARES_SUCCESS && i < count; i++) {
        struct address address = address_from_v4(ntohl(found[i].ipaddr.s_addr));
        add_answer(query, &address, found[i].ttl);
    }
    return status;
}

static int read_v6_answers(struct address_query *query, const unsigned char *response, int len)
{
    struct ares_addr6ttl found[LOOKUP_ADDRESSES / 2];
    int count = COUNT_OF(found);
    int status = ares_parse_aaaa_reply(response, len, NULL, found, &count);
    for (int i = 0; status == ARES_SUCCESS && i < count; i++) {
        struct address address;
        memcpy(address.bytes, &found[i].ip6addr, sizeof address.bytes);
        add_answer(query, &address, found[i].ttl);
    }
    return status;
}

static int read_response(struct address_query *query, bool v6, const unsigned char *response,
                         int len)
{
    enum dns_code code;
    if (!dns_response_code((struct slice){(const char *)response, len}, &code))
        return ARES_EBADRESP;
    if (code != DNS_NOERROR)
        return code == DNS_NXDOMAIN ? ARES_ENODATA : ARES_ESERVFAIL;
    return v6 ? read_v6_answers(query, response, len) : read_v4_answers(query, response, len);
}

/* The first failure stands: a closed port's error reaches one query, and the other times out. */
static void note_failure(struct address_query *query, int status)
{
    struct lookup *result = &query->result;
    if (result->fault)
        return;
    if (status == ARES_ETIMEOUT) {
        result->fault = FAULT_DNS_TIMEOUT;
        result->reason = "the resolver did not answer";
    } else if (status == ARES_ENOMEM) {
        result->fault = FAULT_NO_RESOURCES;
        result->reason = "the gateway is short of memory";
    } else {
        result->fault = FAULT_DNS;
        result->reason = "the resolver is unreachable, or failed to answer the query";
    }
}

static void on_response(void *owner, int status, UNUSED int timeouts, unsigned char *response,
                        int len)
{
    AUTO_FREE struct query_handle *handle = owner;
    struct address_query *query = handle->query;
    if (!query)
        return;
    query->handles[handle->v6] = NULL;
    if (status == ARES_SUCCESS)
        status = read_response(query, handle->v6, response, len);
    if (status != ARES_SUCCESS && status != ARES_ENODATA)
        note_failure(query, status);

    if (!query->handles[!handle->v6])
        timer_start(&query->timer, 0);
    else if (query->result.count)
        timer_start(&query->timer, SECOND_FAMILY_MS);
}

static void on_finished(void *owner)
{
    struct address_query *query = owner;
    struct lookup *result = &query->result;
    if (query->handles[0] || query->handles[1])
        note_failure(query, ARES_ETIMEOUT);
    address_query_cancel(query);

    if (result->count) {
        result->fault = FAULT_NONE;
        result->reason = NULL;
    } else if (result->fault) {
        query->ttl_ms = 0;
    } else {
        *result = (struct lookup){.fault = FAULT_DNS, .reason = "no such name", .absent = true};
        query->ttl_ms = RESOLVER_ABSENT_TTL_MS;
    }
    query->done(query->owner);
}

void querier_ask(struct querier *querier, struct address_query *query, const struct host *name,
                 loop_callback *done, void *owner)
{
    *query = (struct address_query){.ttl_ms = RESOLVER_MAX_TTL_MS, .done = done, .owner = owner};
    timer_init(&query->timer, querier->loop, on_finished, query);
    if (!querier->channel)
        querier->channel = channel_new(querier);
    struct query_handle *handles[] = {malloc(sizeof(struct query_handle)),
                                      malloc(sizeof(struct query_handle))};
    if (!querier->channel || !handles[0] || !handles[1]) {
        free(handles[0]);
        free(handles[1]);
        note_failure(query, ARES_ENOMEM);
        timer_start(&query->timer, 0);
        return;
    }
    memcpy(query->handles, handles, sizeof handles);
    timer_start(&query->timer, querier->timeout_ms);

    uint16_t ids[COUNT_OF(handles)];
    random_fill(ids, sizeof ids);
    for (size_t i = 0; i < COUNT_OF(handles); i++) {
        *handles[i] = (struct query_handle){query, .v6 = i == 1};
        struct dns_message message;
        dns_query_write(&message, ids[i], name, handles[i]->v6 ? DNS_TYPE_AAAA : DNS_TYPE_A);
        ares_send(querier->channel->ares, (unsigned char *)message.bytes, (int)message.len,
                  on_response, handles[i]);
    }
    schedule_retry(querier->channel);
}

void address_query_cancel(struct address_query *query)
{
    timer_stop(&query->timer);
    for (size_t i = 0; i < COUNT_OF(query->handles); i++) {
        if (query->handles[i])
            query->handles[i]->query = NULL;
        query->handles[i] = NULL;
    }
}

/* As a query_handle is for an address_query. */
struct record_handle {
    struct record_query *query;
};

static void detach_handle(struct record_query *query)
{
    if (query->handle)
        query->handle->query = NULL;
    query->handle = NULL;
}

static void on_record_response(void *owner, int status, UNUSED int timeouts,
                               unsigned char *response, int len)
{
    AUTO_FREE struct record_handle *handle = owner;
    struct record_query *query = handle->query;
    if (!query)
        return;
    detach_handle(query);
    if (status == ARES_SUCCESS)
        buf_add(&query->response, (struct slice){(const char *)response, len});
    timer_start(&query->timer, 0);
}

static void on_record_finished(void *owner)
{
    struct record_query *query = owner;
    detach_handle(query);
    query->done(query->owner);
}

void querier_ask_record(struct querier *querier, struct record_query *query,
                        const struct host *name, uint16_t type, loop_callback *done, void *owner)
{
    *query = (struct record_query){.done = done, .owner = owner};
    timer_init(&query->timer, querier->loop, on_record_finished, query);
    if (!querier->channel)
        querier->channel = channel_new(querier);
    query->handle = querier->channel ? malloc(sizeof *query->handle) : NULL;
    timer_start(&query->timer, query->handle ? querier->timeout_ms : 0);
    if (!query->handle)
        return;
    query->handle->query = query;
    uint16_t id;
    random_fill(&id, sizeof id);
    struct dns_message message;
    dns_query_write(&message, id, name, type);
    ares_send(querier->channel->ares, (unsigned char *)message.bytes, (int)message.len,
              on_record_response, query->handle);
    schedule_retry(querier->channel);
}

void record_query_cancel(struct record_query *query)
{
    if (query->done)
        timer_stop(&query->timer);
    detach_handle(query);
    buf_free(&query->response);
}

void querier_reset(struct querier *querier)
{
    if (!querier->channel)
        return;
    ares_destroy(querier->channel->ares);
    timer_stop(&querier->channel->retry);
    free(querier->channel);
    querier->channel = NULL;
}

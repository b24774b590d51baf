#include "upstream/pool.h"

#include "base/quota.h"
#include "policy/verdict.h"
#include "upstream/guard.h"

struct verified_peer {
    const struct destination *destination;
    bool tls;
};

struct pooled {
    struct link link; /* In its destination's `available` or `full`. */
    struct link idle; /* In the pool's list while it carries no stream. */
    struct destination *destination;
    struct http_connection *http;
    struct verified_peer peer;
    struct endpoint address;
    bool needs_permit;
    struct slice parent_authorization; /* Of the bytes below. */
    char bytes[];
};

bool verified_peer_is_tls(const struct verified_peer *peer)
{
    return peer->tls;
}

const struct host *verified_peer_host(const struct verified_peer *peer)
{
    return &peer->destination->host;
}

uint16_t verified_peer_port(const struct verified_peer *peer)
{
    return peer->destination->key.port;
}

/* The members before the host leave no padding between them, so the bytes can be hashed. */
static struct slice make_key(const struct upstream_request *request, struct destination_key *key)
{
    const struct url *url = request->url;
    key->pool = request->pool;
    key->port = url->port;
    key->scheme = (uint8_t)url->scheme;
    key->http1_only = request->http1_only;
    key->cleartext_http2 = request->cleartext_http2 && url->scheme == SCHEME_HTTP;
    key->unguarded = request->unguarded;
    memcpy(key->host, url->host.text, url->host.len);
    return (struct slice){(const char *)key,
                          offsetof(struct destination_key, host) + url->host.len};
}

static struct destination *find(const struct pool *pool, const struct upstream_request *request)
{
    struct destination_key key;
    struct table_entry *entry = table_find(&pool->destinations, make_key(request, &key));
    return entry ? CONTAINER_OF(entry, struct destination, entry) : NULL;
}

static void remove_from_dormant(struct destination *d)
{
    d->pool->dormant_count -= list_linked(&d->dormant);
    list_remove(&d->dormant);
}

static void free_destination(struct destination *d)
{
    remove_from_dormant(d);
    table_remove(&d->pool->destinations, &d->entry);
    SSL_SESSION_free(d->session);
    free(d);
}

struct destination *pool_join(struct pool *pool, const struct upstream_request *request)
{
    struct destination *d = find(pool, request);
    if (!d) {
        d = calloc(1, sizeof *d);
        if (!d || !table_add(&pool->destinations, &d->entry, make_key(request, &d->key))) {
            free(d);
            return NULL;
        }
        d->pool = pool;
        d->host = request->url->host;
    }
    remove_from_dormant(d);
    d->users++;
    return d;
}

void pool_leave(struct destination *d)
{
    struct pool *pool = d->pool;
    if (--d->users)
        return;
    if (!(d->session || d->wants_http1) || pool->emptied) {
        free_destination(d);
        return;
    }
    list_append(&pool->dormant, &d->dormant);
    if (++pool->dormant_count > POOL_DORMANT_DESTINATIONS)
        free_destination(CONTAINER_OF(list_first(&pool->dormant), struct destination, dormant));
}

static void remove_from_idle(struct pooled *c)
{
    c->destination->pool->idle_count -= list_linked(&c->idle);
    list_remove(&c->idle);
}

/* Puts the connection in the lists that fit what it now carries. */
static void update_lists(void *owner)
{
    struct pooled *c = owner;
    struct destination *d = c->destination;
    struct pool *pool = d->pool;
    bool available = d->probe != c && http_connection_room(c->http) > 0;
    list_remove(&c->link);
    list_append(available ? &d->available : &d->full, &c->link);
    remove_from_idle(c);
    if (!available || http_connection_streams(c->http))
        return;
    if (!quota_allows(stream_quota(http_connection_transport(c->http)), QUOTA_OPTIONAL)) {
        http_connection_drain(c->http);
        return;
    }
    list_append(&pool->idle, &c->idle);
    if (++pool->idle_count > POOL_IDLE_CONNECTIONS) {
        struct pooled *oldest = CONTAINER_OF(list_first(&pool->idle), struct pooled, idle);
        remove_from_idle(oldest);
        http_connection_drain(oldest->http);
    }
}

static void end_probe(struct destination *d, bool answered)
{
    d->probe = NULL;
    d->chose_http1 = !answered;
    d->pool->probed(d);
}

static void retire_connections(struct link *connections, bool closing)
{
    LIST_EACH (link, connections) {
        struct pooled *c = CONTAINER_OF(link, struct pooled, link);
        if (closing)
            http_connection_abort(c->http, FAULT_SHUTDOWN);
        else
            http_connection_drain(c->http);
    }
}

static void switch_to_http1_if_asked(const struct pooled *c)
{
    struct destination *d = c->destination;
    if (d->wants_http1 || !http_connection_wants_http1(c->http))
        return;
    d->wants_http1 = d->chose_http1 = true;
    retire_connections(&d->available, false);
    retire_connections(&d->full, false);
}

static void on_room(void *owner)
{
    struct pooled *c = owner;
    switch_to_http1_if_asked(c);
    if (c->destination->probe == c && http_connection_version_confirmed(c->http))
        end_probe(c->destination, true);
    update_lists(c);
}

static void finish_closing(struct pool *pool)
{
    if (!pool->emptied || pool->connection_count)
        return;
    table_free(&pool->destinations);
    pool->emptied(pool->owner);
}

static void on_closed(void *owner, const struct http_failure *failure UNUSED)
{
    struct pooled *c = owner;
    struct pool *pool = c->destination->pool;
    switch_to_http1_if_asked(c);
    if (c->destination->probe == c)
        end_probe(c->destination, false);
    remove_from_idle(c);
    list_remove(&c->link);
    pool_leave(c->destination);
    free_wiped(c);
    pool->connection_count--;
    finish_closing(pool);
}

static bool open_stream(struct pooled *c, struct upstream_result *result)
{
    *result = (struct upstream_result){
        .stream = http_connection_open_stream(c->http), .peer = &c->peer, .address = c->address};
    update_lists(c);
    return result->stream != NULL;
}

/* Another rule of the same sandbox may have opened it, or a rule that a reload has removed. */
static bool permitted(const struct pooled *c, const struct upstream_request *request)
{
    if (guard_denies(request->permit, &c->address))
        return false;
    return !c->needs_permit ||
           (request->permit && address_permit_covers(request->permit, &c->address.address));
}

bool pool_reuse(struct pool *pool, const struct upstream_request *request,
                struct upstream_result *result)
{
    struct destination *d = request->fresh ? NULL : find(pool, request);
    if (!d)
        return false;
    for (struct link *link = list_last(&d->available); link && link != &d->available;
         link = link->previous) {
        struct pooled *c = CONTAINER_OF(link, struct pooled, link);
        if (http_connection_room(c->http) && permitted(c, request))
            return open_stream(c, result);
    }
    return false;
}

static struct pooled *add_connection(struct destination *d, const struct dial_outcome *outcome,
                                     const struct settings *settings)
{
    static const struct http_connection_handler handler = {.on_room = on_room,
                                                           .on_closed = on_closed};
    struct slice authorization =
        outcome->ends_at_parent ? buf_slice(&settings->parent_authorization) : SLICE("");
    struct pooled *c = calloc(1, sizeof *c + authorization.len);
    if (!c) {
        stream_close(outcome->transport, CLOSE_NOW);
        return NULL;
    }
    struct http_timeouts timeouts = {
        .head_ms = settings->policy->gateway.timeouts.connect_ms,
        .idle_ms = LESSER(settings->policy->gateway.timeouts.idle_ms, POOL_IDLE_MS)};
    c->http = http_connect(outcome->transport, outcome->version, timeouts, &handler, c);
    if (!c->http) {
        free(c);
        return NULL;
    }
    c->destination = d;
    c->peer = (struct verified_peer){d, outcome->verified};
    c->address = outcome->address;
    c->needs_permit = outcome->needs_permit;
    if (authorization.at)
        memcpy(c->bytes, authorization.at, authorization.len);
    c->parent_authorization = (struct slice){c->bytes, authorization.len};
    if (outcome->ends_at_parent)
        http_connection_use_proxy(c->http, &c->parent_authorization);
    d->chose_http1 = outcome->version == HTTP_1;
    d->users++;
    d->pool->connection_count++;
    return c;
}

bool pool_adopt(struct destination *d, const struct dial_outcome *outcome,
                const struct settings *settings, struct upstream_result *result)
{
    struct pooled *c = add_connection(d, outcome, settings);
    return c && open_stream(c, result);
}

bool pool_probe(struct destination *d, const struct dial_outcome *outcome,
                const struct settings *settings)
{
    d->probe = add_connection(d, outcome, settings);
    if (d->probe)
        update_lists(d->probe);
    return d->probe != NULL;
}

void pool_retire(struct pool *pool, const uint64_t *sandbox)
{
    struct table_entry *next = table_next(&pool->destinations, NULL);
    while (next) {
        struct destination *d = CONTAINER_OF(next, struct destination, entry);
        next = table_next(&pool->destinations, next);
        if (sandbox && d->key.pool != *sandbox)
            continue;
        retire_connections(&d->available, pool->emptied != NULL);
        retire_connections(&d->full, pool->emptied != NULL);
        SSL_SESSION_free(d->session);
        d->session = NULL;
        if (!d->users)
            free_destination(d);
    }
}

void pool_close(struct pool *pool, loop_callback *emptied, void *owner)
{
    pool->emptied = emptied;
    pool->owner = owner;
    pool_retire(pool, NULL);
    finish_closing(pool);
}

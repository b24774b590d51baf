/* Serves each wait from the pool or by a dial. A wait owns its dial, so the guard always judges by
 * the permit of a request that still exists. While a dial might yield HTTP/2, later waits for its
 * destination follow it, and look in the pool again once it is over. */
#include "upstream/upstream.h"

#include "upstream/parent.h"
#include "upstream/pool.h"

struct upstream {
    struct settings settings;
    struct pool pool;
    struct link dialling; /* The waits that have a dial. */
};

static const struct upstream_result no_memory = {FAULT_NO_RESOURCES, "the gateway is out of memory",
                                                 "try again later"};

static void attempt(void *owner);

static void attempt_soon(struct upstream_wait *wait)
{
    task_schedule(wait->upstream->settings.loop, &wait->task, attempt, wait);
}

static bool wants_tunnel(const struct upstream_request *request)
{
    return request->url->scheme == SCHEME_TCP || request->url->scheme == SCHEME_TLS;
}

static void retry_followers(struct destination *d)
{
    for (struct link *link; (link = list_pop(&d->followers));)
        attempt_soon(CONTAINER_OF(link, struct upstream_wait, link));
}

static void stop_dialling(struct upstream_wait *wait)
{
    struct destination *d = wait->destination;
    dial_cancel(wait->dial);
    wait->dial = NULL;
    list_remove(&wait->link);
    if (!d || d->leader != wait)
        return;
    d->leader = NULL;
    retry_followers(d);
}

void upstream_cancel(struct upstream_wait *wait)
{
    task_cancel(&wait->task);
    stop_dialling(wait);
    if (wait->destination)
        pool_leave(wait->destination);
    wait->destination = NULL;
}

static void deliver(struct upstream_wait *wait, const struct upstream_result *result)
{
    upstream_cancel(wait);
    wait->callback(wait->owner, result);
}

static void deliver_failure(struct upstream_wait *wait, const struct upstream_result *result)
{
    /* Followers fail with it, since each would take as long to fail. Only the guard's verdict
     * differs between requests.     */
    struct link followers = {0};
    struct destination *d = wait->destination;
    if (d->leader == wait && result->fault != FAULT_ADDRESS_REFUSED)
        for (struct link *link; (link = list_pop(&d->followers));)
            list_append(&followers, link);
    deliver(wait, result);
    for (struct link *link; (link = list_pop(&followers));)
        deliver(CONTAINER_OF(link, struct upstream_wait, link), result);
}

/* In the clear there is no ALPN, so the only way to learn whether an origin speaks HTTP/2 is to
 * try. No request is risked on that. */
static void probe(struct upstream_wait *wait, const struct dial_outcome *outcome)
{
    if (!pool_probe(wait->destination, outcome, &wait->upstream->settings)) {
        deliver(wait, &no_memory);
        return;
    }
    wait->probed = true;
    wait->request.fresh = false;
    stop_dialling(wait);
    attempt_soon(wait);
}

static void on_dialled(void *owner, struct dial_outcome *outcome)
{
    struct upstream_wait *wait = owner;
    struct upstream_result result = {outcome->fault, outcome->reason, outcome->hint,
                                     .address = outcome->address};
    wait->dial = NULL;
    if (outcome->fault) {
        deliver_failure(wait, &result);
        return;
    }
    if (outcome->version == HTTP_2 && !outcome->verified) {
        if (wait->destination->chose_http1) {
            outcome->version = HTTP_1;
        } else if (!wait->probed && !wait->destination->probe) {
            probe(wait, outcome);
            return;
        }
    }
    if (wants_tunnel(&wait->request))
        result.tunnel = outcome->transport;
    else if (!pool_adopt(wait->destination, outcome, &wait->upstream->settings, &result))
        result = no_memory;
    deliver(wait, &result);
}

static bool may_multiplex(const struct upstream_wait *wait)
{
    const struct upstream_request *request = &wait->request;
    if (request->fresh || request->http1_only || wait->destination->chose_http1)
        return false;
    return request->url->scheme == SCHEME_HTTPS || request->cleartext_http2;
}

static void attempt(void *owner)
{
    struct upstream_wait *wait = owner;
    struct upstream *u = wait->upstream;
    struct upstream_result result;
    if (pool_reuse(&u->pool, &wait->request, &result)) {
        deliver(wait, &result);
        return;
    }
    if (!wait->destination)
        wait->destination = pool_join(&u->pool, &wait->request);
    struct destination *d = wait->destination;
    if (d && d->wants_http1) {
        wait->request.http1_only = true;
        wait->request.cleartext_http2 = false;
    }
    if (d && (d->leader || d->probe) && may_multiplex(wait)) {
        list_append(&d->followers, &wait->link);
        return;
    }
    wait->dial = d ? dial_start(&u->settings, &wait->request, &d->session, on_dialled, wait) : NULL;
    if (!wait->dial) {
        deliver(wait, &no_memory);
        return;
    }
    list_append(&u->dialling, &wait->link);
    if (may_multiplex(wait))
        d->leader = wait;
}

bool upstream_reuse(struct upstream *u, const struct upstream_request *request,
                    struct upstream_result *result)
{
    return pool_reuse(&u->pool, request, result);
}

bool upstream_still_permits(const struct upstream *u, const struct url *url,
                            const struct address_permit *permit,
                            const struct endpoint *connected_to)
{
    const struct settings *settings = &u->settings;
    struct guard guard = {permit, settings->listeners, settings->listener_count};
    return parent_carries(settings->policy, &url->host) ||
           guard_judge(&guard, connected_to).permitted;
}

void upstream_open(struct upstream *u, struct upstream_wait *wait,
                   const struct upstream_request *request, upstream_callback *callback, void *owner)
{
    INVARIANT(u->settings.policy);
    *wait = (struct upstream_wait){
        .upstream = u, .request = *request, .callback = callback, .owner = owner};
    wait->request.cleartext_http2 &= !request->http1_only && request->url->scheme == SCHEME_HTTP;
    attempt_soon(wait);
}

struct upstream *upstream_new(struct loop *loop)
{
    struct upstream *u = calloc(1, sizeof *u);
    if (!u)
        return NULL;
    u->settings.loop = loop;
    u->pool.probed = retry_followers;
    return u;
}

bool upstream_configure(struct upstream *u, const struct policy *policy,
                        const struct upstream_files *files, struct problem *problem)
{
    bool changed;
    if (!settings_update(&u->settings, policy, files, &changed, problem))
        return false;
    if (!changed)
        return true;
    pool_retire(&u->pool, NULL);
    for (struct link *link; (link = list_pop(&u->dialling));) {
        struct upstream_wait *wait = CONTAINER_OF(link, struct upstream_wait, link);
        stop_dialling(wait);
        attempt_soon(wait);
    }
    return true;
}

void upstream_free(struct upstream *u)
{
    if (!u)
        return;
    INVARIANT(list_empty(&u->dialling));
    settings_free(&u->settings);
    pool_close(&u->pool, free, u);
}

void upstream_prepare_tls(struct upstream *u)
{
    origin_tls_prepare(u->settings.tls);
}

struct loop *upstream_loop(const struct upstream *u)
{
    return u->settings.loop;
}

struct resolver *upstream_resolver(struct upstream *u)
{
    return u->settings.resolver;
}

size_t upstream_connection_count(const struct upstream *u)
{
    return u->pool.connection_count;
}

void upstream_forget(struct upstream *u, uint64_t pool)
{
    pool_retire(&u->pool, &pool);
}

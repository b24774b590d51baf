#include "proxy/filter/package_age/lookup.h"

#include "audit/write/log.h"
#include "proxy/filter/inject/credentials.h"
#include "secrets/cache.h"
#include "tenant/decision.h"
#include "tenant/overlay.h"

#define AUTHORIZATION SLICE("Authorization")

static void record(const struct lookup *lookup)
{
    const struct exchange *x = lookup->x;
    struct audit_log *log = x->worker->audit;
    audit_begin(log, "package_lookup", x->tenant->id);
    audit_text(log, "host", host_slice(&lookup->url.host));
    audit_text(log, "path", lookup->url.path);
    audit_number(log, "status", lookup->status);
    audit_number(log, "bytes_down", (int64_t)lookup->body.charge);
    exchange_write_id(x);
    audit_end(log);
}

static void drop_stream(struct lookup *lookup)
{
    if (lookup->stream)
        http_stream_release(lookup->stream);
    lookup->stream = NULL;
}

static void stop(struct lookup *lookup)
{
    if (!lookup->x || lookup->over)
        return;
    lookup->over = true;
    timer_stop(&lookup->deadline);
    upstream_cancel(&lookup->wait);
    drop_stream(lookup);
    secret_bundle_release(lookup->secrets);
    overlay_release(lookup->decision.overlay);
    record(lookup);
}

void lookup_close(struct lookup *lookup)
{
    stop(lookup);
    if (lookup->x)
        metadata_release(&lookup->body, lookup->x);
}

static void finish(struct lookup *lookup)
{
    stop(lookup);
    exchange_continue(lookup->x);
}

/* The fault is the origin's, so that a client tries again where that may help. */
static void fail(struct lookup *lookup, enum fault fault, const char *why, const char *hint)
{
    exchange_refuse(lookup->x, fault, "`min_age` could not get this file's date from %s: %s",
                    lookup->url.host.text, why ? why : fault_name(fault));
    exchange_hint(lookup->x, "%s", hint ? hint : "");
    finish(lookup);
}

static void on_head(void *lookup, struct http_head *head)
{
    ((struct lookup *)lookup)->status = head->status;
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct lookup *lookup = owner;
    lookup->x->active = true;
    if (metadata_hold(&lookup->body, lookup->x, bytes) != FAULT_NONE)
        finish(lookup);
    return bytes.len;
}

static void on_end(void *lookup, UNUSED struct http_fields *trailers)
{
    finish(lookup);
}

static void on_drain(UNUSED void *lookup)
{
}

static void on_deadline(void *lookup)
{
    fail(lookup, FAULT_ORIGIN_TIMEOUT, "no whole answer came in time", NULL);
}

static void dial(struct lookup *lookup);

static void on_failure(void *owner, const struct http_failure *failure)
{
    struct lookup *lookup = owner;
    if (lookup->retried || !(failure->unprocessed || failure->stale)) {
        fail(lookup, failure->fault, failure->why, NULL);
        return;
    }
    drop_stream(lookup);
    lookup->retried = true;
    dial(lookup);
}

static enum fault add_credentials(struct lookup *lookup, const struct verified_peer *peer)
{
    const struct rule *rule = lookup->decision.inject;
    struct injection in = {
        lookup->x, rule->inject,
        secret_bundle_reveal(lookup->secrets, peer, &lookup->url, rule->plaintext), &lookup->head};
    if (in.texts && in.spec->swaps)
        TRY(credentials_swap(&in));
    return in.texts ? credentials_write(&in) : FAULT_NONE;
}

static void on_connected(void *owner, const struct upstream_result *result)
{
    static const struct http_stream_handler handler = {on_head, on_data, on_end, on_drain,
                                                       on_failure};
    struct lookup *lookup = owner;
    if (result->fault != FAULT_NONE) {
        fail(lookup, result->fault, result->reason, result->hint);
        return;
    }
    lookup->stream = result->stream;
    http_stream_set_owner(lookup->stream, &handler, lookup);
    if (lookup->secrets && add_credentials(lookup, result->peer) != FAULT_NONE) {
        finish(lookup);
        return;
    }
    http_stream_send_head(lookup->stream, &lookup->head);
    http_stream_send_end(lookup->stream, NULL);
}

static void dial(struct lookup *lookup)
{
    const struct exchange *x = lookup->x;
    struct upstream_request request = {.url = &lookup->url,
                                       .pool = x->tenant->serial,
                                       .quota = x->tenant->quota,
                                       .permit = &lookup->decision.permit,
                                       .fresh = lookup->retried};
    upstream_open(x->worker->upstream, &lookup->wait, &request, on_connected, lookup);
}

/* Of the client's fields only its login is sent, and only to the origin that it was meant for. */
static void compose_head(struct lookup *lookup, struct exchange *x, const char *accept)
{
    const struct url *url = &lookup->url;
    AUTO_BUF struct buf authority = {0};
    url_write_authority(url, &authority);
    x->arena.failed |= authority.failed;
    lookup->head = (struct http_head){.method = SLICE("GET"),
                                      .scheme = slice_of(scheme_name(url->scheme)),
                                      .authority = arena_copy(&x->arena, buf_slice(&authority)),
                                      .target = url->path};
    struct http_fields *fields = &lookup->head.fields;
    http_field_add(fields, &x->arena, SLICE("Accept"), slice_of(accept));
    http_field_add(fields, &x->arena, SLICE("User-Agent"), SLICE("yett"));
    struct slice login = http_field_value(&x->request->fields, AUTHORIZATION);
    if (login.len && url->scheme == x->url.scheme && url->port == x->url.port &&
        slice_equal(host_slice(&url->host), host_slice(&x->url.host)))
        http_field_add(fields, &x->arena, AUTHORIZATION, login);
}

enum fault lookup_start(struct lookup *lookup, struct exchange *x, struct slice url,
                        const char *accept)
{
    if (!url_parse(url, &lookup->url))
        return exchange_refuse(x, FAULT_PACKAGE_AGE_UNKNOWN, "this file's metadata has no URL");
    compose_head(lookup, x, accept);
    if (x->arena.failed)
        return exchange_out_of_memory(x);
    struct decision *decision = &lookup->decision;
    struct policy_query query = {&lookup->url, lookup->head.method, lookup->head.fields.at,
                                 lookup->head.fields.count};
    struct access access = {ACCESS_REQUEST, .request = &query};
    if (tenant_decide(x->tenant, x->ruleset, &access, decision).answer != ANSWER_ALLOW) {
        exchange_refuse(x, FAULT_PACKAGE_AGE_UNKNOWN,
                        "this file's date is at %s, which the policy does not allow", url.at);
        return exchange_hint(x, "allow GET of that URL");
    }
    overlay_hold(decision->overlay);
    lookup->x = x;
    /* The secrets of the request's own rule were fetched when it was admitted. */
    if (decision->inject && decision->inject == x->decision.inject) {
        struct secret_need need = {decision->inject->inject, x->tenant->serial, x->tenant->id};
        lookup->secrets = secret_cache_get(x->worker->secrets, &need);
    }
    timer_init(&lookup->deadline, x->worker->loop, on_deadline, lookup);
    timer_start(&lookup->deadline, LOOKUP_TIMEOUT_MS);
    dial(lookup);
    return FAULT_NONE;
}

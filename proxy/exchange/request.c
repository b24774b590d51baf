/* What is particular to HTTP in each of the steps of exchange.c, in the same order.
 *
 * Each side takes bytes only while the other is not congested, so a slow reader stops the sender
 * and memory stays flat. The two directions end separately: an origin may answer, even in full,
 * while the client is still sending. */
#include "proxy/exchange/request.h"

#include "proxy/exchange/chain.h"
#include "proxy/exchange/checks.h"
#include "proxy/exchange/reply.h"
#include "proxy/exchange/self_page.h"

enum {
    EARLY_BODY_BYTES = 64 * KIB, /* Taken while connecting. */
    HELD_PIECE_BYTES = 64 * KIB,
    REPLAY_BYTES = 64 * KIB, /* A request with more body than this is not sent twice. */
    MAX_RETRIES = 3,
    DISCARD_BYTES = 1 * MIB, /* Of a refused body. */
};

enum upload {
    UPLOAD_ARRIVING,
    UPLOAD_RECEIVED, /* The client has ended it. Some may still be held. */
    UPLOAD_PASSED,   /* It has been ended toward the origin. */
};

struct request {
    struct exchange x;
    struct http_stream *client, *origin;
    struct http_head *outgoing;            /* From x.sent on. */
    struct http_fields *trailers;          /* The request's, from UPLOAD_RECEIVED on; or NULL. */
    struct http_fields *response_trailers; /* Set while the response's end waits for its tail. */
    enum upload upload;
    size_t held_charge; /* To the tenant. */
    struct buf replay;  /* The body sent so far, while `replayable`. */
    uint64_t private_pool;
    unsigned retries;
    bool replayable, cleartext_http2;
};

/* These are defined at the end. */
static const struct exchange_ops request_ops;
static const struct http_stream_handler client_handler, origin_handler;

static struct request *request_of(struct exchange *x)
{
    return CONTAINER_OF(x, struct request, x);
}

static void drop_held(struct request *r)
{
    buf_free(&r->x.held);
    if (r->held_charge)
        atomic_fetch_sub(&r->x.tenant->held_bytes, r->held_charge);
    r->held_charge = 0;
}

static void drop_origin(struct request *r)
{
    if (r->origin)
        http_stream_release(r->origin);
    r->origin = NULL;
}

static void give_up_replay(struct request *r)
{
    r->replayable = false;
    buf_free(&r->replay);
}

static bool awaits_continue(const struct request *r)
{
    return http_list_has(http_field_value(&r->x.request->fields, SLICE("Expect")),
                         SLICE("100-continue"));
}

static void send_continue_if_expected(struct request *r)
{
    if (awaits_continue(r)) {
        http_field_remove(&r->x.request->fields, SLICE("Expect"));
        http_stream_send_head(r->client,
                              &(struct http_head){.status = 100, .reason = SLICE("Continue")});
    }
    http_stream_resume(r->client);
}

/* The request arrives */

/* RFC 9110 section 7.8 lets a server ignore an offer to upgrade. Clients offer HTTP/2 and TLS
 * unasked, and do without them. Any other protocol is what the request is for, and check_rules
 * refuses it. */
static struct slice needed_upgrade(struct slice offers)
{
    if (http_list_has(offers, SLICE("websocket")))
        return SLICE("websocket");
    while (offers.len) {
        struct slice offer = slice_trim(slice_take_item(&offers, ','));
        if (offer.len && !slice_equal_nocase(offer, SLICE("h2c")) &&
            !slice_equal_nocase(offer, SLICE("h2")) &&
            !slice_starts_nocase(offer, SLICE("HTTP/")) &&
            !slice_starts_nocase(offer, SLICE("TLS/")))
            return offer;
    }
    return SLICE("");
}

/* Without memory it releases the stream, and returns NULL. */
static struct exchange *request_new(struct exchanges *all, const struct incoming_request *in)
{
    struct request *r = calloc(1, sizeof *r);
    if (!r) {
        http_stream_release(in->stream);
        return NULL;
    }
    struct exchange *x = &r->x;
    struct http_head *head = in->head;
    exchange_init(x, &request_ops, all, in->tenant, in->peer);
    x->request = head;
    r->client = in->stream;
    r->private_pool = in->private_pool;
    r->cleartext_http2 = in->cleartext_http2;
    r->replayable = true;
    http_stream_set_owner(r->client, &client_handler, r);

    x->held_whole = head->upgrade.len || head->body == BODY_NONE;
    x->uploading = !x->held_whole;
    if (head->upgrade.len)
        head->upgrade = needed_upgrade(head->upgrade);
    if (x->held_whole && !head->upgrade.len)
        r->upload = UPLOAD_RECEIVED;
    return x;
}

static void serve_self_page(struct exchange *x)
{
    if (check_not_revoked(x, x->ruleset) != FAULT_NONE || self_page_compose(x) != FAULT_NONE) {
        exchange_deny(x);
        return;
    }
    x->verdict = VERDICT_ALLOW;
    if (!x->ops->delay_reply(x))
        exchange_abort(x);
}

void request_serve(struct exchanges *all, const struct incoming_request *in)
{
    struct exchange *x = request_new(all, in);
    if (!x)
        return;
    if (target_resolve(x, in->destination) != FAULT_NONE)
        exchange_deny(x);
    else if (self_page_wanted(x))
        serve_self_page(x);
    else
        exchange_start(x);
}

void request_refuse(struct exchanges *all, const struct incoming_request *in,
                    const struct reply *reply, const struct rule *rule)
{
    struct exchange *x = request_new(all, in);
    if (!x)
        return;
    target_for_record(x, in->destination);
    x->decision.rule = rule;
    exchange_refuse(x, reply->fault, "%.*s", SLICE_ARG(reply->reason));
    exchange_hint(x, "%.*s", SLICE_ARG(reply->hint));
    exchange_deny(x);
}

/* A filter needs the body */

static enum fault refuse_large_body(struct exchange *x)
{
    exchange_refuse(x, FAULT_BODY_TOO_LARGE, "a rule must read this body, which is over %d MiB",
                    HELD_BODY_BYTES / MIB);
    return exchange_hint(x, "send it in parts, or to a URL whose rules read no body");
}

static void want_body(struct exchange *x, bool whole)
{
    if (x->held_whole) {
        exchange_refuse(x, FAULT_BODY_UNREADABLE, "the body ends before what a rule must read");
        exchange_deny(x);
    } else if (whole && x->request->body == BODY_SIZED && x->request->length > HELD_BODY_BYTES) {
        refuse_large_body(x);
        exchange_deny(x);
    } else {
        send_continue_if_expected(request_of(x));
    }
}

static enum fault hold(struct request *r, struct slice bytes)
{
    struct exchange *x = &r->x;
    r->x.active = true;
    if (r->x.stage == STAGE_HOLD) {
        r->held_charge += bytes.len;
        size_t others = atomic_fetch_add(&x->tenant->held_bytes, bytes.len);
        if (x->held.len + bytes.len > HELD_BODY_BYTES)
            return refuse_large_body(x);
        if (others + bytes.len > HELD_SANDBOX_BYTES) {
            exchange_refuse(x, FAULT_TOO_MANY,
                            "this sandbox has over %d MiB of bodies waiting to be read",
                            HELD_SANDBOX_BYTES / MIB);
            return exchange_hint(x, "let its other uploads finish, and send this one again");
        }
    }
    buf_add(&x->held, bytes);
    return x->held.failed ? exchange_out_of_memory(x) : FAULT_NONE;
}

/* The request goes to the origin */

static void dial(struct request *r, bool fresh, bool may_be_now)
{
    /* NTLM and Negotiate do not work over HTTP/2. */
    bool logs_in = r->private_pool && !http_stream_multiplexed(r->client);
    struct upstream_request how = {.pool = r->private_pool,
                                   .http1_only = r->x.request->upgrade.len > 0 || logs_in,
                                   .cleartext_http2 = r->cleartext_http2,
                                   .fresh = fresh};
    exchange_dial(&r->x, &how, may_be_now);
}

static void connect_origin(struct exchange *x)
{
    struct request *r = request_of(x);
    struct http_head *request = r->x.request;
    if (x->held_whole && (request->body != BODY_NONE || x->held.len)) {
        request->body = r->trailers && r->trailers->count ? BODY_STREAMED : BODY_SIZED;
        request->length = x->held.len;
    }
    r->cleartext_http2 &= x->url.scheme == SCHEME_HTTP;
    /* Chunks that came with the head are parsed first, so that bad ones stop the whole request. */
    dial(r, false, request->body != BODY_STREAMED);
}

/* A filter's fault in the response is not the request's doing, so the verdict stands. */
static bool pass_data(struct request *r, enum direction direction, struct slice bytes, bool last)
{
    struct exchange *x = &r->x;
    bool up = direction == TOWARD_ORIGIN;
    size_t offered = bytes.len;
    r->x.active = true;
    if (chain_data(x, direction, &bytes, last) != FAULT_NONE) {
        (up ? exchange_deny : exchange_fail)(&r->x);
        return false;
    }
    *(up ? &x->bytes_up : &x->bytes_down) += up ? offered : bytes.len;
    if (!bytes.len)
        return true;
    if (up && r->replayable) {
        buf_add(&r->replay, slice_first(bytes, REPLAY_BYTES + 1));
        if (r->replay.len > REPLAY_BYTES || r->replay.failed)
            give_up_replay(r);
    }
    http_stream_send_data(up ? r->origin : r->client, bytes);
    return true;
}

/* Tells the filters of a message's end, which the caller then sends. */
static bool filter_end(struct request *r, enum direction direction, struct http_fields *trailers)
{
    bool up = direction == TOWARD_ORIGIN;
    if (!pass_data(r, direction, SLICE(""), true))
        return false;
    if (chain_trailers(&r->x, direction, trailers) != FAULT_NONE) {
        (up ? exchange_deny : exchange_fail)(&r->x);
        return false;
    }
    return true;
}

/* Sends what is held, then the end if that has come, else asks the client for more. */
static void pump_upload(struct request *r)
{
    struct buf *held = &r->x.held;
    while (held->len) {
        struct slice piece = slice_first(buf_slice(held), HELD_PIECE_BYTES);
        if (http_stream_congested(r->origin) || !pass_data(r, TOWARD_ORIGIN, piece, false))
            return;
        buf_drop(held, piece.len);
    }
    drop_held(r);
    if (r->upload == UPLOAD_ARRIVING) {
        http_stream_resume(r->client);
    } else if (r->upload == UPLOAD_RECEIVED && filter_end(r, TOWARD_ORIGIN, r->trailers)) {
        http_stream_send_end(r->origin, r->trailers);
        r->upload = UPLOAD_PASSED;
        if (r->x.complete)
            exchange_finish(&r->x);
    }
}

/* The client's own head is kept free of secrets, since a reload judges it again. */
static enum fault make_outgoing(struct request *r, const struct verified_peer *peer)
{
    enum { SPARE_FIELDS = 4 };
    struct exchange *x = &r->x;
    r->outgoing = ARENA_NEW(&x->arena, struct http_head, 1);
    if (!r->outgoing)
        return exchange_out_of_memory(x);
    *r->outgoing = *x->request;
    struct http_fields *fields = &r->outgoing->fields;
    fields->capacity = fields->count + SPARE_FIELDS;
    fields->at = ARENA_NEW(&x->arena, struct field, fields->capacity);
    if (!fields->at)
        return exchange_out_of_memory(x);
    if (fields->count)
        memcpy(fields->at, r->x.request->fields.at, fields->count * sizeof *fields->at);
    return chain_inject(x, r->outgoing, peer);
}

static void connected(struct exchange *x, const struct upstream_result *result)
{
    struct request *r = request_of(x);
    r->origin = result->stream;
    http_stream_set_owner(r->origin, &origin_handler, r);
    if (!x->sent && make_outgoing(r, result->peer) != FAULT_NONE) {
        exchange_deny(x);
        return;
    }
    x->sent = true;
    http_stream_send_head(r->origin, r->outgoing);
    if (r->replay.len)
        http_stream_send_data(r->origin, buf_slice(&r->replay));
    if (r->upload == UPLOAD_PASSED)
        http_stream_send_end(r->origin, r->trailers);
    else
        pump_upload(r);
}

static size_t client_data(void *request, struct slice bytes)
{
    struct request *r = request;
    struct exchange *x = &r->x;
    switch (x->stage) {
    case STAGE_DECIDE:
    case STAGE_ADMIT:
    case STAGE_INSPECT:
    case STAGE_OVER:
        return 0;
    case STAGE_CONNECTING:
    case STAGE_HOLD:
        if (x->stage == STAGE_CONNECTING)
            bytes = slice_first(bytes, EARLY_BODY_BYTES - LESSER(x->held.len, EARLY_BODY_BYTES));
        if (hold(r, bytes) != FAULT_NONE)
            exchange_deny(x);
        else if (x->stage == STAGE_HOLD)
            exchange_advance(x);
        break;
    case STAGE_RELAYING:
        if (x->held.len || http_stream_congested(r->origin))
            return 0;
        pass_data(r, TOWARD_ORIGIN, bytes, false);
        break;
    case STAGE_DISCARDING:
        x->active = true;
        break;
    }
    return bytes.len;
}

static void client_end(void *request, struct http_fields *trailers)
{
    struct request *r = request;
    struct exchange *x = &r->x;
    if (r->upload != UPLOAD_ARRIVING)
        return;
    r->upload = UPLOAD_RECEIVED;
    r->trailers = trailers;
    x->uploading = false;
    x->held_whole |= x->stage <= STAGE_HOLD;
    if (x->stage == STAGE_HOLD) {
        exchange_advance(x);
    } else if (x->stage == STAGE_RELAYING) {
        pump_upload(r);
    } else if (x->stage == STAGE_DISCARDING) {
        exchange_abort(x);
    }
}

static void origin_drained(void *request)
{
    struct request *r = request;
    r->x.active = true;
    pump_upload(r);
}

/* The response comes back */

static enum fault prepare_response(struct request *r, struct http_head *head)
{
    struct exchange *x = &r->x;
    if (head->status == 101 &&
        !(r->x.request->upgrade.len && slice_equal_nocase(head->upgrade, r->x.request->upgrade)))
        return exchange_refuse(x, FAULT_ORIGIN_PROTOCOL,
                               "the origin switched to a protocol that was not asked for");
    /* RFC 7838: it would send the client to QUIC or to another host, and neither leads anywhere. */
    http_field_remove(&head->fields, SLICE("Alt-Svc"));
    return chain_response_head(x, head);
}

static void origin_head(void *request, struct http_head *head)
{
    struct request *r = request;
    r->x.active = true;
    give_up_replay(r);
    if (prepare_response(r, head) != FAULT_NONE) {
        exchange_fail(&r->x);
        return;
    }
    bool final = head->status >= 200 || head->status == 101;
    if (final)
        r->x.status = head->status;
    /* Informational responses have no backpressure, so a flood of them is dropped. */
    if (final || !http_stream_congested(r->client))
        http_stream_send_head(r->client, head);
}

static size_t origin_data(void *request, struct slice bytes)
{
    struct request *r = request;
    size_t taken = 0;
    while (taken < bytes.len && !http_stream_congested(r->client)) {
        if (!pass_data(r, TOWARD_CLIENT, slice_after(bytes, taken), false))
            return bytes.len;
        taken = bytes.len - r->x.response_untaken;
    }
    return taken;
}

static void end_response(struct request *r)
{
    struct exchange *x = &r->x;
    while (x->response_tail.len) {
        struct slice piece = slice_first(x->response_tail, HELD_PIECE_BYTES);
        if (http_stream_congested(r->client))
            return;
        http_stream_send_data(r->client, piece);
        x->bytes_down += piece.len;
        x->response_tail = slice_after(x->response_tail, piece.len);
    }
    http_stream_send_end(r->client, r->response_trailers);
    r->response_trailers = NULL;
    x->complete = true;
    /* An origin that has accepted a request, or a WebSocket, may still want the rest of it. */
    bool upload_wanted = r->x.request->upgrade.len ? x->status == 101 : x->status < 300;
    if (r->upload == UPLOAD_PASSED || !upload_wanted)
        exchange_finish(&r->x);
}

static void origin_end(void *request, struct http_fields *trailers)
{
    struct request *r = request;
    if (!filter_end(r, TOWARD_CLIENT, trailers))
        return;
    r->response_trailers = trailers;
    end_response(r);
}

static void client_drained(void *request)
{
    struct request *r = request;
    r->x.active = true;
    if (r->response_trailers)
        end_response(r);
    else if (r->origin)
        http_stream_resume(r->origin);
}

/* Either side fails, or yett replies itself */

static bool is_idempotent(struct slice method)
{
    static const char *const methods[] = {"GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (slice_equal(method, slice_of(methods[i])))
            return true;
    return false;
}

static void origin_failed(void *request, const struct http_failure *failure)
{
    struct request *r = request;
    drop_origin(r);
    /* RFC 9110 section 9.2.2: only what the origin did not act on, or may act on twice. */
    bool safe = failure->unprocessed || (failure->stale && is_idempotent(r->x.request->method));
    if (safe && r->replayable && !r->x.outlived_policy && r->retries++ < MAX_RETRIES) {
        dial(r, failure->stale, false);
    } else if (r->x.complete) {
        exchange_finish(&r->x);
    } else {
        exchange_refuse(&r->x, failure->fault, "%s", failure->why ? failure->why : "");
        exchange_fail(&r->x);
    }
}

static void client_failed(void *request, const struct http_failure *failure)
{
    struct request *r = request;
    struct exchange *x = &r->x;
    if (x->stage == STAGE_DISCARDING || x->complete) {
        exchange_finish(x);
        return;
    }
    if (failure->fault != FAULT_CLIENT_GONE && !x->sent)
        x->verdict = VERDICT_DENY;
    exchange_refuse(x, failure->fault, "%s", failure->why ? failure->why : "");
    exchange_abort(x);
}

static bool can_reply(const struct exchange *x)
{
    return !x->status && x->reply.fault != FAULT_CLIENT_GONE;
}

/* HTTP/1 can keep a connection only if the body was read first, so a small one is waited for. */
static bool delay_reply(struct exchange *x)
{
    struct request *r = request_of(x);
    const struct http_head *head = x->request;
    bool more_to_come = r->upload == UPLOAD_ARRIVING && !head->upgrade.len;
    bool worth_reading = !http_stream_multiplexed(r->client) && head->body == BODY_SIZED &&
                         head->length <= DISCARD_BYTES && !awaits_continue(r);
    if (!can_reply(x) || !more_to_come || !(x->reply.after_upload || worth_reading))
        return false;
    drop_origin(r);
    drop_held(r);
    x->stage = STAGE_DISCARDING;
    send_continue_if_expected(r);
    return true;
}

static void send_reply(struct exchange *x)
{
    if (can_reply(x))
        reply_send(x, request_of(x)->client);
}

static void release(struct exchange *x)
{
    struct request *r = request_of(x);
    drop_origin(r);
    drop_held(r);
    give_up_replay(r);
    http_stream_release(r->client);
}

static const struct http_stream_handler client_handler = {
    .on_data = client_data,
    .on_end = client_end,
    .on_drain = client_drained,
    .on_failure = client_failed,
};

static const struct http_stream_handler origin_handler = {
    .on_head = origin_head,
    .on_data = origin_data,
    .on_end = origin_end,
    .on_drain = origin_drained,
    .on_failure = origin_failed,
};

static bool client_closed(struct exchange *x)
{
    return http_stream_client_closed(request_of(x)->client);
}

static const struct exchange_ops request_ops = {
    .want_body = want_body,
    .connect = connect_origin,
    .connected = connected,
    .delay_reply = delay_reply,
    .client_closed = client_closed,
    .send_reply = send_reply,
    .release = release,
};

/* Each side takes bytes only while the other is not congested, so a slow reader stops the sender
 * and memory stays flat. The two directions end separately: an origin may answer, even in full,
 * while the client is still sending. */
#include "proxy/exchange/relay.h"

#include "proxy/exchange/reply.h"
#include "proxy/filter/decode.h"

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

struct relay {
    struct transit t;
    struct http_stream *client, *origin;
    struct http_head *request;
    struct http_head outgoing;    /* From x.sent on. */
    struct http_fields *trailers; /* The request's, from UPLOAD_RECEIVED on; or NULL. */
    enum upload upload;
    size_t held_charge; /* To the tenant. */
    struct buf replay;  /* The body sent so far, while `replayable`. */
    unsigned retries;
    bool replayable, cleartext_http2, decoding;
};

static struct relay *relay_of(struct transit *t)
{
    return CONTAINER_OF(t, struct relay, t);
}

static void drop_held(struct relay *r)
{
    buf_free(&r->t.x.held);
    if (r->held_charge)
        atomic_fetch_sub(&r->t.x.tenant->held_bytes, r->held_charge);
    r->held_charge = 0;
}

static void drop_origin(struct relay *r)
{
    if (r->origin)
        http_stream_release(r->origin);
    r->origin = NULL;
}

static void give_up_replay(struct relay *r)
{
    r->replayable = false;
    buf_free(&r->replay);
}

static void release(struct transit *t)
{
    struct relay *r = relay_of(t);
    drop_origin(r);
    drop_held(r);
    give_up_replay(r);
    http_stream_release(r->client);
}

static bool awaits_continue(const struct relay *r)
{
    return http_list_has(http_field_value(&r->request->fields, SLICE("Expect")),
                         SLICE("100-continue"));
}

static void invite_body(struct relay *r)
{
    if (awaits_continue(r)) {
        http_field_remove(&r->request->fields, SLICE("Expect"));
        http_stream_send_head(r->client,
                              &(struct http_head){.status = 100, .reason = SLICE("Continue")});
    }
    http_stream_resume(r->client);
}

static void answer_now(struct relay *r)
{
    reply_send(&r->t.x, r->client);
    transit_finish(&r->t);
}

/* HTTP/1 can keep a connection only if the body was read first, so a small one is waited for. */
void relay_answer(struct transit *t)
{
    struct relay *r = relay_of(t);
    const struct http_head *request = r->request;
    bool more_to_come = r->upload == UPLOAD_ARRIVING && !request->upgrade.len;
    bool worth_reading = !http_stream_multiplexed(r->client) && request->body == BODY_SIZED &&
                         request->length <= DISCARD_BYTES && !awaits_continue(r);
    drop_origin(r);
    drop_held(r);
    t->stage = STAGE_REFUSING;
    if (more_to_come && (t->x.reply.after_upload || worth_reading))
        invite_body(r);
    else
        answer_now(r);
}

static void fail(struct transit *t)
{
    if (t->x.status || t->x.reply.fault == FAULT_CLIENT_GONE)
        transit_finish(t);
    else if (t->stage == STAGE_REFUSING)
        answer_now(relay_of(t));
    else
        relay_answer(t);
}

/* A filter's fault in the response is not the request's doing, so the verdict stands. */
static bool pass_data(struct relay *r, enum direction direction, struct slice bytes, bool last)
{
    struct exchange *x = &r->t.x;
    bool up = direction == TOWARD_ORIGIN;
    size_t offered = bytes.len;
    r->t.moved = true;
    if (chain_data(&r->t.chain, x, direction, &bytes, last) != FAULT_NONE) {
        (up ? transit_deny : transit_fail)(&r->t);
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

static bool pass_end(struct relay *r, enum direction direction, struct http_fields *trailers)
{
    bool up = direction == TOWARD_ORIGIN;
    if (!pass_data(r, direction, SLICE(""), true))
        return false;
    if (chain_trailers(&r->t.chain, &r->t.x, direction, trailers) != FAULT_NONE) {
        (up ? transit_deny : transit_fail)(&r->t);
        return false;
    }
    http_stream_send_end(up ? r->origin : r->client, trailers);
    return true;
}

/* Sends what is held, then the end if that has come, else asks the client for more. */
static void pump_upload(struct relay *r)
{
    struct buf *held = &r->t.x.held;
    while (held->len) {
        struct slice piece = slice_first(buf_slice(held), HELD_PIECE_BYTES);
        if (http_stream_congested(r->origin) || !pass_data(r, TOWARD_ORIGIN, piece, false))
            return;
        buf_drop(held, piece.len);
    }
    drop_held(r);
    if (r->upload == UPLOAD_ARRIVING) {
        http_stream_resume(r->client);
    } else if (r->upload == UPLOAD_RECEIVED && pass_end(r, TOWARD_ORIGIN, r->trailers)) {
        r->upload = UPLOAD_PASSED;
        if (r->t.x.complete)
            transit_finish(&r->t);
    }
}

static enum fault hold(struct relay *r, struct slice bytes)
{
    struct exchange *x = &r->t.x;
    r->t.moved = true;
    if (r->t.stage == STAGE_HOLD) {
        r->held_charge += bytes.len;
        size_t others = atomic_fetch_add(&x->tenant->held_bytes, bytes.len);
        if (x->held.len + bytes.len > HELD_BODY_BYTES) {
            exchange_refuse(x, FAULT_BODY_TOO_LARGE,
                            "a rule must read this body, which is over %d MiB",
                            HELD_BODY_BYTES / MIB);
            return exchange_hint(x, "send it in parts, or to a URL whose rules read no body");
        }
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

static size_t client_data(void *relay, struct slice bytes)
{
    struct relay *r = relay;
    struct transit *t = &r->t;
    switch (t->stage) {
    case STAGE_ADMIT:
    case STAGE_INSPECT:
    case STAGE_OVER:
        return 0;
    case STAGE_CONNECTING:
    case STAGE_HOLD:
        if (t->stage == STAGE_CONNECTING)
            bytes = slice_first(bytes, EARLY_BODY_BYTES - LESSER(t->x.held.len, EARLY_BODY_BYTES));
        if (hold(r, bytes) != FAULT_NONE)
            transit_deny(t);
        else if (t->stage == STAGE_HOLD)
            transit_advance(t);
        break;
    case STAGE_RELAYING:
        if (t->x.held.len || http_stream_congested(r->origin))
            return 0;
        pass_data(r, TOWARD_ORIGIN, bytes, false);
        break;
    case STAGE_REFUSING:
        t->moved = true;
        break;
    }
    return bytes.len;
}

static void client_end(void *relay, struct http_fields *trailers)
{
    struct relay *r = relay;
    struct transit *t = &r->t;
    if (r->upload != UPLOAD_ARRIVING)
        return;
    r->upload = UPLOAD_RECEIVED;
    r->trailers = trailers;
    t->uploading = false;
    t->x.held_whole |= t->stage <= STAGE_HOLD;
    if (t->stage == STAGE_HOLD) {
        transit_advance(t);
    } else if (t->stage == STAGE_RELAYING) {
        pump_upload(r);
    } else if (t->stage == STAGE_REFUSING) {
        answer_now(r);
    }
}

static void client_drained(void *relay)
{
    struct relay *r = relay;
    r->t.moved = true;
    if (r->origin)
        http_stream_resume(r->origin);
}

static void client_failed(void *relay, const struct http_failure *failure)
{
    struct relay *r = relay;
    struct transit *t = &r->t;
    if (t->stage == STAGE_REFUSING || t->x.complete) {
        transit_finish(t);
        return;
    }
    if (failure->fault != FAULT_CLIENT_GONE && !t->x.sent)
        t->verdict = VERDICT_DENY;
    exchange_refuse(&t->x, failure->fault, "%s", failure->why ? failure->why : "");
    transit_abort(t);
}

static enum fault prepare_response(struct relay *r, struct http_head *head)
{
    struct exchange *x = &r->t.x;
    if (head->status == 101 &&
        !(r->request->upgrade.len && slice_equal_nocase(head->upgrade, r->request->upgrade)))
        return exchange_refuse(x, FAULT_ORIGIN_PROTOCOL,
                               "the origin switched to a protocol that was not asked for");
    /* RFC 7838: it would send the client to QUIC or to another host, and neither leads anywhere. */
    http_field_remove(&head->fields, SLICE("Alt-Svc"));
    r->decoding = decode_applies(x, head);
    return chain_response_head(&r->t.chain, x, head);
}

static void origin_head(void *relay, struct http_head *head)
{
    struct relay *r = relay;
    r->t.moved = true;
    give_up_replay(r);
    if (prepare_response(r, head) != FAULT_NONE) {
        transit_fail(&r->t);
        return;
    }
    bool final = head->status >= 200 || head->status == 101;
    if (final)
        r->t.x.status = head->status;
    /* Informational responses have no backpressure, so a flood of them is dropped. */
    if (final || !http_stream_congested(r->client))
        http_stream_send_head(r->client, head);
}

static size_t origin_data(void *relay, struct slice bytes)
{
    struct relay *r = relay;
    size_t taken = 0;
    while (taken < bytes.len && !http_stream_congested(r->client)) {
        struct slice piece = slice_after(bytes, taken);
        if (r->decoding)
            piece = slice_first(piece, DECODE_PIECE_BYTES);
        taken += piece.len;
        if (!pass_data(r, TOWARD_CLIENT, piece, false))
            break;
    }
    return taken;
}

static void origin_end(void *relay, struct http_fields *trailers)
{
    struct relay *r = relay;
    struct exchange *x = &r->t.x;
    if (!pass_end(r, TOWARD_CLIENT, trailers))
        return;
    x->complete = true;
    /* An origin that has accepted a request, or a WebSocket, may still want the rest of it. */
    bool upload_wanted = r->request->upgrade.len ? x->status == 101 : x->status < 300;
    if (r->upload == UPLOAD_PASSED || !upload_wanted)
        transit_finish(&r->t);
}

static void origin_drained(void *relay)
{
    struct relay *r = relay;
    r->t.moved = true;
    pump_upload(r);
}

static bool is_idempotent(struct slice method)
{
    static const char *const methods[] = {"GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (slice_equal(method, slice_of(methods[i])))
            return true;
    return false;
}

static void dial(struct relay *r, bool fresh, bool may_be_now)
{
    struct upstream_request how = {.http1_only = r->request->upgrade.len > 0,
                                   .cleartext_http2 = r->cleartext_http2,
                                   .fresh = fresh};
    transit_connect(&r->t, how, may_be_now);
}

static void origin_failed(void *relay, const struct http_failure *failure)
{
    struct relay *r = relay;
    drop_origin(r);
    /* RFC 9110 section 9.2.2: only what the origin did not act on, or may act on twice. */
    bool safe = failure->unprocessed || (failure->stale && is_idempotent(r->request->method));
    if (safe && r->replayable && r->retries++ < MAX_RETRIES) {
        dial(r, failure->stale, false);
    } else if (r->t.x.complete) {
        transit_finish(&r->t);
    } else {
        exchange_refuse(&r->t.x, failure->fault, "%s", failure->why ? failure->why : "");
        transit_fail(&r->t);
    }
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

static void want_body(struct transit *t)
{
    if (!t->x.held_whole) {
        invite_body(relay_of(t));
        return;
    }
    exchange_refuse(&t->x, FAULT_BODY_UNREADABLE, "the body ends before what a rule must read");
    transit_deny(t);
}

static void connect_origin(struct transit *t)
{
    struct relay *r = relay_of(t);
    struct http_head *request = r->request;
    if (t->x.held_whole && (request->body != BODY_NONE || t->x.held.len)) {
        request->body = r->trailers && r->trailers->count ? BODY_STREAMED : BODY_SIZED;
        request->length = t->x.held.len;
    }
    r->cleartext_http2 &= t->x.url.scheme == SCHEME_HTTP;
    /* Chunks that came with the head are parsed first, so that bad ones stop the whole request. */
    dial(r, false, request->body != BODY_STREAMED);
}

/* The client's own head is kept free of secrets, since a reload judges it again. */
static enum fault make_outgoing(struct relay *r, const struct verified_peer *peer)
{
    enum { SPARE_FIELDS = 4 };
    struct exchange *x = &r->t.x;
    struct http_fields *fields = &r->outgoing.fields;
    r->outgoing = *r->request;
    fields->capacity = fields->count + SPARE_FIELDS;
    fields->at = ARENA_NEW(&x->arena, struct field, fields->capacity);
    if (!fields->at)
        return exchange_out_of_memory(x);
    if (fields->count)
        memcpy(fields->at, r->request->fields.at, fields->count * sizeof *fields->at);
    return chain_inject(&r->t.chain, x, &r->outgoing, peer);
}

static void connected(struct transit *t, const struct upstream_result *result)
{
    struct relay *r = relay_of(t);
    r->origin = result->stream;
    http_stream_set_owner(r->origin, &origin_handler, r);
    if (!t->x.sent && make_outgoing(r, result->peer) != FAULT_NONE) {
        transit_deny(t);
        return;
    }
    t->x.sent = true;
    http_stream_send_head(r->origin, &r->outgoing);
    if (r->replay.len)
        http_stream_send_data(r->origin, buf_slice(&r->replay));
    if (r->upload == UPLOAD_PASSED)
        http_stream_send_end(r->origin, r->trailers);
    else
        pump_upload(r);
}

static const struct carrier relay_carrier = {want_body, connect_origin, connected, fail, release};

struct transit *relay_new(struct pipeline *pipeline, struct tenant *tenant,
                          const struct address *peer, struct http_stream *client,
                          struct http_head *request, bool cleartext_http2)
{
    struct relay *r = calloc(1, sizeof *r);
    if (!r) {
        http_stream_release(client);
        return NULL;
    }
    transit_init(&r->t, &relay_carrier, pipeline, tenant, peer);
    r->client = client;
    r->t.x.request = r->request = request;
    r->t.method = request->method;
    r->cleartext_http2 = cleartext_http2;
    r->replayable = true;
    http_stream_set_owner(client, &client_handler, r);

    /* RFC 9110 section 7.8 lets a server ignore an offer to upgrade, such as Java's to h2c. */
    bool offered = request->upgrade.len > 0;
    bool websocket = offered && http_list_has(request->upgrade, SLICE("websocket"));
    request->upgrade = websocket ? SLICE("websocket") : SLICE("");
    r->t.x.held_whole = offered || request->body == BODY_NONE;
    r->t.uploading = !r->t.x.held_whole;
    if (r->t.x.held_whole && !websocket)
        r->upload = UPLOAD_RECEIVED;
    return &r->t;
}

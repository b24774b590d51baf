#include "proxy/filter/inject/signing.h"

#include "base/charset.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "tenant/decision.h"

#define PAYLOAD_HEADER SLICE("X-Amz-Content-Sha256")
#define SIGNED_CHUNKS "STREAMING-" SIGV4_ALGORITHM "-PAYLOAD"

enum { QUOTED_BYTES = 80 };

static enum fault refuse(struct exchange *x, const char *what, struct slice quoted,
                         const char *hint)
{
    exchange_refuse(x, FAULT_SIGNING_REFUSED, "the request cannot be signed: %s%.*s", what,
                    SLICE_ARG(slice_first(quoted, QUOTED_BYTES)));
    return exchange_hint(x, "%s", hint);
}

bool signing_is_for_s3(const struct signing *s)
{
    return slice_equal(s->service, SLICE("s3")) || slice_equal(s->service, SLICE("s3express")) ||
           slice_equal(s->service, SLICE("s3-outposts")) ||
           slice_equal(s->service, SLICE("s3-object-lambda"));
}

static bool is_presigned(struct slice query)
{
    for (query = slice_after(query, 1); query.len;)
        if (query_item_named(slice_take_item(&query, '&'), SLICE("X-Amz-Signature")))
            return true;
    return false;
}

static bool is_scope_word(struct slice word)
{
    return word.len > 0 && word.len <= SIGV4_WORD_BYTES && is_alnum_or(word, "-_.");
}

static bool is_listed(struct slice word, const struct slice *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slice_equal(word, list[i]))
            return true;
    return count == 0;
}

/* Credential=ID/DATE/REGION/SERVICE/aws4_request, SignedHeaders=NAMES, Signature=HEX */
static void read_authorization(struct signing *s, struct slice parameters)
{
    while (parameters.len) {
        struct slice item = slice_trim(slice_take_item(&parameters, ','));
        if (slice_take_prefix(&item, SLICE("SignedHeaders=")))
            s->client_names = item;
        if (!slice_take_prefix(&item, SLICE("Credential=")))
            continue;
        /* Counted from the end, since a dummy id may hold a slash. */
        struct slice latest = {0};
        while (item.len) {
            s->region = s->service;
            s->service = latest;
            latest = slice_take_item(&item, '/');
        }
    }
}

static enum fault read_scope(struct signing *s, struct exchange *x, const struct sigv4_spec *spec)
{
    struct slice header = http_field_value(&x->request->fields, SLICE("Authorization"));
    struct slice scheme = slice_take_item(&header, ' ');
    if (slice_equal(scheme, SLICE(SIGV4_ALGORITHM))) {
        read_authorization(s, header);
    } else if (slice_starts(scheme, SLICE("AWS4-"))) {
        return refuse(x, "it uses the algorithm ", scheme, "sign with " SIGV4_ALGORITHM);
    } else if (spec->region_count == 1 && spec->service_count == 1) {
        s->region = spec->regions[0];
        s->service = spec->services[0];
    }
    if (!is_scope_word(s->region) || !is_scope_word(s->service))
        return refuse(x, "it names no region and service", SLICE(""),
                      "sign it with any dummy key, or give 'sigv4' one 'region' and one 'service'");
    if (!is_listed(s->region, spec->regions, spec->region_count))
        return refuse(x, "the rule does not list the region ", s->region,
                      "add it to 'region' under the rule's 'sigv4'");
    if (!is_listed(s->service, spec->services, spec->service_count))
        return refuse(x, "the rule does not list the service ", s->service,
                      "add it to 'service' under the rule's 'sigv4'");
    return FAULT_NONE;
}

static bool is_digest(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (hex_digit_value(text.at[i]) < 0)
            return false;
    return text.len == SIGV4_HEX_BYTES;
}

static enum fault read_payload_mode(struct signing *s, struct exchange *x)
{
    size_t count = http_field_count(&x->request->fields, PAYLOAD_HEADER);
    struct slice word = s->payload = http_field_value(&x->request->fields, PAYLOAD_HEADER);
    s->chunks.signer = &s->signer;
    s->chunks.has_trailer = slice_equal(word, SLICE(SIGNED_CHUNKS "-TRAILER"));
    if (count > 1)
        return refuse(x, "it repeats ", PAYLOAD_HEADER, "send that header once");
    if (count == 0)
        s->mode = PAYLOAD_HASHED;
    else if (s->chunks.has_trailer || slice_equal(word, SLICE(SIGNED_CHUNKS)))
        s->mode = PAYLOAD_CHUNKS;
    else if (is_digest(word) || slice_equal(word, SLICE("UNSIGNED-PAYLOAD")) ||
             slice_equal(word, SLICE("STREAMING-UNSIGNED-PAYLOAD-TRAILER")))
        s->mode = PAYLOAD_DECLARED;
    else
        return refuse(x, "it uses the payload mode ", word,
                      "send a SHA-256 digest, UNSIGNED-PAYLOAD, or chunks signed with HMAC");
    return FAULT_NONE;
}

/* What follows the bucket in a virtual-hosted name, from its dot on; empty for path style. */
static struct slice s3_suffix(struct slice host)
{
    struct slice suffix = {0};
    for (size_t i = 0; i < host.len; i++) {
        struct slice rest = slice_after(host, i);
        if (slice_starts(rest, SLICE(".s3.")) || slice_starts(rest, SLICE(".s3-")))
            suffix = rest;
    }
    return suffix;
}

/* The URL by which the client would read the object itself, in the style of its request. */
static bool locate_object(struct exchange *x, struct slice header, struct buf *path,
                          struct url *url)
{
    struct slice query;
    AUTO_BUF struct buf plain = {0};
    percent_decode(&plain, target_split(header, &query));
    struct slice name = buf_slice(&plain), suffix = s3_suffix(host_slice(&x->url.host));
    slice_take_prefix(&name, SLICE("/"));
    if (plain.failed || slice_starts(name, SLICE("arn:")))
        return false;
    *url = x->url;
    if (suffix.len) {
        struct slice bucket = slice_take_item(&name, '/');
        if (!host_parse(arena_printf(&x->arena, "%.*s%.*s", SLICE_ARG(bucket), SLICE_ARG(suffix)),
                        &url->host))
            return false;
    }
    buf_add_byte(path, '/');
    for (size_t i = 0; i < name.len; i++)
        (name.at[i] == '/' ? buf_add : percent_encode)(path, (struct slice){name.at + i, 1});
    return !path->failed && url_set_target(url, buf_slice(path));
}

/* A copy reads a second object with our keys, so the rules must allow reading that one too. */
static enum fault judge_copy_source(struct exchange *x)
{
    const struct slice name = SLICE("X-Amz-Copy-Source");
    size_t count = http_field_count(&x->request->fields, name);
    if (count == 0)
        return FAULT_NONE;
    struct slice source = http_field_value(&x->request->fields, name);
    AUTO_BUF struct buf path = {0};
    struct decision decision = {0};
    struct url url;
    struct policy_query read = {&url, SLICE("GET")};
    if (count == 1 && locate_object(x, source, &path, &url))
        tenant_decide(x->tenant, x->ruleset, &(struct access){ACCESS_REQUEST, .request = &read},
                      &decision);
    if (decision.verdict == VERDICT_ALLOW && decision.inject && decision.inject->inject->sigv4)
        return FAULT_NONE;
    return refuse(x, "no signing rule allows reading its copy source, ", source,
                  "allow GET of that object, on a rule with 'sigv4'");
}

enum fault signing_admit(struct signing *s, struct exchange *x, const struct sigv4_spec *spec)
{
    /* With a signature in a header too, it would carry someone else's past `foreign_keys`. */
    if (is_presigned(x->url.query) &&
        !http_field_find(&x->request->fields, SLICE("Authorization"))) {
        s->mode = PAYLOAD_PRESIGNED;
        return FAULT_NONE;
    }
    TRY(read_scope(s, x, spec));
    TRY(read_payload_mode(s, x));
    return judge_copy_source(x);
}

enum step signing_inspect(struct signing *s, struct exchange *x)
{
    if (s->mode != PAYLOAD_HASHED)
        return STEP_NEXT;
    if (!x->held_whole && x->request->body != BODY_NONE)
        return STEP_MORE;
    s->payload = (struct slice){s->digest, SIGV4_HEX_BYTES};
    if (sha256_hex(buf_slice(&x->held), s->digest))
        return STEP_NEXT;
    exchange_out_of_memory(x);
    return STEP_STOP;
}

static bool is_signed(const struct signing *s, struct slice name)
{
    /* Hops may change these. The rest of their kind never reach a head's fields. */
    static const char *const never[] = {"authorization",   "expect", "user-agent",     "trailer",
                                        "x-amzn-trace-id", "cookie", "accept-encoding"};
    for (size_t i = 0; i < COUNT_OF(never); i++)
        if (slice_equal_nocase(name, slice_of(never[i])))
            return false;
    for (struct slice names = s->client_names; names.len;)
        if (slice_equal_nocase(slice_take_item(&names, ';'), name))
            return true;
    return slice_starts_nocase(name, SLICE("x-amz-")) ||
           slice_equal_nocase(name, SLICE("Content-Type")) ||
           slice_equal_nocase(name, SLICE("Content-MD5"));
}

/* How AWS reads a raw '+' is not documented, so the query is sent as it is signed. */
static void encode_query(const struct injection *in)
{
    struct slice query, path = target_split(in->outgoing->target, &query);
    struct buf target = {.sensitive = true};
    if (query.len == 0)
        return;
    buf_add(&target, path);
    buf_add_byte(&target, '?');
    sigv4_encode_query(query, &target);
    credentials_set_target(in, &target);
}

static bool sign_head(struct signing *s, const struct injection *in, struct slice key_id,
                      struct buf *authorization)
{
    const struct http_head *head = in->outgoing;
    struct field *fields = ARENA_NEW(&in->x->arena, struct field, head->fields.count + 1);
    if (!fields)
        return false;
    struct sigv4_request request = {.method = head->method,
                                    .path_as_sent = signing_is_for_s3(s),
                                    .fields = fields,
                                    .payload = s->payload};
    request.path = target_split(head->target, &request.query);
    fields[request.field_count++] = (struct field){SLICE("host"), head->authority};
    for (size_t i = 0; i < head->fields.count; i++)
        if (is_signed(s, head->fields.at[i].name))
            fields[request.field_count++] = head->fields.at[i];
    return sigv4_sign(&s->signer, &request, key_id, authorization);
}

enum fault signing_write(struct signing *s, const struct injection *in)
{
    if (s->mode == PAYLOAD_PRESIGNED)
        return FAULT_NONE;
    size_t first = in->spec->sigv4->first_text;
    struct slice id = in->texts[first], key = in->texts[first + 1], token = in->texts[first + 2];
    if (!sigv4_begin(&s->signer, key, clock_wall_ms(), s->region, s->service))
        return exchange_out_of_memory(in->x);
    http_field_remove(&in->outgoing->fields, SLICE("X-Amz-Security-Token"));
    if (token.len)
        TRY(credentials_set_field(in, SLICE("X-Amz-Security-Token"), token));
    if (s->mode == PAYLOAD_HASHED && signing_is_for_s3(s))
        TRY(credentials_set_field(in, PAYLOAD_HEADER, s->payload));
    TRY(credentials_set_field(in, SLICE("X-Amz-Date"), slice_of(s->signer.time)));
    encode_query(in);

    AUTO_BUF struct buf authorization = {.sensitive = true};
    if (!sign_head(s, in, id, &authorization))
        return exchange_out_of_memory(in->x);
    for (size_t i = first; i < first + AWS_TEXTS; i++)
        credentials_note(in, i);
    return credentials_set_field(in, SLICE("Authorization"),
                                 credentials_keep(in->x, &authorization));
}

enum fault signing_data(struct signing *s, struct exchange *x, struct slice *bytes, bool last)
{
    const char *error =
        s->mode == PAYLOAD_CHUNKS ? chunk_signer_feed(&s->chunks, *bytes, last, bytes) : NULL;
    if (!error)
        return FAULT_NONE;
    exchange_refuse(x, FAULT_BODY_UNREADABLE, "the body cannot be signed: %s", error);
    return exchange_hint(x, "send smaller chunks, or UNSIGNED-PAYLOAD");
}

void signing_end(struct signing *s)
{
    chunk_signer_free(&s->chunks);
    explicit_bzero(&s->signer, sizeof s->signer);
}

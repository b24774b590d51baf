#include "proxy/filter/inject/inject.h"

#include "policy/policy.h"
#include "proxy/filter/inject/masking.h"
#include "proxy/filter/inject/signing.h"
#include "secrets/cache.h"

struct injector {
    struct exchange *x;
    const struct rule *rule; /* NULL once its policy has been replaced. */
    bool checked;
    struct secret_wait wait;
    const char *missing;
    struct secret_bundle *bundle;
    struct signing *signing; /* With `sigv4:`. */
    struct masking masking;
};

static void *on_open(struct exchange *x)
{
    if (!x->decision.inject)
        return NULL;
    struct injector *s = ARENA_NEW(&x->arena, struct injector, 1);
    if (!s)
        return NULL;
    s->x = x;
    s->rule = x->decision.inject;
    if (s->rule->inject->sigv4)
        s->signing = ARENA_NEW(&x->arena, struct signing, 1);
    return s;
}

static bool sends_only_aws_keys(const struct inject_spec *spec)
{
    for (size_t i = 0; i < spec->text_count; i++)
        for (size_t k = 0; spec->texts[i].place < INJECT_AWS_ID && k < spec->texts[i].part_count;
             k++)
            if (spec->texts[i].parts[k].is_secret)
                return false;
    return true;
}

enum fault inject_check_method(struct exchange *x)
{
    struct slice method = x->request->method;
    if (slice_equal_nocase(method, SLICE("TRACE")) || slice_equal_nocase(method, SLICE("TRACK"))) {
        exchange_refuse(x, FAULT_METHOD_REFUSED, "%.*s would echo the injected credentials",
                        SLICE_ARG(method));
        return exchange_hint(x, "use another method; no rule with 'inject' permits this one");
    }
    return FAULT_NONE;
}

static enum fault check_request(struct injector *s, struct exchange *x)
{
    const struct inject_spec *spec = s->rule->inject;
    TRY(inject_check_method(x));
    if (spec->refuses_foreign_keys)
        TRY(credentials_check_own(x, spec));
    if (s->signing) {
        TRY(signing_admit(s->signing, x, spec->sigv4));
        /* The client names the service, so this must not loosen the search for other secrets. */
        s->masking.stored_object =
            sends_only_aws_keys(spec) &&
            (signing_is_for_s3(s->signing) || s->signing->mode == PAYLOAD_PRESIGNED);
    }
    x->plain_response |= spec->scrubs && !s->masking.stored_object;
    return FAULT_NONE;
}

static struct secret_need need_of(const struct exchange *x)
{
    return (struct secret_need){x->decision.inject->inject, x->tenant->serial, x->tenant->id};
}

static void on_secrets(void *owner, struct secret_bundle *bundle, const char *missing)
{
    struct injector *s = owner;
    s->bundle = bundle;
    s->missing = missing;
    exchange_continue(s->x);
}

static enum step on_admit(void *state, struct exchange *x)
{
    struct injector *s = state;
    if (s->checked) {
        if (s->bundle)
            return STEP_NEXT;
        exchange_refuse(x, FAULT_SECRET, "the secret '%s' is out of reach", s->missing);
        exchange_hint(x, "try again shortly; the gateway's log has the cause");
        return STEP_STOP;
    }
    s->checked = true;
    if (check_request(s, x) != FAULT_NONE)
        return STEP_STOP;
    struct secret_need need = need_of(x);
    s->bundle = secret_cache_get(x->worker->secrets, &need);
    if (s->bundle)
        return STEP_NEXT;
    secret_cache_wait(x->worker->secrets, &s->wait, &need, on_secrets, s);
    return STEP_WAIT;
}

static enum step on_inspect(void *state, struct exchange *x)
{
    struct injector *s = state;
    return s->signing ? signing_inspect(s->signing, x) : STEP_NEXT;
}

static enum fault on_inject(void *state, struct exchange *x, struct http_head *outgoing,
                            const struct verified_peer *peer)
{
    struct injector *s = state;
    struct injection in = {x, s->rule->inject,
                           secret_bundle_reveal(s->bundle, peer, &x->url, s->rule->plaintext),
                           outgoing};
    if (!in.texts) {
        exchange_refuse(x, FAULT_SECRET, "a secret goes only to its own origin, over verified TLS");
        return exchange_hint(x, "use https://");
    }
    if (in.spec->swaps)
        TRY(credentials_swap(&in));
    TRY(credentials_write(&in));
    if (in.spec->scrubs)
        masking_begin(&s->masking, x, outgoing, secret_bundle_patterns(s->bundle));
    return s->signing ? signing_write(s->signing, &in) : FAULT_NONE;
}

static enum fault on_request_data(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    struct injector *s = state;
    return s->signing ? signing_data(s->signing, x, bytes, last) : FAULT_NONE;
}

/* An origin that merges trailers into the head must not find a second credential there. */
static enum fault on_request_trailers(void *state, struct exchange *x UNUSED,
                                      struct http_fields *trailers)
{
    const struct rule *rule = ((struct injector *)state)->rule;
    if (!rule) { /* Which names held credentials is no longer known. */
        trailers->count = 0;
        return FAULT_NONE;
    }
    const struct inject_spec *spec = rule->inject;
    http_field_remove(trailers, SLICE("Authorization"));
    for (size_t i = 0; i < spec->text_count; i++)
        if (spec->texts[i].place == INJECT_HEADER)
            http_field_remove(trailers, spec->texts[i].name);
    return FAULT_NONE;
}

static enum fault on_response_head(void *state, struct exchange *x, struct http_head *head)
{
    struct injector *s = state;
    return s->masking.patterns ? masking_head(&s->masking, x, head) : FAULT_NONE;
}

static enum fault on_response_data(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    struct injector *s = state;
    return s->masking.patterns ? masking_data(&s->masking, x, bytes, last) : FAULT_NONE;
}

static enum fault on_response_trailers(void *state, struct exchange *x, struct http_fields *fields)
{
    struct injector *s = state;
    return s->masking.patterns ? masking_fields(&s->masking, x, fields) : FAULT_NONE;
}

static void on_policy_replaced(void *state, struct exchange *x UNUSED)
{
    ((struct injector *)state)->rule = NULL;
}

static void on_close(void *state, struct exchange *x UNUSED)
{
    struct injector *s = state;
    secret_wait_cancel(&s->wait);
    masking_end(&s->masking);
    if (s->signing)
        signing_end(s->signing);
    secret_bundle_release(s->bundle);
}

void inject_scrub(struct exchange *x, struct slice text, struct buf *out)
{
    if (!x->decision.inject) {
        buf_add(out, text);
        return;
    }
    struct secret_need need = need_of(x);
    struct secret_bundle *bundle = secret_cache_get(x->worker->secrets, &need);
    if (bundle && scrub_text(secret_bundle_patterns(bundle), &x->arena, &text))
        buf_add(out, text);
    secret_bundle_release(bundle);
}

const struct filter inject_filter = {
    .open = on_open,
    .admit = on_admit,
    .inspect = on_inspect,
    .inject = on_inject,
    .request_data = on_request_data,
    .request_trailers = on_request_trailers,
    .response_head = on_response_head,
    .response_data = on_response_data,
    .response_trailers = on_response_trailers,
    .close = on_close,
    .policy_replaced = on_policy_replaced,
};

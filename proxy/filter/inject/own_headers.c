/* Adds a sandbox's own headers (tenant/own_headers.h), and keeps their values out of the response.
 * It comes before the policy's injection, which therefore overrides it. */
#include "policy/pattern/host.h"
#include "policy/policy.h"
#include "proxy/filter/inject/credentials.h"
#include "proxy/filter/inject/inject.h"
#include "proxy/filter/inject/masking.h"
#include "tenant/overlay.h"

/* Masking a shorter value, such as "true", would spoil responses and hide no secret. */
enum { SCRUBBED_LEAST_BYTES = 8 };

struct adder {
    struct field fields[OWN_HEADERS_MAX]; /* Copies, since the overlay may be replaced. */
    size_t count;
    const struct scrub_patterns *patterns;
    bool plaintext;
    struct masking masking;
};

static bool policy_sets(const struct exchange *x, struct slice name)
{
    const struct inject_spec *spec = x->decision.inject ? x->decision.inject->inject : NULL;
    if (!spec)
        return false;
    bool logs_in = spec->sigv4 || spec->bearer_prefix.len || spec->swaps;
    for (size_t i = 0; i < spec->text_count; i++) {
        logs_in |= spec->texts[i].place == INJECT_BASIC;
        if (spec->texts[i].place == INJECT_HEADER && slice_equal_nocase(spec->texts[i].name, name))
            return true;
    }
    return (logs_in && slice_equal_nocase(name, SLICE("Authorization"))) ||
           (spec->refuses_foreign_keys && slice_equal_nocase(name, SLICE("Cookie")));
}

static void *on_open(struct exchange *x)
{
    const struct own_headers *own = x->decision.overlay ? &x->decision.overlay->headers : NULL;
    struct adder *adder = NULL;
    for (size_t i = 0; own && i < own->count; i++) {
        const struct field *field = &own->at[i].field;
        if (!host_pattern_matches(own->at[i].host, &x->url.host) || policy_sets(x, field->name))
            continue;
        if (!adder && !(adder = ARENA_NEW(&x->arena, struct adder, 1)))
            return NULL;
        x->arena.sensitive = true;
        adder->fields[adder->count++] = (struct field){arena_copy(&x->arena, field->name),
                                                       arena_copy(&x->arena, field->value), true};
    }
    return adder;
}

static enum fault add_fields(const struct adder *adder, struct exchange *x, struct http_head *head)
{
    for (size_t i = 0; i < adder->count; i++)
        TRY(credentials_set_field(&(struct injection){x, .outgoing = head}, adder->fields[i].name,
                                  adder->fields[i].value));
    return FAULT_NONE;
}

/* The policy judged the request without these headers, and must give the same decision with them.
 */
static enum fault check_with_policy(const struct adder *adder, struct exchange *x)
{
    struct http_head *sent = x->request, changed = *sent;
    changed.fields = (struct http_fields){0};
    for (size_t i = 0; i < sent->fields.count; i++)
        if (!http_field_add(&changed.fields, &x->arena, sent->fields.at[i].name,
                            sent->fields.at[i].value))
            return exchange_out_of_memory(x);
    TRY(add_fields(adder, x, &changed));
    struct decision before, after;
    judge(x->ruleset,
          &(struct policy_query){&x->url, sent->method, sent->fields.at, sent->fields.count},
          &before);
    judge(x->ruleset,
          &(struct policy_query){&x->url, sent->method, changed.fields.at, changed.fields.count},
          &after);
    if (before.verdict != after.verdict || before.rule != after.rule)
        return exchange_refuse(x, FAULT_DENIED,
                               "the headers in the sandbox's network rules would change which of "
                               "the policy's rules applies");
    if (!x->decision.inject || !x->decision.inject->inject->refuses_foreign_keys)
        return FAULT_NONE;
    x->request = &changed;
    enum fault fault = credentials_check_own(x, x->decision.inject->inject);
    x->request = sent;
    return fault;
}

static const struct scrub_patterns *compile_patterns(const struct adder *adder, struct arena *arena)
{
    struct slice *texts = ARENA_NEW(arena, struct slice, adder->count);
    for (size_t i = 0; texts && i < adder->count; i++) {
        /* Of "Bearer TOKEN", the token may come back alone. */
        struct slice value = adder->fields[i].value, rest = value, scheme;
        if (slice_take_until(&rest, ' ', &scheme) && rest.len >= SCRUBBED_LEAST_BYTES &&
            scheme.len < SCRUBBED_LEAST_BYTES)
            value = rest;
        texts[i] = value.len >= SCRUBBED_LEAST_BYTES ? value : SLICE("");
    }
    return texts ? scrub_compile(arena, texts, adder->count) : NULL;
}

static enum step on_admit(void *state, struct exchange *x)
{
    struct adder *adder = state;
    if (inject_check_method(x) != FAULT_NONE || check_with_policy(adder, x) != FAULT_NONE)
        return STEP_STOP;
    adder->plaintext = x->decision.rule && x->decision.rule->plaintext;
    adder->patterns = compile_patterns(adder, &x->arena);
    x->plain_response = true;
    if (adder->patterns)
        return STEP_NEXT;
    exchange_out_of_memory(x);
    return STEP_STOP;
}

static enum fault on_inject(void *state, struct exchange *x, struct http_head *outgoing,
                            const struct verified_peer *peer)
{
    struct adder *adder = state;
    if (!verified_peer_is_tls(peer) && !adder->plaintext) {
        exchange_refuse(x, FAULT_SECRET, "the sandbox's own headers go only over verified TLS");
        return exchange_hint(x, "use https://");
    }
    TRY(add_fields(adder, x, outgoing));
    exchange_note_secret(x, "network.rules");
    masking_begin(&adder->masking, x, outgoing, adder->patterns);
    return FAULT_NONE;
}

static enum fault on_response_head(void *state, struct exchange *x, struct http_head *head)
{
    return masking_head(&((struct adder *)state)->masking, x, head);
}

static enum fault on_response_data(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    return masking_data(&((struct adder *)state)->masking, x, bytes, last);
}

static enum fault on_response_trailers(void *state, struct exchange *x, struct http_fields *fields)
{
    return masking_fields(&((struct adder *)state)->masking, x, fields);
}

static void on_close(void *state, UNUSED struct exchange *x)
{
    masking_end(&((struct adder *)state)->masking);
}

const struct filter own_headers_filter = {
    .open = on_open,
    .admit = on_admit,
    .inject = on_inject,
    .response_head = on_response_head,
    .response_data = on_response_data,
    .response_trailers = on_response_trailers,
    .close = on_close,
    .policy_replaced = filter_keeps_no_policy,
};

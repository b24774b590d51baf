#include "secrets/backends/call.h"

#include "base/charset.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "secrets/network.h"
#include "upstream/client.h"

#include <time.h>

enum { QUOTED_CODE_BYTES = 48, LONGEST_LIFETIME_S = 10 * 365 * 24 * 60 * 60 };

struct call_state {
    struct call call;
    struct client_call *under_way;
};

void call_add_field(struct call *call, const char *name, struct slice value)
{
    INVARIANT(call->field_count < CALL_MAX_FIELDS);
    if (value.len)
        call->fields[call->field_count++] = (struct field){slice_of(name), value, true};
}

const struct call *call_last(const struct job *job)
{
    return &((const struct call_state *)job->state)->call;
}

static void cancel_call(struct job *job)
{
    client_cancel(((struct call_state *)job->state)->under_way);
}

static void on_response(void *owner, const struct client_response *response)
{
    struct job *job = owner;
    const struct call *call = call_last(job);
    job->cancel = NULL;
    if (response->fault != FAULT_NONE) {
        job_fail(job, JOB_UNAVAILABLE, "%s is out of reach: %s", call->service, response->reason);
        return;
    }
    struct answer answer = {response->status, response->body, NULL, &response->fields};
    if (answer.status / 100 != 3)
        job->redirects = 0;
    job->retry_after_ms = client_retry_after_ms(response, RETRY_AFTER_LONGEST_MS);
    if (answer.body.len)
        answer.json = json_loadb(answer.body.at, answer.body.len, 0, NULL);
    call->on_answer(job, &answer);
    json_decref(answer.json);
}

void call_send(struct job *job, const struct call *call)
{
    struct call_state *state = ARENA_NEW(&job->arena, struct call_state, 1);
    if (!state || job->arena.failed) {
        job_fail(job, JOB_UNAVAILABLE, "out of memory");
        return;
    }
    if (!call->to_metadata && !secret_endpoint_safe(call->url)) {
        job_fail(job, JOB_FAILED, "the address of %s must be https://, or http:// on loopback",
                 call->service);
        return;
    }
    struct problem problem;
    struct upstream *upstream = network_upstream(job->network, &problem);
    if (!upstream) {
        job_fail(job, JOB_FAILED, "%s", problem.text);
        return;
    }
    struct call sent = state->call = *call;
    job->state = state;
    call_add_field(&sent, "User-Agent", SLICE("yett"));
    struct client_request request = {slice_of(sent.method), sent.url,  sent.fields,
                                     sent.field_count,      sent.body, job->timeout_ms};
    state->under_way = client_send(upstream, &request, on_response, job);
    if (state->under_way)
        job->cancel = cancel_call;
    else
        job_fail(job, JOB_UNAVAILABLE, "out of memory");
}

bool call_redirect(struct job *job, const struct answer *answer)
{
    struct call call = *call_last(job);
    struct slice location = http_field_value(answer->fields, SLICE("Location"));
    bool downgrade = slice_starts_nocase(call.url, SLICE("https:")) &&
                     !slice_starts_nocase(location, SLICE("https:"));
    if (downgrade || job->redirects++ >= CALL_MAX_REDIRECTS)
        return false;
    call.url = arena_copy(&job->arena, location);
    call_send(job, &call);
    return true;
}

bool answer_ok(const struct answer *answer)
{
    return answer->status / 100 == 2;
}

static bool is_short_word(struct slice text)
{
    return text.len > 0 && text.len <= QUOTED_CODE_BYTES && is_alnum_or(text, "_");
}

void call_fail_as(struct job *job, enum job_outcome outcome, const struct answer *answer,
                  struct slice code, const char *advice)
{
    if (answer->status == 429 || answer->status >= 500)
        outcome = JOB_UNAVAILABLE;
    if (!is_short_word(code))
        code.len = 0;
    if (outcome == JOB_UNAVAILABLE)
        advice = !job->retry_after_ms ? NULL
                                      : arena_printf(&job->arena, "it asks for a wait of %lld s",
                                                     (long long)(job->retry_after_ms + 999) / 1000)
                                            .at;
    bool advised = advice != NULL;
    job_fail(job, outcome, "%s answered %u%s%.*s%s%s", call_last(job)->service, answer->status,
             code.len ? " " : "", SLICE_ARG(code), advised ? "; " : "", advised ? advice : "");
}

void call_fail(struct job *job, const struct answer *answer, struct slice code, const char *advice)
{
    call_fail_as(job, JOB_FAILED, answer, code, advice);
}

void call_fail_lacking(struct job *job, const char *member)
{
    job_fail(job, JOB_FAILED, "the answer of %s has no usable %s; check its address",
             call_last(job)->service, member);
}

struct slice member_text(const json_t *object, const char *member)
{
    const json_t *text = json_object_get(object, member);
    return (struct slice){json_string_value(text), json_string_length(text)};
}

int64_t json_seconds(const json_t *object, const char *member)
{
    uint64_t written;
    double seconds = json_number_value(json_object_get(object, member));
    if (slice_to_u64(member_text(object, member), &written))
        seconds = (double)written;
    return seconds > 0 ? (int64_t)(LESSER(seconds, LONGEST_LIFETIME_S) * 1000) : 0;
}

bool time_until(struct slice date, int64_t *ms)
{
    int64_t wall_ms;
    if (!rfc3339_parse(date, &wall_ms))
        return false;
    *ms = wall_ms - clock_wall_ms();
    return true;
}

void form_add(struct buf *form, const char *name, struct slice value)
{
    if (value.len == 0)
        return;
    buf_add_text(form, form->len ? "&" : "");
    percent_encode(form, slice_of(name));
    buf_add_byte(form, '=');
    percent_encode(form, value);
}

static void object_open(struct buf *object, const char *name)
{
    bool first = object->len == 0;
    if (!first)
        buf_truncate(object, object->len - 1);
    buf_add_byte(object, first ? '{' : ',');
    json_quote(object, slice_of(name));
    buf_add_byte(object, ':');
}

void object_add(struct buf *object, const char *name, struct slice value)
{
    if (value.len == 0)
        return;
    object_open(object, name);
    json_quote(object, value);
    buf_add_byte(object, '}');
}

void object_add_raw(struct buf *object, const char *name, struct slice json)
{
    if (json.len == 0)
        return;
    object_open(object, name);
    buf_add(object, json);
    buf_add_byte(object, '}');
}

void form_add_pairs(struct buf *form, struct secret_pairs pairs)
{
    for (size_t i = 0; i < pairs.count; i++)
        form_add(form, pairs.at[i].name, slice_of(pairs.at[i].value));
}

void object_add_pairs(struct buf *object, struct secret_pairs pairs)
{
    for (size_t i = 0; i < pairs.count; i++)
        object_add(object, pairs.at[i].name, slice_of(pairs.at[i].value));
}

struct slice job_bearer(struct job *job, struct slice token)
{
    struct buf text = {.sensitive = true};
    buf_add(&text, SLICE("Bearer "));
    buf_add(&text, token);
    return job_keep(job, &text);
}

struct slice job_url(struct job *job, const char *base, struct slice path)
{
    struct buf url = {0};
    buf_add_text(&url, base);
    do {
        buf_add_byte(&url, '/');
        percent_encode(&url, slice_take_item(&path, '/'));
    } while (path.len);
    return job_keep(job, &url);
}

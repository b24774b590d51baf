/* OAuth 2 client credentials (RFC 6749 section 4.4), and revocation (RFC 7009). */
#include "secrets/backends/oauth2.h"

#include "base/encoding.h"

enum { UNSTATED_LIFETIME_MS = 15 * 60 * 1000 };

struct call oauth2_call(struct job *job, const char *service, struct slice url, struct buf *form)
{
    struct call call = {service, "POST", url, job_keep(job, form), .on_answer = oauth2_take_token};
    call_add_field(&call, "Content-Type", SLICE(FORM_TYPE));
    call_add_field(&call, "Accept", SLICE(JSON_TYPE));
    return call;
}

/* A few servers answer with a form. */
static json_t *read_form(struct slice form)
{
    json_t *object = json_object();
    for (form = slice_trim(form); form.len;) {
        struct slice value = slice_take_item(&form, '&'), name = slice_take_item(&value, '=');
        AUTO_BUF struct buf plain = {.sensitive = true};
        percent_decode(&plain, value);
        if (name.len && !json_object_getn(object, name.at, name.len))
            json_object_setn_new(object, name.at, name.len, json_string(buf_text(&plain)));
    }
    return object;
}

void oauth2_take_token(struct job *job, const struct answer *answer)
{
    json_t *form = answer->json ? NULL : read_form(answer->body);
    const json_t *json = answer->json ? answer->json : form;
    struct slice token = member_text(json, "access_token"), error = member_text(json, "error");
    if (!answer_ok(answer) || error.len) {
        call_fail(job, answer, error, "check the client's login, and the scope");
    } else if (token.len == 0) {
        call_fail_lacking(job, "access_token");
    } else {
        int64_t lifetime_ms = json_seconds(json, "expires_in");
        value_set_text(job->value, token);
        value_add_field(job->value, SLICE("access_token"), token);
        job->value->revocable = job->source->kind == SECRET_OAUTH2 && job->source->second_url;
        if (!lifetime_ms)
            lifetime_ms = job->source->ttl_ms ? job->source->ttl_ms : UNSTATED_LIFETIME_MS;
        job_succeed_lasting(job, lifetime_ms);
    }
    json_decref(form);
}

/* RFC 6749 section 2.3.1: id and secret are each form-encoded before they are joined. */
struct slice oauth2_basic(struct job *job, struct slice id, struct slice secret)
{
    struct buf login = {.sensitive = true}, header = {.sensitive = true};
    percent_encode(&login, id);
    buf_add_byte(&login, ':');
    percent_encode(&login, secret);
    buf_add(&header, SLICE("Basic "));
    base64_encode(&header, job_keep(job, &login));
    return job_keep(job, &header);
}

static struct call call_as_client(struct job *job, const char *url, struct buf *form)
{
    if (job->source->login_in_body) {
        form_add(form, "client_id", job_input(job, 0));
        form_add(form, "client_secret", job_input(job, 1));
    }
    struct call call = oauth2_call(job, "the OAuth server", slice_of(url), form);
    if (!job->source->login_in_body)
        call_add_field(&call, "Authorization",
                       oauth2_basic(job, job_input(job, 0), job_input(job, 1)));
    return call;
}

void oauth2_mint(struct job *job)
{
    struct buf form = {.sensitive = true};
    form_add(&form, "grant_type", SLICE("client_credentials"));
    form_add_pairs(&form, job->source->parameters);
    struct call call = call_as_client(job, job->source->endpoint, &form);
    call_send(job, &call);
}

static void on_revoked(struct job *job, const struct answer *answer)
{
    if (answer_ok(answer))
        job_succeed(job);
    else
        call_fail(job, answer, member_text(answer->json, "error"), "check 'revoke_url'");
}

void oauth2_revoke(struct job *job)
{
    struct buf form = {.sensitive = true};
    form_add(&form, "token", job->previous->text);
    form_add(&form, "token_type_hint", SLICE("access_token"));
    struct call call = call_as_client(job, job->source->second_url, &form);
    call.on_answer = on_revoked;
    call_send(job, &call);
}

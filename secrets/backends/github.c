/* Installation tokens of a GitHub App, narrowed to repositories and permissions. */
#include "secrets/backends/call.h"
#include "secrets/backends/jwt.h"

#include "base/encoding.h"

/* GitHub allows ten minutes, by its own clock. */
enum { JWT_BACKDATED_S = 60, JWT_AHEAD_S = 9 * 60 };

static struct call github_call(struct job *job, const char *method, struct slice path,
                               struct slice authorization, answer_handler *on_answer)
{
    struct call call = {"GitHub", method, job_url(job, job->source->endpoint, path),
                        .on_answer = on_answer};
    call_add_field(&call, "Authorization", authorization);
    call_add_field(&call, "Accept", SLICE("application/vnd.github+json"));
    call_add_field(&call, "X-GitHub-Api-Version", SLICE("2022-11-28"));
    return call;
}

static void github_fail(struct job *job, const struct answer *answer)
{
    const char *advice = "check that the app is installed there, with those repositories and "
                         "permissions";
    call_fail(job, answer, SLICE(""),
              answer->status == 401 ? "check 'app_id', the private key and the clock" : advice);
}

static void on_token(struct job *job, const struct answer *answer)
{
    struct slice token = json_text(answer->json, "token");
    int64_t lifetime_ms;
    if (!answer_ok(answer)) {
        github_fail(job, answer);
    } else if (token.len == 0 || !time_until(json_text(answer->json, "expires_at"), &lifetime_ms)) {
        call_fail_lacking(job, "token");
    } else {
        value_set_text(job->value, token);
        value_add_field(job->value, SLICE("token"), token);
        job->value->revocable = true;
        job_succeed_lasting(job, lifetime_ms);
    }
}

static struct slice write_narrowing(struct job *job)
{
    const struct secret_source *source = job->source;
    struct buf names = {0}, permissions = {0}, object = {0};
    for (size_t i = 0; i < source->word_count; i++) {
        struct slice name = source->words[i], owner;
        while (slice_take_until(&name, '/', &owner))
            continue;
        buf_add_byte(&names, i ? ',' : '[');
        json_quote(&names, name);
    }
    buf_add_text(&names, source->word_count ? "]" : "");
    object_add_pairs(&permissions, source->parameters);
    object_add_raw(&object, "repositories", job_keep(job, &names));
    object_add_raw(&object, "permissions", job_keep(job, &permissions));
    return object.len || object.failed ? job_keep(job, &object) : SLICE("{}");
}

static void mint(struct job *job, struct slice installation, struct slice authorization)
{
    struct slice path = arena_printf(&job->arena, "%.*s/access_tokens", SLICE_ARG(installation));
    struct call call = github_call(job, "POST", path, authorization, on_token);
    call.body = write_narrowing(job);
    call_add_field(&call, "Content-Type", SLICE(JSON_TYPE));
    call_send(job, &call);
}

static void on_installation(struct job *job, const struct answer *answer)
{
    long long id = json_integer_value(json_object_get(answer->json, "id"));
    if (!answer_ok(answer))
        github_fail(job, answer);
    else if (id <= 0)
        call_fail_lacking(job, "installation id");
    else
        mint(job, arena_printf(&job->arena, "app/installations/%lld", id),
             call_last(job)->fields[0].value);
}

void github_mint(struct job *job)
{
    struct slice subject = slice_of(job->source->subject), jwt;
    struct buf claims = {0};
    object_add(&claims, "iss", job_input(job, 0));
    jwt_add_times(&claims, -JWT_BACKDATED_S, JWT_AHEAD_S);
    if (!jwt_sign(job, job_input(job, 1), SLICE(""), &claims, &jwt))
        return;
    if (slice_starts(subject, SLICE("app/"))) {
        mint(job, subject, job_bearer(job, jwt));
        return;
    }
    struct call call = github_call(job, "GET", subject, job_bearer(job, jwt), on_installation);
    call_send(job, &call);
}

/* 401 means that the token is gone already. */
static void on_revoked(struct job *job, const struct answer *answer)
{
    if (answer_ok(answer) || answer->status == 401)
        job_succeed(job);
    else
        call_fail(job, answer, SLICE(""), NULL);
}

void github_revoke(struct job *job)
{
    struct call call = github_call(job, "DELETE", SLICE("installation/token"),
                                   job_bearer(job, job->previous->text), on_revoked);
    call_send(job, &call);
}

/* Installation tokens of a GitHub App, narrowed to repositories and permissions. */
#include "secrets/backends/call.h"
#include "secrets/backends/jwt.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/url.h"

/* GitHub allows ten minutes, by its own clock. */
enum { JWT_BACKDATED_S = 60, JWT_AHEAD_S = 9 * 60 };
enum { SECONDARY_LIMIT_MS = 60 * 1000 }; /* The wait that GitHub asks for if it names none. */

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

/* A repository that was renamed or moved has a new address. The login stays on the same origin. */
static bool follow_redirect(struct job *job, const struct answer *answer)
{
    struct url from, to;
    unsigned status = answer->status;
    return (status == 301 || status == 302 || status == 307 || status == 308) &&
           url_parse(call_last(job)->url, &from) &&
           url_parse(http_field_value(answer->fields, SLICE("Location")), &to) &&
           from.scheme == to.scheme && from.port == to.port &&
           slice_equal(host_slice(&from.host), host_slice(&to.host)) && call_redirect(job, answer);
}

/* How long a rate limit lasts, or 0 if the answer is about something else. */
static int64_t rate_limit_ms(const struct job *job, const struct answer *answer)
{
    const struct http_fields *fields = answer->fields;
    struct slice message = member_text(answer->json, "message");
    uint64_t reset_s;
    if (answer->status != 403 && answer->status != 429)
        return 0;
    if (http_field_find(fields, SLICE("Retry-After")))
        return GREATER(job->retry_after_ms, 1);
    if (slice_equal(http_field_value(fields, SLICE("X-RateLimit-Remaining")), SLICE("0")) &&
        slice_to_u64(http_field_value(fields, SLICE("X-RateLimit-Reset")), &reset_s)) {
        int64_t ms = (int64_t)LESSER(reset_s, UINT32_MAX) * 1000 - clock_wall_ms();
        return LESSER(GREATER(ms, 1000), RETRY_AFTER_LONGEST_MS);
    }
    bool limited = answer->status == 429 || slice_find(message, SLICE("rate limit")) < message.len;
    return limited ? SECONDARY_LIMIT_MS : 0;
}

static const char *advice_for(unsigned status)
{
    if (status / 100 == 3)
        return "it redirects to another host, or too often; check 'endpoint'";
    if (status == 401)
        return "check 'app_id', the private key and the clock";
    return "check that the app is installed there, with those permissions, and those repositories "
           "under their present names";
}

/* Follows a redirect, or ends the job. */
static void handle_failure(struct job *job, const struct answer *answer)
{
    int64_t limit_ms = rate_limit_ms(job, answer);
    if (limit_ms) {
        job->retry_after_ms = limit_ms;
        job_fail(job, JOB_UNAVAILABLE,
                 "GitHub answered %u; its rate limit is reached, for %lld s more", answer->status,
                 (long long)(limit_ms + 999) / 1000);
    } else if (!follow_redirect(job, answer)) {
        call_fail(job, answer, SLICE(""), advice_for(answer->status));
    }
}

static void on_token(struct job *job, const struct answer *answer)
{
    struct slice token = member_text(answer->json, "token");
    int64_t lifetime_ms;
    if (!answer_ok(answer)) {
        handle_failure(job, answer);
    } else if (token.len == 0 ||
               !time_until(member_text(answer->json, "expires_at"), &lifetime_ms)) {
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
        handle_failure(job, answer);
    else if (id <= 0)
        call_fail_lacking(job, "installation id");
    else
        mint(job, arena_printf(&job->arena, "app/installations/%lld", id),
             call_last(job)->fields[0].value);
}

/* An owner that is no organization may be a person. */
static void on_organization(struct job *job, const struct answer *answer)
{
    if (answer->status != 404) {
        on_installation(job, answer);
        return;
    }
    struct slice rest = slice_after(slice_of(job->source->subject), SLICE("orgs/").len);
    struct slice path = arena_printf(&job->arena, "users/%.*s", SLICE_ARG(rest));
    struct call call =
        github_call(job, "GET", path, call_last(job)->fields[0].value, on_installation);
    call_send(job, &call);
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
    struct call call =
        github_call(job, "GET", subject, job_bearer(job, jwt),
                    slice_starts(subject, SLICE("orgs/")) ? on_organization : on_installation);
    call_send(job, &call);
}

/* 401 means that the token is gone already. */
static void on_revoked(struct job *job, const struct answer *answer)
{
    if (answer_ok(answer) || answer->status == 401)
        job_succeed(job);
    else
        handle_failure(job, answer);
}

void github_revoke(struct job *job)
{
    struct call call = github_call(job, "DELETE", SLICE("installation/token"),
                                   job_bearer(job, job->previous->text), on_revoked);
    call_send(job, &call);
}

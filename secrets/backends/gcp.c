/* Google Cloud: Secret Manager, and the gateway's own access token. */
#include "secrets/backends/jwt.h"
#include "secrets/backends/oauth2.h"

#include "base/encoding.h"

#define SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define EXCHANGE_URL "https://sts.googleapis.com/v1/token"

enum { ASSERTION_SECONDS = 3600 };

static void log_in_with_key(struct job *job, const json_t *key)
{
    struct slice url = slice_of(job->source->endpoint), assertion;
    if (url.len == 0)
        url = arena_copy(&job->arena, json_text(key, "token_uri"));
    struct buf claims = {0}, form = {.sensitive = true};
    object_add(&claims, "iss", json_text(key, "client_email"));
    object_add(&claims, "scope", SLICE(SCOPE));
    object_add(&claims, "aud", SLICE(TOKEN_URL));
    jwt_add_times(&claims, 0, ASSERTION_SECONDS);
    if (!jwt_sign(job, json_text(key, "private_key"), json_text(key, "private_key_id"), &claims,
                  &assertion))
        return;
    form_add(&form, "grant_type", SLICE("urn:ietf:params:oauth:grant-type:jwt-bearer"));
    form_add(&form, "assertion", assertion);
    struct call call =
        oauth2_call(job, "Google's token service", url.len ? url : SLICE(TOKEN_URL), &form);
    call_send(job, &call);
}

void gcp_key_login(struct job *job)
{
    struct slice text = job_input(job, 0);
    const char *path = getenv("GOOGLE_APPLICATION_CREDENTIALS");
    if (text.len == 0 && !path) {
        job_fail(job, JOB_FAILED,
                 "the gateway has no Google identity; export GOOGLE_APPLICATION_CREDENTIALS, or "
                 "set 'credentials', 'web_identity' or 'instance_role' here");
        return;
    }
    if (text.len == 0 && !job_read_file(job, path, &text))
        return;
    json_t *key = json_loadb(text.at, text.len, 0, NULL);
    if (json_text(key, "client_email").len && json_text(key, "private_key").len)
        log_in_with_key(job, key);
    else
        job_fail(job, JOB_FAILED,
                 "expected a service account's key: JSON with client_email and private_key");
    json_decref(key);
}

static struct slice error_status(const struct answer *answer)
{
    return json_text(json_object_get(answer->json, "error"), "status");
}

static void on_impersonation(struct job *job, const struct answer *answer)
{
    int64_t lifetime_ms;
    value_set_text(job->value, json_text(answer->json, "accessToken"));
    if (!answer_ok(answer))
        call_fail(job, answer, error_status(answer), "check who may act as that account");
    else if (!job->value->text.len ||
             !time_until(json_text(answer->json, "expireTime"), &lifetime_ms))
        call_fail_lacking(job, "accessToken");
    else
        job_succeed_lasting(job, lifetime_ms);
}

static void on_exchange(struct job *job, const struct answer *answer)
{
    struct slice token = json_text(answer->json, "access_token");
    if (!job->source->second_url || !answer_ok(answer) || token.len == 0) {
        oauth2_take_token(job, answer);
        return;
    }
    struct call call = {"Google's IAM service", "POST", slice_of(job->source->second_url),
                        SLICE("{\"scope\":[\"" SCOPE "\"]}"), .on_answer = on_impersonation};
    call_add_field(&call, "Content-Type", SLICE(JSON_TYPE));
    call_add_field(&call, "Authorization", job_bearer(job, token));
    call_send(job, &call);
}

/* Workload identity federation: a token exchange (RFC 8693). */
void gcp_web_identity_login(struct job *job)
{
    const char *url = job->source->endpoint ? job->source->endpoint : EXCHANGE_URL;
    struct buf form = {.sensitive = true};
    form_add(&form, "grant_type", SLICE("urn:ietf:params:oauth:grant-type:token-exchange"));
    form_add(&form, "audience", slice_of(job->source->subject));
    form_add(&form, "scope", SLICE(SCOPE));
    form_add(&form, "requested_token_type", SLICE("urn:ietf:params:oauth:token-type:access_token"));
    form_add(&form, "subject_token_type", SLICE("urn:ietf:params:oauth:token-type:jwt"));
    form_add(&form, "subject_token", job_input(job, 0));
    struct call call = oauth2_call(job, "Google's token service", slice_of(url), &form);
    call.on_answer = on_exchange;
    call_send(job, &call);
}

void gcp_instance_login(struct job *job)
{
    struct slice path = SLICE("computeMetadata/v1/instance/service-accounts/default/token");
    struct call call = {"the metadata server", "GET", job_url(job, job->source->endpoint, path),
                        .to_metadata = true, .on_answer = oauth2_take_token};
    call_add_field(&call, "Metadata-Flavor", SLICE("Google"));
    call_send(job, &call);
}

static uint32_t crc32c(struct slice bytes)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes.len; i++) {
        crc ^= (uint8_t)bytes.at[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    return ~crc;
}

static void on_secret(struct job *job, const struct answer *answer)
{
    const json_t *payload = json_object_get(answer->json, "payload");
    AUTO_BUF struct buf bytes = {.sensitive = true};
    uint64_t stated;
    if (!answer_ok(answer)) {
        call_fail_as(job, answer->status == 401 ? JOB_LOGIN_REFUSED : JOB_FAILED, answer,
                     error_status(answer), "check the name, and the gateway's permissions");
    } else if (!payload || !base64_decode(&bytes, json_text(payload, "data"))) {
        call_fail_lacking(job, "payload");
    } else if (slice_to_u64(json_text(payload, "dataCrc32c"), &stated) &&
               stated != crc32c(buf_slice(&bytes))) {
        job_fail(job, JOB_UNAVAILABLE, "it does not match its checksum");
    } else {
        value_set_text(job->value, buf_slice(&bytes));
        job_succeed_static(job, REMOTE_REFRESH_MS);
    }
}

static struct slice api_url(struct job *job)
{
    const struct slice marker = SLICE("/locations/");
    struct slice name = slice_of(job->source->subject);
    struct slice rest = slice_after(name, slice_find(name, marker) + marker.len);
    struct slice location = slice_take_item(&rest, '/');
    if (job->source->endpoint)
        return arena_printf(&job->arena, "%s/v1", job->source->endpoint);
    if (location.len == 0)
        return SLICE("https://secretmanager.googleapis.com/v1");
    return arena_printf(&job->arena, "https://secretmanager.%.*s.rep.googleapis.com/v1",
                        SLICE_ARG(location));
}

void gcp_secret_fetch(struct job *job)
{
    struct slice url = job_url(job, api_url(job).at, slice_of(job->source->subject));
    struct call call = {"Secret Manager", "GET",
                        arena_printf(&job->arena, "%.*s:access", SLICE_ARG(url)),
                        .on_answer = on_secret};
    call_add_field(&call, "Authorization", job_bearer(job, job_input(job, 0)));
    call_send(job, &call);
}

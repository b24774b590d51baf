/* The gateway's own Google access token: from a credentials file of any usual type, from a web
 * identity, or from the metadata server. */
#include "secrets/backends/gcp.h"
#include "secrets/backends/jwt.h"
#include "secrets/backends/oauth2.h"

#include "base/encoding.h"

#include <unistd.h>

#define SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define EXCHANGE_URL "https://sts.googleapis.com/v1/token"
#define DEFAULT_FILE "application_default_credentials.json"

enum { ASSERTION_SECONDS = 3600, MAX_SOURCE_HEADERS = CALL_MAX_FIELDS - 1 };

/* The job's context. Any slice may be empty. */
struct login {
    struct slice token_url, client_id, client_secret;
    struct slice audience, subject_token_type, user_project; /* Of a token exchange. */
    struct slice token_member; /* Where the subject token is, if its source is JSON. */
    struct slice impersonation_url, delegates;
};

static struct login *login_new(struct job *job)
{
    job->context = ARENA_NEW(&job->arena, struct login, 1);
    if (!job->context)
        job_fail(job, JOB_UNAVAILABLE, "out of memory");
    return job->context;
}

static struct slice keep_text(struct job *job, const json_t *object, const char *member)
{
    return arena_copy(&job->arena, member_text(object, member));
}

static void on_impersonation(struct job *job, const struct answer *answer)
{
    int64_t lifetime_ms;
    value_set_text(job->value, member_text(answer->json, "accessToken"));
    if (!answer_ok(answer))
        call_fail(job, answer, gcp_error_status(answer), "check who may act as that account");
    else if (!job->value->text.len ||
             !time_until(member_text(answer->json, "expireTime"), &lifetime_ms))
        call_fail_lacking(job, "accessToken");
    else
        job_succeed_lasting(job, lifetime_ms);
}

static void on_token(struct job *job, const struct answer *answer)
{
    const struct login *login = job->context;
    struct slice token = member_text(answer->json, "access_token");
    if (!login->impersonation_url.len || !answer_ok(answer) || token.len == 0) {
        oauth2_take_token(job, answer);
        return;
    }
    struct buf object = {0};
    object_add_raw(&object, "scope", SLICE("[\"" SCOPE "\"]"));
    object_add_raw(&object, "delegates", login->delegates);
    struct call call = {"Google's IAM service", "POST", login->impersonation_url,
                        job_keep(job, &object), .on_answer = on_impersonation};
    call_add_field(&call, "Content-Type", SLICE(JSON_TYPE));
    call_add_field(&call, "Authorization", job_bearer(job, token));
    call_send(job, &call);
}

/* The policy's `token_url` overrides the file's, which overrides the usual one. */
static void ask_for_token(struct job *job, const char *usual_url, struct buf *form)
{
    const struct login *login = job->context;
    struct slice url = job->source->endpoint ? slice_of(job->source->endpoint) : login->token_url;
    struct call call =
        oauth2_call(job, "Google's token service", url.len ? url : slice_of(usual_url), form);
    call.on_answer = on_token;
    if (login->client_id.len)
        call_add_field(&call, "Authorization",
                       oauth2_basic(job, login->client_id, login->client_secret));
    call_send(job, &call);
}

static void log_in_with_key(struct job *job, const json_t *key)
{
    struct slice assertion;
    struct buf claims = {0}, form = {.sensitive = true};
    object_add(&claims, "iss", member_text(key, "client_email"));
    object_add(&claims, "scope", SLICE(SCOPE));
    object_add(&claims, "aud", SLICE(TOKEN_URL));
    jwt_add_times(&claims, 0, ASSERTION_SECONDS);
    if (!jwt_sign(job, member_text(key, "private_key"), member_text(key, "private_key_id"), &claims,
                  &assertion))
        return;
    form_add(&form, "grant_type", SLICE("urn:ietf:params:oauth:grant-type:jwt-bearer"));
    form_add(&form, "assertion", assertion);
    ask_for_token(job, TOKEN_URL, &form);
}

static void log_in_as_user(struct job *job, const json_t *file)
{
    const struct login *login = job->context;
    struct buf form = {.sensitive = true};
    form_add(&form, "grant_type", SLICE("refresh_token"));
    form_add(&form, "refresh_token", member_text(file, "refresh_token"));
    if (!login->client_id.len) {
        form_add(&form, "client_id", member_text(file, "client_id"));
        form_add(&form, "client_secret", member_text(file, "client_secret"));
    }
    ask_for_token(job, TOKEN_URL, &form);
}

/* Workload identity federation: a token exchange (RFC 8693). */
static void exchange_token(struct job *job, struct slice content)
{
    const struct login *login = job->context;
    struct slice token = content;
    if (login->token_member.len) {
        json_t *json = json_loadb(content.at, content.len, 0, NULL);
        token = keep_text(job, json, login->token_member.at);
        json_decref(json);
    }
    if (token.len == 0) {
        job_fail(job, JOB_FAILED, "its credential_source gave no token; check its format");
        return;
    }
    struct buf form = {.sensitive = true}, options = {0};
    object_add(&options, "userProject", login->client_id.len ? SLICE("") : login->user_project);
    form_add(&form, "grant_type", SLICE("urn:ietf:params:oauth:grant-type:token-exchange"));
    form_add(&form, "audience", login->audience);
    form_add(&form, "scope", SLICE(SCOPE));
    form_add(&form, "requested_token_type", SLICE("urn:ietf:params:oauth:token-type:access_token"));
    form_add(&form, "subject_token_type", login->subject_token_type);
    form_add(&form, "subject_token", token);
    form_add(&form, "options", job_keep(job, &options));
    ask_for_token(job, EXCHANGE_URL, &form);
}

void gcp_web_identity_login(struct job *job)
{
    struct login *login = login_new(job);
    if (!login)
        return;
    login->audience = slice_of(job->source->subject);
    login->subject_token_type = SLICE("urn:ietf:params:oauth:token-type:jwt");
    login->impersonation_url = slice_of(job->source->second_url);
    exchange_token(job, job_input(job, 0));
}

static void on_subject_token(struct job *job, const struct answer *answer)
{
    if (answer_ok(answer))
        exchange_token(job, slice_trim(answer->body));
    else
        call_fail(job, answer, SLICE(""), "check its url and headers");
}

/* The URL is usually that of another cloud's metadata service. */
static void ask_for_subject_token(struct job *job, const json_t *source)
{
    struct call call = {"the credential_source", "GET", keep_text(job, source, "url"),
                        .to_metadata = true, .on_answer = on_subject_token};
    json_t *headers = json_object_get(source, "headers"), *value;
    const char *name;
    if (json_object_size(headers) > MAX_SOURCE_HEADERS) {
        job_fail(job, JOB_FAILED, "its credential_source has over %d headers", MAX_SOURCE_HEADERS);
        return;
    }
    json_object_foreach (headers, name, value) {
        call_add_field(&call, arena_copy(&job->arena, slice_of(name)).at,
                       keep_text(job, headers, name));
    }
    call_send(job, &call);
}

static void log_in_as_external_account(struct job *job, const json_t *file)
{
    struct login *login = job->context;
    const json_t *source = json_object_get(file, "credential_source");
    const json_t *format = json_object_get(source, "format");
    struct slice path = member_text(source, "file"), content;
    login->audience = keep_text(job, file, "audience");
    login->subject_token_type = keep_text(job, file, "subject_token_type");
    login->user_project = keep_text(job, file, "workforce_pool_user_project");
    if (slice_equal(member_text(format, "type"), SLICE("json")))
        login->token_member = keep_text(job, format, "subject_token_field_name");
    if (json_object_get(source, "environment_id") || (!path.len && !member_text(source, "url").len))
        job_fail(
            job, JOB_FAILED,
            "yett reads an external_account whose credential_source is a file or a url, not "
            "AWS, a program or a certificate; use 'web_identity', whose 'token' may be a command");
    else if (!path.len)
        ask_for_subject_token(job, source);
    else if (job_read_file(job, path.at, &content))
        exchange_token(job, content);
}

static void log_in_with_file(struct job *job, const json_t *file)
{
    struct login *login = job->context;
    if (member_text(file, "quota_project_id").len)
        value_add_field(job->value, SLICE(GCP_QUOTA_PROJECT),
                        member_text(file, "quota_project_id"));
    login->impersonation_url = keep_text(job, file, "service_account_impersonation_url");
    if (slice_equal(member_text(file, "type"), SLICE("impersonated_service_account"))) {
        AUTO_FREE char *delegates = json_dumps(json_object_get(file, "delegates"), JSON_COMPACT);
        login->delegates = arena_copy(&job->arena, slice_of(delegates));
        file = json_object_get(file, "source_credentials");
    }
    struct slice type = member_text(file, "type");
    bool external = slice_starts(type, SLICE("external_account"));
    login->token_url = keep_text(job, file, external ? "token_url" : "token_uri");
    if (external) {
        login->client_id = keep_text(job, file, "client_id");
        login->client_secret = keep_text(job, file, "client_secret");
    }
    if (slice_equal(type, SLICE("external_account")))
        log_in_as_external_account(job, file);
    else if (slice_ends(type, SLICE("authorized_user")) && member_text(file, "refresh_token").len)
        log_in_as_user(job, file);
    else if (member_text(file, "client_email").len && member_text(file, "private_key").len)
        log_in_with_key(job, file);
    else
        job_fail(job, JOB_FAILED,
                 "expected a service account's key, or JSON of the type authorized_user, "
                 "external_account or impersonated_service_account");
}

/* The variable's file, or else the one that `gcloud auth application-default login` wrote. */
static const char *default_path(struct job *job)
{
    const char *path = getenv("GOOGLE_APPLICATION_CREDENTIALS");
    if (path && *path)
        return path;
    const char *directory = job_home_path(job, "CLOUDSDK_CONFIG", ".config/gcloud");
    path = directory ? arena_printf(&job->arena, "%s/" DEFAULT_FILE, directory).at : NULL;
    return path && access(path, F_OK) == 0 ? path : NULL;
}

void gcp_key_login(struct job *job)
{
    struct slice text = job_input(job, 0);
    const char *path = text.len ? NULL : default_path(job);
    if (text.len == 0 && !path) {
        job_fail(job, JOB_FAILED,
                 "the gateway has no Google identity; export GOOGLE_APPLICATION_CREDENTIALS, or "
                 "set 'credentials', 'web_identity' or 'instance_role' here");
        return;
    }
    if (!login_new(job) || (path && !job_read_file(job, path, &text)))
        return;
    json_t *file = json_loadb(text.at, text.len, 0, NULL);
    log_in_with_file(job, file);
    json_decref(file);
}

void gcp_instance_login(struct job *job)
{
    struct slice path = SLICE("computeMetadata/v1/instance/service-accounts/default/token");
    struct call call = {"the metadata server", "GET", job_url(job, job->source->endpoint, path),
                        .to_metadata = true, .on_answer = oauth2_take_token};
    call_add_field(&call, "Metadata-Flavor", SLICE("Google"));
    call_send(job, &call);
}

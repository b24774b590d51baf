/* AWS: Secrets Manager and STS. Credentials are a value with the
 * fields access_key_id, secret_access_key and perhaps session_token. */
#include "secrets/backends/aws.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/url.h"
#include "secrets/sigv4.h"

#define STS_VERSION SLICE("2011-06-15")

enum { SESSION_NAME_BYTES = 64, KEYS_REFRESH_MS = 1000, ARN_REGION_INDEX = 3 };

void aws_set_credentials(struct job *job, const struct aws_credentials *credentials)
{
    value_add_field(job->value, SLICE("access_key_id"), credentials->id);
    value_add_field(job->value, SLICE("secret_access_key"), credentials->key);
    if (credentials->token.len)
        value_add_field(job->value, SLICE("session_token"), credentials->token);
}

static struct aws_credentials credentials_of(const struct secret_value *login)
{
    return (struct aws_credentials){value_field(login, "access_key_id"),
                                    value_field(login, "secret_access_key"),
                                    value_field(login, "session_token")};
}

void aws_keys_fetch(struct job *job)
{
    aws_set_credentials(
        job, &(struct aws_credentials){job_input(job, 0), job_input(job, 1), job_input(job, 2)});
    job_succeed_static(job, KEYS_REFRESH_MS);
    for (size_t i = 0; i < job->source->input_count; i++)
        job->value->expires_ms = LESSER(job->value->expires_ms, job->inputs[i]->expires_ms);
}

static struct slice region_of_profile(struct job *job)
{
    const struct secret_source *source = job->source;
    bool is_login = source->kind != SECRET_AWS && source->kind != SECRET_STS;
    struct aws_files files;
    struct problem ignored; /* A login that needs the files reports it. */
    if (!aws_files_read(job, &files, &ignored))
        return (struct slice){0};
    return aws_profile_get(&files, aws_profile_name(is_login ? source : source->inputs[0]),
                           "region");
}

static struct slice region_of(struct job *job)
{
    struct slice arn = slice_of(job->source->subject), region = {0};
    for (size_t i = 0; i <= ARN_REGION_INDEX && slice_has_byte(arn, ':'); i++)
        region = slice_take_item(&arn, ':');
    if (!slice_starts(slice_of(job->source->subject), SLICE("arn:")) || region.len == 0)
        region = slice_of(job->source->region);
    if (region.len == 0)
        region = env_value("AWS_REGION");
    if (region.len == 0)
        region = env_value("AWS_DEFAULT_REGION");
    return region.len ? region : region_of_profile(job);
}

const char *aws_domain(struct slice region)
{
    static const char *const partitions[][2] = {
        {"cn-", "amazonaws.com.cn"},    {"eusc-", "amazonaws.eu"},
        {"us-iso-", "c2s.ic.gov"},      {"us-isob-", "sc2s.sgov.gov"},
        {"eu-isoe-", "cloud.adc-e.uk"}, {"us-isof-", "csp.hci.ic.gov"},
    };
    for (size_t i = 0; region.at && i < COUNT_OF(partitions); i++)
        if (slice_starts(region, slice_of(partitions[i][0])))
            return partitions[i][1];
    return "amazonaws.com";
}

static struct slice service_url(struct job *job, const char *service, const char *url_variable,
                                struct slice region)
{
    struct slice given = slice_of(job->source->endpoint);
    if (given.len == 0)
        given = env_value(url_variable);
    if (given.len == 0)
        given = env_value("AWS_ENDPOINT_URL");
    if (given.len)
        return given;
    return arena_printf(&job->arena, "https://%s.%.*s%s%s/", service, SLICE_ARG(region),
                        region.len ? "." : "", aws_domain(region));
}

static void sign_and_send(struct job *job, struct call *call, const struct aws_credentials *caller,
                          const char *service, struct slice region)
{
    struct buf host = {0}, authorization = {.sensitive = true};
    struct sigv4_signer signer = {0};
    char digest[SIGV4_HEX_BYTES + 1];
    struct url url;
    if (!url_parse(call->url, &url) ||
        !sigv4_begin(&signer, caller->key, clock_wall_ms(), region, slice_of(service))) {
        job_fail(job, JOB_FAILED, "the region or the address of %s is not valid", call->service);
        return;
    }
    call_add_field(call, "X-Amz-Date", arena_copy(&job->arena, slice_of(signer.time)));
    call_add_field(call, "X-Amz-Security-Token", arena_copy(&job->arena, caller->token));
    url_write_authority(&url, &host);
    struct call with_host = *call;
    call_add_field(&with_host, "Host", job_keep(job, &host));
    struct sigv4_request request = {.method = slice_of(call->method),
                                    .path = url.path,
                                    .query = slice_after(url.query, 1),
                                    .fields = with_host.fields,
                                    .field_count = with_host.field_count,
                                    .payload = {digest, SIGV4_HEX_BYTES}};
    if (!sha256_hex(call->body, digest) ||
        !sigv4_sign(&signer, &request, caller->id, &authorization))
        job->arena.failed = true;
    explicit_bzero(&signer, sizeof signer);
    call_add_field(call, "Authorization", job_keep(job, &authorization));
    call_send(job, call);
}

static void aws_fail(struct job *job, const struct answer *answer, struct slice code,
                     const char *advice)
{
    static const char *const transient[] = {"Throttl",
                                            "RequestThrottled",
                                            "TooManyRequests",
                                            "RequestLimitExceeded",
                                            "RequestTimeout",
                                            "PriorRequestNotComplete",
                                            "InternalServiceError",
                                            "IDPCommunicationError"};
    enum job_outcome outcome = JOB_FAILED;
    for (size_t i = 0; i < COUNT_OF(transient); i++)
        if (slice_starts(code, slice_of(transient[i])))
            outcome = JOB_UNAVAILABLE;
    if (slice_starts(code, SLICE("ExpiredToken")) ||
        slice_equal(code, SLICE("InvalidIdentityToken")))
        outcome = JOB_LOGIN_REFUSED;
    call_fail_as(job, outcome, answer, code, advice);
}

static void on_secret(struct job *job, const struct answer *answer)
{
    if (!answer_ok(answer)) {
        struct slice type = member_text(answer->json, "__type"), namespace;
        struct slice code = slice_take_item(&type, ':');
        while (slice_take_until(&code, '#', &namespace))
            continue;
        aws_fail(job, answer, code, "check the name, the region and the gateway's permissions");
        return;
    }
    AUTO_BUF struct buf bytes = {.sensitive = true};
    buf_add(&bytes, member_text(answer->json, "SecretString"));
    if (!json_is_object(answer->json) ||
        (bytes.len == 0 && !base64_decode(&bytes, member_text(answer->json, "SecretBinary")))) {
        call_fail_lacking(job, "SecretString");
        return;
    }
    value_set_text(job->value, buf_slice(&bytes));
    job_succeed_static(job, REMOTE_REFRESH_MS);
}

void aws_secret_fetch(struct job *job)
{
    struct slice region = region_of(job);
    if (region.len == 0) {
        job_fail(job, JOB_FAILED, "no region is known; set 'region', there or in backends.aws");
        return;
    }
    struct buf object = {0};
    object_add(&object, "SecretId", slice_of(job->source->subject));
    object_add_pairs(&object, job->source->parameters);
    struct call call = {
        "Secrets Manager", "POST",
        service_url(job, "secretsmanager", "AWS_ENDPOINT_URL_SECRETS_MANAGER", region),
        job_keep(job, &object), .on_answer = on_secret};
    call_add_field(&call, "Content-Type", SLICE("application/x-amz-json-1.1"));
    call_add_field(&call, "X-Amz-Target", SLICE("secretsmanager.GetSecretValue"));
    struct aws_credentials caller = credentials_of(job->inputs[0]);
    sign_and_send(job, &call, &caller, "secretsmanager", region);
}

/* The text after an opening tag. What STS puts there (base64, dates, codes) needs no entity. */
static struct slice xml_text(struct slice xml, const char *tag)
{
    xml = slice_after(xml, slice_find(xml, slice_of(tag)) + strlen(tag));
    return slice_trim(slice_take_item(&xml, '<'));
}

void aws_succeed_until(struct job *job, const struct aws_credentials *credentials)
{
    int64_t lifetime_ms;
    aws_set_credentials(job, credentials);
    if (time_until(credentials->expiration, &lifetime_ms))
        job_succeed_lasting(job, lifetime_ms);
    else
        job_fail(job, JOB_FAILED, "the Expiration of its AWS credentials is not an RFC 3339 date");
}

/* STS has one code for every bad parameter, so only its message tells them apart. */
static const char *role_advice(struct slice message)
{
    if (slice_find(message, SLICE("role chaining")) < message.len)
        return "the gateway's own identity is a role, so 'duration' is at most 1h";
    if (slice_find(message, SLICE("DurationSeconds")) < message.len)
        return "shorten 'duration', or raise the role's MaxSessionDuration";
    return "check the role, and whom it trusts";
}

bool aws_read_role(struct job *job, const struct answer *answer,
                   struct aws_credentials *credentials)
{
    struct slice xml = answer->body;
    *credentials =
        (struct aws_credentials){xml_text(xml, "<AccessKeyId>"), xml_text(xml, "<SecretAccessKey>"),
                                 xml_text(xml, "<SessionToken>"), xml_text(xml, "<Expiration>")};
    if (!answer_ok(answer))
        aws_fail(job, answer, xml_text(xml, "<Code>"), role_advice(xml_text(xml, "<Message>")));
    else if (!credentials->id.len || !credentials->key.len || !credentials->expiration.len)
        call_fail_lacking(job, "credentials");
    else
        return true;
    return false;
}

/* Names the sandbox in CloudTrail. */
static struct slice session_name(struct job *job)
{
    struct slice name = arena_printf(&job->arena, "yett-%.*s", SESSION_NAME_BYTES - 5,
                                     *job->sandbox_id ? job->sandbox_id : "gateway");
    for (size_t i = 0; i < name.len; i++)
        if (!ascii_alnum(name.at[i]) && !slice_has_byte(SLICE("_+=,.@-"), name.at[i]))
            ((char *)name.at)[i] = '-';
    return name;
}

void aws_send_assume_role(struct job *job, const struct aws_role *role,
                          const struct aws_credentials *caller, answer_handler *on_answer)
{
    struct slice region = region_of(job);
    struct buf form = {.sensitive = true};
    form_add(&form, "Action", slice_of(caller ? "AssumeRole" : "AssumeRoleWithWebIdentity"));
    form_add(&form, "Version", STS_VERSION);
    form_add(&form, "RoleArn", role->arn);
    form_add(&form, "RoleSessionName",
             role->session_name.len ? role->session_name : session_name(job));
    form_add(&form, "ExternalId", role->external_id);
    form_add(&form, "DurationSeconds", role->duration_seconds);
    form_add(&form, "WebIdentityToken", role->identity_token);
    form_add_pairs(&form, job->source->parameters);
    struct call call = {"STS", "POST", service_url(job, "sts", "AWS_ENDPOINT_URL_STS", region),
                        job_keep(job, &form), .on_answer = on_answer};
    call_add_field(&call, "Content-Type", SLICE(FORM_TYPE "; charset=utf-8"));
    if (caller)
        sign_and_send(job, &call, caller, "sts", region.len ? region : SLICE("us-east-1"));
    else
        call_send(job, &call);
}

static void on_role(struct job *job, const struct answer *answer)
{
    struct aws_credentials credentials;
    if (aws_read_role(job, answer, &credentials))
        aws_succeed_until(job, &credentials);
}

void aws_assume_role(struct job *job)
{
    struct aws_role role = {slice_of(job->source->subject), slice_of(job->source->role)};
    struct aws_credentials caller = credentials_of(job->inputs[0]);
    aws_send_assume_role(job, &role, &caller, on_role);
}

/* AWS: Secrets Manager, STS, and the gateway's own identity. Credentials are a value with the
 * fields access_key_id, secret_access_key and perhaps session_token. */
#include "secrets/backends/call.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/url.h"
#include "secrets/sigv4.h"

#define STS_VERSION SLICE("2011-06-15")
#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"

enum { SESSION_NAME_BYTES = 64, KEYS_REFRESH_MS = 1000, ARN_REGION_INDEX = 3 };

static void set_credentials(struct job *job, struct slice id, struct slice key, struct slice token)
{
    value_add_field(job->value, SLICE("access_key_id"), id);
    value_add_field(job->value, SLICE("secret_access_key"), key);
    if (token.len)
        value_add_field(job->value, SLICE("session_token"), token);
}

void aws_keys_fetch(struct job *job)
{
    set_credentials(job, job_input(job, 0), job_input(job, 1), job_input(job, 2));
    job_succeed_static(job, KEYS_REFRESH_MS);
    for (size_t i = 0; i < job->source->input_count; i++)
        job->value->expires_ms = LESSER(job->value->expires_ms, job->inputs[i]->expires_ms);
}

static struct slice variable(const char *name)
{
    return slice_of(getenv(name));
}

static struct slice region_of(const struct job *job)
{
    struct slice arn = slice_of(job->source->subject), region = {0};
    for (size_t i = 0; i <= ARN_REGION_INDEX && slice_has_byte(arn, ':'); i++)
        region = slice_take_item(&arn, ':');
    if (!slice_starts(slice_of(job->source->subject), SLICE("arn:")) || region.len == 0)
        region = slice_of(job->source->region);
    if (region.len == 0)
        region = variable("AWS_REGION");
    return region.len ? region : variable("AWS_DEFAULT_REGION");
}

static struct slice service_url(struct job *job, const char *service, struct slice region)
{
    struct slice given = slice_of(job->source->endpoint);
    if (given.len == 0)
        given = variable("AWS_ENDPOINT_URL");
    if (given.len)
        return given;
    if (region.len == 0)
        return arena_printf(&job->arena, "https://%s.amazonaws.com/", service);
    const char *country = slice_starts(region, SLICE("cn-")) ? ".cn" : "";
    return arena_printf(&job->arena, "https://%s.%.*s.amazonaws.com%s/", service, SLICE_ARG(region),
                        country);
}

static void sign_and_send(struct job *job, struct call *call, const char *service,
                          struct slice region)
{
    const struct secret_value *login = job->inputs[0];
    struct buf host = {0}, authorization = {.sensitive = true};
    struct sigv4_signer signer = {0};
    char digest[SIGV4_HEX_BYTES + 1];
    struct url url;
    if (!url_parse(call->url, &url) ||
        !sigv4_begin(&signer, value_field(login, "secret_access_key"), clock_wall_ms(), region,
                     slice_of(service))) {
        job_fail(job, JOB_FAILED, "the region or the address of %s is not valid", call->service);
        return;
    }
    call_add_field(call, "X-Amz-Date", arena_copy(&job->arena, slice_of(signer.time)));
    call_add_field(call, "X-Amz-Security-Token", value_field(login, "session_token"));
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
        !sigv4_sign(&signer, &request, value_field(login, "access_key_id"), &authorization))
        job->arena.failed = true;
    explicit_bzero(&signer, sizeof signer);
    call_add_field(call, "Authorization", job_keep(job, &authorization));
    call_send(job, call);
}

static void aws_fail(struct job *job, const struct answer *answer, struct slice code,
                     const char *advice)
{
    enum job_outcome outcome = JOB_FAILED;
    if (slice_starts(code, SLICE("Throttling")) || slice_equal(code, SLICE("RequestTimeout")) ||
        slice_equal(code, SLICE("InternalServiceError")) ||
        slice_equal(code, SLICE("IDPCommunicationError")))
        outcome = JOB_UNAVAILABLE;
    if (slice_starts(code, SLICE("ExpiredToken")) ||
        slice_equal(code, SLICE("InvalidIdentityToken")))
        outcome = JOB_LOGIN_REFUSED;
    call_fail_as(job, outcome, answer, code, advice);
}

static void on_secret(struct job *job, const struct answer *answer)
{
    if (!answer_ok(answer)) {
        struct slice type = json_text(answer->json, "__type"), namespace;
        struct slice code = slice_take_item(&type, ':');
        while (slice_take_until(&code, '#', &namespace))
            continue;
        aws_fail(job, answer, code, "check the name, the region and the gateway's permissions");
        return;
    }
    AUTO_BUF struct buf bytes = {.sensitive = true};
    buf_add(&bytes, json_text(answer->json, "SecretString"));
    if (!json_is_object(answer->json) ||
        (bytes.len == 0 && !base64_decode(&bytes, json_text(answer->json, "SecretBinary")))) {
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
    struct call call = {"Secrets Manager", "POST", service_url(job, "secretsmanager", region),
                        job_keep(job, &object), .on_answer = on_secret};
    call_add_field(&call, "Content-Type", SLICE("application/x-amz-json-1.1"));
    call_add_field(&call, "X-Amz-Target", SLICE("secretsmanager.GetSecretValue"));
    sign_and_send(job, &call, "secretsmanager", region);
}

/* The text after an opening tag. What STS puts there (base64, dates, codes) needs no entity. */
static struct slice xml_text(struct slice xml, const char *tag)
{
    xml = slice_after(xml, slice_find(xml, slice_of(tag)) + strlen(tag));
    return slice_trim(slice_take_item(&xml, '<'));
}

static void succeed_until(struct job *job, struct slice expiration)
{
    int64_t lifetime_ms;
    if (value_field(job->value, "access_key_id").len == 0 ||
        value_field(job->value, "secret_access_key").len == 0 ||
        !time_until(expiration, &lifetime_ms))
        call_fail_lacking(job, "credentials");
    else
        job_succeed_lasting(job, lifetime_ms);
}

static void on_role(struct job *job, const struct answer *answer)
{
    struct slice xml = answer->body;
    if (!answer_ok(answer)) {
        aws_fail(job, answer, xml_text(xml, "<Code>"), "check the role, and whom it trusts");
        return;
    }
    set_credentials(job, xml_text(xml, "<AccessKeyId>"), xml_text(xml, "<SecretAccessKey>"),
                    xml_text(xml, "<SessionToken>"));
    succeed_until(job, xml_text(xml, "<Expiration>"));
}

/* Names the sandbox in CloudTrail. */
static struct slice session_name(struct job *job)
{
    if (job->source->role)
        return slice_of(job->source->role);
    struct slice name = arena_printf(&job->arena, "yett-%.*s", SESSION_NAME_BYTES - 5,
                                     *job->sandbox_id ? job->sandbox_id : "gateway");
    for (size_t i = 0; i < name.len; i++)
        if (!ascii_alnum(name.at[i]) && !slice_has_byte(SLICE("_+=,.@-"), name.at[i]))
            ((char *)name.at)[i] = '-';
    return name;
}

static struct call sts_call(struct job *job, const char *action, struct slice role,
                            struct slice identity_token)
{
    struct buf form = {.sensitive = true};
    form_add(&form, "Action", slice_of(action));
    form_add(&form, "Version", STS_VERSION);
    form_add(&form, "RoleArn", role);
    form_add(&form, "RoleSessionName", session_name(job));
    form_add(&form, "WebIdentityToken", identity_token);
    form_add_pairs(&form, job->source->parameters);
    struct call call = {"STS", "POST", service_url(job, "sts", region_of(job)),
                        job_keep(job, &form), .on_answer = on_role};
    call_add_field(&call, "Content-Type", SLICE(FORM_TYPE "; charset=utf-8"));
    return call;
}

void aws_assume_role(struct job *job)
{
    struct slice region = region_of(job);
    struct call call = sts_call(job, "AssumeRole", slice_of(job->source->subject), SLICE(""));
    sign_and_send(job, &call, "sts", region.len ? region : SLICE("us-east-1"));
}

static void assume_with_token(struct job *job, struct slice role, struct slice token)
{
    struct call call = sts_call(job, "AssumeRoleWithWebIdentity", role, token);
    call_send(job, &call);
}

void aws_web_identity_login(struct job *job)
{
    assume_with_token(job, slice_of(job->source->subject), job_input(job, 0));
}

void aws_environment_login(struct job *job)
{
    struct slice id = variable("AWS_ACCESS_KEY_ID"), key = variable("AWS_SECRET_ACCESS_KEY");
    struct slice role = variable("AWS_ROLE_ARN"), path = variable("AWS_WEB_IDENTITY_TOKEN_FILE");
    struct slice token;
    if (id.len && key.len) {
        set_credentials(job, id, key, variable("AWS_SESSION_TOKEN"));
        job_succeed_static(job, REMOTE_REFRESH_MS);
    } else if (role.len == 0 || path.len == 0) {
        job_fail(job, JOB_FAILED,
                 "the gateway has no AWS identity; export AWS_ACCESS_KEY_ID and "
                 "AWS_SECRET_ACCESS_KEY, or set keys, 'web_identity' or 'instance_role' here");
    } else if (job_read_file(job, path.at, &token)) {
        assume_with_token(job, role, token);
    }
}

/* The next step of IMDSv2: a GET with the session's token. */
static void instance_get(struct job *job, struct slice role, struct slice session,
                         answer_handler *on_answer)
{
    struct call call = {"the instance metadata service", "GET", .to_metadata = true};
    call.url = arena_printf(&job->arena, "%s" INSTANCE_ROLES "%.*s", job->source->endpoint,
                            SLICE_ARG(role));
    call.on_answer = on_answer;
    call_add_field(&call, "X-aws-ec2-metadata-token", session);
    call_send(job, &call);
}

static void on_instance_credentials(struct job *job, const struct answer *answer)
{
    const json_t *json = answer->json;
    if (!answer_ok(answer)) {
        call_fail(job, answer, SLICE(""), "check the instance's role");
        return;
    }
    set_credentials(job, json_text(json, "AccessKeyId"), json_text(json, "SecretAccessKey"),
                    json_text(json, "Token"));
    succeed_until(job, json_text(json, "Expiration"));
}

static void on_instance_role(struct job *job, const struct answer *answer)
{
    struct slice roles = answer->body;
    if (answer_ok(answer))
        instance_get(job, slice_trim(slice_take_item(&roles, '\n')),
                     call_last(job)->fields[0].value, on_instance_credentials);
    else
        call_fail(job, answer, SLICE(""), "give the instance a role");
}

static void on_instance_session(struct job *job, const struct answer *answer)
{
    if (answer_ok(answer))
        instance_get(job, SLICE(""), arena_copy(&job->arena, slice_trim(answer->body)),
                     on_instance_role);
    else
        call_fail(job, answer, SLICE(""), "IMDSv2 must be enabled");
}

void aws_instance_login(struct job *job)
{
    struct call call = {"the instance metadata service", "PUT",
                        job_url(job, job->source->endpoint, SLICE("latest/api/token")),
                        .to_metadata = true, .on_answer = on_instance_session};
    call_add_field(&call, "X-aws-ec2-metadata-token-ttl-seconds", SLICE("60"));
    call_send(job, &call);
}

/* The gateway's own AWS identity. A login gets first credentials from somewhere, and then assumes
 * each role that its profiles name, with the credentials from the step before. */
#include "secrets/backends/aws.h"

#include "base/clock.h"
#include "base/url.h"

#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"
#define INSTANCE_SERVICE "the instance metadata service"

enum { MAX_CHAINED_ROLES = 5 };
/* In an outage AWS goes on accepting an instance's credentials past their expiration. */
enum { INSTANCE_GRACE_MS = 15 * 60 * 1000, INSTANCE_RECHECK_MS = 60 * 1000 };

/* The job's context. It is NULL for a login that the policy spells out. */
struct chain {
    struct aws_files files;
    struct aws_role roles[MAX_CHAINED_ROLES]; /* Still to be assumed, the last one first. */
    size_t role_count;
    struct slice instance_endpoint;
};

static bool has_roles_left(const struct job *job)
{
    const struct chain *chain = job->context;
    return chain && chain->role_count;
}

static void on_role(struct job *job, const struct answer *answer);

static void take_credentials(struct job *job, const struct aws_credentials *credentials)
{
    struct chain *chain = job->context;
    if (credentials->id.len == 0 || credentials->key.len == 0) {
        job_fail(job, JOB_FAILED, "its AWS credentials lack the key id or the secret key");
    } else if (has_roles_left(job)) {
        aws_send_assume_role(job, &chain->roles[--chain->role_count], credentials, on_role);
    } else if (credentials->expiration.len) {
        aws_succeed_until(job, credentials);
    } else {
        aws_set_credentials(job, credentials);
        job_succeed_static(job, REMOTE_REFRESH_MS);
    }
}

static void on_role(struct job *job, const struct answer *answer)
{
    struct aws_credentials credentials;
    if (aws_read_role(job, answer, &credentials))
        take_credentials(job, &credentials);
}

static struct aws_credentials credentials_in(const json_t *json, const char *token_member)
{
    return (struct aws_credentials){
        member_text(json, "AccessKeyId"), member_text(json, "SecretAccessKey"),
        member_text(json, token_member), member_text(json, "Expiration")};
}

void aws_web_identity_login(struct job *job)
{
    struct aws_role role = {slice_of(job->source->subject), .identity_token = job_input(job, 0)};
    aws_send_assume_role(job, &role, NULL, on_role);
}

static void assume_with_token_file(struct job *job, struct aws_role role, struct slice path)
{
    path = arena_copy(&job->arena, path);
    if (job_read_file(job, path.at ? path.at : "", &role.identity_token))
        aws_send_assume_role(job, &role, NULL, on_role);
}

static struct slice instance_endpoint(const struct job *job)
{
    const struct chain *chain = job->context;
    return chain ? chain->instance_endpoint : slice_of(job->source->endpoint);
}

/* The next step of IMDSv2: a GET with the session's token. */
static void instance_get(struct job *job, struct slice role, struct slice session,
                         answer_handler *on_answer)
{
    struct call call = {INSTANCE_SERVICE, "GET", .to_metadata = true, .on_answer = on_answer};
    call.url = arena_printf(&job->arena, "%.*s" INSTANCE_ROLES "%.*s",
                            SLICE_ARG(instance_endpoint(job)), SLICE_ARG(role));
    call_add_field(&call, "X-aws-ec2-metadata-token", session);
    call_send(job, &call);
}

static void on_instance_credentials(struct job *job, const struct answer *answer)
{
    struct aws_credentials credentials = credentials_in(answer->json, "Token");
    int64_t left_ms;
    if (!answer_ok(answer)) {
        call_fail(job, answer, SLICE(""), "check the instance's role");
    } else if (!credentials.id.len || !credentials.key.len ||
               !time_until(credentials.expiration, &left_ms)) {
        call_fail_lacking(job, "credentials");
    } else if (has_roles_left(job) || left_ms > INSTANCE_GRACE_MS) {
        take_credentials(job, &credentials);
    } else {
        aws_set_credentials(job, &credentials);
        job_succeed_lasting(job, INSTANCE_GRACE_MS);
        int64_t refresh_ms = left_ms > 0 ? GREATER(left_ms / 3 * 2, 1000) : INSTANCE_RECHECK_MS;
        job->value->refresh_ms = job->started_ms + refresh_ms;
    }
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
    struct call call = {INSTANCE_SERVICE, "PUT", .to_metadata = true,
                        .on_answer = on_instance_session};
    call.url =
        arena_printf(&job->arena, "%.*s/latest/api/token", SLICE_ARG(instance_endpoint(job)));
    call_add_field(&call, "X-aws-ec2-metadata-token-ttl-seconds", SLICE("60"));
    call_send(job, &call);
}

struct slice aws_container_url(struct arena *arena, struct slice relative_uri,
                               struct slice full_uri)
{
    static const char *const agents[] = {"169.254.170.2", "169.254.170.23", "fd00:ec2::23"};
    struct slice text =
        relative_uri.len ? arena_printf(arena, "http://%s%.*s", agents[0], SLICE_ARG(relative_uri))
                         : full_uri;
    struct url url;
    bool allowed = secret_endpoint_safe(text);
    for (size_t i = 0; i < COUNT_OF(agents) && url_parse(text, &url); i++)
        allowed |= strcmp(url.host.text, agents[i]) == 0;
    return allowed ? text : (struct slice){0};
}

static void on_container_credentials(struct job *job, const struct answer *answer)
{
    struct aws_credentials credentials = credentials_in(answer->json, "Token");
    if (answer_ok(answer))
        take_credentials(job, &credentials);
    else
        call_fail(job, answer, member_text(answer->json, "code"),
                  "check the task's role, or the pod's identity association");
}

/* An ECS task role, or EKS Pod Identity. Returns false if the variables name neither. */
static bool log_in_as_container(struct job *job)
{
    struct slice relative_uri = env_value("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    struct slice full_uri = env_value("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    struct slice token = env_value("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    struct slice token_file = env_value("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    if (!relative_uri.len && !full_uri.len)
        return false;
    struct call call = {"the container credentials service", "GET",
                        aws_container_url(&job->arena, relative_uri, full_uri), .to_metadata = true,
                        .on_answer = on_container_credentials};
    if (call.url.len == 0) {
        job_fail(job, JOB_FAILED,
                 "AWS_CONTAINER_CREDENTIALS_%s_URI must lead to https://, to loopback, or to "
                 "the agent of ECS or EKS",
                 relative_uri.len ? "RELATIVE" : "FULL");
    } else if (!token_file.len || job_read_file(job, token_file.at, &token)) {
        call_add_field(&call, "Authorization", token);
        call_send(job, &call);
    }
    return true;
}

/* Returns false if the variables hold no keys. */
static bool log_in_with_variables(struct job *job)
{
    struct aws_credentials keys = {env_value("AWS_ACCESS_KEY_ID"),
                                   env_value("AWS_SECRET_ACCESS_KEY"),
                                   env_value("AWS_SESSION_TOKEN")};
    if (!keys.id.len || !keys.key.len)
        return false;
    take_credentials(job, &keys);
    return true;
}

static void on_process_output(struct job *job, struct slice output)
{
    json_t *json = json_loadb(output.at, output.len, 0, NULL);
    struct aws_credentials credentials = credentials_in(json, "SessionToken");
    if (json_integer_value(json_object_get(json, "Version")) == 1)
        take_credentials(job, &credentials);
    else
        job_fail(job, JOB_FAILED, "credential_process must print JSON with \"Version\": 1");
    json_decref(json);
}

static void log_in_by_source(struct job *job, struct slice source)
{
    struct chain *chain = job->context;
    if (slice_equal_nocase(source, SLICE("Ec2InstanceMetadata"))) {
        struct slice url = env_value("AWS_EC2_METADATA_SERVICE_ENDPOINT");
        url.len -= slice_ends(url, SLICE("/"));
        chain->instance_endpoint = url.len ? url : SLICE(AWS_INSTANCE_ENDPOINT);
        aws_instance_login(job);
    } else if (!(slice_equal_nocase(source, SLICE("Environment")) && log_in_with_variables(job)) &&
               !(slice_equal_nocase(source, SLICE("EcsContainer")) && log_in_as_container(job))) {
        job_fail(job, JOB_FAILED,
                 "an AWS profile with role_arn needs a source_profile, a "
                 "web_identity_token_file, or a credential_source that has credentials");
    }
}

static bool log_in_with_profile(struct job *job, struct slice name, bool is_source);

static void assume_profile_role(struct job *job, struct slice name, struct aws_role role)
{
    struct chain *chain = job->context;
    struct slice token_file = aws_profile_get(&chain->files, name, "web_identity_token_file");
    struct slice source = aws_profile_get(&chain->files, name, "source_profile");
    if (aws_profile_get(&chain->files, name, "mfa_serial").len) {
        job_fail(job, JOB_FAILED,
                 "the AWS profile '%.*s' needs an MFA code, which yett cannot ask "
                 "for; export the keys of a session",
                 SLICE_ARG(name));
    } else if (token_file.len) {
        assume_with_token_file(job, role, token_file);
    } else if (chain->role_count == MAX_CHAINED_ROLES) {
        job_fail(job, JOB_FAILED,
                 "AWS profiles chain more than %d roles; look for a loop in "
                 "source_profile",
                 MAX_CHAINED_ROLES);
    } else {
        chain->roles[chain->role_count++] = role;
        if (source.len == 0)
            log_in_by_source(job, aws_profile_get(&chain->files, name, "credential_source"));
        else if (!log_in_with_profile(job, source, true))
            job_fail(job, JOB_FAILED, "the source_profile '%.*s' has no credentials",
                     SLICE_ARG(source));
    }
}

/* Returns false if the profile says nothing of credentials. One that is another's source gives its
 * own keys before its role, so that a profile can be its own source. */
static bool log_in_with_profile(struct job *job, struct slice name, bool is_source)
{
    const struct aws_files *files = &((struct chain *)job->context)->files;
    struct slice process = aws_profile_get(files, name, "credential_process");
    struct aws_credentials keys = {aws_profile_get(files, name, "aws_access_key_id"),
                                   aws_profile_get(files, name, "aws_secret_access_key"),
                                   aws_profile_get(files, name, "aws_session_token")};
    struct aws_role role = {aws_profile_get(files, name, "role_arn"),
                            aws_profile_get(files, name, "role_session_name"),
                            aws_profile_get(files, name, "external_id"),
                            aws_profile_get(files, name, "duration_seconds")};
    if (role.arn.len && !(is_source && keys.id.len)) {
        assume_profile_role(job, name, role);
    } else if (keys.id.len) {
        take_credentials(job, &keys);
    } else if (process.len) {
        char *arguments[] = {"/bin/sh", "-c", (char *)arena_copy(&job->arena, process).at, NULL};
        job_run_command(job, "credential_process", arguments, on_process_output);
    } else if (aws_profile_get(files, name, "sso_account_id").len ||
               aws_profile_get(files, name, "login_session").len) {
        job_fail(
            job, JOB_FAILED,
            "the AWS profile '%.*s' signs in through a browser; use another "
            "profile with credential_process = aws configure export-credentials --profile %.*s",
            SLICE_ARG(name), SLICE_ARG(name));
    } else {
        return false;
    }
    return true;
}

/* In the SDKs' order. A profile that the policy names overrides the variables. */
void aws_environment_login(struct job *job)
{
    struct aws_role role = {env_value("AWS_ROLE_ARN"), env_value("AWS_ROLE_SESSION_NAME")};
    struct slice token_file = env_value("AWS_WEB_IDENTITY_TOKEN_FILE");
    struct slice profile = aws_profile_name(job->source);
    if (!job->source->profile && log_in_with_variables(job))
        return;
    if (!job->source->profile && role.arn.len && token_file.len) {
        assume_with_token_file(job, role, token_file);
        return;
    }
    struct chain *chain = job->context = ARENA_NEW(&job->arena, struct chain, 1);
    struct problem problem = {"out of memory"};
    if (!chain || !aws_files_read(job, &chain->files, &problem))
        job_fail(job, JOB_FAILED, "%s", problem.text);
    else if (profile.len && !aws_profile_exists(&chain->files, profile))
        job_fail(job, JOB_FAILED,
                 "there is no AWS profile '%.*s'; check that yett can read ~/.aws/config "
                 "and ~/.aws/credentials",
                 SLICE_ARG(profile));
    else if (!log_in_with_profile(job, profile.len ? profile : SLICE("default"), false) &&
             !log_in_as_container(job))
        job_fail(
            job, JOB_FAILED,
            "the gateway has no AWS identity; export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or set keys, 'profile', 'web_identity' or 'instance_role' here");
}

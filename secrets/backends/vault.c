/* Vault and OpenBao. A login's value is its token. A lease is renewed for as long as Vault grants
 * its full length, and replaced when Vault starts to cut it short. */
#include "secrets/backends/call.h"

#include "base/clock.h"

/* Vault rounds what is left of a token to seconds, so 0 may also mean that it is about to end. */
enum { LAST_SECOND_MS = 1000, LEASE_CHECK_LEAST_MS = 100 };

/* A standby points to the active node. */
static bool follow_redirect(struct job *job, const struct answer *answer)
{
    return answer->status == 307 && call_redirect(job, answer);
}

static struct call vault_call(struct job *job, const char *path, struct slice token,
                              answer_handler *on_answer)
{
    const char *base = arena_printf(&job->arena, "%s/v1", job->source->endpoint).at;
    struct call call = {"Vault", "GET", job_url(job, base, slice_of(path)), .on_answer = on_answer};
    call_add_field(&call, "X-Vault-Request", SLICE("true"));
    call_add_field(&call, "X-Vault-Token", token);
    call_add_field(&call, "X-Vault-Namespace", slice_of(job->source->space));
    return call;
}

static void vault_post(struct job *job, const char *path, struct slice token, struct buf *object,
                       answer_handler *on_answer)
{
    struct call call = vault_call(job, path, token, on_answer);
    call.method = "POST";
    call.body = object->len ? job_keep(job, object) : SLICE("{}");
    call_add_field(&call, "Content-Type", SLICE(JSON_TYPE));
    call_send(job, &call);
}

static void vault_fail(struct job *job, const struct answer *answer, const char *advice)
{
    enum job_outcome outcome = answer->status == 412 ? JOB_UNAVAILABLE : JOB_FAILED;
    if (answer->status == 403) {
        outcome = JOB_LOGIN_REFUSED;
        advice = "permission denied: check the token, and what its policy allows";
    }
    call_fail_as(job, outcome, answer, SLICE(""), advice);
}

static bool is_down(const struct answer *answer)
{
    return answer->status == 412 || answer->status == 429 || answer->status >= 500;
}

static void keep_previous(struct job *job)
{
    struct secret_value *copy = value_copy(job->previous);
    if (!copy) {
        job->value->arena.failed = true;
        return;
    }
    value_release(job->value);
    job->value = copy;
}

/* Near the end of its greatest lifetime a renewal grants less each time. */
static bool is_cut_short(const struct job *job, int64_t granted_ms)
{
    return granted_ms < job->previous->granted_ms / 4 * 3;
}

static void succeed_with_token(struct job *job, int64_t lifetime_ms)
{
    if (lifetime_ms)
        job_succeed_lasting(job, lifetime_ms);
    else
        job_succeed_static(job, REMOTE_REFRESH_MS);
}

static void on_login(struct job *job, const struct answer *answer)
{
    const json_t *auth = json_object_get(answer->json, "auth");
    if (follow_redirect(job, answer))
        return;
    if (!answer_ok(answer)) {
        call_fail(job, answer, SLICE(""), "the login was refused: check the role and its secret");
        return;
    }
    if (member_text(auth, "client_token").len == 0) {
        call_fail_lacking(job, "client_token");
        return;
    }
    value_set_text(job->value, member_text(auth, "client_token"));
    job->value->renewable = json_is_true(json_object_get(auth, "renewable"));
    job->value->revocable = !slice_equal(member_text(auth, "token_type"), SLICE("batch"));
    job->value->granted_ms = json_seconds(auth, "lease_duration");
    succeed_with_token(job, job->value->granted_ms);
}

/* A token that may not look itself up can still be good for reading; a read will tell. */
static void on_lookup(struct job *job, const struct answer *answer)
{
    const json_t *data = json_object_get(answer->json, "data");
    if (follow_redirect(job, answer))
        return;
    if (is_down(answer)) {
        vault_fail(job, answer, NULL);
        return;
    }
    value_set_text(job->value, job_input(job, 0));
    job->value->renewable = json_is_true(json_object_get(data, "renewable"));
    job->value->granted_ms = json_seconds(data, "ttl");
    if (!job->value->granted_ms && member_text(data, "expire_time").len)
        job->value->granted_ms = LAST_SECOND_MS;
    succeed_with_token(job, job->value->granted_ms);
}

static void log_in_anew(struct job *job)
{
    const struct secret_source *source = job->source;
    if (source->kind == SECRET_VAULT_TOKEN) {
        struct call call = vault_call(job, "auth/token/lookup-self", job_input(job, 0), on_lookup);
        call_send(job, &call);
        return;
    }
    bool approle = source->kind == SECRET_VAULT_APPROLE;
    struct buf object = {.sensitive = true};
    object_add(&object, approle ? "role_id" : "jwt", job_input(job, 0));
    object_add(&object, "secret_id", job_input(job, 1));
    object_add(&object, "role", slice_of(source->role));
    vault_post(job, arena_printf(&job->arena, "auth/%s/login", source->subject).at, SLICE(""),
               &object, on_login);
}

static void on_token_renewal(struct job *job, const struct answer *answer)
{
    int64_t granted_ms = json_seconds(json_object_get(answer->json, "auth"), "lease_duration");
    if (follow_redirect(job, answer))
        return;
    if (is_down(answer)) {
        vault_fail(job, answer, NULL);
    } else if (!answer_ok(answer) || !granted_ms || is_cut_short(job, granted_ms)) {
        log_in_anew(job);
    } else {
        keep_previous(job);
        succeed_with_token(job, granted_ms);
    }
}

void vault_login(struct job *job)
{
    const struct secret_value *token = job->previous;
    bool replaced = token && job->source->kind == SECRET_VAULT_TOKEN &&
                    !slice_equal(token->text, job_input(job, 0));
    if (token && token->renewable && !replaced)
        vault_post(job, "auth/token/renew-self", token->text, &(struct buf){0}, on_token_renewal);
    else
        log_in_anew(job);
}

static void on_revoked(struct job *job, const struct answer *answer)
{
    if (follow_redirect(job, answer))
        return;
    if (answer_ok(answer))
        job_succeed(job);
    else
        call_fail(job, answer, SLICE(""), "its policy must allow update on sys/leases/revoke");
}

/* 403 means that the token is gone already. */
static void on_logout(struct job *job, const struct answer *answer)
{
    if (answer->status == 403)
        job_succeed(job);
    else
        on_revoked(job, answer);
}

void vault_logout(struct job *job)
{
    vault_post(job, "auth/token/revoke-self", job->previous->text, &(struct buf){0}, on_logout);
}

/* The lease is no use, but it exists now. A failed job's value is revoked. */
static void refuse_lease(struct job *job, struct slice lease)
{
    job->value->lease = arena_copy(&job->value->arena, lease);
    job->value->revocable = true;
    job->value->revoke_by_ms = SECRET_NEVER;
    job_fail(job, JOB_FAILED, "that path issues leases; write 'vault_lease' for 'vault'");
}

/* A read of the key-value store, first at the path that the policy implies. */
struct kv_read {
    bool nested_data;
    unsigned first_status; /* Once that has failed, and Vault is asked how the path is mounted. */
};

static void fail_to_read(struct job *job, unsigned status)
{
    vault_fail(job, &(struct answer){status},
               "not found or deleted: check the path, 'mount' and 'version' (1 or 2); "
               "a dynamic secret is a 'vault_lease'");
}

static void read_at(struct job *job, const char *path);

static void on_mount(struct job *job, const struct answer *answer)
{
    struct kv_read *read = job->context;
    const json_t *data = json_object_get(answer->json, "data");
    struct slice mount = member_text(data, "path"), rest = slice_of(job->source->kv_path);
    if (follow_redirect(job, answer))
        return;
    if (!slice_equal(member_text(data, "type"), SLICE("kv")) || !slice_take_prefix(&rest, mount)) {
        fail_to_read(job, is_down(answer) ? answer->status : read->first_status);
        return;
    }
    read->nested_data =
        slice_equal(member_text(json_object_get(data, "options"), "version"), SLICE("2"));
    struct slice path = arena_printf(&job->arena, "%.*s%s%.*s", SLICE_ARG(mount),
                                     read->nested_data ? "data/" : "", SLICE_ARG(rest));
    bool lacks_revisions = !read->nested_data && job->source->parameters.count;
    if (lacks_revisions || slice_equal(path, slice_of(job->source->subject)))
        fail_to_read(job, read->first_status);
    else
        read_at(job, path.at);
}

/* As `vault kv get` does. That call has no promise of compatibility, so it comes second. */
static void look_up_mount(struct job *job)
{
    struct slice path =
        arena_printf(&job->arena, "sys/internal/ui/mounts/%s", job->source->kv_path);
    struct call call = vault_call(job, path.at, job_input(job, 0), on_mount);
    call_send(job, &call);
}

static void on_read(struct job *job, const struct answer *answer)
{
    struct kv_read *read = job->context;
    json_t *data = json_object_get(answer->json, "data");
    if (read->nested_data)
        data = json_object_get(data, "data");
    if (follow_redirect(job, answer))
        return;
    if ((answer->status == 403 || answer->status == 404) && job->source->kv_path &&
        !read->first_status) {
        read->first_status = answer->status;
        look_up_mount(job);
    } else if (!answer_ok(answer)) {
        fail_to_read(job, answer->status);
    } else if (member_text(answer->json, "lease_id").len) {
        refuse_lease(job, member_text(answer->json, "lease_id"));
    } else if (!json_is_object(data)) {
        call_fail_lacking(job, "data");
    } else {
        value_add_fields(job->value, data);
        job_succeed_static(job, REMOTE_REFRESH_MS);
    }
}

static void read_at(struct job *job, const char *path)
{
    struct call call = vault_call(job, path, job_input(job, 0), on_read);
    AUTO_BUF struct buf query = {0};
    form_add_pairs(&query, job->source->parameters);
    job->arena.failed |= query.failed;
    if (query.len)
        call.url = arena_printf(&job->arena, "%.*s?%s", SLICE_ARG(call.url), buf_text(&query));
    call_send(job, &call);
}

void vault_read(struct job *job)
{
    struct kv_read *read = job->context = ARENA_NEW(&job->arena, struct kv_read, 1);
    if (read)
        read->nested_data = job->source->nested_data;
    read_at(job, job->source->subject);
}

/* A lease ends with the token that made it. It is checked between that token's next refresh and its
 * end, by when the token has been either renewed or replaced. */
static void limit_to_token(struct job *job)
{
    const struct secret_value *token = job->inputs[0];
    struct secret_value *value = job->value;
    value->refresh_ms = value->lease_refresh_ms;
    value->expires_ms = value->lease_expires_ms;
    if (!token->granted_ms)
        return;
    int64_t now_ms = clock_ms();
    int64_t check_ms = GREATER(token->refresh_ms, now_ms) / 2 + token->expires_ms / 2;
    value->refresh_ms = LESSER(value->refresh_ms, GREATER(check_ms, now_ms + LEASE_CHECK_LEAST_MS));
    value->expires_ms = LESSER(value->expires_ms, token->expires_ms);
}

static void succeed_with_lease(struct job *job, int64_t lifetime_ms)
{
    job_succeed_lasting(job, lifetime_ms);
    job->value->lease_refresh_ms = job->value->refresh_ms;
    job->value->lease_expires_ms = job->value->expires_ms;
    limit_to_token(job);
}

static void on_lease(struct job *job, const struct answer *answer)
{
    struct secret_value *value = job->value;
    struct slice lease = member_text(answer->json, "lease_id");
    if (follow_redirect(job, answer))
        return;
    if (!answer_ok(answer)) {
        vault_fail(job, answer, "check the path, and the role that it names");
        return;
    }
    if (lease.len == 0) {
        job_fail(job, JOB_FAILED, "that path issues no lease; for a stored secret, write 'vault'");
        return;
    }
    value_add_fields(value, json_object_get(answer->json, "data"));
    value->lease = arena_copy(&value->arena, lease);
    value->granted_to = arena_copy(&value->arena, job_input(job, 0));
    value->granted_ms = json_seconds(answer->json, "lease_duration");
    value->renewable = json_is_true(json_object_get(answer->json, "renewable"));
    value->revocable = true;
    succeed_with_lease(job, value->granted_ms);
}

static void lease_anew(struct job *job)
{
    const struct secret_source *source = job->source;
    struct buf object = {0};
    object_add_pairs(&object, source->parameters);
    if (source->parameters.count) {
        vault_post(job, source->subject, job_input(job, 0), &object, on_lease);
        return;
    }
    struct call call = vault_call(job, source->subject, job_input(job, 0), on_lease);
    call_send(job, &call);
}

static void on_lease_renewal(struct job *job, const struct answer *answer)
{
    int64_t granted_ms = json_seconds(answer->json, "lease_duration");
    if (follow_redirect(job, answer))
        return;
    if (is_down(answer)) {
        vault_fail(job, answer, NULL);
    } else if (!answer_ok(answer) || is_cut_short(job, granted_ms)) {
        lease_anew(job);
    } else {
        keep_previous(job);
        succeed_with_lease(job, granted_ms);
    }
}

void vault_lease(struct job *job)
{
    const struct secret_value *lease = job->previous;
    bool same_token = lease && slice_equal(lease->granted_to, job_input(job, 0));
    if (same_token && job->inputs[0]->granted_ms && clock_ms() < lease->lease_refresh_ms) {
        keep_previous(job);
        limit_to_token(job);
        job->unchanged = true;
        job_succeed(job);
        return;
    }
    if (!same_token || !lease->renewable) {
        lease_anew(job);
        return;
    }
    struct buf object = {.sensitive = true};
    object_add(&object, "lease_id", lease->lease);
    object_add_raw(&object, "increment",
                   arena_printf(&job->arena, "%lld", (long long)(lease->granted_ms / 1000)));
    vault_post(job, "sys/leases/renew", job_input(job, 0), &object, on_lease_renewal);
}

void vault_revoke(struct job *job)
{
    struct buf object = {.sensitive = true};
    object_add(&object, "lease_id", job->previous->lease);
    object_add_raw(&object, "sync", SLICE("true"));
    vault_post(job, "sys/leases/revoke", job_input(job, 0), &object, on_revoked);
}

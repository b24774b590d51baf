/* A `file` with `renew`: an OAuth login that a program on the host keeps as JSON.
 *
 * A refresh token serves once, so whoever renews must store the new one where the other looks, or
 * the other is logged out. yett therefore renews as late as it can, under the program's own lock,
 * and writes the answer back into the file. */
#include "base/clock.h"
#include "base/encoding.h"
#include "base/file.h"
#include "secrets/backends/call.h"
#include "secrets/json_path.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    RENEW_BEFORE_MS = 2 * 60 * 1000, /* Less than such programs use, so a running one goes first. */
    LOCK_STALE_MS = 60 * 1000,
    LOCK_RETRY_MS = 1000,
    UNSTATED_LIFETIME_MS = 60 * 60 * 1000,
};

struct renewal {
    char path[PATH_MAX]; /* With no link in it, so that replacing the file keeps a link to it. */
    const char *lock;
    struct slice text; /* The file, when the renewal began. */
    loop_callback *on_end;
    void *owner;
};

static void release_json(json_t **json)
{
    json_decref(*json);
}
#define AUTO_LOGIN CLEANUP(release_json)

static const char *setting(const struct job *job, const char *name)
{
    struct secret_pairs settings = job->source->parameters;
    for (size_t i = 0; i < settings.count; i++)
        if (strcmp(settings.at[i].name, name) == 0)
            return settings.at[i].value;
    return NULL;
}

static json_t *member(json_t *login, const char *place)
{
    return place ? json_path_find(login, place[0] == '/', slice_of(place)) : NULL;
}

static struct slice text_at(json_t *login, const char *place)
{
    return slice_of(json_string_value(member(login, place)));
}

/* From `expires_at`, or else from the token, if that is a JWT. 0 if neither tells. */
static int64_t expiry_ms(const struct job *job, json_t *login)
{
    json_t *stated = member(login, setting(job, "expires_at"));
    if (json_is_integer(stated))
        return json_integer_value(stated);
    struct slice token = text_at(login, job->source->field);
    slice_take_item(&token, '.');
    AUTO_BUF struct buf payload = {.sensitive = true};
    if (!base64_decode(&payload, slice_take_item(&token, '.')))
        return 0;
    AUTO_LOGIN json_t *claims = json_loadb(buf_text(&payload), payload.len, 0, NULL);
    json_int_t seconds = json_integer_value(json_object_get(claims, "exp"));
    return seconds > 0 && seconds < INT64_MAX / 1000 ? seconds * 1000 : 0;
}

static bool ends_within(const struct job *job, struct slice text, int64_t ms)
{
    AUTO_LOGIN json_t *login = json_loadb(text.at, text.len, 0, NULL);
    int64_t expiry = expiry_ms(job, login);
    return expiry && expiry < clock_wall_ms() + ms;
}

static void store_text(json_t *login, const char *place, struct slice text)
{
    if (text.len && json_is_string(member(login, place)))
        json_string_setn(member(login, place), text.at, text.len);
}

static void store_answer(const struct job *job, json_t *login, const json_t *answer)
{
    char now[RFC3339_BYTES];
    rfc3339_format(clock_wall_ms(), now);
    store_text(login, job->source->field, member_text(answer, "access_token"));
    store_text(login, setting(job, "refresh_token"), member_text(answer, "refresh_token"));
    store_text(login, setting(job, "id_token"), member_text(answer, "id_token"));
    store_text(login, setting(job, "renewed_at"), (struct slice){now, sizeof now});
    int64_t lifetime_ms = json_seconds(answer, "expires_in");
    json_integer_set(member(login, setting(job, "expires_at")),
                     clock_wall_ms() + (lifetime_ms ? lifetime_ms : UNSTATED_LIFETIME_MS));
}

static int append_json(const char *bytes, size_t len, void *out)
{
    buf_add(out, (struct slice){bytes, len});
    return ((struct buf *)out)->failed ? -1 : 0;
}

static void on_renewed(struct job *job, const struct answer *answer)
{
    struct renewal *renewal = job->context;
    if (!answer_ok(answer)) {
        call_fail(job, answer, member_text(answer->json, "error"), "log in again on the host");
        return;
    }
    if (!member_text(answer->json, "access_token").len) {
        call_fail_lacking(job, "access_token");
        return;
    }
    /* Read again, to keep what else has changed there, a new login included. */
    struct slice text;
    if (!job_read_file(job, renewal->path, &text))
        return;
    AUTO_LOGIN json_t *before = json_loadb(renewal->text.at, renewal->text.len, 0, NULL);
    AUTO_LOGIN json_t *login = json_loadb(text.at, text.len, 0, NULL);
    const char *place = setting(job, "refresh_token");
    if (!slice_equal(text_at(before, place), text_at(login, place))) {
        file_succeed(job, text);
        return;
    }
    store_answer(job, login, answer->json);
    AUTO_BUF struct buf written = {.sensitive = true};
    struct problem problem = {"out of memory"};
    if (json_dump_callback(login, append_json, &written, JSON_INDENT(2)) == 0 &&
        file_write(renewal->path, buf_slice(&written), 0600, FILE_REPLACE, &problem))
        file_succeed(job, buf_slice(&written));
    else
        job_fail(job, JOB_FAILED, "%s; log in again on the host", problem.text);
}

/* The lock is a folder, as with npm's proper-lockfile. */
static bool take_lock(const char *lock)
{
    struct stat status;
    if (stat(lock, &status) == 0 && clock_wall_ms() - status.st_mtime * 1000 > LOCK_STALE_MS)
        rmdir(lock);
    return mkdir(lock, 0700) == 0;
}

static void unlock_and_end(void *owner)
{
    struct job *job = owner;
    struct renewal *renewal = job->context;
    rmdir(renewal->lock);
    renewal->on_end(renewal->owner);
}

static void ask_for_tokens(struct job *job, struct renewal *renewal)
{
    AUTO_LOGIN json_t *login = json_loadb(renewal->text.at, renewal->text.len, 0, NULL);
    struct slice refresh_token = text_at(login, setting(job, "refresh_token"));
    struct problem problem;
    if (!refresh_token.len) {
        job_fail(job, JOB_FAILED, "the login in %s is at its end; log in again on the host",
                 renewal->path);
        return;
    }
    /* The refresh token is not spent unless its successor can be stored. */
    if (!file_write(renewal->path, renewal->text, 0600, FILE_REPLACE, &problem)) {
        job_fail(job, JOB_FAILED, "the login needs renewing, but %s", problem.text);
        return;
    }
    struct buf body = {.sensitive = true};
    object_add(&body, "grant_type", SLICE("refresh_token"));
    object_add(&body, "refresh_token", refresh_token);
    object_add(&body, "client_id", slice_of(setting(job, "client_id")));
    struct call call = {"the OAuth server", "POST", slice_of(job->source->endpoint),
                        job_keep(job, &body), .on_answer = on_renewed};
    call_add_field(&call, "Content-Type", SLICE(JSON_TYPE));
    call_send(job, &call);
}

static void wait_for_lock(struct job *job, const char *lock, struct slice text)
{
    int cause = errno;
    if (!ends_within(job, text, 0)) {
        file_succeed(job, text);
        return;
    }
    job->retry_after_ms = cause == EEXIST ? LOCK_RETRY_MS : 0;
    job_fail(job, cause == EEXIST ? JOB_UNAVAILABLE : JOB_FAILED,
             "the login needs renewing, but %s cannot be made: %s", lock, strerror(cause));
}

void login_file_serve(struct job *job, struct slice text)
{
    if (!ends_within(job, text, RENEW_BEFORE_MS)) {
        file_succeed(job, text);
        return;
    }
    const char *path = job->source->subject, *name = setting(job, "lock");
    struct renewal *renewal = ARENA_NEW(&job->arena, struct renewal, 1);
    struct slice lock = arena_printf(&job->arena, "%.*s/%s", (int)(strrchr(path, '/') - path), path,
                                     name ? name : ".yett-renewal.lock");
    if (job->arena.failed || !realpath(path, renewal->path)) {
        job_fail(job, JOB_FAILED, "cannot read %s: %s", path, strerror(errno));
        return;
    }
    if (!take_lock(lock.at)) {
        wait_for_lock(job, lock.at, text);
        return;
    }
    renewal->lock = lock.at;
    renewal->on_end = job->on_end;
    renewal->owner = job->owner;
    job->context = renewal;
    job->on_end = unlock_and_end;
    job->owner = job;
    /* Another process may have renewed it before the lock was taken. */
    if (!job_read_file(job, renewal->path, &renewal->text))
        return;
    if (ends_within(job, renewal->text, RENEW_BEFORE_MS))
        ask_for_tokens(job, renewal);
    else
        file_succeed(job, renewal->text);
}

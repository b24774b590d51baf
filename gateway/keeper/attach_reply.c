#include "gateway/keeper/attach_reply.h"

#include "audit/write/runs.h"
#include "base/file.h"
#include "policy/spec/inject.h"

#include <sys/stat.h>

/* Anything left out would weaken the sandbox, so one failure fails the whole reply. */
struct attach_reply {
    json_t *env, *hidden, *withheld, *secret_files;
    bool failed;
};

static void append(struct attach_reply *reply, json_t *list, const char *text)
{
    reply->failed |= json_array_append_new(list, json_string(text)) != 0;
}

static void add_placeholder(void *context, const char *variable, const char *value)
{
    struct attach_reply *reply = context;
    reply->failed |= json_object_set_new(reply->env, variable, json_string(value)) != 0;
}

static void withhold(struct attach_reply *reply, const struct secret_source *source)
{
    if (!source)
        return;
    if (source->kind == SECRET_ENV)
        append(reply, reply->withheld, source->subject);
    if (source->kind == SECRET_FILE &&
        !json_is_true(json_object_get(reply->secret_files, source->subject)))
        reply->failed |= json_object_set_new(reply->secret_files, source->subject,
                                             json_boolean(source->refresh_ms > 0)) != 0;
    for (size_t i = 0; i < source->input_count; i++)
        withhold(reply, source->inputs[i]);
}

static void withhold_all(struct attach_reply *reply, const struct secret_specs *specs)
{
    if (!specs)
        return;
    for (const struct secret_source *source = specs->named; source; source = source->next)
        withhold(reply, source);
    for (const struct secret_source *source = specs->gateway; source; source = source->next)
        withhold(reply, source);
    withhold(reply, specs->vault_login);
    withhold(reply, specs->aws_login);
    withhold(reply, specs->gcp_login);
}

static void hide_all(struct attach_reply *reply, const struct keeper *keeper)
{
    const struct policy *policy = keeper->current->policy;
    for (size_t i = 0; i < policy->private_file_count; i++)
        append(reply, reply->hidden, policy->private_files[i]);

    /* Whatever this policy says, the records of other runs are there, and perhaps a CA. */
    struct problem ignored;
    AUTO_FREE char *runs = audit_runs_directory(&ignored);
    AUTO_FREE char *state = state_directory(&ignored);
    AUTO_FREE char *key = state ? path_join(state, AUTHORITY_KEY_FILE) : NULL;
    if (runs)
        append(reply, reply->hidden, runs);
    if (key)
        append(reply, reply->hidden, key);
    AUTO_FREE char *audit = keeper->run_audit_path ? realpath(keeper->run_audit_path, NULL) : NULL;
    struct stat status;
    if (audit && stat(audit, &status) == 0 && S_ISREG(status.st_mode))
        append(reply, reply->hidden, audit);
}

/* For `yett watch`: the audit file, and where this sandbox's events will start in it. */
static json_t *describe_record(const struct keeper *keeper)
{
    const char *named =
        keeper->run ? keeper->run_audit_path : keeper_audit_path(keeper, keeper->current->policy);
    AUTO_FREE char *path = named && strcmp(named, "-") != 0 ? realpath(named, NULL) : NULL;
    struct stat status;
    json_t *record = NULL;
    if (path && stat(path, &status) == 0 && S_ISREG(status.st_mode))
        record = json_pack("{ss sI sI}", "path", path, "inode", (json_int_t)status.st_ino, "offset",
                           (json_int_t)status.st_size);
    return record ? record : json_object();
}

json_t *attach_reply_message(const struct keeper *keeper, const struct ruleset *ruleset)
{
    struct attach_reply reply = {json_object(), json_array(), json_array(), json_object()};
    ruleset_placeholders(ruleset, add_placeholder, &reply);
    hide_all(&reply, keeper);
    withhold_all(&reply, keeper->current->policy->secrets);
    AUTO_BUF struct buf trusted = {0};
    keeper_write_trusted(keeper, keeper->current, &trusted);

    json_t *message =
        json_pack("{ss sb so so so so ss}", "type", "attached", "handshakes", true, "env",
                  reply.env, "hidden", reply.hidden, "withheld", reply.withheld, "secret_files",
                  reply.secret_files, "ca", buf_text(&trusted));
    json_object_set_new(message, "idle", json_boolean(keeper->worker.state == WORKER_NOT_STARTED));
    json_object_set_new(message, "record", describe_record(keeper));
    if (!reply.failed && !trusted.failed)
        return message;
    json_decref(message);
    return NULL;
}

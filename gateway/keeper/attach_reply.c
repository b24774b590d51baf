#include "gateway/keeper/attach_reply.h"

#include "audit/write/runs.h"
#include "base/file.h"
#include "policy/spec/inject.h"

#include <sys/stat.h>

/* Anything left out would weaken the sandbox, so one failure spoils the whole. */
struct welcome {
    json_t *env, *hidden, *withheld, *secret_files;
    bool failed;
};

static void append(struct welcome *welcome, json_t *list, const char *text)
{
    welcome->failed |= json_array_append_new(list, json_string(text)) != 0;
}

static void add_placeholder(void *context, const char *variable, const char *value)
{
    struct welcome *welcome = context;
    welcome->failed |= json_object_set_new(welcome->env, variable, json_string(value)) != 0;
}

static void withhold(struct welcome *welcome, const struct secret_source *source)
{
    if (!source)
        return;
    if (source->kind == SECRET_ENV)
        append(welcome, welcome->withheld, source->subject);
    if (source->kind == SECRET_FILE &&
        !json_is_true(json_object_get(welcome->secret_files, source->subject)))
        welcome->failed |= json_object_set_new(welcome->secret_files, source->subject,
                                               json_boolean(source->refresh_ms > 0)) != 0;
    for (size_t i = 0; i < source->input_count; i++)
        withhold(welcome, source->inputs[i]);
}

static void withhold_all(struct welcome *welcome, const struct secret_specs *specs)
{
    if (!specs)
        return;
    for (const struct secret_source *source = specs->named; source; source = source->next)
        withhold(welcome, source);
    for (const struct secret_source *source = specs->gateway; source; source = source->next)
        withhold(welcome, source);
    withhold(welcome, specs->vault_login);
    withhold(welcome, specs->aws_login);
    withhold(welcome, specs->gcp_login);
}

static void hide_all(struct welcome *welcome, const struct keeper *keeper)
{
    const struct policy *policy = keeper->current->policy;
    for (size_t i = 0; i < policy->private_file_count; i++)
        append(welcome, welcome->hidden, policy->private_files[i]);

    /* Whatever this policy says, the records of other runs are there, and perhaps a CA. */
    struct problem ignored;
    AUTO_FREE char *runs = audit_runs_directory(&ignored);
    AUTO_FREE char *state = state_directory(&ignored);
    AUTO_FREE char *key = state ? path_join(state, AUTHORITY_KEY_FILE) : NULL;
    if (runs)
        append(welcome, welcome->hidden, runs);
    if (key)
        append(welcome, welcome->hidden, key);
    AUTO_FREE char *audit = keeper->run_audit_path ? realpath(keeper->run_audit_path, NULL) : NULL;
    struct stat status;
    if (audit && stat(audit, &status) == 0 && S_ISREG(status.st_mode))
        append(welcome, welcome->hidden, audit);
}

json_t *attach_reply_message(const struct keeper *keeper, const struct ruleset *ruleset)
{
    struct welcome welcome = {json_object(), json_array(), json_array(), json_object()};
    ruleset_placeholders(ruleset, add_placeholder, &welcome);
    hide_all(&welcome, keeper);
    withhold_all(&welcome, keeper->current->policy->secrets);
    AUTO_BUF struct buf trusted = {0};
    keeper_write_trusted(keeper, keeper->current, &trusted);

    json_t *message = json_pack("{ss so so so so ss}", "type", "attached", "env", welcome.env,
                                "hidden", welcome.hidden, "withheld", welcome.withheld,
                                "secret_files", welcome.secret_files, "ca", buf_text(&trusted));
    if (!welcome.failed && !trusted.failed)
        return message;
    json_decref(message);
    return NULL;
}

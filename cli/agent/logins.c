#include "base/file.h"
#include "cli/agent/agent.h"
#include "policy/spec/secret.h"
#include "secrets/json_path.h"

#include <unistd.h>

/* NULL for a login in a variable, and for a user with no home. */
static const char *file_of(const struct agent *agent, const struct agent_login *login)
{
    const char *path = NULL;
    if (!login->file || !read_path(agent->reader, node_get(login->secret, "file"), &path))
        return NULL;
    const char *folder = login->folder_variable ? getenv(login->folder_variable) : NULL;
    if (folder && folder[0] == '/')
        return arena_printf(agent->reader->arena, "%s%s", folder, strrchr(path, '/')).at;
    return path;
}

static const char *text_at(json_t *json, const char *place)
{
    return json_string_value(json_path_find(json, place[0] == '/', slice_of(place)));
}

/* Whether the host has the login. If so, notes what it passes. */
static bool take(struct agent *agent, const struct agent_login *login, const char *file)
{
    if (login->variable)
        return slice_trim(slice_of(getenv(login->variable))).len > 0;
    AUTO_BUF struct buf text = {.sensitive = true};
    struct problem problem;
    if (!file || access(file, F_OK) != 0)
        return false;
    if (!file_read(file, SECRET_VALUE_BYTES, &text, &problem)) {
        say("%s", problem.text);
        return false;
    }
    if (!login->key)
        return text.len > 0;
    json_t *json = json_loadb(buf_text(&text), text.len, 0, NULL);
    bool present = slice_of(text_at(json, login->key)).len > 0;
    for (size_t i = 0; present && login->pass && i < login->pass->count; i++) {
        const char *value = text_at(
            json, node_value(login->pass, i)->text.len ? node_value(login->pass, i)->text.at : "");
        if (value)
            buf_printf(&agent->passed, "%s=%s%c", node_key(login->pass, i)->text.at, value, '\0');
    }
    if (!json)
        say("%s is not JSON, so it is not used; log in again on the host", file);
    json_decref(json);
    return present;
}

static bool injects_for(const struct policy *policy, const char *provider)
{
    for (size_t i = 0; i < policy->top->allow_count; i++) {
        const struct rule *rule = policy->top->allows[i];
        if (rule->inject && slice_find(rule->text, slice_of(provider)) < rule->text.len)
            return true;
    }
    return false;
}

static bool lists(struct slice names, const char *name)
{
    for (struct slice item; slice_take_until(&names, '\0', &item);)
        if (slice_equal(item, slice_of(name)))
            return true;
    return false;
}

static void say_none_found(const struct agent *agent)
{
    AUTO_BUF struct buf variables = {0};
    bool has_file = false;
    for (size_t i = 0; i < agent->spec.login_count; i++) {
        const struct agent_login *login = &agent->spec.logins[i];
        has_file |= login->file != NULL;
        if (login->variable)
            buf_printf(&variables, "%s%s", variables.len ? " or " : "export ", login->variable);
    }
    say("%s has no key or login, so it cannot reach a model; %s%s%s", agent->name,
        buf_text(&variables), variables.len && has_file ? ", or " : "",
        has_file ? "log in with it on the host" : "");
}

void agent_add_to_source(struct agent *agent, const struct policy *own,
                         struct policy_source *source)
{
    policy_source_add(source, SOURCE_AGENT_NAME, agent->origin);
    policy_source_add(source, SOURCE_AGENT, agent->yaml.at);
    if (!source->home)
        source->home = agent->reader->home;
    if (!own)
        return;
    AUTO_BUF struct buf served = {0};
    for (size_t i = 0; i < agent->spec.login_count; i++) {
        const struct agent_login *login = &agent->spec.logins[i];
        if (lists(buf_slice(&served), login->provider))
            continue;
        const char *file = file_of(agent, login);
        bool is_own = injects_for(own, login->provider);
        if (!is_own && !take(agent, login, file))
            continue;
        buf_printf(&served, "%s%c", login->provider, '\0');
        AUTO_BUF struct buf entry = {0};
        buf_printf(&entry, "%zu %s", i, file ? file : "");
        if (!is_own)
            policy_source_add(source, SOURCE_AGENT_LOGIN, buf_text(&entry));
    }
    if (agent->spec.login_count && !served.len)
        say_none_found(agent);
}

bool agent_add_logins_to_spec(const struct agent *agent, struct sandbox_spec *spec)
{
    for (struct slice rest = buf_slice(&agent->passed), setting;
         slice_take_until(&rest, '\0', &setting);)
        if (!sandbox_spec_add_flag(agent->reader, "env", setting.at, spec))
            return false;
    for (size_t i = 0; i < agent->spec.login_count; i++) {
        const char *file = file_of(agent, &agent->spec.logins[i]);
        if (file && access(file, F_OK) == 0 &&
            !sandbox_spec_add_flag(agent->reader, "hide", file, spec))
            return false;
    }
    return true;
}

#include "sandbox/git/accept.h"

#include "base/charset.h"
#include "sandbox/git/values.h"

bool git_list_logged_ids(const struct git_store *store, struct slice log, json_t *objects)
{
    while (log.len) {
        struct slice line = slice_take_item(&log, '\n');
        char id[NAME_MAX];
        if (!git_is_id(store, slice_take_item(&line, ' ')) ||
            !slice_to_text(slice_take_item(&line, ' '), id, sizeof id) ||
            !git_is_id(store, slice_of(id)) || json_object_size(objects) > GIT_MAX_VALUES)
            return false;
        git_map_set(objects, id, "missing");
    }
    return true;
}

/* MERGE_HEAD has a line for each parent. False if a line is not an id. */
static bool list_ids(const struct git_store *store, const char *key, const char *value,
                     json_t *objects)
{
    struct slice name = slice_of(key), rest = slice_of(value);
    if (strcmp(key, GIT_STASH_LOG) == 0)
        return git_list_logged_ids(store, rest, objects);
    bool several = slice_ends(name, SLICE("MERGE_HEAD")) && !slice_starts(name, SLICE("refs/"));
    do {
        char id[NAME_MAX];
        if (!slice_to_text(several ? slice_take_item(&rest, '\n') : rest, id, sizeof id) ||
            !git_is_id(store, slice_of(id)))
            return false;
        git_map_set(objects, id, "missing");
    } while (several && rest.len);
    return true;
}

void git_list_needed_ids(const struct git_store *store, const char *key, const char *value,
                         json_t *objects)
{
    if (git_value_kind(key) == VALUE_REF || strcmp(key, GIT_STASH_LOG) == 0)
        list_ids(store, key, value, objects);
}

static bool accept_ids(const struct git_store *store, const char *key, const char *value,
                       json_t *objects)
{
    AUTO_JSON json_t *ids = must_have(json_object());
    if (!list_ids(store, key, value, ids))
        return git_store_report(store, GIT_FAILED, "the sandbox's %s is damaged", key);
    bool any_type = slice_starts(slice_of(key), SLICE("refs/tags/")) ||
                    slice_ends(slice_of(key), SLICE("MERGE_HEAD"));
    const char *id;
    json_t *unused;
    json_object_foreach (ids, id, unused) {
        const char *type = git_map_get(objects, id);
        if (!type || strcmp(type, "missing") == 0 || (!any_type && strcmp(type, "commit") != 0))
            return git_store_report(store, GIT_FAILED,
                                    "%s is not carried, since %s is not a commit that the host has",
                                    key, id);
    }
    return true;
}

/* A host without a valid HEAD would take the work tree itself for a repository. */
static bool accept_ref(const struct git_store *store, const char *key, const char *value,
                       json_t *host, json_t *objects)
{
    struct slice name = slice_of(key), target = slice_of(value);
    bool in_refs = slice_starts(name, SLICE("refs/"));
    bool is_head = !in_refs && !slice_ends(name, SLICE("_HEAD"));
    if (!value)
        return !is_head || git_store_report(store, GIT_CARRIED, "the host keeps its %s", key);
    char parent[PATH_MAX];
    git_join(parent, key, "");
    for (char *slash; in_refs && (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        if (json_object_get(host, parent))
            return git_store_report(store, GIT_FAILED, "%s cannot be made beside the host's %s",
                                    key, parent);
    }
    if (!slice_take_prefix(&target, SLICE("ref: ")))
        return accept_ids(store, key, value, objects);
    bool in_place = is_head ? slice_starts(target, SLICE("refs/heads/"))
                            : slice_starts(name, SLICE("refs/remotes/")) &&
                                  slice_starts(target, SLICE("refs/remotes/"));
    return (in_place && git_is_ref_name(target.at)) ||
           git_store_report(store, GIT_CARRIED, "%s is not carried, since it leads to %s", key,
                            target.at);
}

static bool has_only(struct slice text, const char *punctuation)
{
    return text.len && ascii_alnum(text.at[0]) && is_alnum_or(text, punctuation);
}

/* Any other kind of URL could name a program, or a repository that the sandbox made. */
static bool is_https_or_ssh(const char *url)
{
    struct slice rest = slice_of(url), host;
    if (!has_only(rest, "-._~:/@+%") || strstr(url, "::") || strstr(url, "@-") || strstr(url, ":-"))
        return false;
    if (slice_take_prefix(&rest, SLICE("https://")) || slice_take_prefix(&rest, SLICE("ssh://")))
        return has_only(slice_take_item(&rest, '/'), "-._:@");
    return !strstr(url, "://") && slice_take_until(&rest, ':', &host) && has_only(host, "-._@");
}

struct remote_search {
    struct slice name;
    bool found;
};

static void note_remote(void *owner, const char *key, UNUSED const char *value)
{
    struct remote_search *search = owner;
    struct slice name;
    search->found |=
        git_config_matches(key, "remote", "url", &name) && slice_equal(name, search->name);
}

static bool host_has_remote(const struct git_store *store, struct slice name)
{
    struct remote_search search = {name};
    CLEANUP(git_config_free) struct git_config config = {note_remote, &search};
    git_config_read(&config, store->path, "config");
    git_config_read(&config, store->path, "config.worktree");
    git_config_read_global(&config);
    return search.found;
}

static const char *refusal_of_setting(const struct git_store *store, const char *key,
                                      const char *value, bool exists)
{
    struct slice name = {strchr(key, '.') + 1, (size_t)(strrchr(key, '.') - strchr(key, '.') - 1)};
    char ref[PATH_MAX];
    snprintf(ref, sizeof ref, "refs/heads/%.*s", SLICE_ARG(name));
    bool is_remote = git_config_matches(key, "remote", "url", NULL);
    if (!git_is_ref_name(ref) || (is_remote && !has_only(name, "-._")))
        return "its name is not a plain one";
    if (is_remote || git_config_matches(key, "submodule", "url", NULL)) {
        if (exists || !value || (is_remote && host_has_remote(store, name)))
            return "a sandbox cannot change or remove a URL that the host has";
        return is_https_or_ssh(value) ? NULL : "only https and ssh URLs are carried";
    }
    if (!value)
        return NULL;
    if (git_config_matches(key, "branch", "merge", NULL))
        return git_is_ref_name(value) ? NULL : "it names no ref";
    if (git_config_matches(key, "branch", "rebase", NULL) ||
        git_config_matches(key, "submodule", "active", NULL))
        return strcmp(value, "true") == 0 || strcmp(value, "false") == 0
                   ? NULL
                   : "it is neither true nor false";
    return strcmp(value, ".") == 0 || host_has_remote(store, slice_of(value))
               ? NULL
               : "it names no remote of the host's";
}

bool git_accept_value(const struct git_store *store, const char *key, const char *value,
                      json_t *host, json_t *objects)
{
    switch (git_value_kind(key)) {
    case VALUE_REF:
        return accept_ref(store, key, value, host, objects);
    case VALUE_FILE:
        return !value || strcmp(key, GIT_STASH_LOG) != 0 || accept_ids(store, key, value, objects);
    case VALUE_SPARSE:
        return true;
    case VALUE_CONFIG:
        break;
    }
    const char *setting = key + strlen(GIT_CONFIG_KEY);
    const char *why = refusal_of_setting(store, setting, value, json_object_get(host, key));
    return !why || git_store_report(store, GIT_CARRIED, "%s is not carried: %s", setting, why);
}

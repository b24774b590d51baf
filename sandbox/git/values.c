#include "sandbox/git/values.h"

#include "base/encoding.h"

#include <errno.h>
#include <time.h>

#define SPARSE_KEY "sparse:"
#define SYMBOLIC SLICE("ref: ")

/* Not refs/replace, with which one object could stand in for another. */
static const char *const carried_refs[] = {"refs/heads/", "refs/tags/", "refs/remotes/",
                                           "refs/notes/"};
static const char *const checkout_files[] = {"HEAD",        "MERGE_HEAD", "CHERRY_PICK_HEAD",
                                             "REVERT_HEAD", "ORIG_HEAD",  "info/sparse-checkout"};

enum git_value_kind git_value_kind(const char *key)
{
    struct slice text = slice_of(key);
    if (slice_starts(text, SLICE(GIT_CONFIG_KEY)))
        return VALUE_CONFIG;
    if (slice_starts(text, SLICE(SPARSE_KEY)))
        return VALUE_SPARSE;
    return slice_starts(text, SLICE("refs/")) || slice_ends(text, SLICE("HEAD")) ? VALUE_REF
                                                                                 : VALUE_FILE;
}

bool git_values_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool git_is_id(const struct git_store *store, struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (hex_digit_value(text.at[i]) < 0 || ascii_lower(text.at[i]) != text.at[i])
            return false;
    return text.len == 2 * store->id_bytes;
}

bool git_is_ref_name(const char *name)
{
    struct slice rest = slice_of(name);
    for (size_t i = 0; i < rest.len; i++)
        if ((uint8_t)name[i] <= ' ' || strchr("\x7f~^:?*[\\", name[i]))
            return false;
    if (rest.len > PATH_MAX / 2 || strstr(name, "..") || strstr(name, "@{") ||
        slice_ends(rest, SLICE("/")) || slice_ends(rest, SLICE(".")) ||
        !slice_take_prefix(&rest, SLICE("refs/")))
        return false;
    while (rest.len) {
        struct slice part = slice_take_item(&rest, '/');
        if (!part.len || part.at[0] == '.' || slice_ends(part, SLICE(".lock")))
            return false;
    }
    return true;
}

static bool is_carried_ref(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(carried_refs); i++)
        if (slice_starts(slice_of(name), slice_of(carried_refs[i])))
            return git_is_ref_name(name);
    return strcmp(name, "refs/stash") == 0;
}

bool git_is_carried_setting(const char *key)
{
    static const char *const settings[][2] = {{"branch", "remote"},   {"branch", "merge"},
                                              {"branch", "rebase"},   {"branch", "pushremote"},
                                              {"remote", "url"},      {"submodule", "url"},
                                              {"submodule", "active"}};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (git_config_matches(key, settings[i][0], settings[i][1], NULL))
            return true;
    return false;
}

static bool read_file(json_t *values, int directory, const char *key)
{
    AUTO_BUF struct buf content = {0};
    if (!git_read_if_present(directory, key, &content))
        return false;
    struct slice text = buf_slice(&content);
    bool is_ref = git_value_kind(key) == VALUE_REF;
    AUTO_FREE char *value = must_have(slice_duplicate(is_ref ? slice_trim(text) : text));
    if (text.len)
        git_map_set(values, key, value);
    errno = EFBIG;
    return text.len <= (is_ref ? PATH_MAX : GIT_CONFIG_MAX_BYTES) &&
           json_object_size(values) <= GIT_MAX_VALUES;
}

static bool read_loose_refs(json_t *values, int directory, const char *path, int depth)
{
    AUTO_BUF struct buf files = {0};
    AUTO_BUF struct buf directories = {0};
    char child[PATH_MAX];
    errno = ELOOP;
    if (depth > GIT_MAX_DEPTH || !git_list_directory(directory, path, DT_REG, &files) ||
        !git_list_directory(directory, path, DT_DIR, &directories))
        return errno == ENOENT;
    EACH_TEXT (name, &files)
        if (is_carried_ref(git_join(child, path, name.at)) && !read_file(values, directory, child))
            return false;
    EACH_TEXT (name, &directories)
        if (!read_loose_refs(values, directory, git_join(child, path, name.at), depth + 1))
            return false;
    return true;
}

/* After the loose ones, as git reads them, so that none is missed while git packs them. */
static bool read_packed_refs(json_t *values, int directory)
{
    AUTO_BUF struct buf content = {0};
    if (!git_read_if_present(directory, "packed-refs", &content))
        return false;
    for (struct slice rest = buf_slice(&content); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        char id[NAME_MAX], name[PATH_MAX];
        if (slice_to_text(slice_take_item(&line, ' '), id, sizeof id) &&
            slice_to_text(line, name, sizeof name) && is_carried_ref(name) &&
            !json_object_get(values, name))
            git_map_set(values, name, id);
        errno = EFBIG;
        if (json_object_size(values) > GIT_MAX_VALUES)
            return false;
    }
    return true;
}

static void read_sparse_mode(json_t *values, json_t *config, int directory, const char *checkout)
{
    char path[PATH_MAX];
    AUTO_JSON json_t *own = git_config_load(directory, git_join(path, checkout, "config.worktree"));
    if (!git_config_is_true(git_map_get(config, "extensions.worktreeconfig")))
        json_object_clear(own);
    json_object_update_missing(own, config);
    snprintf(path, sizeof path, SPARSE_KEY "%s", checkout);
    bool cone = git_config_is_true(git_map_get(own, "core.sparsecheckoutcone"));
    if (git_config_is_true(git_map_get(own, "core.sparsecheckout")))
        git_map_set(values, path, cone ? "cone" : "patterns");
}

json_t *git_values_read(const struct git_store *store, int directory)
{
    AUTO_JSON json_t *values = must_have(json_object());
    AUTO_JSON json_t *config = git_config_load(directory, "config");
    char path[PATH_MAX];
    if (directory < 0 || !read_loose_refs(values, directory, "refs", 0) ||
        !read_packed_refs(values, directory) || !read_file(values, directory, GIT_STASH_LOG))
        return NULL;
    for (size_t i = 0; i < store->checkout_count; i++) {
        const char *checkout = store->checkouts[i].directory;
        for (size_t j = 0; j < COUNT_OF(checkout_files); j++)
            if (!read_file(values, directory, git_join(path, checkout, checkout_files[j])))
                return NULL;
        read_sparse_mode(values, config, directory, checkout);
    }
    const char *key;
    json_t *setting;
    json_object_foreach (config, key, setting) {
        AUTO_FREE char *value = git_url_without_login(json_string_value(setting));
        snprintf(path, sizeof path, GIT_CONFIG_KEY "%s", key);
        if (git_is_carried_setting(key))
            git_map_set(values, path, value);
    }
    return json_incref(values);
}

/* The ref's line in packed-refs, and the next if that holds a tag's target. Empty if it has none.
 */
static struct slice find_packed(struct slice packed, const char *name)
{
    char ending[PATH_MAX];
    size_t len = (size_t)snprintf(ending, sizeof ending, " %s\n", name);
    size_t start = slice_find(packed, slice_of(ending));
    if (!packed.at || start == packed.len)
        return slice_after(packed, start);
    struct slice after = slice_after(packed, start + len);
    while (start && packed.at[start - 1] != '\n')
        start--;
    if (slice_starts(after, SLICE("^")))
        slice_take_item(&after, '\n');
    return slice_first(slice_after(packed, start), packed.len - start - after.len);
}

static bool remove_ref(const struct git_store *store, int directory, const char *name)
{
    AUTO_GIT_LOCK struct git_lock lock = {0};
    AUTO_BUF struct buf packed = {0};
    AUTO_BUF struct buf others = {0};
    char log[PATH_MAX];
    if (!git_lock(&lock, directory, "packed-refs", store->carry->owner) ||
        !git_read_if_present(directory, "packed-refs", &packed))
        return false;
    struct slice all = buf_slice(&packed), line = find_packed(all, name);
    if (line.len) {
        buf_add(&others, slice_first(all, (size_t)(line.at - all.at)));
        buf_add(&others, slice_after(all, others.len + line.len));
        if (others.failed || !git_write(directory, "packed-refs", buf_slice(&others)))
            return false;
    }
    return git_remove(directory, name) &&
           (!strcmp(name, "refs/stash") || git_remove(directory, git_join(log, "logs", name)));
}

/* So that `git reflog` can undo what a sandbox did to a branch. */
static bool log_update(const struct git_store *store, const char *name, const char *old,
                       const char *value)
{
    if (!slice_starts(slice_of(name), SLICE("refs/heads/")) || !git_is_id(store, slice_of(value)))
        return true;
    AUTO_BUF struct buf line = {0};
    char log[PATH_MAX];
    if (git_is_id(store, slice_of(old)))
        buf_add_text(&line, old);
    else
        buf_printf(&line, "%0*d", (int)(2 * store->id_bytes), 0);
    buf_printf(&line, " %s yett <yett@localhost> %lld +0000\tyett: from sandbox %s\n", value,
               (long long)time(NULL), store->carry->id);
    return git_append(store->host, git_join(log, "logs", name), buf_slice(&line));
}

static bool write_file(const struct git_store *store, int directory, const char *key,
                       const char *old, const char *value)
{
    AUTO_GIT_LOCK struct git_lock lock = {0};
    AUTO_JSON json_t *read = must_have(json_object());
    AUTO_BUF struct buf text = {0};
    bool packable = slice_starts(slice_of(key), SLICE("refs/"));
    if (!git_lock(&lock, directory, key, store->carry->owner) || !read_file(read, directory, key))
        return false;
    char packed[NAME_MAX];
    const char *now = git_map_get(read, key);
    if (!now && packable) {
        if (!git_read_if_present(directory, "packed-refs", &text))
            return false;
        struct slice line = find_packed(buf_slice(&text), key);
        if (line.len && slice_to_text(slice_take_item(&line, ' '), packed, sizeof packed))
            now = packed;
    }
    errno = EAGAIN;
    if (!git_values_equal(now, old) && !git_values_equal(now, value))
        return false;
    if (!value)
        return packable ? remove_ref(store, directory, key) : git_remove(directory, key);
    buf_truncate(&text, 0);
    buf_printf(&text, "%s%s", value, git_value_kind(key) == VALUE_REF ? "\n" : "");
    return git_values_equal(now, value) ||
           (!text.failed && (directory != store->host || log_update(store, key, now, value)) &&
            git_write(directory, key, buf_slice(&text)));
}

/* `settings` are keys and values in turn, up to a NULL key. */
static bool edit_config(const struct git_store *store, int directory, const char *path,
                        const char *const *settings)
{
    AUTO_GIT_LOCK struct git_lock lock = {0};
    AUTO_BUF struct buf text = {0};
    if (!git_lock(&lock, directory, path, store->carry->owner) ||
        !git_read_if_present(directory, path, &text))
        return false;
    for (; settings[0]; settings += 2)
        git_config_edit(&text, settings[0], settings[1]);
    return git_write(directory, path, buf_slice(&text));
}

static bool write_setting(const struct git_store *store, int directory, const char *key,
                          const char *old, const char *value)
{
    char fetch[PATH_MAX], refs[PATH_MAX];
    struct slice remote = {0};
    bool new_remote = !old && git_config_matches(key, "remote", "url", &remote);
    snprintf(fetch, sizeof fetch, "remote.%.*s.fetch", SLICE_ARG(remote));
    snprintf(refs, sizeof refs, "+refs/heads/*:refs/remotes/%.*s/*", SLICE_ARG(remote));
    /* If the value is there already, only a lock that a killed process left needs removing. */
    return edit_config(store, directory, "config",
                       (const char *[]){git_values_equal(old, value) ? NULL : key, value,
                                        new_remote ? fetch : NULL, refs, NULL});
}

static bool write_sparse_mode(const struct git_store *store, int directory, const char *checkout,
                              const char *mode)
{
    AUTO_JSON json_t *config = git_config_load(directory, "config");
    char path[PATH_MAX];
    bool per_worktree = git_config_is_true(git_map_get(config, "extensions.worktreeconfig"));
    if (!per_worktree && checkout[0]) {
        /* With the extension, these two would start to apply to every work tree. */
        errno = ENOTSUP;
        if (git_map_get(config, "core.worktree") ||
            git_config_is_true(git_map_get(config, "core.bare")) ||
            !edit_config(store, directory, "config",
                         (const char *[]){"extensions.worktreeconfig", "true", NULL}))
            return false;
        per_worktree = true;
    }
    return edit_config(
        store, directory, per_worktree ? git_join(path, checkout, "config.worktree") : "config",
        (const char *[]){"core.sparsecheckout", mode ? "true" : "false", "core.sparsecheckoutcone",
                         git_values_equal(mode, "cone") ? "true" : "false", NULL});
}

bool git_values_write(const struct git_store *store, int directory, const char *key,
                      const char *old, const char *value)
{
    switch (git_value_kind(key)) {
    case VALUE_CONFIG:
        return write_setting(store, directory, key + strlen(GIT_CONFIG_KEY), old, value);
    case VALUE_SPARSE:
        return write_sparse_mode(store, directory, key + strlen(SPARSE_KEY), value);
    case VALUE_REF:
    case VALUE_FILE:
        break;
    }
    return write_file(store, directory, key, old, value);
}

json_t *git_values_load_base(const struct git_store *store)
{
    AUTO_BUF struct buf content = {0};
    if (!git_read_if_present(store->base, "values", &content))
        return NULL;
    json_t *values = must_have(json_object());
    for (struct slice rest = buf_slice(&content), key, value;
         slice_take_until(&rest, '\0', &key) && slice_take_until(&rest, '\0', &value);)
        git_map_set(values, key.at, value.at);
    return values;
}

bool git_values_save_base(const struct git_store *store, json_t *values)
{
    AUTO_BUF struct buf content = {0};
    const char *key;
    json_t *value;
    json_object_foreach (values, key, value) {
        git_list_add(&content, key);
        git_list_add(&content, json_string_value(value));
    }
    return git_write(store->base, "values", buf_slice(&content));
}

const char *git_values_head(json_t *values, const struct git_checkout *checkout)
{
    char key[PATH_MAX];
    const char *head = git_map_get(values, git_join(key, checkout->directory, "HEAD"));
    return slice_starts(slice_of(head), SYMBOLIC) ? git_map_get(values, head + SYMBOLIC.len) : head;
}

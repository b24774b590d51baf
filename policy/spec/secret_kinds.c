/* The settings of each kind of secret. */
#include "policy/spec/secret_reader.h"

#include "base/encoding.h"
#include "policy/pasted_key.h"

#include <inttypes.h>

enum { MAX_REPOSITORIES = 500, SESSION_POLICY_BYTES = 8 * KIB };
enum { STS_LEAST_SECONDS = 900, STS_MOST_SECONDS = 43200 };

static bool read_env(struct source_reader *r, const struct node *settings, struct secret_source *s)
{
    const struct node *name;
    if (!read_required(r->reader, settings, "name", &name) ||
        !read_variable(r->reader, name, &s->subject))
        return false;
    /* Later messages quote the name. One in capitals is never taken for a pasted key. */
    if (text_holds_key(name->text) && strpbrk(s->subject, "abcdefghijklmnopqrstuvwxyz"))
        return node_error(r->reader, name,
                          "this looks like the key itself; give the name of a variable that holds "
                          "it, in capitals, such as API_KEY");
    return true;
}

/* The token's URL is the endpoint, and the other settings are the parameters. */
static bool read_renewal(struct reader *reader, const struct node *settings,
                         struct secret_source *s)
{
    const struct node *renew = node_get(settings, "renew"), *url, *needed;
    return !renew ||
           (read_map(reader, renew,
                     NAMES("token_url", "client_id", "refresh_token", "expires_at", "id_token",
                           "renewed_at", "lock")) &&
            read_required(reader, settings, "key", &needed) &&
            read_required(reader, renew, "client_id", &needed) &&
            read_required(reader, renew, "refresh_token", &needed) &&
            read_required(reader, renew, "token_url", &url) &&
            read_endpoint(reader, url, &s->endpoint) && read_pairs(reader, renew, &s->parameters));
}

static bool read_file(struct source_reader *r, const struct node *settings, struct secret_source *s)
{
    const struct node *path;
    return read_required(r->reader, settings, "path", &path) &&
           read_private_path(r->reader, path, &s->subject) && read_renewal(r->reader, settings, s);
}

static bool read_command(struct source_reader *r, const struct node *settings,
                         struct secret_source *s)
{
    const struct node *list;
    if (!read_required(r->reader, settings, "args", &list))
        return false;
    s->word_count = node_list_count(list);
    if (s->word_count == 0 || (list->kind == NODE_TEXT && slice_has_byte(list->text, ' ')))
        return node_error(r->reader, list,
                          "a command is a list, since no shell reads it: [pass, show, openai]");
    struct slice *words = READER_NEW(r->reader, struct slice, s->word_count);
    if (!words)
        return false;
    for (size_t i = 0; i < s->word_count; i++) {
        const struct node *word = node_list_item(list, i);
        if (word->kind == NODE_LIST || word->kind == NODE_MAP)
            return node_error(r->reader, word, "an argument is text; put it in quotes");
        words[i] = word->kind == NODE_TEXT ? word->text : SLICE("");
    }
    s->words = words;
    s->subject = words[0].at;
    s->directory = reader_printf(r->reader, "%s", r->reader->directory);
    /* A script beside the policy may lie in a workspace, and the host runs it at each refresh. */
    const char *script;
    bool beside = slice_has_byte(words[0], '/') && !slice_starts(words[0], SLICE("/"));
    return s->directory &&
           (!beside || read_private_path(r->reader, node_list_item(list, 0), &script));
}

const char *vault_clean_path(struct reader *reader, struct slice path)
{
    char *clean = READER_NEW(reader, char, path.len + 1);
    size_t used = 0;
    while (clean && path.len) {
        struct slice step = slice_take_item(&path, '/');
        if (used && step.len)
            clean[used++] = '/';
        memcpy(clean + used, step.at, step.len);
        used += step.len;
    }
    return clean;
}

static bool read_vault_path(struct source_reader *r, const struct node *settings,
                            struct secret_source *s)
{
    const struct secret_source *login = r->specs->vault_login;
    if (!login)
        return node_error(r->reader, settings,
                          "no Vault is known; add backends: {vault: {address: URL, token: "
                          "{env: VAULT_TOKEN}}}");
    source_add_input(s, login);
    s->endpoint = login->endpoint;
    s->space = login->space;
    s->timeout_ms = login->timeout_ms;
    if (!read_required_string(r->reader, settings, "path", &s->subject))
        return false;
    s->subject = vault_clean_path(r->reader, slice_of(s->subject));
    return s->subject && read_string(r->reader, node_get(settings, "namespace"), &s->space) &&
           read_pairs(r->reader, node_get(settings, "data"), &s->parameters);
}

static bool read_vault(struct source_reader *r, const struct node *settings,
                       struct secret_source *s)
{
    bool dynamic = false;
    uint64_t version = 2, revision = 0;
    struct slice mount = {0};
    if (!read_vault_path(r, settings, s) ||
        !read_bool(r->reader, node_get(settings, "dynamic"), &dynamic) ||
        !read_number(r->reader, node_get(settings, "version"), 1, 2, &version) ||
        !read_number(r->reader, node_get(settings, "revision"), 1, UINT32_MAX, &revision) ||
        !read_text(r->reader, node_get(settings, "mount"), &mount))
        return false;
    if (dynamic) {
        s->kind = SECRET_VAULT_LEASE;
        return true;
    }
    if (s->parameters.count || (revision && version == 1))
        return node_error(r->reader, settings, "'data' is for leases, and 'revision' for KV 2");
    struct slice path = slice_of(s->subject);
    mount = slice_of(vault_clean_path(r->reader, mount));
    if (!mount.at)
        return false;
    if (!mount.len && (!slice_take_until(&path, '/', &mount) || !path.len))
        return node_error(r->reader, node_get(settings, "path"),
                          "expected MOUNT/PATH as for 'vault kv get', such as secret/ci/github");
    if (!node_get(settings, "version")) {
        s->kv_path = reader_printf(r->reader, "%.*s/%.*s", SLICE_ARG(mount), SLICE_ARG(path));
        if (!s->kv_path)
            return false;
    }
    s->nested_data = version == 2;
    s->subject = reader_printf(r->reader, "%.*s/%s%.*s", SLICE_ARG(mount),
                               s->nested_data ? "data/" : "", SLICE_ARG(path));
    if (!s->subject || !revision)
        return s->subject != NULL;
    const char *number = reader_printf(r->reader, "%" PRIu64, revision);
    return number && add_pair(r->reader, &s->parameters, "version", number);
}

/* Sends the setting along under another name, if it is there. */
static bool read_parameter(struct reader *reader, const struct node *settings, const char *key,
                           const char *name, struct secret_source *s)
{
    const char *value = NULL;
    return read_string(reader, node_get(settings, key), &value) &&
           add_pair(reader, &s->parameters, name, value);
}

/* The nearest of the secret's own setting, the backend's for this service, and the backend's. */
static bool read_aws_place(struct source_reader *r, const struct node *settings,
                           const char *service_endpoint, struct secret_source *s)
{
    const struct node *aws = r->specs->aws;
    return read_string(r->reader, node_get(aws, "region"), &s->region) &&
           read_string(r->reader, node_get(settings, "region"), &s->region) &&
           read_endpoint(r->reader, node_get(aws, "endpoint"), &s->endpoint) &&
           read_endpoint(r->reader, node_get(aws, service_endpoint), &s->endpoint) &&
           read_endpoint(r->reader, node_get(settings, "endpoint"), &s->endpoint) &&
           add_aws_login(r, s);
}

static bool read_aws_secret(struct source_reader *r, const struct node *settings,
                            struct secret_source *s)
{
    return read_required_string(r->reader, settings, "name", &s->subject) &&
           read_parameter(r->reader, settings, "stage", "VersionStage", s) &&
           read_parameter(r->reader, settings, "version_id", "VersionId", s) &&
           read_aws_place(r, settings, "secrets_endpoint", s);
}

/* IAM reads every scalar as a string, so no type need be guessed. */
static void write_json(const struct node *node, struct buf *out)
{
    if (node->kind != NODE_LIST && node->kind != NODE_MAP) {
        json_quote(out, node->text);
        return;
    }
    bool is_map = node->kind == NODE_MAP;
    buf_add_byte(out, is_map ? '{' : '[');
    for (size_t i = 0; i < node->count && out->len <= SESSION_POLICY_BYTES; i++) {
        buf_add_text(out, i ? "," : "");
        if (is_map) {
            json_quote(out, node_key(node, i)->text);
            buf_add_byte(out, ':');
        }
        write_json(is_map ? node_value(node, i) : node->items[i], out);
    }
    buf_add_byte(out, is_map ? '}' : ']');
}

static bool read_session_policy(struct reader *reader, const struct node *settings,
                                struct secret_source *s)
{
    const struct node *node = node_get(settings, "policy");
    if (!node && node_find_key(settings, "policy"))
        return node_error(reader, settings,
                          "'policy' is empty; write one, or leave the key out to get all that the "
                          "role has");
    if (!node || node->kind != NODE_MAP)
        return read_parameter(reader, settings, "policy", "Policy", s);
    AUTO_BUF struct buf json = {0};
    write_json(node, &json);
    if (json.failed || json.len > SESSION_POLICY_BYTES)
        return node_error(reader, node, "a session policy is at most %d bytes; shorten it",
                          SESSION_POLICY_BYTES);
    const char *text = reader_printf(reader, "%s", buf_text(&json));
    return text && add_pair(reader, &s->parameters, "Policy", text);
}

static bool read_sts(struct source_reader *r, const struct node *settings, struct secret_source *s)
{
    const struct node *duration = node_get(settings, "duration");
    int64_t ms = STS_LEAST_SECONDS * 1000;
    if (!read_duration(r->reader, duration, &ms))
        return false;
    if (ms / 1000 < STS_LEAST_SECONDS || ms / 1000 > STS_MOST_SECONDS)
        return node_error(r->reader, duration, "an STS session lasts from 15m to 12h");
    const char *seconds = reader_printf(r->reader, "%" PRId64, ms / 1000);
    return seconds && add_pair(r->reader, &s->parameters, "DurationSeconds", seconds) &&
           read_required_string(r->reader, settings, "role_arn", &s->subject) &&
           read_string(r->reader, node_get(settings, "session_name"), &s->role) &&
           read_parameter(r->reader, settings, "external_id", "ExternalId", s) &&
           read_session_policy(r->reader, settings, s) &&
           read_aws_place(r, settings, "sts_endpoint", s);
}

bool read_aws_keys(struct source_reader *r, const struct node *settings, struct secret_source *s)
{
    return read_input(r, settings, "access_key_id", INPUT_ID, s) &&
           read_input(r, settings, "secret_access_key", INPUT_SECRET, s) &&
           read_input(r, settings, "session_token", INPUT_OPTIONAL_SECRET, s);
}

static bool read_gcp_secret(struct source_reader *r, const struct node *settings,
                            struct secret_source *s)
{
    const char *name, *project = NULL, *version = "latest";
    if (!read_required_string(r->reader, settings, "name", &name) ||
        !read_string(r->reader, node_get(r->specs->gcp, "project"), &project) ||
        !read_string(r->reader, node_get(settings, "project"), &project) ||
        !read_string(r->reader, node_get(settings, "version"), &version) ||
        !read_endpoint(r->reader, node_get(r->specs->gcp, "endpoint"), &s->endpoint) ||
        !read_endpoint(r->reader, node_get(settings, "endpoint"), &s->endpoint))
        return false;
    if (!slice_starts(slice_of(name), SLICE("projects/"))) {
        if (!project)
            return node_error(r->reader, settings,
                              "add 'project', or write projects/PROJECT/secrets/NAME");
        name = reader_printf(r->reader, "projects/%s/secrets/%s", project, name);
    }
    if (name && !strstr(name, "/versions/"))
        name = reader_printf(r->reader, "%s/versions/%s", name, version);
    s->subject = name;
    return name && add_gcp_login(r, s);
}

static bool read_scope(struct reader *reader, const struct node *node, struct secret_source *s)
{
    const struct slice *scopes = NULL;
    size_t count = 0;
    if (!read_texts(reader, node, &scopes, &count))
        return false;
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < count; i++)
        buf_printf(&text, "%s%s", i ? " " : "", scopes[i].at);
    if (count == 0)
        return true;
    const char *joined = reader_printf(reader, "%s", buf_text(&text));
    return joined && add_pair(reader, &s->parameters, "scope", joined);
}

static bool read_oauth2(struct source_reader *r, const struct node *settings,
                        struct secret_source *s)
{
    const struct node *url;
    unsigned in_body = 0;
    if (!read_required(r->reader, settings, "token_url", &url) ||
        !read_endpoint(r->reader, url, &s->endpoint) ||
        !read_string(r->reader, url, &s->endpoint) || /* Here a final slash counts. */
        !read_endpoint(r->reader, node_get(settings, "revoke_url"), &s->second_url) ||
        !read_string(r->reader, node_get(settings, "revoke_url"), &s->second_url) ||
        !read_choice(r->reader, node_get(settings, "auth"), NAMES("basic", "body"), &in_body))
        return false;
    s->login_in_body = in_body;
    return read_input(r, settings, "client_id", INPUT_ID, s) &&
           read_input(r, settings, "client_secret", INPUT_SECRET, s) &&
           read_scope(r->reader, node_get(settings, "scope"), s) &&
           read_parameter(r->reader, settings, "audience", "audience", s) &&
           read_pairs(r->reader, node_get(settings, "params"), &s->parameters);
}

/* The subject is the API path of the installation, or of the call that finds it. */
static bool read_installation(struct reader *reader, const struct node *settings,
                              struct secret_source *s)
{
    uint64_t id = 0;
    struct slice owner = {0}, repository = s->word_count ? s->words[0] : (struct slice){0};
    if (!read_number(reader, node_get(settings, "installation_id"), 1, INT64_MAX, &id) ||
        !read_text(reader, node_get(settings, "owner"), &owner))
        return false;
    if (id)
        s->subject = reader_printf(reader, "app/installations/%" PRIu64, id);
    else if (slice_has_byte(repository, '/'))
        s->subject = reader_printf(reader, "repos/%s/installation", repository.at);
    else if (owner.len && repository.len)
        s->subject = reader_printf(reader, "repos/%s/%s/installation", owner.at, repository.at);
    else if (owner.len)
        s->subject = reader_printf(reader, "orgs/%s/installation", owner.at);
    else
        return node_error(reader, settings,
                          "add 'installation_id' or 'owner', or write repositories as OWNER/NAME");
    return s->subject != NULL;
}

static bool read_github_app(struct source_reader *r, const struct node *settings,
                            struct secret_source *s)
{
    const struct node *repositories = node_get(settings, "repositories");
    s->endpoint = "https://api.github.com";
    if (!read_texts(r->reader, repositories, &s->words, &s->word_count) ||
        !read_pairs(r->reader, node_get(settings, "permissions"), &s->parameters))
        return false;
    if (s->word_count > MAX_REPOSITORIES)
        return node_error(r->reader, repositories, "GitHub takes at most %d", MAX_REPOSITORIES);
    /* GitHub would read an empty list as no narrowing at all. */
    if ((node_find_key(settings, "repositories") && !s->word_count) ||
        (node_find_key(settings, "permissions") && !s->parameters.count))
        return node_error(r->reader, settings,
                          "'repositories' or 'permissions' is empty; name some, or leave the key "
                          "out to get all that the installation has");
    return read_input(r, settings, "app_id", INPUT_ID, s) &&
           read_input(r, settings, "private_key", INPUT_SECRET, s) &&
           read_endpoint(r->reader, node_get(settings, "endpoint"), &s->endpoint) &&
           read_installation(r->reader, settings, s);
}

#define VAULT_SYNTAX(word)                                                                         \
    {                                                                                              \
        word, SECRET_VAULT, "path",                                                                \
            NAMES("path", "mount", "version", "revision", "namespace", "dynamic", "data",          \
                  SOURCE_KEYS),                                                                    \
            NAMES("kv", "version", "kv_version", "version", "field", "key", "lease", "dynamic"),   \
            read_vault                                                                             \
    }
#define LEASE_SYNTAX(word)                                                                         \
    {                                                                                              \
        word, SECRET_VAULT_LEASE, "path", NAMES("path", "namespace", "data", SOURCE_KEYS),         \
            NAMES("field", "key"), read_vault_path                                                 \
    }
#define OAUTH_SYNTAX(word)                                                                         \
    {                                                                                              \
        word, SECRET_OAUTH2, "token_url",                                                          \
            NAMES("token_url", "client_id", "client_secret", "scope", "audience", "params",        \
                  "auth", "revoke_url", SOURCE_KEYS),                                              \
            NAMES("url", "token_url", "endpoint", "token_url", "scopes", "scope"), read_oauth2     \
    }
#define STS_SYNTAX(word)                                                                           \
    {                                                                                              \
        word, SECRET_STS, "role_arn",                                                              \
            NAMES("role_arn", "policy", "duration", "external_id", "session_name", "region",       \
                  "endpoint", SOURCE_KEYS),                                                        \
            NAMES("role", "role_arn", "session_policy", "policy"), read_sts                        \
    }

const struct source_syntax source_syntaxes[] = {
    {"env", SECRET_ENV, "name", NAMES("name", SOURCE_KEYS), NULL, read_env},
    {"file", SECRET_FILE, "path", NAMES("path", "renew", SOURCE_KEYS), NULL, read_file},
    {"command", SECRET_COMMAND, "args", NAMES("args", SOURCE_KEYS), NULL, read_command},
    VAULT_SYNTAX("vault"),
    VAULT_SYNTAX("openbao"),
    LEASE_SYNTAX("vault_lease"),
    LEASE_SYNTAX("vault_dynamic"),
    {"aws_secret", SECRET_AWS, "name",
     NAMES("name", "stage", "version_id", "region", "endpoint", SOURCE_KEYS),
     NAMES("id", "name", "secret_id", "name", "version_stage", "stage", "field", "key"),
     read_aws_secret},
    {"gcp_secret", SECRET_GCP, "name", NAMES("name", "project", "version", "endpoint", SOURCE_KEYS),
     NAMES("field", "key"), read_gcp_secret},
    {"aws_keys", SECRET_AWS_KEYS, "access_key_id",
     NAMES("access_key_id", "secret_access_key", "session_token", SOURCE_KEYS), NULL,
     read_aws_keys},
    OAUTH_SYNTAX("oauth2"),
    OAUTH_SYNTAX("oauth"),
    {"github_app", SECRET_GITHUB_APP, "app_id",
     NAMES("app_id", "private_key", "installation_id", "owner", "repositories", "permissions",
           "endpoint", SOURCE_KEYS),
     NAMES("installation", "installation_id", "repos", "repositories", "api_url", "endpoint", "url",
           "endpoint"),
     read_github_app},
    STS_SYNTAX("sts"),
    STS_SYNTAX("aws_sts"),
    STS_SYNTAX("assume_role"),
    {0},
};

/* `backends:`: where the secret managers are, and how the gateway logs in to them. A login is a
 * source like any other, and the input of the secrets that need it. */
#include "policy/spec/secret_reader.h"

#include "base/url.h"

#define KUBERNETES_JWT_PATH "/var/run/secrets/kubernetes.io/serviceaccount/token"

/* At most one of the ways to log in; `way` is NULL if there is none. */
static bool choose_way(struct reader *reader, const struct node *settings, const char *const *ways,
                       const char **way)
{
    for (*way = NULL; *ways; ways++) {
        const struct node *node = node_get(settings, *ways);
        bool wanted = node != NULL;
        if (node && node->kind == NODE_TEXT && strcmp(*ways, "instance_role") == 0 &&
            !read_bool(reader, node, &wanted))
            return false;
        if (wanted && *way)
            return node_error(reader, node, "choose one login: '%s' or '%s'", *way, *ways);
        *way = wanted ? *ways : *way;
    }
    return true;
}

static bool way_is(const char *way, const char *name)
{
    return way && strcmp(way, name) == 0;
}

/* `token: SOURCE`, or `token_file: PATH` for short. */
static bool read_token(struct source_reader *r, const struct node *settings, const char *usual_path,
                       struct secret_source *login)
{
    const char *path = usual_path;
    if (!read_private_path(r->reader, node_get(settings, "token_file"), &path))
        return false;
    if (path && !node_get(settings, "token"))
        return add_default_input(r, SECRET_FILE, path, login);
    return read_input(r, settings, "token", INPUT_SECRET, login);
}

static bool read_vault_login(struct source_reader *r, const struct node *settings,
                             struct secret_source *login)
{
    const char *way;
    if (!choose_way(r->reader, settings, NAMES("token", "approle", "kubernetes"), &way))
        return false;
    if (!way)
        return add_default_input(r, SECRET_ENV, "VAULT_TOKEN", login);
    if (way_is(way, "token"))
        return read_input(r, settings, "token", INPUT_SECRET, login);

    const struct node *node = node_get(settings, way);
    login->subject = way;
    if (!read_string(r->reader, node_get(node, "mount"), &login->subject))
        return false;
    login->subject = vault_clean_path(r->reader, slice_of(login->subject));
    if (!login->subject)
        return false;
    if (way_is(way, "approle")) {
        login->kind = SECRET_VAULT_APPROLE;
        return read_map(r->reader, node, NAMES("role_id", "secret_id", "mount")) &&
               read_input(r, node, "role_id", INPUT_ID, login) &&
               read_input(r, node, "secret_id", INPUT_OPTIONAL_SECRET, login);
    }
    login->kind = SECRET_VAULT_KUBERNETES;
    return read_settings(r->reader, node, NAMES("role", "token", "token_file", "mount"),
                         NAMES("jwt", "token", "jwt_file", "token_file"), &node) &&
           read_required_string(r->reader, node, "role", &login->role) &&
           read_token(r, node, KUBERNETES_JWT_PATH, login);
}

static bool read_vault(struct source_reader *r, const struct node *node)
{
    const struct node *address;
    struct secret_source *login = source_new(r, node, SECRET_VAULT_TOKEN);
    if (!login ||
        !read_settings(r->reader, node,
                       NAMES("address", "namespace", "timeout", "token", "approle", "kubernetes"),
                       NAMES("url", "address", "endpoint", "address"), &node) ||
        !read_required(r->reader, node, "address", &address) ||
        !read_endpoint(r->reader, address, &login->endpoint) ||
        !read_string(r->reader, node_get(node, "namespace"), &login->space) ||
        !read_duration(r->reader, node_get(node, "timeout"), &login->timeout_ms) ||
        !read_vault_login(r, node, login))
        return false;
    login->label = "backends.vault";
    r->specs->vault_login = login;
    return true;
}

/* A metadata service speaks plain HTTP, so any URL will do. */
static bool read_instance_role(struct reader *reader, const struct node *node, const char *usual,
                               struct secret_source *login)
{
    struct url url;
    login->endpoint = usual;
    if (node->kind == NODE_TEXT)
        return true;
    if (!read_map(reader, node, NAMES("endpoint")) ||
        !read_string(reader, node_get(node, "endpoint"), &login->endpoint))
        return false;
    struct slice text = slice_of(login->endpoint);
    return (url_parse(text, &url) && !slice_ends(text, SLICE("/"))) ||
           node_error(reader, node, "'endpoint' is a URL with no final slash");
}

static bool read_aws_login(struct source_reader *r, const struct node *settings,
                           struct secret_source *login)
{
    const char *way;
    if (!choose_way(r->reader, settings,
                    NAMES("access_key_id", "profile", "web_identity", "instance_role"), &way))
        return false;
    if (way_is(way, "access_key_id") || node_get(settings, "secret_access_key")) {
        login->kind = SECRET_AWS_KEYS;
        return read_aws_keys(r, settings, login);
    }
    if (!way)
        return true;
    const struct node *node = node_get(settings, way);
    if (way_is(way, "profile"))
        return read_string(r->reader, node, &login->profile);
    if (way_is(way, "instance_role")) {
        login->kind = SECRET_AWS_INSTANCE;
        return read_instance_role(r->reader, node, AWS_INSTANCE_ENDPOINT, login);
    }
    login->kind = SECRET_AWS_WEB_IDENTITY;
    return read_settings(r->reader, node, NAMES("role_arn", "token", "token_file"),
                         NAMES("role", "role_arn"), &node) &&
           read_required_string(r->reader, node, "role_arn", &login->subject) &&
           read_token(r, node, NULL, login);
}

static bool read_aws(struct source_reader *r, const struct node *node, const struct node *at)
{
    const char *checked;
    struct secret_source *login = source_new(r, at, SECRET_AWS_ENVIRONMENT);
    if (!login ||
        !read_settings(r->reader, node,
                       NAMES("region", "endpoint", "secrets_endpoint", "sts_endpoint",
                             "access_key_id", "secret_access_key", "session_token", "profile",
                             "web_identity", "instance_role"),
                       NAMES("secretsmanager_endpoint", "secrets_endpoint", "endpoint_url",
                             "endpoint", "address", "endpoint"),
                       &node) ||
        !read_string(r->reader, node_get(node, "region"), &login->region) ||
        !read_endpoint(r->reader, node_get(node, "secrets_endpoint"), &checked) ||
        !read_endpoint(r->reader, node_get(node, "endpoint"), &login->endpoint) ||
        !read_endpoint(r->reader, node_get(node, "sts_endpoint"), &login->endpoint) ||
        !read_aws_login(r, node, login))
        return false;
    login->label = "backends.aws";
    r->specs->aws = node;
    r->specs->aws_login = login;
    return true;
}

static bool read_gcp_web_identity(struct source_reader *r, const struct node *node,
                                  struct secret_source *login)
{
    login->kind = SECRET_GCP_WEB_IDENTITY;
    return read_map(r->reader, node,
                    NAMES("audience", "token", "token_file", "impersonation_url")) &&
           read_required_string(r->reader, node, "audience", &login->subject) &&
           read_endpoint(r->reader, node_get(node, "impersonation_url"), &login->second_url) &&
           read_token(r, node, NULL, login);
}

static bool read_gcp_login(struct source_reader *r, const struct node *settings,
                           struct secret_source *login)
{
    const char *way, *path = NULL;
    if (!choose_way(r->reader, settings,
                    NAMES("credentials", "key_file", "web_identity", "instance_role"), &way))
        return false;
    if (!way)
        return true;
    const struct node *node = node_get(settings, way);
    if (way_is(way, "credentials"))
        return read_input(r, settings, way, INPUT_SECRET, login);
    if (way_is(way, "key_file"))
        return read_private_path(r->reader, node, &path) &&
               add_default_input(r, SECRET_FILE, path, login);
    if (way_is(way, "web_identity"))
        return read_gcp_web_identity(r, node, login);
    login->kind = SECRET_GCP_INSTANCE;
    return read_instance_role(r->reader, node, "http://metadata.google.internal", login);
}

static bool read_gcp(struct source_reader *r, const struct node *node, const struct node *at)
{
    const char *checked;
    struct secret_source *login = source_new(r, at, SECRET_GCP_KEY);
    if (!login ||
        !read_settings(r->reader, node,
                       NAMES("project", "endpoint", "token_url", "credentials", "key_file",
                             "web_identity", "instance_role"),
                       NAMES("key", "credentials", "service_account", "credentials",
                             "credentials_file", "key_file", "token_uri", "token_url", "address",
                             "endpoint"),
                       &node) ||
        !read_endpoint(r->reader, node_get(node, "endpoint"), &checked) ||
        !read_endpoint(r->reader, node_get(node, "token_url"), &login->endpoint) ||
        !read_gcp_login(r, node, login))
        return false;
    login->label = "backends.gcp";
    r->specs->gcp = node;
    r->specs->gcp_login = login;
    return true;
}

bool secret_backends_read(struct source_reader *r, const struct node *node)
{
    if (!read_settings(r->reader, node, NAMES("vault", "aws", "gcp"), NAMES("openbao", "vault"),
                       &node))
        return false;
    const struct node *vault = node_get(node, "vault"), *aws = node_get(node, "aws"),
                      *gcp = node_get(node, "gcp");
    return (!vault || read_vault(r, vault)) && (!aws || read_aws(r, aws, aws)) &&
           (!gcp || read_gcp(r, gcp, gcp));
}

bool add_aws_login(struct source_reader *r, struct secret_source *consumer)
{
    if (!r->specs->aws_login && !read_aws(r, NULL, consumer->node))
        return false;
    source_add_input(consumer, r->specs->aws_login);
    return true;
}

bool add_gcp_login(struct source_reader *r, struct secret_source *consumer)
{
    if (!r->specs->gcp_login && !read_gcp(r, NULL, consumer->node))
        return false;
    source_add_input(consumer, r->specs->gcp_login);
    return true;
}

#include "gateway/keeper/loaded_config.h"

#include "base/file.h"
#include "ca/truststore/trust.h"
#include "gateway/config_blob.h"
#include "tenant/revoked_file.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_FILE_BYTES = 64 * KIB, HOST_FILE_BYTES = 16 * MIB };

char *loaded_config_state_directory(const struct gateway_spec *gateway, struct problem *problem)
{
    return gateway->state_dir ? must_have(strdup(gateway->state_dir)) : state_directory(problem);
}

struct authority_paths {
    char *cert, *key;
};

static void authority_paths_free(struct authority_paths *paths)
{
    free(paths->cert);
    free(paths->key);
}

#define AUTO_PATHS CLEANUP(authority_paths_free)

static bool locate_authority(const struct gateway_spec *gateway, struct authority_paths *paths,
                             struct problem *problem)
{
    if (gateway->ca.cert) {
        paths->cert = must_have(strdup(gateway->ca.cert));
        paths->key = must_have(strdup(gateway->ca.key));
        return true;
    }
    AUTO_FREE char *directory = loaded_config_state_directory(gateway, problem);
    if (!directory)
        return false;
    paths->cert = path_join(directory, AUTHORITY_CERT_FILE);
    paths->key = path_join(directory, AUTHORITY_KEY_FILE);
    return true;
}

/* Only a warning: an orchestrator often mounts keys so, where there is no other user. */
static void warn_if_exposed(const char *key_path)
{
    struct stat status;
    if (key_path && stat(key_path, &status) == 0 && (status.st_mode & (S_IROTH | S_IWOTH)))
        say("warning: the key %s is open to every user; run `chmod o-rw` on it", key_path);
}

static bool find_authority(struct loaded_config *config, enum loaded_config_occasion occasion,
                           struct problem *problem)
{
    const struct gateway_spec *gateway = &config->policy->gateway;
    if (occasion == LOAD_FOR_RUN_RELOAD)
        return true;
    AUTO_PATHS struct authority_paths paths = {0};
    if (occasion == LOAD_FOR_RUN && !gateway->ca.cert)
        config->authority = authority_generate(problem);
    else if (!locate_authority(gateway, &paths, problem))
        return false;
    else if (occasion == LOAD_FOR_SERVE_RELOAD)
        config->authority = authority_load(paths.cert, paths.key, problem);
    else
        config->authority = authority_load_or_create(paths.cert, paths.key, problem);
    if (config->authority && paths.cert && authority_flaw(config->authority))
        say("warning: strict clients, such as Python 3.13, will refuse %s: %s", paths.cert,
            authority_flaw(config->authority));
    warn_if_exposed(paths.key);
    return config->authority != NULL;
}

static bool read_certificates(const char *const *paths, size_t count, struct buf *pem,
                              struct problem *problem)
{
    for (size_t i = 0; i < count; i++)
        if (!trust_read_certificates(paths[i], pem, problem))
            return false;
    return true;
}

static bool read_also_trusted(const struct gateway_spec *gateway, struct buf *pem,
                              struct problem *problem)
{
    return read_certificates(gateway->ca.also_trust, gateway->ca.also_trust_count, pem, problem) &&
           read_certificates(gateway->upstream.ca_files, gateway->upstream.ca_file_count, pem,
                             problem);
}

bool loaded_config_read_public_trust(const struct gateway_spec *gateway, struct buf *pem,
                                     struct problem *problem)
{
    AUTO_PATHS struct authority_paths paths = {0};
    if (!locate_authority(gateway, &paths, problem))
        return false;
    if (access(paths.cert, F_OK) != 0) {
        struct authority *made = authority_load_or_create(paths.cert, paths.key, problem);
        if (!made)
            return false;
        authority_free(made);
    }
    return trust_read_certificates(paths.cert, pem, problem) &&
           read_also_trusted(gateway, pem, problem);
}

/* Only certificates are taken from such a file, so that no key beside them reaches the worker. */
static bool add_certificates(struct buf *config_blob, enum config_blob_kind kind,
                             const char *const *paths, size_t count, struct problem *problem)
{
    AUTO_BUF struct buf pem = {0};
    if (!read_certificates(paths, count, &pem, problem))
        return false;
    config_blob_add(config_blob, kind, buf_slice(&pem));
    config_blob->failed |= pem.failed;
    return true;
}

static bool add_optional_certificates(struct buf *config_blob, enum config_blob_kind kind,
                                      const char *path, struct problem *problem)
{
    return add_certificates(config_blob, kind, &path, path != NULL, problem);
}

static bool add_key(struct buf *config_blob, enum config_blob_kind kind, const char *path,
                    struct problem *problem)
{
    AUTO_BUF struct buf pem = {.sensitive = true};
    if (path && !file_read(path, KEY_FILE_BYTES, &pem, problem))
        return false;
    config_blob_add(config_blob, kind, buf_slice(&pem));
    return true;
}

/* A host may lack either file; the resolver has defaults. */
static void add_host_file(struct buf *config_blob, enum config_blob_kind kind, const char *path)
{
    AUTO_BUF struct buf text = {0};
    struct problem ignored;
    if (file_read(path, HOST_FILE_BYTES, &text, &ignored))
        config_blob_add(config_blob, kind, buf_slice(&text));
}

static bool add_upstream(struct buf *config_blob, const struct upstream_spec *upstream,
                         struct problem *problem)
{
    add_host_file(config_blob, CONFIG_ETC_HOSTS, "/etc/hosts");
    add_host_file(config_blob, CONFIG_RESOLV_CONF, "/etc/resolv.conf");
    for (size_t i = 0; i < upstream->client_certificate_count; i++) {
        const struct client_certificate_spec *pair = &upstream->client_certificates[i];
        if (!add_certificates(config_blob, CONFIG_CLIENT_CHAIN, &pair->cert, 1, problem) ||
            !add_key(config_blob, CONFIG_CLIENT_KEY, pair->key, problem))
            return false;
    }
    return add_certificates(config_blob, CONFIG_UPSTREAM_CA, upstream->ca_files,
                            upstream->ca_file_count, problem);
}

static bool add_listeners(struct buf *config_blob, const struct listen_specs *proxies,
                          struct problem *problem)
{
    for (size_t i = 0; i < proxies->count; i++) {
        const struct listen_spec *spec = &proxies->items[i];
        if (!add_optional_certificates(config_blob, CONFIG_LISTENER_CHAIN, spec->cert, problem) ||
            !add_key(config_blob, CONFIG_LISTENER_KEY, spec->key, problem) ||
            !add_optional_certificates(config_blob, CONFIG_LISTENER_CLIENT_CA, spec->client_ca,
                                       problem))
            return false;
    }
    return true;
}

/* The keeper looks accounts up here alone, on one thread at a time. */
static bool find_account(struct slice name, bool is_group, uint32_t *id, struct problem *problem)
{
    uint64_t number;
    if (slice_to_u64(name, &number) && number < UINT32_MAX) {
        *id = (uint32_t)number;
        return true;
    }
    const struct group *group = is_group ? getgrnam(name.at) : NULL;
    const struct passwd *user = is_group ? NULL : getpwnam(name.at);
    if (!group && !user)
        return problem_set(problem,
                           "`gateway.listen.control` names the %s \"%s\", which this host does not "
                           "have; correct it, or give its number",
                           is_group ? "group" : "user", name.at);
    *id = group ? group->gr_gid : user->pw_uid;
    return true;
}

static bool find_accounts(struct loaded_config *config, const struct control_spec *control,
                          struct problem *problem)
{
    config->user_count = control->user_count;
    config->group_count = control->group_count;
    config->users = must_calloc(control->user_count + 1, sizeof(uid_t));
    config->groups = must_calloc(control->group_count + 1, sizeof(gid_t));
    for (size_t i = 0; i < control->user_count; i++)
        if (!find_account(control->users[i], false, &config->users[i], problem))
            return false;
    for (size_t i = 0; i < control->group_count; i++)
        if (!find_account(control->groups[i], true, &config->groups[i], problem))
            return false;
    return true;
}

static bool add_revocations(struct loaded_config *config, struct problem *problem)
{
    const struct gateway_spec *gateway = &config->policy->gateway;
    if (!gateway->identity.token_key_count || gateway->store)
        return true;
    AUTO_BUF struct buf lines = {0};
    config->revocation_directory = loaded_config_state_directory(gateway, problem);
    if (!config->revocation_directory ||
        revoked_file_read(config->revocation_directory, &lines, problem) != REVOCATIONS_READ)
        return false;
    config_blob_add(&config->config_blob, CONFIG_REVOKED, buf_slice(&lines));
    return true;
}

static bool read_audit_key(struct loaded_config *config, struct problem *problem)
{
    const char *path = config->policy->gateway.audit.key;
    warn_if_exposed(path);
    return !path || chain_key_read(path, KEY_TO_SIGN, &config->audit_key, problem) ||
           problem_prefix(problem, "`gateway.audit.key`");
}

static bool fill(struct loaded_config *config, const struct policy_source *source,
                 enum loaded_config_occasion occasion, struct problem *problem)
{
    const struct gateway_spec *gateway = &config->policy->gateway;
    struct buf *config_blob = &config->config_blob;
    AUTO_BUF struct buf encoded = {0};
    policy_source_encode(source, &encoded);
    config_blob_add(config_blob, CONFIG_POLICY, buf_slice(&encoded));

    bool serving = occasion == LOAD_FOR_SERVE || occasion == LOAD_FOR_SERVE_RELOAD;
    if (serving && (!add_listeners(config_blob, &gateway->listen.proxy, problem) ||
                    !find_accounts(config, &gateway->listen.control, problem) ||
                    !add_revocations(config, problem)))
        return false;
    if (!add_upstream(config_blob, &gateway->upstream, problem) ||
        !read_also_trusted(gateway, &config->also_trusted, problem) ||
        !read_audit_key(config, problem) || !find_authority(config, occasion, problem))
        return false;
    if (encoded.failed || config_blob->failed || config->also_trusted.failed)
        return problem_set(problem, "the keeper is out of memory");
    return true;
}

struct loaded_config *loaded_config_read(const struct policy_source *source,
                                         const struct policy *policy,
                                         enum loaded_config_occasion occasion,
                                         struct problem *problem)
{
    struct loaded_config *config = must_calloc(1, sizeof *config);
    config->policy = policy;
    config->config_blob.sensitive = true;
    if (fill(config, source, occasion, problem))
        return config;
    loaded_config_free(config);
    return NULL;
}

void loaded_config_free(struct loaded_config *config)
{
    if (!config)
        return;
    policy_release(config->policy);
    authority_free(config->authority);
    chain_key_release(&config->audit_key);
    buf_free(&config->config_blob);
    buf_free(&config->also_trusted);
    free(config->revocation_directory);
    free(config->users);
    free(config->groups);
    free(config);
}

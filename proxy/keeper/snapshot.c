#include "proxy/keeper/snapshot.h"

#include "base/file.h"
#include "ca/trust.h"
#include "proxy/material.h"
#include "proxy/revocation_file.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_FILE_BYTES = 64 * KIB, HOST_FILE_BYTES = 16 * MIB };

char *snapshot_state_directory(const struct gateway_spec *gateway, struct problem *problem)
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
    AUTO_FREE char *directory = snapshot_state_directory(gateway, problem);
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

static bool find_authority(struct snapshot *snapshot, enum snapshot_occasion occasion,
                           struct problem *problem)
{
    const struct gateway_spec *gateway = &snapshot->policy->gateway;
    if (occasion == SNAPSHOT_RUN_RELOAD)
        return true;
    AUTO_PATHS struct authority_paths paths = {0};
    if (occasion == SNAPSHOT_RUN && !gateway->ca.cert)
        snapshot->authority = authority_generate(problem);
    else if (!locate_authority(gateway, &paths, problem))
        return false;
    else if (occasion == SNAPSHOT_SERVE_RELOAD)
        snapshot->authority = authority_load(paths.cert, paths.key, problem);
    else
        snapshot->authority = authority_load_or_create(paths.cert, paths.key, problem);
    if (snapshot->authority && paths.cert && authority_flaw(snapshot->authority))
        say("warning: strict clients, such as Python 3.13, will refuse %s: %s", paths.cert,
            authority_flaw(snapshot->authority));
    warn_if_exposed(paths.key);
    return snapshot->authority != NULL;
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

bool snapshot_read_public_trust(const struct gateway_spec *gateway, struct buf *pem,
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
static bool add_certificates(struct buf *material, enum material_kind kind,
                             const char *const *paths, size_t count, struct problem *problem)
{
    AUTO_BUF struct buf pem = {0};
    if (!read_certificates(paths, count, &pem, problem))
        return false;
    material_add(material, kind, buf_slice(&pem));
    material->failed |= pem.failed;
    return true;
}

static bool add_optional_certificates(struct buf *material, enum material_kind kind,
                                      const char *path, struct problem *problem)
{
    return add_certificates(material, kind, &path, path != NULL, problem);
}

static bool add_key(struct buf *material, enum material_kind kind, const char *path,
                    struct problem *problem)
{
    AUTO_BUF struct buf pem = {.sensitive = true};
    if (path && !file_read(path, KEY_FILE_BYTES, &pem, problem))
        return false;
    material_add(material, kind, buf_slice(&pem));
    return true;
}

/* A host may lack either file; the resolver has defaults. */
static void add_host_file(struct buf *material, enum material_kind kind, const char *path)
{
    AUTO_BUF struct buf text = {0};
    struct problem ignored;
    if (file_read(path, HOST_FILE_BYTES, &text, &ignored))
        material_add(material, kind, buf_slice(&text));
}

static bool add_upstream(struct buf *material, const struct upstream_spec *upstream,
                         struct problem *problem)
{
    add_host_file(material, MATERIAL_ETC_HOSTS, "/etc/hosts");
    add_host_file(material, MATERIAL_RESOLV_CONF, "/etc/resolv.conf");
    for (size_t i = 0; i < upstream->client_certificate_count; i++) {
        const struct client_certificate_spec *pair = &upstream->client_certificates[i];
        if (!add_certificates(material, MATERIAL_CLIENT_CHAIN, &pair->cert, 1, problem) ||
            !add_key(material, MATERIAL_CLIENT_KEY, pair->key, problem))
            return false;
    }
    return add_certificates(material, MATERIAL_UPSTREAM_CA, upstream->ca_files,
                            upstream->ca_file_count, problem);
}

static bool add_listeners(struct buf *material, const struct listen_specs *proxies,
                          struct problem *problem)
{
    for (size_t i = 0; i < proxies->count; i++) {
        const struct listen_spec *spec = &proxies->items[i];
        if (!add_optional_certificates(material, MATERIAL_LISTENER_CHAIN, spec->cert, problem) ||
            !add_key(material, MATERIAL_LISTENER_KEY, spec->key, problem) ||
            !add_optional_certificates(material, MATERIAL_LISTENER_CLIENT_CA, spec->client_ca,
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

static bool find_accounts(struct snapshot *snapshot, const struct control_spec *control,
                          struct problem *problem)
{
    snapshot->user_count = control->user_count;
    snapshot->group_count = control->group_count;
    snapshot->users = must_calloc(control->user_count + 1, sizeof(uid_t));
    snapshot->groups = must_calloc(control->group_count + 1, sizeof(gid_t));
    for (size_t i = 0; i < control->user_count; i++)
        if (!find_account(control->users[i], false, &snapshot->users[i], problem))
            return false;
    for (size_t i = 0; i < control->group_count; i++)
        if (!find_account(control->groups[i], true, &snapshot->groups[i], problem))
            return false;
    return true;
}

static bool add_revocations(struct snapshot *snapshot, struct problem *problem)
{
    const struct gateway_spec *gateway = &snapshot->policy->gateway;
    if (!gateway->identity.token_key_count || gateway->store)
        return true;
    AUTO_BUF struct buf lines = {0};
    snapshot->revocation_directory = snapshot_state_directory(gateway, problem);
    if (!snapshot->revocation_directory ||
        revocation_file_read(snapshot->revocation_directory, &lines, problem) != REVOCATIONS_READ)
        return false;
    material_add(&snapshot->material, MATERIAL_REVOKED, buf_slice(&lines));
    return true;
}

static bool fill(struct snapshot *snapshot, const struct policy_source *source,
                 enum snapshot_occasion occasion, struct problem *problem)
{
    const struct gateway_spec *gateway = &snapshot->policy->gateway;
    struct buf *material = &snapshot->material;
    AUTO_BUF struct buf encoded = {0};
    policy_source_encode(source, &encoded);
    material_add(material, MATERIAL_POLICY, buf_slice(&encoded));

    bool serving = occasion == SNAPSHOT_SERVE || occasion == SNAPSHOT_SERVE_RELOAD;
    if (serving && (!add_listeners(material, &gateway->listen.proxy, problem) ||
                    !find_accounts(snapshot, &gateway->listen.control, problem) ||
                    !add_revocations(snapshot, problem)))
        return false;
    if (!add_upstream(material, &gateway->upstream, problem) ||
        !read_also_trusted(gateway, &snapshot->also_trusted, problem) ||
        !find_authority(snapshot, occasion, problem))
        return false;
    if (encoded.failed || material->failed || snapshot->also_trusted.failed)
        return problem_set(problem, "the keeper is out of memory");
    return true;
}

struct snapshot *snapshot_take(const struct policy_source *source, const struct policy *policy,
                               enum snapshot_occasion occasion, struct problem *problem)
{
    struct snapshot *snapshot = must_calloc(1, sizeof *snapshot);
    snapshot->policy = policy;
    snapshot->material.sensitive = true;
    if (fill(snapshot, source, occasion, problem))
        return snapshot;
    snapshot_free(snapshot);
    return NULL;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    policy_release(snapshot->policy);
    authority_free(snapshot->authority);
    buf_free(&snapshot->material);
    buf_free(&snapshot->also_trusted);
    free(snapshot->revocation_directory);
    free(snapshot->users);
    free(snapshot->groups);
    free(snapshot);
}

#include "secrets/network.h"

#include "base/arena.h"
#include "base/file.h"
#include "policy/policy.h"
#include "upstream/upstream.h"

enum { SETTINGS_FILE_BYTES = 16 * MIB };

struct network {
    struct loop *loop;
    const struct policy *policy;
    struct buf parent_password;
    const struct endpoint *avoided;
    const char *extra_ca_file;
    struct upstream *upstream;
    bool configured;
};

struct network *network_new(struct loop *loop)
{
    struct network *network = calloc(1, sizeof *network);
    if (network)
        *network = (struct network){.loop = loop, .parent_password.sensitive = true};
    return network;
}

void network_free(struct network *network)
{
    if (!network)
        return;
    if (network->upstream)
        upstream_free(network->upstream);
    policy_release(network->policy);
    buf_free(&network->parent_password);
    free(network);
}

void network_follow(struct network *network, const struct policy *policy,
                    struct slice parent_password)
{
    const struct policy *earlier = network->policy;
    network->policy = policy_hold(policy);
    policy_release(earlier);
    buf_free(&network->parent_password);
    buf_add(&network->parent_password, parent_password);
    network->configured = false;
}

void network_also_trust(struct network *network, const char *path)
{
    network->extra_ca_file = path;
    network->configured = false;
}

void network_avoid(struct network *network, const struct endpoint *listener)
{
    network->avoided = listener;
    network->configured = false;
}

static bool read_files(struct arena *arena, const char *const *paths, size_t count,
                       struct slice *joined, struct problem *problem)
{
    AUTO_BUF struct buf text = {.sensitive = true};
    for (size_t i = 0; i < count; i++) {
        if (!file_read(paths[i], SETTINGS_FILE_BYTES, &text, problem))
            return false;
        buf_add_byte(&text, '\n');
    }
    *joined = arena_copy(arena, buf_slice(&text));
    return (joined->at && !text.failed) || problem_set(problem, "out of memory");
}

/* A host may have neither of the resolver's files. */
static struct slice read_if_present(struct arena *arena, const char *path)
{
    struct slice text;
    struct problem ignored;
    return read_files(arena, &path, 1, &text, &ignored) ? text : (struct slice){0};
}

static bool configure(struct network *network, struct problem *problem)
{
    const struct upstream_spec *spec = &network->policy->gateway.upstream;
    AUTO_ARENA struct arena arena = {.sensitive = true};
    struct client_certificate_pem *certificates =
        ARENA_NEW(&arena, struct client_certificate_pem, spec->client_certificate_count + 1);
    struct upstream_files inputs = {
        .client_certificates = certificates,
        .client_certificate_count = spec->client_certificate_count,
        .parent_password = buf_slice(&network->parent_password),
        .etc_hosts = read_if_present(&arena, "/etc/hosts"),
        .resolv_conf = read_if_present(&arena, "/etc/resolv.conf"),
        .listeners = network->avoided,
        .listener_count = network->avoided != NULL,
    };
    if (!network->upstream)
        network->upstream = upstream_new(network->loop);
    const char **ca_files = ARENA_NEW(&arena, const char *, spec->ca_file_count + 1);
    if (!network->upstream || !certificates || !ca_files)
        return problem_set(problem, "out of memory");
    for (size_t i = 0; i < spec->client_certificate_count; i++) {
        const struct client_certificate_spec *files = &spec->client_certificates[i];
        if (!read_files(&arena, &files->cert, 1, &certificates[i].chain, problem) ||
            !read_files(&arena, &files->key, 1, &certificates[i].key, problem))
            return false;
    }
    size_t ca_count = 0;
    for (; ca_count < spec->ca_file_count; ca_count++)
        ca_files[ca_count] = spec->ca_files[ca_count];
    if (network->extra_ca_file)
        ca_files[ca_count++] = network->extra_ca_file;
    return read_files(&arena, ca_files, ca_count, &inputs.ca_pem, problem) &&
           upstream_configure(network->upstream, (struct policy *)network->policy, &inputs,
                              problem);
}

struct upstream *network_upstream(struct network *network, struct problem *problem)
{
    if (!network->configured)
        network->configured = configure(network, problem);
    return network->configured ? network->upstream : NULL;
}

#include "gateway/worker/settings.h"

#include "gateway/worker/listener_tls.h"

#include <openssl/ssl.h>

static bool compile(struct worker_settings *settings, struct slice config_blob,
                    struct problem *problem)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    if (!policy_source_decode(&source, config_blob_find(config_blob, CONFIG_POLICY, 0), problem))
        return false;
    settings->policy = policy_compile(&source, problem);
    return settings->policy != NULL;
}

static bool gather_upstream(struct worker_settings *settings, const json_t *listeners,
                            struct problem *problem)
{
    struct slice config_blob = settings->config_blob;
    size_t pair_count = settings->policy->gateway.upstream.client_certificate_count;
    size_t listener_count = json_array_size(listeners);
    struct client_certificate_pem *pairs =
        ARENA_NEW(&settings->arena, struct client_certificate_pem, pair_count + 1);
    struct endpoint *endpoints = ARENA_NEW(&settings->arena, struct endpoint, listener_count + 1);
    if (settings->arena.failed)
        return problem_set(problem, "the worker is out of memory");

    for (size_t i = 0; i < pair_count; i++)
        pairs[i] = (struct client_certificate_pem){
            config_blob_find(config_blob, CONFIG_CLIENT_CHAIN, i),
            config_blob_find(config_blob, CONFIG_CLIENT_KEY, i),
        };
    for (size_t i = 0; i < listener_count; i++)
        if (!endpoint_parse(slice_of(json_string_value(json_array_get(listeners, i))),
                            &endpoints[i]))
            return problem_set(problem, "the keeper named a listener that is no address");

    settings->upstream = (struct upstream_files){
        .ca_pem = config_blob_find(config_blob, CONFIG_UPSTREAM_CA, 0),
        .client_certificates = pairs,
        .client_certificate_count = pair_count,
        .parent_password = config_blob_find(config_blob, CONFIG_PARENT_PASSWORD, 0),
        .etc_hosts = config_blob_find(config_blob, CONFIG_ETC_HOSTS, 0),
        .resolv_conf = config_blob_find(config_blob, CONFIG_RESOLV_CONF, 0),
        .listeners = endpoints,
        .listener_count = listener_count,
    };
    return true;
}

/* A traffic thread cannot go back once another has moved on, so what might fail there is tried
 * here first. */
static bool try_upstream(const struct worker_settings *settings, struct loop *loop,
                         struct problem *problem)
{
    struct upstream *trial = upstream_new(loop);
    if (!trial)
        return problem_set(problem, "the worker is out of memory");
    bool usable = upstream_configure(trial, settings->policy, &settings->upstream, problem);
    upstream_free(trial);
    return usable;
}

static bool make_listener_tls(struct worker_settings *settings, struct problem *problem)
{
    const struct listen_specs *proxies = &settings->policy->gateway.listen.proxy;
    settings->listener_tls = ARENA_NEW(&settings->arena, SSL_CTX *, proxies->count + 1);
    if (!settings->listener_tls)
        return problem_set(problem, "the worker is out of memory");
    settings->listener_tls_count = proxies->count;
    for (size_t i = 0; i < proxies->count; i++) {
        struct listener_pem pem = {
            config_blob_find(settings->config_blob, CONFIG_LISTENER_CHAIN, i),
            config_blob_find(settings->config_blob, CONFIG_LISTENER_KEY, i),
            config_blob_find(settings->config_blob, CONFIG_LISTENER_CLIENT_CA, i),
        };
        if (!pem.chain.len)
            continue;
        settings->listener_tls[i] = listener_tls_new(&proxies->items[i], &pem, problem);
        if (!settings->listener_tls[i])
            return false;
        /* With no `identity:` nothing else would turn away a client that shows no certificate. */
        if (pem.client_ca.len && !gateway_has_identity(&settings->policy->gateway))
            SSL_CTX_set_verify(settings->listener_tls[i],
                               SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    }
    return true;
}

static bool gather_fleet(struct worker_settings *settings, struct problem *problem)
{
    const struct gateway_spec *gateway = &settings->policy->gateway;
    settings->identity.policy = settings->policy;
    if (!settings->upstream.listener_count)
        return true;
    settings->identity.store = gateway->store;
    settings->identity.token_key_count = gateway->identity.token_key_count;
    settings->identity.token_keys =
        ARENA_NEW(&settings->arena, struct token_key, settings->identity.token_key_count + 1);
    if (!settings->identity.token_keys)
        return problem_set(problem, "the worker is out of memory");
    for (size_t i = 0; i < settings->identity.token_key_count; i++)
        if (!token_key_set(&settings->identity.token_keys[i],
                           config_blob_find(settings->config_blob, CONFIG_TOKEN_KEY, i), problem))
            return false;
    return true;
}

struct worker_settings *worker_settings_new(struct loop *loop, const struct message *message,
                                            struct problem *problem)
{
    struct worker_settings *settings = calloc(1, sizeof *settings);
    if (!settings) {
        problem_set(problem, "the worker is out of memory");
        return NULL;
    }
    settings->arena.sensitive = true;
    settings->config_blob = arena_copy(&settings->arena, message->bytes);
    if (compile(settings, message->bytes, problem) &&
        gather_upstream(settings, json_object_get(message->json, "listeners"), problem) &&
        try_upstream(settings, loop, problem) && make_listener_tls(settings, problem) &&
        gather_fleet(settings, problem))
        return settings;
    worker_settings_free(settings);
    return NULL;
}

void worker_settings_free(struct worker_settings *settings)
{
    if (!settings)
        return;
    for (size_t i = 0; i < settings->listener_tls_count; i++)
        SSL_CTX_free(settings->listener_tls[i]);
    policy_release(settings->policy);
    arena_free(&settings->arena);
    free(settings);
}

struct store_access worker_settings_store(const struct worker_settings *settings,
                                          struct upstream *upstream)
{
    return (struct store_access){upstream_loop(upstream), upstream_resolver(upstream),
                                 settings->identity.store,
                                 config_blob_find(settings->config_blob, CONFIG_STORE_PASSWORD, 0)};
}

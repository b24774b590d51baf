#include "upstream/settings.h"

#include "upstream/parent.h"

static void add_part(struct buf *out, const void *bytes, size_t len)
{
    buf_add_u32(out, (uint32_t)len);
    buf_add(out, (struct slice){bytes, len});
}

static void add_slice(struct buf *out, struct slice part)
{
    add_part(out, part.at, part.len);
}

static void describe_parent(const struct parent_proxy_spec *parent, struct buf *out)
{
    url_write(&parent->url, out);
    add_slice(out, slice_of(parent->user));
    for (size_t i = 0; i < parent->bypass_name_count; i++)
        add_slice(out, parent->bypass_names[i]);
    add_part(out, parent->bypass_ranges, parent->bypass_range_count * sizeof(struct address_range));
}

static void describe(const struct upstream_spec *spec, const struct upstream_files *files,
                     struct buf *out)
{
    add_slice(out, files->ca_pem);
    add_slice(out, files->parent_password);
    add_slice(out, files->etc_hosts);
    add_part(out, files->listeners, files->listener_count * sizeof(struct endpoint));
    add_part(out, spec->resolvers, spec->resolver_count * sizeof(struct endpoint));
    for (size_t i = 0; i < files->client_certificate_count; i++) {
        add_slice(out, spec->client_certificates[i].host);
        add_slice(out, files->client_certificates[i].chain);
    }
    for (size_t i = 0; i < spec->host_count; i++) {
        const struct static_host *host = &spec->hosts[i];
        add_slice(out, host_slice(&host->name));
        add_part(out, host->addresses, host->address_count * sizeof(struct address));
    }
    if (spec->proxy)
        describe_parent(spec->proxy, out);
}

static bool configure_resolver(struct settings *settings, const struct upstream_spec *spec,
                               const struct upstream_files *files)
{
    size_t count = 0;
    for (size_t i = 0; i < spec->host_count; i++)
        count += spec->hosts[i].address_count;
    AUTO_FREE struct resolver_host *hosts = calloc(count + 1, sizeof *hosts);
    if (!hosts)
        return false;
    struct resolver_config config = {.servers = spec->resolvers,
                                     .server_count = spec->resolver_count,
                                     .hosts = hosts,
                                     .etc_hosts = files->etc_hosts,
                                     .resolv_conf = files->resolv_conf};
    for (const struct static_host *host = spec->hosts; config.host_count < count; host++)
        for (size_t i = 0; i < host->address_count; i++)
            hosts[config.host_count++] =
                (struct resolver_host){host_slice(&host->name), host->addresses[i]};

    if (settings->resolver)
        return resolver_configure(settings->resolver, &config);
    settings->resolver = resolver_new(settings->loop, &config);
    return settings->resolver != NULL;
}

/* Fills in `next`, which shares the resolver. That changes last, as nothing can fail after it. */
static bool prepare(struct settings *next, const struct upstream_files *files,
                    struct problem *problem)
{
    const struct upstream_spec *spec = &next->policy->gateway.upstream;
    if (next->policy->forwards && !spec->proxy)
        return problem_set(problem, "there is no remote gateway to forward to");
    if (files->client_certificate_count != spec->client_certificate_count)
        return problem_set(problem, "upstream.client_certificates: their files were not read");
    if (!(next->tls = origin_tls_new(files, problem)))
        return false;
    describe(spec, files, &next->fingerprint);
    parent_write_authorization(spec->proxy, files->parent_password, &next->parent_authorization);
    next->listeners = calloc(files->listener_count + 1, sizeof *next->listeners);
    for (size_t i = 0; next->listeners && i < files->listener_count; i++)
        next->listeners[next->listener_count++] = files->listeners[i];
    if (!next->listeners || next->fingerprint.failed || next->parent_authorization.failed ||
        !configure_resolver(next, spec, files))
        return problem_set(problem, "out of memory");
    return true;
}

bool settings_update(struct settings *settings, const struct policy *policy,
                     const struct upstream_files *files, bool *changed, struct problem *problem)
{
    struct settings next = {.loop = settings->loop,
                            .policy = policy_hold(policy),
                            .resolver = settings->resolver,
                            .parent_authorization.sensitive = true,
                            .fingerprint.sensitive = true};
    bool prepared = prepare(&next, files, problem);
    struct settings unused = next;
    if (prepared) {
        *changed = !slice_equal(buf_slice(&settings->fingerprint), buf_slice(&next.fingerprint));
        unused = *settings;
        if (!*changed) { /* Keeps the roots that were looked up, and the sessions. */
            unused.tls = next.tls;
            next.tls = settings->tls;
        }
        *settings = next;
    }
    unused.resolver = NULL;
    settings_free(&unused);
    return prepared;
}

void settings_free(struct settings *settings)
{
    policy_release(settings->policy);
    resolver_free(settings->resolver);
    origin_tls_free(settings->tls);
    buf_free(&settings->parent_authorization);
    buf_free(&settings->fingerprint);
    free(settings->listeners);
    *settings = (struct settings){.loop = settings->loop};
}

/* Questions put to the `gateway:` section. It is read in load/gateway.c. */
#include "policy/spec/gateway.h"

#include "policy/pattern/host.h"
#include "policy/spec/govern.h"

bool gateway_has_identity(const struct gateway_spec *gateway)
{
    const struct identity_spec *identity = &gateway->identity;
    return identity->token_key_count || identity->certificate_count || identity->source_count;
}

bool parent_proxy_bypassed(const struct parent_proxy_spec *proxy, const struct host *host)
{
    for (size_t i = 0; i < proxy->bypass_name_count; i++)
        if (host_pattern_matches(proxy->bypass_names[i], host))
            return true;
    struct address address;
    if (!host->is_address || !address_parse(host_slice(host), &address))
        return false;
    for (size_t i = 0; i < proxy->bypass_range_count; i++)
        if (address_in_range(&address, &proxy->bypass_ranges[i]))
            return true;
    return false;
}

const struct client_certificate_spec *
upstream_spec_certificate(const struct upstream_spec *upstream, const struct host *host)
{
    for (size_t i = 0; i < upstream->client_certificate_count; i++)
        if (host_pattern_matches(upstream->client_certificates[i].host, host))
            return &upstream->client_certificates[i];
    return NULL;
}

const struct certificate_identity *identity_spec_certificate(const struct identity_spec *identity,
                                                             struct slice name)
{
    /* These names take the same wildcards as git's refs. */
    for (size_t i = 0; i < identity->certificate_count; i++)
        if (name_list_has_ref(&(struct name_list){&identity->certificates[i].name, 1}, name))
            return &identity->certificates[i];
    return NULL;
}

const struct source_identity *identity_spec_source(const struct identity_spec *identity,
                                                   const struct address *address)
{
    const struct source_identity *narrowest = NULL;
    for (size_t i = 0; i < identity->source_count; i++) {
        const struct source_identity *source = &identity->sources[i];
        if (address_in_range(address, &source->range) &&
            (!narrowest || source->range.bits > narrowest->range.bits))
            narrowest = source;
    }
    return narrowest;
}

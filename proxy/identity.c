#include "proxy/identity.h"

#include "policy/policy.h"

static const char *ruleset_name(const char *policy_name)
{
    return policy_name ? policy_name : "";
}

static enum fault obtain(struct worker *worker, const struct tenant_terms *terms,
                         struct tenant **tenant, const char **why)
{
    *tenant = tenants_obtain(worker->tenants, terms);
    if (*tenant)
        return FAULT_NONE;
    *why = "the gateway has no room for another sandbox";
    return FAULT_NO_RESOURCES;
}

enum fault identity_resolve(struct worker *worker, const struct identity_claim *claim,
                            struct tenant **tenant, const char **why)
{
    *tenant = NULL;
    if (claim->listener->tenant) {
        if (claim->listener->tenant->ended) {
            *why = "this sandbox has ended";
            return FAULT_REVOKED;
        }
        *tenant = tenant_hold(claim->listener->tenant);
        return FAULT_NONE;
    }

    const struct gateway_spec *gateway = &worker->policy->gateway;
    if (!gateway_has_identity(gateway)) {
        struct tenant_terms terms = {TENANT_DEFAULT, SLICE_INIT("default"), .ruleset = ""};
        return obtain(worker, &terms, tenant, why);
    }

    const struct source_identity *source = identity_spec_source(&gateway->identity, &claim->peer);
    if (source) {
        char address[ADDRESS_TEXT_BYTES];
        struct tenant_terms terms = {.kind = TENANT_SOURCE,
                                     .id = slice_of(address_format(&claim->peer, address)),
                                     .ruleset = ruleset_name(source->policy),
                                     .idle_ms = source->idle_ms};
        return obtain(worker, &terms, tenant, why);
    }
    *why = "the gateway does not know which sandbox this client is";
    return FAULT_UNIDENTIFIED;
}

bool identity_still_valid(const struct policy *policy, const struct tenant *tenant)
{
    const struct identity_spec *identity = &policy->gateway.identity;
    if (!policy_ruleset(policy, slice_of(tenant->ruleset)))
        return false;
    switch (tenant->kind) {
    case TENANT_DEFAULT:
        return !gateway_has_identity(&policy->gateway);
    case TENANT_ATTACHED:
        return true;
    case TENANT_SOURCE: {
        struct address address;
        const struct source_identity *source = address_parse(slice_of(tenant->id), &address)
                                                   ? identity_spec_source(identity, &address)
                                                   : NULL;
        return source && strcmp(ruleset_name(source->policy), tenant->ruleset) == 0;
    }
    case TENANT_TOKEN:
        return identity->token_key_count > 0;
    case TENANT_CERTIFICATE: {
        const struct certificate_identity *certificate =
            identity_spec_certificate(identity, slice_of(tenant->id));
        return certificate && strcmp(ruleset_name(certificate->policy), tenant->ruleset) == 0;
    }
    }
    return false;
}

#include "tenant/identity.h"

#include "base/clock.h"
#include "policy/policy.h"
#include "tenant/revoked_tokens.h"

#include <openssl/x509v3.h>

static const char *ruleset_name(const char *policy_name)
{
    return policy_name ? policy_name : "";
}

static enum fault refuse(enum fault fault, const char **why, const char *sentence)
{
    *why = sentence;
    return fault;
}

static enum fault obtain(const struct identity_context *context, const struct tenant_terms *terms,
                         struct tenant **tenant, const char **why)
{
    *tenant = tenants_obtain(context->tenants, terms);
    return *tenant ? FAULT_NONE
                   : refuse(FAULT_NO_RESOURCES, why, "the gateway has no room for another sandbox");
}

static enum fault check_token(const struct identity_settings *settings, struct slice authorization,
                              struct token *token, const struct token_key **signer,
                              const char **why)
{
    static const char *const flaws[TOKEN_VALID] = {
        [TOKEN_MALFORMED] = "the proxy login is not a token from `yett token mint`",
        [TOKEN_FORGED] = "the token was not signed with any of this gateway's keys",
        [TOKEN_EARLY] = "the token is from the future; check the clocks",
        [TOKEN_EXPIRED] = "the token has expired",
    };
    AUTO_BUF struct buf text = {.sensitive = true};
    enum token_verdict verdict =
        token_from_authorization(authorization, &text)
            ? token_read(buf_slice(&text), settings->token_keys, settings->token_key_count,
                         clock_wall_ms(), token, signer)
            : TOKEN_MALFORMED;
    if (verdict != TOKEN_VALID)
        return refuse(FAULT_UNIDENTIFIED, why, flaws[verdict]);
    if (!policy_ruleset(settings->policy, slice_of(token->policy)))
        return refuse(FAULT_UNIDENTIFIED, why, "the token's policy is not one of this gateway's");
    return FAULT_NONE;
}

static enum fault check_not_revoked(const struct identity_context *context,
                                    const struct token *token, const char **why)
{
    const struct store_spec *store = context->settings->store;
    if (revoked_tokens_cover(context->revocations, slice_of(token->id), token->issued_wall_ms))
        return refuse(FAULT_REVOKED, why, "the token has been revoked");
    if (store && store->on_error == ON_ERROR_DENY && revoked_tokens_unread(context->revocations))
        return refuse(FAULT_STORE, why, "the gateway has yet to read the store's revocations");
    return FAULT_NONE;
}

static enum fault by_token(const struct identity_context *context, struct slice authorization,
                           struct tenant **tenant, const char **why)
{
    struct token token;
    const struct token_key *signer;
    TRY(check_token(context->settings, authorization, &token, &signer, why));
    TRY(check_not_revoked(context, &token, why));
    struct tenant_terms terms = {.kind = TENANT_TOKEN,
                                 .id = slice_of(token.id),
                                 .ruleset = token.policy,
                                 .expires_wall_ms = token.expires_wall_ms,
                                 .issued_wall_ms = token.issued_wall_ms,
                                 .key_mark = signer->mark};
    TRY(obtain(context, &terms, tenant, why));
    /* A revocation that came in between found no tenant to end. */
    enum fault fault = check_not_revoked(context, &token, why);
    if (fault != FAULT_NONE) {
        tenant_release(*tenant);
        *tenant = NULL;
    }
    return fault;
}

static struct slice bytes_of(const ASN1_STRING *string)
{
    return (struct slice){(const char *)ASN1_STRING_get0_data(string),
                          (size_t)ASN1_STRING_length(string)};
}

static bool match_name(const struct identity_spec *identity, struct slice name,
                       struct tenant_terms *terms)
{
    const struct certificate_identity *entry =
        name.len && name.len <= TENANT_ID_BYTES && !slice_has_byte(name, '\0')
            ? identity_spec_certificate(identity, name)
            : NULL;
    if (entry)
        *terms = (struct tenant_terms){TENANT_CERTIFICATE, name, ruleset_name(entry->policy),
                                       .idle_ms = entry->idle_ms};
    return entry != NULL;
}

/* The common name counts only where there are no alternative names (RFC 6125 section 6.4.4): a CA
 * that checks those may copy the subject unseen. The id is borrowed from either argument. */
static bool match_certificate(const struct identity_spec *identity, const X509 *certificate,
                              const GENERAL_NAMES *names, struct tenant_terms *terms)
{
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if ((name->type == GEN_URI || name->type == GEN_DNS) &&
            match_name(identity, bytes_of(name->d.ia5), terms))
            return true;
    }
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    return at >= 0 && X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) < 0 &&
           match_name(identity,
                      bytes_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at))), terms);
}

static enum fault by_certificate(const struct identity_context *context, const X509 *certificate,
                                 struct tenant **tenant, const char **why)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    struct tenant_terms terms;
    enum fault fault =
        match_certificate(&context->settings->policy->gateway.identity, certificate, names, &terms)
            ? obtain(context, &terms, tenant, why)
            : refuse(FAULT_UNIDENTIFIED, why,
                     "no name in the client's certificate is under gateway.identity.certificates");
    GENERAL_NAMES_free(names);
    return fault;
}

static enum fault by_source(const struct identity_context *context, const struct address *peer,
                            struct tenant **tenant, const char **why)
{
    const struct source_identity *source =
        identity_spec_source(&context->settings->policy->gateway.identity, peer);
    if (!source)
        return refuse(FAULT_UNIDENTIFIED, why,
                      "the gateway does not know which sandbox this client is");
    char address[ADDRESS_TEXT_BYTES];
    struct tenant_terms terms = {TENANT_SOURCE, slice_of(address_format(peer, address)),
                                 ruleset_name(source->policy), .idle_ms = source->idle_ms};
    return obtain(context, &terms, tenant, why);
}

/* Tries the control socket, a token, a certificate, then the address, and uses the first that is
 * both configured and presented. If that one is invalid, the client is refused. */
enum fault identity_resolve(const struct identity_context *context,
                            const struct identity_claim *claim, struct tenant **tenant,
                            const char **why)
{
    const struct gateway_spec *gateway = &context->settings->policy->gateway;
    *tenant = NULL;
    if (claim->attached) {
        if (claim->attached->ended)
            return refuse(FAULT_REVOKED, why, "this sandbox has ended");
        *tenant = tenant_hold(claim->attached);
        return FAULT_NONE;
    }
    if (!gateway_has_identity(gateway))
        return obtain(context, &(struct tenant_terms){TENANT_DEFAULT, SLICE("default"), ""}, tenant,
                      why);
    if (claim->authorization.len && gateway->identity.token_key_count)
        return by_token(context, claim->authorization, tenant, why);
    if (claim->certificate && gateway->identity.certificate_count)
        return by_certificate(context, claim->certificate, tenant, why);
    return by_source(context, &claim->peer, tenant, why);
}

static bool has_key(const struct identity_settings *settings, uint64_t mark)
{
    for (size_t i = 0; i < settings->token_key_count; i++)
        if (settings->token_keys[i].mark == mark)
            return true;
    return false;
}

bool identity_still_valid(const struct identity_settings *settings, const struct tenant *tenant)
{
    const struct policy *policy = settings->policy;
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
        return has_key(settings, tenant->key_mark);
    case TENANT_CERTIFICATE: {
        const struct certificate_identity *certificate =
            identity_spec_certificate(identity, slice_of(tenant->id));
        return certificate && strcmp(ruleset_name(certificate->policy), tenant->ruleset) == 0;
    }
    }
    return false;
}

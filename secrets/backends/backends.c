#include "secrets/backends/backends.h"

const struct backend *backend_of(enum secret_kind kind)
{
    static const struct backend backends[SECRET_KIND_COUNT] = {
        [SECRET_ENV] = {env_fetch},
        [SECRET_FILE] = {file_fetch},
        [SECRET_COMMAND] = {command_fetch},
        [SECRET_VAULT] = {vault_read, vault_revoke},
        [SECRET_AWS] = {aws_secret_fetch},
        [SECRET_GCP] = {gcp_secret_fetch},
        [SECRET_AWS_KEYS] = {aws_keys_fetch},
        [SECRET_VAULT_LEASE] = {vault_lease, vault_revoke},
        [SECRET_OAUTH2] = {oauth2_mint, oauth2_revoke},
        [SECRET_GITHUB_APP] = {github_mint, github_revoke},
        [SECRET_STS] = {aws_assume_role},
        [SECRET_LITERAL] = {literal_fetch},
        [SECRET_VAULT_TOKEN] = {vault_login},
        [SECRET_VAULT_APPROLE] = {vault_login, vault_logout},
        [SECRET_VAULT_KUBERNETES] = {vault_login, vault_logout},
        [SECRET_AWS_ENVIRONMENT] = {aws_environment_login},
        [SECRET_AWS_WEB_IDENTITY] = {aws_web_identity_login},
        [SECRET_AWS_INSTANCE] = {aws_instance_login},
        [SECRET_GCP_KEY] = {gcp_key_login},
        [SECRET_GCP_WEB_IDENTITY] = {gcp_web_identity_login},
        [SECRET_GCP_INSTANCE] = {gcp_instance_login},
    };
    INVARIANT(backends[kind].fetch);
    return &backends[kind];
}

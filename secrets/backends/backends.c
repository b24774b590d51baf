#include "secrets/backends/backends.h"

const struct backend *backend_of(enum secret_kind kind)
{
    static const struct backend backends[SECRET_KIND_COUNT] = {
        [SECRET_ENV] = {env_fetch},
        [SECRET_FILE] = {file_fetch},
        [SECRET_COMMAND] = {command_fetch},
        [SECRET_LITERAL] = {literal_fetch},
    };
    INVARIANT(backends[kind].fetch);
    return &backends[kind];
}

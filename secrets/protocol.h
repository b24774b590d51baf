/* The messages between a cache and the store. `key` is a source's; `sandbox` is a serial for a
 * minted secret, and otherwise 0.
 *
 *   -> secret_get      {key, sandbox, id: the sandbox's, if it is UTF-8}
 *   <- secret_value    {key, sandbox, expires: on the steady clock}. The raw bytes are the source's
 *                      fields, each after its length in four bytes. It also comes unasked.
 *   <- secret_missing  {key, sandbox}
 *   <- secret_drop     {key, sandbox}: it will be kept up to date no more. */
#pragma once

#include "base/dispatch.h"
#include "policy/spec/secret.h"

#define SECRET_NEVER INT64_MAX
/* What every one of these messages has, for its row in a table. */
#define SECRET_NAME_MEMBERS                                                                        \
    {"key", MEMBER_TEXT},                                                                          \
    {                                                                                              \
        "sandbox", MEMBER_AMOUNT                                                                   \
    }

/* Names one value on either side. It has no padding, so its bytes are a table's key. */
struct secret_name {
    uint64_t sandbox;
    char key[SECRET_KEY_BYTES];
};

struct secret_name secret_name_of(const struct secret_source *source, uint64_t sandbox);
MUST_USE bool secret_name_read(const struct message *message, struct secret_name *name);
json_t *secret_message(const char *type, const struct secret_name *name);

static inline struct slice secret_name_bytes(const struct secret_name *name)
{
    return (struct slice){(const char *)name, sizeof *name};
}

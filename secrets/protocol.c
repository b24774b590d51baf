#include "secrets/protocol.h"

struct secret_name secret_name_of(const struct secret_source *source, uint64_t sandbox)
{
    struct secret_name name = {.sandbox = secret_is_minted(source) ? sandbox : 0};
    memcpy(name.key, source->key, sizeof name.key);
    return name;
}

bool secret_name_read(const struct message *message, struct secret_name *name)
{
    struct slice key = slice_of(message_text(message, "key"));
    if (key.len != sizeof name->key)
        return false;
    memcpy(name->key, key.at, key.len);
    name->sandbox = (uint64_t)message_number(message, "sandbox");
    return true;
}

json_t *secret_message(const char *type, const struct secret_name *name)
{
    return json_pack("{s:s, s:s%, s:I}", "type", type, "key", name->key, sizeof name->key,
                     "sandbox", (json_int_t)name->sandbox);
}

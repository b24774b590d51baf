#include "tenant/store/keys.h"

#include "base/encoding.h"

void store_words_add_counter_key(struct store_words *words, const struct counter_owner *owner,
                                 struct slice rate)
{
    static const char *const kinds[TENANT_KINDS] = {
        [TENANT_DEFAULT] = "default",         [TENANT_ATTACHED] = "run",
        [TENANT_SOURCE] = "source",           [TENANT_TOKEN] = "token",
        [TENANT_CERTIFICATE] = "certificate",
    };
    AUTO_BUF struct buf key = {0};
    buf_add(&key, owner->prefix);
    buf_add(&key, rate.len ? SLICE(":rate:") : SLICE(":budget:"));
    buf_add_text(&key, kinds[owner->kind]);
    buf_add_byte(&key, ':');
    percent_encode(&key, owner->ruleset);
    buf_add_byte(&key, ':');
    percent_encode(&key, owner->id);
    if (rate.len) {
        buf_add_byte(&key, ':');
        buf_add(&key, rate);
    }
    store_words_add(words, buf_slice(&key));
    words->encoded.failed |= key.failed;
}

void store_revocations_key(const struct store_spec *spec, struct buf *key)
{
    buf_printf(key, "%s:revocations", spec->prefix);
}

#include "ca/truststore/java_store.h"

#include "base/clock.h"
#include "ca/certificate.h"
#include "ca/der.h"
#include "ca/digest.h"

#define MAGIC_AND_VERSION SLICE("\xfe\xed\xfe\xed\0\0\0\2")
/* The checksum starts with the password in UTF-16, and a phrase that the format fixes. */
#define CHECKSUM_PREFIX SLICE("\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite")

enum { TRUSTED_CERTIFICATE = 2, ALIAS_DIGITS = 6 };

static void add_entry(struct buf *out, struct slice alias, uint32_t number, struct slice der)
{
    buf_add_u32(out, TRUSTED_CERTIFICATE);
    buf_add_u16(out, (uint16_t)(alias.len + ALIAS_DIGITS));
    buf_add(out, alias);
    char digits[ALIAS_DIGITS];
    for (size_t i = ALIAS_DIGITS; i > 0; i--, number /= 10)
        digits[i - 1] = (char)('0' + number % 10);
    buf_add(out, (struct slice){digits, sizeof digits});
    uint64_t made = (uint64_t)clock_wall_ms();
    buf_add_u32(out, (uint32_t)(made >> 32));
    buf_add_u32(out, (uint32_t)made);
    buf_add(out, SLICE("\0\5X.509"));
    buf_add_u32(out, (uint32_t)der.len);
    buf_add(out, der);
}

static uint32_t add_entries(struct buf *out, struct slice alias, struct slice pem)
{
    AUTO_BUF struct buf der = {0};
    struct certificate_names names;
    uint32_t count = 0;
    for (enum pem_result result; (result = pem_take_certificate(&pem, &der)) != PEM_END;)
        if (result == PEM_FOUND && certificate_read_names(buf_slice(&der), &names))
            add_entry(out, alias, ++count, buf_slice(&der));
    out->failed |= der.failed;
    return count;
}

void java_store_write(struct slice system_roots, struct slice own, struct buf *out)
{
    buf_reserve(out, system_roots.len + own.len + KIB);
    buf_add(out, MAGIC_AND_VERSION);
    size_t count_at = out->len;
    buf_add_u32(out, 0);
    uint32_t count = add_entries(out, SLICE("system-"), system_roots);
    count += add_entries(out, SLICE("yett-"), own);
    if (out->failed)
        return;
    for (size_t i = 0; i < sizeof count; i++)
        out->block[out->start + count_at + i] = (char)(count >> (24 - 8 * i));
    char checksum[SHA1_BYTES];
    digest_sha1(CHECKSUM_PREFIX, buf_slice(out), checksum);
    buf_add(out, (struct slice){checksum, sizeof checksum});
}

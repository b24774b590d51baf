/* What replaces the SHA256_ calls starts OpenSSL's providers, which would cost each run 2 ms. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "audit/chain/link.h"

#include <endian.h>
#include <openssl/sha.h>

static const char hex_digits[] = "0123456789abcdef";

struct link_hash link_hash_of(struct slice previous, struct slice lines, struct slice last_line)
{
    SHA256_CTX state;
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    SHA256_Init(&state);
    SHA256_Update(&state, previous.at, previous.len);
    SHA256_Update(&state, lines.at, lines.len);
    SHA256_Update(&state, last_line.at, last_line.len);
    SHA256_Final(bytes, &state);
    struct link_hash hash;
    for (size_t i = 0; i < sizeof bytes; i++) {
        hash.digits[2 * i] = hex_digits[bytes[i] >> 4];
        hash.digits[2 * i + 1] = hex_digits[bytes[i] & 15];
    }
    return hash;
}

/* Fletcher's two sums over little-endian words, mixed down to 16 bits. */
void link_sum(struct slice event, char digits[LINK_SUM_DIGITS])
{
    const uint64_t multiplier = 0x9e3779b97f4a7c15;
    uint64_t low = event.len, high = 0, word;
    size_t i = 0;
#pragma GCC unroll 4
    for (; event.len - i >= sizeof word; i += sizeof word) {
        memcpy(&word, event.at + i, sizeof word);
        low += le64toh(word);
        high += low;
    }
    for (word = 0; i < event.len; i++)
        word = word << 8 | (uint8_t)event.at[i];
    uint64_t sum = (low + word) * multiplier;
    sum = ((sum ^ sum >> 32) + high) * multiplier;
    sum = (sum ^ sum >> 32) * multiplier;
    for (i = 0; i < LINK_SUM_DIGITS; i++, sum <<= 4)
        digits[i] = hex_digits[sum >> 60];
}

/* An absent member is no failure. `digits` is 0 for any length. */
static bool take_hex(struct slice *rest, const char *opening, size_t digits, struct slice *value)
{
    if (!slice_take_prefix(rest, slice_of(opening)))
        return true;
    if (!slice_take_until(rest, '"', value) || !value->len || (digits && value->len != digits))
        return false;
    for (size_t i = 0; i < value->len; i++)
        if (!ascii_digit(value->at[i]) && (value->at[i] < 'a' || value->at[i] > 'f'))
            return false;
    return true;
}

static bool take_seq(struct slice *rest, uint64_t *seq)
{
    if (!slice_take_prefix(rest, SLICE(",\"seq\":")))
        return false;
    struct slice number = slice_first(*rest, slice_find_byte(*rest, ','));
    *rest = slice_after(*rest, number.len);
    return slice_to_u64(number, seq);
}

bool link_parse(struct slice line, struct chain_link *link)
{
    *link = (struct chain_link){0};
    if (!slice_ends(line, SLICE("\"}}")))
        return false;
    /* The last one, since whoever sent the event may have put another before it. */
    size_t start = line.len, from = line.len - LESSER(line.len, LINK_BYTES);
    while ((from += slice_find(slice_after(line, from), SLICE(LINK_OPENING))) < line.len)
        start = from++;
    link->event = slice_first(line, start);
    struct slice rest = slice_after(line, start);
    if (!slice_take_prefix(&rest, SLICE(LINK_OPENING "\"v\":1")) ||
        !take_hex(&rest, ",\"id\":\"", LINK_ID_DIGITS, &link->id) || !take_seq(&rest, &link->seq) ||
        !take_hex(&rest, ",\"sums\":\"", 0, &link->sums) ||
        !take_hex(&rest, ",\"prev\":\"", LINK_HASH_DIGITS, &link->prev) ||
        !take_hex(&rest, ",\"after\":\"", LINK_HASH_DIGITS, &link->after))
        return false;
    link->gap = slice_take_prefix(&rest, SLICE(",\"gap\":true"));
    link->end = slice_take_prefix(&rest, SLICE(",\"end\":true"));
    if (!take_hex(&rest, ",\"key\":\"", LINK_KEY_DIGITS, &link->key))
        return false;
    link->hashed = slice_first(line, line.len - rest.len);
    return take_hex(&rest, ",\"hash\":\"", LINK_HASH_DIGITS, &link->hash) &&
           take_hex(&rest, ",\"sig\":\"", (size_t)2 * LINK_KEY_DIGITS, &link->sig) &&
           slice_equal(rest, SLICE("}}")) && link->id.len && link->hash.len && link->sums.len &&
           link->sums.len % LINK_SUM_DIGITS == 0 &&
           link->sums.len / LINK_SUM_DIGITS <= LINK_LINES && !link->key.len == !link->sig.len;
}

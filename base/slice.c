#include "base/slice.h"

#include "base/encoding.h"

size_t slice_find_byte(struct slice s, char byte)
{
    const char *found = s.len ? memchr(s.at, byte, s.len) : NULL;
    return found ? (size_t)(found - s.at) : s.len;
}

size_t slice_find(struct slice s, struct slice needle)
{
    if (!needle.len)
        return 0;
    const char *found = s.len ? memmem(s.at, s.len, needle.at, needle.len) : NULL;
    return found ? (size_t)(found - s.at) : s.len;
}

bool slice_has_byte(struct slice s, char byte)
{
    return slice_find_byte(s, byte) < s.len;
}

int slice_compare(struct slice a, struct slice b)
{
    size_t shared = LESSER(a.len, b.len);
    int order = shared ? memcmp(a.at, b.at, shared) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct slice slice_trim(struct slice s)
{
    while (s.len && is_space(s.at[0]))
        s = slice_after(s, 1);
    while (s.len && is_space(s.at[s.len - 1]))
        s.len--;
    return s;
}

bool slice_take(struct slice *rest, size_t n, struct slice *taken)
{
    if (n > rest->len)
        return false;
    struct slice whole = *rest;
    *rest = slice_after(whole, n);
    *taken = slice_first(whole, n);
    return true;
}

static bool take_number(struct slice *rest, size_t width, uint32_t *value)
{
    struct slice bytes;
    *value = 0;
    if (!slice_take(rest, width, &bytes))
        return false;
    for (size_t i = 0; i < width; i++)
        *value = *value << 8 | (uint8_t)bytes.at[i];
    return true;
}

bool slice_take_u8(struct slice *rest, uint8_t *value)
{
    uint32_t wide;
    bool taken = take_number(rest, 1, &wide);
    *value = (uint8_t)wide;
    return taken;
}

bool slice_take_counted(struct slice *rest, struct slice *taken)
{
    uint8_t len;
    return slice_take_u8(rest, &len) && slice_take(rest, len, taken);
}

bool slice_take_u16(struct slice *rest, uint16_t *value)
{
    uint32_t wide;
    bool taken = take_number(rest, 2, &wide);
    *value = (uint16_t)wide;
    return taken;
}

bool slice_take_u32(struct slice *rest, uint32_t *value)
{
    return take_number(rest, 4, value);
}

bool slice_take_prefix(struct slice *rest, struct slice prefix)
{
    if (!slice_starts(*rest, prefix))
        return false;
    *rest = slice_after(*rest, prefix.len);
    return true;
}

bool slice_take_until(struct slice *rest, char separator, struct slice *taken)
{
    struct slice whole = *rest;
    size_t at = slice_find_byte(whole, separator);
    if (at == whole.len)
        return false;
    *rest = slice_after(whole, at + 1);
    *taken = slice_first(whole, at);
    return true;
}

struct slice slice_take_item(struct slice *rest, char separator)
{
    struct slice item = slice_first(*rest, slice_find_byte(*rest, separator));
    *rest = slice_after(*rest, item.len + 1);
    return item;
}

static bool to_number(struct slice s, int base, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < s.len; i++) {
        int digit = hex_digit_value(s.at[i]);
        if (digit < 0 || digit >= base || __builtin_mul_overflow(sum, (uint64_t)base, &sum) ||
            __builtin_add_overflow(sum, (uint64_t)digit, &sum))
            return false;
    }
    if (s.len)
        *value = sum;
    return s.len > 0;
}

bool slice_to_u64(struct slice s, uint64_t *value)
{
    return to_number(s, 10, value);
}

bool slice_hex_to_u64(struct slice s, uint64_t *value)
{
    return to_number(s, 16, value);
}

bool slice_to_text(struct slice s, char *out, size_t size)
{
    INVARIANT(size > 0);
    bool fits = s.len < size && !slice_has_byte(s, '\0');
    if (fits && s.len)
        memmove(out, s.at, s.len);
    out[fits ? s.len : 0] = '\0';
    return fits;
}

char *slice_duplicate(struct slice s)
{
    char *copy = malloc(s.len + 1);
    if (!copy)
        return NULL;
    if (s.len)
        memcpy(copy, s.at, s.len);
    copy[s.len] = '\0';
    return copy;
}

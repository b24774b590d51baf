#include "ca/der.h"

#include "base/encoding.h"

#include <limits.h>

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_FINISH "-----END CERTIFICATE-----"

enum { LONG_FORM = 0x80, MAX_LENGTH_BYTES = 3, PEM_LINE_BYTES = 48 };

size_t der_open(struct buf *out, unsigned tag)
{
    buf_add_byte(out, (char)tag);
    buf_add_byte(out, 0);
    return out->len;
}

void der_close(struct buf *out, size_t opened)
{
    size_t length = out->len - opened;
    size_t extra = 0;
    for (size_t left = length; length >= LONG_FORM && left; left >>= 8)
        extra++;
    if (!buf_reserve(out, extra + 1))
        return;
    char *content = out->block + out->start + opened;
    memmove(content + extra, content, length);
    buf_commit(out, extra);
    content[-1] = (char)(extra ? LONG_FORM | extra : length);
    for (size_t i = 0; i < extra; i++)
        content[i] = (char)(length >> 8 * (extra - 1 - i));
}

void der_add(struct buf *out, unsigned tag, struct slice content)
{
    size_t opened = der_open(out, tag);
    buf_add(out, content);
    der_close(out, opened);
}

bool der_take(struct slice *rest, unsigned tag, struct slice *whole, struct slice *content)
{
    struct slice input = *rest, taken;
    uint8_t found, byte;
    if (!slice_take_u8(&input, &found) || found != tag || !slice_take_u8(&input, &byte))
        return false;
    size_t length = byte;
    if (byte & LONG_FORM) {
        size_t count = byte - LONG_FORM;
        if (count == 0 || count > MAX_LENGTH_BYTES)
            return false;
        for (length = 0; count; count--) {
            if (!slice_take_u8(&input, &byte))
                return false;
            length = length << 8 | byte;
        }
    }
    if (!slice_take(&input, length, &taken))
        return false;
    if (whole)
        *whole = slice_first(*rest, rest->len - input.len);
    if (content)
        *content = taken;
    *rest = input;
    return true;
}

void pem_add_certificate(struct buf *out, struct slice der)
{
    buf_add(out, SLICE(PEM_BEGIN "\n"));
    for (; der.len; der = slice_after(der, PEM_LINE_BYTES)) {
        base64_encode(out, slice_first(der, PEM_LINE_BYTES));
        buf_add_byte(out, '\n');
    }
    buf_add(out, SLICE(PEM_FINISH "\n"));
}

static bool is_filler(char c)
{
    return c == '\n' || c == '\r' || c == ' ' || c == '\t' || c == '=';
}

/* Unlike base64_decode it skips line ends, and takes four digits at a step: every launch
 * decodes all of the system's roots. */
static bool decode_lines(struct slice text, struct buf *der)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    signed char values[UCHAR_MAX + 1];
    memset(values, -1, sizeof values);
    for (signed char i = 0; alphabet[i]; i++)
        values[(unsigned char)alphabet[i]] = i;

    const unsigned char *in = (const unsigned char *)text.at;
    char *out = buf_reserve(der, text.len + 1);
    size_t made = 0;
    unsigned bits = 0, held = 0;
    for (size_t i = 0; out && i < text.len; i++) {
        for (; held == 0 && text.len - i > 4; i += 4) {
            int group = values[in[i]] * (1 << 18) | values[in[i + 1]] * (1 << 12) |
                        values[in[i + 2]] * (1 << 6) | values[in[i + 3]];
            if (group < 0)
                break;
            out[made++] = (char)(group >> 16);
            out[made++] = (char)(group >> 8);
            out[made++] = (char)group;
        }
        if (is_filler(text.at[i]))
            continue;
        if (values[in[i]] < 0)
            return false;
        bits = (bits & 0xff) << 6 | (unsigned)values[in[i]];
        held += 6;
        if (held >= 8) {
            held -= 8;
            out[made++] = (char)(bits >> held);
        }
    }
    if (out)
        buf_commit(der, made);
    return out != NULL;
}

enum pem_result pem_take_certificate(struct slice *rest, struct buf *der)
{
    *rest = slice_after(*rest, slice_find(*rest, SLICE(PEM_BEGIN)));
    if (!slice_take_prefix(rest, SLICE(PEM_BEGIN)))
        return PEM_END;
    struct slice text = slice_first(*rest, slice_find_byte(*rest, '-'));
    *rest = slice_after(*rest, text.len);
    buf_truncate(der, 0);
    if (!slice_take_prefix(rest, SLICE(PEM_FINISH)) || !decode_lines(text, der))
        return PEM_DAMAGED;
    struct slice bytes = buf_slice(der);
    return der_take(&bytes, DER_SEQUENCE, NULL, NULL) && !bytes.len ? PEM_FOUND : PEM_DAMAGED;
}

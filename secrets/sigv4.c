#include "secrets/sigv4.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/encoding.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

enum { DATE_BYTES = sizeof "20150830" - 1 };

static bool write_hex(const uint8_t digest[SHA256_BYTES], char hex[SIGV4_HEX_BYTES + 1])
{
    AUTO_BUF struct buf text = {0};
    hex_encode(&text, (struct slice){(const char *)digest, SHA256_BYTES});
    return !text.failed && slice_to_text(buf_slice(&text), hex, SIGV4_HEX_BYTES + 1);
}

bool sha256_hex(struct slice bytes, char hex[SIGV4_HEX_BYTES + 1])
{
    uint8_t digest[SHA256_BYTES];
    return EVP_Digest(bytes.at, bytes.len, digest, NULL, EVP_sha256(), NULL) &&
           write_hex(digest, hex);
}

static bool hmac(const void *key, size_t key_len, struct slice text, uint8_t out[SHA256_BYTES])
{
    return HMAC(EVP_sha256(), key, (int)key_len, (const uint8_t *)text.at, text.len, out, NULL);
}

/* 2015-08-30T12:36:00.000Z becomes 20150830T123600Z. */
static void set_time(struct sigv4_signer *signer, int64_t wall_ms)
{
    char full[RFC3339_BYTES], *out = signer->time;
    rfc3339_format(wall_ms, full);
    for (const char *at = full; *at != '.'; at++)
        if (ascii_alnum(*at))
            *out++ = *at;
    memcpy(out, "Z", sizeof "Z");
}

bool sigv4_begin(struct sigv4_signer *signer, struct slice secret_key, int64_t wall_ms,
                 struct slice region, struct slice service)
{
    if (region.len > SIGV4_WORD_BYTES || service.len > SIGV4_WORD_BYTES)
        return false;
    set_time(signer, wall_ms);
    snprintf(signer->scope, sizeof signer->scope, "%.*s/%.*s/%.*s/aws4_request", DATE_BYTES,
             signer->time, SLICE_ARG(region), SLICE_ARG(service));

    AUTO_BUF struct buf first = {.sensitive = true};
    buf_add(&first, SLICE("AWS4"));
    buf_add(&first, secret_key);
    uint8_t *key = signer->key;
    return !first.failed &&
           hmac(buf_slice(&first).at, first.len, (struct slice){signer->time, DATE_BYTES}, key) &&
           hmac(key, SHA256_BYTES, region, key) && hmac(key, SHA256_BYTES, service, key) &&
           hmac(key, SHA256_BYTES, SLICE("aws4_request"), key);
}

/* Signs the lines: the algorithm, time, scope, `before`, and the digest of `content`. */
static bool sign(struct sigv4_signer *signer, const char *algorithm, const char *before,
                 struct slice content)
{
    char digest[SIGV4_HEX_BYTES + 1];
    uint8_t signature[SHA256_BYTES];
    AUTO_BUF struct buf text = {0};
    if (!sha256_hex(content, digest))
        return false;
    buf_printf(&text, "%s\n%s\n%s\n%s%s", algorithm, signer->time, signer->scope, before, digest);
    return !text.failed && hmac(signer->key, SHA256_BYTES, buf_slice(&text), signature) &&
           write_hex(signature, signer->signature);
}

bool sigv4_sign_chunk(struct sigv4_signer *signer, struct slice data)
{
    char before[2 * (SIGV4_HEX_BYTES + 1) + 1];
    snprintf(before, sizeof before, "%s\n" EMPTY_SHA256 "\n", signer->signature);
    return sign(signer, SIGV4_ALGORITHM "-PAYLOAD", before, data);
}

bool sigv4_sign_trailer(struct sigv4_signer *signer, struct slice lines)
{
    char before[SIGV4_HEX_BYTES + 2];
    snprintf(before, sizeof before, "%s\n", signer->signature);
    return sign(signer, SIGV4_ALGORITHM "-TRAILER", before, lines);
}

static void write_path_as_sent(struct slice path, struct buf *out)
{
    for (size_t i = 0; i < path.len; i++) {
        struct slice byte = {path.at + i, 1};
        if ((uint8_t)path.at[i] <= ' ' || (uint8_t)path.at[i] > '~')
            percent_encode(out, byte);
        else
            buf_add(out, byte);
    }
}

static void write_normal_path(struct slice path, struct buf *out)
{
    size_t root = out->len;
    bool ends_with_slash = slice_ends(path, SLICE("/"));
    while (path.len) {
        struct slice segment = slice_take_item(&path, '/');
        if (slice_equal(segment, SLICE(".."))) {
            size_t len = out->len;
            while (len > root && buf_slice(out).at[--len] != '/')
                continue;
            buf_truncate(out, len);
        } else if (segment.len && !slice_equal(segment, SLICE("."))) {
            buf_add_byte(out, '/');
            percent_encode(out, segment);
        }
    }
    if (ends_with_slash || out->len == root)
        buf_add_byte(out, '/');
}

static void recode(struct slice text, struct buf *out)
{
    AUTO_BUF struct buf plain = {.sensitive = true};
    percent_decode(&plain, text);
    percent_encode(out, buf_slice(&plain));
    out->failed |= plain.failed;
}

void sigv4_encode_query(struct slice query, struct buf *out)
{
    for (const char *separator = ""; query.len;) {
        struct slice item = slice_take_item(&query, '&'), name;
        if (item.len == 0)
            continue;
        buf_add_text(out, separator);
        if (slice_take_until(&item, '=', &name)) {
            recode(name, out);
            buf_add_byte(out, '=');
        }
        recode(item, out);
        separator = "&";
    }
}

struct sorted_pair {
    struct slice name, value;
    size_t place; /* Keeps repeated headers in their order; 0 where the values decide. */
};

static int compare_pairs(const void *left, const void *right)
{
    const struct sorted_pair *a = left, *b = right;
    int order = slice_compare(a->name, b->name);
    if (order == 0 && a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return order ? order : slice_compare(a->value, b->value);
}

static void write_query(struct slice query, struct arena *arena, struct buf *out)
{
    AUTO_BUF struct buf encoded = {.sensitive = true};
    sigv4_encode_query(query, &encoded);
    size_t count = 0, most = 1;
    for (size_t i = 0; i < query.len; i++)
        most += query.at[i] == '&';
    struct sorted_pair *pairs = ARENA_NEW(arena, struct sorted_pair, most);
    out->failed |= encoded.failed;
    if (!pairs)
        return;
    for (struct slice rest = buf_slice(&encoded); rest.len; count++) {
        pairs[count].value = slice_take_item(&rest, '&');
        pairs[count].name = slice_take_item(&pairs[count].value, '=');
    }
    qsort(pairs, count, sizeof *pairs, compare_pairs);
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "%s%.*s=%.*s", i ? "&" : "", SLICE_ARG(pairs[i].name),
                   SLICE_ARG(pairs[i].value));
}

static void write_header_value(struct slice value, struct buf *out)
{
    bool after_space = false;
    value = slice_trim(value);
    for (size_t i = 0; i < value.len; i++) {
        bool space = slice_has_byte(SLICE(" \t\r\n"), value.at[i]);
        if (!space || !after_space)
            buf_add_byte(out, space ? ' ' : value.at[i]);
        after_space = space;
    }
}

static void write_headers(const struct sigv4_request *request, struct arena *arena, struct buf *out,
                          struct buf *names)
{
    struct sorted_pair *pairs = ARENA_NEW(arena, struct sorted_pair, request->field_count);
    if (!pairs)
        return;
    for (size_t i = 0; i < request->field_count; i++) {
        struct slice name = arena_copy(arena, request->fields[i].name);
        for (size_t k = 0; k < name.len; k++)
            ((char *)name.at)[k] = ascii_lower(name.at[k]);
        pairs[i] = (struct sorted_pair){name, request->fields[i].value, i};
    }
    qsort(pairs, request->field_count, sizeof *pairs, compare_pairs);
    for (size_t i = 0; i < request->field_count; i++) {
        if (i && slice_equal(pairs[i].name, pairs[i - 1].name)) {
            buf_add_byte(out, ',');
        } else {
            buf_printf(out, "\n%.*s:", SLICE_ARG(pairs[i].name));
            buf_printf(names, "%s%.*s", i ? ";" : "", SLICE_ARG(pairs[i].name));
        }
        write_header_value(pairs[i].value, out);
    }
}

bool sigv4_sign(struct sigv4_signer *signer, const struct sigv4_request *request,
                struct slice key_id, struct buf *authorization)
{
    AUTO_ARENA struct arena arena = {.sensitive = true};
    AUTO_BUF struct buf canonical = {.sensitive = true};
    AUTO_BUF struct buf names = {0};
    buf_printf(&canonical, "%.*s\n", SLICE_ARG(request->method));
    if (request->path_as_sent)
        write_path_as_sent(request->path, &canonical);
    else
        write_normal_path(request->path, &canonical);
    buf_add_byte(&canonical, '\n');
    write_query(request->query, &arena, &canonical);
    write_headers(request, &arena, &canonical, &names);
    buf_printf(&canonical, "\n\n%s\n%.*s", buf_text(&names), SLICE_ARG(request->payload));
    if (arena.failed || canonical.failed || names.failed ||
        !sign(signer, SIGV4_ALGORITHM, "", buf_slice(&canonical)))
        return false;
    buf_printf(authorization, SIGV4_ALGORITHM " Credential=%.*s/%s, SignedHeaders=%s, Signature=%s",
               SLICE_ARG(key_id), signer->scope, buf_text(&names), signer->signature);
    return !authorization->failed;
}

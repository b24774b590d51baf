#include "ca/certificate.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "ca/der.h"
#include "ca/digest.h"

enum { SERIAL_BYTES = 16, COMMON_NAME_MAX_BYTES = 64, ROOT_TAG_BYTES = 4 };
enum { SAN_DNS_NAME = 2, SAN_ADDRESS = 7, BODY_EXTENSIONS = 3 };

/* The last arc of an identifier under 2.5.4 or 2.5.29. */
enum attribute { ATTRIBUTE_COMMON_NAME = 3, ATTRIBUTE_ORGANIZATION = 10 };
enum extension {
    EXTENSION_KEY_ID = 14,
    EXTENSION_KEY_USAGE = 15,
    EXTENSION_ALTERNATIVE_NAME = 17,
    EXTENSION_CONSTRAINTS = 19,
    EXTENSION_ISSUER_KEY_ID = 35,
    EXTENSION_PURPOSES = 37,
};

/* Elements that never vary, already encoded. */
#define VERSION_3 SLICE("\xa0\x03\x02\x01\x02")
#define ATTRIBUTE_PREFIX SLICE("\x06\x03\x55\x04")
#define EXTENSION_PREFIX SLICE("\x06\x03\x55\x1d")
#define CRITICAL SLICE("\x01\x01\xff")
#define NO_AUTHORITY SLICE("\x30\x00")
#define AUTHORITY_FOR_LEAVES_ONLY SLICE("\x30\x06\x01\x01\xff\x02\x01\x00")
#define SIGNS_HANDSHAKES SLICE("\x03\x02\x07\x80")
#define SIGNS_CERTIFICATES SLICE("\x03\x02\x01\x06")
#define SERVES_TLS SLICE("\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01")
#define P256_ALGORITHM                                                                             \
    SLICE("\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")

static const struct slice signature_algorithms[] = {
    [SIGNATURE_ECDSA_SHA256] = SLICE_INIT("\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02"),
    [SIGNATURE_ECDSA_SHA384] = SLICE_INIT("\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03"),
    [SIGNATURE_RSA_SHA256] =
        SLICE_INIT("\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b\x05\x00"),
};

void certificate_key_id(struct slice public_point, char out[KEY_ID_BYTES])
{
    char hash[SHA256_BYTES]; /* RFC 7093 section 2, the first method. */
    digest_sha256(public_point, hash);
    memcpy(out, hash, KEY_ID_BYTES);
}

static void add_bits(struct buf *out, struct slice bytes)
{
    size_t bits = der_open(out, DER_BITS);
    buf_add_byte(out, 0);
    buf_add(out, bytes);
    der_close(out, bits);
}

static void add_serial(struct buf *out)
{
    char serial[SERIAL_BYTES];
    random_fill(serial, sizeof serial);
    serial[0] = (char)(0x40 | (serial[0] & 0x3f)); /* Positive, with no leading zero. */
    der_add(out, DER_INTEGER, (struct slice){serial, sizeof serial});
}

static void add_attribute(struct buf *out, enum attribute attribute, struct slice value)
{
    size_t set = der_open(out, DER_SET);
    size_t pair = der_open(out, DER_SEQUENCE);
    buf_add(out, ATTRIBUTE_PREFIX);
    buf_add_byte(out, (char)attribute);
    der_add(out, DER_UTF8, value);
    der_close(out, pair);
    der_close(out, set);
}

/* Clients match the alternative name, so a host that is too long for a common name has none. A
 * root's name holds part of its key's identifier, to tell apart those that overlap. */
static void add_subject(struct buf *out, const struct host *host, struct slice key_id)
{
    size_t name = der_open(out, DER_SEQUENCE);
    add_attribute(out, ATTRIBUTE_ORGANIZATION, SLICE("yett"));
    if (!host) {
        AUTO_BUF struct buf title = {0};
        buf_add(&title, SLICE("yett CA "));
        hex_encode(&title, slice_first(key_id, ROOT_TAG_BYTES));
        add_attribute(out, ATTRIBUTE_COMMON_NAME, buf_slice(&title));
        out->failed |= title.failed;
    } else if (!host->is_address && host->len <= COMMON_NAME_MAX_BYTES) {
        add_attribute(out, ATTRIBUTE_COMMON_NAME, host_slice(host));
    }
    der_close(out, name);
}

/* RFC 5280 section 4.1.2.5: two digits for the year until 2050, and four from then on. */
static void add_time(struct buf *out, int64_t seconds)
{
    char text[RFC3339_BYTES];
    rfc3339_format(seconds * 1000, text);
    bool is_short = memcmp(text, "2050", 4) < 0;
    size_t opened = der_open(out, is_short ? DER_UTC_TIME : DER_GENERALIZED_TIME);
    for (size_t i = is_short ? 2 : 0; text[i] != '.'; i++)
        if (ascii_digit(text[i]))
            buf_add_byte(out, text[i]);
    buf_add_byte(out, 'Z');
    der_close(out, opened);
}

static void add_fixed_extension(struct buf *out, enum extension extension, struct slice flag,
                                struct slice value)
{
    size_t whole = der_open(out, DER_SEQUENCE);
    buf_add(out, EXTENSION_PREFIX);
    buf_add_byte(out, (char)extension);
    buf_add(out, flag);
    der_add(out, DER_OCTETS, value);
    der_close(out, whole);
}

/* One whose value is a single element, which a context tag puts inside a sequence. */
static void add_extension(struct buf *out, enum extension extension, unsigned tag,
                          struct slice content)
{
    AUTO_BUF struct buf value = {0};
    if (tag & DER_IMPLICIT) {
        size_t list = der_open(&value, DER_SEQUENCE);
        der_add(&value, tag, content);
        der_close(&value, list);
    } else {
        der_add(&value, tag, content);
    }
    add_fixed_extension(out, extension, SLICE(""), buf_slice(&value));
    out->failed |= value.failed;
}

static void add_alternative_name(struct buf *out, const struct host *host)
{
    struct address address;
    if (host->is_address && address_parse(host_slice(host), &address)) {
        struct slice bytes = {(const char *)address.bytes, sizeof address.bytes};
        add_extension(out, EXTENSION_ALTERNATIVE_NAME, DER_IMPLICIT + SAN_ADDRESS,
                      address_is_v4(&address) ? slice_after(bytes, bytes.len - 4) : bytes);
    } else {
        add_extension(out, EXTENSION_ALTERNATIVE_NAME, DER_IMPLICIT + SAN_DNS_NAME,
                      host_slice(host));
    }
}

static void add_extensions(struct buf *out, const struct certificate_plan *plan,
                           struct slice key_id)
{
    const struct host *host = plan->host;
    size_t field = der_open(out, DER_EXPLICIT + BODY_EXTENSIONS);
    size_t list = der_open(out, DER_SEQUENCE);
    add_fixed_extension(out, EXTENSION_CONSTRAINTS, CRITICAL,
                        host ? NO_AUTHORITY : AUTHORITY_FOR_LEAVES_ONLY);
    add_fixed_extension(out, EXTENSION_KEY_USAGE, CRITICAL,
                        host ? SIGNS_HANDSHAKES : SIGNS_CERTIFICATES);
    add_extension(out, EXTENSION_KEY_ID, DER_OCTETS, key_id);
    if (host) {
        add_extension(out, EXTENSION_ISSUER_KEY_ID, DER_IMPLICIT, plan->issuer_key_id);
        add_fixed_extension(out, EXTENSION_PURPOSES, SLICE(""), SERVES_TLS);
        add_alternative_name(out, host);
    }
    der_close(out, list);
    der_close(out, field);
}

void certificate_write_body(const struct certificate_plan *plan, struct buf *out)
{
    char key_id_bytes[KEY_ID_BYTES];
    certificate_key_id(plan->public_point, key_id_bytes);
    struct slice key_id = {key_id_bytes, sizeof key_id_bytes};

    size_t body = der_open(out, DER_SEQUENCE);
    buf_add(out, VERSION_3);
    add_serial(out);
    buf_add(out, signature_algorithms[plan->signature]);
    if (plan->host)
        buf_add(out, plan->issuer);
    else
        add_subject(out, NULL, key_id);
    size_t validity = der_open(out, DER_SEQUENCE);
    add_time(out, plan->start);
    add_time(out, plan->end);
    der_close(out, validity);
    add_subject(out, plan->host, key_id);
    size_t key = der_open(out, DER_SEQUENCE);
    buf_add(out, P256_ALGORITHM);
    add_bits(out, plan->public_point);
    der_close(out, key);
    add_extensions(out, plan, key_id);
    der_close(out, body);
}

void certificate_write(struct slice body, enum signature_kind kind, struct slice signature,
                       struct buf *out)
{
    size_t whole = der_open(out, DER_SEQUENCE);
    buf_add(out, body);
    buf_add(out, signature_algorithms[kind]);
    add_bits(out, signature);
    der_close(out, whole);
}

bool certificate_read_names(struct slice der, struct certificate_names *names)
{
    struct slice parts, body;
    if (!der_take(&der, DER_SEQUENCE, NULL, &parts) || !der_take(&parts, DER_SEQUENCE, NULL, &body))
        return false;
    bool has_version = slice_starts(body, slice_first(VERSION_3, 1));
    return (!has_version || der_take(&body, DER_EXPLICIT, NULL, NULL)) &&
           der_take(&body, DER_INTEGER, &names->serial, NULL) &&
           der_take(&body, DER_SEQUENCE, NULL, NULL) && /* The signature's algorithm. */
           der_take(&body, DER_SEQUENCE, &names->issuer, NULL) &&
           der_take(&body, DER_SEQUENCE, NULL, NULL) && /* The validity. */
           der_take(&body, DER_SEQUENCE, &names->subject, NULL);
}

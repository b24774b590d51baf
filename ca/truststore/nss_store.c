/* The database is one table of PKCS #11 objects, with a column for each attribute, named after its
 * number. A root is two objects: the certificate, and the trust that is placed in it. */
#include "ca/truststore/nss_store.h"

#include "base/encoding.h"
#include "ca/certificate.h"
#include "ca/der.h"
#include "ca/digest.h"
#include "ca/truststore/sqlite_file.h"

#define CKA_CLASS 0x0
#define CKA_TOKEN 0x1
#define CKA_PRIVATE 0x2
#define CKA_LABEL 0x3
#define CKA_VALUE 0x11
#define CKA_CERTIFICATE_TYPE 0x80
#define CKA_ISSUER 0x81
#define CKA_SERIAL_NUMBER 0x82
#define CKA_SUBJECT 0x101
#define CKA_ID 0x102
#define CKA_MODIFIABLE 0x170
#define CKA_TRUST_SERVER_AUTH 0xce536358
#define CKA_TRUST_CLIENT_AUTH 0xce536359
#define CKA_TRUST_CODE_SIGNING 0xce53635a
#define CKA_TRUST_EMAIL_PROTECTION 0xce53635b
#define CKA_TRUST_STEP_UP_APPROVED 0xce536360
#define CKA_CERT_SHA1_HASH 0xce5363b4

#define YES SLICE("\1")
#define NO SLICE("\0")
#define CKO_CERTIFICATE SLICE("\0\0\0\1")
#define CKC_X_509 SLICE("\0\0\0\0")
#define CKO_NSS_TRUST SLICE("\xce\x53\x43\x53")
#define CKT_NSS_TRUSTED_DELEGATOR SLICE("\xce\x53\x43\x52")
#define CKT_NSS_MUST_VERIFY_TRUST SLICE("\xce\x53\x43\x53")

enum { LABEL_HASH_BYTES = 6 };

/* The attributes that NSS 3.87 expects a column for. Later versions add their own. */
static const struct {
    uint32_t first, last;
} columns[] = {
    {0x0, 0x3},
    {0x10, 0x12},
    {0x80, 0x8b},
    {0x90, 0x90},
    {0x100, 0x10c},
    {0x110, 0x111},
    {0x120, 0x129},
    {0x130, 0x134},
    {0x160, 0x166},
    {0x170, 0x170},
    {0x180, 0x181},
    {0x200, 0x202},
    {0x210, 0x210},
    {0x300, 0x302},
    {0x400, 0x406},
    {0x480, 0x482},
    {0x500, 0x503},
    {0x40000211, 0x40000212},
    {0x80000001, 0x80000001},
    {0xce534351, 0xce534358},
    {0xce534364, 0xce534369},
    {0xce534373, 0xce534374},
    {0xce536351, 0xce536360},
    {0xce5363b4, 0xce5363b5},
    {0xd5a0db00, 0xd5a0db00},
};

struct attribute {
    uint32_t type;
    struct slice value;
};

/* The attributes are in the order of their numbers, as the columns are. */
static void write_object(struct sqlite_row *row, const struct attribute *attributes, size_t count)
{
    sqlite_row_null(row); /* The id, which is the row's own. */
    size_t next = 0;
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        for (uint32_t type = columns[i].first; type <= columns[i].last; type++) {
            if (next < count && attributes[next].type == type)
                sqlite_row_blob(row, attributes[next++].value);
            else
                sqlite_row_null(row);
        }
    }
    INVARIANT(next == count);
}

static bool write_root(struct sqlite_row rows[2], struct slice der)
{
    struct certificate_names names;
    if (!certificate_read_names(der, &names))
        return false;
    char hash_bytes[SHA1_BYTES];
    digest_sha1(der, SLICE(""), hash_bytes);
    struct slice hash = {hash_bytes, sizeof hash_bytes};
    AUTO_BUF struct buf label = {0};
    buf_add(&label, SLICE("yett "));
    hex_encode(&label, slice_first(hash, LABEL_HASH_BYTES));

    const struct attribute certificate[] = {
        {CKA_CLASS, CKO_CERTIFICATE},
        {CKA_TOKEN, YES},
        {CKA_PRIVATE, NO},
        {CKA_LABEL, buf_slice(&label)},
        {CKA_VALUE, der},
        {CKA_CERTIFICATE_TYPE, CKC_X_509},
        {CKA_ISSUER, names.issuer},
        {CKA_SERIAL_NUMBER, names.serial},
        {CKA_SUBJECT, names.subject},
        {CKA_ID, hash},
        {CKA_MODIFIABLE, YES},
    };
    const struct attribute trust[] = {
        {CKA_CLASS, CKO_NSS_TRUST},
        {CKA_TOKEN, YES},
        {CKA_PRIVATE, NO},
        {CKA_LABEL, buf_slice(&label)},
        {CKA_ISSUER, names.issuer},
        {CKA_SERIAL_NUMBER, names.serial},
        {CKA_MODIFIABLE, YES},
        {CKA_TRUST_SERVER_AUTH, CKT_NSS_TRUSTED_DELEGATOR},
        {CKA_TRUST_CLIENT_AUTH, CKT_NSS_MUST_VERIFY_TRUST},
        {CKA_TRUST_CODE_SIGNING, CKT_NSS_MUST_VERIFY_TRUST},
        {CKA_TRUST_EMAIL_PROTECTION, CKT_NSS_MUST_VERIFY_TRUST},
        {CKA_TRUST_STEP_UP_APPROVED, NO},
        {CKA_CERT_SHA1_HASH, hash},
    };
    write_object(&rows[0], certificate, COUNT_OF(certificate));
    write_object(&rows[1], trust, COUNT_OF(trust));
    return !label.failed;
}

static void write_create_statement(struct buf *out)
{
    buf_add(out, SLICE("CREATE TABLE nssPublic (id INTEGER PRIMARY KEY"));
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        for (uint32_t type = columns[i].first; type <= columns[i].last; type++)
            buf_printf(out, ", a%x", type);
    buf_add_byte(out, ')');
}

bool nss_store_write(struct slice pem, struct buf *out)
{
    AUTO_BUF struct buf der = {0};
    size_t roots = 0;
    for (struct slice rest = pem; pem_take_certificate(&rest, &der) != PEM_END;)
        roots++;
    if (roots == 0 || roots > NSS_MAX_CERTIFICATES)
        return false;

    AUTO_FREE struct sqlite_row *rows = calloc(2 * roots, sizeof *rows);
    if (!rows)
        return false;
    bool good = true;
    for (size_t i = 0; good && i < roots; i++)
        good = pem_take_certificate(&pem, &der) == PEM_FOUND &&
               write_root(&rows[2 * i], buf_slice(&der));
    AUTO_BUF struct buf statement = {0};
    write_create_statement(&statement);
    good = good && !statement.failed &&
           sqlite_file_write(SLICE("nssPublic"), buf_slice(&statement), rows, 2 * roots, out);
    for (size_t i = 0; i < 2 * roots; i++)
        sqlite_row_free(&rows[i]);
    return good;
}

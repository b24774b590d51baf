#include "ca/authority.h"

#include "base/clock.h"
#include "base/file.h"
#include "ca/certificate.h"
#include "ca/der.h"
#include "ca/p256.h"
#include "ca/truststore/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    DAY = 24 * 60 * 60,
    /* Backdated for guests whose clocks lag, as after a snapshot is restored. */
    ROOT_BACKDATE = 30 * DAY,
    ROOT_LIFETIME = 3650 * DAY,
    LEAF_BACKDATE = 7 * DAY,
    LEAF_LIFETIME = 30 * DAY,
    KEY_FILE_MAX_BYTES = MIB,
    RSA_MIN_BITS = 2048,
};

struct authority {
    EVP_PKEY *key;
    enum signature_kind signature;
    struct buf subject, key_id, pem, chain;
    int64_t start, end; /* When it and all of its chain are valid. */
    const char *flaw;
};

void authority_free(struct authority *authority)
{
    if (!authority)
        return;
    EVP_PKEY_free(authority->key);
    buf_free(&authority->subject);
    buf_free(&authority->key_id);
    buf_free(&authority->pem);
    buf_free(&authority->chain);
    free(authority);
}

static bool sign(const struct authority *authority, struct slice body, struct buf *signature)
{
    EVP_PKEY *key = authority->key;
    const char *hash = authority->signature == SIGNATURE_ECDSA_SHA384 ? "SHA384" : "SHA256";
    size_t length = (size_t)EVP_PKEY_get_size(key);
    unsigned char *room = (unsigned char *)buf_reserve(signature, length);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done = room && context &&
                EVP_DigestSignInit_ex(context, NULL, hash, NULL, NULL, key, NULL) == 1 &&
                EVP_DigestSign(context, room, &length, (const void *)body.at, body.len) == 1;
    EVP_MD_CTX_free(context);
    if (done)
        buf_commit(signature, length);
    return done;
}

static bool adopt_certificate(struct authority *authority, struct slice der, struct slice key_id)
{
    struct certificate_names names;
    if (!certificate_read_names(der, &names))
        return false;
    buf_add(&authority->subject, names.subject);
    buf_add(&authority->key_id, key_id);
    return !authority->subject.failed && !authority->key_id.failed;
}

static bool make_root(struct authority *authority)
{
    struct p256_key key;
    if (!p256_generate(&key))
        return false;
    authority->key = key.pair;
    int64_t now = clock_wall_ms() / 1000;
    authority->start = now - ROOT_BACKDATE;
    authority->end = now + ROOT_LIFETIME;
    struct certificate_plan plan = {.public_point = p256_point(&key),
                                    .signature = SIGNATURE_ECDSA_SHA256,
                                    .start = authority->start,
                                    .end = authority->end};
    authority->signature = plan.signature;

    AUTO_BUF struct buf body = {0};
    AUTO_BUF struct buf signature = {0};
    AUTO_BUF struct buf der = {0};
    certificate_write_body(&plan, &body);
    if (body.failed || !sign(authority, buf_slice(&body), &signature))
        return false;
    certificate_write(buf_slice(&body), plan.signature, buf_slice(&signature), &der);
    pem_add_certificate(&authority->pem, buf_slice(&der));
    char key_id[KEY_ID_BYTES];
    certificate_key_id(plan.public_point, key_id);
    return !der.failed && !authority->pem.failed &&
           adopt_certificate(authority, buf_slice(&der), (struct slice){key_id, sizeof key_id});
}

/* OpenSSL's usual generator is built on AES, and finding that sets up every cipher, which a run
 * would wait for. This one (SP 800-90A) needs only a hash. A generator that is already in use
 * stays. */
static void prefer_hash_generator(void)
{
    if (!RAND_set_DRBG_type(NULL, "HASH-DRBG", NULL, NULL, "SHA512"))
        ERR_clear_error();
}

struct authority *authority_generate(struct problem *problem)
{
    prefer_hash_generator();
    struct authority *authority = must_calloc(1, sizeof *authority);
    if (make_root(authority))
        return authority;
    authority_free(authority);
    problem_set(problem, "cannot make a CA: OpenSSL could not make a P-256 key and sign with it; "
                         "check its configuration");
    return NULL;
}

/* Loading */

static int refuse_passphrase(UNUSED char *out, UNUSED int size, UNUSED int writing, void *asked)
{
    *(bool *)asked = true;
    return -1;
}

static bool load_key(struct authority *authority, const char *path, struct problem *problem)
{
    AUTO_BUF struct buf text = {.sensitive = true};
    if (!file_read(path, KEY_FILE_MAX_BYTES, &text, problem))
        return problem_prefix(problem, "the CA's key");
    bool encrypted = false;
    BIO *input = BIO_new_mem_buf(buf_text(&text), -1);
    EVP_PKEY *key =
        input ? PEM_read_bio_PrivateKey(input, NULL, refuse_passphrase, &encrypted) : NULL;
    BIO_free(input);
    authority->key = key;
    if (!key && encrypted)
        return problem_set(problem, "%s has a passphrase; remove it with `openssl pkey`", path);
    if (!key)
        return problem_set(problem, "%s holds no private key in PEM form", path);
    int bits = EVP_PKEY_get_bits(key);
    if (EVP_PKEY_is_a(key, "EC"))
        authority->signature = bits > 256 ? SIGNATURE_ECDSA_SHA384 : SIGNATURE_ECDSA_SHA256;
    else if (EVP_PKEY_is_a(key, "RSA") && bits >= RSA_MIN_BITS)
        authority->signature = SIGNATURE_RSA_SHA256;
    else
        return problem_set(problem, "%s: a CA's key must be EC, or RSA of at least %d bits", path,
                           RSA_MIN_BITS);
    return true;
}

static int64_t seconds_of(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

static const char *find_flaw(X509 *certificate)
{
    uint32_t flags = X509_get_extension_flags(certificate);
    if (!(flags & EXFLAG_KUSAGE))
        return "it has no keyUsage extension";
    if (!(flags & EXFLAG_BCONS_CRITICAL))
        return "its basicConstraints extension is not critical";
    return X509_get0_subject_key_id(certificate) ? NULL : "it has no subjectKeyIdentifier";
}

static bool adopt_first(struct authority *authority, X509 *certificate, struct slice der,
                        struct problem *problem)
{
    if (!X509_check_private_key(certificate, authority->key))
        return problem_set(problem, "the first certificate does not belong to the key; put the "
                                    "signing CA first, and its chain after it");
    unsigned char hash[EVP_MAX_MD_SIZE];
    const ASN1_OCTET_STRING *id = X509_get0_subject_key_id(certificate);
    struct slice key_id = {(char *)hash, KEY_ID_BYTES};
    if (id)
        key_id = (struct slice){(const char *)ASN1_STRING_get0_data(id), ASN1_STRING_length(id)};
    if ((!id && !X509_pubkey_digest(certificate, EVP_sha1(), hash, NULL)) ||
        !adopt_certificate(authority, der, key_id))
        return problem_set(problem, "the first certificate cannot be read");
    return true;
}

/* `below` is the one that came before it in the file, or NULL. */
static bool add_certificate(struct authority *authority, X509 *certificate, struct slice der,
                            X509 *below, struct problem *problem)
{
    if (!certificate)
        return problem_set(problem, "a certificate is damaged");
    if (!X509_check_ca(certificate))
        return problem_set(problem, "a certificate is not a CA's: it needs "
                                    "basicConstraints=critical,CA:TRUE and keyUsage=keyCertSign");
    if (!below && !adopt_first(authority, certificate, der, problem))
        return false;
    if (below && X509_check_issued(certificate, below) != X509_V_OK)
        return problem_set(problem, "each certificate must be followed by the one that issued it");
    if (!(X509_get_extension_flags(certificate) & EXFLAG_SS))
        buf_add(&authority->chain, der);
    authority->start = GREATER(authority->start, seconds_of(X509_get0_notBefore(certificate)));
    authority->end = LESSER(authority->end, seconds_of(X509_get0_notAfter(certificate)));
    if (!authority->flaw)
        authority->flaw = find_flaw(certificate);
    return !authority->chain.failed || problem_set(problem, "out of memory");
}

static bool check_validity(const struct authority *authority, int64_t now, struct problem *problem)
{
    if (now >= authority->start && now < authority->end)
        return true;
    bool early = now < authority->start;
    char date[RFC3339_BYTES];
    rfc3339_format((early ? authority->start : authority->end) * 1000, date);
    return problem_set(problem, "the CA %s %.10s; replace it, or set the clock",
                       early ? "is not valid until" : "expired on", date);
}

static bool load_certificates(struct authority *authority, const char *path,
                              struct problem *problem)
{
    if (!trust_read_certificates(path, &authority->pem, problem))
        return problem_prefix(problem, "the CA's certificate");
    authority->end = INT64_MAX;
    AUTO_BUF struct buf der = {0};
    struct slice rest = buf_slice(&authority->pem);
    X509 *below = NULL;
    bool good = true;
    while (good && pem_take_certificate(&rest, &der) != PEM_END) {
        const unsigned char *cursor = (const unsigned char *)buf_slice(&der).at;
        X509 *certificate = d2i_X509(NULL, &cursor, (long)der.len);
        good = add_certificate(authority, certificate, buf_slice(&der), below, problem);
        X509_free(below);
        below = certificate;
    }
    X509_free(below);
    return (good && check_validity(authority, clock_wall_ms() / 1000, problem)) ||
           problem_prefix(problem, "%s", path);
}

struct authority *authority_load(const char *cert_path, const char *key_path,
                                 struct problem *problem)
{
    struct authority *authority = must_calloc(1, sizeof *authority);
    bool loaded =
        load_key(authority, key_path, problem) && load_certificates(authority, cert_path, problem);
    ERR_clear_error();
    if (loaded)
        return authority;
    authority_free(authority);
    return NULL;
}

/* Creating */

static bool write_key(EVP_PKEY *key, struct buf *pem)
{
    BIO *output = BIO_new(BIO_s_secmem());
    bool written =
        key && output && PEM_write_bio_PrivateKey(output, key, NULL, NULL, 0, NULL, NULL);
    if (written) {
        char *text;
        size_t length = (size_t)BIO_get_mem_data(output, &text);
        buf_add(pem, (struct slice){text, length});
    }
    BIO_free(output);
    return written && !pem->failed;
}

bool authority_write_private(const struct authority *authority, struct buf *pem)
{
    buf_add(pem, buf_slice(&authority->pem));
    return write_key(authority->key, pem);
}

static bool save_key(EVP_PKEY *key, const char *path, struct problem *problem)
{
    AUTO_BUF struct buf pem = {.sensitive = true};
    if (!write_key(key, &pem))
        return problem_set(problem, "cannot encode the CA's key: out of memory");
    return file_write(path, buf_slice(&pem), 0600, FILE_KEEP_EXISTING, problem);
}

static bool create_files(const char *cert_path, const char *key_path, struct problem *problem)
{
    struct authority *authority = authority_generate(problem);
    bool created = authority && save_key(authority->key, key_path, problem);
    if (created &&
        !file_write(cert_path, authority_pem(authority), 0644, FILE_KEEP_EXISTING, problem)) {
        unlink(key_path); /* Ours, and of no use alone. */
        created = false;
    }
    authority_free(authority);
    return created;
}

static bool is_missing(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

/* Makes the file's folder, and returns it open, or -1. */
static int open_folder_of(const char *path, struct problem *problem)
{
    AUTO_FREE char *copy = must_have(strdup(path));
    const char *folder = dirname(copy);
    if (!directory_make(folder, 0700, problem))
        return -1;
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        problem_errno(problem, "cannot open %s", folder);
    return fd;
}

static bool create_if_missing(const char *cert_path, const char *key_path, struct problem *problem)
{
    if (!is_missing(cert_path) && !is_missing(key_path))
        return true;
    AUTO_CLOSE int cert_folder = open_folder_of(cert_path, problem);
    AUTO_CLOSE int key_folder = cert_folder < 0 ? -1 : open_folder_of(key_path, problem);
    if (key_folder < 0)
        return false;
    /* Where the file system has no locks, the loser of a race fails and overwrites nothing. */
    flock(key_folder, LOCK_EX);
    bool no_cert = is_missing(cert_path), no_key = is_missing(key_path);
    if (no_cert != no_key)
        return problem_set(problem, "%s is missing; restore it, or remove %s to have a new CA made",
                           no_cert ? cert_path : key_path, no_cert ? key_path : cert_path);
    return !no_cert || create_files(cert_path, key_path, problem);
}

struct authority *authority_load_or_create(const char *cert_path, const char *key_path,
                                           struct problem *problem)
{
    if (!create_if_missing(cert_path, key_path, problem))
        return NULL;
    return authority_load(cert_path, key_path, problem);
}

/* Using */

struct slice authority_pem(const struct authority *authority)
{
    return buf_slice(&authority->pem);
}

struct slice authority_chain(const struct authority *authority)
{
    return buf_slice(&authority->chain);
}

int64_t authority_expiry(const struct authority *authority)
{
    return authority->end;
}

const char *authority_flaw(const struct authority *authority)
{
    return authority->flaw;
}

bool authority_mint(const struct authority *authority, const struct host *host,
                    struct slice public_point, int64_t now, struct buf *leaf, int64_t *expiry,
                    struct problem *problem)
{
    if (public_point.len != P256_POINT_BYTES)
        return problem_set(problem, "a leaf's key must be a P-256 point");
    if (!check_validity(authority, now, problem))
        return false;
    struct certificate_plan plan = {.host = host,
                                    .public_point = public_point,
                                    .issuer = buf_slice(&authority->subject),
                                    .issuer_key_id = buf_slice(&authority->key_id),
                                    .signature = authority->signature,
                                    .start = GREATER(now - LEAF_BACKDATE, authority->start),
                                    .end = LESSER(now + LEAF_LIFETIME, authority->end)};
    AUTO_BUF struct buf body = {0};
    AUTO_BUF struct buf signature = {0};
    certificate_write_body(&plan, &body);
    if (body.failed || !sign(authority, buf_slice(&body), &signature)) {
        ERR_clear_error();
        return problem_set(problem, "cannot sign a certificate for %s", host->text);
    }
    certificate_write(buf_slice(&body), plan.signature, buf_slice(&signature), leaf);
    *expiry = plan.end;
    return !leaf->failed || problem_set(problem, "out of memory");
}

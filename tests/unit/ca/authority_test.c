#include "ca/authority.h"

#include "base/file.h"
#include "ca/p256.h"
#include "scratch.h"
#include "unit.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DAY = 24 * 60 * 60 };

#define LABEL "abcdefghijklmnopqrstuvwxyz0123456789abcdefghijklmnopqrstuvwxy"
#define LONGEST_NAME LABEL "aa." LABEL "bb." LABEL "cc." LABEL

static struct problem problem;

static X509 *mint_at(const struct authority *authority, const char *name, int64_t now)
{
    struct host host;
    struct p256_key key;
    assert_true(host_parse(slice_of(name), &host));
    assert_true(p256_generate(&key));
    EVP_PKEY_free(key.pair);
    AUTO_BUF struct buf der = {0};
    int64_t expiry;
    if (!authority_mint(authority, &host, p256_point(&key), now, &der, &expiry, &problem))
        return NULL;
    const unsigned char *cursor = (const unsigned char *)buf_slice(&der).at;
    X509 *leaf = d2i_X509(NULL, &cursor, (long)der.len);
    assert_non_null(leaf);
    assert_int_equal(ASN1_TIME_cmp_time_t(X509_get0_notAfter(leaf), expiry), 0);
    return leaf;
}

/* As `openssl verify -x509_strict -check_ss_sig -purpose sslserver` does. */
static int verify(const struct authority *authority, X509 *leaf, const char *name, int64_t at)
{
    X509_STORE *roots = X509_STORE_new();
    struct slice pem = authority_pem(authority);
    BIO *input = BIO_new_mem_buf(pem.at, (int)pem.len);
    for (X509 *root; (root = PEM_read_bio_X509(input, NULL, NULL, NULL)); X509_free(root))
        X509_STORE_add_cert(roots, root);
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    X509_STORE_CTX_init(check, roots, leaf, NULL);
    X509_STORE_CTX_set_purpose(check, X509_PURPOSE_SSL_SERVER);
    X509_STORE_CTX_set_flags(check, X509_V_FLAG_X509_STRICT | X509_V_FLAG_CHECK_SS_SIGNATURE);
    X509_STORE_CTX_set_time(check, 0, at);
    X509_VERIFY_PARAM *wanted = X509_STORE_CTX_get0_param(check);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (!X509_VERIFY_PARAM_set1_ip_asc(wanted, name))
        X509_VERIFY_PARAM_set1_host(wanted, name, 0);
    X509_verify_cert(check);
    int result = X509_STORE_CTX_get_error(check);
    X509_STORE_CTX_free(check);
    BIO_free(input);
    X509_STORE_free(roots);
    return result;
}

static void expect_good_leaf(const struct authority *authority, const char *name)
{
    if (!authority)
        fail_msg("%s", problem.text);
    X509 *leaf = mint_at(authority, name, time(NULL));
    assert_int_equal(verify(authority, leaf, name, time(NULL)), X509_V_OK);
    assert_int_equal(verify(authority, leaf, "other.test", time(NULL)),
                     X509_V_ERR_HOSTNAME_MISMATCH);
    X509_free(leaf);
}

static void expect_refusal(const struct authority *authority, const char *words)
{
    assert_null(authority);
    if (!strstr(problem.text, words))
        fail_msg("\"%s\" lacks \"%s\"", problem.text, words);
}

static void test_leaves_verify_strictly_for_every_kind_of_host(UNUSED void **state)
{
    static const char *const names[] = {
        "a.test",     "localhost", "_srv.x-y.test", "xn--bcher-kva.test", "0day.test",
        LABEL "a.bc", LABEL "a.b", LONGEST_NAME,    "192.0.2.7",          "2001:db8::1",
    };
    assert_int_equal(strlen(LONGEST_NAME), HOST_MAX_BYTES);
    struct authority *authority = authority_generate(&problem);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_good_leaf(authority, names[i]);
    assert_int_equal(authority_chain(authority).len, 0);
    authority_free(authority);
}

/* About one signature in a hundred has a number with a leading zero byte. */
static void test_every_generated_root_signs_itself_properly(UNUSED void **state)
{
    for (int i = 0; i < 400; i++) {
        struct authority *authority = authority_generate(&problem);
        struct slice pem = authority_pem(authority);
        BIO *input = BIO_new_mem_buf(pem.at, (int)pem.len);
        X509 *root = PEM_read_bio_X509(input, NULL, NULL, NULL);
        assert_int_equal(X509_self_signed(root, 1), 1);
        X509_free(root);
        BIO_free(input);
        authority_free(authority);
    }
}

static void test_leaves_are_backdated_and_short_lived(UNUSED void **state)
{
    struct authority *authority = authority_generate(&problem);
    int64_t now = time(NULL);
    X509 *leaf = mint_at(authority, "a.test", now);
    assert_int_equal(verify(authority, leaf, "a.test", now - 6 * DAY), X509_V_OK);
    assert_int_equal(verify(authority, leaf, "a.test", now + 29 * DAY), X509_V_OK);
    assert_int_equal(verify(authority, leaf, "a.test", now + 31 * DAY),
                     X509_V_ERR_CERT_HAS_EXPIRED);
    X509_free(leaf);
    authority_free(authority);
}

static void test_leaves_stay_within_the_authoritys_validity(UNUSED void **state)
{
    scratch_run(NEW_CA WITH_P256 "-subj /CN=brief -days 2 -keyout ca.key -out ca.crt");
    struct authority *authority = authority_load("ca.crt", "ca.key", &problem);
    int64_t now = time(NULL), end = authority_expiry(authority);
    assert_in_range(end, now + DAY, now + 2 * DAY);
    X509 *leaf = mint_at(authority, "a.test", now);
    assert_int_equal(ASN1_TIME_cmp_time_t(X509_get0_notAfter(leaf), end), 0);
    assert_int_equal(ASN1_TIME_cmp_time_t(X509_get0_notBefore(leaf), now - 60), 1);
    X509_free(leaf);
    assert_null(mint_at(authority, "a.test", end));
    assert_non_null(strstr(problem.text, "the CA expired on"));
    assert_null(mint_at(authority, "a.test", now - DAY));
    assert_non_null(strstr(problem.text, "not valid until"));
    authority_free(authority);
}

static void test_dates_after_2049_are_written_in_full(UNUSED void **state)
{
    const int64_t christmas_2049 = 2524003200;
    scratch_run(NEW_CA WITH_P256 "-subj /CN=lasting -days 20000 -keyout ca.key -out ca.crt");
    struct authority *authority = authority_load("ca.crt", "ca.key", &problem);
    X509 *leaf = mint_at(authority, "a.test", christmas_2049);
    assert_int_equal(verify(authority, leaf, "a.test", christmas_2049 + 20 * DAY), X509_V_OK);
    X509_free(leaf);
    authority_free(authority);
}

static void test_supplied_keys_of_each_kind_sign(UNUSED void **state)
{
    static const char *const commands[] = {
        NEW_CA "-newkey rsa:2048 -subj /CN=rsa -keyout ca.key -out ca.crt",
        NEW_CA
        "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -subj /CN=ec -keyout ca.key -out ca.crt",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        scratch_run(commands[i]);
        scratch_run("cat ca.key ca.crt | sed 's/$/\\r/' > both.pem");
        struct authority *authority = authority_load("both.pem", "both.pem", &problem);
        expect_good_leaf(authority, "a.test");
        assert_null(authority_flaw(authority));
        struct slice pem = authority_pem(authority);
        assert_int_equal(slice_find(pem, SLICE("PRIVATE")), pem.len);
        authority_free(authority);
    }
}

static void test_an_intermediate_sends_itself_and_not_the_root(UNUSED void **state)
{
    scratch_run(NEW_CA WITH_P256
                "-subj /CN=root -days 5 -keyout root.key -out root.crt && " NEW_CA WITH_P256
                "-subj /CN=middle -days 50 -CA root.crt -CAkey root.key "
                "-keyout ca.key -out ca.crt && cat ca.crt root.crt > chain.crt && "
                "cat root.crt ca.crt > reversed.crt && cat ca.crt ca.crt > doubled.crt && "
                "openssl x509 -in ca.crt -outform der -out ca.der");
    struct authority *authority = authority_load("chain.crt", "ca.key", &problem);
    expect_good_leaf(authority, "a.test");
    assert_true(authority_expiry(authority) <= time(NULL) + 5 * DAY);
    AUTO_BUF struct buf middle = {0};
    assert_true(file_read("ca.der", MIB, &middle, &problem));
    assert_true(slice_equal(authority_chain(authority), buf_slice(&middle)));
    authority_free(authority);

    expect_refusal(authority_load("reversed.crt", "ca.key", &problem), "put the signing CA first");
    expect_refusal(authority_load("doubled.crt", "ca.key", &problem), "the one that issued it");
    expect_refusal(authority_load("ca.der", "ca.key", &problem), "openssl x509 -inform der");
}

static void test_unfit_files_are_refused_with_the_cause(UNUSED void **state)
{
    scratch_run(NEW_CA WITH_P256
                "-subj /CN=a -keyout ca.key -out ca.crt && "
                "openssl pkey -in ca.key -aes128 -passout pass:word -out locked.key && "
                "openssl genpkey -algorithm ed25519 -out edwards.key && "
                "openssl genrsa -out short.key 1024 2>/dev/null && "
                "openssl req -x509 -key ca.key -subj /CN=leaf -out leaf.crt "
                "-addext basicConstraints=CA:FALSE -config /dev/null && "
                "openssl req -x509 -key ca.key -subj /CN=lax -out lax.crt && "
                "sed 3d ca.crt > torn.crt");
    expect_refusal(authority_load("ca.crt", "locked.key", &problem), "has a passphrase");
    expect_refusal(authority_load("ca.crt", "edwards.key", &problem), "must be EC, or RSA");
    expect_refusal(authority_load("ca.crt", "short.key", &problem), "at least 2048 bits");
    expect_refusal(authority_load("ca.crt", "ca.crt", &problem), "holds no private key");
    expect_refusal(authority_load("ca.crt", "absent.key", &problem), "absent.key");
    expect_refusal(authority_load("leaf.crt", "ca.key", &problem), "is not a CA's");
    expect_refusal(authority_load("torn.crt", "ca.key", &problem), "number 1 is damaged");

    struct authority *lax = authority_load("lax.crt", "ca.key", &problem);
    assert_string_equal(authority_flaw(lax), "it has no keyUsage extension");
    authority_free(lax);
}

static void test_a_made_authority_is_private_and_never_replaced(UNUSED void **state)
{
    struct authority *first = authority_load_or_create("a/b/ca.crt", "a/c/ca.key", &problem);
    expect_good_leaf(first, "a.test");
    assert_null(authority_flaw(first));
    struct stat status;
    assert_int_equal(stat("a/c/ca.key", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    struct authority *again = authority_load_or_create("a/b/ca.crt", "a/c/ca.key", &problem);
    assert_true(slice_equal(authority_pem(first), authority_pem(again)));
    authority_free(first);
    authority_free(again);

    scratch_run("cp a/c/ca.key kept.key && rm a/b/ca.crt");
    expect_refusal(authority_load_or_create("a/b/ca.crt", "a/c/ca.key", &problem),
                   "a/b/ca.crt is missing");
    scratch_run("cmp a/c/ca.key kept.key");
}

static void test_processes_that_start_together_share_one_authority(UNUSED void **state)
{
    enum { RACERS = 6 };
    for (int i = 0; i < RACERS; i++)
        if (fork() == 0)
            _exit(authority_load_or_create("ca.crt", "ca.key", &problem) ? 0 : 1);
    for (int i = 0, status; i < RACERS; i++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_leaves_verify_strictly_for_every_kind_of_host),
        cmocka_unit_test(test_every_generated_root_signs_itself_properly),
        cmocka_unit_test(test_leaves_are_backdated_and_short_lived),
        scratch_test(test_leaves_stay_within_the_authoritys_validity),
        scratch_test(test_dates_after_2049_are_written_in_full),
        scratch_test(test_supplied_keys_of_each_kind_sign),
        scratch_test(test_an_intermediate_sends_itself_and_not_the_root),
        scratch_test(test_unfit_files_are_refused_with_the_cause),
        scratch_test(test_a_made_authority_is_private_and_never_replaced),
        scratch_test(test_processes_that_start_together_share_one_authority),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "ca/truststore/trust.h"

#include "base/encoding.h"
#include "ca/authority.h"
#include "ca/der.h"
#include "ca/truststore/nss_store.h"
#include "scratch.h"
#include "unit.h"

static struct problem problem;

static void add_roots(struct buf *pem, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct authority *authority = authority_generate(&problem);
        buf_add(pem, authority_pem(authority));
        authority_free(authority);
    }
}

static void test_elements_of_every_length_survive_der_and_pem(UNUSED void **state)
{
    uint64_t seed = 7;
    for (size_t length = 0; length < 70000; length += length < 300 ? 1 : 6521) {
        AUTO_BUF struct buf content = {0};
        AUTO_BUF struct buf der = {0};
        AUTO_BUF struct buf pem = {0};
        AUTO_BUF struct buf decoded = {0};
        while (content.len < length)
            buf_add_byte(&content, (char)test_random(&seed));
        der_add(&der, DER_SEQUENCE, buf_slice(&content));
        pem_add_certificate(&pem, buf_slice(&der));
        buf_add_text(&pem, "-----BEGIN CERTIFICATE-----\r\n ");
        base64_encode(&pem, buf_slice(&der));
        buf_add_text(&pem, "-----END CERTIFICATE-----");

        struct slice rest = buf_slice(&pem), found;
        for (int copy = 0; copy < 2; copy++) {
            assert_int_equal(pem_take_certificate(&rest, &decoded), PEM_FOUND);
            struct slice element = buf_slice(&decoded);
            assert_true(der_take(&element, DER_SEQUENCE, NULL, &found));
            assert_true(slice_equal(found, buf_slice(&content)));
        }
        assert_int_equal(pem_take_certificate(&rest, &decoded), PEM_END);
        struct slice cut = slice_first(buf_slice(&der), der.len - 1);
        assert_false(der_take(&cut, DER_SEQUENCE, NULL, NULL));
    }
}

static void test_a_damaged_system_root_is_left_out_of_the_java_store_alone(UNUSED void **state)
{
    AUTO_BUF struct buf system = {0};
    AUTO_BUF struct buf own = {0};
    buf_add_text(&system, "# a note\n-----BEGIN CERTIFICATE-----\n!!\n-----END CERTIFICATE-----\n");
    add_roots(&system, 2);
    buf_truncate(&system, system.len - 1); /* No final line feed. */
    add_roots(&own, 1);
    assert_true(trust_write(".", buf_slice(&system), buf_slice(&own), &problem));
    scratch_run("test $(grep -cx -- '-----BEGIN CERTIFICATE-----' bundle.pem) = 4");
    scratch_run("tail -c $(wc -c < ca.pem) bundle.pem | cmp - ca.pem");
    scratch_run("keytool -list -keystore cacerts.jks -storepass changeit | grep -q 'contains 3 '");
}

static void test_sqlite_and_nss_read_the_database(UNUSED void **state)
{
    AUTO_BUF struct buf own = {0};
    add_roots(&own, NSS_MAX_CERTIFICATES);
    assert_true(trust_write_nss(".", buf_slice(&own), &problem));
    scratch_run("test $(sqlite3 cert9.db 'pragma integrity_check') = ok");
    scratch_run("test $(sqlite3 cert9.db 'select count(*) from nssPublic') = 2000");
    add_roots(&own, 1);
    assert_false(trust_write_nss(".", buf_slice(&own), &problem));

    buf_truncate(&own, 0);
    add_roots(&own, 3);
    assert_true(trust_write_nss(".", buf_slice(&own), &problem));
    scratch_run("certutil -N -d sql:. --empty-password");
    scratch_run("test $(certutil -L -d sql:. | grep -c '^yett .* C,,') = 3");
}

static void collect(void *lines, const char *name, const char *value)
{
    buf_printf(lines, "%s=%s\n", name, value);
}

static void test_variables_name_the_files(UNUSED void **state)
{
    AUTO_BUF struct buf lines = {0};
    trust_each_variable("/a b", collect, &lines);
    assert_non_null(strstr(buf_text(&lines), "SSL_CERT_FILE=/a b/bundle.pem\n"));
    assert_non_null(strstr(buf_text(&lines), "NODE_EXTRA_CA_CERTS=/a b/ca.pem\n"));
    assert_non_null(strstr(buf_text(&lines), "trustStore=\"/a b/cacerts.jks\"\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_elements_of_every_length_survive_der_and_pem),
        scratch_test(test_a_damaged_system_root_is_left_out_of_the_java_store_alone),
        scratch_test(test_sqlite_and_nss_read_the_database),
        cmocka_unit_test(test_variables_name_the_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "image/format/reference.h"
#include "image/registry/challenge.h"
#include "unit.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void test_names_expand_as_dockers_do(void **state UNUSED)
{
    static const char *const cases[][3] = {
        {"python", "docker.io/library/python:latest", "python:latest"},
        {"index.docker.io/python:3", "docker.io/library/python:3", "python:3"},
        {"a/b__c.d--e:V_1", "docker.io/a/b__c.d--e:V_1", "a/b__c.d--e:V_1"},
        {"localhost:5000", "docker.io/library/localhost:5000", "localhost:5000"},
        {"localhost/a", "localhost/a:latest", "localhost/a:latest"},
        {"docker.io/a.b/c", "docker.io/a.b/c:latest", "docker.io/a.b/c:latest"},
        {"R.Test:5000/a:1@" DIGEST, "r.test:5000/a@" DIGEST, "r.test:5000/a@" DIGEST},
        {"[::1]:5000/a", "[::1]:5000/a:latest", "[::1]:5000/a:latest"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reference reference;
        struct problem problem;
        assert_true(reference_parse(slice_of(cases[i][0]), &reference, &problem));
        assert_string_equal(reference.text, cases[i][1]);
        assert_string_equal(reference_shorten(reference.text), cases[i][2]);
    }
}

static void test_bad_names_are_refused(void **state UNUSED)
{
    static const char *const cases[] = {"",     "A",    "a:",          "a:-1",       "a/../b",
                                        "a//b", "a/",   "a___b",       "a?b",        "a b",
                                        "a@",   "../a", "a@sha256:12", "r.test:0/a", "u@r.test/a"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reference reference;
        struct problem problem;
        if (reference_parse(slice_of(cases[i]), &reference, &problem))
            fail_msg("'%s' was accepted", cases[i]);
    }
}

static void test_a_bearer_challenge_is_found_among_others(void **state UNUSED)
{
    struct challenge challenge = {0};
    challenge_read(SLICE("Negotiate abc==, bearer scope=\"r:a:pull,push\",realm = \"https://t/\","
                         "service=s, Basic realm=\"other\""),
                   &challenge);
    assert_int_equal(challenge.scheme, CHALLENGE_BEARER);
    assert_slice(challenge.realm, "https://t/");
    assert_slice(challenge.service, "s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_expand_as_dockers_do),
        cmocka_unit_test(test_bad_names_are_refused),
        cmocka_unit_test(test_a_bearer_challenge_is_found_among_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

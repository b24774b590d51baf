#include "unit.h"

#include "secrets/backends/aws.h"

static void test_each_partition_has_its_domain(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"eu-west-1", "amazonaws.com"},       {"us-gov-west-1", "amazonaws.com"},
        {"cn-north-1", "amazonaws.com.cn"},   {"eusc-de-east-1", "amazonaws.eu"},
        {"us-iso-east-1", "c2s.ic.gov"},      {"us-isob-east-1", "sc2s.sgov.gov"},
        {"eu-isoe-west-1", "cloud.adc-e.uk"}, {"us-isof-south-1", "csp.hci.ic.gov"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(aws_domain(slice_of(cases[i][0])), cases[i][1]);
}

/* Verdicts only: nothing is sent. */
static void test_a_container_token_goes_in_the_clear_only_to_an_agent(void **state UNUSED)
{
    static const char *const cases[][3] = {
        {"/v2/credentials/a", "https://other.test/", "http://169.254.170.2/v2/credentials/a"},
        {"", "http://169.254.170.23/v1/credentials", "http://169.254.170.23/v1/credentials"},
        {"", "http://[fd00:ec2::23]/v1/credentials", "http://[fd00:ec2::23]/v1/credentials"},
        {"", "https://other.test/", "https://other.test/"},
        {"", "http://other.test/", ""},
        {".other.test/", "", ""},
    };
    AUTO_ARENA struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_slice(aws_container_url(&arena, slice_of(cases[i][0]), slice_of(cases[i][1])),
                     cases[i][2]);
}

static void test_profile_files_are_read_as_people_write_them(void **state UNUSED)
{
    struct aws_files files = {
        SLICE("[a]\nregion = wrong\n"
              "[profile a] ; note\r\ns3 =\r\n  region = nested\r\n"
              "# region = old\r\nREGION: here \r\nboth=config\r\n"
              "[profile \"b c\"]\n  x=1\n  region=quoted\n[default]\nregion=usual"),
        SLICE("[a]\nboth = a=b:c\n")};
    assert_slice(aws_profile_get(&files, SLICE("a"), "region"), "here");
    assert_slice(aws_profile_get(&files, SLICE("a"), "both"), "a=b:c");
    assert_slice(aws_profile_get(&files, SLICE("b c"), "region"), "quoted");
    assert_slice(aws_profile_get(&files, SLICE(""), "region"), "usual");
    assert_false(aws_profile_exists(&files, SLICE("b")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_partition_has_its_domain),
        cmocka_unit_test(test_a_container_token_goes_in_the_clear_only_to_an_agent),
        cmocka_unit_test(test_profile_files_are_read_as_people_write_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

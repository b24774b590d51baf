#include "api/fleet/keyring.h"

#include "unit.h"

#define KEY "0123456789abcdef0123456789abcdef"
#define OTHER_KEY "fedcba9876543210fedcba9876543210"
/* {"a":1} at "parked:i1" under KEY, made with Python's cryptography. */
#define STORED "1.598ced0f656874d1.AAECAwQFBgcICQoLX539B2lWxgPGf_uAn9anEopUwzZPKIQ"

static bool opens(const struct keyring *keyring, const char *place, const char *sealed)
{
    json_auto_t *value = keyring_open(keyring, place, sealed);
    return json_integer_value(json_object_get(value, "a")) == 1;
}

static void test_version_1_opens_only_unchanged_and_in_its_place(UNUSED void **state)
{
    struct keyring keyring = {0};
    keyring_add(&keyring, SLICE(KEY));
    assert_true(opens(&keyring, "parked:i1", STORED));
    assert_false(opens(&keyring, "parked:i2", STORED));
    for (size_t i = 0; i < strlen(STORED); i++) {
        char changed[] = STORED, cut[] = STORED;
        changed[i] = changed[i] == 'A' ? 'z' : 'A';
        cut[i] = '\0';
        /* The last character has bits that encode nothing. */
        assert_false(i + 1 < strlen(STORED) && opens(&keyring, "parked:i1", changed));
        assert_false(opens(&keyring, "parked:i1", cut));
    }
}

static void test_the_first_key_seals_and_all_open(UNUSED void **state)
{
    struct keyring old = {0}, both = {0};
    keyring_add(&old, SLICE(KEY));
    keyring_add(&both, SLICE(OTHER_KEY));
    keyring_add(&both, SLICE(KEY));
    json_auto_t *value = json_pack("{si}", "a", 1);
    json_auto_t *sealed = keyring_seal(&both, "here", value);
    json_auto_t *again = keyring_seal(&both, "here", value);
    assert_false(json_equal(sealed, again));
    assert_true(opens(&both, "here", json_string_value(sealed)));
    assert_true(opens(&both, "parked:i1", STORED));
    assert_false(opens(&old, "here", json_string_value(sealed)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_version_1_opens_only_unchanged_and_in_its_place),
        cmocka_unit_test(test_the_first_key_seals_and_all_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "unit.h"

#include "base/encoding.h"
#include "tenant/token.h"

#define NOW INT64_C(1800000000000)

static const struct token_key keys[] = {{SLICE_INIT("the first key, long enough"), 1},
                                        {SLICE_INIT("the second key, long enough"), 2}};
static const struct token sample = {"job-42", "ci", NOW, NOW + 1000};

static enum token_verdict verdict_of(struct slice text, int64_t wall_ms)
{
    struct token token;
    const struct token_key *signer;
    return token_read(text, keys, COUNT_OF(keys), wall_ms, &token, &signer);
}

static enum token_verdict verdict_after_minting(struct token token, int64_t wall_ms)
{
    AUTO_BUF struct buf text = {0};
    token_write(&token, &keys[0], &text);
    return verdict_of(buf_slice(&text), wall_ms);
}

static void test_any_listed_key_verifies_and_no_other(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    token_write(&sample, &keys[1], &text);
    struct token read;
    const struct token_key *signer;
    assert_int_equal(token_read(buf_slice(&text), keys, 2, NOW, &read, &signer), TOKEN_VALID);
    assert_ptr_equal(signer, &keys[1]);
    assert_string_equal(read.id, "job-42");
    assert_string_equal(read.policy, "ci");
    assert_int_equal(read.issued_wall_ms, NOW);
    assert_int_equal(read.expires_wall_ms, NOW + 1000);
    assert_int_equal(token_read(buf_slice(&text), keys, 1, NOW, &read, &signer), TOKEN_FORGED);
}

static void test_no_byte_can_be_changed_added_or_dropped(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    token_write(&sample, &keys[0], &text);
    char changed[TOKEN_TEXT_BYTES];
    memcpy(changed, buf_text(&text), text.len);
    for (size_t at = 0; at < text.len; at++) {
        for (int bit = 0; bit < 8; bit++) {
            changed[at] = (char)(changed[at] ^ (1 << bit));
            assert_in_range(verdict_of((struct slice){changed, text.len}, NOW), TOKEN_MALFORMED,
                            TOKEN_FORGED);
            changed[at] = buf_text(&text)[at];
        }
        assert_int_not_equal(verdict_of((struct slice){changed, at}, NOW), TOKEN_VALID);
    }
    assert_int_equal(verdict_of(buf_slice(&text), NOW), TOKEN_VALID);
    buf_add_byte(&text, '=');
    assert_int_equal(verdict_of(buf_slice(&text), NOW), TOKEN_FORGED);
}

static void test_each_bound_in_time(UNUSED void **state)
{
    assert_int_equal(verdict_after_minting(sample, NOW + 999), TOKEN_VALID);
    assert_int_equal(verdict_after_minting(sample, NOW + 1000), TOKEN_EXPIRED);
    assert_int_equal(verdict_after_minting(sample, NOW - TOKEN_SKEW_MS), TOKEN_VALID);
    assert_int_equal(verdict_after_minting(sample, NOW - TOKEN_SKEW_MS - 1), TOKEN_EARLY);
    struct token lasting = {"job", "", NOW, NOW + TOKEN_MAX_LIFE_MS};
    assert_int_equal(verdict_after_minting(lasting, NOW), TOKEN_VALID);
    lasting.expires_wall_ms++;
    assert_int_equal(verdict_after_minting(lasting, NOW), TOKEN_MALFORMED);
}

static void test_the_longest_token_fits_a_socks_password(UNUSED void **state)
{
    struct token longest = sample;
    memset(longest.id, '~', TOKEN_NAME_BYTES);
    memset(longest.policy, '?', TOKEN_NAME_BYTES);
    AUTO_BUF struct buf text = {0}, escaped = {0};
    token_write(&longest, &keys[0], &text);
    assert_in_range(text.len, 1, UINT8_MAX);
    assert_int_equal(verdict_of(buf_slice(&text), NOW), TOKEN_VALID);
    percent_encode(&escaped, buf_slice(&text));
    assert_slice(buf_slice(&escaped), buf_text(&text));
}

static void test_a_key_must_be_long_enough(UNUSED void **state)
{
    struct token_key one, other;
    struct problem problem;
    assert_false(token_key_set(&one, SLICE("123456789012345"), &problem));
    assert_true(token_key_set(&one, SLICE("1234567890123456"), &problem));
    assert_true(token_key_set(&other, SLICE("1234567890123457"), &problem));
    assert_int_not_equal(one.mark, other.mark);
}

static void test_where_a_token_is_found(UNUSED void **state)
{
    static const struct {
        const char *value, *token;
    } cases[] = {
        {"Bearer tok", "tok"},
        {"bearer  tok", "tok"},
        {"Basic dXNlcjp0b2s=", "tok"}, /* user:tok */
        {"BASIC OnRvaw==", "tok"},     /* :tok */
        {"Basic dG9rOg==", "tok"},     /* tok: */
        {"Basic YTpiOnRvaw==", "tok"}, /* a:b:tok */
        {"Basic !", NULL},
        {"Digest tok", NULL},
        {"tok", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf text = {0};
        assert_int_equal(token_from_authorization(slice_of(cases[i].value), &text),
                         cases[i].token != NULL);
        assert_slice(buf_slice(&text), cases[i].token ? cases[i].token : "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_listed_key_verifies_and_no_other),
        cmocka_unit_test(test_no_byte_can_be_changed_added_or_dropped),
        cmocka_unit_test(test_each_bound_in_time),
        cmocka_unit_test(test_the_longest_token_fits_a_socks_password),
        cmocka_unit_test(test_a_key_must_be_long_enough),
        cmocka_unit_test(test_where_a_token_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

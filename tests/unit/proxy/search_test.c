#include "proxy/filter/search.h"

#include "base/encoding.h"
#include "policy/spec/inject.h"
#include "unit.h"

/* Tokens are put together here so that no scanner takes this file for a leak. */
#define TEN "a1B2c3D4e5"
#define FORTY TEN TEN TEN TEN
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGH"
#define KEY_START                                                                                  \
    "-----BEGIN OPENSSH PRIVATE"                                                                   \
    " KEY-----"

static struct arena arena;
static struct problem problem;
static struct reader reader;

static int release(UNUSED void **state)
{
    reader_release(&reader);
    arena_free(&arena);
    return 0;
}

static const struct block_spec *patterns(const char *yaml)
{
    reader = (struct reader){&arena, &problem, "/"};
    const struct node *node;
    const struct block_spec *block = NULL;
    assert_true(node_parse(&reader, "p.yaml", slice_of(yaml), &node));
    assert_true(block_spec_read(&reader, node, &block));
    return block;
}

/* The pattern's name, "" or "gave up". */
static const char *outcome(const struct block_spec *block, struct slice text)
{
    struct search search = {0};
    const struct block_pattern *which;
    enum search_result result = search_text(&search, block, text, &which);
    search_free(&search);
    return result == SEARCH_MATCHED ? which->name.at : result == SEARCH_CLEAN ? "" : "gave up";
}

static void test_ready_made_patterns_find_tokens_and_pass_prose(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {KEY_START "\\nb3Blbn", "private_key"},
        {"-----BEGIN PRIVATE"
         " KEY-----",
         "private_key"},
        {"id=AKIA"
         "IOSFODNN7EXAMPLE&",
         "aws_key"},
        {"x\\nASIA"
         "IOSFODNN7EXAMPLE",
         "aws_key"},
        {"ghp_" FORTY, "github_token"},
        {"github_pat_" FORTY, "github_token"},
        {"glpat-" FORTY, "gitlab_token"},
        {"Bearer%20sk-proj-" FORTY, "openai_key"},
        {"sk-" FORTY, "openai_key"},
        {"sk-ant-api03-" FORTY, "anthropic_key"},
        {"AIza" TEN TEN TEN "12345", "google_key"},
        {"xoxb-1234-" FORTY, "slack_token"},
        {"sk_live_" FORTY, "stripe_key"},
        {"npm_" FORTY, "npm_token"},
        {"pypi-AgE" FORTY TEN, "pypi_token"},
        {"hf_" LETTERS, "huggingface_token"},
        {"-----BEGIN PUBLIC KEY-----", ""},
        {"task-" FORTY " and risk-proj-" FORTY, ""},
        {"npm_config_cafile, EURASIA, ghp_short", ""},
        {AWS_PLACEHOLDER_ID, ""},
        {"sk-proj-yett-placeholder-openai-0123456789abcdef", ""},
    };
    const struct block_spec *block = patterns("secrets");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(outcome(block, slice_of(cases[i][0])), cases[i][1]);
}

static void test_a_large_image_is_within_the_limit(UNUSED void **state)
{
    AUTO_BUF struct buf image = {0};
    uint64_t seed = 3;
    while (image.len < 4 * MIB) {
        uint64_t bytes = test_random(&seed);
        base64_encode(&image, (struct slice){(char *)&bytes, 6});
    }
    assert_string_equal(outcome(patterns("[secrets, 'PROJ-\\d{4}']"), buf_slice(&image)), "");
}

static void add_url_safe_noise(struct buf *text, size_t length, uint64_t *seed)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    for (size_t i = 0; i < length; i++)
        buf_add_byte(text, digits[(test_random(seed) >> 20) % 64]);
}

static void test_a_prefix_deep_in_base64_is_no_token_but_one_at_its_edge_is(UNUSED void **state)
{
    static const char *const tokens[][2] = {
        {"-ghp_" FORTY, "github_token"},       {"-glpat-" FORTY, "gitlab_token"},
        {"-sk-" FORTY, "openai_key"},          {"-npm_" FORTY, "npm_token"},
        {"-hf_" LETTERS, "huggingface_token"}, {"-xoxb-1234-" FORTY, "slack_token"},
    };
    const struct block_spec *block = patterns("secrets");
    uint64_t seed = 5;
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        for (unsigned sides = 0; sides < 4; sides++) {
            AUTO_BUF struct buf text = {0};
            add_url_safe_noise(&text, sides & 1 ? KIB : 0, &seed);
            buf_add_text(&text, tokens[i][0]);
            add_url_safe_noise(&text, sides & 2 ? KIB : 0, &seed);
            assert_string_equal(outcome(block, buf_slice(&text)), sides == 3 ? "" : tokens[i][1]);
        }
    }
}

static void test_exponential_and_quadratic_searches_give_up(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    while (text.len < 100 * KIB)
        buf_add_text(&text, "aaaaaaaa");
    buf_add_text(&text, "!b");
    const struct block_spec *block = patterns("['(a+)+b', '[a-z]+\\d']");
    for (size_t i = 0; i < block->count; i++) {
        struct block_spec one = {&block->patterns[i], 1};
        assert_string_equal(outcome(&one, buf_slice(&text)), "gave up");
        assert_string_equal(outcome(&one, SLICE("aaaa!b")), "");
    }
}

static void test_fixed_text_is_not_its_own_name(UNUSED void **state)
{
    const struct block_spec *block =
        patterns("[nightjar, 'T-\\d+', {name: plan, pattern: heron}, private-keys]");
    assert_string_equal(outcome(block, SLICE("a nightjar")), "line 1, column 2");
    assert_string_equal(outcome(block, SLICE("T-12")), "T-\\d+");
    assert_string_equal(outcome(block, SLICE("heron")), "plan");
    assert_string_equal(outcome(block, SLICE(KEY_START)), "private_key");
}

static void test_masking_takes_out_whole_tokens(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "a ghp_" FORTY FORTY " b " KEY_START "\nProc-Type: 4\nAAAA\n-----END c");
    search_mask(patterns("secrets"), &text);
    assert_string_equal(buf_text(&text), "a ghp[github_token] b [private_key]-----END c");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_ready_made_patterns_find_tokens_and_pass_prose, release),
        cmocka_unit_test_teardown(test_a_large_image_is_within_the_limit, release),
        cmocka_unit_test_teardown(test_a_prefix_deep_in_base64_is_no_token_but_one_at_its_edge_is,
                                  release),
        cmocka_unit_test_teardown(test_exponential_and_quadratic_searches_give_up, release),
        cmocka_unit_test_teardown(test_fixed_text_is_not_its_own_name, release),
        cmocka_unit_test_teardown(test_masking_takes_out_whole_tokens, release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

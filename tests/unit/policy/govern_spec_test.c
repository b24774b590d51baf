#include "policy/spec/govern.h"

#include "unit.h"

static struct arena arena;
static struct problem problem;
static struct reader reader = {&arena, &problem, "/"};

static int release(UNUSED void **state)
{
    reader_release(&reader);
    arena_free(&arena);
    reader = (struct reader){&arena, &problem, "/"};
    return 0;
}

static const struct node *parse(const char *yaml)
{
    const struct node *node;
    assert_true(node_parse(&reader, "p.yaml", slice_of(yaml), &node));
    return node;
}

static void expect_error(bool accepted, const char *words)
{
    assert_false(accepted);
    if (!strstr(problem.text, words) || !strstr(problem.text, "p.yaml:1:"))
        fail_msg("\"%s\" lacks \"%s\"", problem.text, words);
}

static void test_a_budget_limits_only_what_it_names(UNUSED void **state)
{
    const struct budget_spec *budget = NULL;
    assert_true(budget_spec_read(&reader, parse("{}"), &budget));
    assert_null(budget);
    assert_true(budget_spec_read(&reader, parse("{requests: 0, upload: 1KiB, usd: 0.07, per: 1d}"),
                                 &budget));
    const uint64_t limits[] = {0, 1024, BUDGET_UNLIMITED, 70000000};
    assert_memory_equal(budget->limits, limits, sizeof limits);
    assert_int_equal(budget->period_ms, 86400000);
    expect_error(budget_spec_read(&reader, parse("{per: 1d}"), &budget), "limits nothing");
    expect_error(budget_spec_read(&reader, parse("{token: 5}"), &budget), "tokens");
    expect_error(budget_spec_read(&reader, parse("{usd: 1e12}"), &budget), "too large");
}

static void test_an_exact_price_wins_over_an_earlier_pattern(UNUSED void **state)
{
    const struct price_specs *prices = NULL;
    assert_null(price_find(prices, SLICE("m")));
    assert_true(price_specs_read(
        &reader, parse("{'m*': {input: 1, output: 8}, m-2: {input: 2, cached: 0.5}}"), &prices));
    assert_true(price_find(prices, SLICE("m-1"))->cached == 1);
    assert_true(price_find(prices, SLICE("m-2"))->cached == 0.5);
    assert_true(price_find(prices, SLICE("m-2"))->output == 2);
    assert_null(price_find(prices, SLICE("n")));
    expect_error(price_specs_read(&reader, parse("{m: {output: 1}}"), &prices), "input");
}

static void test_a_meter_is_a_name_or_a_mapping(UNUSED void **state)
{
    const struct meter_spec *meter;
    assert_true(meter_spec_read(&reader, parse("Gemini"), &meter));
    assert_string_equal(provider_name(meter->provider), "gemini");
    assert_false(meter->prompts);
    assert_true(meter_spec_read(&reader, parse("{provider: anthropic, prompts: true}"), &meter));
    assert_true(meter->provider == PROVIDER_ANTHROPIC && meter->masked->count > 1);
    expect_error(meter_spec_read(&reader, parse("opnai"), &meter), "openai");
}

static void test_one_star_stays_within_a_part_of_a_ref(UNUSED void **state)
{
    const struct git_spec *git;
    assert_true(git_spec_read(&reader, parse("read"), &git));
    assert_false(git_spec_writes(git));
    assert_true(git_spec_read(
        &reader, parse("{push: [refs/heads/agent/**, refs/tags/v*.0], delete: refs/x}"), &git));
    assert_true(name_list_has_ref(&git->push, SLICE("refs/heads/agent/a/b")));
    assert_true(name_list_has_ref(&git->push, SLICE("refs/tags/v1.0.0")));
    assert_false(name_list_has_ref(&git->push, SLICE("refs/heads/agent")));
    assert_false(name_list_has_ref(&git->push, SLICE("refs/heads/agents/a")));
    assert_false(name_list_has_ref(&git->push, SLICE("refs/tags/v1/2.0")));
    assert_false(name_list_has_ref(&git->push, SLICE("refs/x")));
    assert_true(name_list_has_ref(&git->delete, SLICE("refs/x")));
    expect_error(git_spec_read(&reader, parse("{push: [main]}"), &git), "refs/heads/main");
    expect_error(git_spec_read(&reader, parse("push"), &git), "git: read");
}

static void test_names_match_whole_and_within_a_bound(UNUSED void **state)
{
    const struct models_spec *spec;
    assert_true(models_spec_read(&reader, parse("[gpt-5*, small]"), &spec));
    assert_true(name_list_has(&spec->models, SLICE("gpt-5")));
    assert_true(name_list_has(&spec->models, SLICE("gpt-5/mini")));
    assert_false(name_list_has(&spec->models, SLICE("my-gpt-5")));
    assert_false(name_list_has(&spec->models, SLICE("smaller")));
    char name[GOVERNED_NAME_BYTES + 1] = "gpt-5";
    assert_true(name_list_has(&spec->models, (struct slice){name, sizeof name - 1}));
    assert_false(name_list_has(&spec->models, (struct slice){name, sizeof name}));
}

static void test_mcp_must_say_which_tools(UNUSED void **state)
{
    const struct mcp_spec *mcp;
    assert_true(mcp_spec_read(&reader, parse("{tools: []}"), &mcp));
    assert_false(name_list_has(&mcp->tools, SLICE("any")));
    expect_error(mcp_spec_read(&reader, parse("{}"), &mcp), "needs `tools`");
}

static void test_mistakes_in_block_are_pointed_out(UNUSED void **state)
{
    const struct block_spec *block;
    expect_error(block_spec_read(&reader, parse("['a(b']"), &block), "missing closing parenthesis");
    assert_true(block_spec_read(&reader, parse("[aws_key, nightjar]"), &block));
    assert_int_equal(reader.warnings.len, 0);
    assert_true(block_spec_read(&reader, parse("[amazon_key]"), &block));
    assert_non_null(strstr(buf_text(&reader.warnings), "is no ready-made pattern"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_budget_limits_only_what_it_names, release),
        cmocka_unit_test_teardown(test_an_exact_price_wins_over_an_earlier_pattern, release),
        cmocka_unit_test_teardown(test_a_meter_is_a_name_or_a_mapping, release),
        cmocka_unit_test_teardown(test_one_star_stays_within_a_part_of_a_ref, release),
        cmocka_unit_test_teardown(test_names_match_whole_and_within_a_bound, release),
        cmocka_unit_test_teardown(test_mcp_must_say_which_tools, release),
        cmocka_unit_test_teardown(test_mistakes_in_block_are_pointed_out, release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

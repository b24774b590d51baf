#include "tenant/ledger.h"

#include "unit.h"

#include <pthread.h>

#define NONE BUDGET_UNLIMITED

enum { SECOND = 1000, MINUTE = 60 * SECOND, START = 5000 };

static struct tenant tenant;

static int drop_ledger(UNUSED void **state)
{
    struct tenant_part *part = atomic_exchange(&tenant.ledger, NULL);
    if (part)
        part->free(part);
    ledger_use_store(NULL);
    return 0;
}

#define RULE(name, count, period)                                                                  \
    (&(struct rule){.key = SLICE(name), .rate = &(struct rate_spec){count, period}})

static struct claim claim_rates(const struct rule *first, const struct rule *second, int64_t now)
{
    struct claim claim = {&tenant, (const struct rule *[]){first, second}, second ? 2 : 1};
    ledger_claim(&claim, now);
    claim.rates = NULL;
    return claim;
}

static struct claim claim_budget(const struct budget_spec *budget, bool spends, int64_t now)
{
    struct claim claim = {&tenant, .budget = budget, .spends_tokens = spends};
    ledger_claim(&claim, now);
    return claim;
}

static unsigned count_granted(const struct rule *rule, int64_t now)
{
    unsigned granted = 0;
    while (granted < 1000 && claim_rates(rule, NULL, now).fault == FAULT_NONE)
        granted++;
    return granted;
}

static void test_a_rate_permits_a_burst_and_then_its_pace(UNUSED void **state)
{
    const struct rule *rule = RULE("a", 6, MINUTE);
    assert_int_equal(count_granted(rule, START), 6);
    assert_int_equal(claim_rates(rule, NULL, START).retry_ms, 10 * SECOND);
    assert_int_equal(count_granted(rule, START - 1), 0);
    assert_int_equal(count_granted(rule, START + 25 * SECOND), 2);
    assert_int_equal(count_granted(rule, START + 100 * MINUTE), 6);
}

static void test_a_refusal_takes_from_no_rate(UNUSED void **state)
{
    const struct rule *wide = RULE("wide", 5, MINUTE), *narrow = RULE("narrow", 1, MINUTE);
    assert_int_equal(claim_rates(wide, narrow, START).fault, FAULT_NONE);
    assert_ptr_equal(claim_rates(wide, narrow, START).rate, narrow);
    assert_int_equal(count_granted(wide, START), 4);
}

static void test_rules_with_one_key_count_once_and_outlive_a_new_rate(UNUSED void **state)
{
    const struct rule *rule = RULE("preset", 3, MINUTE);
    assert_int_equal(claim_rates(rule, RULE("preset", 3, MINUTE), START).fault, FAULT_NONE);
    assert_int_equal(count_granted(rule, START), 2);
    assert_int_equal(count_granted(RULE("preset", 10, MINUTE), START), 7);
}

static void test_a_period_starts_with_its_first_use(UNUSED void **state)
{
    const struct budget_spec budget = {{1, NONE, NONE, NONE}, MINUTE};
    assert_int_equal(ledger_balance(&tenant, &budget, 0).resets_in_ms, 0);
    assert_null(atomic_load(&tenant.ledger));
    assert_int_equal(claim_budget(&budget, false, START).fault, FAULT_NONE);
    struct claim refused = claim_budget(&budget, false, START + MINUTE - 1);
    assert_int_equal(refused.fault, FAULT_BUDGET);
    assert_int_equal(refused.retry_ms, 1);
    assert_int_equal(claim_budget(&budget, false, START + MINUTE).fault, FAULT_NONE);
}

static void test_spent_tokens_stop_only_calls_to_models(UNUSED void **state)
{
    const struct budget_spec budget = {{NONE, NONE, 100, NONE}};
    ledger_charge(&tenant, &budget, (int64_t[BUDGET_ITEMS]){[BUDGET_TOKENS] = 99}, START);
    assert_int_equal(claim_budget(&budget, true, START).fault, FAULT_NONE);
    ledger_charge(&tenant, &budget, (int64_t[BUDGET_ITEMS]){[BUDGET_TOKENS] = 50}, START);
    struct claim refused = claim_budget(&budget, true, START);
    assert_int_equal(refused.item, BUDGET_TOKENS);
    assert_int_equal(refused.retry_ms, 0);
    assert_int_equal(claim_budget(&budget, false, START).fault, FAULT_NONE);
    struct balance balance = ledger_balance(&tenant, &budget, START);
    assert_int_equal(balance.spent[BUDGET_TOKENS], 149);
    assert_int_equal(balance_left(&balance, &budget, BUDGET_TOKENS), 0);
    assert_int_equal(balance_left(&balance, &budget, BUDGET_USD), NONE);
}

static void test_upload_is_exact(UNUSED void **state)
{
    const struct budget_spec budget = {{NONE, 100, NONE, NONE}, MINUTE};
    struct claim claim = {&tenant, .budget = &budget};
    assert_true(ledger_take_upload(&claim, 60, START));
    assert_false(ledger_take_upload(&claim, 41, START));
    assert_int_equal(claim.retry_ms, MINUTE);
    assert_false(ledger_take_upload(&claim, 101, START));
    assert_int_equal(claim.retry_ms, 0);
    assert_true(ledger_take_upload(&claim, 40, START));
}

static int64_t told_to_store[BUDGET_ITEMS];

static void note_charge(UNUSED struct ledger_store *store, UNUSED struct tenant *charged,
                        UNUSED const struct budget_spec *budget,
                        const int64_t amounts[BUDGET_ITEMS])
{
    for (size_t i = 0; i < BUDGET_ITEMS; i++)
        told_to_store[i] += amounts[i];
}

static void test_a_store_hears_of_charges_and_sets_the_balance(UNUSED void **state)
{
    const struct budget_spec budget = {{NONE, 100, NONE, NONE}, MINUTE};
    struct claim claim = {&tenant, .budget = &budget};
    ledger_use_store(&(struct ledger_store){.charge = note_charge});
    ledger_mirror(&tenant, &(struct balance){{[BUDGET_UPLOAD] = 90}, SECOND}, START);
    assert_true(ledger_take_upload(&claim, 10, START));
    assert_false(ledger_take_upload(&claim, 1, START));
    assert_true(ledger_take_upload(&claim, 1, START + SECOND));
    ledger_charge(&tenant, &budget, (int64_t[BUDGET_ITEMS]){[BUDGET_TOKENS] = 5}, START);
    assert_int_equal(told_to_store[BUDGET_UPLOAD], 11);
    assert_int_equal(told_to_store[BUDGET_TOKENS], 5);
}

static void *claim_many(void *granted)
{
    static const struct budget_spec budget = {{25000, NONE, NONE, NONE}};
    for (int i = 0; i < 10000; i++)
        *(unsigned *)granted += claim_budget(&budget, false, START).fault == FAULT_NONE;
    return NULL;
}

static void test_threads_share_one_budget_exactly(UNUSED void **state)
{
    pthread_t threads[4];
    unsigned granted[COUNT_OF(threads)] = {0}, total = 0;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, claim_many, &granted[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        total += granted[i];
    }
    assert_int_equal(total, 25000);
}

#define ledger_test(test) cmocka_unit_test_teardown(test, drop_ledger)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ledger_test(test_a_rate_permits_a_burst_and_then_its_pace),
        ledger_test(test_a_refusal_takes_from_no_rate),
        ledger_test(test_rules_with_one_key_count_once_and_outlive_a_new_rate),
        ledger_test(test_a_period_starts_with_its_first_use),
        ledger_test(test_spent_tokens_stop_only_calls_to_models),
        ledger_test(test_upload_is_exact),
        ledger_test(test_a_store_hears_of_charges_and_sets_the_balance),
        ledger_test(test_threads_share_one_budget_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

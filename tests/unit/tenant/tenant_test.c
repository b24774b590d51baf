#include "unit.h"

#include "base/clock.h"
#include "base/throttle.h"
#include "tenant/tenant.h"

#include <malloc.h>
#include <pthread.h>

struct fixture {
    struct tenants *tenants;
    atomic_size_t ended;
    const char *_Atomic cause;
};

static void note_end(void *owner, struct tenant *tenant, const char *cause)
{
    struct fixture *f = owner;
    INVARIANT(tenant->ended);
    f->ended++;
    f->cause = cause;
}

static int set_up(void **state)
{
    struct fixture *f = *state = must_calloc(1, sizeof *f);
    f->tenants = tenants_new(note_end, f);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    tenants_free(f->tenants);
    free(f);
    return 0;
}

static uint64_t serial_of(struct fixture *f, struct tenant_terms terms)
{
    struct tenant *tenant = tenants_obtain(f->tenants, &terms);
    uint64_t serial = tenant ? tenant->serial : 0;
    tenant_release(tenant);
    return serial;
}

static struct tenant_terms named(enum tenant_kind kind, const char *id, const char *ruleset)
{
    return (struct tenant_terms){kind, slice_of(id), ruleset};
}

static void test_kind_id_and_ruleset_together_name_a_tenant(void **state)
{
    struct fixture *f = *state;
    uint64_t first = serial_of(f, named(TENANT_TOKEN, "b", "a"));
    assert_true(first >= TENANT_FIRST_OWN_SERIAL);
    assert_int_equal(serial_of(f, named(TENANT_TOKEN, "b", "a")), first);
    assert_int_not_equal(serial_of(f, named(TENANT_CERTIFICATE, "b", "a")), first);
    assert_int_not_equal(serial_of(f, named(TENANT_TOKEN, "b", "")), first);
    assert_int_not_equal(serial_of(f, named(TENANT_TOKEN, "ab", "")), first);
    assert_int_equal(tenants_count(f->tenants), 4);
}

static void test_runs_that_share_an_id_stay_apart(void **state)
{
    struct fixture *f = *state;
    struct tenant_terms terms = {TENANT_ATTACHED, SLICE("job"), "ci", .serial = 1, .bandwidth = 9};
    struct tenant *tenant = tenants_obtain(f->tenants, &terms);
    assert_string_equal(tenant->id, "job");
    assert_string_equal(tenant->ruleset, "ci");
    assert_int_equal(tenant->throttle->bytes_per_second, 9);
    terms.serial = 2;
    assert_int_equal(serial_of(f, terms), 2);
    assert_int_equal(tenant->serial, 1);
    tenant_release(tenant);
}

static void test_a_tenant_ends_once_and_its_name_starts_afresh(void **state)
{
    struct fixture *f = *state;
    struct tenant_terms terms = named(TENANT_TOKEN, "job", "");
    struct tenant *tenant = tenants_obtain(f->tenants, &terms);
    tenants_end(f->tenants, tenant, "revoked");
    tenants_end(f->tenants, tenant, "again");
    assert_int_equal(f->ended, 1);
    assert_string_equal(f->cause, "revoked");
    assert_int_not_equal(serial_of(f, terms), tenant->serial);
    tenant_release(tenant);
}

static void test_idleness_counts_from_the_last_release(void **state)
{
    struct fixture *f = *state;
    struct tenant_terms terms = {TENANT_SOURCE, SLICE("10.0.0.1"), "", .idle_ms = 60000};
    struct tenant *tenant = tenants_obtain(f->tenants, &terms);
    tenants_expire(f->tenants, clock_ms() + 999999, 0);
    assert_int_equal(f->ended, 0);
    tenant_release(tenant);
    tenants_expire(f->tenants, clock_ms() + 30000, 0);
    assert_int_equal(f->ended, 0);
    tenants_expire(f->tenants, clock_ms() + 60000, 0);
    assert_int_equal(f->ended, 1);
    assert_string_equal(f->cause, "idle");
}

static void test_the_latest_expiry_ends_even_a_busy_tenant(void **state)
{
    struct fixture *f = *state;
    struct tenant_terms terms = {TENANT_TOKEN, SLICE("job"), "", .expires_wall_ms = 2000};
    struct tenant *tenant = tenants_obtain(f->tenants, &terms);
    terms.expires_wall_ms = 1000;
    serial_of(f, terms);
    tenants_expire(f->tenants, 0, 1999);
    assert_false(tenant->ended);
    tenants_expire(f->tenants, 0, 2000);
    assert_true(tenant->ended);
    assert_string_equal(f->cause, "expired");
    tenant_release(tenant);
}

static void test_an_id_is_bounded_and_has_no_nul(void **state)
{
    char id[TENANT_ID_BYTES + 1];
    memset(id, 'x', sizeof id);
    assert_true(serial_of(*state, (struct tenant_terms){TENANT_TOKEN, {id, sizeof id - 1}, ""}));
    assert_false(serial_of(*state, (struct tenant_terms){TENANT_TOKEN, {id, sizeof id}, ""}));
    assert_false(serial_of(*state, (struct tenant_terms){TENANT_TOKEN, SLICE("a\0b"), ""}));
}

static void test_the_register_is_bounded_and_an_idle_tenant_is_small(void **state)
{
    struct fixture *f = *state;
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < TENANTS_MAX; i++) {
        char id[16];
        snprintf(id, sizeof id, "%d", i);
        assert_true(serial_of(f, named(TENANT_TOKEN, id, "")));
    }
    assert_in_range((mallinfo2().uordblks - before) / TENANTS_MAX, 0, 512);
    assert_false(serial_of(f, named(TENANT_TOKEN, "one more", "")));
    assert_true(serial_of(f, named(TENANT_TOKEN, "7", "")));
    assert_true(serial_of(f, named(TENANT_SOURCE, "10.0.0.1", "")));

    struct tenant *leaver =
        tenants_obtain(f->tenants, &(struct tenant_terms){TENANT_TOKEN, SLICE("7"), ""});
    tenants_end(f->tenants, leaver, "revoked");
    tenant_release(leaver);
    assert_true(serial_of(f, named(TENANT_TOKEN, "one more", "")));
}

struct counted_part {
    struct tenant_part part;
    int frees;
};

static void count_free(struct tenant_part *part)
{
    CONTAINER_OF(part, struct counted_part, part)->frees++;
}

static void test_the_first_part_is_kept_until_the_last_release(void **state)
{
    struct fixture *f = *state;
    struct tenant *tenant = tenants_obtain(f->tenants, &(struct tenant_terms){.ruleset = ""});
    struct counted_part first = {{count_free}}, second = {{count_free}};
    assert_ptr_equal(tenant_adopt(&tenant->ledger, &first.part), &first.part);
    assert_ptr_equal(tenant_adopt(&tenant->ledger, &second.part), &first.part);
    assert_int_equal(second.frees, 1);
    tenants_end(f->tenants, tenant, "revoked");
    assert_int_equal(first.frees, 0);
    tenant_release(tenant);
    assert_int_equal(first.frees, 1);
}

static void *churn(void *owner)
{
    struct fixture *f = owner;
    struct tenant_terms terms = {TENANT_SOURCE, SLICE("shared"), "", .idle_ms = 1};
    for (int i = 0; i < 5000; i++) {
        struct tenant *tenant = tenants_obtain(f->tenants, &terms);
        if (i % 3 == 0)
            tenants_end(f->tenants, tenant, "revoked");
        tenant_release(tenant);
        tenants_expire(f->tenants, INT64_MAX, 0);
    }
    return NULL;
}

static void test_under_contention_each_tenant_ends_exactly_once(void **state)
{
    struct fixture *f = *state;
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, f), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(tenants_count(f->tenants), 0);
    assert_int_equal(serial_of(f, named(TENANT_TOKEN, "next", "")) - TENANT_FIRST_OWN_SERIAL,
                     f->ended);
}

#define WITH_REGISTER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_REGISTER(test_kind_id_and_ruleset_together_name_a_tenant),
        WITH_REGISTER(test_runs_that_share_an_id_stay_apart),
        WITH_REGISTER(test_a_tenant_ends_once_and_its_name_starts_afresh),
        WITH_REGISTER(test_idleness_counts_from_the_last_release),
        WITH_REGISTER(test_the_latest_expiry_ends_even_a_busy_tenant),
        WITH_REGISTER(test_an_id_is_bounded_and_has_no_nul),
        WITH_REGISTER(test_the_register_is_bounded_and_an_idle_tenant_is_small),
        WITH_REGISTER(test_the_first_part_is_kept_until_the_last_release),
        WITH_REGISTER(test_under_contention_each_tenant_ends_exactly_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

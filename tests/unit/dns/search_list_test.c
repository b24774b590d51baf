/* Which names a search tries, and in what order. */
#include "unit.h"

#include "base/buf.h"
#include "dns/host_table.h"

static void assert_tries(const char *resolv_conf, const char *text, const char *expected)
{
    struct host_table table = {0};
    struct host name, candidate;
    AUTO_BUF struct buf tried = {0};
    assert_true(host_parse(slice_of(text), &name));
    assert_true(
        host_table_fill(&table, &(struct resolver_config){.resolv_conf = slice_of(resolv_conf)}));
    for (size_t step = 0; step <= table.search_count; step++)
        if (host_table_candidate(&table, &name, step, &candidate))
            buf_printf(&tried, "%s%s", tried.len ? " " : "", candidate.text);
    assert_string_equal(buf_text(&tried), expected);
    host_table_free(&table);
}

static void ndots_decides_when_the_name_itself_is_tried(UNUSED void **state)
{
    assert_tries("", "db", "db");
    assert_tries("search a.test\tB.test.\n", "db", "db.a.test db.b.test db");
    assert_tries("search a.test\n", "db.eu", "db.eu db.eu.a.test");
    assert_tries("options edns0 ndots:2\nsearch a.test\n", "db.eu", "db.eu.a.test db.eu");
    assert_tries("options ndots:0\nsearch a.test\n", "db", "db db.a.test");
}

static void the_last_list_counts(UNUSED void **state)
{
    assert_tries("search a.test\ndomain b.test # c.test\n;search d.test", "db", "db.b.test db");
    assert_tries("search a.test\nsearch .\n", "db", "db");
}

static void the_list_has_a_bound(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0}, expected = {0};
    buf_add_text(&text, "search");
    for (int i = 0; i < RESOLVER_SEARCH_DOMAINS; i++) {
        buf_printf(&text, " d%d", i);
        buf_printf(&expected, "db.d%d ", i);
    }
    buf_add_text(&text, " extra");
    buf_add_text(&expected, "db");
    assert_tries(buf_text(&text), "db", buf_text(&expected));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ndots_decides_when_the_name_itself_is_tried),
        cmocka_unit_test(the_last_list_counts),
        cmocka_unit_test(the_list_has_a_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

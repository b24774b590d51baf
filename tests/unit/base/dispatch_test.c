#include "unit.h"

#include "base/dispatch.h"

enum { NEW, OPEN, CLOSED };

static void count(void *calls, UNUSED struct message *message)
{
    ++*(int *)calls;
}

static const struct message_row rows[] = {
    {"open", IN_PHASE(NEW), count, {{"id", MEMBER_TEXT}, {"size", MEMBER_AMOUNT}}},
    {"open", IN_PHASE(CLOSED), NULL},
    {"set", ANY_PHASE, count, {{"names", MEMBER_TEXTS}, {"all", MEMBER_FLAG, .optional = true}}},
    {"socket", ANY_PHASE, count, .least_fds = 1, .most_fds = 1},
    {0},
};

static void test_only_a_message_that_fits_its_row_is_handled(UNUSED void **state)
{
    static const struct {
        const char *json;
        unsigned phase;
        size_t fd_count;
        enum dispatch result;
        int calls;
        const char *named;
    } cases[] = {
        {"{\"type\":\"open\",\"id\":\"\",\"size\":0,\"new\":1}", NEW, 0, DISPATCH_HANDLED, 1, ""},
        {"{\"type\":\"open\",\"id\":\"a\"}", NEW, 0, DISPATCH_MALFORMED, 0, "`size`"},
        {"{\"type\":\"open\",\"id\":\"a\",\"size\":-1}", NEW, 0, DISPATCH_MALFORMED, 0, "`size`"},
        {"{\"type\":\"open\",\"id\":7,\"size\":1}", NEW, 0, DISPATCH_MALFORMED, 0, "`id`"},
        {"{\"type\":\"open\",\"id\":\"a\",\"size\":1}", OPEN, 0, DISPATCH_WRONG_PHASE, 0, "now"},
        {"{\"type\":\"open\"}", CLOSED, 0, DISPATCH_HANDLED, 0, ""},
        {"{\"type\":\"set\",\"names\":[]}", OPEN, 0, DISPATCH_HANDLED, 1, ""},
        {"{\"type\":\"set\",\"names\":[\"a\",1]}", OPEN, 0, DISPATCH_MALFORMED, 0, "`names`"},
        {"{\"type\":\"set\",\"names\":[],\"all\":1}", OPEN, 0, DISPATCH_MALFORMED, 0, "`all`"},
        {"{\"type\":\"socket\"}", OPEN, 0, DISPATCH_MALFORMED, 0, "without"},
        {"{\"type\":\"socket\"}", OPEN, 1, DISPATCH_HANDLED, 1, ""},
        {"{\"type\":\"socket\"}", OPEN, 2, DISPATCH_MALFORMED, 0, "too many"},
        {"{\"type\":\"other\"}", OPEN, 0, DISPATCH_UNKNOWN, 0, "`other`"},
        {"{}", OPEN, 0, DISPATCH_UNKNOWN, 0, "unknown"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct message message = {json_loads(cases[i].json, 0, NULL),
                                  .fd_count = cases[i].fd_count};
        struct problem problem = {""};
        int calls = 0;
        assert_int_equal(message_dispatch(rows, cases[i].phase, &calls, &message, &problem),
                         cases[i].result);
        assert_int_equal(calls, cases[i].calls);
        assert_non_null(strstr(problem.text, cases[i].named));
        json_decref(message.json);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_message_that_fits_its_row_is_handled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "unit.h"

#include "proxy/metrics.h"

static void assert_sample(struct buf *text, const char *sample)
{
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "\nyett_%s\n", sample);
    if (!strstr(buf_text(text), buf_text(&line)))
        fail_msg("no %s in:\n%s", sample, buf_text(text));
}

static void test_threads_are_summed_and_buckets_accumulate(UNUSED void **state)
{
    struct metrics one = {0}, two = {0}, total = {0};
    metrics_request(&one, VERDICT_ALLOW, 200, 1000);
    metrics_request(&two, VERDICT_ALLOW, 599, 1001);
    metrics_request(&two, VERDICT_DENY, 403, 400 * 1000 * 1000);
    metrics_fault(&one, FAULT_DENIED);
    metrics_fault(&two, FAULT_DENIED);
    metrics_merge(&total, &one);
    metrics_merge(&total, &two);

    AUTO_BUF struct buf text = {0};
    metrics_render(&total, &(struct metrics_gauges){.sandboxes = 7, .reloads_failed = 2}, &text);
    static const char *const samples[] = {
        "requests_total{verdict=\"allow\"} 2",
        "requests_total{verdict=\"deny\"} 1",
        "responses_total{status=\"5xx\"} 1",
        "errors_total{error=\"denied\"} 2",
        "request_duration_seconds_bucket{le=\"0.001\"} 1",
        "request_duration_seconds_bucket{le=\"0.005\"} 2",
        "request_duration_seconds_bucket{le=\"300\"} 2",
        "request_duration_seconds_bucket{le=\"+Inf\"} 3",
        "request_duration_seconds_sum 400.002001",
        "request_duration_seconds_count 3",
        "sandboxes 7",
        "reloads_total{result=\"failed\"} 2",
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        assert_sample(&text, samples[i]);
}

static void test_a_status_outside_the_classes_is_in_none(UNUSED void **state)
{
    struct metrics metrics = {0};
    static const unsigned statuses[] = {0, 99, 600, 999};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        metrics_request(&metrics, VERDICT_ALLOW, statuses[i], 0);
    for (size_t i = 0; i < METRICS_STATUS_CLASSES; i++)
        assert_int_equal(metrics.statuses[i], 0);
    assert_int_equal(metrics.durations.counts[0], COUNT_OF(statuses));
}

static void test_open_connections_never_go_below_zero(UNUSED void **state)
{
    struct metrics metrics = {0};
    metrics_add(&metrics, METRIC_CONNECTIONS_CLOSED, 1);
    AUTO_BUF struct buf text = {0};
    metrics_render(&metrics, &(struct metrics_gauges){0}, &text);
    assert_sample(&text, "connections_open 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_threads_are_summed_and_buckets_accumulate),
        cmocka_unit_test(test_a_status_outside_the_classes_is_in_none),
        cmocka_unit_test(test_open_connections_never_go_below_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What the supervisor reads from the kernel and from a sandbox. */
#include "unit.h"

#include "sandbox/net/packets.h"
#include "sandbox/plan.h"
#include "sandbox/sysfile.h"

static void a_packet_is_summarised_as_far_as_it_goes(UNUSED void **state)
{
    /* Its head has one word of options. */
    const struct slice udp =
        SLICE("\x46\0\0\0\0\0\0\0\0\x11\0\0\xc0\0\0\2\xc0\0\2\1\1\1\1\1\0\1\1\xbb");
    for (size_t len = 0; len <= udp.len; len++) {
        struct packet_summary summary;
        bool whole_head = packet_summarise(slice_first(udp, len), &summary);
        assert_int_equal(whole_head, len >= 24);
        if (whole_head)
            assert_string_equal(summary.destination,
                                len == udp.len ? "192.0.2.1:443" : "192.0.2.1");
    }
    const char sctp[44] = {0x60, [6] = (char)132, [24] = 0x20, 0x01, 0x0d, (char)0xb8, [39] = 1};
    struct packet_summary summary;
    assert_true(packet_summarise((struct slice){sctp, sizeof sctp}, &summary));
    assert_string_equal(summary.protocol, "132");
    assert_string_equal(summary.destination, "2001:db8::1");
    assert_false(packet_summarise((struct slice){(char[40]){0x44}, 40}, &summary));
}

static void a_key_is_matched_whole(UNUSED void **state)
{
    assert_int_equal(sysfile_value(SLICE("oom_kill_disable 7\noom_kill 2\n"), "oom_kill"), 2);
    assert_int_equal(sysfile_value(SLICE("cancelled_write_bytes: 9\n"), "write_bytes:"), 0);
    assert_false(sysfile_has_word(SLICE("cpuset io\n"), "cpu"));
    assert_true(sysfile_has_word(SLICE("cpuset io\n"), "io"));
}

static void a_path_is_beneath_only_whole_names(UNUSED void **state)
{
    assert_string_equal(path_beneath("/a/b", "/a"), "/b");
    assert_string_equal(path_beneath("/a", "/a"), "");
    assert_null(path_beneath("/ab", "/a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_packet_is_summarised_as_far_as_it_goes),
        cmocka_unit_test(a_key_is_matched_whole),
        cmocka_unit_test(a_path_is_beneath_only_whole_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

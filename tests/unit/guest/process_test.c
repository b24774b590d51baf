#include "support.h"

#include "base/file.h"

#include <errno.h>
#include <unistd.h>

static void test_output_errors_and_status_are_kept_apart(void **state)
{
    AUTO_CALL struct call call = {0};
    call_run(&call, *state, (struct guest_request){SHELL("echo $$; echo bad >&2; exit 7")});
    assert_slice(buf_slice(&call.output), "2\n");
    assert_slice(buf_slice(&call.errors), "bad\n");
    assert_int_equal(call.pid, 2);
    assert_int_equal(guest_exit_status(&call.result), 7);
    assert_true(call.result.max_rss_bytes > 0);

    call_run(&call, *state,
             (struct guest_request){SHELL("echo a; cat; echo b >&2; kill -9 $$"),
                                    .flags = GUEST_MERGE_ERRORS | GUEST_NO_INPUT});
    assert_slice(buf_slice(&call.output), "a\nb\n");
    assert_int_equal(guest_exit_status(&call.result), 137);
}

static void test_a_request_adds_to_the_defaults(void **state)
{
    AUTO_CALL struct call call = {0};
    shell(*state, "mkdir sub");
    call_run(&call, *state,
             (struct guest_request){SHELL("echo $A $B $OUTER ${PWD##*/} $HOME $USER; ls /dev/fd"),
                                    .environment = WORDS("B=first\0B=own"), .directory = "sub",
                                    .user = "0:root"});
    assert_slice(buf_slice(&call.output), "default own sub /root root\n0\n1\n2\n3\n");
}

static void test_a_command_that_cannot_start_says_why(void **state)
{
    const struct {
        struct guest_request request;
        int status;
        const char *message;
    } cases[] = {
        {{GUEST_SPAWN, .arguments = WORDS("nothing")}, 127, "cannot run nothing: No such file"},
        {{GUEST_SPAWN, .arguments = WORDS("/etc/passwd")}, 126, "cannot run /etc/passwd: Perm"},
        {{SHELL("true"), .directory = "/nowhere"}, 125, "cannot enter /nowhere: No such file"},
        {{SHELL("true"), .user = "no-one"}, 125, "the sandbox has no user 'no-one'"},
        {{SHELL("true"), .user = "0:no-one"}, 125, "the sandbox has no group 'no-one'"},
        {{SHELL("true"), .user = "4242"}, 125, "cannot become user 4242"},
        {{SHELL("true"), .environment = WORDS("NO_VALUE")}, 125, "the request is malformed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CALL struct call call = {0};
        call_run(&call, *state, cases[i].request);
        assert_false(call.started);
        assert_int_equal(guest_exit_status(&call.result), cases[i].status);
        assert_slice(slice_first(slice_of(call.message.text), strlen(cases[i].message)),
                     cases[i].message);
    }
}

static void test_bytes_pass_whole_in_both_directions(void **state)
{
    AUTO_CALL struct call call = {0};
    AUTO_BUF struct buf bytes = {0};
    for (uint64_t seed = 1; bytes.len < (size_t)3 * MIB;)
        buf_add_u32(&bytes, (uint32_t)test_random(&seed));
    call_start(&call, *state, (struct guest_request){SHELL("cat")});
    call_send(&call, buf_slice(&bytes));
    guest_write_eof(call.stream);
    call_wait(&call);
    assert_true(slice_equal(buf_slice(&call.output), buf_slice(&bytes)));
}

static void test_a_slow_stream_stalls_no_other_and_loses_nothing(void **state)
{
    AUTO_CALL struct call slow = {0};
    call_start(&slow, *state,
               (struct guest_request){SHELL("head -c 140000 /dev/zero; touch sent")});
    slow.withholds_credit = true;
    RUN_UNTIL(slow.loop, slow.output.len == GUEST_WINDOW_BYTES && access("sent", F_OK) == 0);
    shell(*state, "true");
    assert_false(slow.ended);
    slow.withholds_credit = false;
    guest_consumed(slow.stream, GUEST_WINDOW_BYTES);
    call_wait(&slow);
    assert_int_equal(slow.output.len, 140000);
}

static void test_a_background_process_goes_on_and_may_still_write(void **state)
{
    AUTO_CALL struct call call = {0};
    shell(*state, "mkfifo go");
    call_run(&call, *state,
             (struct guest_request){
                 SHELL("(cat go; head -c 1000000 /dev/zero && touch wrote) & echo first")});
    assert_slice(buf_slice(&call.output), "first\n");
    shell(*state, ": >go");
    RUN_UNTIL(call.loop, access("wrote", F_OK) == 0);
}

static void test_the_workload_cannot_end_or_read_the_guest(void **state)
{
    shell(*state, "for s in 9 19 15 11; do kill -$s 1; done; kill -9 -1 || true");
    shell(*state, "test $(cat /proc/1/comm) = yett-init");
    shell(*state, "if readlink /proc/1/fd/4 || true </proc/1/mem; then exit 1; fi");
    AUTO_CALL struct call call = {0};
    const char *const paths[] = {"/proc/1/mem", "/proc/1/fd/4", "/proc/1/environ"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        call_run(&call, *state, (struct guest_request){GUEST_READ, .path = paths[i]});
        assert_int_equal(call.result.error, EACCES);
    }
}

static void test_stops_are_reported_and_signals_delivered(void **state)
{
    AUTO_CALL struct call call = {0};
    call_start(&call, *state,
               (struct guest_request){SHELL("kill -STOP $$; echo again; exec sleep 100")});
    RUN_UNTIL(call.loop, call.stopped == SIGSTOP);
    guest_signal(call.stream, SIGCONT, GUEST_REACH_PROCESS);
    RUN_UNTIL(call.loop, call_has(&call, "again"));
    guest_signal(call.stream, SIGTERM, GUEST_REACH_PROCESS);
    call_wait(&call);
    assert_int_equal(call.result.signal, SIGTERM);
}

static void test_an_output_without_a_reader_raises_sigpipe(void **state)
{
    AUTO_CALL struct call call = {0};
    call_start(&call, *state, (struct guest_request){SHELL("exec yes")});
    guest_stop_reading(call.stream, GUEST_OUTPUT);
    call_wait(&call);
    assert_int_equal(call.result.signal, SIGPIPE);
}

static void test_cancelling_hangs_up_unless_asked_not_to(void **state)
{
    AUTO_CALL struct call call = {0};
    call_start(&call, *state,
               (struct guest_request){SHELL("trap 'touch hup' HUP; sleep 100 & echo on; wait")});
    RUN_UNTIL(call.loop, call_has(&call, "on"));
    call_start(
        &call, *state,
        (struct guest_request){SHELL("cat; echo more; touch lived"), .flags = GUEST_OUTLIVE});
    call_free(&call);
    RUN_UNTIL(call.loop, access("hup", F_OK) == 0 && access("lived", F_OK) == 0);
}

static void test_a_terminal_has_a_size_and_keys(void **state)
{
    AUTO_CALL struct call call = {0};
    call_start(&call, *state,
               (struct guest_request){SHELL("stty size </dev/tty; read _; stty size; exec cat"),
                                      .stdio = GUEST_TERMINAL, .rows = 24, .columns = 80});
    RUN_UNTIL(call.loop, call_has(&call, "24 80\r\n"));
    guest_resize(call.stream, 50, 132);
    call_send(&call, SLICE("\r"));
    RUN_UNTIL(call.loop, call_has(&call, "50 132\r\n"));
    call_send(&call, SLICE("\003"));
    call_wait(&call);
    assert_int_equal(call.result.signal, SIGINT);

    call_run(&call, *state,
             (struct guest_request){SHELL("head -c 300000 /dev/zero"), .stdio = GUEST_TERMINAL});
    assert_int_equal(call.output.len, 300000);
}

static void test_the_guests_own_streams_are_inherited_once(void **state)
{
    struct fixture *fixture = *state;
    AUTO_CALL struct call call = {0};
    struct guest_request request = {SHELL("echo direct; exec sleep 100 <&- >&-"),
                                    .stdio = GUEST_INHERIT, .flags = GUEST_KEEP_GROUP};
    call_start(&call, fixture, request);
    RUN_UNTIL(call.loop, call.started);
    AUTO_BUF struct buf output = {0};
    assert_true(fd_read_all(fixture->stdio, KIB, &output));
    assert_slice(buf_slice(&output), "direct\n");
    guest_signal(call.stream, SIGKILL, GUEST_REACH_UNLESS_IN_GROUP);
    guest_signal(call.stream, SIGTERM, GUEST_REACH_GROUP);
    call_wait(&call);
    assert_int_equal(call.result.signal, SIGTERM);
    call_run(&call, fixture, request);
    assert_int_equal(call.result.error, EBADF);
}

static void test_the_deadline_kills_everything(void **state)
{
    AUTO_CALL struct call call = {0};
    AUTO_CALL struct call setup = {0};
    call_start(&call, *state, (struct guest_request){SHELL("exec sleep 100")});
    call_run(&setup, *state, (struct guest_request){GUEST_SETUP, .timeout_ms = 20});
    call_wait(&call);
    assert_true(call.result.timed_out && call.result.signal == SIGKILL);
    call_run(&call, *state, (struct guest_request){SHELL("true")});
    assert_int_equal(call.result.error, ETIMEDOUT);
}

static void test_shutdown_ends_every_stream_and_then_the_guest(void **state)
{
    struct fixture *fixture = *state;
    AUTO_CALL struct call call = {0};
    AUTO_CALL struct call shutdown = {0};
    call_start(&call, fixture, (struct guest_request){SHELL("sleep 100 & echo on; wait")});
    RUN_UNTIL(call.loop, call_has(&call, "on"));
    call_run(&shutdown, fixture, (struct guest_request){GUEST_SHUTDOWN});
    assert_true(call.ended && call.result.signal == SIGKILL);
    assert_true(!shutdown.result.error && shutdown.result.max_rss_bytes > 0);
    RUN_UNTIL(call.loop, fixture->lost.text[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_GUEST(test_output_errors_and_status_are_kept_apart),
        WITH_GUEST(test_a_request_adds_to_the_defaults),
        WITH_GUEST(test_a_command_that_cannot_start_says_why),
        WITH_GUEST(test_bytes_pass_whole_in_both_directions),
        WITH_GUEST(test_a_slow_stream_stalls_no_other_and_loses_nothing),
        WITH_GUEST(test_a_background_process_goes_on_and_may_still_write),
        WITH_GUEST(test_the_workload_cannot_end_or_read_the_guest),
        WITH_GUEST(test_stops_are_reported_and_signals_delivered),
        WITH_GUEST(test_an_output_without_a_reader_raises_sigpipe),
        WITH_GUEST(test_cancelling_hangs_up_unless_asked_not_to),
        WITH_GUEST(test_a_terminal_has_a_size_and_keys),
        WITH_GUEST(test_the_guests_own_streams_are_inherited_once),
        WITH_GUEST(test_the_deadline_kills_everything),
        WITH_GUEST(test_shutdown_ends_every_stream_and_then_the_guest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

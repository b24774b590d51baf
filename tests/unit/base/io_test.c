#include "unit.h"

#include "base/channel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_TURNS = 5000 };

struct pair {
    struct loop *loop;
    int fds[2];
    int calls, breaks;
    struct buf received;
};

#define TURN_UNTIL(pair, condition)                                                                \
    for (int turns = 0; !(condition); turns++) {                                                   \
        assert_true(turns < MAX_TURNS);                                                            \
        loop_run_once((pair)->loop, 1);                                                            \
    }

static int make_pair(void **state)
{
    struct pair *pair = *state = must_calloc(1, sizeof *pair);
    pair->loop = loop_new();
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair->fds);
}

static int free_pair(void **state)
{
    struct pair *pair = *state;
    stream_drop_closing();
    loop_free(pair->loop);
    close_descriptor(&pair->fds[1]);
    buf_free(&pair->received);
    free(pair);
    return 0;
}

static void count_call(void *pair)
{
    ((struct pair *)pair)->calls++;
}

static void note_message(void *owner, struct message *message)
{
    struct pair *pair = owner;
    pair->breaks += !message;
    if (message)
        buf_printf(&pair->received, "%s:%zu:%zu ", message_text(message, "type"),
                   message->bytes.len, message->fd_count);
}

static void test_a_reader_that_does_not_consume_stops_the_writer(void **state)
{
    static const char piece[16 * KIB];
    struct pair *pair = *state;
    struct stream *writer = stream_open(pair->loop, pair->fds[0]);
    struct stream *reader = stream_open(pair->loop, dup(pair->fds[1]));
    size_t written = 0, read = 0;
    for (int turn = 0; turn < 200; turn++, loop_run_once(pair->loop, 0))
        for (; !stream_congested(writer); written += sizeof piece)
            stream_write(writer, (struct slice){piece, sizeof piece});
    assert_in_range(written, STREAM_INPUT_BYTES, 2 * MIB);

    stream_close(writer, CLOSE_CLEAN);
    for (int turn = 0; turn < MAX_TURNS && stream_input_state(reader) == INPUT_OPEN; turn++) {
        loop_run_once(pair->loop, 1);
        read += stream_input(reader).len;
        stream_consume(reader, stream_input(reader).len);
    }
    assert_int_equal(stream_input_state(reader), INPUT_ENDED);
    assert_int_equal(read, written);
    stream_close(reader, CLOSE_NOW);
}

static void test_input_is_still_read_after_a_write_fails(void **state)
{
    struct pair *pair = *state;
    struct stream *stream = stream_open(pair->loop, pair->fds[0]);
    assert_true(fd_write_all(pair->fds[1], SLICE("early answer")));
    close_descriptor(&pair->fds[1]);
    stream_write(stream, SLICE("upload"));
    TURN_UNTIL(pair, stream_input_state(stream) != INPUT_OPEN);
    assert_true(stream_write_failed(stream));
    assert_slice(stream_input(stream), "early answer");
    stream_close(stream, CLOSE_NOW);
}

static void test_a_timer_that_is_pushed_back_fires_once_and_late(void **state)
{
    struct pair *pair = *state;
    struct timer timer;
    int64_t start_ms = clock_ms();
    timer_init(&timer, pair->loop, count_call, pair);
    timer_start(&timer, 1);
    timer_start(&timer, 40);
    TURN_UNTIL(pair, pair->calls > 0);
    assert_true(clock_ms() - start_ms >= 40);
    assert_false(timer_running(&timer));
    close(pair->fds[0]);
}

static void test_descriptors_stay_with_their_message(void **state)
{
    static const char large[1 * MIB];
    struct pair *pair = *state;
    struct channel *sender = channel_open(pair->loop, pair->fds[0], note_message, pair);
    struct channel *receiver = channel_open(pair->loop, dup(pair->fds[1]), note_message, pair);
    const char *expected = "a:1048576:0 b:0:2 c:0:0 ";
    channel_send(sender, (struct message){json_pack("{ss}", "type", "a"), {large, sizeof large}});
    channel_send(sender, (struct message){json_pack("{ss}", "type", "b"), {0}, {1, 2}, 2});
    channel_send(sender, (struct message){json_pack("{ss}", "type", "c")});
    TURN_UNTIL(pair, pair->received.len >= strlen(expected));
    assert_string_equal(buf_text(&pair->received), expected);
    channel_free(sender);
    TURN_UNTIL(pair, pair->breaks == 1);
    channel_free(receiver);
}

static void test_an_oversized_frame_breaks_the_channel(void **state)
{
    struct pair *pair = *state;
    struct channel *channel = channel_open(pair->loop, pair->fds[0], note_message, pair);
    assert_true(fd_write_all(pair->fds[1], SLICE("\0\0\0\2\x7f\0\0\0\0\0\0\0{}")));
    TURN_UNTIL(pair, pair->breaks == 1);
    assert_int_equal(pair->received.len, 0);
    channel_free(channel);
}

static void test_a_kept_file_is_never_overwritten(void **state)
{
    struct pair *pair = *state;
    struct problem problem;
    char directory[] = "/tmp/yett-unit-XXXXXX";
    assert_non_null(mkdtemp(directory));
    AUTO_FREE char *path = path_join(directory, "key");
    assert_true(file_write(path, SLICE("first"), 0600, FILE_KEEP_EXISTING, &problem));
    assert_false(file_write(path, SLICE("second"), 0600, FILE_KEEP_EXISTING, &problem));
    assert_int_equal(errno, EEXIST);
    assert_true(file_read(path, 5, &pair->received, &problem));
    assert_slice(buf_slice(&pair->received), "first");
    assert_false(file_read(path, 4, &pair->received, &problem));
    assert_int_equal(unlink(path) | rmdir(directory) | close(pair->fds[0]), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_reader_that_does_not_consume_stops_the_writer,
                                        make_pair, free_pair),
        cmocka_unit_test_setup_teardown(test_input_is_still_read_after_a_write_fails, make_pair,
                                        free_pair),
        cmocka_unit_test_setup_teardown(test_a_timer_that_is_pushed_back_fires_once_and_late,
                                        make_pair, free_pair),
        cmocka_unit_test_setup_teardown(test_descriptors_stay_with_their_message, make_pair,
                                        free_pair),
        cmocka_unit_test_setup_teardown(test_an_oversized_frame_breaks_the_channel, make_pair,
                                        free_pair),
        cmocka_unit_test_setup_teardown(test_a_kept_file_is_never_overwritten, make_pair,
                                        free_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

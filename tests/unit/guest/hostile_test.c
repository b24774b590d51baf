/* What the host does with a guest that lies. The test plays the guest. */
#include "support.h"

#include "base/file.h"
#include "guest/host/mux.h"
#include "guest/tree.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PING_ID = 1, CALL_ID = 2 };

enum ending { STAYS_SILENT, HANGS_UP };

/* Returns the message with which a command's stream ends. */
static struct problem hear(struct slice bytes, size_t piece_bytes, enum ending ending)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    struct loop *loop = must_have(loop_new());
    struct guest *guest =
        guest_open(loop, ends[0], ends[0], ending == HANGS_UP ? 0 : 10, NULL, NULL);
    AUTO_CALL struct call call = {0};
    call_start_on(&call, guest, (struct guest_request){SHELL("true")});
    call.withholds_credit = true;
    for (; bytes.len && !call.ended; loop_run_once(loop, 0)) {
        ssize_t put = write(ends[1], bytes.at, LESSER(bytes.len, piece_bytes));
        bytes = slice_after(bytes, put > 0 ? (size_t)put : 0);
    }
    if (ending == HANGS_UP)
        shutdown(ends[1], SHUT_WR);
    call_wait(&call);
    guest_close(guest);
    loop_free(loop);
    close(ends[1]);
    return call.message;
}

static void expect(struct slice bytes, size_t piece_bytes, enum ending ending, const char *words)
{
    struct problem message = hear(bytes, piece_bytes, ending);
    if (!strstr(message.text, words))
        fail_msg("\"%s\" lacks \"%s\"", message.text, words);
}

#define ON_CALL "\0\0\0\2"

static void test_a_frame_out_of_place_ends_the_connection(UNUSED void **state)
{
    const struct slice cases[] = {
        SLICE("Welcome to Linux\n"),
        SLICE(ON_CALL "\0\0\0\0"),                                        /* No such type. */
        SLICE(ON_CALL "\10\0\0\0"),                                       /* Only the host's. */
        SLICE(ON_CALL "\2\1\0\1"),                                        /* Too long. */
        SLICE("\0\0\0\7\2\0\0\1x"),                                       /* No such stream. */
        SLICE("\0\0\0\1\2\0\0\1x"),                                       /* Data for a ping. */
        SLICE(ON_CALL "\3\0\0\0" ON_CALL "\2\0\0\1x"),                    /* Data after its end. */
        SLICE(ON_CALL "\4\0\0\4\0\0\0\1"),                                /* Credit for nothing. */
        SLICE(ON_CALL "\11\0\0\4\0\0\0\2" ON_CALL "\11\0\0\4\0\0\0\2"),   /* Started twice. */
        SLICE(ON_CALL "\13\0\0\4\0\0\0\11"),                              /* Stopped by SIGKILL. */
        SLICE(ON_CALL "\13\0\0\4\0\0\0\23" ON_CALL "\13\0\0\4\0\0\0\23"), /* Stopped twice. */
        SLICE(ON_CALL "\14\0\0\15\2\0\0\0\10\0\0\0\0\0\0\1\0"),           /* Status 256. */
        SLICE(ON_CALL "\14\0\0\6\1\0\0\0\1x"),                            /* Text with no NUL. */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect(cases[i], 1, HANGS_UP, "does not allow");
        expect(cases[i], KIB, HANGS_UP, "does not allow");
    }
    expect(SLICE(ON_CALL "\14\0\0\10\1\0\0\0\3ok\0"), 1, HANGS_UP, "ok");
}

static void test_the_window_holds_to_the_byte(UNUSED void **state)
{
    AUTO_BUF struct buf frames = {0};
    static const char zeros[KIB];
    for (size_t sent = 0; sent < GUEST_WINDOW_BYTES; sent += sizeof zeros)
        guest_frame_add(&frames, CALL_ID, GUEST_DATA, (struct slice){zeros, sizeof zeros});
    expect(buf_slice(&frames), MIB, HANGS_UP, "init died");
    guest_frame_add(&frames, CALL_ID, GUEST_STDERR, SLICE("x"));
    expect(buf_slice(&frames), MIB, HANGS_UP, "does not allow");
}

static void test_silence_and_refusal_are_named(UNUSED void **state)
{
    expect(SLICE(""), 1, STAYS_SILENT, "does not answer");
    AUTO_BUF struct buf frames = {0};
    guest_result_add(&frames, PING_ID, &(struct guest_result){EPROTO, "too old"});
    expect(buf_slice(&frames), 1, HANGS_UP, "cannot use the sandbox: too old");
}

static void on_lost(void *why_lost, const char *why)
{
    problem_set(why_lost, "%s", why);
}

static void test_streams_clients_and_requests_are_bounded(UNUSED void **state)
{
    static const struct guest_events events = {.on_lost = on_lost};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct problem problem, why_lost = {0};
    struct loop *loop = must_have(loop_new());
    struct guest *guest = guest_open(loop, ends[0], ends[0], 0, &events, &why_lost);
    struct guest_mux *mux = guest_mux_new(guest, NULL, NULL);
    for (int i = 1; i <= GUEST_MAX_CLIENTS + 1; i++)
        assert_int_equal(guest_mux_add(mux, dup(ends[1])), i <= GUEST_MAX_CLIENTS);
    guest_mux_free(mux);

    AUTO_FREE char *zeros = must_calloc(GUEST_MAX_REQUEST_BYTES, 1);
    struct guest_request request = {GUEST_SPAWN, .arguments = {zeros, GUEST_MAX_REQUEST_BYTES}};
    assert_null(guest_start(guest, &request, NULL, NULL, &problem));
    assert_non_null(strstr(problem.text, "8 MiB"));
    /* Together these are more than may wait for a guest that does not read. */
    request.arguments.len = (size_t)130 * KIB;
    for (int i = PING_ID; i < GUEST_MAX_STREAMS; i++)
        assert_non_null(guest_start(guest, &request, NULL, NULL, &problem));
    assert_null(guest_start(guest, &request, NULL, NULL, &problem));
    assert_non_null(strstr(problem.text, "already has 1024"));
    assert_true(guest_congested(guest));
    RUN_UNTIL(loop, why_lost.text[0]);
    assert_non_null(strstr(why_lost.text, "stopped reading"));
    guest_close(guest);
    loop_free(loop);
    close(ends[1]);
}

static bool read_once(void *owner, struct buf *into, struct problem *problem)
{
    struct slice *bytes = owner;
    buf_add(into, *bytes);
    bool had_bytes = bytes->len;
    bytes->len = 0;
    return had_bytes || problem_set(problem, "cut short");
}

static bool unpack(const char *path, const struct guest_record *records)
{
    AUTO_BUF struct buf bytes = {0};
    for (; records->kind; records++)
        assert_true(guest_record_add(&bytes, records));
    struct slice rest = buf_slice(&bytes);
    struct problem problem;
    return guest_tree_unpack(path, ".", &(struct guest_tree_io){.read = read_once, .owner = &rest},
                             &problem);
}

#define DIRECTORY(name) ((struct guest_record){GUEST_ENTRY, name, S_IFDIR | 0777})
#define REGULAR(name) ((struct guest_record){GUEST_ENTRY, name, S_IFREG | 0644})
#define LINK(name, to) ((struct guest_record){GUEST_ENTRY, name, S_IFLNK, .link_target = (to)})
#define CONTENT ((struct guest_record){GUEST_CONTENT, .content = SLICE("planted")})
#define LEAVE ((struct guest_record){GUEST_LEAVE})
#define TREE(...) ((const struct guest_record[]){__VA_ARGS__, {0}})

static void test_a_tree_never_writes_outside_its_destination(void **state)
{
    shell(*state, "mkdir in out; echo kept >out/f; ln out/f in/hard; echo whole >in/old");
    const char *const names[] = {"..", "../out/f", "", ".", "a/b"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_false(unpack("in", TREE(DIRECTORY(""), REGULAR(names[i]), CONTENT, LEAVE, LEAVE)));
        assert_false(unpack("in", TREE(DIRECTORY(""), DIRECTORY(names[i]), LEAVE, LEAVE)));
    }
    assert_false(unpack("in", TREE(DIRECTORY(""), LINK("l", "../out"), DIRECTORY("l"), REGULAR("f"),
                                   CONTENT, LEAVE, LEAVE, LEAVE)));
    assert_false(unpack("in/l", TREE(DIRECTORY(""), REGULAR("f"), CONTENT, LEAVE, LEAVE)));
    assert_false(unpack("in/old", TREE(REGULAR(""), CONTENT)));
    assert_true(unpack("in", TREE(DIRECTORY("../out"), LINK("m", "../out/f"), REGULAR("m"), CONTENT,
                                  LEAVE, REGULAR("hard"), CONTENT, LEAVE, LEAVE)));
    shell(*state, "test $(ls -A out) = f; test $(cat out/f) = kept; test $(cat in/m) = planted;"
                  "test $(cat in/old) = whole; test \"$(echo $(ls -A in))\" = 'hard l m old'");
}

static void test_a_tree_has_a_greatest_depth(UNUSED void **state)
{
    for (size_t depth = GUEST_MAX_TREE_DEPTH; depth <= GUEST_MAX_TREE_DEPTH + 1; depth++) {
        AUTO_FREE struct guest_record *records = must_calloc(2 * depth + 3, sizeof *records);
        for (size_t i = 0; i <= depth; i++) {
            records[i] = DIRECTORY("d");
            records[depth + 1 + i] = LEAVE;
        }
        assert_int_equal(unpack(".", records), depth == GUEST_MAX_TREE_DEPTH);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_frame_out_of_place_ends_the_connection),
        cmocka_unit_test(test_the_window_holds_to_the_byte),
        cmocka_unit_test(test_silence_and_refusal_are_named),
        cmocka_unit_test(test_streams_clients_and_requests_are_bounded),
        WITH_GUEST(test_a_tree_never_writes_outside_its_destination),
        WITH_GUEST(test_a_tree_has_a_greatest_depth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "support.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static struct guest_record only_entry(struct call *call)
{
    struct guest_record entry;
    struct slice rest = buf_slice(&call->output);
    assert_string_equal(call->message.text, "");
    assert_int_equal(guest_record_take(&rest, &entry), GUEST_PARSED);
    assert_int_equal(rest.len, 0);
    return entry;
}

/* One word for each record: its path, after a sign for a change. */
static bool records_are(struct call *call, const char *expected)
{
    static const char *const signs[] = {
        [GUEST_ENTRY] = "",    [GUEST_WATCHING] = "!",   [GUEST_CREATED] = "+",
        [GUEST_WRITTEN] = "*", [GUEST_MOVED_AWAY] = ">", [GUEST_ATTRIBUTES_CHANGED] = "~",
        [GUEST_REMOVED] = "-",
    };
    AUTO_BUF struct buf words = {0};
    struct guest_record record;
    for (struct slice rest = buf_slice(&call->output);
         guest_record_take(&rest, &record) == GUEST_PARSED;)
        buf_printf(&words, "%s%s ", signs[record.kind], record.path);
    assert_slice(slice_first(slice_of(expected), words.len), buf_text(&words));
    return words.len == strlen(expected);
}

static void write_file(struct call *call, void *fixture, struct guest_request request,
                       const char *text)
{
    request.operation = GUEST_WRITE;
    call_start(call, fixture, request);
    call_send(call, slice_of(text));
    guest_write_eof(call->stream);
    call_wait(call);
}

static void test_a_file_is_written_with_its_parents_and_read_in_part(void **state)
{
    struct fixture *fixture = *state;
    AUTO_CALL struct call call = {0};
    write_file(&call, fixture, (struct guest_request){.path = "./a/b/c"}, "0123456789");
    struct guest_record entry = only_entry(&call);
    assert_string_equal(entry.path + strlen(fixture->directory), "/a/b/c");
    assert_int_equal(entry.size, 10);
    assert_int_equal(entry.mode, S_IFREG | 0644);
    assert_string_equal(entry.owner, "root");
    assert_string_equal(entry.group, "root");
    call_run(&call, fixture,
             (struct guest_request){GUEST_READ, .path = "a/b/c", .offset = 3, .length = 4});
    assert_slice(buf_slice(&call.output), "3456");
}

static void test_a_write_replaces_the_attributes(void **state)
{
    AUTO_CALL struct call call = {0};
    struct guest_request request = {
        .path = "f", .attribute_prefix = "user.test.", .attributes = WORDS("old=1")};
    write_file(&call, *state, request, "x");
    if (call.result.error == ENOTSUP)
        skip();
    request.attributes = WORDS("new=a=b");
    write_file(&call, *state, request, "x");
    assert_true(slice_equal(only_entry(&call).attributes, WORDS("new=a=b")));
}

static void test_failures_carry_their_errno(void **state)
{
    const struct {
        struct guest_request request;
        int error;
    } cases[] = {
        {{GUEST_READ, .path = "none"}, ENOENT},
        {{GUEST_READ, .path = "dir"}, EISDIR},
        {{GUEST_WRITE, .path = "dir"}, EISDIR},
        {{GUEST_WRITE, .path = ""}, ENOENT},
        {{GUEST_STAT, .path = "none"}, ENOENT},
        {{GUEST_STAT}, EINVAL},
        {{GUEST_LIST, .path = "none"}, ENOENT},
        {{GUEST_LIST, .path = "dir/file"}, ENOTDIR},
        {{GUEST_MKDIR, .path = "dir"}, EEXIST},
        {{GUEST_RENAME, .path = "none", .target = "new/name"}, ENOENT},
        {{GUEST_REMOVE, .path = "dir/."}, EINVAL},
        {{GUEST_WATCH, .path = "dir/file"}, ENOTDIR},
    };
    shell(*state, "mkdir dir; touch dir/file");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CALL struct call call = {0};
        call_run(&call, *state, cases[i].request);
        assert_int_equal(call.result.error, cases[i].error);
        assert_true(call.message.text[0]);
    }
    shell(*state, "test -e dir/file; test ! -e new");
}

static void test_links_are_described_and_not_followed(void **state)
{
    AUTO_CALL struct call call = {0};
    shell(*state, "mkdir -p kept top/b/deep; touch kept/f top/a top/b/deep/f; ln -s ../kept top/l");
    call_run(&call, *state, (struct guest_request){GUEST_STAT, .path = "top/l"});
    assert_string_equal(only_entry(&call).link_target, "../kept");
    assert_true(S_ISDIR(only_entry(&call).target_mode));
    call_run(&call, *state, (struct guest_request){GUEST_LIST, .path = "top", .depth = 2});
    assert_true(records_are(&call, "a b b/deep l "));
    call_run(&call, *state, (struct guest_request){GUEST_RENAME, .path = "top", .target = "x/y"});
    call_run(&call, *state, (struct guest_request){GUEST_REMOVE, .path = "x"});
    call_run(&call, *state, (struct guest_request){GUEST_MKDIR, .path = "m/n/"});
    call_run(&call, *state, (struct guest_request){GUEST_LIST, .path = ".", .depth = 9});
    assert_true(records_are(&call, "kept kept/f m m/n "));
}

static void test_a_read_that_blocks_stalls_nothing(void **state)
{
    AUTO_CALL struct call call = {0};
    shell(*state, "mkfifo fifo");
    call_start(&call, *state, (struct guest_request){GUEST_READ, .path = "fifo"});
    shell(*state, "echo late >fifo");
    call_wait(&call);
    assert_slice(buf_slice(&call.output), "late\n");
}

static void test_a_watch_follows_new_and_moved_directories(void **state)
{
    AUTO_CALL struct call call = {0};
    AUTO_BUF struct buf expected = {0};
    static const char *const steps[][2] = {
        {"true", "! "},
        {"echo x >w/old/f", "+old/f *old/f "},
        {"mkdir w/new", "+new "},
        {"mv w/old w/new/in", ">old +new/in "},
        {"chmod 600 w/new/in/f", "~new/in/f "},
        {"rm -r w", "-new/in/f -new/in -new "},
    };
    shell(*state, "mkdir -p w/old");
    call_start(&call, *state, (struct guest_request){GUEST_WATCH, GUEST_RECURSIVE, .path = "w"});
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        shell(*state, steps[i][0]);
        buf_add_text(&expected, steps[i][1]);
        RUN_UNTIL(call.loop, records_are(&call, buf_text(&expected)));
    }
    call_wait(&call);
    assert_string_equal(call.message.text, "w was removed");
}

static void test_a_tree_is_copied_with_modes_times_and_links(void **state)
{
    AUTO_CALL struct call pack = {0};
    AUTO_CALL struct call unpack = {0};
    shell(*state, "mkdir -p a/d; seq 100000 >a/d/big; touch -d 1960-01-01 a/old; chmod 4751 a/old;"
                  "ln -s /nowhere a/link; mkfifo a/fifo; chmod 555 a/d");
    call_run(&pack, *state, (struct guest_request){GUEST_PACK, .path = "a"});
    for (int again = 0; again < 2; again++) {
        call_start(&unpack, *state,
                   (struct guest_request){GUEST_UNPACK, .path = "b", .target = "a"});
        call_send(&unpack, buf_slice(&pack.output));
        call_wait(&unpack);
        assert_string_equal(unpack.message.text, "");
    }
    shell(*state, "cmp a/d/big b/d/big; cmp a/d/big b/a/d/big; test $(readlink b/link) = /nowhere;"
                  "test $(stat -c %a.%Y b/old) = 751.$(stat -c %Y a/old); test ! -e b/fifo;"
                  "test $(stat -c %a b/d) = 555");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_GUEST(test_a_file_is_written_with_its_parents_and_read_in_part),
        WITH_GUEST(test_a_write_replaces_the_attributes),
        WITH_GUEST(test_failures_carry_their_errno),
        WITH_GUEST(test_links_are_described_and_not_followed),
        WITH_GUEST(test_a_read_that_blocks_stalls_nothing),
        WITH_GUEST(test_a_watch_follows_new_and_moved_directories),
        WITH_GUEST(test_a_tree_is_copied_with_modes_times_and_links),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

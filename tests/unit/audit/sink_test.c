/* Each test has a small disk of its own: a tmpfs, in this process's own mount namespace. */
#include "lines.h"

#include "audit/read/verify.h"
#include "audit/write/monitor.h"
#include "audit/write/runs.h"
#include "audit/write/sink.h"
#include "base/clock.h"
#include "base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define assert_soon(condition)                                                                     \
    for (int64_t deadline = clock_ms() + 10000; !(condition); poll(NULL, 0, 2))                    \
    assert_true(clock_ms() < deadline)

static char disk[] = "/tmp/yett-sink-XXXXXX";
static struct audit_sink *sink;
static struct audit_log *log_;
static struct problem problem;
static int64_t sent;

static int set_up(UNUSED void **state)
{
    sent = 0;
    return mount("tmpfs", disk, "tmpfs", 0, "size=256k") || chdir(disk);
}

static bool stop(void)
{
    audit_log_close(log_);
    bool complete = audit_sink_close(sink);
    log_ = NULL;
    sink = NULL;
    return complete;
}

static int tear_down(UNUSED void **state)
{
    stop();
    return chdir("/") || umount2(disk, MNT_DETACH);
}

static void start(const char *path, struct audit_observer observer)
{
    sink = audit_sink_open(path, observer, &problem);
    assert_non_null(sink);
    log_ = audit_log_open(NULL, audit_sink_port(sink));
}

static void send_events(size_t count)
{
    for (; count; count--) {
        audit_begin(log_, "http", "s");
        audit_number(log_, "serial", sent++);
        audit_end(log_);
    }
    assert_soon(audit_log_flush(log_));
}

/* Checks that the text is whole events, numbered on from `next`, and returns the next number. */
static int64_t check_text(struct slice text, int64_t next)
{
    struct slice line;
    while (slice_take_until(&text, '\n', &line)) {
        json_t *event = strict_json(line);
        if (text.len || slice_find(line, SLICE("\"record_closed\"")) == line.len)
            assert_int_equal(json_integer_value(json_object_get(event, "serial")), next++);
        json_decref(event);
    }
    assert_int_equal(text.len, 0);
    return next;
}

static int64_t check_file(const char *path, size_t offset, int64_t next)
{
    AUTO_BUF struct buf text = {0};
    assert_true(file_read(path, MIB, &text, &problem));
    return check_text(slice_after(buf_slice(&text), offset), next);
}

static enum verify_outcome verify(const char *first, const char *second)
{
    AUTO_BUF struct buf notes = {0};
    const char *paths[] = {first, second};
    return audit_verify(&(struct verify_request){paths, second ? 2 : 1}, &problem, &notes);
}

static void fill_disk(void)
{
    static const char zeros[4096];
    AUTO_CLOSE int fd = open("ballast", O_WRONLY | O_CREAT, 0600);
    while (write(fd, zeros, sizeof zeros) > 0)
        continue;
}

static void count_line(void *owner, struct slice line)
{
    *(size_t *)owner += slice_ends(line, SLICE("}"));
}

static void test_events_are_observed_and_written_to_a_private_file(UNUSED void **state)
{
    size_t seen = 0;
    start("audit", (struct audit_observer){count_line, &seen});
    send_events(1000);
    assert_true(audit_sink_flush(sink));
    assert_int_equal(seen, 1000);
    assert_int_equal(check_file("audit", 0, 0), 1000);
    struct stat status;
    assert_int_equal(stat("audit", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

static void test_a_full_disk_tears_and_loses_nothing(UNUSED void **state)
{
    start("audit", (struct audit_observer){0});
    send_events(1);
    assert_true(audit_sink_flush(sink));
    fill_disk();
    assert_true(audit_healthy(log_));

    send_events(1000);
    assert_false(audit_sink_flush(sink));
    assert_false(audit_healthy(log_));
    assert_false(audit_sink_healthy(sink));
    /* Retries leave a half line for a moment, so the file is examined once it has been left. */
    assert_true(audit_sink_reopen(sink, "next", &problem));
    assert_false(audit_sink_flush(sink));
    int64_t written = check_file("audit", 0, 0);
    assert_in_range(written, 1, 100);

    assert_int_equal(unlink("ballast"), 0);
    assert_soon(audit_healthy(log_));
    assert_true(stop());
    assert_int_equal(check_file("next", 0, written), 1001);
    assert_int_equal(verify("audit", "next"), written > 1 ? VERIFY_UNCHAINED : VERIFY_WHOLE);
}

static void test_a_burst_is_linked_in_bounded_batches(UNUSED void **state)
{
    start("audit", (struct audit_observer){0});
    AUTO_BUF struct buf lines = {0};
    for (int i = 0; i < 3 * LINK_LINES; i++)
        buf_printf(&lines, "{\"serial\":%d}\n", i);
    assert_true(fd_write_all(audit_sink_port(sink).socket, buf_slice(&lines)));
    assert_true(audit_sink_flush(sink));
    assert_int_equal(verify("audit", NULL), VERIFY_UNFINISHED);
    assert_true(stop());
    assert_int_equal(check_file("audit", 0, 0), 3 * LINK_LINES);
    assert_int_equal(verify("audit", NULL), VERIFY_WHOLE);
}

static void test_a_sender_cannot_pass_off_a_link_of_its_own(UNUSED void **state)
{
    start("audit", (struct audit_observer){0});
    send_events(1);
    assert_true(audit_sink_flush(sink));
    AUTO_BUF struct buf lines = {0};
    assert_true(file_read("audit", MIB, &lines, &problem));
    buf_add_text(&lines, "{}\n\nno JSON\n{}\n");
    assert_true(fd_write_all(audit_sink_port(sink).socket, buf_slice(&lines)));
    assert_true(stop());
    assert_int_equal(verify("audit", NULL), VERIFY_WHOLE);
}

static void test_closing_on_a_full_disk_says_that_events_were_lost(UNUSED void **state)
{
    start("audit", (struct audit_observer){0});
    fill_disk();
    send_events(1);
    assert_false(stop());
}

static void test_a_line_torn_by_a_crash_does_not_swallow_the_next(UNUSED void **state)
{
    assert_true(file_write("audit", SLICE("{\"v\""), 0600, FILE_REPLACE, &problem));
    start("audit", (struct audit_observer){0});
    send_events(2);
    assert_true(stop());
    assert_int_equal(check_file("audit", strlen("{\"v\"\n"), 0), 2);
}

static void test_reopening_follows_a_rotation_and_survives_a_bad_path(UNUSED void **state)
{
    start("audit", (struct audit_observer){0});
    send_events(500);
    assert_int_equal(rename("audit", "old"), 0);
    assert_false(audit_sink_reopen(sink, "missing/audit", &problem));
    assert_non_null(strstr(problem.text, "missing/audit: No such file"));
    assert_true(audit_sink_reopen(sink, "audit", &problem));
    assert_true(audit_sink_flush(sink));
    send_events(500);
    assert_true(stop());
    int64_t in_old = check_file("old", 0, 0);
    assert_in_range(in_old, 0, 500);
    assert_int_equal(check_file("audit", 0, in_old), 1000);
}

/* On the sink's thread, between two packets of one turn. */
static void rotate_and_send(void *done, UNUSED struct slice line)
{
    if (*(bool *)done)
        return;
    *(bool *)done = rename("audit", "old") == 0 && audit_sink_reopen(sink, "audit", &problem) &&
                    fd_write_all(audit_sink_port(sink).socket, SLICE("{\"serial\":1}\n"));
}

static void test_an_event_sent_after_a_reopening_is_in_the_new_file(UNUSED void **state)
{
    bool done = false;
    start("audit", (struct audit_observer){rotate_and_send, &done});
    send_events(1);
    assert_true(audit_sink_flush(sink) && stop() && done);
    int64_t in_old = check_file("old", 0, 0);
    assert_in_range(in_old, 0, 1);
    assert_int_equal(check_file("audit", 0, in_old), 2);
}

/* Whether the text now ends in a whole line, and has `wanted` near its end. */
static bool read_until(int fd, struct buf *text, const char *wanted)
{
    ssize_t n = read(fd, buf_reserve(text, 64 * KIB), 64 * KIB);
    buf_commit(text, GREATER(n, 0));
    struct slice last = slice_after(buf_slice(text), text->len - LESSER(text->len, 4 * KIB));
    return slice_ends(last, SLICE("\n")) && slice_find(last, slice_of(wanted)) < last.len;
}

/* Returns the reading end. */
static int start_on_pipe(struct audit_observer observer)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_null(audit_sink_open("pipe", observer, &problem));
    int reader = open("pipe", O_RDONLY | O_NONBLOCK);
    start("pipe", observer);
    return reader;
}

static void test_a_reader_that_stalls_makes_it_unhealthy_until_it_reads(UNUSED void **state)
{
    AUTO_CLOSE int reader = start_on_pipe((struct audit_observer){0});
    int64_t began_ms = clock_ms();
    send_events(2000);
    assert_soon(!audit_healthy(log_));
    assert_true(clock_ms() - began_ms >= AUDIT_STALL_MS);

    AUTO_BUF struct buf text = {0};
    assert_soon(read_until(reader, &text, "\"serial\":1999,"));
    assert_int_equal(check_text(buf_slice(&text), 0), 2000);
    assert_soon(audit_healthy(log_));

    close_descriptor(&reader);
    send_events(1);
    assert_false(audit_sink_flush(sink));
    assert_false(audit_healthy(log_));
}

static void test_reopening_a_pipe_in_mid_line_tears_nothing(UNUSED void **state)
{
    AUTO_CLOSE int reader = start_on_pipe((struct audit_observer){0});
    send_events(2000);
    assert_false(audit_sink_flush(sink));
    assert_true(audit_sink_reopen(sink, "pipe", &problem));
    assert_false(audit_sink_flush(sink));

    AUTO_BUF struct buf text = {0};
    assert_soon(read_until(reader, &text, "\"serial\":1999,"));
    assert_int_equal(check_text(buf_slice(&text), 0), 2000);
}

static void test_a_line_that_another_writer_ends_gets_no_second_newline(UNUSED void **state)
{
    AUTO_CLOSE int other = open("audit", O_WRONLY | O_CREAT | O_APPEND, 0600);
    assert_true(fd_write_all(other, SLICE("{")));
    start("audit", (struct audit_observer){0});
    assert_true(fd_write_all(other, SLICE("}\n")));
    send_events(1);
    assert_true(stop());
    assert_int_equal(check_file("audit", strlen("{}\n"), 0), 1);
}

static void *read_late(void *reader)
{
    poll(NULL, 0, 5 * AUDIT_RETRY_MS);
    AUTO_BUF struct buf text = {0};
    while (poll(&(struct pollfd){.fd = *(int *)reader, .events = POLLIN}, 1, AUDIT_FLUSH_MS) > 0)
        if (read_until(*(int *)reader, &text, "\"serial\":999,"))
            break;
    return NULL;
}

static void test_closing_waits_for_a_slow_reader(UNUSED void **state)
{
    AUTO_CLOSE int reader = start_on_pipe((struct audit_observer){0});
    send_events(1000);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, read_late, &reader), 0);
    bool complete = stop();
    pthread_join(thread, NULL);
    assert_true(complete);
}

static void add_length(void *owner, struct slice line)
{
    *(_Atomic size_t *)owner += line.len + 1;
}

static void test_it_holds_a_bounded_amount_and_leaves_the_rest_to_the_logs(UNUSED void **state)
{
    static _Atomic size_t taken;
    static char padding[AUDIT_TEXT_BYTES];
    memset(padding, 'x', sizeof padding);
    AUTO_CLOSE int reader = start_on_pipe((struct audit_observer){add_length, &taken});
    while (sent * AUDIT_TEXT_BYTES < AUDIT_HELD_BYTES + 4 * MIB) {
        if (taken < AUDIT_HELD_BYTES)
            assert_soon(audit_log_flush(log_) || taken >= AUDIT_HELD_BYTES);
        audit_begin(log_, "http", "s");
        audit_text(log_, "padding", (struct slice){padding, sizeof padding});
        audit_number(log_, "serial", sent++);
        audit_end(log_);
    }
    assert_soon(taken >= AUDIT_HELD_BYTES);
    assert_false(audit_sink_flush(sink));
    assert_in_range(taken, AUDIT_HELD_BYTES, AUDIT_HELD_BYTES + 2 * AUDIT_LINE_BYTES);
    assert_false(audit_log_flush(log_));

    char last[32];
    snprintf(last, sizeof last, "\"serial\":%d,", (int)sent - 1);
    AUTO_BUF struct buf text = {0};
    for (int64_t deadline = clock_ms() + 10000; !read_until(reader, &text, last);) {
        audit_log_flush(log_);
        assert_true(clock_ms() < deadline);
    }
    assert_int_equal(check_text(buf_slice(&text), 0), sent);
}

static void never_return(UNUSED void *owner, UNUSED struct slice line)
{
    pause(); /* The thread blocks every signal. */
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

static void test_closing_gives_up_on_a_thread_that_is_stuck(UNUSED void **state)
{
    bool told = false;
    start("audit", (struct audit_observer){never_return, &told, set_flag});
    send_events(1);
    int64_t began_ms = clock_ms();
    assert_false(stop());
    assert_true(told);
    assert_in_range(clock_ms() - began_ms, AUDIT_FLUSH_MS - 10, 3 * AUDIT_FLUSH_MS);
}

static void test_a_live_view_that_nobody_reads_does_not_stall_the_record(UNUSED void **state)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    AUTO_CLOSE int reader = ends[0], writer = ends[1], saved = dup(STDERR_FILENO);
    struct audit_monitor *monitor = audit_monitor_new(true);
    start("audit", audit_monitor_observer(monitor));

    dup2(writer, STDERR_FILENO);
    send_events(2500);
    bool flushed = audit_sink_flush(sink);
    AUTO_BUF struct buf text = {0};
    read_until(reader, &text, "\n");
    send_events(1);
    bool complete = stop();
    dup2(saved, STDERR_FILENO);

    assert_true(flushed && complete);
    assert_int_equal(check_file("audit", 0, 0), sent);
    buf_truncate(&text, 0);
    read_until(reader, &text, "\n");
    assert_non_null(strstr(buf_text(&text), "events not shown\n"));
    audit_monitor_free(monitor);
}

static void test_old_runs_are_pruned_unless_they_are_open(UNUSED void **state)
{
    unsetenv("STATE_DIRECTORY");
    setenv("XDG_STATE_HOME", disk, 1);
    assert_null(audit_run_find(NULL, &problem));
    AUTO_FREE char *running = audit_run_create("a", &problem);
    start(running, (struct audit_observer){0});

    char *paths[AUDIT_RUNS_KEPT + 1];
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        char id[32];
        snprintf(id, sizeof id, "b/%03zu", i);
        paths[i] = audit_run_create(id, &problem);
        close(creat(paths[i], 0600));
        audit_runs_prune(paths[i]);
    }
    assert_int_equal(access(running, F_OK), 0);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_int_equal(access(paths[i], F_OK), i ? 0 : -1);

    AUTO_FREE char *latest = audit_run_find(NULL, &problem);
    AUTO_FREE char *named = audit_run_find("b/007", &problem);
    assert_string_equal(latest, paths[AUDIT_RUNS_KEPT]);
    assert_string_equal(named, paths[7]);
    assert_null(audit_run_find("007", &problem));
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        free(paths[i]);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_events_are_observed_and_written_to_a_private_file),
        TEST(test_a_full_disk_tears_and_loses_nothing),
        TEST(test_a_burst_is_linked_in_bounded_batches),
        TEST(test_a_sender_cannot_pass_off_a_link_of_its_own),
        TEST(test_closing_on_a_full_disk_says_that_events_were_lost),
        TEST(test_a_line_torn_by_a_crash_does_not_swallow_the_next),
        TEST(test_reopening_follows_a_rotation_and_survives_a_bad_path),
        TEST(test_an_event_sent_after_a_reopening_is_in_the_new_file),
        TEST(test_a_reader_that_stalls_makes_it_unhealthy_until_it_reads),
        TEST(test_reopening_a_pipe_in_mid_line_tears_nothing),
        TEST(test_a_line_that_another_writer_ends_gets_no_second_newline),
        TEST(test_closing_waits_for_a_slow_reader),
        TEST(test_it_holds_a_bounded_amount_and_leaves_the_rest_to_the_logs),
        TEST(test_closing_gives_up_on_a_thread_that_is_stuck),
        TEST(test_a_live_view_that_nobody_reads_does_not_stall_the_record),
        TEST(test_old_runs_are_pruned_unless_they_are_open),
    };
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        !mkdtemp(disk)) {
        perror("cannot make a mount namespace (run this through ctest)");
        return 1;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(disk);
    return failures;
}

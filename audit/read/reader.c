#include "audit/read/reader.h"

#include "base/same_file.h"
#include "base/table.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_BYTES = 64 * KIB, SHOWN_TYPE_BYTES = 40 };

struct reader {
    const struct audit_reading *reading;
    const char *path;
    int fd;
    struct buf pending; /* The start of a line. */
    bool overlong;      /* That line's beginning has been dropped. */
    bool after_cr;      /* The last line ended in CR, so an LF that comes next belongs to it. */
    bool format_checked;
    const char *other_format; /* What the file is instead of JSON lines, and the fix; or NULL. */
    const char *first_flaw;   /* Of the first line that was skipped. */
    size_t line_number, event_count, skipped_count, torn_count;
    uint64_t unknown_types[READER_WARNINGS]; /* Hashes of those that have been named. */
    size_t unknown_count, bad_field_count;
};

/* With a NULL `what`, the line's own flaw is named. */
static void skip_line(struct reader *reader, struct slice line, const char *what)
{
    if (!reader->skipped_count)
        reader->first_flaw = what ? "it is too long or cut short" : audit_event_flaw(line);
    if (reader->skipped_count++ < READER_WARNINGS)
        say("warning: %s:%zu: skipped %s%s", reader->path, reader->line_number,
            what ? what : "a line that is no audit event, since ",
            what ? "" : audit_event_flaw(line));
}

static void warn_of_bad_field(struct reader *reader, const char *field, const char *expected)
{
    if (reader->bad_field_count++ < READER_WARNINGS)
        say("warning: %s:%zu: `%s` is not %s, so it counts for nothing", reader->path,
            reader->line_number, field, expected);
}

/* Totals and drafts ignore a value of the wrong type, so warn of it. */
static void check_fields(struct reader *reader, const struct audit_event *event)
{
    static const char *const amounts[] = {"count",        "bytes_up",      "bytes_down",
                                          "input_tokens", "output_tokens", "usd"};
    if (!event->allowed && !event->denied && event_value(event, "verdict").kind != VALUE_ABSENT)
        warn_of_bad_field(reader, "verdict", "\"allow\" or \"deny\"");
    for (size_t i = 0; i < COUNT_OF(amounts); i++) {
        enum value_kind kind = event_value(event, amounts[i]).kind;
        if (kind != VALUE_ABSENT && kind != VALUE_NUMBER && kind != VALUE_NULL)
            warn_of_bad_field(reader, amounts[i], "a number");
    }
}

static void warn_of_type(struct reader *reader, struct slice type)
{
    uint64_t hash = table_hash(type);
    for (size_t i = 0; i < reader->unknown_count; i++)
        if (reader->unknown_types[i] == hash)
            return;
    if (reader->unknown_count == READER_WARNINGS)
        return;
    reader->unknown_types[reader->unknown_count++] = hash;
    say("warning: %s:%zu: unknown event type \"%.*s\"", reader->path, reader->line_number,
        SLICE_ARG(slice_first(type, SHOWN_TYPE_BYTES)));
}

/* `ended` is whether a newline followed it. */
static void take_line(struct reader *reader, struct slice line, bool ended)
{
    reader->line_number++;
    bool overlong = reader->overlong || line.len > READER_LINE_BYTES;
    reader->overlong = false;
    /* On any line, since files that an editor has marked as UTF-8 may have been joined. */
    slice_take_prefix(&line, SLICE("\xef\xbb\xbf"));
    line = slice_trim(line);
    struct audit_event event;
    if (overlong) {
        skip_line(reader, line, "a line that is longer than any event");
    } else if (audit_event_parse(line, &event)) {
        if (event.type == EVENT_UNKNOWN)
            warn_of_type(reader, event.type_name);
        else
            check_fields(reader, &event);
        reader->event_count++;
        reader->reading->see(reader->reading->owner, &event);
        audit_event_release(&event);
    } else if (line.len) {
        bool torn = !ended && slice_starts(line, SLICE("{")) && !slice_ends(line, SLICE("}"));
        reader->torn_count += torn;
        skip_line(reader, line, torn ? "a last line that is torn" : NULL);
    }
}

/* A line ends in LF, CRLF or CR. JSON has neither byte inside a string. */
static void take_whole_lines(struct reader *reader)
{
    struct slice rest = buf_slice(&reader->pending), line;
    while (rest.len) {
        if (reader->after_cr)
            slice_take_prefix(&rest, SLICE("\n"));
        reader->after_cr = false;
        struct slice to_lf = slice_first(rest, slice_find_byte(rest, '\n'));
        line = slice_first(to_lf, slice_find_byte(to_lf, '\r'));
        if (line.len == rest.len)
            break;
        reader->after_cr = line.len < to_lf.len;
        rest = slice_after(rest, line.len + 1);
        take_line(reader, line, true);
    }
    if (rest.len > READER_LINE_BYTES) {
        reader->overlong = true;
        rest.len = 0;
    }
    buf_drop(&reader->pending, reader->pending.len - rest.len);
}

static void take_last_line(struct reader *reader)
{
    if (reader->pending.len || reader->overlong)
        take_line(reader, buf_slice(&reader->pending), false);
    buf_truncate(&reader->pending, 0);
}

static void follow_truncation(struct reader *reader, off_t size)
{
    off_t offset = lseek(reader->fd, 0, SEEK_CUR);
    if (size >= offset)
        return;
    /* A writer whose disk is full takes back its last half line; anything more is a fresh start. */
    off_t line_start = offset - (off_t)reader->pending.len;
    if (size < line_start)
        reader->line_number = line_start = 0;
    lseek(reader->fd, line_start, SEEK_SET);
    buf_truncate(&reader->pending, 0);
    reader->overlong = false;
}

/* The writer moves to a new file some time after it appears, so wait until that has content. */
static void follow_rotation(struct reader *reader, const struct stat *open_file)
{
    struct stat named, old;
    if (strcmp(reader->path, "-") == 0 || stat(reader->path, &named) < 0 || named.st_size == 0 ||
        same_inode(&named, open_file))
        return;
    if (fstat(reader->fd, &old) < 0 || old.st_size > lseek(reader->fd, 0, SEEK_CUR))
        return;
    int fd = open(reader->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    take_last_line(reader);
    close(reader->fd);
    reader->fd = fd;
    reader->line_number = 0;
}

/* False if no more is to be expected. */
static bool wait_for_more(struct reader *reader)
{
    struct stat status;
    if (!reader->reading->follow || fstat(reader->fd, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    poll(NULL, 0, FOLLOW_POLL_MS);
    follow_truncation(reader, status.st_size);
    follow_rotation(reader, &status);
    return true;
}

static struct slice skip_space(struct slice text)
{
    while (text.len && slice_has_byte(SLICE(" \t\r\n"), text.at[0]))
        text = slice_after(text, 1);
    return text;
}

/* Read by lines, these would give only warnings, or a few of their events and wrong totals. */
static const char *name_other_format(struct slice start)
{
    if (slice_starts(start, SLICE("\x1f\x8b")))
        return "it is compressed; unpack it with zcat";
    if (slice_starts(start, SLICE("\xff\xfe")) || slice_starts(start, SLICE("\xfe\xff")))
        return "it is UTF-16; save the file as UTF-8";
    slice_take_prefix(&start, SLICE("\xef\xbb\xbf"));
    start = skip_space(start);
    if (slice_take_prefix(&start, SLICE("[")))
        return slice_starts(skip_space(start), SLICE("{"))
                   ? "it is a JSON array, not one JSON object a line; convert it with jq -c '.[]'"
                   : NULL;
    if (slice_starts(start, SLICE("{\n")) || slice_starts(start, SLICE("{\r")))
        return "it is indented JSON, not one JSON object a line; convert it with jq -c .";
    return NULL;
}

static bool read_to_end(struct reader *reader)
{
    const struct audit_reading *reading = reader->reading;
    for (;;) {
        char *room = must_have(buf_reserve(&reader->pending, CHUNK_BYTES));
        ssize_t n = read(reader->fd, room, CHUNK_BYTES);
        if (n < 0 && errno == EINTR)
            continue;
        if (n < 0)
            return false;
        buf_commit(&reader->pending, n);
        if (n && !reader->format_checked) {
            reader->format_checked = true;
            if ((reader->other_format = name_other_format(buf_slice(&reader->pending))))
                return true;
        }
        take_whole_lines(reader);
        if (n < CHUNK_BYTES && reading->caught_up && !reading->caught_up(reading->owner))
            return true;
        if (n == 0 && !wait_for_more(reader)) {
            take_last_line(reader);
            return true;
        }
    }
}

bool audit_read(const char *path, const struct audit_reading *reading, struct problem *problem)
{
    struct reader reader = {.reading = reading, .path = path};
    reader.fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                       : open(path, O_RDONLY | O_CLOEXEC);
    bool done = reader.fd >= 0 && read_to_end(&reader);
    if (!done)
        problem_errno(problem, "cannot read %s", path);
    close_descriptor(&reader.fd);
    buf_free(&reader.pending);

    if (reader.skipped_count > READER_WARNINGS)
        say("warning: %s: skipped %zu lines in all", path, reader.skipped_count);
    if (reader.other_format)
        return problem_set(problem, "cannot read %s: %s", path, reader.other_format);
    if (done && !reader.event_count && reader.skipped_count > reader.torn_count)
        return problem_set(problem,
                           "%s is no audit file: none of its lines is an event; of the first, %s",
                           path, reader.first_flaw);
    return done;
}

struct audit_tail {
    struct audit_reading reading;
    struct reader reader;
    off_t start; /* Negative once reading has begun. */
};

struct audit_tail *audit_tail_open(const char *path,
                                   void (*see)(void *owner, const struct audit_event *event),
                                   void *owner, struct problem *problem)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        problem_errno(problem, "cannot read %s", path);
        return NULL;
    }
    struct audit_tail *tail = must_calloc(1, sizeof *tail);
    tail->reading = (struct audit_reading){see, .owner = owner};
    /* With each count at its bound, no warning is left to give. */
    tail->reader = (struct reader){&tail->reading,
                                   path,
                                   fd,
                                   .skipped_count = READER_WARNINGS,
                                   .unknown_count = READER_WARNINGS,
                                   .bad_field_count = READER_WARNINGS};
    tail->start = INT64_MAX;
    return tail;
}

void audit_tail_start_by(struct audit_tail *tail, uint64_t inode, uint64_t offset)
{
    struct stat status;
    bool same = fstat(tail->reader.fd, &status) == 0 && status.st_ino == inode &&
                offset <= (uint64_t)status.st_size;
    tail->start = LESSER(tail->start, same ? (off_t)offset : 0);
}

bool audit_tail_fetch(struct audit_tail *tail)
{
    struct reader *reader = &tail->reader;
    if (tail->start > 0 && tail->start < INT64_MAX)
        lseek(reader->fd, tail->start, SEEK_SET);
    tail->start = -1;
    struct stat status;
    if (fstat(reader->fd, &status) < 0)
        return false;
    follow_truncation(reader, status.st_size);
    follow_rotation(reader, &status);
    for (size_t fetched = 0; fetched < TAIL_FETCH_BYTES; fetched += CHUNK_BYTES) {
        ssize_t n =
            read(reader->fd, must_have(buf_reserve(&reader->pending, CHUNK_BYTES)), CHUNK_BYTES);
        if (n <= 0)
            return false;
        buf_commit(&reader->pending, n);
    }
    return true;
}

void audit_tail_deliver(struct audit_tail *tail)
{
    take_whole_lines(&tail->reader);
    if (!tail->reader.pending.len)
        buf_free(&tail->reader.pending);
}

void audit_tail_close(struct audit_tail *tail)
{
    close(tail->reader.fd);
    buf_free(&tail->reader.pending);
    free(tail);
}

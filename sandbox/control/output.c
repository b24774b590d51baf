#include "sandbox/control/output.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define CURRENT_FILE "output"
#define OLD_FILE "output.old"
#define NEXT_FILE "output.next"
#define MESSAGES_FILE "messages"
enum { SERIAL_RECORD = 0, RECHECK_MS = 200, READ_BYTES = 128 * KIB };
static const struct slice header = SLICE_INIT("yett-output 1\n");

static void add_record(struct buf *out, int descriptor, struct slice bytes)
{
    buf_add_byte(out, (char)descriptor);
    buf_add_u32(out, (uint32_t)bytes.len);
    buf_add(out, bytes);
}

/* The new file gets its name only once it has its start, so a reader always finds a whole one. */
static bool start_file(struct output_writer *writer)
{
    AUTO_CLOSE int folder = open(writer->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf start = {0};
    buf_add(&start, header);
    if (writer->serial) {
        buf_add_byte(&start, SERIAL_RECORD);
        buf_add_u32(&start, sizeof writer->serial);
        buf_add_u32(&start, writer->serial);
    }
    close_descriptor(&writer->fd);
    writer->written = 0;
    writer->fd = openat(folder, NEXT_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (writer->fd < 0 || !fd_write_all(writer->fd, buf_slice(&start)))
        return false;
    unlinkat(folder, OLD_FILE, 0);
    /* Without hard links, only the current file is kept. */
    UNUSED int linked = linkat(folder, CURRENT_FILE, folder, OLD_FILE, 0);
    return renameat(folder, NEXT_FILE, folder, CURRENT_FILE) == 0;
}

bool output_open(struct output_writer *writer, const char *folder, struct problem *problem)
{
    *writer = (struct output_writer){.folder = folder, .fd = -1};
    return start_file(writer) || problem_errno(problem, "cannot keep the output in %s", folder);
}

static bool write_record(struct output_writer *writer, int descriptor, struct slice bytes)
{
    if (writer->written >= OUTPUT_FILE_BYTES) {
        writer->serial++;
        if (!start_file(writer))
            return false;
    }
    AUTO_BUF struct buf record = {0};
    add_record(&record, descriptor, bytes);
    writer->written += record.len;
    return !record.failed && fd_write_all(writer->fd, buf_slice(&record));
}

void output_write(struct output_writer *writer, int descriptor, struct slice bytes)
{
    for (; bytes.len && writer->fd >= 0; bytes = slice_after(bytes, OUTPUT_RECORD_BYTES)) {
        if (write_record(writer, descriptor, slice_first(bytes, OUTPUT_RECORD_BYTES)))
            continue;
        say("the rest of the command's output is not kept: cannot write in %s: %s", writer->folder,
            strerror(errno));
        close_descriptor(&writer->fd);
    }
}

void output_close(struct output_writer *writer)
{
    if (writer->folder)
        close_descriptor(&writer->fd);
}

int output_open_messages(const struct registry_entry *entry)
{
    AUTO_FREE char *path = path_join(entry->path, MESSAGES_FILE);
    return open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

void output_show_messages(const struct registry_entry *entry)
{
    AUTO_FREE char *path = path_join(entry->path, MESSAGES_FILE);
    AUTO_BUF struct buf text = {0};
    struct problem problem;
    bool whole = file_read(path, OUTPUT_MESSAGES_BYTES, &text, &problem) || errno == ENOENT;
    if (fd_write_all(STDERR_FILENO, buf_slice(&text)) && !whole)
        say("%s", problem.text);
}

struct reader {
    int folder, fd;
    struct buf unread;
    bool past_header;
    uint32_t serial; /* Of the last file that was begun. */
    size_t files_begun;
};

static void reader_free(struct reader *reader)
{
    close_descriptor(&reader->folder);
    close_descriptor(&reader->fd);
    buf_free(&reader->unread);
}

static void see_serial(struct reader *reader, struct slice bytes)
{
    uint32_t serial;
    if (!slice_take_u32(&bytes, &serial))
        return;
    if (reader->files_begun == 1 || serial != reader->serial + 1)
        say("some output is missing here: only the last %d to %d MiB are kept",
            OUTPUT_FILE_BYTES / MIB, 2 * OUTPUT_FILE_BYTES / MIB);
    reader->serial = serial;
}

static bool show_records(struct reader *reader, struct problem *problem)
{
    struct slice rest = buf_slice(&reader->unread);
    if (!reader->past_header && !slice_take_prefix(&rest, header))
        return problem_set(problem, "the output was written by a later yett; use that one");
    reader->past_header = true;
    uint8_t descriptor;
    uint32_t length;
    for (struct slice next = rest, bytes;
         slice_take_u8(&next, &descriptor) && slice_take_u32(&next, &length) &&
         slice_take(&next, length, &bytes);
         rest = next) {
        if (descriptor == SERIAL_RECORD)
            see_serial(reader, bytes);
        else if (!fd_write_all(descriptor == 1 ? STDOUT_FILENO : STDERR_FILENO, bytes))
            return problem_errno(problem, "cannot write the command's output");
    }
    buf_drop(&reader->unread, reader->unread.len - rest.len);
    return reader->unread.len <= READ_BYTES || problem_set(problem, "the output's file is damaged");
}

static bool show_rest_of_file(struct reader *reader, struct problem *problem)
{
    for (;;) {
        ssize_t got =
            read(reader->fd, must_have(buf_reserve(&reader->unread, READ_BYTES)), READ_BYTES);
        if (got <= 0)
            return got == 0 || problem_errno(problem, "cannot read the command's output");
        buf_commit(&reader->unread, (size_t)got);
        if (!show_records(reader, problem))
            return false;
    }
}

/* Moves on to the file of this name, unless it is the one that is open or there is none. */
static bool show_file(struct reader *reader, const char *name, struct problem *problem)
{
    AUTO_CLOSE int fd = openat(reader->folder, name, O_RDONLY | O_CLOEXEC);
    struct stat named, open_now;
    if (reader->fd >= 0 && !show_rest_of_file(reader, problem))
        return false;
    if (fstat(fd, &named) != 0 ||
        (fstat(reader->fd, &open_now) == 0 && named.st_ino == open_now.st_ino))
        return true;
    close_descriptor(&reader->fd);
    reader->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    reader->past_header = false;
    reader->files_begun++;
    buf_free(&reader->unread);
    return show_rest_of_file(reader, problem);
}

static bool is_unlinked(int fd)
{
    struct stat status;
    return fstat(fd, &status) != 0 || status.st_nlink == 0;
}

bool output_follow(struct registry_entry *entry, struct problem *problem)
{
    CLEANUP(reader_free)
    struct reader reader = {open(entry->path, O_PATH | O_DIRECTORY | O_CLOEXEC), .fd = -1};
    /* Without inotify, whose instances are few, the timeout does all the work. */
    AUTO_CLOSE int changes = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    inotify_add_watch(changes, entry->path, IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO);
    for (;;) {
        bool alive = registry_refresh(entry) && entry->alive;
        if ((is_unlinked(reader.fd) && !show_file(&reader, OLD_FILE, problem)) ||
            !show_file(&reader, CURRENT_FILE, problem))
            return false;
        if (!alive)
            return true;
        char events[4 * KIB];
        poll(&(struct pollfd){.fd = changes, .events = POLLIN}, 1, RECHECK_MS);
        while (read(changes, events, sizeof events) > 0)
            continue;
    }
}

#include "guest/host/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = GUEST_HEADER_BYTES + GUEST_MAX_DATA_BYTES };

/* A peer that has gone may have left frames to read, so only the reading side reports its end. */
static void write_some(struct wire *wire)
{
    struct slice bytes = buf_slice(&wire->out);
    if (!bytes.len || wire->out.failed)
        return;
    ssize_t put = wire->is_socket ? send(wire->write_fd, bytes.at, bytes.len, MSG_NOSIGNAL)
                                  : write(wire->write_fd, bytes.at, bytes.len);
    if (put > 0 && (size_t)put < bytes.len)
        buf_drop(&wire->out, (size_t)put);
    else if (put > 0 || (errno != EAGAIN && errno != EINTR))
        buf_free(&wire->out);
}

void wire_stop(struct wire *wire)
{
    if (wire->read_fd < 0)
        return;
    write_some(wire);
    buf_free(&wire->out);
    task_cancel(&wire->flush);
    watch_want(&wire->read_watch, 0);
    watch_want(&wire->write_watch, 0);
    if (wire->write_fd != wire->read_fd)
        close(wire->write_fd);
    wire->write_fd = -1;
    close_descriptor(&wire->read_fd);
}

void wire_free(struct wire *wire)
{
    buf_free(&wire->in);
    buf_free(&wire->out);
}

static void fail(struct wire *wire, enum wire_fault fault)
{
    wire_stop(wire);
    wire->events->on_fault(wire->owner, fault);
}

static void flush(void *owner)
{
    struct wire *wire = owner;
    write_some(wire);
    if (wire->out.len > WIRE_MAX_QUEUED_BYTES)
        fail(wire, WIRE_UNREAD);
    else if (wire->out.failed || !watch_want(&wire->read_watch, EV_READ) ||
             !watch_want(&wire->write_watch, wire->out.len ? EV_WRITE : 0))
        fail(wire, WIRE_NO_RESOURCES);
}

static void on_writable(void *owner, UNUSED short ready)
{
    flush(owner);
}

static void on_readable(void *owner, UNUSED short ready)
{
    struct wire *wire = owner;
    char *room = buf_reserve(&wire->in, READ_BYTES);
    ssize_t got = room ? read(wire->read_fd, room, READ_BYTES) : 0;
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            fail(wire, room ? WIRE_ENDED : WIRE_NO_RESOURCES);
        return;
    }
    buf_commit(&wire->in, (size_t)got);
    struct slice rest = buf_slice(&wire->in);
    while (wire->read_fd >= 0) {
        struct guest_frame frame;
        enum guest_parse parse = guest_frame_take(&rest, wire->events->peer, &frame);
        if (parse == GUEST_INCOMPLETE)
            break;
        if (parse == GUEST_INVALID || !wire->events->on_frame(wire->owner, &frame))
            fail(wire, WIRE_GARBAGE);
    }
    if (rest.len)
        buf_drop(&wire->in, wire->in.len - rest.len);
    else
        buf_free(&wire->in);
}

struct buf *wire_output(struct wire *wire)
{
    if (wire->read_fd >= 0)
        task_schedule(wire->loop, &wire->flush, flush, wire);
    else
        buf_free(&wire->out);
    return &wire->out;
}

void wire_start(struct wire *wire, struct loop *loop, int read_fd, int write_fd,
                const struct wire_events *events, void *owner)
{
    struct stat status;
    INVARIANT(read_fd >= 0 && write_fd >= 0);
    *wire = (struct wire){loop, events, owner, read_fd, write_fd};
    wire->is_socket = fstat(write_fd, &status) == 0 && S_ISSOCK(status.st_mode);
    wire->out.sensitive = true; /* An environment may hold a lease. */
    fcntl(read_fd, F_SETFL, O_NONBLOCK);
    fcntl(write_fd, F_SETFL, O_NONBLOCK);
    watch_init(&wire->read_watch, loop, read_fd, on_readable, wire);
    watch_init(&wire->write_watch, loop, write_fd, on_writable, wire);
    task_schedule(loop, &wire->flush, flush, wire); /* Which starts the reading too. */
}

/* A frame is three 32-bit numbers (the sizes of the JSON and of the bytes, and the count of
 * descriptors), then the JSON, then the bytes. Descriptors travel with its first byte. The reader
 * never reads past the frame that it is on, so they cannot be given to the wrong message. */
#include "base/channel.h"

#include "base/clock.h"
#include "base/json.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    HEADER_BYTES = 12,
    JSON_MAX_BYTES = 8 * MIB,
    QUEUE_MAX_BYTES = 4 * MESSAGE_MAX_BYTES,
    READ_STEP_BYTES = 256 * KIB,
    MESSAGES_PER_TURN = 64,
};

enum progress { PROGRESS_DONE, PROGRESS_BLOCKED, PROGRESS_BROKEN };

struct frame {
    struct link link;
    struct buf unsent;
    int fds[MESSAGE_MAX_FDS];
    size_t fd_count;
};

struct channel {
    struct loop *loop;
    int fd; /* -1 once broken or freed. */
    channel_handler *handler;
    void *owner;
    struct watch watch;
    struct task task; /* Reports the break, or frees the channel. */
    struct link frames;
    size_t queued_bytes;
    struct buf storage;
    struct message arriving;
};

union rights {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int) * MESSAGE_MAX_FDS)];
};

const char *message_text(const struct message *message, const char *member)
{
    return json_text(message->json, member);
}

int64_t message_number(const struct message *message, const char *member)
{
    return json_integer_value(json_object_get(message->json, member));
}

bool message_is(const struct message *message, const char *type)
{
    return strcmp(message_text(message, "type"), type) == 0;
}

static void close_all(int *fds, size_t *count)
{
    while (*count)
        close_descriptor(&fds[--*count]);
}

void message_release(struct message *message)
{
    json_decref(message->json);
    close_all(message->fds, &message->fd_count);
    *message = (struct message){0};
}

static void frame_free(struct frame *frame)
{
    close_all(frame->fds, &frame->fd_count);
    buf_free(&frame->unsent);
    free(frame);
}

static struct frame *frame_new(const struct message *message)
{
    INVARIANT(message->fd_count <= MESSAGE_MAX_FDS);
    AUTO_FREE char *json = message->json ? json_dumps(message->json, JSON_COMPACT) : NULL;
    json_decref(message->json);
    struct slice text = slice_of(json);
    bool fits = json && text.len <= JSON_MAX_BYTES && message->bytes.len <= MESSAGE_MAX_BYTES;
    struct frame *frame = fits ? calloc(1, sizeof *frame) : NULL;
    if (!frame)
        return NULL;
    frame->unsent.sensitive = true;
    buf_add_u32(&frame->unsent, (uint32_t)text.len);
    buf_add_u32(&frame->unsent, (uint32_t)message->bytes.len);
    buf_add_u32(&frame->unsent, (uint32_t)message->fd_count);
    buf_add(&frame->unsent, text);
    buf_add(&frame->unsent, message->bytes);
    bool whole = !frame->unsent.failed;
    for (size_t i = 0; whole && i < message->fd_count; i++) {
        frame->fds[frame->fd_count++] = fcntl(message->fds[i], F_DUPFD_CLOEXEC, 0);
        whole = frame->fds[i] >= 0;
    }
    if (whole)
        return frame;
    frame_free(frame);
    return NULL;
}

static enum progress frame_send(struct frame *frame, int fd)
{
    while (frame->unsent.len) {
        union rights rights = {0};
        struct iovec bytes = {(void *)buf_slice(&frame->unsent).at, frame->unsent.len};
        struct msghdr header = {.msg_iov = &bytes, .msg_iovlen = 1};
        size_t rights_len = sizeof(int) * frame->fd_count;
        if (rights_len) {
            struct cmsghdr *control = (struct cmsghdr *)rights.bytes;
            header.msg_control = rights.bytes;
            header.msg_controllen = CMSG_SPACE(rights_len);
            control->cmsg_level = SOL_SOCKET;
            control->cmsg_type = SCM_RIGHTS;
            control->cmsg_len = CMSG_LEN(rights_len);
            memcpy(CMSG_DATA(control), frame->fds, rights_len);
        }
        ssize_t n = sendmsg(fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (n < 0)
            return errno == EAGAIN || errno == EINTR ? PROGRESS_BLOCKED : PROGRESS_BROKEN;
        close_all(frame->fds, &frame->fd_count);
        buf_drop(&frame->unsent, (size_t)n);
    }
    return PROGRESS_DONE;
}

static bool take_rights(struct msghdr *header, struct message *message)
{
    bool kept_all = true;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof fd, sizeof fd);
            kept_all &= message->fd_count < MESSAGE_MAX_FDS;
            if (kept_all)
                message->fds[message->fd_count++] = fd;
            else
                close(fd);
        }
    }
    return kept_all;
}

static enum progress fill(int fd, size_t total, struct buf *storage, struct message *message)
{
    while (storage->len < total) {
        union rights rights;
        size_t step = LESSER(total - storage->len, READ_STEP_BYTES);
        struct iovec room = {buf_reserve(storage, step), step};
        struct msghdr header = {.msg_iov = &room,
                                .msg_iovlen = 1,
                                .msg_control = rights.bytes,
                                .msg_controllen = sizeof rights.bytes};
        ssize_t n = room.iov_base ? recvmsg(fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) : 0;
        if (n < 0 && (errno == EAGAIN || errno == EINTR))
            return PROGRESS_BLOCKED;
        if (n <= 0)
            return PROGRESS_BROKEN;
        buf_commit(storage, (size_t)n);
        if (!take_rights(&header, message))
            return PROGRESS_BROKEN;
    }
    return PROGRESS_DONE;
}

static enum progress frame_receive(int fd, struct buf *storage, struct message *message)
{
    enum progress progress = fill(fd, HEADER_BYTES, storage, message);
    if (progress != PROGRESS_DONE)
        return progress;
    struct slice rest = buf_slice(storage);
    uint32_t json_len, bytes_len, fd_count;
    if (!slice_take_u32(&rest, &json_len) || !slice_take_u32(&rest, &bytes_len) ||
        !slice_take_u32(&rest, &fd_count) || json_len > JSON_MAX_BYTES ||
        bytes_len > MESSAGE_MAX_BYTES)
        return PROGRESS_BROKEN;
    progress = fill(fd, (size_t)HEADER_BYTES + json_len + bytes_len, storage, message);
    if (progress != PROGRESS_DONE)
        return progress;
    rest = slice_after(buf_slice(storage), HEADER_BYTES);
    message->json = json_loadb(rest.at, json_len, JSON_REJECT_DUPLICATES, NULL);
    message->bytes = slice_after(rest, json_len);
    if (message->fd_count < fd_count)
        close_all(message->fds, &message->fd_count);
    return json_is_object(message->json) && message->fd_count <= fd_count ? PROGRESS_DONE
                                                                          : PROGRESS_BROKEN;
}

bool message_send(int fd, struct message message)
{
    struct frame *frame = frame_new(&message);
    if (!frame)
        return false;
    enum progress progress;
    while ((progress = frame_send(frame, fd)) == PROGRESS_BLOCKED)
        poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
    frame_free(frame);
    return progress == PROGRESS_DONE;
}

bool message_receive(int fd, int timeout_ms, struct buf *storage, struct message *message)
{
    int64_t deadline_ms = clock_ms() + timeout_ms;
    enum progress progress;
    *message = (struct message){0};
    buf_free(storage);
    storage->sensitive = true;
    while ((progress = frame_receive(fd, storage, message)) == PROGRESS_BLOCKED) {
        int left_ms = timeout_ms < 0 ? -1 : (int)(deadline_ms - clock_ms());
        if (timeout_ms >= 0 && left_ms <= 0)
            break;
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, left_ms);
    }
    if (progress != PROGRESS_DONE)
        message_release(message);
    return progress == PROGRESS_DONE;
}

static void drop_frames(struct channel *channel)
{
    for (struct link *link; (link = list_pop(&channel->frames));)
        frame_free(CONTAINER_OF(link, struct frame, link));
    channel->queued_bytes = 0;
}

static void disconnect(struct channel *channel)
{
    watch_want(&channel->watch, 0);
    close_descriptor(&channel->fd);
    drop_frames(channel);
}

static void report_break(void *owner)
{
    struct channel *channel = owner;
    channel->handler(channel->owner, NULL);
}

static void break_channel(struct channel *channel)
{
    disconnect(channel);
    task_schedule(channel->loop, &channel->task, report_break, channel);
}

static void send_frames(struct channel *channel)
{
    enum progress progress = PROGRESS_DONE;
    while (progress == PROGRESS_DONE && !list_empty(&channel->frames)) {
        struct frame *frame = CONTAINER_OF(list_first(&channel->frames), struct frame, link);
        channel->queued_bytes -= frame->unsent.len;
        progress = frame_send(frame, channel->fd);
        channel->queued_bytes += frame->unsent.len;
        if (progress == PROGRESS_DONE)
            frame_free(CONTAINER_OF(list_pop(&channel->frames), struct frame, link));
    }
    /* What the peer said before it left, such as why, is still read. The break comes after it. */
    if (progress == PROGRESS_BROKEN) {
        shutdown(channel->fd, SHUT_RDWR);
        drop_frames(channel);
    }
    if (!watch_want(&channel->watch, progress == PROGRESS_BLOCKED ? EV_READ | EV_WRITE : EV_READ))
        break_channel(channel);
}

static void socket_ready(void *owner, short ready)
{
    struct channel *channel = owner;
    if (ready & EV_WRITE)
        send_frames(channel);
    for (int i = 0; (ready & EV_READ) && channel->fd >= 0 && i < MESSAGES_PER_TURN; i++) {
        enum progress progress = frame_receive(channel->fd, &channel->storage, &channel->arriving);
        if (progress == PROGRESS_BLOCKED)
            break;
        if (progress == PROGRESS_BROKEN)
            break_channel(channel);
        else
            channel->handler(channel->owner, &channel->arriving);
        message_release(&channel->arriving);
        buf_free(&channel->storage);
    }
}

struct channel *channel_open(struct loop *loop, int fd, channel_handler *handler, void *owner)
{
    struct channel *channel = malloc(sizeof *channel);
    if (!channel) {
        close(fd);
        return NULL;
    }
    *channel = (struct channel){
        .loop = loop, .fd = fd, .handler = handler, .owner = owner, .storage.sensitive = true};
    watch_init(&channel->watch, loop, fd, socket_ready, channel);
    send_frames(channel);
    return channel;
}

static void destroy(void *owner)
{
    struct channel *channel = owner;
    message_release(&channel->arriving);
    buf_free(&channel->storage);
    free(channel);
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    disconnect(channel);
    task_schedule(channel->loop, &channel->task, destroy, channel);
}

void channel_send(struct channel *channel, struct message message)
{
    if (channel->fd < 0) {
        json_decref(message.json);
        return;
    }
    struct frame *frame = frame_new(&message);
    if (frame) {
        list_append(&channel->frames, &frame->link);
        channel->queued_bytes += frame->unsent.len;
    }
    if (!frame || channel->queued_bytes > QUEUE_MAX_BYTES)
        break_channel(channel);
    else
        send_frames(channel);
}

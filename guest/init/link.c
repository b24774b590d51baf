#include "guest/init/link.h"

#include <errno.h>
#include <malloc.h>
#include <unistd.h>

void link_read(struct host_link *link)
{
    size_t room = GUEST_HEADER_BYTES + GUEST_MAX_DATA_BYTES;
    ssize_t got = read(link->read_fd, must_have(buf_reserve(&link->in, room)), room);
    if (got > 0)
        buf_commit(&link->in, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        _exit(GUEST_STATUS_FAILED);
}

void link_flush(struct host_link *link)
{
    must_have(link->out.failed ? NULL : link);
    if (!link->out.len)
        return;
    ssize_t put = write(link->write_fd, buf_slice(&link->out).at, link->out.len);
    if (put > 0)
        buf_drop(&link->out, (size_t)put);
    else if (errno != EAGAIN && errno != EINTR)
        _exit(GUEST_STATUS_FAILED);
}

bool link_is_full(const struct host_link *link)
{
    return link->out.len >= GUEST_WINDOW_BYTES;
}

void link_release_memory(struct host_link *link)
{
    if (!link->in.len)
        buf_free(&link->in);
    if (!link->out.len)
        buf_free(&link->out);
    buf_free(&link->scratch);
    malloc_trim(0);
}

void link_end(struct host_link *link, uint32_t stream, struct guest_result result)
{
    result.timed_out = link->timed_out;
    guest_result_add(&link->out, stream, &result);
}

void link_fail(struct host_link *link, uint32_t stream, int error, const char *why)
{
    link_end(link, stream, (struct guest_result){(uint64_t)error, why, GUEST_STATUS_FAILED});
}

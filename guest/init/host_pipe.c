#include "guest/init/host_pipe.h"

#include <errno.h>
#include <malloc.h>
#include <unistd.h>

void host_pipe_read(struct host_pipe *host)
{
    size_t room = GUEST_HEADER_BYTES + GUEST_MAX_DATA_BYTES;
    ssize_t got = read(host->read_fd, must_have(buf_reserve(&host->in, room)), room);
    if (got > 0)
        buf_commit(&host->in, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        _exit(GUEST_STATUS_FAILED);
}

void host_pipe_flush(struct host_pipe *host)
{
    must_have(host->out.failed ? NULL : host);
    if (!host->out.len)
        return;
    ssize_t put = write(host->write_fd, buf_slice(&host->out).at, host->out.len);
    if (put > 0)
        buf_drop(&host->out, (size_t)put);
    else if (errno != EAGAIN && errno != EINTR)
        _exit(GUEST_STATUS_FAILED);
}

bool host_pipe_is_full(const struct host_pipe *host)
{
    return host->out.len >= GUEST_WINDOW_BYTES;
}

void host_pipe_release_memory(struct host_pipe *host)
{
    if (!host->in.len)
        buf_free(&host->in);
    if (!host->out.len)
        buf_free(&host->out);
    buf_free(&host->scratch);
    malloc_trim(0);
}

void host_pipe_end(struct host_pipe *host, uint32_t stream, struct guest_result result)
{
    result.timed_out = host->timed_out;
    guest_result_add(&host->out, stream, &result);
}

void host_pipe_fail(struct host_pipe *host, uint32_t stream, int error, const char *why)
{
    host_pipe_end(host, stream, (struct guest_result){(uint64_t)error, why, GUEST_STATUS_FAILED});
}

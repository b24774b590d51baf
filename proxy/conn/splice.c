#include "proxy/conn/splice.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PIPE_BYTES = 256 * KIB };

static void move_pipe(int to[2], int from[2])
{
    memcpy(to, from, 2 * sizeof(int));
    from[0] = from[1] = -1;
}

static bool take_pipe(struct splice *s, struct splice_half *half)
{
    move_pipe(half->pipe, s->spare_pipe);
    if (half->pipe[0] >= 0)
        return true;
    if (pipe2(half->pipe, O_NONBLOCK | O_CLOEXEC) != 0)
        return false;
    fcntl(half->pipe[0], F_SETPIPE_SZ, PIPE_BYTES); /* The default size works too. */
    return true;
}

/* Only an empty pipe is kept, or one sandbox's bytes would reach the next. */
static void return_pipe(struct splice *s, struct splice_half *half)
{
    if (!half->pending && s->spare_pipe[0] < 0)
        move_pipe(s->spare_pipe, half->pipe);
    close_descriptor(&half->pipe[0]);
    close_descriptor(&half->pipe[1]);
    half->pending = 0;
}

static void push(struct splice *s, int from)
{
    struct splice_half *half = &s->sides[from].outflow;
    ssize_t n = splice(half->pipe[0], NULL, s->fds[!from], NULL, half->pending, SPLICE_F_NONBLOCK);
    if (n > 0)
        half->pending -= (size_t)n;
    else if (errno != EAGAIN && errno != EINTR)
        s->broken = half->ended = true; /* What that side said before it left is still read. */
    if (!half->pending || half->ended)
        return_pipe(s, half);
}

/* False if the owner stopped the splice. */
static bool pull(struct splice *s, int from)
{
    struct splice_half *half = &s->sides[from].outflow;
    ssize_t n = take_pipe(s, half)
                    ? splice(s->fds[from], NULL, half->pipe[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK)
                    : -1;
    if (n > 0) {
        half->pending = (size_t)n;
        if (!s->handler->moved(s->owner, from, (size_t)n))
            return false;
        push(s, from);
        return true;
    }
    if (n == 0 && !s->broken) {
        half->ended = true;
        shutdown(s->fds[!from], SHUT_WR);
    } else if (n == 0 || (errno != EAGAIN && errno != EINTR)) {
        s->broken = half->ended = s->sides[!from].outflow.ended = true;
    }
    return_pipe(s, half);
    return true;
}

static bool update_interest(struct splice *s)
{
    bool watched = true;
    for (int i = 0; i < 2; i++) {
        const struct splice_half *out = &s->sides[i].outflow, *in = &s->sides[!i].outflow;
        int wanted = (out->ended || out->pending ? 0 : EV_READ) | (in->pending ? EV_WRITE : 0);
        watched &= watch_want(&s->sides[i].watch, (short)wanted);
    }
    return watched;
}

static void side_ready(void *owner, short ready)
{
    struct splice_side *side = owner;
    struct splice *s = side->splice;
    int i = side == &s->sides[1];
    if ((ready & EV_WRITE) && s->sides[!i].outflow.pending)
        push(s, !i);
    if ((ready & EV_READ) && !side->outflow.ended && !side->outflow.pending && !pull(s, i))
        return;
    if (s->sides[0].outflow.ended && s->sides[1].outflow.ended)
        s->handler->ended(s->owner, !s->broken);
    else if (!update_interest(s))
        s->handler->ended(s->owner, false);
}

bool splice_start(struct splice *splice, struct loop *loop, const int fds[2], int spare_pipe[2],
                  const struct splice_handler *handler, void *owner)
{
    *splice = (struct splice){
        .fds = {fds[0], fds[1]}, .spare_pipe = spare_pipe, .handler = handler, .owner = owner};
    for (int i = 0; i < 2; i++) {
        splice->sides[i] = (struct splice_side){.splice = splice, .outflow.pipe = {-1, -1}};
        watch_init(&splice->sides[i].watch, loop, fds[i], side_ready, &splice->sides[i]);
    }
    return update_interest(splice);
}

void splice_stop(struct splice *splice)
{
    for (int i = 0; i < 2; i++) {
        watch_want(&splice->sides[i].watch, 0);
        return_pipe(splice, &splice->sides[i].outflow);
    }
}

#include "base/acceptor.h"

#include <errno.h>
#include <limits.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

int acceptor_first_reserved(void)
{
    struct rlimit files;
    int limit = getrlimit(RLIMIT_NOFILE, &files) ? INT_MAX : (int)LESSER(files.rlim_cur, INT_MAX);
    return limit - limit / 8;
}

static void pause_accepting(struct acceptor *acceptor)
{
    watch_want(&acceptor->watch, 0);
    timer_start(&acceptor->pause, ACCEPT_PAUSE_MS);
}

static void resume(void *owner)
{
    struct acceptor *acceptor = owner;
    if (!watch_want(&acceptor->watch, EV_READ))
        pause_accepting(acceptor);
}

static void accept_some(struct acceptor *acceptor, size_t most)
{
    for (size_t i = 0; i < most; i++) {
        struct sockaddr_storage from;
        socklen_t length = sizeof from;
        int fd =
            accept4(acceptor->fd, (struct sockaddr *)&from, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno == EAGAIN)
            return;
        if (fd < 0 && (errno == ECONNABORTED || errno == EINTR))
            continue;
        struct endpoint peer;
        if (fd < 0 || !endpoint_from_sockaddr((struct sockaddr *)&from, &peer))
            peer = (struct endpoint){0};
        acceptor->callback(acceptor->owner, fd, &peer);
        if (fd < 0) {
            /* The socket stays readable, so watching it would spin. */
            pause_accepting(acceptor);
            return;
        }
    }
}

static void on_readable(void *owner, UNUSED short ready)
{
    accept_some(owner, ACCEPT_BATCH);
}

void acceptor_open(struct acceptor *acceptor, struct loop *loop, int fd, accept_callback *callback,
                   void *owner)
{
    *acceptor = (struct acceptor){.fd = fd, .callback = callback, .owner = owner};
    /* A detached sandbox keeps its listeners, on which an earlier gateway's acceptor_finish may
     * have left its filter. */
    setsockopt(fd, SOL_SOCKET, SO_DETACH_FILTER, &(int){0}, sizeof(int));
    watch_init(&acceptor->watch, loop, fd, on_readable, acceptor);
    timer_init(&acceptor->pause, loop, resume, acceptor);
    resume(acceptor);
}

/* Closing a listener resets whatever is in its backlog, and a load balancer cannot tell that from a
 * request that failed. So no handshake may begin between the last accept and the close. A SYN that
 * is dropped here is sent again, and refused. */
static void ignore_new_handshakes(int fd)
{
    enum { FLAGS_OFFSET = 13 };
    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, FLAGS_OFFSET),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog filter = {COUNT_OF(program), program};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

void acceptor_finish(struct acceptor *acceptor)
{
    if (!acceptor->callback)
        return;
    ignore_new_handshakes(acceptor->fd);
    accept_some(acceptor, UINT16_MAX);
    acceptor_close(acceptor);
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor->callback)
        return;
    watch_want(&acceptor->watch, 0);
    timer_stop(&acceptor->pause);
    close_descriptor(&acceptor->fd);
    acceptor->callback = NULL;
}

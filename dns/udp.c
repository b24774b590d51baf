/* Datagrams are read and answered in batches, whose memory is on the stack: a sandbox that asks
 * nothing costs nothing. */
#include "dns/udp.h"

#include "base/net.h"

#include <errno.h>
#include <netinet/in.h>

enum { BATCH = 32, BATCHES_A_TURN = 4 };

struct dns_udp {
    struct dns_carrier carrier;
    struct dns_answerer *answerer;
    struct watch watch;
    int fd;
};

/* Who asked and, on a socket that is bound to every address, at which of them. */
struct route {
    struct sockaddr_in6 peer; /* Or a sockaddr_in. */
    socklen_t peer_len;
    size_t control_len;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

struct batch {
    struct mmsghdr headers[BATCH];
    struct iovec vectors[BATCH];
    struct route routes[BATCH];
    struct dns_message replies[BATCH];
    char queries[BATCH][DNS_DATAGRAM_BYTES];
};

static struct msghdr header_for(struct route *route, struct iovec *vector)
{
    return (struct msghdr){.msg_name = &route->peer,
                           .msg_namelen = route->peer_len,
                           .msg_iov = vector,
                           .msg_iovlen = 1,
                           .msg_control = route->control_len ? route->control : NULL,
                           .msg_controllen = route->control_len};
}

/* Turns "arrived at" into "send from". The interface is left to the routing table. */
static void turn_route_round(struct route *route, struct msghdr *received)
{
    route->peer_len = received->msg_namelen;
    route->control_len = 0;
    struct cmsghdr *note = CMSG_FIRSTHDR(received);
    if (note && note->cmsg_level == IPPROTO_IP && note->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo *info = (struct in_pktinfo *)CMSG_DATA(note);
        *info = (struct in_pktinfo){.ipi_spec_dst = info->ipi_addr};
        route->control_len = CMSG_SPACE(sizeof *info);
    } else if (note && note->cmsg_level == IPPROTO_IPV6 && note->cmsg_type == IPV6_PKTINFO) {
        struct in6_pktinfo *info = (struct in6_pktinfo *)CMSG_DATA(note);
        info->ipi6_ifindex = 0;
        route->control_len = CMSG_SPACE(sizeof *info);
    }
}

static unsigned receive_batch(int fd, struct batch *batch)
{
    for (size_t i = 0; i < BATCH; i++) {
        struct route *route = &batch->routes[i];
        route->peer_len = sizeof route->peer;
        route->control_len = sizeof route->control;
        batch->vectors[i] = (struct iovec){batch->queries[i], sizeof batch->queries[i]};
        batch->headers[i].msg_hdr = header_for(route, &batch->vectors[i]);
    }
    int count = recvmmsg(fd, batch->headers, BATCH, MSG_DONTWAIT, NULL);
    return GREATER(count, 0);
}

/* The replies' headers take the places of the queries'. Returns how many there are. */
static unsigned answer_batch(struct dns_udp *udp, struct batch *batch, unsigned count)
{
    unsigned replies = 0;
    for (unsigned i = 0; i < count; i++) {
        struct route *route = &batch->routes[i];
        turn_route_round(route, &batch->headers[i].msg_hdr);
        struct dns_asker asker = {.carrier = &udp->carrier,
                                  .route = {(const char *)route, sizeof *route}};
        struct slice query = {batch->queries[i], batch->headers[i].msg_len};
        struct dns_message *reply = &batch->replies[replies];
        if (!endpoint_from_sockaddr((struct sockaddr *)&route->peer, &asker.peer) ||
            !dns_answer(udp->answerer, &asker, query, reply))
            continue;
        batch->vectors[replies] = (struct iovec){reply->bytes, reply->len};
        batch->headers[replies].msg_hdr = header_for(route, &batch->vectors[replies]);
        replies++;
    }
    return replies;
}

/* What cannot be sent is dropped, and its client asks again. */
static void send_batch(int fd, struct mmsghdr *headers, unsigned count)
{
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(fd, &headers[done], count - done, MSG_DONTWAIT);
        if (sent < 0 && errno == EAGAIN)
            return;
        done += GREATER(sent, 1);
    }
}

static void on_readable(void *owner, UNUSED short ready)
{
    struct dns_udp *udp = owner;
    struct batch batch;
    unsigned count = BATCH;
    for (int i = 0; i < BATCHES_A_TURN && count == BATCH; i++) {
        count = receive_batch(udp->fd, &batch);
        send_batch(udp->fd, batch.headers, answer_batch(udp, &batch, count));
    }
}

static void send_late(struct dns_carrier *carrier, const void *saved_route, struct slice reply)
{
    struct dns_udp *udp = CONTAINER_OF(carrier, struct dns_udp, carrier);
    struct route route = *(const struct route *)saved_route;
    struct iovec vector = {(void *)reply.at, reply.len};
    send_batch(udp->fd, &(struct mmsghdr){.msg_hdr = header_for(&route, &vector)}, 1);
}

/* A client ignores a reply that comes from another address than the one it asked. */
static bool learn_destinations(int fd)
{
    struct endpoint local;
    if (!net_local_endpoint(fd, &local))
        return false;
    if (!address_is_unspecified(&local.address))
        return true;
    int on = 1;
    if (address_is_v4(&local.address))
        return setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on) == 0;
    /* Without this, IPv6 will not send from an address that is local by a route alone. */
    setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof on);
    return setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on) == 0;
}

struct dns_udp *dns_udp_open(struct loop *loop, int fd, struct dns_answerer *answerer)
{
    struct dns_udp *udp = learn_destinations(fd) ? calloc(1, sizeof *udp) : NULL;
    if (!udp)
        return NULL;
    udp->carrier.send_late = send_late;
    udp->answerer = answerer;
    udp->fd = fd;
    watch_init(&udp->watch, loop, fd, on_readable, udp);
    if (watch_want(&udp->watch, EV_READ))
        return udp;
    free(udp);
    return NULL;
}

void dns_udp_close(struct dns_udp *udp)
{
    if (!udp)
        return;
    dns_carrier_cancel(&udp->carrier);
    watch_want(&udp->watch, 0);
    free(udp);
}

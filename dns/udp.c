/* Datagrams are read and answered in batches, whose memory is on the stack: a sandbox that asks
 * nothing costs nothing.
 *
 * Most of a query's cost is the reply's trip through the kernel. So consecutive replies of one
 * size for one client are sent as one group, which the kernel splits (GSO, with UDP_SEGMENT). */
#include "dns/udp.h"

#include "base/net.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>

enum { BATCH = 32, BATCHES_A_TURN = 4 };

struct dns_udp {
    struct dns_transport transport;
    struct dns_answerer *answerer;
    struct watch watch;
    int fd;
    bool uses_gso;
};

/* Who asked and, on a socket that is bound to every address, at which of them. */
struct route {
    struct sockaddr_in6 peer; /* Or a sockaddr_in. */
    socklen_t peer_len;
    size_t control_len;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                          CMSG_SPACE(sizeof(uint16_t))];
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
static void make_reply_route(struct route *route, struct msghdr *received)
{
    route->peer_len = received->msg_namelen;
    route->control_len = 0;
    struct cmsghdr *cmsg = CMSG_FIRSTHDR(received);
    if (cmsg && cmsg->cmsg_level == IPPROTO_IP && cmsg->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo *info = (struct in_pktinfo *)CMSG_DATA(cmsg);
        *info = (struct in_pktinfo){.ipi_spec_dst = info->ipi_addr};
        route->control_len = CMSG_SPACE(sizeof *info);
    } else if (cmsg && cmsg->cmsg_level == IPPROTO_IPV6 && cmsg->cmsg_type == IPV6_PKTINFO) {
        struct in6_pktinfo *info = (struct in6_pktinfo *)CMSG_DATA(cmsg);
        info->ipi6_ifindex = 0;
        route->control_len = CMSG_SPACE(sizeof *info);
    }
}

static unsigned receive_batch(int fd, struct batch *batch)
{
    for (size_t i = 0; i < BATCH; i++) {
        struct route *route = &batch->routes[i];
        route->peer_len = sizeof route->peer;
        route->control_len = CMSG_SPACE(sizeof(struct in6_pktinfo));
        batch->vectors[i] = (struct iovec){batch->queries[i], sizeof batch->queries[i]};
        batch->headers[i].msg_hdr = header_for(route, &batch->vectors[i]);
    }
    int count = recvmmsg(fd, batch->headers, BATCH, MSG_DONTWAIT, NULL);
    return GREATER(count, 0);
}

/* A group's replies are all of one size, but for a last one that may be shorter. */
static bool may_join(const struct msghdr *group, const struct route *route, size_t len)
{
    const struct route *first = CONTAINER_OF(group->msg_name, const struct route, peer);
    size_t size = group->msg_iov[0].iov_len;
    return len <= size && group->msg_iov[group->msg_iovlen - 1].iov_len == size &&
           first->peer_len == route->peer_len && first->control_len == route->control_len &&
           memcmp(&first->peer, &route->peer, route->peer_len) == 0 &&
           (!route->control_len || memcmp(first->control, route->control,
                                          ((const struct cmsghdr *)route->control)->cmsg_len) == 0);
}

/* The group's next vector has been filled in. */
static void add_segment(struct msghdr *group)
{
    if (group->msg_iovlen++ > 1)
        return;
    struct route *route = CONTAINER_OF(group->msg_name, struct route, peer);
    uint16_t size = (uint16_t)group->msg_iov[0].iov_len;
    struct cmsghdr *cmsg = (struct cmsghdr *)&route->control[route->control_len];
    memset(cmsg, 0, CMSG_SPACE(sizeof size));
    *cmsg =
        (struct cmsghdr){CMSG_LEN(sizeof size), .cmsg_level = SOL_UDP, .cmsg_type = UDP_SEGMENT};
    memcpy(CMSG_DATA(cmsg), &size, sizeof size);
    group->msg_control = route->control;
    group->msg_controllen = route->control_len + CMSG_SPACE(sizeof size);
}

/* The headers of what is to be sent take the places of the queries'. Returns how many there are. */
static unsigned answer_batch(struct dns_udp *udp, struct batch *batch, unsigned count)
{
    unsigned replies = 0, groups = 0;
    for (unsigned i = 0; i < count; i++) {
        struct route *route = &batch->routes[i];
        make_reply_route(route, &batch->headers[i].msg_hdr);
        struct dns_sender sender = {.transport = &udp->transport,
                                    .route = {(const char *)route, sizeof *route}};
        struct slice query = {batch->queries[i], batch->headers[i].msg_len};
        struct dns_message *reply = &batch->replies[replies];
        if (!endpoint_from_sockaddr((struct sockaddr *)&route->peer, &sender.peer) ||
            !dns_answer(udp->answerer, &sender, query, reply))
            continue;

        struct iovec *vector = &batch->vectors[replies++];
        *vector = (struct iovec){reply->bytes, reply->len};
        struct msghdr *last = groups ? &batch->headers[groups - 1].msg_hdr : NULL;
        if (last && udp->uses_gso && may_join(last, route, reply->len))
            add_segment(last);
        else
            batch->headers[groups++].msg_hdr = header_for(route, vector);
    }
    return groups;
}

static void send_one(int fd, struct route *route, struct iovec *vector)
{
    sendmmsg(fd, &(struct mmsghdr){.msg_hdr = header_for(route, vector)}, 1, MSG_DONTWAIT);
}

/* GSO fails on some paths, such as a device that computes no checksums. */
static void send_singly(struct dns_udp *udp, const struct msghdr *group)
{
    udp->uses_gso = false;
    for (size_t i = 0; i < group->msg_iovlen; i++)
        send_one(udp->fd, CONTAINER_OF(group->msg_name, struct route, peer), &group->msg_iov[i]);
}

/* What cannot be sent is dropped, and its client asks again. */
static void send_batch(struct dns_udp *udp, struct mmsghdr *headers, unsigned count)
{
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(udp->fd, &headers[done], count - done, MSG_DONTWAIT);
        if (sent < 0 && errno == EAGAIN)
            return;
        if (sent < 0 && headers[done].msg_hdr.msg_iovlen > 1)
            send_singly(udp, &headers[done].msg_hdr);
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
        send_batch(udp, batch.headers, answer_batch(udp, &batch, count));
    }
}

static void send_late(struct dns_transport *transport, const void *saved_route, struct slice reply)
{
    struct dns_udp *udp = CONTAINER_OF(transport, struct dns_udp, transport);
    struct route route = *(const struct route *)saved_route;
    send_one(udp->fd, &route, &(struct iovec){(void *)reply.at, reply.len});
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
    udp->transport.send_late = send_late;
    udp->transport.is_udp = true;
    udp->answerer = answerer;
    udp->fd = fd;
    /* A kernel that does not know the option would send a group as one datagram. */
    udp->uses_gso = getsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){0}, &(socklen_t){sizeof(int)}) == 0;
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
    dns_transport_cancel(&udp->transport);
    watch_want(&udp->watch, 0);
    free(udp);
}

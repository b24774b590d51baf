#include "sandbox/net/network.h"

#include "sandbox/net/netlink.h"
#include "sandbox/net/packets.h"
#include "sandbox/net/rules.h"
#include "sandbox/sysfile.h"
#include "sandbox/user.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

enum { LOOPBACK_INDEX = 1, REQUEST_BYTES = 256 };

static const struct {
    const char *kind;
    int type;
    uint16_t port;
} socket_kinds[] = {
    {"capture", SOCK_STREAM, NETWORK_CAPTURE_PORT},
    {"dns_udp", SOCK_DGRAM, NETWORK_DNS_PORT},
    {"dns_tcp", SOCK_STREAM, NETWORK_DNS_PORT},
};

struct request {
    _Alignas(struct nlmsghdr) char bytes[REQUEST_BYTES];
};

const char *network_socket_kind(size_t index)
{
    return socket_kinds[index % COUNT_OF(socket_kinds)].kind;
}

size_t network_address_bytes(const char *text, uint8_t bytes[16])
{
    bool v6 = strchr(text, ':') != NULL;
    INVARIANT(inet_pton(v6 ? AF_INET6 : AF_INET, text, bytes) == 1);
    return v6 ? 16 : 4;
}

static struct nlmsghdr *begin_request(struct request *request, uint16_t type, uint16_t flags)
{
    *request = (struct request){0};
    struct nlmsghdr *header = mnl_nlmsg_put_header(request->bytes);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    return header;
}

static bool raise_loopback(int route)
{
    struct request request;
    struct nlmsghdr *header = begin_request(&request, RTM_NEWLINK, 0);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof *link);
    *link =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    return netlink_send(route, header, header->nlmsg_len);
}

/* Resolvers ask only for the families in which a host has an address beyond loopback. */
static bool add_address(int route, uint8_t family, const char *self)
{
    uint8_t bytes[16];
    size_t len = network_address_bytes(self, bytes);
    struct request request;
    struct nlmsghdr *header = begin_request(&request, RTM_NEWADDR, NLM_F_CREATE);
    struct ifaddrmsg *address = mnl_nlmsg_put_extra_header(header, sizeof *address);
    *address = (struct ifaddrmsg){.ifa_family = family,
                                  .ifa_prefixlen = (uint8_t)(len * 8),
                                  .ifa_flags = IFA_F_NODAD,
                                  .ifa_index = LOOPBACK_INDEX};
    mnl_attr_put(header, IFA_LOCAL, len, bytes);
    return netlink_send(route, header, header->nlmsg_len);
}

static bool make_all_local(int route, uint8_t family, const char *self)
{
    uint8_t bytes[16];
    size_t len = network_address_bytes(self, bytes);
    struct request request;
    struct nlmsghdr *header = begin_request(&request, RTM_NEWROUTE, NLM_F_CREATE);
    struct rtmsg *entry = mnl_nlmsg_put_extra_header(header, sizeof *entry);
    *entry = (struct rtmsg){.rtm_family = family,
                            .rtm_table = RT_TABLE_LOCAL,
                            .rtm_protocol = RTPROT_STATIC,
                            .rtm_scope = RT_SCOPE_HOST,
                            .rtm_type = RTN_LOCAL};
    mnl_attr_put_u32(header, RTA_OIF, LOOPBACK_INDEX);
    if (family == AF_INET) /* IPv6 picks the one global address by itself. */
        mnl_attr_put(header, RTA_PREFSRC, len, bytes);
    return netlink_send(route, header, header->nlmsg_len);
}

static bool open_sockets(struct network *network, const char *gateway)
{
    struct endpoint at;
    INVARIANT(address_parse(slice_of(gateway), &at.address));
    for (size_t i = 0; i < COUNT_OF(socket_kinds); i++) {
        struct sockaddr_storage name;
        at.port = socket_kinds[i].port;
        socklen_t len = endpoint_to_sockaddr(&at, &name);
        int fd = socket(name.ss_family, socket_kinds[i].type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd < 0)
            return false;
        network->sockets[network->socket_count++] = fd;
        /* No SO_REUSEADDR, so that nothing in the sandbox can bind beside these. */
        if (setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) != 0 ||
            bind(fd, (struct sockaddr *)&name, len) != 0 ||
            (socket_kinds[i].type == SOCK_STREAM && listen(fd, SOMAXCONN) != 0))
            return false;
    }
    return true;
}

static bool build_interface(struct network *network, struct problem *problem)
{
    AUTO_CLOSE int route = netlink_open(NETLINK_ROUTE);
    if (route < 0 || !raise_loopback(route) || !add_address(route, AF_INET, NETWORK_SELF_V4) ||
        !make_all_local(route, AF_INET, NETWORK_SELF_V4) ||
        !open_sockets(network, NETWORK_GATEWAY_V4)) {
        problem_errno(problem, "cannot set up the sandbox's network");
        return user_explain_restriction(problem);
    }
    bool ok = add_address(route, AF_INET6, NETWORK_SELF_V6);
    if (!ok && (errno == EOPNOTSUPP || errno == EAFNOSUPPORT || errno == EACCES))
        return true; /* IPv6 is off, for the sandbox too. */
    if (!ok || !make_all_local(route, AF_INET6, NETWORK_SELF_V6) ||
        !open_sockets(network, NETWORK_GATEWAY_V6))
        return problem_errno(problem, "cannot set up IPv6 in the sandbox");
    return true;
}

bool network_build(struct network *network, struct problem *problem)
{
    *network = (struct network){.netfilter = -1, .queue = -1};
    if (!build_interface(network, problem))
        return false;
    /* Conveniences, which a read-only /proc/sys may deny: low ports and ping without privilege. */
    sysfile_write(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    sysfile_write(AT_FDCWD, "/proc/sys/net/ipv4/ping_group_range", "%d %d", SANDBOX_GID,
                  SANDBOX_GID);

    network->netfilter = netlink_open(NETLINK_NETFILTER);
    network->queue = packets_open();
    /* A failed attempt costs a grace period, so the kind that most kernels have comes first. */
    static const enum queue_kind attempts[] = {QUEUE_XTABLES, QUEUE_NFT, QUEUE_NONE};
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        network->queue_kind = attempts[i];
        if (attempts[i] == QUEUE_NONE)
            close_descriptor(&network->queue);
        else if (network->queue < 0)
            continue;
        if (rules_install(network->netfilter, attempts[i]))
            return true;
    }
    return problem_errno(problem, "cannot capture the sandbox's traffic, which needs the kernel "
                                  "modules nf_tables, nft_chain_nat, nft_nat, nft_ct, nft_objref "
                                  "and nft_reject_inet (load them with modprobe)");
}

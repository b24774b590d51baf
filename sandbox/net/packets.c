#include "sandbox/net/packets.h"

#include "sandbox/net/netlink.h"
#include "sandbox/net/rules.h"

#include <netinet/in.h>

#include <libnetfilter_queue/libnetfilter_queue.h>
#include <linux/netfilter.h>

enum { COPIED_BYTES = 128, QUEUE_LENGTH = 128, IPV4_HEAD_BYTES = 20, IPV6_HEAD_BYTES = 40 };

int packets_open(void)
{
    struct netlink_buffer buffer = {0};
    struct nlmsghdr *header = nfq_nlmsg_put(buffer.bytes, NFQNL_MSG_CONFIG, RULES_QUEUE_NUMBER);
    nfq_nlmsg_cfg_put_cmd(header, AF_UNSPEC, NFQNL_CFG_CMD_BIND);
    nfq_nlmsg_cfg_put_params(header, NFQNL_COPY_PACKET, COPIED_BYTES);
    nfq_nlmsg_cfg_put_qmaxlen(header, QUEUE_LENGTH);
    /* What does not fit goes on to be rejected, where it would otherwise vanish. */
    mnl_attr_put_u32(header, NFQA_CFG_FLAGS, htonl(NFQA_CFG_F_FAIL_OPEN));
    mnl_attr_put_u32(header, NFQA_CFG_MASK, htonl(NFQA_CFG_F_FAIL_OPEN));

    int queue = netlink_open(NETLINK_NETFILTER);
    if (queue >= 0 && !netlink_tell(queue, header, header->nlmsg_len))
        close_descriptor(&queue);
    return queue;
}

static void name_protocol(uint8_t protocol, struct packet_summary *summary)
{
    const char *name = protocol == IPPROTO_UDP      ? "udp"
                       : protocol == IPPROTO_TCP    ? "tcp"
                       : protocol == IPPROTO_ICMP   ? "icmp"
                       : protocol == IPPROTO_ICMPV6 ? "icmpv6"
                                                    : NULL;
    if (name)
        snprintf(summary->protocol, sizeof summary->protocol, "%s", name);
    else
        snprintf(summary->protocol, sizeof summary->protocol, "%u", protocol);
}

bool packet_summarise(struct slice packet, struct packet_summary *summary)
{
    struct endpoint to = {0};
    struct slice head, rest = packet;
    uint8_t first, protocol;
    if (!slice_take_u8(&rest, &first))
        return false;
    size_t v4_head_bytes = (size_t)(first & 0xf) * 4;
    if (first >> 4 == 4 && v4_head_bytes >= IPV4_HEAD_BYTES &&
        slice_take(&packet, v4_head_bytes, &head)) {
        protocol = (uint8_t)head.at[9];
        to.address = address_from_v4(0);
        memcpy(to.address.bytes + 12, slice_after(head, 16).at, 4);
    } else if (first >> 4 == 6 && slice_take(&packet, IPV6_HEAD_BYTES, &head)) {
        protocol = (uint8_t)head.at[6];
        memcpy(to.address.bytes, slice_after(head, 24).at, 16);
    } else {
        return false;
    }
    name_protocol(protocol, summary);
    struct slice destination_port = slice_after(packet, 2);
    if ((protocol == IPPROTO_UDP || protocol == IPPROTO_TCP) &&
        slice_take_u16(&destination_port, &to.port))
        endpoint_format(&to, summary->destination);
    else
        address_format(&to.address, summary->destination);
    return true;
}

static void record(struct slice packet, struct audit_log *log, const char *sandbox)
{
    struct packet_summary summary = {0};
    if (!packet_summarise(packet, &summary) ||
        !audit_begin_folding(log, "packet", sandbox, VERDICT_DENY,
                             (struct slice){(const char *)&summary, sizeof summary}))
        return;
    audit_verdict(log, VERDICT_DENY);
    audit_string(log, "protocol", summary.protocol);
    audit_string(log, "destination", summary.destination);
    audit_string(log, "reason", "only TCP and DNS lead to the gateway");
    audit_end(log);
}

void packets_serve(int queue, struct audit_log *log, const char *sandbox)
{
    struct netlink_buffer buffer = {0};
    for (int turn = 0; turn < QUEUE_LENGTH; turn++) {
        struct nlmsghdr *header = (struct nlmsghdr *)buffer.bytes;
        struct nlattr *attributes[NFQA_MAX + 1] = {0};
        ssize_t got = recv(queue, buffer.bytes, sizeof buffer.bytes, 0);
        if (got < 0)
            return;
        if (!mnl_nlmsg_ok(header, (int)got) || header->nlmsg_type == NLMSG_ERROR ||
            nfq_nlmsg_parse(header, attributes) < 0 || !attributes[NFQA_PACKET_HDR])
            continue;
        const struct nlattr *payload = attributes[NFQA_PAYLOAD];
        if (payload)
            record((struct slice){mnl_attr_get_payload(payload), mnl_attr_get_payload_len(payload)},
                   log, sandbox);
        const struct nfqnl_msg_packet_hdr *packet =
            mnl_attr_get_payload(attributes[NFQA_PACKET_HDR]);
        uint32_t id = ntohl(packet->packet_id);
        header = nfq_nlmsg_put(buffer.bytes, NFQNL_MSG_VERDICT, RULES_QUEUE_NUMBER);
        nfq_nlmsg_verdict_put(header, (int)id, NF_ACCEPT);
        send(queue, header, header->nlmsg_len, 0);
    }
}

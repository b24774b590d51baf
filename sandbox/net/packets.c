#include "sandbox/net/packets.h"

#include "proxy/conn/handshake_wire.h"
#include "sandbox/net/netlink.h"
#include "sandbox/net/rules.h"

#include <errno.h>
#include <netinet/in.h>

#include <libnetfilter_queue/libnetfilter_queue.h>
#include <linux/netfilter.h>

enum {
    COPIED_BYTES = 128,
    QUEUE_LENGTH = 1024,
    PACKETS_A_TURN = 128,
    VERDICT_BYTES = 128,
    IPV4_HEAD_BYTES = 20,
    IPV6_HEAD_BYTES = 40
};

int packets_open(void)
{
    struct netlink_buffer buffer = {0};
    struct nlmsghdr *header = nfq_nlmsg_put(buffer.bytes, NFQNL_MSG_CONFIG, RULES_QUEUE_NUMBER);
    nfq_nlmsg_cfg_put_cmd(header, AF_UNSPEC, NFQNL_CFG_CMD_BIND);
    nfq_nlmsg_cfg_put_params(header, NFQNL_COPY_PACKET, COPIED_BYTES);
    nfq_nlmsg_cfg_put_qmaxlen(header, QUEUE_LENGTH);
    /* What does not fit goes on unrecorded or unheld, where it would otherwise vanish. */
    mnl_attr_put_u32(header, NFQA_CFG_FLAGS, htonl(NFQA_CFG_F_FAIL_OPEN));
    mnl_attr_put_u32(header, NFQA_CFG_MASK, htonl(NFQA_CFG_F_FAIL_OPEN));

    int queue = netlink_open(NETLINK_NETFILTER);
    if (queue >= 0 && !netlink_send(queue, header, header->nlmsg_len))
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
    struct endpoint from = {0}, to = {0};
    struct slice head, rest = packet;
    uint8_t first, protocol;
    if (!slice_take_u8(&rest, &first))
        return false;
    size_t v4_head_bytes = (size_t)(first & 0xf) * 4;
    if (first >> 4 == 4 && v4_head_bytes >= IPV4_HEAD_BYTES &&
        slice_take(&packet, v4_head_bytes, &head)) {
        protocol = (uint8_t)head.at[9];
        from.address = to.address = address_from_v4(0);
        memcpy(from.address.bytes + 12, slice_after(head, 12).at, 4);
        memcpy(to.address.bytes + 12, slice_after(head, 16).at, 4);
    } else if (first >> 4 == 6 && slice_take(&packet, IPV6_HEAD_BYTES, &head)) {
        protocol = (uint8_t)head.at[6];
        memcpy(from.address.bytes, slice_after(head, 8).at, 16);
        memcpy(to.address.bytes, slice_after(head, 24).at, 16);
    } else {
        return false;
    }
    name_protocol(protocol, summary);
    if ((protocol == IPPROTO_UDP || protocol == IPPROTO_TCP) &&
        slice_take_u16(&packet, &from.port) && slice_take_u16(&packet, &to.port))
        endpoint_format(&to, summary->destination);
    else
        address_format(&to.address, summary->destination);
    summary->to = to;
    summary->from = from;
    return true;
}

static void record(struct slice packet, struct audit_log *log, const char *sandbox)
{
    struct packet_summary summary = {0};
    if (!packet_summarise(packet, &summary) ||
        !audit_begin_mergeable(
            log, "packet", sandbox, VERDICT_DENY,
            (struct slice){(const char *)&summary, offsetof(struct packet_summary, from)}))
        return;
    audit_verdict(log, VERDICT_DENY);
    audit_string(log, "protocol", summary.protocol);
    audit_string(log, "destination", summary.destination);
    audit_string(log, "reason", "only TCP and DNS lead to the gateway");
    audit_end(log);
}

static void give_verdict(int queue, uint32_t id, enum handshake_verdict verdict)
{
    _Alignas(struct nlmsghdr) char bytes[VERDICT_BYTES] = {0};
    struct nlmsghdr *header = nfq_nlmsg_put(bytes, NFQNL_MSG_VERDICT, RULES_QUEUE_NUMBER);
    nfq_nlmsg_verdict_put(header, (int)id, verdict == HANDSHAKE_DROP ? NF_DROP : NF_ACCEPT);
    if (verdict == HANDSHAKE_REFUSE)
        nfq_nlmsg_verdict_put_mark(header, RULES_REFUSED_MARK);
    send(queue, header, header->nlmsg_len, 0);
}

/* False if the SYN is not to be held. */
static bool ask_gateway(int handshakes, uint32_t id, struct slice packet)
{
    struct packet_summary summary = {0};
    struct handshake_question question;
    if (handshakes < 0 || !packet_summarise(packet, &summary))
        return false;
    memset(&question, 0, sizeof question);
    question.id = id;
    question.source = summary.from;
    question.destination = summary.to;
    return send(handshakes, &question, sizeof question, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

bool packets_take_answers(int queue, int handshakes)
{
    struct handshake_answer answer;
    for (int turn = 0; turn < PACKETS_A_TURN; turn++) {
        ssize_t got = recv(handshakes, &answer, sizeof answer, MSG_DONTWAIT);
        if (got != sizeof answer)
            return got < 0 && errno == EAGAIN;
        give_verdict(queue, answer.id, (enum handshake_verdict)answer.verdict);
    }
    return true;
}

void packets_serve(int queue, int handshakes, struct audit_log *log, const char *sandbox)
{
    struct netlink_buffer buffer = {0};
    for (int turn = 0; turn < PACKETS_A_TURN; turn++) {
        struct nlmsghdr *header = (struct nlmsghdr *)buffer.bytes;
        struct nlattr *attributes[NFQA_MAX + 1] = {0};
        ssize_t got = recv(queue, buffer.bytes, sizeof buffer.bytes, 0);
        if (got < 0)
            return;
        if (!mnl_nlmsg_ok(header, (int)got) || header->nlmsg_type == NLMSG_ERROR ||
            nfq_nlmsg_parse(header, attributes) < 0 || !attributes[NFQA_PACKET_HDR])
            continue;
        const struct nlattr *payload = attributes[NFQA_PAYLOAD];
        struct slice packet = {0};
        if (payload)
            packet =
                (struct slice){mnl_attr_get_payload(payload), mnl_attr_get_payload_len(payload)};
        const struct nfqnl_msg_packet_hdr *queued =
            mnl_attr_get_payload(attributes[NFQA_PACKET_HDR]);
        uint32_t id = ntohl(queued->packet_id);
        bool refused = attributes[NFQA_MARK] != NULL;
        if (refused)
            record(packet, log, sandbox);
        if (refused || !ask_gateway(handshakes, id, packet))
            give_verdict(queue, id, HANDSHAKE_ACCEPT);
    }
}

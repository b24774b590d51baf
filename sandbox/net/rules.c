/* In nft's own words, with each rule that has an address once for each family:
 *
 *   chain hold     tcp flags syn dport != {53, 80, 443} daddr != {loopback, self} queue bypass
 *   chain capture  daddr {loopback, self} accept
 *                  {tcp, udp} dport 53 dnat to gateway:53
 *                  tcp dnat to gateway:1
 *   chain sort     saddr gateway counter name down
 *                  ct direction reply accept
 *                  daddr {loopback, self} accept
 *                  daddr gateway {tcp, udp dport 53} counter name up accept
 *                  mark set 1 limit rate 100/second queue bypass
 *   chain refuse   mark 1 reject
 *
 * A queued packet goes on to the next chain, so the supervisor can refuse one and never free one.
 * The web's ports are not held, since their clients can be told of a failure in HTTP. */
#include "sandbox/net/rules.h"

#include "sandbox/net/netlink.h"

#include <netinet/in.h>

#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/object.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_tuple_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/xt_NFQUEUE.h>

#define TABLE "yett"
enum {
    NAT_PRIORITY = -100,
    HOLD_PRIORITY = -150,
    TCP_FLAGS_OFFSET = 13,
    TCP_SYN = 2,
    MESSAGE_ROOM_BYTES = KIB
};

static const struct family {
    uint8_t number;
    uint32_t source_offset, destination_offset;
    const char *loopback;
    size_t loopback_prefix_bytes;
    const char *self, *gateway;
} families[] = {
    {NFPROTO_IPV4, 12, 16, "127.0.0.0", 1, NETWORK_SELF_V4, NETWORK_GATEWAY_V4},
    {NFPROTO_IPV6, 8, 24, "::1", 16, NETWORK_SELF_V6, NETWORK_GATEWAY_V6},
};

struct batch {
    struct netlink_buffer buffer;
    size_t len;
    const char *chain;       /* The latest, which takes the rules. */
    struct nftnl_rule *rule; /* Being built, or NULL. */
    bool negated;            /* The matches that are added hold where the values differ. */
};

static struct nlmsghdr *begin_message(struct batch *batch, uint16_t type, uint16_t flags)
{
    INVARIANT(sizeof batch->buffer.bytes - batch->len >= MESSAGE_ROOM_BYTES);
    return nftnl_nlmsg_build_hdr(batch->buffer.bytes + batch->len, type, NFPROTO_INET, flags, 0);
}

static void add_table(struct batch *batch)
{
    struct nlmsghdr *header = begin_message(batch, NFT_MSG_NEWTABLE, NLM_F_CREATE);
    struct nftnl_table *table = must_have(nftnl_table_alloc());
    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    nftnl_table_nlmsg_build_payload(header, table);
    nftnl_table_free(table);
    batch->len += header->nlmsg_len;
}

static void name_counter(struct nlmsghdr *header, const char *name)
{
    struct nftnl_obj *counter = must_have(nftnl_obj_alloc());
    nftnl_obj_set_str(counter, NFTNL_OBJ_TABLE, TABLE);
    nftnl_obj_set_str(counter, NFTNL_OBJ_NAME, name);
    nftnl_obj_set_u32(counter, NFTNL_OBJ_TYPE, NFT_OBJECT_COUNTER);
    nftnl_obj_nlmsg_build_payload(header, counter);
    nftnl_obj_free(counter);
}

static void add_counter(struct batch *batch, const char *name)
{
    struct nlmsghdr *header = begin_message(batch, NFT_MSG_NEWOBJ, NLM_F_CREATE);
    name_counter(header, name);
    batch->len += header->nlmsg_len;
}

static void add_chain(struct batch *batch, const char *name, const char *type, int32_t priority)
{
    struct nlmsghdr *header = begin_message(batch, NFT_MSG_NEWCHAIN, NLM_F_CREATE);
    struct nftnl_chain *chain = must_have(nftnl_chain_alloc());
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, type);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, NF_INET_LOCAL_OUT);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, priority);
    nftnl_chain_nlmsg_build_payload(header, chain);
    nftnl_chain_free(chain);
    batch->len += header->nlmsg_len;
    batch->chain = name;
}

/* Appends to the rule that is being built, or starts one. */
static struct nftnl_expr *add_expression(struct batch *batch, const char *name)
{
    if (!batch->rule)
        batch->rule = must_have(nftnl_rule_alloc());
    struct nftnl_expr *expression = must_have(nftnl_expr_alloc(name));
    nftnl_rule_add_expr(batch->rule, expression);
    return expression;
}

static void end_rule(struct batch *batch)
{
    struct nlmsghdr *header = begin_message(batch, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND);
    nftnl_rule_set_str(batch->rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(batch->rule, NFTNL_RULE_CHAIN, batch->chain);
    nftnl_rule_nlmsg_build_payload(header, batch->rule);
    nftnl_rule_free(batch->rule);
    batch->rule = NULL;
    batch->len += header->nlmsg_len;
}

static void compare(struct batch *batch, const void *value, size_t len)
{
    struct nftnl_expr *cmp = add_expression(batch, "cmp");
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_OP, batch->negated ? NFT_CMP_NEQ : NFT_CMP_EQ);
    nftnl_expr_set(cmp, NFTNL_EXPR_CMP_DATA, value, (uint32_t)len);
}

static void match_meta(struct batch *batch, uint32_t key, const void *value, size_t len)
{
    struct nftnl_expr *meta = add_expression(batch, "meta");
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
    compare(batch, value, len);
}

static void match_payload(struct batch *batch, uint32_t base, uint32_t offset, const void *value,
                          size_t len)
{
    struct nftnl_expr *payload = add_expression(batch, "payload");
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, base);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, (uint32_t)len);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
    compare(batch, value, len);
}

static void match_address(struct batch *batch, const struct family *family, uint32_t offset,
                          const char *address, size_t prefix_bytes)
{
    uint8_t bytes[16];
    size_t len = network_address_bytes(address, bytes);
    match_meta(batch, NFT_META_NFPROTO, &family->number, 1);
    match_payload(batch, NFT_PAYLOAD_NETWORK_HEADER, offset, bytes, LESSER(len, prefix_bytes));
}

/* Port 0 is any. */
static void match_service(struct batch *batch, uint8_t protocol, uint16_t port)
{
    match_meta(batch, NFT_META_L4PROTO, &protocol, 1);
    if (port)
        match_payload(batch, NFT_PAYLOAD_TRANSPORT_HEADER, 2, &(uint16_t){htons(port)}, 2);
}

static void load(struct batch *batch, uint32_t destination, const void *value, size_t len)
{
    struct nftnl_expr *immediate = add_expression(batch, "immediate");
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, destination);
    nftnl_expr_set(immediate, NFTNL_EXPR_IMM_DATA, value, (uint32_t)len);
}

static void count_in(struct batch *batch, const char *counter)
{
    struct nftnl_expr *reference = add_expression(batch, "objref");
    nftnl_expr_set_u32(reference, NFTNL_EXPR_OBJREF_IMM_TYPE, NFT_OBJECT_COUNTER);
    nftnl_expr_set_str(reference, NFTNL_EXPR_OBJREF_IMM_NAME, counter);
}

static void end_with_accept(struct batch *batch)
{
    struct nftnl_expr *immediate = add_expression(batch, "immediate");
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_VERDICT, NF_ACCEPT);
    end_rule(batch);
}

static void accept_own(struct batch *batch, const struct family *family)
{
    match_address(batch, family, family->destination_offset, family->loopback,
                  family->loopback_prefix_bytes);
    end_with_accept(batch);
    match_address(batch, family, family->destination_offset, family->self, SIZE_MAX);
    end_with_accept(batch);
}

static void redirect(struct batch *batch, const struct family *family, uint8_t protocol,
                     uint16_t port, uint16_t gateway_port)
{
    uint8_t gateway[16];
    size_t len = network_address_bytes(family->gateway, gateway);
    match_meta(batch, NFT_META_NFPROTO, &family->number, 1);
    match_service(batch, protocol, port);
    load(batch, NFT_REG_1, gateway, len);
    load(batch, NFT_REG_2, &(uint16_t){htons(gateway_port)}, 2);
    struct nftnl_expr *nat = add_expression(batch, "nat");
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_TYPE, NFT_NAT_DNAT);
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_FAMILY, family->number);
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_REG_ADDR_MIN, NFT_REG_1);
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_REG_PROTO_MIN, NFT_REG_2);
    end_rule(batch);
}

static void add_capture_chain(struct batch *batch)
{
    add_chain(batch, "capture", "nat", NAT_PRIORITY);
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        accept_own(batch, family);
        redirect(batch, family, IPPROTO_UDP, NETWORK_DNS_PORT, NETWORK_DNS_PORT);
        redirect(batch, family, IPPROTO_TCP, NETWORK_DNS_PORT, NETWORK_DNS_PORT);
        redirect(batch, family, IPPROTO_TCP, 0, NETWORK_CAPTURE_PORT);
    }
}

static void accept_captured(struct batch *batch, const struct family *family, uint8_t protocol,
                            uint16_t port)
{
    match_address(batch, family, family->destination_offset, family->gateway, SIZE_MAX);
    match_service(batch, protocol, port);
    count_in(batch, "up");
    end_with_accept(batch);
}

static void limit_rate(struct batch *batch)
{
    struct nftnl_expr *limit = add_expression(batch, "limit");
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_RATE, RULES_QUEUED_A_SECOND);
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_UNIT, 1);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_BURST, RULES_QUEUED_A_SECOND);
}

static void send_to_queue(struct batch *batch, enum queue_kind kind)
{
    if (kind == QUEUE_NFT) {
        struct nftnl_expr *queue = add_expression(batch, "queue");
        nftnl_expr_set_u16(queue, NFTNL_EXPR_QUEUE_NUM, RULES_QUEUE_NUMBER);
        nftnl_expr_set_u16(queue, NFTNL_EXPR_QUEUE_FLAGS, NFT_QUEUE_FLAG_BYPASS);
        return;
    }
    /* The expression takes the block. The kernel wants it padded to eight bytes. */
    enum { INFO_BYTES = 8, INFO_REVISION = 3 };
    struct xt_NFQ_info_v3 *info = must_calloc(1, INFO_BYTES);
    *info = (struct xt_NFQ_info_v3){RULES_QUEUE_NUMBER, .queues_total = 1, NFQ_FLAG_BYPASS};
    struct nftnl_expr *target = add_expression(batch, "target");
    nftnl_expr_set_str(target, NFTNL_EXPR_TG_NAME, "NFQUEUE");
    nftnl_expr_set_u32(target, NFTNL_EXPR_TG_REV, INFO_REVISION);
    nftnl_expr_set(target, NFTNL_EXPR_TG_INFO, info, INFO_BYTES);
}

static void hold_handshakes(struct batch *batch, const struct family *family, enum queue_kind queue)
{
    static const uint16_t unheld_ports[] = {NETWORK_DNS_PORT, 80, 443};
    match_service(batch, IPPROTO_TCP, 0);
    match_payload(batch, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, &(uint8_t){TCP_SYN}, 1);
    match_meta(batch, NFT_META_NFPROTO, &family->number, 1);
    batch->negated = true;
    for (size_t i = 0; i < COUNT_OF(unheld_ports); i++)
        match_payload(batch, NFT_PAYLOAD_TRANSPORT_HEADER, 2, &(uint16_t){htons(unheld_ports[i])},
                      2);
    uint8_t bytes[16];
    network_address_bytes(family->loopback, bytes);
    match_payload(batch, NFT_PAYLOAD_NETWORK_HEADER, family->destination_offset, bytes,
                  family->loopback_prefix_bytes);
    size_t len = network_address_bytes(family->self, bytes);
    match_payload(batch, NFT_PAYLOAD_NETWORK_HEADER, family->destination_offset, bytes, len);
    batch->negated = false;
    send_to_queue(batch, queue);
    end_rule(batch);
}

static void add_hold_chain(struct batch *batch, enum queue_kind queue)
{
    add_chain(batch, "hold", "filter", HOLD_PRIORITY);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        hold_handshakes(batch, &families[i], queue);
}

static void add_sort_chain(struct batch *batch, enum queue_kind queue)
{
    add_chain(batch, "sort", "filter", 0);
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        match_address(batch, family, family->source_offset, family->gateway, SIZE_MAX);
        count_in(batch, "down");
        end_rule(batch);
    }
    struct nftnl_expr *direction = add_expression(batch, "ct");
    nftnl_expr_set_u32(direction, NFTNL_EXPR_CT_KEY, NFT_CT_DIRECTION);
    nftnl_expr_set_u32(direction, NFTNL_EXPR_CT_DREG, NFT_REG_1);
    compare(batch, &(uint8_t){IP_CT_DIR_REPLY}, 1);
    end_with_accept(batch);
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        accept_captured(batch, family, IPPROTO_TCP, 0);
        accept_captured(batch, family, IPPROTO_UDP, NETWORK_DNS_PORT);
        accept_own(batch, family);
    }
    load(batch, NFT_REG_1, &(uint32_t){RULES_REFUSED_MARK}, sizeof(uint32_t));
    struct nftnl_expr *mark = add_expression(batch, "meta");
    nftnl_expr_set_u32(mark, NFTNL_EXPR_META_KEY, NFT_META_MARK);
    nftnl_expr_set_u32(mark, NFTNL_EXPR_META_SREG, NFT_REG_1);
    if (queue != QUEUE_NONE) {
        limit_rate(batch);
        send_to_queue(batch, queue);
    }
    end_rule(batch);
}

static void add_refuse_chain(struct batch *batch)
{
    add_chain(batch, "refuse", "filter", 1);
    match_meta(batch, NFT_META_MARK, &(uint32_t){RULES_REFUSED_MARK}, sizeof(uint32_t));
    struct nftnl_expr *reject = add_expression(batch, "reject");
    nftnl_expr_set_u32(reject, NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH);
    nftnl_expr_set_u8(reject, NFTNL_EXPR_REJECT_CODE, NFT_REJECT_ICMPX_PORT_UNREACH);
    end_rule(batch);
}

bool rules_install(int netfilter, enum queue_kind queue)
{
    struct batch batch = {0};
    batch.len += nftnl_batch_begin(batch.buffer.bytes, 0)->nlmsg_len;
    add_table(&batch);
    add_counter(&batch, "up");
    add_counter(&batch, "down");
    if (queue != QUEUE_NONE)
        add_hold_chain(&batch, queue);
    add_capture_chain(&batch);
    add_sort_chain(&batch, queue);
    add_refuse_chain(&batch);
    batch.len += nftnl_batch_end(batch.buffer.bytes + batch.len, 0)->nlmsg_len;
    return netlink_send(netfilter, batch.buffer.bytes, batch.len);
}

static uint64_t read_counter(int netfilter, const char *name)
{
    struct batch batch = {0};
    struct nlmsghdr *header = begin_message(&batch, NFT_MSG_GETOBJ, 0);
    name_counter(header, name);
    if (send(netfilter, header, header->nlmsg_len, 0) < 0)
        return 0;
    ssize_t got = recv(netfilter, batch.buffer.bytes, sizeof batch.buffer.bytes, 0);
    if (got < 0 || !mnl_nlmsg_ok(header, (int)got) || header->nlmsg_type == NLMSG_ERROR)
        return 0;
    struct nftnl_obj *counter = must_have(nftnl_obj_alloc());
    bool parsed = nftnl_obj_nlmsg_parse(header, counter) == 0;
    uint64_t bytes = parsed ? nftnl_obj_get_u64(counter, NFTNL_OBJ_CTR_BYTES) : 0;
    nftnl_obj_free(counter);
    return bytes;
}

void rules_read_traffic(int netfilter, uint64_t *up_bytes, uint64_t *down_bytes)
{
    *up_bytes = read_counter(netfilter, "up");
    *down_bytes = read_counter(netfilter, "down");
}

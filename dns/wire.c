#include "dns/wire.h"

enum {
    FLAG_RESPONSE = 0x8000,
    OPCODE_BITS = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    FLAG_CHECKING_DISABLED = 0x0010,
    CODE_BITS = 0x000f,
    FLAG_DNSSEC_OK = 0x8000, /* In the OPT record. */
    POINTER_BITS = 0xc0,
    POINTER_TO_QUESTION = 0xc00c,
    CLASS_IN = 1,
    TYPE_OPT = 41,
    HEADER_BYTES = 12,
    OPT_BYTES = 11,
};

struct counts {
    uint16_t questions, answers, authorities, additions;
};

static void add_label_text(struct dns_query *query, struct slice label)
{
    char *out = query->name + query->name_len;
    if (query->name_len)
        *out++ = '.';
    for (size_t i = 0; i < label.len; i++) {
        uint8_t byte = label.at[i];
        if (byte > ' ' && byte < 0x7f && byte != '.' && byte != '\\') {
            *out++ = ascii_lower(label.at[i]);
            continue;
        }
        *out++ = '\\';
        *out++ = (char)('0' + byte / 100);
        *out++ = (char)('0' + byte / 10 % 10);
        *out++ = (char)('0' + byte % 10);
    }
    query->name_len = out - query->name;
}

/* The first name of a message has nothing to point back to, so a pointer is an error here. */
static bool take_question_name(struct slice *rest, struct dns_query *query)
{
    for (size_t total = 1;;) {
        uint8_t len;
        struct slice label;
        if (!slice_take_u8(rest, &len) || len > LABEL_MAX_BYTES || !slice_take(rest, len, &label))
            return false;
        if (len == 0)
            return true;
        total += 1U + len;
        if (total > DNS_NAME_BYTES)
            return false;
        add_label_text(query, label);
    }
}

static bool skip_name(struct slice *rest)
{
    uint8_t len;
    struct slice skipped;
    while (slice_take_u8(rest, &len)) {
        if (len == 0)
            return true;
        if ((len & POINTER_BITS) == POINTER_BITS)
            return slice_take(rest, 1, &skipped);
        if (len > LABEL_MAX_BYTES || !slice_take(rest, len, &skipped))
            return false;
    }
    return false;
}

static enum dns_code read_additions(struct slice rest, uint16_t count, struct dns_query *query)
{
    uint8_t version = 0;
    for (; count; count--) {
        bool at_root = slice_starts(rest, SLICE("\0"));
        uint16_t type, class, len;
        uint32_t ttl;
        struct slice data;
        if (!skip_name(&rest) || !slice_take_u16(&rest, &type) || !slice_take_u16(&rest, &class) ||
            !slice_take_u32(&rest, &ttl) || !slice_take_u16(&rest, &len) ||
            !slice_take(&rest, len, &data))
            return DNS_FORMERR;
        if (type != TYPE_OPT)
            continue;
        /* RFC 6891 section 6.1.1: one at most, and owned by the root. */
        if (query->edns || !at_root)
            return DNS_FORMERR;
        query->edns = true;
        query->datagram_bytes = LESSER(GREATER(class, DNS_MESSAGE_BYTES), DNS_DATAGRAM_BYTES);
        query->wants_dnssec = ttl & FLAG_DNSSEC_OK;
        version = (uint8_t)(ttl >> 16);
    }
    return version ? DNS_BADVERS : DNS_NOERROR;
}

static enum dns_code read_sections(struct slice rest, struct counts counts, struct dns_query *query)
{
    struct slice start = rest;
    uint16_t class;
    bool readable = counts.questions == 1 && take_question_name(&rest, query) &&
                    slice_take_u16(&rest, &query->type) && slice_take_u16(&rest, &class);
    if (readable)
        query->question = slice_first(start, start.len - rest.len);
    enum dns_code code = readable && !counts.answers && !counts.authorities
                             ? read_additions(rest, counts.additions, query)
                             : DNS_FORMERR;
    if (query->flags & OPCODE_BITS)
        return DNS_NOTIMP;
    return code == DNS_NOERROR && class != CLASS_IN ? DNS_REFUSED : code;
}

bool dns_query_parse(struct slice message, struct dns_query *query)
{
    struct counts counts;
    if (!slice_take_u16(&message, &query->id) || !slice_take_u16(&message, &query->flags) ||
        !slice_take_u16(&message, &counts.questions) ||
        !slice_take_u16(&message, &counts.answers) ||
        !slice_take_u16(&message, &counts.authorities) ||
        !slice_take_u16(&message, &counts.additions) || (query->flags & FLAG_RESPONSE))
        return false;
    query->type = 0;
    query->datagram_bytes = DNS_MESSAGE_BYTES;
    query->edns = query->wants_dnssec = false;
    query->question = (struct slice){0};
    query->name_len = 0;
    query->flaw = read_sections(message, counts, query);
    return true;
}

bool dns_query_reversed(const struct dns_query *query, struct address *address)
{
    if (query->type != DNS_TYPE_PTR)
        return false;
    struct slice rest = dns_query_name(query);
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 8) {
        struct slice label = slice_take_item(&rest, '.');
        uint64_t byte;
        if (label.len > 3 || !slice_to_u64(label, &byte) || byte > UINT8_MAX)
            return false;
        value |= (uint32_t)byte << shift;
    }
    *address = address_from_v4(value);
    return slice_equal(rest, SLICE("in-addr.arpa"));
}

struct slice dns_type_name(uint16_t type, char spare[DNS_TYPE_TEXT_BYTES])
{
    static const struct {
        uint16_t type;
        const char *name;
    } known[] = {{1, "A"},     {28, "AAAA"},  {65, "HTTPS"}, {2, "NS"},     {5, "CNAME"},
                 {6, "SOA"},   {10, "NULL"},  {12, "PTR"},   {15, "MX"},    {16, "TXT"},
                 {33, "SRV"},  {35, "NAPTR"}, {43, "DS"},    {44, "SSHFP"}, {48, "DNSKEY"},
                 {52, "TLSA"}, {64, "SVCB"},  {251, "IXFR"}, {252, "AXFR"}, {255, "ANY"},
                 {257, "CAA"}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].type == type)
            return slice_of(known[i].name);
    snprintf(spare, DNS_TYPE_TEXT_BYTES, "TYPE%u", type); /* RFC 3597 section 5. */
    return slice_of(spare);
}

static void put(struct dns_message *out, const void *bytes, size_t len)
{
    INVARIANT(len <= sizeof out->bytes - out->len);
    if (len)
        memcpy(out->bytes + out->len, bytes, len);
    out->len += len;
}

static void put_u8(struct dns_message *out, size_t value)
{
    put(out, &(uint8_t){(uint8_t)value}, 1);
}

static void put_u16(struct dns_message *out, size_t value)
{
    put(out, (uint8_t[]){(uint8_t)(value >> 8), (uint8_t)value}, 2);
}

static void put_header(struct dns_message *out, uint16_t id, unsigned flags, struct counts counts)
{
    out->len = 0;
    put_u16(out, id);
    put_u16(out, flags);
    put_u16(out, counts.questions);
    put_u16(out, counts.answers);
    put_u16(out, counts.authorities);
    put_u16(out, counts.additions);
}

static void put_name(struct dns_message *out, const struct host *name)
{
    for (struct slice rest = host_slice(name); rest.len;) {
        struct slice label = slice_take_item(&rest, '.');
        put_u8(out, label.len);
        put(out, label.at, label.len);
    }
    put_u8(out, 0);
}

static void begin_reply(struct dns_message *out, const struct dns_query *query, enum dns_code code,
                        uint16_t answers)
{
    unsigned flags = FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | (code & CODE_BITS);
    flags |= query->flags & (OPCODE_BITS | FLAG_RECURSION_DESIRED | FLAG_CHECKING_DISABLED);
    if (code == DNS_NOERROR || code == DNS_NXDOMAIN)
        flags |= FLAG_AUTHORITATIVE;
    put_header(out, query->id, flags,
               (struct counts){query->question.len != 0, answers, 0, query->edns});
    put(out, query->question.at, query->question.len);
}

static void begin_answer(struct dns_message *out, const struct dns_query *query, size_t data_len)
{
    put_u16(out, POINTER_TO_QUESTION);
    put_u16(out, query->type);
    put_u16(out, CLASS_IN);
    put_u16(out, 0);
    put_u16(out, DNS_TTL_SECONDS);
    put_u16(out, data_len);
}

static void end_reply(struct dns_message *out, const struct dns_query *query, enum dns_code code)
{
    if (!query->edns)
        return;
    put_u8(out, 0);
    put_u16(out, TYPE_OPT);
    put_u16(out, DNS_DATAGRAM_BYTES);
    put_u8(out, code >> 4);
    put_u8(out, 0); /* The version. */
    put_u16(out, query->wants_dnssec ? FLAG_DNSSEC_OK : 0);
    put_u16(out, 0); /* No options. */
}

void dns_reply_empty(struct dns_message *out, const struct dns_query *query, enum dns_code code)
{
    begin_reply(out, query, code, 0);
    end_reply(out, query, code);
}

void dns_reply_addresses(struct dns_message *out, const struct dns_query *query,
                         const struct address *addresses, size_t count)
{
    const struct address *chosen[DNS_ANSWER_ADDRESSES];
    uint16_t answers = 0;
    for (size_t i = 0; i < count && answers < COUNT_OF(chosen); i++)
        if (query->type == (address_is_v4(&addresses[i]) ? DNS_TYPE_A : DNS_TYPE_AAAA))
            chosen[answers++] = &addresses[i];

    size_t len = query->type == DNS_TYPE_A ? 4 : 16;
    begin_reply(out, query, DNS_NOERROR, answers);
    for (size_t i = 0; i < answers; i++) {
        begin_answer(out, query, len);
        put(out, &chosen[i]->bytes[16 - len], len);
    }
    end_reply(out, query, DNS_NOERROR);
}

void dns_reply_name(struct dns_message *out, const struct dns_query *query, const struct host *name)
{
    begin_reply(out, query, DNS_NOERROR, 1);
    begin_answer(out, query, name->len + 2U);
    put_name(out, name);
    end_reply(out, query, DNS_NOERROR);
}

static bool take_answers(struct slice rest, uint16_t count, struct slice *answers)
{
    struct slice start = rest, skipped;
    for (uint16_t len; count; count--)
        if (!skip_name(&rest) || !slice_take(&rest, 8, &skipped) || !slice_take_u16(&rest, &len) ||
            !slice_take(&rest, len, &skipped))
            return false;
    *answers = slice_first(start, start.len - rest.len);
    return true;
}

/* The records keep their offsets, since the question keeps its length. So compressed names, also
 * those inside the records' data, stay valid. */
bool dns_reply_relayed(struct buf *out, const struct dns_query *query, struct slice response,
                       bool over_udp)
{
    uint16_t id, flags, questions, count;
    struct slice skipped, question, answers;
    if (!slice_take_u16(&response, &id) || !slice_take_u16(&response, &flags) ||
        !slice_take_u16(&response, &questions) || !slice_take_u16(&response, &count) ||
        !slice_take(&response, 4, &skipped) || questions != 1 ||
        !slice_take(&response, query->question.len, &question) ||
        !slice_equal_nocase(question, query->question) ||
        !take_answers(response, count, &answers) || answers.len > DNS_RELAYED_BYTES)
        return false;
    enum dns_code code = flags & CODE_BITS;
    if (code != DNS_NOERROR && code != DNS_NXDOMAIN)
        return false;
    bool truncated =
        over_udp && HEADER_BYTES + question.len + answers.len + (query->edns ? OPT_BYTES : 0) >
                        query->datagram_bytes;
    struct dns_message head, tail = {0};
    begin_reply(&head, query, code, truncated ? 0 : count);
    if (truncated)
        head.bytes[2] |= FLAG_TRUNCATED >> 8;
    end_reply(&tail, query, code);
    buf_add(out, dns_message_slice(&head));
    buf_add(out, truncated ? SLICE("") : answers);
    buf_add(out, dns_message_slice(&tail));
    return !out->failed;
}

void dns_query_write(struct dns_message *out, uint16_t id, const struct host *name, uint16_t type)
{
    put_header(out, id, FLAG_RECURSION_DESIRED, (struct counts){.questions = 1});
    put_name(out, name);
    put_u16(out, type);
    put_u16(out, CLASS_IN);
}

bool dns_response_code(struct slice message, enum dns_code *code)
{
    uint16_t id, flags;
    if (!slice_take_u16(&message, &id) || !slice_take_u16(&message, &flags))
        return false;
    *code = flags & CODE_BITS;
    return true;
}

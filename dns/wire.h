/* DNS messages (RFC 1035, with EDNS from RFC 6891): reading queries, and writing what is sent. */
#pragma once

#include "base/url.h"

enum {
    DNS_MESSAGE_BYTES = 512,  /* All that yett writes itself fits. */
    DNS_RELAYED_BYTES = 4096, /* Of an answer that is passed on from the resolver. */
    DNS_DATAGRAM_BYTES = 1232,
    DNS_NAME_BYTES = 255,
    DNS_ANSWER_ADDRESSES = 8,
    DNS_TTL_SECONDS = 30,
    DNS_TYPE_TEXT_BYTES = sizeof "TYPE65535",
};

enum {
    DNS_TYPE_A = 1,
    DNS_TYPE_PTR = 12,
    DNS_TYPE_MX = 15,
    DNS_TYPE_TXT = 16,
    DNS_TYPE_AAAA = 28,
    DNS_TYPE_SRV = 33
};

enum dns_code {
    DNS_NOERROR = 0,
    DNS_FORMERR = 1,
    DNS_SERVFAIL = 2,
    DNS_NXDOMAIN = 3,
    DNS_NOTIMP = 4,
    DNS_REFUSED = 5,
    DNS_BADVERS = 16,
};

struct dns_query {
    uint16_t id, flags, type;
    enum dns_code flaw;      /* What must be answered whatever the rules say, or DNS_NOERROR. */
    uint16_t datagram_bytes; /* The largest reply to send it over UDP. */
    bool edns, wants_dnssec;
    struct slice question; /* Borrowed: name, type and class as sent. Empty if unreadable. */
    /* In lower case, with no final dot. As in a zone file, odd bytes are written \DDD. */
    char name[4 * DNS_NAME_BYTES];
    size_t name_len;
};

struct dns_message {
    size_t len;
    char bytes[DNS_MESSAGE_BYTES];
};

static inline struct slice dns_query_name(const struct dns_query *query)
{
    return (struct slice){query->name, query->name_len};
}

static inline struct slice dns_message_slice(const struct dns_message *message)
{
    return (struct slice){message->bytes, message->len};
}

/* False for what must get no answer: less than a header, or a response. */
MUST_USE bool dns_query_parse(struct slice message, struct dns_query *query);
/* The IPv4 address that a PTR query asks about. */
MUST_USE bool dns_query_reversed(const struct dns_query *query, struct address *address);
struct slice dns_type_name(uint16_t type, char spare[DNS_TYPE_TEXT_BYTES]);

void dns_reply_empty(struct dns_message *out, const struct dns_query *query, enum dns_code code);
/* With those of the addresses that are of the type asked for, up to DNS_ANSWER_ADDRESSES. */
void dns_reply_addresses(struct dns_message *out, const struct dns_query *query,
                         const struct address *addresses, size_t count);
/* For a query that dns_query_reversed accepts. */
void dns_reply_name(struct dns_message *out, const struct dns_query *query, const struct host *);

/* Appends a reply with the code and the answer section of the resolver's response to the same
 * question. Over UDP, one that is too large is sent empty and marked as truncated. False if the
 * response is malformed, is a failure, or has more than DNS_RELAYED_BYTES of answers. */
MUST_USE bool dns_reply_relayed(struct buf *out, const struct dns_query *query,
                                struct slice response, bool over_udp);

void dns_query_write(struct dns_message *out, uint16_t id, const struct host *name, uint16_t type);
/* The code of a response, as far as its header has it. */
MUST_USE bool dns_response_code(struct slice message, enum dns_code *code);

#include "rig.h"

#include "base/net.h"

struct host host_of(const char *text)
{
    struct host host;
    assert_true(host_parse(slice_of(text), &host));
    return host;
}

struct address address_of(const char *text)
{
    struct address address;
    assert_true(address_parse(slice_of(text), &address));
    return address;
}

static void on_query(void *owner, UNUSED short ready)
{
    struct mock_dns *mock = owner;
    char bytes[DNS_DATAGRAM_BYTES];
    struct sockaddr_storage peer;
    socklen_t peer_len = sizeof peer;
    ssize_t n = recvfrom(mock->fd, bytes, sizeof bytes, 0, (struct sockaddr *)&peer, &peer_len);
    assert_true(n > 0);
    struct dns_query query;
    assert_true(dns_query_parse((struct slice){bytes, n}, &query));
    mock->queries++;
    if (mock->drops_all || (mock->drops_aaaa && query.type == DNS_TYPE_AAAA))
        return;

    struct dns_message reply;
    if (mock->code)
        dns_reply_empty(&reply, &query, mock->code);
    else
        dns_reply_addresses(&reply, &query, mock->addresses, mock->address_count);
    size_t last_byte_of_ttl = 12 + query.question.len + 9;
    reply.bytes[last_byte_of_ttl] = (char)mock->ttl_seconds;
    sendto(mock->fd, reply.bytes, reply.len, 0, (struct sockaddr *)&peer, peer_len);
}

void mock_dns_start(struct mock_dns *mock, struct loop *loop, const char *address)
{
    *mock = (struct mock_dns){.at.address = address_of("127.0.0.1"),
                              .addresses = {address_of(address)},
                              .address_count = 1,
                              .ttl_seconds = 60};
    struct problem problem;
    mock->fd = net_listen(&mock->at, SOCK_DGRAM, &problem);
    assert_true(net_local_endpoint(mock->fd, &mock->at));
    watch_init(&mock->watch, loop, mock->fd, on_query, mock);
    assert_true(watch_want(&mock->watch, EV_READ));
}

void mock_dns_stop(struct mock_dns *mock)
{
    watch_want(&mock->watch, 0);
    close_descriptor(&mock->fd);
}

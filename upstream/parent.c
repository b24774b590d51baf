#include "upstream/parent.h"

#include "base/encoding.h"
#include "http/h1/parse.h"
#include "upstream/guard.h"

static bool means_this_machine(const struct host *host)
{
    struct slice name = host_slice(host);
    struct address address;
    if (host->is_address && address_parse(name, &address)) {
        enum address_kind kind = guard_classify(&address);
        return kind == ADDRESS_LOOPBACK || kind == ADDRESS_LINK_LOCAL || kind == ADDRESS_METADATA ||
               address_is_unspecified(&address);
    }
    return slice_equal(name, SLICE(LOOPBACK_HOST)) || slice_equal(name, SLICE("localhost")) ||
           slice_ends(name, SLICE(".localhost")) ||
           slice_equal(name, SLICE("metadata.google.internal"));
}

bool parent_carries(const struct policy *policy, const struct host *host)
{
    const struct parent_proxy_spec *parent = policy->gateway.upstream.proxy;
    return policy->forwards ||
           (parent && !means_this_machine(host) && !parent_proxy_bypassed(parent, host));
}

void parent_write_authorization(const struct parent_proxy_spec *parent, struct slice password,
                                struct buf *out)
{
    if (!parent || !parent->user)
        return;
    AUTO_BUF struct buf login = {.sensitive = true};
    buf_add_text(&login, parent->user);
    buf_add_byte(&login, ':');
    buf_add(&login, password);
    buf_add_text(out, "Basic ");
    base64_encode(out, buf_slice(&login));
    out->failed |= login.failed;
}

static void write_host_and_port(const struct host *host, uint16_t port, struct buf *out)
{
    url_write_authority(&(struct url){.scheme = SCHEME_TCP, .host = *host, .port = port}, out);
}

void parent_write_connect(const struct host *host, uint16_t port, struct slice authorization,
                          struct buf *out)
{
    out->sensitive = true;
    buf_add_text(out, "CONNECT ");
    write_host_and_port(host, port, out);
    buf_add_text(out, " HTTP/1.1\r\nHost: ");
    write_host_and_port(host, port, out);
    if (authorization.len) {
        buf_add_text(out, "\r\nProxy-Authorization: ");
        buf_add(out, authorization);
    }
    buf_add_text(out, "\r\n\r\n");
}

enum parent_answer parent_take_answer(struct slice *input, unsigned *status)
{
    for (;;) {
        size_t scanned = 0, len = h1_section_length(*input, &scanned);
        if (!len)
            return input->len < HTTP_HEAD_BYTES ? PARENT_INCOMPLETE : PARENT_MALFORMED;
        AUTO_ARENA struct arena arena = {0};
        struct h1_message message;
        /* RFC 9110 section 9.3.6: as with HEAD, whatever it says of a body is ignored. */
        if (h1_parse_response(slice_first(*input, len), true, &arena, &message).fault)
            return PARENT_MALFORMED;
        *input = slice_after(*input, len);
        *status = message.head.status;
        if (*status >= 200)
            return PARENT_ANSWERED;
    }
}

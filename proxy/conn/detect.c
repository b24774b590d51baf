#include "proxy/conn/detect.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/net.h"
#include "base/quota.h"
#include "proxy/conn/client_hello.h"
#include "proxy/conn/client_tls.h"
#include "proxy/conn/refusal.h"
#include "proxy/conn/requests.h"
#include "proxy/conn/socks5.h"
#include "proxy/conn/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

/* A captured client gets this long to show that it speaks HTTP or TLS to a port that nothing
 * allows, and so can be told why. One that waits for the server to speak is reset afterwards. */
enum { REFUSED_PORT_WAIT_MS = 200, UNNAMED_PORT_WAIT_MS = 750 };
enum { SILENT_CLIENT_MS = 900 };

static const struct gateway_spec *settings(const struct client *c)
{
    return &c->pipeline->worker->policy->gateway;
}

static bool input_over(const struct client *c)
{
    return stream_input_state(c->transport) != INPUT_OPEN;
}

static bool is_web_port(uint16_t port)
{
    return port == scheme_port(SCHEME_HTTP) || port == scheme_port(SCHEME_HTTPS);
}

/* As clients of MySQL and SMTP do. A port check closes at once, and a browser's spare connection is
 * to a web port. */
static bool waited_for_server(const struct client *c)
{
    return c->phase == CLIENT_START && c->destination.port_known &&
           !is_web_port(c->destination.port) && !c->pipeline->draining &&
           clock_ms() - c->silent_since_ms >= SILENT_CLIENT_MS;
}

/* A connection that sent nothing is recorded only if it was to a refused destination, or seems to
 * need a tunnel. */
static void give_up(struct client *c, enum fault fault, const char *reason)
{
    if (client_refuse_if_denied(c))
        return;
    if (stream_input(c->transport).len || c->phase == CLIENT_HANDSHAKE)
        client_refuse(c, fault, reason, NULL);
    else if (waited_for_server(c))
        client_refuse_protocol(c, fault,
                               "the client waited for the server to speak first, and the rules "
                               "allow only HTTP on this port");
    else
        client_close(c);
}

static void await_more(struct client *c)
{
    if (input_over(c))
        give_up(c, FAULT_CLIENT_GONE, "the client hung up in the middle of its first message");
}

/* Under --ask, a client that speaks no HTTP is asked about as a tunnel. */
static bool may_ask_for_tunnel(const struct client *c)
{
    const struct client_destination *to = &c->destination;
    const struct ruleset *ruleset = client_ruleset(c);
    if (!ruleset || !c->tenant->asks_unlisted || !to->port_known || is_web_port(to->port))
        return false;
    struct decision decision;
    struct policy_query query = {&(struct url){SCHEME_TCP, to->port, to->host}};
    struct access access = {ACCESS_REQUEST, .request = &query};
    return tenant_decide(c->tenant, ruleset, &access, &decision).answer == ANSWER_ASK;
}

static void deadline_passed(void *client)
{
    struct client *c = client;
    if (c->phase == CLIENT_START && !stream_input(c->transport).len && !c->pipeline->draining &&
        may_ask_for_tunnel(c)) {
        tunnel_start(c, SCHEME_TCP);
        return;
    }
    give_up(client, FAULT_CLIENT_TIMEOUT, "the client did not finish its first message in time");
}

static bool identify(struct client *c, struct slice authorization, enum fault *fault,
                     const char **why)
{
    struct tenant *tenant;
    *fault = client_identify(c, authorization, &tenant, why);
    tenant_release(tenant);
    return *fault == FAULT_NONE;
}

static enum conn_mode find_conn_mode(const struct client *c)
{
    const struct ruleset *ruleset = client_ruleset(c);
    struct decision decision;
    return ruleset ? client_decide(c, ruleset, &decision) : CONN_MODE_NONE;
}

static void start_cleartext_http(struct client *c)
{
    struct slice input = stream_input(c->transport), preface = SLICE(HTTP2_PREFACE);
    if (input.len < preface.len && slice_starts(preface, input)) {
        await_more(c);
        return;
    }
    c->cleartext_http2 = slice_starts(input, preface);
    requests_serve(c, c->cleartext_http2 ? HTTP_2 : HTTP_1);
}

static void start_handshake(void *client, const struct leaf *leaf, const char *why)
{
    struct client *c = client;
    SSL *tls = leaf ? client_tls_new(&c->pipeline->tls, leaf) : NULL;
    if (!tls) {
        client_refuse(c, FAULT_NO_RESOURCES, leaf ? NULL : why, NULL);
        return;
    }
    c->phase = CLIENT_HANDSHAKE;
    stream_start_tls(c->transport, tls);
}

static void open_tls(struct client *c, const struct host *name)
{
    struct leaf_cache *leaves = c->pipeline->worker->leaves;
    const struct leaf *leaf = leaf_cache_find(leaves, name);
    c->phase = CLIENT_LEAF;
    if (leaf || !leaf_cache_wait(leaves, name, &c->leaf, start_handshake, c))
        start_handshake(c, leaf, NULL);
}

static void follow_server_name(struct client *c, const struct host *name)
{
    struct client_destination *to = &c->destination;
    to->tls = true;
    if (name->len && !to->named)
        to->host = *name;
    to->named |= name->len > 0;
    to->sni_differs = name->len && !slice_equal(host_slice(name), host_slice(&to->host));
    enum conn_mode conn_mode = find_conn_mode(c);
    if (conn_mode == CONN_MODE_NONE && !to->port_known) {
        to->port = scheme_port(SCHEME_TLS);
        conn_mode = find_conn_mode(c);
    }
    if (conn_mode == CONN_MODE_TLS && (to->sni_differs || !(name->len || to->host.is_address)))
        client_refuse_server_name(c);
    else if (conn_mode == CONN_MODE_TLS || conn_mode == CONN_MODE_TCP)
        tunnel_start(c, conn_mode == CONN_MODE_TLS ? SCHEME_TLS : SCHEME_TCP);
    else /* TLS is terminated for a refused host too, so that its client can read why. */
        open_tls(c, name->len ? name : &to->host);
}

/* Methods are upper-case words. Whatever starts otherwise would not understand a 400. */
static bool may_be_http(struct slice input)
{
    struct slice word = slice_first(input, slice_find_byte(slice_first(input, 32), ' '));
    return !slice_starts(input, SLICE("SSH-")) &&
           (field_name_valid(word) || slice_starts(input, SLICE("\r")));
}

static void refuse_other_protocol(struct client *c)
{
    const char *reason = "the client speaks neither HTTP nor TLS, and no rule allows a tunnel here";
    if (c->destination.port_known)
        client_refuse_protocol(c, FAULT_PROTOCOL, reason);
    else
        client_refuse(c, FAULT_PROTOCOL, reason, NULL);
}

static void read_start(struct client *c)
{
    struct slice input = stream_input(c->transport);
    struct host name;
    if (input.len && c->short_deadline && !c->pipeline->draining) {
        c->short_deadline = false;
        timer_start(&c->deadline, settings(c)->timeouts.head_ms);
    }
    if (!input.len) {
        await_more(c);
    } else if (!client_hello_begins(input)) {
        if (may_be_http(input))
            start_cleartext_http(c);
        else if (may_ask_for_tunnel(c))
            tunnel_start(c, SCHEME_TCP);
        else if (!client_refuse_if_denied(c))
            refuse_other_protocol(c);
    } else {
        enum hello_result result = client_hello_read(input, &name);
        if (result == HELLO_READ)
            follow_server_name(c, &name);
        else if (result == HELLO_INCOMPLETE)
            await_more(c);
        else
            client_refuse(c, FAULT_CLIENT_TLS, "the TLS ClientHello is malformed or too large",
                          NULL);
    }
}

static bool handshake_done(struct client *c, const char *hint)
{
    if (stream_handshaking(c->transport))
        return false;
    if (SSL_is_init_finished(stream_tls(c->transport)))
        return true;
    char reason[160];
    snprintf(reason, sizeof reason, "the client's TLS handshake failed: %s",
             stream_error(c->transport));
    if (!client_refuse_if_denied(c))
        client_refuse(c, FAULT_CLIENT_TLS, reason, hint);
    return false;
}

static void finish_handshake(struct client *c)
{
    if (!handshake_done(c, "have the client trust yett's CA; one with built-in roots or a pinned "
                           "key needs a tls:// rule"))
        return;
    /* No session ticket is sent, so a client that uses Nagle's algorithm would otherwise hold its
     * request until the kernel's delayed acknowledgement. */
    if (!stream_input(c->transport).len)
        setsockopt(stream_fd(c->transport), IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    requests_serve(c, client_tls_version(stream_tls(c->transport)));
}

static bool socks_taken(struct client *c, enum socks5_result result, struct slice rest)
{
    if (result == SOCKS5_TAKEN)
        stream_consume(c->transport, stream_input(c->transport).len - rest.len);
    else if (result == SOCKS5_INCOMPLETE)
        await_more(c);
    else
        client_refuse(c, FAULT_PROTOCOL, "the SOCKS5 message is malformed, or is not a CONNECT",
                      "only TCP connections are relayed");
    return result == SOCKS5_TAKEN;
}

static void next_message(struct client *c, enum client_phase phase)
{
    c->phase = phase;
    c->pending_reply = phase == CLIENT_SOCKS_CONNECT ? CONNECT_REPLY_SOCKS : CONNECT_REPLY_NONE;
    stream_request_callback(c->transport);
}

static void read_proxy_start(struct client *c)
{
    struct slice input = stream_input(c->transport);
    enum socks5_method method;
    if (!input.len || input.at[0] != SOCKS5_VERSION) {
        start_cleartext_http(c);
        return;
    }
    enum socks5_result result = socks5_take_methods(&input, &method);
    if (!socks_taken(c, result, input))
        return;
    socks5_write_method(stream_output(c->transport), method);
    if (method == SOCKS5_NO_METHOD)
        client_refuse(c, FAULT_PROTOCOL, "the SOCKS5 client offers no method that yett knows",
                      "use no login, or a user name and password");
    else
        next_message(c, method == SOCKS5_LOGIN ? CLIENT_SOCKS_LOGIN : CLIENT_SOCKS_CONNECT);
}

static void read_socks_login(struct client *c)
{
    struct slice input = stream_input(c->transport), user, password;
    enum socks5_result result = socks5_take_login(&input, &user, &password);
    if (!socks_taken(c, result, input))
        return;
    AUTO_BUF struct buf login = {.sensitive = true};
    AUTO_BUF struct buf authorization = {.sensitive = true};
    buf_add(&login, user);
    buf_add_byte(&login, ':');
    buf_add(&login, password);
    buf_add_text(&authorization, "Basic ");
    base64_encode(&authorization, buf_slice(&login));
    enum fault fault;
    const char *why;
    bool known = identify(c, buf_slice(&authorization), &fault, &why);
    socks5_write_login_result(stream_output(c->transport), known);
    if (known)
        next_message(c, CLIENT_SOCKS_CONNECT);
    else
        client_refuse(c, fault, why, NULL);
}

static void read_socks_connect(struct client *c)
{
    struct slice input = stream_input(c->transport);
    struct host host;
    uint16_t port;
    enum socks5_result result = socks5_take_connect(&input, &host, &port);
    if (!socks_taken(c, result, input))
        return;
    enum fault fault;
    const char *why;
    bool known = c->tenant_by_token || identify(c, SLICE(""), &fault, &why);
    client_set_destination(c, &host, port);
    if (!known)
        client_refuse(c, fault, why, NULL);
    else if (!client_refuse_if_denied(c))
        detect_follow_destination(c);
}

/* A source, a certificate or the listener may already tell whose connection this is. If not, a
 * request still can, and gets its own refusal. */
static void enter_proxy_start(struct client *c)
{
    enum fault fault;
    const char *why;
    identify(c, SLICE(""), &fault, &why);
    /* A refusal waits for the client's request, unless there is no descriptor to wait with. */
    if (c->over_limit && !quota_allows(c->tenant->quota, QUOTA_ORIGIN))
        client_refuse(c, fault, why, NULL);
    else
        next_message(c, CLIENT_PROXY_START);
}

static void transport_changed(void *client)
{
    struct client *c = client;
    switch (c->phase) {
    case CLIENT_LISTENER_TLS:
        if (handshake_done(c, "connect to this listener with TLS, and trust its certificate")) {
            c->certificate = SSL_get0_peer_certificate(stream_tls(c->transport));
            enter_proxy_start(c);
        }
        break;
    case CLIENT_PROXY_START:
        read_proxy_start(c);
        break;
    case CLIENT_SOCKS_LOGIN:
        read_socks_login(c);
        break;
    case CLIENT_SOCKS_CONNECT:
        read_socks_connect(c);
        break;
    case CLIENT_START:
        read_start(c);
        break;
    case CLIENT_HANDSHAKE:
        finish_handshake(c);
        break;
    case CLIENT_LEAF:
    case CLIENT_HTTP:
    case CLIENT_TUNNEL:
    case CLIENT_CLOSED:
        break;
    }
}

static int64_t first_bytes_wait_ms(const struct client *c, enum conn_mode conn_mode)
{
    const struct client_destination *to = &c->destination;
    /* Where allowed names resolve to ordinary addresses, any address may turn out to be one. */
    bool may_be_named = !to->named && (!to->port_known || settings(c)->dns.mode != DNS_SYNTHETIC);
    if (may_ask_for_tunnel(c))
        return UNNAMED_PORT_WAIT_MS;
    if (conn_mode != CONN_MODE_NONE || is_web_port(to->port) || may_be_named)
        return settings(c)->timeouts.head_ms;
    return to->named ? REFUSED_PORT_WAIT_MS : UNNAMED_PORT_WAIT_MS;
}

void detect_follow_destination(struct client *c)
{
    enum conn_mode conn_mode = find_conn_mode(c);
    if (conn_mode == CONN_MODE_TCP && c->destination.port_known) {
        tunnel_start(c, SCHEME_TCP);
        return;
    }
    client_send_pending_reply(c, c->transport);
    c->phase = CLIENT_START;
    c->silent_since_ms = clock_ms();
    stream_set_owner(c->transport, transport_changed, c);
    int64_t wait_ms = first_bytes_wait_ms(c, conn_mode);
    c->short_deadline = wait_ms < settings(c)->timeouts.head_ms;
    timer_start(&c->deadline, wait_ms);
}

static void begin_captured(struct client *c)
{
    struct endpoint local = {0}, original;
    struct host host;
    enum fault fault;
    const char *why;
    int fd = stream_fd(c->transport);
    bool redirected =
        net_local_endpoint(fd, &local) && net_original_destination(fd, &original) &&
        (original.port != local.port || !address_equal(&original.address, &local.address));
    if (!redirected)
        original = local;
    bool known = identify(c, SLICE(""), &fault, &why);
    host_from_address(&original.address, &host);
    client_set_destination(c, &host, original.port);
    c->destination.port_known = redirected || c->destination.named;
    if (known)
        detect_follow_destination(c);
    else
        client_refuse(c, fault, why, NULL);
}

void detect_begin(struct client *c, SSL_CTX *listener_tls)
{
    timer_init(&c->deadline, c->loop, deadline_passed, c);
    if (c->listener.kind == LISTENER_TRANSPARENT) {
        begin_captured(c);
        return;
    }
    stream_set_owner(c->transport, transport_changed, c);
    timer_start(&c->deadline, settings(c)->timeouts.head_ms);
    if (!listener_tls) {
        enter_proxy_start(c);
        return;
    }
    SSL *tls = SSL_new(listener_tls);
    if (!tls) {
        client_refuse(c, FAULT_NO_RESOURCES, NULL, NULL);
        return;
    }
    SSL_set_accept_state(tls);
    c->phase = CLIENT_LISTENER_TLS;
    stream_start_tls(c->transport, tls);
}

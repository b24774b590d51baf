#include "upstream/dial.h"

#include "base/net.h"
#include "upstream/parent.h"
#include "upstream/race.h"

#include <errno.h>
#include <unistd.h>

/* A NAT forgets a silent stream within minutes, and a dead origin sends no reset. */
enum { PROBE_AFTER_S = 60 };

enum dial_phase {
    DIAL_RESOLVING,
    DIAL_CONNECTING,     /* The race is on. */
    DIAL_PARENT_TLS,     /* From here on there is a transport. */
    DIAL_PARENT_CONNECT, /* CONNECT was sent. */
    DIAL_ORIGIN_TLS,
};

struct dial {
    const struct settings *settings;
    const struct upstream_request *request;
    SSL_SESSION **session;
    dial_callback *done;
    void *owner;

    enum dial_phase phase;
    bool through_parent;
    bool had_bundle; /* When the handshake began. */
    struct url hop;  /* The origin or the parent: where the socket leads. */
    struct dial_outcome outcome;
    struct task first;
    struct timer deadline;
    struct lookup lookup;
    struct race race;
};

static void stop(struct dial *d)
{
    task_cancel(&d->first);
    timer_stop(&d->deadline);
    lookup_cancel(&d->lookup);
    race_cancel(&d->race);
}

void dial_cancel(struct dial *d)
{
    if (!d)
        return;
    stop(d);
    stream_close(d->outcome.transport, CLOSE_NOW);
    free(d);
}

static void finish(struct dial *d)
{
    stop(d);
    d->done(d->owner, &d->outcome);
    free(d);
}

PRINTF_LIKE(4, 5)
static void fail(struct dial *d, enum fault fault, const char *hint, const char *format, ...)
{
    AUTO_BUF struct buf reason = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&reason, format, arguments);
    va_end(arguments);
    stream_close(d->outcome.transport, CLOSE_NOW);
    d->outcome = (struct dial_outcome){fault, buf_text(&reason), hint};
    finish(d);
}

static void fail_for_resources(struct dial *d, int error)
{
    fail(d, FAULT_NO_RESOURCES, "try again later", "the gateway cannot open a connection: %s",
         strerrordesc_np(error));
}

/* A failure on the way to the first hop, which is the parent's if there is one. */
static void fail_hop(struct dial *d, enum fault fault, const char *hint, const char *what,
                     const char *why)
{
    if (d->through_parent && fault != FAULT_NO_RESOURCES)
        fail(d, FAULT_PARENT, "check gateway.upstream.proxy", "%s the parent proxy %s: %s", what,
             d->hop.host.text, why);
    else
        fail(d, fault, hint, "%s %s: %s", what, d->hop.host.text, why);
}

static void refuse(struct dial *d, const struct endpoint *to, enum address_kind kind)
{
    AUTO_BUF struct buf reason = {0}, hint = {0};
    guard_explain(&d->hop.host, to, kind, &reason, &hint);
    fail(d, FAULT_ADDRESS_REFUSED, buf_text(&hint), "%s", buf_text(&reason));
}

static struct guard guard_of(const struct dial *d)
{
    return (struct guard){d->request->permit, d->settings->listeners, d->settings->listener_count};
}

static void start_tls(struct dial *d, enum dial_phase phase,
                      const struct origin_tls_options *options)
{
    SSL *ssl = origin_tls_client(d->settings->tls, options);
    if (!ssl) {
        fail_for_resources(d, ENOMEM);
        return;
    }
    d->phase = phase;
    d->had_bundle = origin_tls_has_bundle(d->settings->tls);
    stream_start_tls(d->outcome.transport, ssl);
    stream_request_callback(d->outcome.transport);
}

static void greet_origin(struct dial *d)
{
    const struct url *url = d->request->url;
    if (url->scheme != SCHEME_HTTPS) {
        d->outcome.version = d->request->cleartext_http2 ? HTTP_2 : HTTP_1;
        finish(d);
        return;
    }
    const struct upstream_spec *spec = &d->settings->policy->gateway.upstream;
    const struct client_certificate_spec *own = upstream_spec_certificate(spec, &url->host);
    start_tls(d, DIAL_ORIGIN_TLS,
              &(struct origin_tls_options){
                  .host = &url->host,
                  .offer_http2 = !d->request->http1_only && !d->request->unguarded,
                  .has_certificate = own != NULL,
                  .certificate = own ? (size_t)(own - spec->client_certificates) : 0,
                  .session = d->session});
}

static void greet_parent(struct dial *d)
{
    const struct upstream_request *request = d->request;
    /* Most proxies refuse CONNECT to port 80, so it is asked for only when nothing else will do. */
    if (request->url->scheme == SCHEME_HTTP && !request->cleartext_http2 && !request->http1_only) {
        d->outcome.ends_at_parent = true;
        finish(d);
        return;
    }
    d->phase = DIAL_PARENT_CONNECT;
    parent_write_connect(&request->url->host, request->url->port,
                         buf_slice(&d->settings->parent_authorization),
                         stream_output(d->outcome.transport));
    stream_request_callback(d->outcome.transport);
}

static void read_parent_answer(struct dial *d)
{
    struct stream *transport = d->outcome.transport;
    struct slice input = stream_input(transport), rest = input;
    unsigned status = 0;
    enum parent_answer answer = parent_take_answer(&rest, &status);
    stream_consume(transport, input.len - rest.len);
    if (answer == PARENT_INCOMPLETE && stream_input_state(transport) == INPUT_OPEN)
        return;
    const struct url *url = d->request->url;
    if (answer != PARENT_ANSWERED)
        fail_hop(d, FAULT_PARENT, "", "no tunnel through", "it gave no HTTP answer to CONNECT");
    else if (status == 407)
        fail(d, FAULT_PARENT, "check `user` and `password` under gateway.upstream.proxy",
             "the parent proxy refused the gateway's login (407)");
    else if (status >= 300)
        fail(d, FAULT_PARENT, "have the parent proxy allow it, or add the host to its `bypass`",
             "the parent proxy answered %u to CONNECT %s:%u", status, url->host.text, url->port);
    else
        greet_origin(d);
}

static void begin(void *owner);

static void begin_again(struct dial *d)
{
    stream_close(d->outcome.transport, CLOSE_NOW);
    d->outcome = (struct dial_outcome){0};
    d->lookup = (struct lookup){0};
    d->race = (struct race){0};
    d->phase = DIAL_RESOLVING;
    begin(d);
}

static void check_handshake(struct dial *d)
{
    struct stream *transport = d->outcome.transport;
    if (stream_handshaking(transport))
        return;
    bool parent = d->phase == DIAL_PARENT_TLS;
    const char *whose = parent ? "the parent proxy " : "";
    const char *host = parent ? d->hop.host.text : d->request->url->host.text;
    const char *error = origin_tls_certificate_error(stream_tls(transport));
    bool lacks_issuer = origin_tls_lacks_issuer(stream_tls(transport));
    if (lacks_issuer && !d->had_bundle && origin_tls_add_bundle(d->settings->tls)) {
        begin_again(d);
    } else if (error) {
        fail(d, parent ? FAULT_PARENT : FAULT_ORIGIN_CERTIFICATE,
             lacks_issuer
                 ? "if a private CA signed it, add that CA's file to gateway.upstream.ca_files"
                 : "no setting accepts such a certificate; a tls:// rule leaves it to the client",
             "the certificate of %s%s cannot be trusted: %s", whose, host, error);
    } else if (stream_input_state(transport) == INPUT_BROKEN) {
        fail(d, parent ? FAULT_PARENT : FAULT_ORIGIN_TLS,
             "it must speak TLS 1.2 or later on this port; if it wants a client certificate, add "
             "one to gateway.upstream.client_certificates",
             "TLS with %s%s failed: %s", whose, host, stream_error(transport));
    } else if (parent) {
        greet_parent(d);
    } else {
        d->outcome.verified = true;
        d->outcome.version = origin_tls_chose_http2(stream_tls(transport)) ? HTTP_2 : HTTP_1;
        finish(d);
    }
}

static void on_transport(void *owner)
{
    struct dial *d = owner;
    if (d->phase == DIAL_PARENT_CONNECT)
        read_parent_answer(d);
    else
        check_handshake(d);
}

/* A connection to one of this machine's addresses comes from that same address. */
static bool reached_own_listener(const struct dial *d, int fd, const struct endpoint *to)
{
    struct guard guard = guard_of(d);
    struct endpoint local;
    return !d->request->unguarded && guard_wildcard_listener(&guard, to->port) &&
           (!net_local_endpoint(fd, &local) || address_equal(&local.address, &to->address));
}

static void fail_to_connect(struct dial *d, const struct endpoint *to, int error)
{
    if (error == EDQUOT) {
        fail(d, FAULT_TOO_MANY,
             "let some requests finish, or raise the gateway's hard limit on open files",
             "this sandbox has its share of the gateway's file descriptors open");
        return;
    }
    if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS) {
        fail_for_resources(d, error);
        return;
    }
    char address[ADDRESS_TEXT_BYTES];
    AUTO_BUF struct buf why = {0};
    buf_printf(&why, "%s (%s)", strerrordesc_np(error), endpoint_format(to, address));
    fail_hop(d, error == ETIMEDOUT ? FAULT_CONNECT_TIMEOUT : FAULT_CONNECT,
             "the policy allows it; check that the service is up and that the gateway has a route",
             "cannot connect to", buf_text(&why));
}

static void on_connected(void *owner, int fd, const struct endpoint *to, int error)
{
    struct dial *d = owner;
    if (fd < 0) {
        fail_to_connect(d, to, error);
        return;
    }
    if (reached_own_listener(d, fd, to)) {
        close(fd);
        refuse(d, to, ADDRESS_OWN_LISTENER);
        return;
    }
    net_probe_when_silent(fd, PROBE_AFTER_S);
    d->outcome.address = *to;
    d->outcome.needs_permit = !d->through_parent && !d->request->unguarded &&
                              guard_classify(&to->address) != ADDRESS_PUBLIC;
    d->outcome.transport = stream_open(d->settings->loop, fd);
    if (!d->outcome.transport) {
        fail_for_resources(d, ENOMEM);
        return;
    }
    stream_set_quota(d->outcome.transport, d->request->quota);
    stream_set_owner(d->outcome.transport, on_transport, d);
    /* A backend's answers are secrets. It gets HTTP/1, whose bodies are nowhere but here. */
    if (d->request->unguarded)
        stream_wipe_input(d->outcome.transport);
    if (!d->through_parent)
        greet_origin(d);
    else if (d->hop.scheme == SCHEME_HTTPS)
        start_tls(d, DIAL_PARENT_TLS, &(struct origin_tls_options){.host = &d->hop.host});
    else
        greet_parent(d);
}

static void connect_to(struct dial *d, const struct address *addresses, size_t count)
{
    struct guard guard = guard_of(d);
    struct address permitted[LOOKUP_ADDRESSES];
    size_t permitted_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct endpoint to = {addresses[i], d->hop.port};
        struct guard_verdict verdict = guard_judge(&guard, &to);
        if (verdict.kind == ADDRESS_OWN_LISTENER && !d->request->unguarded) {
            refuse(d, &to, verdict.kind);
            return;
        }
        /* The parent, like a backend, is the operator's own choice. */
        if (verdict.permitted || d->request->unguarded || d->through_parent)
            permitted[permitted_count++] = addresses[i];
    }
    if (!permitted_count) {
        struct endpoint first = {addresses[0], d->hop.port};
        refuse(d, &first, guard_judge(&guard, &first).kind);
        return;
    }
    d->phase = DIAL_CONNECTING;
    d->race.quota = d->request->quota;
    race_start(&d->race, d->settings->loop, permitted, permitted_count, d->hop.port, on_connected,
               d);
}

static void on_resolved(void *owner)
{
    struct dial *d = owner;
    if (d->lookup.fault)
        fail_hop(d, d->lookup.fault,
                 "the policy allows it; check the name, and gateway.upstream.resolvers or .hosts",
                 "cannot resolve", d->lookup.reason);
    else
        connect_to(d, d->lookup.addresses, d->lookup.count);
}

static void begin(void *owner)
{
    struct dial *d = owner;
    const struct address loopback[] = {address_from_v4(0x7f000001), {{[15] = 1}}};
    bool named_by_operator = d->request->unguarded || d->through_parent;
    if (slice_equal(host_slice(&d->hop.host), SLICE(LOOPBACK_HOST)))
        connect_to(d, loopback, COUNT_OF(loopback));
    else if ((named_by_operator ? resolver_search : resolver_lookup)(
                 d->settings->resolver, &d->lookup, &d->hop.host, on_resolved, d))
        on_resolved(d);
}

static void on_deadline(void *owner)
{
    static const char hint[] = "try again, or raise gateway.timeouts.connect";
    struct dial *d = owner;
    switch (d->phase) {
    case DIAL_RESOLVING:
        fail_hop(d, FAULT_DNS_TIMEOUT, hint, "cannot resolve", "timed out");
        break;
    case DIAL_CONNECTING:
    case DIAL_PARENT_TLS:
        fail_hop(d, FAULT_CONNECT_TIMEOUT, hint, "cannot connect to", "timed out");
        break;
    case DIAL_PARENT_CONNECT:
        fail(d, FAULT_CONNECT_TIMEOUT, hint, "the parent proxy did not reach %s in time",
             d->request->url->host.text);
        break;
    case DIAL_ORIGIN_TLS:
        fail(d, FAULT_CONNECT_TIMEOUT, hint, "the TLS handshake with %s timed out",
             d->request->url->host.text);
        break;
    }
}

struct dial *dial_start(const struct settings *settings, const struct upstream_request *request,
                        SSL_SESSION **session, dial_callback *done, void *owner)
{
    struct dial *d = calloc(1, sizeof *d);
    if (!d)
        return NULL;
    const struct gateway_spec *gateway = &settings->policy->gateway;
    d->settings = settings;
    d->request = request;
    d->session = session;
    d->done = done;
    d->owner = owner;
    d->through_parent = parent_carries(settings->policy, &request->url->host);
    d->hop = d->through_parent ? gateway->upstream.proxy->url : *request->url;
    timer_init(&d->deadline, settings->loop, on_deadline, d);
    timer_start(&d->deadline, gateway->timeouts.connect_ms);
    task_schedule(settings->loop, &d->first, begin, d);
    return d;
}

#include "proxy/conn/refusal.h"

#include "proxy/exchange/record.h"
#include "proxy/exchange/reply.h"

struct reply refusal_for_destination(struct arena *arena, struct url url,
                                     const struct decision *decision, enum connect_reply asked_by)
{
    /* The hint names a rule for the web where the port suggests it, since that is the narrower. */
    if (url.port == scheme_port(SCHEME_HTTP))
        url.scheme = SCHEME_HTTP;
    else if (url.port == scheme_port(SCHEME_HTTPS) || url.scheme == SCHEME_TLS)
        url.scheme = SCHEME_HTTPS;
    struct reply reply = {0};
    reply_explain(&reply, arena, decision, &(struct policy_query){.url = &url});
    if (decision->fault != FAULT_NOT_ALLOWED)
        return reply;
    /* A proxy's client is refused before it has shown its protocol, or the name that it wants. */
    if (asked_by == CONNECT_REPLY_SOCKS && url.host.is_address)
        reply.hint = arena_printf(arena,
                                  "%.*s; or, if the client resolved an allowed name itself, have "
                                  "it send the name (socks5h://, not socks5://)",
                                  SLICE_ARG(reply.hint));
    else if (asked_by == CONNECT_REPLY_CONNECT && url.scheme == SCHEME_HTTPS &&
             url.port != scheme_port(SCHEME_HTTPS))
        reply.hint = arena_printf(
            arena, "%.*s; for another protocol than HTTPS, such as SSH, begin the rule with tcp://",
            SLICE_ARG(reply.hint));
    return reply;
}

static struct url destination_url(const struct client *c)
{
    const struct client_destination *to = &c->destination;
    return (struct url){to->tls ? SCHEME_TLS : SCHEME_TCP, to->port, to->host};
}

static void refuse(struct client *c, const struct reply *reply, const struct rule *rule)
{
    struct url url = destination_url(c);
    record_refused_connection(&c->pipeline->exchanges,
                              &(struct refused_connection){c->tenant, &c->peer, &url, rule, reply});
    struct stream *transport = client_take_transport(c);
    bool replied = client_send_pending_refusal(c, transport, reply);
    stream_close(transport,
                 replied || (transport && stream_tls(transport)) ? CLOSE_CLEAN : CLOSE_CUT);
    client_close(c);
}

void client_refuse(struct client *c, enum fault fault, const char *reason, const char *hint)
{
    refuse(c, &(struct reply){fault, slice_of(reason ? reason : ""), slice_of(hint ? hint : "")},
           NULL);
}

void client_refuse_server_name(struct client *c)
{
    client_refuse(c, FAULT_NAME_MISMATCH, "the TLS server name is not the host connected to",
                  "send that host's own name as the server name (SNI)");
}

void client_refuse_protocol(struct client *c, enum fault fault, const char *reason)
{
    AUTO_ARENA struct arena arena = {0};
    struct slice hint = hint_for_tunnel(&arena, &c->destination.host, c->destination.port, false);
    refuse(c, &(struct reply){fault, slice_of(reason), hint}, NULL);
}

bool client_refuse_if_denied(struct client *c)
{
    const struct ruleset *ruleset = client_ruleset(c);
    struct decision decision;
    if (c->destination.sni_differs) {
        client_refuse_server_name(c);
        return true;
    }
    if (!ruleset || !c->destination.port_known ||
        client_decide(c, ruleset, &decision) != CONN_MODE_NONE)
        return false;
    AUTO_ARENA struct arena arena = {0};
    struct reply reply =
        refusal_for_destination(&arena, destination_url(c), &decision, c->pending_reply);
    refuse(c, &reply, decision.rule);
    return true;
}

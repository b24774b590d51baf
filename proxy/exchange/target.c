#include "proxy/exchange/target.h"

#include "dns/name_map.h"

#define FORWARD_TO SLICE("X-Forward-To")

static bool is_web(enum scheme scheme)
{
    return scheme == SCHEME_HTTP || scheme == SCHEME_HTTPS;
}

static enum fault read_scheme(struct exchange *x, enum scheme implied, enum scheme *scheme)
{
    struct slice stated = x->request->scheme;
    *scheme = implied;
    if (!stated.len ||
        slice_equal_nocase(stated, implied == SCHEME_HTTP ? SLICE("ws") : SLICE("wss")) ||
        (scheme_parse(stated, scheme) && is_web(*scheme)))
        return FAULT_NONE;
    return exchange_refuse(x, FAULT_BAD_URL, "the request's scheme is neither http nor https");
}

static enum fault read_authority(struct exchange *x, uint16_t default_port)
{
    if (authority_parse(x->request->authority, default_port, &x->url.host, &x->url.port))
        return FAULT_NONE;
    return exchange_refuse(x, FAULT_BAD_URL, "the request has no valid host");
}

/* A URL that names only an origin takes the request's own path; the same goes for the query. */
static enum fault read_forward_to(struct exchange *x, struct slice text)
{
    struct url asked = x->url;
    if (http_field_count(&x->request->fields, FORWARD_TO) > 1 || !url_parse(text, &x->url) ||
        !is_web(x->url.scheme)) {
        exchange_refuse(x, FAULT_BAD_URL, "X-Forward-To is not one http or https URL");
        return exchange_hint(x, "send it once, as in X-Forward-To: https://api.example.com/v1/x");
    }
    if (slice_equal(x->url.path, SLICE("/")) && !x->url.query.len)
        x->url.path = asked.path;
    if (!x->url.query.len)
        x->url.query = asked.query;
    http_field_remove(&x->request->fields, FORWARD_TO);
    return FAULT_NONE;
}

static enum fault read_proxy_request(struct exchange *x)
{
    const struct field *forward_to = http_field_find(&x->request->fields, FORWARD_TO);
    if (forward_to)
        return read_forward_to(x, forward_to->value);
    TRY(read_scheme(x, SCHEME_HTTP, &x->url.scheme));
    return read_authority(x, scheme_port(x->url.scheme));
}

static enum fault read_bound_request(struct exchange *x, const struct client_destination *to)
{
    struct url *url = &x->url;
    enum scheme stated;
    url->scheme = to->tls ? SCHEME_HTTPS : SCHEME_HTTP;
    url->host = to->host;
    url->port = to->port_known ? to->port : scheme_port(url->scheme);
    TRY(read_scheme(x, url->scheme, &stated));
    if (x->request->authority.len)
        TRY(read_authority(x, url->port));
    x->has_url = true;
    if (to->sni_differs)
        exchange_refuse(x, FAULT_NAME_MISMATCH,
                        "the connection is to %s, but its TLS server name is another host",
                        to->host.text);
    else if (stated != url->scheme || (to->port_known && url->port != to->port) ||
             (to->named && !slice_equal(host_slice(&url->host), host_slice(&to->host))))
        exchange_refuse(x, FAULT_NAME_MISMATCH,
                        "the connection is to %s://%s:%u, but the request is for %s://%s:%u",
                        scheme_name(url->scheme), to->host.text, to->port, scheme_name(stated),
                        url->host.text, url->port);
    return x->reply.fault;
}

static struct slice join(struct arena *arena, struct slice path, struct slice query)
{
    if (!query.len || path.at + path.len == query.at)
        return (struct slice){path.at, path.len + query.len};
    return arena_printf(arena, "%.*s%.*s", SLICE_ARG(path), SLICE_ARG(query));
}

/* What was judged is what is sent: the origin gets this URL, and not the client's spelling. */
static enum fault rewrite_head(struct exchange *x)
{
    struct buf *text = &x->all->text;
    buf_truncate(text, 0);
    url_write_authority(&x->url, text);
    x->request->scheme = slice_of(scheme_name(x->url.scheme));
    x->request->authority = arena_copy(&x->arena, buf_slice(text));
    x->request->target = join(&x->arena, x->url.path, x->url.query);
    return text->failed || x->arena.failed ? exchange_out_of_memory(x) : FAULT_NONE;
}

enum fault target_resolve(struct exchange *x, const struct client_destination *destination)
{
    if (!url_set_target(&x->url, x->request->target))
        return exchange_refuse(x, FAULT_BAD_URL, "the request's target is not a path");
    TRY(destination->port ? read_bound_request(x, destination) : read_proxy_request(x));
    x->has_url = true;
    if (x->ruleset)
        route_rewrite(x->ruleset, &x->url, &x->arena);
    return rewrite_head(x);
}

void target_for_record(struct exchange *x, const struct client_destination *destination)
{
    if (!slice_equal(x->request->method, SLICE("CONNECT"))) {
        UNUSED enum fault lesser_fault = target_resolve(x, destination);
        return;
    }
    x->url.scheme = SCHEME_HTTPS;
    x->has_url = authority_parse(x->request->authority, 0, &x->url.host, &x->url.port);
    if (x->has_url)
        target_restore_name(x->tenant, &x->url.host);
}

bool target_restore_name(const struct tenant *tenant, struct host *host)
{
    struct address address;
    struct host name;
    bool synthetic = host->is_address && tenant && address_parse(host_slice(host), &address) &&
                     name_map_name(tenant->names, &address, &name);
    if (synthetic)
        *host = name;
    return synthetic;
}

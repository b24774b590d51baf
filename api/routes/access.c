/* Which sandbox and port a request is for, and whether it may go in.
 *
 * The target is in the host name, PORT-ID.DOMAIN, or else in E2b-Sandbox-Id and E2b-Sandbox-Port. A
 * signed URL for /files may have neither, and is then for the sandbox whose token signed it. */
#include "api/fleet/directory.h"
#include "api/fleet/parking.h"
#include "api/inside/inside.h"
#include "api/routes/routes.h"
#include "base/clock.h"
#include "base/encoding.h"

#include <openssl/crypto.h>

enum { AUTO_RESUME_LEAST_MS = 5 * 60 * 1000, HEALTH_PROBE_MS = 5000 };

static bool same_secret(struct slice given, struct slice expected)
{
    return given.len && given.len == expected.len &&
           CRYPTO_memcmp(given.at, expected.at, given.len) == 0;
}

static bool has_token(const struct api_request *r, const char *header, const char *member)
{
    return same_secret(api_header(r, header), slice_of(json_text(r->sandbox->record, member)));
}

struct signed_url {
    const char *signature, *path, *user, *expiration;
};

/* False if the request is none. */
static bool read_signed_url(struct api_request *r, struct signed_url *url)
{
    if (!slice_equal(r->path, SLICE("/files")))
        return false;
    *url = (struct signed_url){api_query(r, "signature"), api_query(r, "path"),
                               api_query(r, "username"), api_query(r, "signature_expiration")};
    return url->signature != NULL;
}

static bool is_signed_by(const struct api_request *r, const struct signed_url *url,
                         const struct api_sandbox *sandbox)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf expected = {0};
    char hash[SHA256_BYTES];
    bool reads = api_method_is(r, "GET") || api_method_is(r, "HEAD");
    buf_printf(&text, "%s:%s:%s:%s", url->path ? url->path : "", reads ? "read" : "write",
               url->user ? url->user : "", json_text(sandbox->record, "token"));
    if (url->expiration)
        buf_printf(&text, ":%s", url->expiration);
    digest_sha256(buf_slice(&text), hash);
    buf_add_text(&expected, "v1_");
    base64_encode(&expected, (struct slice){hash, sizeof hash});
    if (text.failed || expected.failed)
        return false;
    buf_truncate(&expected, expected.len - strlen("="));
    return same_secret(slice_of(url->signature), buf_slice(&expected));
}

static struct api_sandbox *find_signer(const struct api_request *r, const struct signed_url *url)
{
    LIST_EACH (link, &r->api->sandboxes) {
        struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (sandbox->named && is_signed_by(r, url, sandbox))
            return sandbox;
    }
    return NULL;
}

static bool check_signature(struct api_request *r, const struct signed_url *url)
{
    uint64_t expires_s;
    if (!is_signed_by(r, url, r->sandbox))
        return api_fail(r, 401, "invalid signature");
    if (url->expiration && (!slice_to_u64(slice_of(url->expiration), &expires_s) ||
                            expires_s < (uint64_t)clock_wall_ms() / 1000))
        return api_fail(r, 401, "signature is already expired");
    return true;
}

static bool check_access(struct api_request *r)
{
    struct signed_url url;
    if (has_token(r, "X-Access-Token", "token"))
        return true;
    if (r->port == API_ENVD_PORT && read_signed_url(r, &url))
        return check_signature(r, &url);
    /* The SDKs manage the interpreter's contexts with the traffic token alone. */
    bool contexts = r->port == API_INTERPRETER_PORT && slice_starts(r->path, SLICE("/contexts"));
    if (!contexts && (r->port == API_ENVD_PORT || r->port == API_INTERPRETER_PORT))
        return api_fail(r, 401,
                        "unauthorized access, please provide a valid access token or method "
                        "signing if supported");
    const json_t *network = json_object_get(r->sandbox->record, "network");
    if (has_token(r, "E2B-Traffic-Access-Token", "traffic_token") ||
        (!contexts && json_flag(network, "allowPublicTraffic", true)))
        return true;
    return api_fail(r, 403,
                    "this port of the sandbox is not public; send its traffic access token in the "
                    "header e2b-traffic-access-token");
}

static void refuse_absent(struct api_request *r, struct slice id, const char *message)
{
    json_t *name = json_stringn(id.at, LESSER(id.len, API_NAME_BYTES));
    api_reply_json(r, 502,
                   json_pack("{ss so* si}", "message", message, "sandboxId", name, "code", 502));
}

static void enter(struct api_request *r);

static void on_changed(void *request, UNUSED json_t *result, const char *failure)
{
    struct api_request *r = request;
    if (failure)
        refuse_absent(r, slice_of(r->sandbox->id),
                      r->sandbox->named ? failure : "The sandbox was not found");
    else
        enter(r);
}

static void on_moved(void *request, UNUSED json_t *result, UNUSED const char *failure)
{
    access_serve(request);
}

/* An SDK whose request is cut asks for /health to learn why, which must not undo the pause. */
static bool resumes(const struct api_request *r)
{
    const struct api_sandbox *sandbox = r->sandbox;
    bool is_probe = r->port == API_ENVD_PORT && slice_equal(r->path, SLICE("/health")) &&
                    sandbox->cut_ms && clock_ms() - sandbox->cut_ms < HEALTH_PROBE_MS;
    return json_flag(sandbox->record, "auto_resume", false) && !is_probe;
}

static void enter(struct api_request *r)
{
    struct api_sandbox *sandbox = r->sandbox;
    const json_t *record = sandbox->record;
    struct problem problem;
    if (!route_check_not_in_doubt(r))
        return;
    if (sandbox->move.state == MOVE_UNDER_WAY || (resumes(r) && sandbox_awaits_parking(sandbox))) {
        sandbox_await(sandbox, route_wait(r, on_moved));
    } else if (sandbox_is_changing(sandbox)) {
        sandbox_await(sandbox, route_wait(r, on_changed));
    } else if (sandbox->state == SANDBOX_RUNNING && sandbox->guest) {
        list_append(&sandbox->requests, &r->in_flight);
        inside_serve(r);
    } else if (!sandbox_is_paused(sandbox)) {
        refuse_absent(r, slice_of(sandbox->id), "The sandbox was not found");
    } else if (!resumes(r)) {
        refuse_absent(r, slice_of(sandbox->id), "The sandbox is paused; connect to resume it");
    } else if (sandbox->state == SANDBOX_SAVED && sandbox_check_room(r->api, NULL, &problem)) {
        api_fail(r, 503, "%s", problem.text);
    } else {
        int64_t timeout_ms = GREATER(json_count(record, "timeout_ms", 0), AUTO_RESUME_LEAST_MS);
        int64_t longest = template_longest_timeout_ms(r->api, json_object_get(record, "launch"));
        sandbox_run_for(sandbox, LESSER(timeout_ms, longest), route_wait(r, on_changed));
    }
}

static bool read_port(struct slice text, uint16_t *port)
{
    uint64_t number;
    if (!slice_to_u64(text, &number) || !number || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

/* The domain is not compared, so that any name that leads here will do. */
static bool target_in_host(struct api_request *r, struct slice *id)
{
    struct slice rest = r->head->authority, label, port;
    if (!slice_take_until(&rest, '.', &label) || !slice_take_until(&label, '-', &port) ||
        label.len != API_ID_BYTES || !read_port(port, &r->port))
        return false;
    *id = label;
    return true;
}

/* Empty if the request names none. */
static struct slice target_id(struct api_request *r)
{
    struct slice id = api_header(r, "E2b-Sandbox-Id");
    target_in_host(r, &id);
    return id;
}

static void refuse_unknown(struct api_request *r)
{
    struct slice id = target_id(r);
    if (id.len)
        refuse_absent(r, id, "The sandbox was not found");
    else
        api_fail(r, 401, "invalid signature");
}

static void serve_again(struct api_request *r)
{
    access_serve(r);
}

static void on_taken(void *request, UNUSED json_t *result, const char *failure)
{
    if (failure)
        api_fail(request, 503, "%s", failure);
    else
        access_serve(request);
}

static void on_parked(struct api_request *r, json_t *parked)
{
    struct api_sandbox view = parked_view(r->api, parked);
    r->sandbox = &view;
    if (!view.key) {
        refuse_unknown(r);
    } else if (check_access(r)) {
        if (json_flag(view.record, "auto_resume", false))
            route_take_parked(r, view.key, parked, on_taken);
        else
            enter(r);
    }
    r->sandbox = NULL;
}

bool access_serve(struct api_request *r)
{
    static const struct search_events events = {refuse_unknown, serve_again, on_parked};
    struct slice id = api_header(r, "E2b-Sandbox-Id"), port = api_header(r, "E2b-Sandbox-Port");
    struct signed_url url;
    r->port = API_ENVD_PORT;
    if (!target_in_host(r, &id) && id.len && port.len && !read_port(port, &r->port))
        return !api_fail(r, 400, "E2b-Sandbox-Port must be a number from 1 to 65535");
    if (!id.len && !read_signed_url(r, &url))
        return false;
    r->sandbox = id.len ? sandbox_find(r->api, id) : find_signer(r, &url);
    if (r->is_broadcast) {
        fleet_answer_search(r, r->sandbox != NULL);
    } else if (!r->sandbox && r->api->fleet) {
        /* As inside_serve does, so that the other node learns that the client has left. */
        http_stream_forbid_half_close(r->stream);
        fleet_search(r, id, &events);
    } else if (!r->sandbox) {
        refuse_unknown(r);
    } else if (check_access(r)) {
        enter(r);
    }
    return true;
}

const char *access_domain(struct api_request *r)
{
    const struct api *api = r->api;
    const char *domain = api->spec->domain;
    struct slice reached = r->head->authority, text;
    struct host host;
    uint16_t port, usual_port = api->spec->listen.cert ? 443 : 80;
    if (authority_parse(reached, 1, &host, &port) && slice_take_prefix(&reached, SLICE("api.")) &&
        slice_starts(reached, slice_of(domain)))
        text = arena_copy(&r->arena, reached);
    else if (domain && (strchr(domain, ':') || api->endpoint.port == usual_port))
        return domain;
    else
        text = arena_printf(&r->arena, "%s:%u", domain ? domain : "localhost", api->endpoint.port);
    return text.at ? text.at : "";
}

/* The listener of `api.admin`: /healthz, /readyz and /metrics. Nothing here changes any state. */
#include "api/fleet/fleet.h"
#include "api/routes/routes.h"

#include <inttypes.h>

static void write_family(struct buf *out, const char *type, const char *name, const char *help)
{
    buf_printf(out, "# HELP yett_api_%s %s\n# TYPE yett_api_%s %s\n", name, help, name, type);
}

static void write_single(struct buf *out, const char *type, const char *name, const char *help,
                         uint64_t value)
{
    write_family(out, type, name, help);
    buf_printf(out, "yett_api_%s %" PRIu64 "\n", name, value);
}

static void write_sandboxes(const struct api *api, struct buf *out)
{
    static const char *const states[] = {
        [SANDBOX_STARTING] = "starting", [SANDBOX_POOLED] = "pooled", [SANDBOX_RUNNING] = "running",
        [SANDBOX_FROZEN] = "frozen",     [SANDBOX_SAVING] = "saving", [SANDBOX_SAVED] = "saved",
        [SANDBOX_ENDING] = "ending",
    };
    size_t counts[COUNT_OF(states)] = {0};
    LIST_EACH (link, &api->sandboxes)
        counts[CONTAINER_OF(link, struct api_sandbox, link)->state]++;
    write_family(out, "gauge", "sandboxes", "Sandboxes on this host.");
    for (size_t i = 0; i < COUNT_OF(states); i++)
        buf_printf(out, "yett_api_sandboxes{state=\"%s\"} %zu\n", states[i], counts[i]);
    write_single(out, "gauge", "sandboxes_limit", "How many may have processes at once.",
                 api->spec->sandboxes);
    write_family(out, "histogram", "create_seconds", "From a create until the sandbox runs.");
    histogram_write(&api->pooled_creates, api_create_bounds_ms, "yett_api_create_seconds",
                    "from=\"pool\"", out);
    histogram_write(&api->fresh_creates, api_create_bounds_ms, "yett_api_create_seconds",
                    "from=\"fresh\"", out);
    write_single(out, "counter", "create_failures_total", "Creates that began and did not finish.",
                 api->failed_creates);
}

static void write_pools(const struct api *api, struct buf *out)
{
    write_family(out, "gauge", "pool_ready", "Sandboxes that a pool can give out now.");
    LIST_EACH (link, &api->templates) {
        const struct api_template *template = CONTAINER_OF(link, struct api_template, link);
        buf_printf(out, "yett_api_pool_ready{template=\"%s\"} %zu\n", template->name,
                   template->pooled_count);
    }
    write_family(out, "gauge", "pool_size", "How many a pool is to have.");
    LIST_EACH (link, &api->templates) {
        const struct api_template *template = CONTAINER_OF(link, struct api_template, link);
        buf_printf(out, "yett_api_pool_size{template=\"%s\"} %zu\n", template->name,
                   template->pool_size);
    }
}

static void write_fleet(const struct api *api, struct buf *out)
{
    struct fleet_status status = fleet_status(api->fleet);
    write_single(out, "gauge", "fleet_nodes", "Nodes that this one knows, itself included.",
                 status.nodes);
    write_single(out, "gauge", "fleet_store_up", "Whether this node can use the store.",
                 status.store_is_up);
    write_single(out, "gauge", "fleet_draining", "Whether this node is draining.", api->draining);
    write_single(out, "counter", "fleet_forwarded_total", "Requests passed to another node.",
                 status.forwarded);
    write_single(out, "counter", "fleet_parked_total", "Sandboxes that this node has parked.",
                 status.parked);
    write_single(out, "counter", "fleet_taken_total", "Parked sandboxes that this node has taken.",
                 status.taken);
}

static void serve_metrics(struct api_request *r)
{
    AUTO_BUF struct buf text = {0};
    write_sandboxes(r->api, &text);
    write_pools(r->api, &text);
    if (r->api->fleet)
        write_fleet(r->api, &text);
    if (text.failed)
        api_fail(r, 503, "the service is out of memory");
    else
        api_reply(r, 200, "text/plain; version=0.0.4; charset=utf-8", buf_slice(&text));
}

/* A node without its store stays ready, since it still serves the sandboxes that are running. */
void route_serve_readiness(struct api_request *r)
{
    if (r->api->draining)
        api_fail(r, 503, "this node is draining");
    else if (r->api->fleet && fleet_status(r->api->fleet).has_wrong_keys)
        api_fail(r, 503, FLEET_WRONG_KEYS);
    else
        api_reply(r, 200, "text/plain; charset=utf-8", SLICE("Health check successful"));
}

void routes_dispatch_admin(struct api_request *r)
{
    if (!api_method_is(r, "GET") && !api_method_is(r, "HEAD"))
        api_fail(r, 405, "the admin listener is read-only");
    else if (slice_equal(r->path, SLICE("/healthz")))
        api_reply(r, 200, "text/plain; charset=utf-8", SLICE("ok\n"));
    else if (slice_equal(r->path, SLICE("/readyz")))
        route_serve_readiness(r);
    else if (slice_equal(r->path, SLICE("/metrics")))
        serve_metrics(r);
    else
        api_fail(r, 404, "try /healthz, /readyz or /metrics");
}

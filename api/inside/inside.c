/* Routes a request into a sandbox, and answers those that need no guest. */
#include "api/inside/inside.h"

#include "api/http/members.h"
#include "api/inside/rpc.h"

static void free_inside(struct inside *inside)
{
    processes_free(inside);
    watchers_free(inside);
    interpreter_free(inside);
    free(inside);
}

static void serve_health(struct api_request *r)
{
    api_reply(r, 204, NULL, SLICE(""));
}

static void serve_envs(struct api_request *r)
{
    json_t *variables = json_object_get(r->sandbox->record, "env");
    api_reply_json(r, 200, variables ? json_incref(variables) : json_object());
}

static void on_samples(void *request, json_t *samples, const char *failure)
{
    struct api_request *r = request;
    const json_t *limits = json_object_get(r->sandbox->record, "limits");
    json_int_t at_ms, permille, used, disk, total = json_count(limits, "memory_bytes", 0);
    if (failure || json_unpack(json_array_get(samples, json_array_size(samples) - 1), "[IIII]",
                               &at_ms, &permille, &used, &disk) != 0) {
        api_fail(r, 503, "%s", failure ? failure : "the sandbox has not been measured yet");
        return;
    }
    api_reply_json(r, 200,
                   json_pack("{sI sI sf sI sI sI sI sI sI}", "ts", at_ms / 1000, "cpu_count",
                             (json_int_t)json_count(limits, "cpus", 1), "cpu_used_pct",
                             (double)permille / 10, "mem_total", total, "mem_used", used,
                             "mem_total_mib", total / MIB, "mem_used_mib", used / MIB, "disk_used",
                             disk, "disk_total", (json_int_t)json_count(limits, "disk_bytes", 0)));
}

static void serve_metrics(struct api_request *r)
{
    r->wait = (struct api_wait){.done = on_samples, .owner = r};
    sandbox_call(r->sandbox, json_pack("{ss}", "type", "metrics"), &r->wait);
}

static void refuse_compose(struct api_request *r)
{
    api_fail(r, 501, "yett does not compose files; run `cat` in the sandbox");
}

static void serve_envd(struct api_request *r)
{
    static const struct {
        const char *method, *path;
        void (*serve)(struct api_request *);
    } routes[] = {
        {"GET", "/health", serve_health},   {"GET", "/envs", serve_envs},
        {"GET", "/metrics", serve_metrics}, {"GET", "/files", download_serve},
        {"POST", "/files", upload_serve},   {"POST", "/files/compose", refuse_compose},
    };
    bool other_method = false;
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (!slice_equal(r->path, slice_of(routes[i].path)))
            continue;
        other_method = true;
        if (api_method_is(r, routes[i].method)) {
            routes[i].serve(r);
            return;
        }
    }
    if (!rpc_serve(r))
        api_fail(r, other_method ? 405 : 404, "a sandbox has no route %.*s %.200s",
                 SLICE_ARG(r->head->method), api_decode(r, r->path, false));
}

void inside_serve(struct api_request *r)
{
    struct api_sandbox *sandbox = r->sandbox;
    if (!sandbox->inside) {
        sandbox->inside = must_calloc(1, sizeof *sandbox->inside);
        sandbox->inside->sandbox = sandbox;
        sandbox->free_inside = free_inside;
    }
    /* The SDKs stop a watcher or a cell by closing the connection, when nothing is being sent. */
    http_stream_forbid_half_close(r->stream);
    if (r->port == API_ENVD_PORT)
        serve_envd(r);
    else
        port_serve(r);
}

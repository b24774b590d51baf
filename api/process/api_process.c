#include "api/fleet/fleet.h"
#include "api/http/server.h"
#include "api/process/state.h"
#include "api/routes/routes.h"
#include "api/templates/build.h"
#include "api/templates/snapshot.h"
#include "gateway/confine.h"

#include <sys/prctl.h>
#include <sys/resource.h>

/* In the gateway's worker, which needs the most. */
enum { API_DESCRIPTORS_EACH = 8 };

/* The first process sends `reloaded` or `drain`, and closes the channel to end this one. */
static void on_parent_message(void *owner, struct message *message)
{
    struct api *api = owner;
    if (!message) {
        loop_stop(api->loop);
    } else if (message_is(message, "drain")) {
        fleet_drain(api->fleet);
    } else {
        pools_replace(api);
        timer_start(&api->catalog->sweep, 0);
    }
}

static void raise_descriptor_limit(const struct api_spec *spec)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_max / API_DESCRIPTORS_EACH < spec->sandboxes)
        say("warning: the limit on open files has room for about %zu sandboxes; raise it, or lower "
            "`api.sandboxes`",
            (size_t)(files.rlim_max / API_DESCRIPTORS_EACH));
}

static void tell_ready(void *owner)
{
    struct api *api = owner;
    channel_send(api->launcher, (struct message){json_pack("{ss}", "type", "ready")});
}

static bool join_fleet(struct service *service, struct api *api, struct problem *problem)
{
    struct fleet_secrets secrets = {.store_password.sensitive = true};
    bool done = fleet_secrets_receive(service, &secrets, problem) &&
                fleet_open(api, &service->fleet_endpoint, &secrets, tell_ready, problem);
    buf_free(&secrets.store_password);
    explicit_bzero(&secrets, sizeof secrets);
    return done;
}

/* NULL if there is no such listener. */
static struct api_server *serve(struct api *api, int *listener, SSL_CTX *tls,
                                void (*dispatch)(struct api_request *))
{
    int fd = *listener;
    *listener = -1;
    return fd < 0 ? NULL : api_server_open(api, api->loop, fd, tls, dispatch);
}

static void serve_until_stopped(struct service *service, struct api *api, SSL_CTX *tls)
{
    struct api_server *servers[] = {
        serve(api, &service->listener, tls, routes_dispatch),
        serve(api, &service->admin_listener, NULL, routes_dispatch_admin),
        serve(api, &service->fleet_listener, api->fleet ? fleet_listener_tls(api->fleet) : NULL,
              routes_dispatch_from_node),
    };
    templates_open(api);
    builds_end_leftovers(api);
    if (!api->fleet)
        tell_ready(api);
    loop_run(api->loop);
    for (size_t i = 0; i < COUNT_OF(servers); i++)
        api_server_close(servers[i]);
}

int api_process_run(struct service *service)
{
    const struct policy *policy = service->policy;
    const char *audit =
        policy->gateway.audit.path ? policy->gateway.audit.path : service->audit_path;
    struct api api = {.loop = must_have(loop_new()),
                      .policy = policy,
                      .spec = policy->api,
                      .endpoint = service->endpoint,
                      .directory = service->directory,
                      .audit_path = audit[0] == '/' ? audit : NULL,
                      .has_id_range = service->has_id_range,
                      .keys = &service->keys};
    prctl(PR_SET_NAME, "yett-api");
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit(api.spec);
    api.launcher = must_have(channel_open(api.loop, service->orders, on_parent_message, &api));
    service->orders = -1;

    /* Adopting comes first: a supervisor cannot check who a confined process is. */
    struct problem problem;
    SSL_CTX *tls = NULL;
    bool usable =
        catalog_open(&api, &problem) && sandboxes_adopt(&api, &problem) &&
        confine_memory(&problem) && (!api.spec->fleet || join_fleet(service, &api, &problem)) &&
        (!api.spec->listen.cert || (tls = api_server_load_tls(&api.spec->listen, &problem)));
    if (usable)
        serve_until_stopped(service, &api, tls);
    else
        say("%s", problem.text);
    snapshots_abandon(&api);
    builds_abandon(&api);
    fleet_close(&api);
    sandboxes_release(&api);
    catalog_close(&api);
    templates_close(&api);
    channel_free(api.launcher);
    loop_free(api.loop);
    return usable ? EXIT_SUCCESS : SERVICE_BAD_INPUT;
}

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

/* The first process sends `reloaded`, and closes the channel to end this one. */
static void on_parent_message(void *owner, struct message *message)
{
    struct api *api = owner;
    if (!message) {
        loop_stop(api->loop);
        return;
    }
    pools_replace(api);
    timer_start(&api->catalog->sweep, 0);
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
    int listener = service->listener;
    service->orders = service->listener = -1;

    /* Adopting comes first: a supervisor cannot check who a confined process is. */
    struct problem problem;
    struct api_server *server = NULL;
    if (catalog_open(&api, &problem) && sandboxes_adopt(&api, &problem) && confine_memory(&problem))
        server =
            api_server_open(&api, api.loop, listener, &api.spec->listen, routes_dispatch, &problem);
    if (server) {
        templates_open(&api);
        builds_end_leftovers(&api);
        channel_send(api.launcher, (struct message){json_pack("{ss}", "type", "ready")});
        loop_run(api.loop);
    } else {
        say("%s", problem.text);
    }
    int status = server ? EXIT_SUCCESS : SERVICE_BAD_INPUT;
    api_server_close(server);
    snapshots_abandon(&api);
    builds_cancel(&api, NULL, NULL, "the service was stopped during the build; build again");
    sandboxes_release(&api);
    catalog_close(&api);
    templates_close(&api);
    channel_free(api.launcher);
    loop_free(api.loop);
    return status;
}

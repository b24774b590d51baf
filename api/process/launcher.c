#include "api/http/members.h"
#include "api/process/state.h"
#include "base/dispatch.h"
#include "gateway/keeper/keeper.h"
#include "sandbox/descriptors.h"
#include "sandbox/supervisor/launch.h"

#include <sys/prctl.h>
#include <unistd.h>

static int connect_gateway(void *service, struct problem *problem)
{
    return keeper_connect(((struct service *)service)->control_path, problem);
}

static int reconnect_gateway(void *service, UNUSED const char *audit_path)
{
    struct problem ignored;
    return connect_gateway(service, &ignored);
}

static int refuse(int channel, const struct problem *why)
{
    UNUSED bool sent = message_send(
        channel, (struct message){json_pack("{ss}", "type", "ended"), slice_of(why->text)});
    return -1;
}

static bool choose_spec(const struct service *service, const json_t *launch,
                        struct sandbox_spec *spec, struct problem *problem)
{
    const char *name = json_text(launch, "template");
    const struct template_spec *template = api_spec_template(service->policy->api, name);
    if (!template)
        return problem_set(problem, "the policy no longer has the template %s; put it back", name);
    *spec = template->sandbox;
    spec->remove = true;
    spec->limits.timeout_ms = 0; /* It is the longest that a caller may ask for. */
    return true;
}

static int supervise(struct service *service, struct message *order,
                     const struct sandbox_spec *spec)
{
    const char *policy = json_string_value(json_object_get(order->json, "policy"));
    const char *saved = message_text(order, "saved");
    struct launch_managed managed = {
        .channel = message_take_fd(order, 0),
        .pooled = !policy,
        .saved_path = saved,
        .restore_path = message_flag(order, "resuming") ? saved : NULL,
    };
    setsid();
    prctl(PR_SET_NAME, "yett-supervisor");
    descriptors_drop_input_and_output();
    descriptors_close_others(&managed.channel, 1);
    service->lock = service->signals = service->orders = -1;
    sigprocmask(SIG_SETMASK, &service->caller_mask, NULL);
    return launch_sandbox(&(struct launch){
        .spec = spec,
        .id = message_text(order, "id"),
        .command = (char *[]){NULL},
        .detached = true,
        .managed = &managed,
        .policy_name = policy ? policy : "",
        .private_files = service->policy->private_files,
        .private_file_count = service->policy->private_file_count,
        .connect = connect_gateway,
        .reconnect = reconnect_gateway,
        .owner = service,
    });
}

int launcher_launch(struct service *service, struct message *order)
{
    struct problem problem;
    struct sandbox_spec spec;
    if (order->fd_count != 1)
        return -1;
    if (!choose_spec(service, json_object_get(order->json, "launch"), &spec, &problem))
        return refuse(order->fds[0], &problem);
    pid_t supervisor = fork();
    if (supervisor == 0)
        return supervise(service, order, &spec);
    if (supervisor > 0)
        return -1;
    problem_errno(&problem, "cannot start the sandbox's supervisor");
    return refuse(order->fds[0], &problem);
}

#include "api/http/members.h"
#include "api/process/state.h"
#include "api/sandboxes/template.h"
#include "base/dispatch.h"
#include "base/file.h"
#include "gateway/keeper/keeper.h"
#include "guest/host/program.h"
#include "guest/protocol.h"
#include "image/id_map.h"
#include "sandbox/control/managed.h"
#include "sandbox/descriptors.h"
#include "sandbox/supervisor/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

void launcher_open(struct service *service)
{
    struct id_map map;
    struct problem why;
    service->guest = guest_file_create();
    if (service->guest >= 0 && !guest_file_fill(service->guest))
        close_descriptor(&service->guest);
    if (id_map_choose(&map, &why) && map.kind != ID_MAP_SINGLE) {
        service->has_id_range = true;
        return;
    }
    id_map_explain_single(&why);
    say("sandboxes have one user, so there is no root on the host's system, and `user` is root in "
        "an image; %s",
        why.text);
}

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
    spec->remove = spec->user_account = true;
    spec->limits = launch_limits(service->policy->api, launch);
    if (*json_text(launch, "contents")) {
        spec->image = json_flag(launch, "image", false) ? json_text(launch, "contents") : NULL;
        spec->image_owner = API_IMAGE_OWNER;
    }
    if (!spec->user && (spec->image || service->has_id_range))
        spec->user = MANAGED_USER;
    spec->limits.timeout_ms = 0; /* It is the longest that a caller may ask for. */
    return true;
}

static int supervise(struct service *service, struct message *order, struct sandbox_spec *spec)
{
    const char *policy = json_string_value(json_object_get(order->json, "policy"));
    const char *saved = message_text(order, "saved");
    const json_t *launch = json_object_get(order->json, "launch");
    AUTO_FREE char *folder = path_join(service->directory, "contents");
    AUTO_FREE char *contents = path_join(folder, json_text(launch, "contents"));
    AUTO_BUF struct buf variables = {0};
    launch_add_variables(launch, &variables);
    struct launch_managed managed = {
        .channel = message_take_fd(order, 0),
        .pooled = !policy,
        .saved_path = saved,
        .guest = service->guest,
        .paused_image = message_text(order, "id"),
        .paused_owner = API_IMAGE_OWNER,
        .resuming = message_flag(order, "resuming"),
        .reboots = message_flag(order, "reboots"),
        .user = json_text(launch, "user"),
        .directory = json_text(launch, "directory"),
        .variables = buf_slice(&variables),
    };
    if (managed.resuming && spec->image) {
        spec->image = managed.paused_image;
        spec->image_owner = API_IMAGE_OWNER;
    } else if (managed.resuming) {
        managed.restore_path = saved;
    } else if (*json_text(launch, "contents") && !spec->image) {
        managed.restore_path = contents;
    }
    setsid();
    prctl(PR_SET_NAME, "yett-supervisor");
    descriptors_drop_input_and_output();
    descriptors_close_others((int[]){managed.channel, managed.guest}, 2);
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
    struct sandbox_spec spec = {0};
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

/* Moves a paused sandbox's or a template's files to and from the fleet's registry, in a process of
 * its own, which alone reads the login. */
#include "image/transfer.h"
#include "api/process/state.h"
#include "base/dispatch.h"
#include "base/file.h"
#include "image/format/reference.h"
#include "sandbox/descriptors.h"

#include <sys/prctl.h>
#include <unistd.h>

#define SAVED_FILES_TYPE "application/vnd.yett.files.v1"

bool transfer_check_settings(const struct fleet_spec *fleet, struct problem *problem)
{
    struct reference reference;
    if (fleet->login && access(fleet->login, R_OK) != 0)
        return problem_errno(problem, "cannot read %s, which `api.fleet.login` names",
                             fleet->login);
    return reference_parse(slice_of(fleet->repository), &reference, problem) ||
           problem_prefix(problem, "`api.fleet.registry`");
}

static bool push(const char *repository, const struct message *order,
                 struct registry_options *options, char digest[DIGEST_BYTES],
                 struct problem *problem)
{
    /* A registry deletes by digest, so each push gets a manifest that no other has. */
    AUTO_BUF struct buf tag = {0};
    AUTO_BUF struct buf destination = {0};
    buf_printf(&tag, "%s-", message_text(order, "id"));
    api_random_hex(&tag, 8);
    buf_printf(&destination, "%s:%s", repository, buf_text(&tag));
    options->title = buf_text(&tag);
    struct image_name name = {message_text(order, "id"), API_IMAGE_OWNER};
    return message_flag(order, "image")
               ? image_push(name, buf_text(&destination), options, digest, problem)
               : artifact_push(message_text(order, "path"), SAVED_FILES_TYPE,
                               buf_text(&destination), options, digest, problem);
}

static bool pull(const char *source, const struct message *order,
                 const struct registry_options *options, struct problem *problem)
{
    const char *path = message_text(order, "path");
    struct image_name name = {message_text(order, "id"), API_IMAGE_OWNER};
    if (!message_flag(order, "image"))
        return artifact_pull(source, SAVED_FILES_TYPE, path, options, problem);
    return image_pull(source, name, options, problem) &&
           file_write(path, SLICE(""), 0600, FILE_REPLACE, problem);
}

static bool transfer(const struct policy *policy, const struct message *order,
                     char digest[DIGEST_BYTES], struct problem *problem)
{
    const struct fleet_spec *fleet = policy->api->fleet;
    const char *action = message_text(order, "action");
    struct registry_network network = {0};
    if (fleet->login)
        setenv("REGISTRY_AUTH_FILE", fleet->login, 1);
    if (!registry_network_open(&network, policy, problem))
        return false;
    struct registry_options options = {.upstream = network.upstream,
                                       .stored_logins = true,
                                       .plain_http = fleet->plain_http,
                                       .shares_layers = true};
    if (strcmp(action, "push") == 0)
        return push(fleet->repository, order, &options, digest, problem);
    AUTO_BUF struct buf source = {0};
    buf_printf(&source, "%s@%s", fleet->repository, message_text(order, "digest"));
    return strcmp(action, "pull") == 0 ? pull(buf_text(&source), order, &options, problem)
                                       : manifest_delete(buf_text(&source), &options, problem);
}

static _Noreturn void run(const struct service *service, const struct message *order)
{
    int channel = order->fds[0];
    char digest[DIGEST_BYTES] = "";
    struct problem problem;
    prctl(PR_SET_NAME, "yett-transfer");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    descriptors_close_others(&channel, 1);
    sigprocmask(SIG_SETMASK, &service->caller_mask, NULL);
    signal(SIGPIPE, SIG_IGN);
    if (!transfer(service->policy, order, digest, &problem)) {
        say("`api.fleet.registry`: %s", problem.text);
        _exit(EXIT_FAILURE);
    }
    UNUSED bool sent = message_send(
        channel, (struct message){json_pack("{ss ss}", "type", "done", "digest", digest)});
    _exit(EXIT_SUCCESS);
}

void transfer_start(const struct service *service, const struct message *order)
{
    if (service->policy->api->fleet && order->fd_count == 1 && fork() == 0)
        run(service, order);
}

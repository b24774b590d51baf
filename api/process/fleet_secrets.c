/* The child sends a `key` for each of the fleet's and then `password`, or else `failed`. */
#include "api/fleet/fleet.h"
#include "api/process/state.h"
#include "gateway/confine.h"
#include "sandbox/descriptors.h"
#include "secrets/store.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static bool send_as(int channel, const char *type, struct slice bytes)
{
    return message_send(channel, (struct message){json_pack("{ss}", "type", type), bytes});
}

static bool send_secrets(const struct policy *policy, int channel, struct problem *problem)
{
    const struct fleet_spec *fleet = policy->api->fleet;
    for (size_t i = 0; i < fleet->key_count; i++) {
        AUTO_BUF struct buf text = {.sensitive = true};
        if (!secret_read_now(policy, fleet->keys[i], &text, problem))
            return problem_prefix(problem, "cannot read `api.fleet.keys`");
        struct slice key = slice_trim(buf_slice(&text));
        if (key.len < FLEET_KEY_LEAST_BYTES)
            return problem_set(problem,
                               "key %zu of `api.fleet.keys` has fewer than %d characters; make one "
                               "with: openssl rand -hex 32",
                               i + 1, FLEET_KEY_LEAST_BYTES);
        send_as(channel, "key", key);
    }
    AUTO_BUF struct buf password = {.sensitive = true};
    const struct secret_source *source = policy->gateway.store->password;
    if (source && !secret_read_now(policy, source, &password, problem))
        return problem_prefix(problem, "cannot read `gateway.store.password`");
    send_as(channel, "password", buf_slice(&password));
    return true;
}

void fleet_secrets_fetch(struct service *service)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    if (fork() != 0) {
        close(ends[1]);
        service->fleet_secrets = ends[0];
        return;
    }
    struct problem problem;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    descriptors_close_others(&ends[1], 1);
    sigprocmask(SIG_SETMASK, &service->caller_mask, NULL);
    if (!confine_memory(&problem) || !send_secrets(service->policy, ends[1], &problem))
        send_as(ends[1], "failed", slice_of(problem.text));
    _exit(EXIT_SUCCESS);
}

bool fleet_secrets_receive(struct service *service, struct fleet_secrets *secrets,
                           struct problem *problem)
{
    AUTO_CLOSE int channel = service->fleet_secrets;
    service->fleet_secrets = -1;
    for (;;) {
        AUTO_BUF struct buf storage = {.sensitive = true};
        CLEANUP(message_release) struct message message = {0};
        if (channel < 0 || !message_receive(channel, -1, &storage, &message))
            return problem_set(problem, "the process that reads the fleet's keys has failed");
        if (message_is(&message, "failed"))
            return problem_set(problem, "%.*s", SLICE_ARG(message.bytes));
        if (message_is(&message, "password")) {
            buf_add(&secrets->store_password, message.bytes);
            return true;
        }
        keyring_add(&secrets->keyring, message.bytes);
    }
}

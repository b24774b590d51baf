/* Pulls an image that a caller has named, in a process of its own. */
#include "api/process/state.h"
#include "base/file.h"
#include "image/transfer.h"
#include "policy/verdict.h"
#include "sandbox/descriptors.h"
#include "secrets/network.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { LOGIN_WAIT_MS = 30 * 1000, PULL_MOST_REQUESTS = 4096 };

struct pull {
    const struct service *service;
    const struct ruleset *ruleset;
    const char *key;
    int channel;
    struct arena decisions; /* Their permits are needed until the transfer ends. */
    size_t requests;
};

/* Only the gateway can enforce these. */
static bool has_restrictions(const struct decision *decision)
{
    return decision->ask || decision->rate_count || decision->block_count || decision->models ||
           decision->git || decision->mcp || decision->json || decision->graphql ||
           decision->min_age;
}

/* A pull makes many requests, so a rule for the one that was refused would not be enough. */
static void write_hint(const struct decision *decision, const struct policy_query *query,
                       struct buf *out)
{
    if (decision->fault != FAULT_NOT_ALLOWED) {
        decision_write_hint(decision, query, out);
    } else if (slice_ends(host_slice(&query->url->host), SLICE(".docker.io"))) {
        buf_add_text(out, "to permit it, allow the preset dockerhub");
    } else {
        buf_printf(out, "to permit it, allow 'GET %s://", scheme_name(query->url->scheme));
        url_write_authority(query->url, out);
        buf_add_text(out, "/**'");
    }
}

/* The policy's injection is left out: a pull gets none of the operator's credentials. */
static bool judge_request(void *context, struct slice method, const struct url *url,
                          const struct address_permit **permit, struct problem *problem)
{
    struct pull *pull = context;
    if (++pull->requests > PULL_MOST_REQUESTS)
        return problem_set(problem, "it takes more than %d requests", PULL_MOST_REQUESTS);
    struct decision *decision = must_have(arena_alloc(&pull->decisions, sizeof *decision));
    struct policy_query query = {url, method};
    AUTO_BUF struct buf text = {0};
    judge(pull->ruleset, &query, decision);
    if (decision->verdict != VERDICT_ALLOW) {
        decision_write_reason(decision, &query, &text);
        buf_add_text(&text, "; ");
        write_hint(decision, &query, &text);
        return problem_set(problem, "this key's policy refuses it: %s", buf_text(&text));
    }
    if (has_restrictions(decision))
        return problem_set(
            problem,
            "this key's policy has an `ask`, a rate or a check of content for %s, which "
            "a pull cannot honour; allow the registry by a plain rule",
            url->host.text);
    *permit = &decision->permit;
    return true;
}

/* The build is cancelled by closing the channel. */
static void on_progress(void *context, const char *stage, uint64_t done, uint64_t total)
{
    struct pull *pull = context;
    if (poll(&(struct pollfd){pull->channel, POLLIN}, 1, 0) > 0)
        _exit(EXIT_FAILURE);
    if (done != total)
        return;
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "%s: %zu bytes\n", stage, (size_t)total);
    UNUSED bool sent = message_send(
        pull->channel, (struct message){json_pack("{ss}", "type", "progress"), buf_slice(&line)});
}

static bool open_network(const struct service *service, const struct policy *policy,
                         struct registry_network *network, struct problem *problem)
{
    /* These are logins of the operator's too. The policy is this process's own copy. */
    ((struct policy *)policy)->gateway.upstream.client_certificate_count = 0;
    if (!registry_network_open(network, policy, problem))
        return false;
    network_avoid(network->network, &service->endpoint);
    return network_upstream(network->network, problem) != NULL;
}

/* The rules as of the last SIGHUP. What is wrong with them is for the operator alone to read. */
static bool open_policy(struct pull *pull, const char *name, struct registry_network *network,
                        struct problem *problem)
{
    const struct service *service = pull->service;
    const struct policy *policy = service->policy;
    problem_set(problem, "the policy could not be read at the last SIGHUP, or has no '%s'", name);
    if (service->reload != RELOAD_NONE)
        policy = service->reload == RELOAD_READ ? policy_compile(service->source, problem) : NULL;
    pull->ruleset = policy ? policy_ruleset(policy, slice_of(name)) : NULL;
    if (pull->ruleset && open_network(service, policy, network, problem))
        return true;
    say("cannot pull for the key %s: %s", pull->key, problem->text);
    return problem_set(problem, "the service cannot pull images now; its own output says why");
}

static bool pull_image(struct pull *pull, const struct message *order, struct problem *problem)
{
    AUTO_BUF struct buf storage = {.sensitive = true};
    struct message login;
    struct registry_network network = {0};
    if (!message_receive(pull->channel, LOGIN_WAIT_MS, &storage, &login))
        return problem_set(problem, "the build has ended");
    if (!open_policy(pull, message_text(order, "policy"), &network, problem))
        return false;
    struct registry_options options = {
        .upstream = network.upstream,
        .judge = judge_request,
        .progress = on_progress,
        .context = pull,
        .login = {json_string_value(json_object_get(login.json, "user")),
                  must_have(slice_duplicate(login.bytes))},
    };
    struct image_name name = {message_text(order, "id"), API_IMAGE_OWNER};
    /* The file comes first, so that the image is swept even if this process is killed. */
    return file_write(message_text(order, "path"), SLICE(""), 0600, FILE_REPLACE, problem) &&
           image_pull(message_text(order, "source"), name, &options, problem);
}

static _Noreturn void run(const struct service *service, const struct message *order)
{
    struct pull pull = {service, .key = message_text(order, "key"), .channel = order->fds[0]};
    struct problem problem;
    prctl(PR_SET_NAME, "yett-pull");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    descriptors_close_others((int[]){pull.channel}, 1);
    sigprocmask(SIG_SETMASK, &service->caller_mask, NULL);
    signal(SIGPIPE, SIG_IGN);
    bool pulled = pull_image(&pull, order, &problem);
    say("the key %s %s %.300s", pull.key, pulled ? "pulled" : "could not pull",
        message_text(order, "source"));
    struct message result = {json_pack("{ss}", "type", pulled ? "pulled" : "failed"),
                             slice_of(pulled ? "" : problem.text)};
    if (!message_send(pull.channel, result) && pulled) {
        struct image_name name = {message_text(order, "id"), API_IMAGE_OWNER};
        UNUSED enum image_result removed = image_remove(name, &problem);
    }
    _exit(EXIT_SUCCESS);
}

void pull_start(const struct service *service, const struct message *order)
{
    if (order->fd_count == 1 && fork() == 0)
        run(service, order);
}

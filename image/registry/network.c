#include "secrets/network.h"

#include "image/transfer.h"
#include "policy/policy.h"
#include "secrets/store.h"
#include "upstream/upstream.h"

bool registry_network_open(struct registry_network *network, const struct policy *policy,
                           struct problem *problem)
{
    AUTO_POLICY const struct policy *empty = NULL;
    if (!policy) {
        AUTO_POLICY_SOURCE struct policy_source source = {0};
        empty = policy_compile(&source, problem);
        if (!empty)
            return false;
        policy = empty;
    }
    const struct parent_proxy_spec *parent = policy->gateway.upstream.proxy;
    AUTO_BUF struct buf password = {.sensitive = true};
    if (parent && parent->password &&
        !secret_read_now(policy, parent->password, &password, problem))
        return false;
    network->loop = must_have(loop_new());
    network->network = must_have(network_new(network->loop));
    network_follow(network->network, policy, buf_slice(&password));
    network->upstream = network_upstream(network->network, problem);
    return network->upstream != NULL;
}

void registry_network_close(struct registry_network *network)
{
    if (!network->loop)
        return;
    network_free(network->network);
    loop_run_once(network->loop, 0);
    stream_drop_closing();
    loop_free(network->loop);
    *network = (struct registry_network){0};
}

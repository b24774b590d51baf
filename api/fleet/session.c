/* A session begins with `join`, which tells the store all that this node holds, and ends with the
 * connection or the lease. The store refuses the calls of an earlier session. So whatever was lost
 * or delayed meanwhile, the next join makes the store right again. */
#include "api/data_files.h"
#include "api/fleet/state.h"
#include "api/sandboxes/template.h"
#include "base/encoding.h"
#include "secrets/network.h"
#include "tenant/store/keys.h"
#include "upstream/upstream.h"

#include <hiredis/hiredis.h>

#define STORE_IS_DOWN "the fleet's store cannot be used; try again. "

struct call {
    struct store_command command;
    struct fleet *fleet;
    char session[NODE_ID_BYTES + 1];
    struct link waits;
};

static void tell_first_answer(struct fleet *fleet)
{
    if (fleet->on_first_answer)
        fleet->on_first_answer(fleet->api);
    fleet->on_first_answer = NULL;
}

static void join(void *owner);

static void end_session(struct fleet *fleet, const char *why)
{
    fleet->session[0] = '\0';
    fleet->status.store_is_up = false;
    problem_set(&fleet->store_failure, STORE_IS_DOWN "%s", why);
}

static void on_reply(struct store_command *command, const redisReply *reply)
{
    AUTO_FREE struct call *call = CONTAINER_OF(command, struct call, command);
    struct fleet *fleet = call->fleet;
    json_auto_t *answer = reply && reply->type == REDIS_REPLY_STRING
                              ? json_loadb(reply->str, reply->len, 0, NULL)
                              : NULL;
    if (fleet->closing) {
        api_waits_call(&call->waits, NULL, "the service is stopping");
        return;
    }
    if (json_object_get(answer, "nodes_version")) {
        fleet->may_lack_nodes = json_flag(answer, "may_lack_nodes", false);
        snprintf(fleet->nodes_version, sizeof fleet->nodes_version, "%s",
                 json_text(answer, "nodes_version"));
        if (json_object_get(answer, "nodes"))
            nodes_update(fleet, json_object_get(answer, "nodes"));
        api_waits_call(&call->waits, answer, NULL);
        return;
    }
    if (json_flag(answer, "wrong_keys", false)) {
        /* Each heartbeat tries again, since the nodes with other keys may be leaving. */
        if (!fleet->status.has_wrong_keys)
            say(FLEET_WRONG_KEYS);
        fleet->status.has_wrong_keys = true;
        end_session(fleet, "");
        problem_set(&fleet->store_failure, FLEET_WRONG_KEYS);
        tell_first_answer(fleet);
    } else if (strcmp(call->session, fleet->session) == 0) {
        /* With a reply, the store has ended this node's lease or has lost the script. */
        end_session(fleet, reply ? "This node is joining it again" : "It did not answer");
        if (reply)
            task_schedule(fleet->api->loop, &fleet->rejoin, join, fleet);
    }
    api_waits_call(&call->waits, NULL, STORE_IS_DOWN "This node has lost its session");
}

static void refuse_waits(void *owner)
{
    struct fleet *fleet = owner;
    api_waits_call(&fleet->refused, NULL, fleet->store_failure.text);
}

void session_call_ending(struct fleet *fleet, const char *op, json_t *members,
                         const struct api_key *key, struct api_wait *wait)
{
    const char *prefix = fleet->api->policy->gateway.store->prefix;
    json_auto_t *request = must_have(members);
    json_object_update_new(
        request,
        must_have(json_pack("{ss ss ss ss ss sI}", "op", op, "prefix", prefix, "node", fleet->id,
                            "session", fleet->session, "nodes_version", fleet->nodes_version,
                            "lease", (json_int_t)fleet->spec->lease_ms)));
    AUTO_FREE char *text = must_have(json_dumps(request, JSON_COMPACT));
    AUTO_WORDS struct store_words words = {0};
    store_words_add_number(&words, key != NULL);
    if (key)
        store_words_add_counter_key(&words,
                                    &(struct counter_owner){slice_of(prefix), TENANT_ATTACHED,
                                                            slice_of(key->policy),
                                                            slice_of(json_text(request, "id"))},
                                    SLICE(""));
    store_words_add(&words, slice_of(text));

    struct call *call = must_calloc(1, sizeof *call);
    *call = (struct call){{.done = on_reply}, fleet};
    memcpy(call->session, fleet->session, sizeof call->session);
    /* A join carries the script, which the calls after it can then name. */
    const struct store_words *script = strcmp(op, "join") == 0 ? &fleet->by_text : &fleet->by_hash;
    bool sent =
        *fleet->session && store_connection_send(fleet->store, &call->command, script, &words);
    if (wait)
        list_append(sent ? &call->waits : &fleet->refused, &wait->link);
    if (sent)
        return;
    free(call);
    /* The next heartbeat joins again, which makes up for a release that was not sent. */
    if (*fleet->session)
        end_session(fleet, "It has too many calls to answer");
    task_schedule(fleet->api->loop, &fleet->refusal, refuse_waits, fleet);
}

void session_call(struct fleet *fleet, const char *op, json_t *members, struct api_wait *wait)
{
    session_call_ending(fleet, op, members, NULL, wait);
}

static json_t *describe_self(const struct fleet *fleet)
{
    const struct api *api = fleet->api;
    char address[ADDRESS_TEXT_BYTES];
    json_int_t room = (json_int_t)api->spec->sandboxes - (json_int_t)api->supervised;
    LIST_EACH (link, &api->templates)
        room += (json_int_t)CONTAINER_OF(link, struct api_template, link)->pooled_count;
    json_t *keys = json_array();
    for (size_t i = 0; i < fleet->keyring.count; i++)
        json_array_append_new(keys, json_string(fleet->keyring.keys[i].name));
    return json_pack("{ss sI sb so}", "address", endpoint_format(&fleet->address, address), "room",
                     GREATER(room, 0), "draining", api->draining, "keys", keys);
}

static void on_joined(void *owner, json_t *answer, const char *failure)
{
    struct fleet *fleet = owner;
    if (failure)
        return;
    if (fleet->outage.count)
        say("this node is in the fleet again");
    fleet->outage.count = 0;
    fleet->status.store_is_up = true;
    fleet->status.has_wrong_keys = false;
    directory_on_joined(fleet, json_object_get(answer, "lost"));
    tell_first_answer(fleet);
}

/* Does nothing while there is no connection. */
static void join(void *owner)
{
    struct fleet *fleet = owner;
    struct endpoint local;
    if (*fleet->session || fleet->has_left ||
        !store_connection_local_endpoint(fleet->store, &local))
        return;
    if (!fleet->address_is_given)
        fleet->address.address = local.address;
    AUTO_BUF struct buf session = {0};
    api_random_hex(&session, NODE_ID_BYTES / 2);
    snprintf(fleet->session, sizeof fleet->session, "%s", buf_text(&session));
    list_remove(&fleet->joined.link);
    fleet->joined = (struct api_wait){.done = on_joined, .owner = fleet};
    session_call(
        fleet, "join",
        json_pack("{so so}", "info", describe_self(fleet), "sandboxes", directory_list_own(fleet)),
        &fleet->joined);
}

int64_t session_heartbeat_ms(const struct fleet *fleet)
{
    return LESSER(fleet->spec->lease_ms / HEARTBEATS_A_LEASE, LONGEST_HEARTBEAT_MS);
}

void session_beat(void *owner)
{
    struct fleet *fleet = owner;
    timer_start(&fleet->heartbeat, session_heartbeat_ms(fleet));
    if (!*fleet->session)
        join(fleet);
    else if (!fleet->has_left)
        session_call(fleet, "beat", json_pack("{so}", "info", describe_self(fleet)), NULL);
}

static void on_connection(void *owner, const char *error)
{
    struct fleet *fleet = owner;
    if (!error) {
        /* A connection that was closed while it was idle comes back with no error between. */
        end_session(fleet, "This node is joining it again");
        join(fleet);
        return;
    }
    end_session(fleet, "The node's own output says why");
    if (outage_add_cause(&fleet->outage, error))
        say("the store cannot be used, so this node creates no sandbox: %s", error);
    tell_first_answer(fleet);
}

static void prepare_script(struct fleet *fleet)
{
    struct slice text = api_data_file("fleet.lua");
    char hash[SHA1_BYTES];
    AUTO_BUF struct buf name = {0};
    digest_sha1(text, SLICE(""), hash);
    hex_encode(&name, (struct slice){hash, sizeof hash});
    store_words_add(&fleet->by_hash, SLICE("EVALSHA"));
    store_words_add(&fleet->by_hash, buf_slice(&name));
    store_words_add(&fleet->by_text, SLICE("EVAL"));
    store_words_add(&fleet->by_text, text);
}

bool session_open(struct fleet *fleet, struct slice password, struct problem *problem)
{
    struct api *api = fleet->api;
    /* Only the resolver is needed, and the operator's client certificates must not be read. The
     * policy is this process's own copy. */
    ((struct policy *)api->policy)->gateway.upstream.client_certificate_count = 0;
    fleet->network = must_have(network_new(api->loop));
    network_follow(fleet->network, api->policy, SLICE(""));
    struct upstream *upstream = network_upstream(fleet->network, problem);
    if (!upstream)
        return false;
    prepare_script(fleet);
    end_session(fleet, "This node has not reached it yet");
    struct store_access access = {api->loop, upstream_resolver(upstream),
                                  api->policy->gateway.store, password};
    fleet->store = must_have(store_connection_new(&access, on_connection, fleet));
    timer_init(&fleet->heartbeat, api->loop, session_beat, fleet);
    timer_start(&fleet->heartbeat, session_heartbeat_ms(fleet));
    return true;
}

void session_close(struct fleet *fleet)
{
    fleet->session[0] = '\0';
    store_connection_free(fleet->store);
    refuse_waits(fleet);
    task_cancel(&fleet->refusal);
    task_cancel(&fleet->rejoin);
    timer_stop(&fleet->heartbeat);
    network_free(fleet->network);
    store_words_free(&fleet->by_hash);
    store_words_free(&fleet->by_text);
}

#include "proxy/conn/handshake.h"

#include "base/net.h"
#include "policy/policy.h"
#include "proxy/conn/handshake_wire.h"
#include "proxy/conn/tunnel.h"

#include <errno.h>
#include <unistd.h>

enum { QUESTIONS_A_TURN = 16 };

struct handshake_server {
    struct pipeline *pipeline;
    struct tenant *tenant;
    int fd;
    struct watch watch;
    unsigned references; /* Its owner's, and one for each held handshake. */
};

struct held_handshake {
    struct link link; /* In the pipeline's list. */
    struct handshake_server *server;
    struct handshake_question question;
    bool answered;
    struct tunnel_wait wait;
    struct timer deadline;
};

static void release_server(struct handshake_server *server)
{
    if (--server->references)
        return;
    close(server->fd);
    tenant_release(server->tenant);
    free(server);
}

/* If the answer is lost, the client sends its SYN again. */
static void answer(const struct handshake_server *server, uint32_t id,
                   enum handshake_verdict verdict)
{
    struct handshake_answer message = {id, verdict};
    send(server->fd, &message, sizeof message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void on_connected(struct tunnel_wait *wait)
{
    struct held_handshake *held = CONTAINER_OF(wait, struct held_handshake, wait);
    held->answered = true;
    answer(held->server, held->question.id, HANDSHAKE_ACCEPT);
    timer_start(&held->deadline, HANDSHAKE_COMPLETE_MS);
}

static void on_over(struct tunnel_wait *wait)
{
    struct held_handshake *held = CONTAINER_OF(wait, struct held_handshake, wait);
    if (!held->answered)
        answer(held->server, held->question.id, HANDSHAKE_REFUSE);
    timer_stop(&held->deadline);
    list_remove(&held->link);
    release_server(held->server);
    free(held);
}

static void on_deadline(void *held)
{
    tunnel_abandon(&((struct held_handshake *)held)->wait);
}

static struct held_handshake *find(struct pipeline *pipeline, const struct tenant *tenant,
                                   uint16_t source_port, const struct endpoint *destination)
{
    LIST_EACH (link, &pipeline->handshakes) {
        struct held_handshake *held = CONTAINER_OF(link, struct held_handshake, link);
        const struct handshake_question *question = &held->question;
        if (held->server->tenant == tenant && question->source.port == source_port &&
            question->destination.port == destination->port &&
            address_equal(&question->destination.address, &destination->address))
            return held;
    }
    return NULL;
}

/* Any other connection is accepted, so that its client can be told why it is refused or waits. */
static bool is_allowed_tunnel(const struct handshake_server *server, struct host host,
                              uint16_t port)
{
    const struct policy *policy = server->pipeline->worker->policy;
    const struct ruleset *ruleset = policy_ruleset(policy, slice_of(server->tenant->ruleset));
    if (!ruleset || policy->forwards || server->pipeline->draining ||
        atomic_load(&server->tenant->ended))
        return false;
    struct decision decision;
    target_restore_name(server->tenant, &host);
    struct ruling ruling = tenant_decide(
        server->tenant, ruleset, &(struct access){ACCESS_CONNECTION, &host, port}, &decision);
    return ruling.answer == ANSWER_ALLOW && ruling.mode == CONN_MODE_TCP;
}

static bool hold(struct handshake_server *server, const struct handshake_question *question)
{
    struct host host;
    host_from_address(&question->destination.address, &host);
    if (!is_allowed_tunnel(server, host, question->destination.port))
        return false;
    struct held_handshake *held = calloc(1, sizeof *held);
    struct client *client = held ? client_before_handshake(server->pipeline, server->tenant) : NULL;
    if (!client) {
        free(held);
        return false;
    }
    *held = (struct held_handshake){
        .server = server, .question = *question, .wait = {on_connected, on_over}};
    server->references++;
    timer_init(&held->deadline, server->pipeline->worker->loop, on_deadline, held);
    list_append(&server->pipeline->handshakes, &held->link);
    client->peer = question->source.address;
    client_set_destination(client, &host, question->destination.port);
    tunnel_start_waiting(client, &held->wait);
    return true;
}

static void on_questions(void *owner, UNUSED short ready)
{
    struct handshake_server *server = owner;
    for (int turn = 0; turn < QUESTIONS_A_TURN; turn++) {
        struct handshake_question question;
        ssize_t got = recv(server->fd, &question, sizeof question, MSG_DONTWAIT);
        if (got != sizeof question) {
            if (got >= 0 || errno != EAGAIN)
                watch_want(&server->watch, 0);
            return;
        }
        struct held_handshake *held =
            find(server->pipeline, server->tenant, question.source.port, &question.destination);
        if (held)
            answer(server, question.id, held->answered ? HANDSHAKE_ACCEPT : HANDSHAKE_DROP);
        else if (!hold(server, &question))
            answer(server, question.id, HANDSHAKE_ACCEPT);
    }
}

struct handshake_server *handshake_server_open(struct pipeline *pipeline, int fd,
                                               struct tenant *tenant)
{
    struct handshake_server *server = malloc(sizeof *server);
    if (!server) {
        close(fd);
        return NULL;
    }
    *server = (struct handshake_server){pipeline, tenant_hold(tenant), fd, .references = 1};
    watch_init(&server->watch, pipeline->worker->loop, fd, on_questions, server);
    if (watch_want(&server->watch, EV_READ))
        return server;
    release_server(server);
    return NULL;
}

void handshake_server_close(struct handshake_server *server)
{
    if (!server)
        return;
    watch_want(&server->watch, 0);
    release_server(server);
}

bool handshake_complete(struct pipeline *pipeline, const struct tenant *tenant, int fd,
                        uint16_t source_port)
{
    struct endpoint destination;
    if (list_empty(&pipeline->handshakes) || !net_original_destination(fd, &destination))
        return false;
    struct held_handshake *held = find(pipeline, tenant, source_port, &destination);
    if (!held || !held->answered)
        return false;
    tunnel_join(&held->wait, fd);
    return true;
}

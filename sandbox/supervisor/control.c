/* Serves the control socket: sandbox/control/socket.h has the requests. */
#include "sandbox/control/socket.h"
#include "sandbox/supervisor/state.h"

#include <sys/socket.h>
#include <unistd.h>

enum client_phase { CLIENT_IDLE, CLIENT_WAITING /* For the gateway's answer, or a snapshot. */ };

struct client {
    struct link link;
    struct supervisor *supervisor;
    struct channel *channel; /* NULL once it has gone. It is then freed as soon as it is idle. */
    enum client_phase phase;
};

static void drop_client(struct client *client)
{
    channel_free(client->channel);
    client->channel = NULL;
    if (client->phase == CLIENT_WAITING)
        return;
    client->supervisor->control.client_count--;
    list_remove(&client->link);
    free(client);
}

static struct message answer_of(const char *refusal)
{
    return (struct message){json_pack("{ss}", "type", refusal ? "refused" : "done"),
                            slice_of(refusal)};
}

static void answer(struct client *client, const char *refusal)
{
    channel_send(client->channel, answer_of(refusal));
}

static void on_guest(void *owner, UNUSED struct message *request)
{
    struct client *client = owner;
    struct supervisor *s = client->supervisor;
    struct problem why;
    int ends[2];
    if (s->paused) {
        problem_set(&why, "the sandbox is paused; `yett resume %s` lets it go on", s->plan.id);
    } else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        problem_errno(&why, "the sandbox's supervisor cannot make a socket pair");
    } else {
        AUTO_CLOSE int far_end = ends[1];
        if (guest_mux_add(s->workload.clients, ends[0])) {
            struct message done = answer_of(NULL);
            done.fds[done.fd_count++] = far_end;
            channel_send(client->channel, done);
            return;
        }
        problem_set(&why, "%d commands are using the sandbox, which is the limit; end one",
                    GUEST_MAX_CLIENTS);
    }
    answer(client, why.text);
}

static void on_manage(void *owner, UNUSED struct message *request)
{
    struct client *client = owner;
    struct problem why;
    AUTO_CLOSE int channel = managed_reopen(client->supervisor, &why);
    struct message done = answer_of(channel < 0 ? why.text : NULL);
    if (channel >= 0)
        done.fds[done.fd_count++] = channel;
    channel_send(client->channel, done);
}

static void on_stop(void *owner, struct message *request)
{
    struct client *client = owner;
    answer(client, NULL);
    supervisor_stop(client->supervisor, message_number(request, "grace_ms"));
}

static void on_pause(void *owner, UNUSED struct message *request)
{
    struct client *client = owner;
    struct problem why;
    answer(client, supervisor_pause(client->supervisor, &why) ? NULL : why.text);
}

static void on_resume(void *owner, UNUSED struct message *request)
{
    struct client *client = owner;
    supervisor_resume(client->supervisor);
    answer(client, NULL);
}

static void send_late(struct client *client, struct message reply)
{
    client->phase = CLIENT_IDLE;
    if (client->channel) {
        channel_send(client->channel, reply);
    } else {
        json_decref(reply.json);
        drop_client(client);
    }
}

static void on_snapshot_done(void *client, const char *refusal)
{
    send_late(client, answer_of(refusal));
}

static void on_rules_done(void *client, const char *refusal, const json_t *lifted_asks)
{
    AUTO_BUF struct buf notice = {0};
    for (size_t i = 0; i < json_array_size(lifted_asks); i++)
        buf_printf(&notice, "%s'%s'",
                   i ? ", "
                     : "what this allows no longer waits for approval under the policy's ask ",
                   json_string_value(json_array_get(lifted_asks, i)));
    struct message reply = answer_of(refusal);
    if (!refusal)
        reply.bytes = buf_slice(&notice);
    send_late(client, reply);
}

json_t *control_server_caller(void)
{
    return json_sprintf("uid %u", geteuid());
}

static void on_rules(void *owner, struct message *request)
{
    struct client *client = owner;
    if (!client->supervisor->attachment) {
        answer(client, "the sandbox is in a pool, and has no network");
        return;
    }
    json_t *change = must_have(json_copy(request->json));
    json_object_del(change, "type");
    json_object_set_new(change, "by", control_server_caller());
    client->phase = CLIENT_WAITING;
    attachment_change_rules(client->supervisor->attachment, change, on_rules_done, client);
}

static void on_snapshot(void *owner, struct message *request)
{
    struct client *client = owner;
    struct supervisor *s = client->supervisor;
    struct image_name name = {message_text(request, "name"), s->plan.spec->image_owner};
    struct problem why;
    if (snapshot_start(s, name, SNAPSHOT_ALL, on_snapshot_done, client, &why))
        client->phase = CLIENT_WAITING;
    else
        answer(client, why.text);
}

static void on_answer(void *owner, struct message *request)
{
    struct client *client = owner;
    struct problem why;
    json_t *change = NULL;
    bool taken = questions_answer(client->supervisor, message_text(request, "id"),
                                  message_text(request, "answer"), &change, &why);
    if (!change) {
        answer(client, taken ? NULL : why.text);
        return;
    }
    client->phase = CLIENT_WAITING;
    attachment_change_rules(client->supervisor->attachment, change, on_rules_done, client);
}

static void on_publish(void *owner, struct message *request)
{
    struct client *client = owner;
    struct supervisor *s = client->supervisor;
    int64_t host = message_number(request, "host"), inside = message_number(request, "inside");
    struct problem why = {"a port is a number from 1 to 65535"};
    if (!host || !inside || host > UINT16_MAX || inside > UINT16_MAX ||
        !publish_add(&s->publisher, (uint16_t)host, (uint16_t)inside, &why)) {
        answer(client, why.text);
        return;
    }
    events_begin(s, "publish");
    audit_number(s->log, "host_port", host);
    audit_number(s->log, "port", inside);
    audit_end(s->log);
    listing_update(s);
    answer(client, NULL);
}

#define IDLE IN_PHASE(CLIENT_IDLE)
static const struct message_row rows[] = {
    {"guest", IDLE, on_guest},
    {"manage", IDLE, on_manage},
    {"stop", IDLE, on_stop, {{"grace_ms", MEMBER_AMOUNT}}},
    {"answer", IDLE, on_answer, {{"id", MEMBER_TEXT}, {"answer", MEMBER_TEXT}}},
    {"pause", IDLE, on_pause},
    {"resume", IDLE, on_resume},
    {"rules", IDLE, on_rules, {{"op", MEMBER_TEXT}}},
    {"snapshot", IDLE, on_snapshot, {{"name", MEMBER_TEXT}}},
    {"publish", IDLE, on_publish, {{"host", MEMBER_AMOUNT}, {"inside", MEMBER_AMOUNT}}},
    {0},
};

static void on_request(void *owner, struct message *request)
{
    struct client *client = owner;
    struct problem why;
    if (!request)
        drop_client(client);
    else if (client->supervisor->phase == PHASE_ENDING)
        answer(client, message_is(request, "stop") ? NULL : "the sandbox is ending");
    else if (message_dispatch(rows, client->phase, client, request, &why) != DISPATCH_HANDLED)
        answer(client, why.text);
}

static void refuse_connection(int fd, const char *why)
{
    /* A new socket has room for this, and a peer that has left needs no answer. */
    UNUSED bool sent = message_send(fd, answer_of(why));
    close(fd);
}

static void on_accepted(void *owner, int fd, UNUSED const struct endpoint *from)
{
    struct supervisor *s = owner;
    if (fd < 0)
        return;
    if (!control_socket_from_owner(fd)) {
        refuse_connection(fd, "only the user who started a sandbox can control it, from the user "
                              "namespace in which it was started");
    } else if (s->control.client_count == CONTROL_MAX_CLIENTS) {
        refuse_connection(fd, "too many commands are waiting for the sandbox; try again");
    } else {
        struct client *client = must_calloc(1, sizeof *client);
        client->supervisor = s;
        list_append(&s->control.clients, &client->link);
        s->control.client_count++;
        client->channel = channel_open(s->loop, fd, on_request, client);
        if (!client->channel)
            drop_client(client);
    }
}

bool control_server_listen(struct control_server *server, struct problem *problem)
{
    server->listener = control_socket_listen(&server->path, problem);
    return server->listener >= 0;
}

void control_server_start(struct supervisor *s)
{
    if (s->control.listener >= 0)
        acceptor_open(&s->control.acceptor, s->loop, s->control.listener, on_accepted, s);
    s->control.listener = -1;
}

void control_server_stop(struct control_server *server)
{
    acceptor_close(&server->acceptor);
    close_descriptor(&server->listener);
}

void control_server_free(struct control_server *server)
{
    control_server_stop(server);
    LIST_EACH (link, &server->clients)
        drop_client(CONTAINER_OF(link, struct client, link));
    if (server->path)
        unlink(server->path);
    free(server->path);
}

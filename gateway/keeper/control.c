/* The life of a control connection. client.h has its messages. */
#include "gateway/keeper/attach_reply.h"
#include "gateway/keeper/questions.h"
#include "tenant/tenant.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

enum {
    CLIENT_SOCKETS = 16,
    /* A run's sandbox is dead by now. This is for reading what it had sent. */
    RUN_GRACE_MS = 100,
};

void client_reply(struct client *client, struct message message)
{
    if (client->channel)
        channel_send(client->channel, message);
    else
        json_decref(message.json);
}

static void client_free(struct client *client)
{
    list_remove(&client->link);
    channel_free(client->channel);
    client_rules_free(client);
    message_release(&client->resume_state);
    free(client->id);
    free(client->ruleset);
    free(client);
}

static void send_detached(struct client *client)
{
    client_reply(client, (struct message){json_pack("{ss}", "type", "detached")});
    client_free(client);
}

/* Waiting for a pipe's slow reader would hold up every other sandbox's leaves and secrets. */
static bool audit_is_prompt(const struct keeper *keeper)
{
    const char *path = keeper_audit_path(keeper, keeper->current->policy);
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           audit_sink_healthy(keeper->sink);
}

static void on_revoked(void *owner, UNUSED const struct problem *failure)
{
    struct client *client = owner;
    struct keeper *keeper = client->keeper;
    audit_log_flush(keeper->log);
    if (audit_is_prompt(keeper))
        audit_sink_flush(keeper->sink);
    send_detached(client);
}

static void revoke_leases(struct client *client)
{
    client->state = CLIENT_REVOKING;
    if (!secret_store_end(client->keeper->store, client->serial, on_revoked, client))
        on_revoked(client, NULL);
}

static void order_detach(struct client *client)
{
    worker_process_order(
        client->keeper,
        json_pack("{ss sI}", "type", "detach", "serial", (json_int_t)client->serial), -1);
}

bool client_is_served(const struct client *client)
{
    return client->state == CLIENT_MINTING || client->state == CLIENT_ATTACHED;
}

static void send_rejection(struct client *client, const char *why)
{
    client_reply(client,
                 protocol_why(client->state == CLIENT_ATTACHED ? "failed" : "refused", why));
    client->state = CLIENT_REJECTED;
}

/* Its leases are revoked when the worker reports its end. */
void client_reject(struct client *client, const char *why)
{
    if (client_is_served(client))
        order_detach(client);
    send_rejection(client, why);
}

static bool is_own_supervisor(const struct client *client)
{
    return client->keeper->run && !client->is_owner;
}

static void on_leaving(struct client *client)
{
    struct keeper *keeper = client->keeper;
    if (client->state == CLIENT_LEAVING || client->state == CLIENT_REVOKING)
        return;
    if (is_own_supervisor(client)) {
        client->state = CLIENT_LEAVING;
        if (keeper->phase == KEEPER_SERVING)
            keeper_stop(keeper, RUN_GRACE_MS);
    } else if (client_is_served(client)) {
        client->state = CLIENT_LEAVING;
        order_detach(client);
    } else if (client->serial) {
        /* The worker may not have reported its end yet, and a mint may still call back. */
        revoke_leases(client);
    } else {
        send_detached(client);
    }
    keeper_on_client_gone(keeper);
}

static void on_minted(void *owner, struct slice hand_ins, const struct problem *failure)
{
    struct client *client = owner;
    struct keeper *keeper = client->keeper;
    if (client->state != CLIENT_MINTING)
        return;
    const struct ruleset *ruleset =
        policy_ruleset(keeper->current->policy, slice_of(client->ruleset));
    if (failure || !ruleset) {
        client_reject(client, failure ? failure->text : "a reload has removed its policy");
        return;
    }
    json_t *attached = attach_reply_message(keeper, ruleset);
    if (!attached) {
        client_reject(client,
                      "a path to hide from the sandbox is not valid UTF-8, or memory ran out");
        return;
    }
    struct message reply = {attached, hand_ins, {audit_sink_port(keeper->sink).socket}, 1};
    for (size_t i = 0; i < client->resume_state.fd_count; i++)
        reply.fds[reply.fd_count++] = client->resume_state.fds[i];
    if (client->resume_state.fd_count && keeper->run)
        json_object_set_new(attached, "audit", json_string(keeper->run_audit_path));
    client->state = CLIENT_ATTACHED;
    client->was_attached = true;
    client_reply(client, reply);
    message_release(&client->resume_state);
}

static bool check_attach(const struct client *client, const struct message *message,
                         struct problem *problem)
{
    const struct keeper *keeper = client->keeper;
    const char *id = message_text(message, "id"), *name = message_text(message, "policy");
    if (keeper->phase != KEEPER_SERVING)
        return problem_set(problem, "%s",
                           keeper->status ? keeper->failure.text : "the gateway is stopping");
    if (keeper->run && !is_own_supervisor(client))
        return problem_set(problem, "a run's gateway serves that run alone; use `yett serve`");
    if (!*id || strlen(id) > TENANT_ID_BYTES)
        return problem_set(problem, "a sandbox's id takes 1 to %d bytes", TENANT_ID_BYTES);
    if (!policy_ruleset(keeper->current->policy, slice_of(name)))
        return problem_set(problem, "the gateway has no policy \"%s\"; name one of its `policies:`",
                           name);
    return true;
}

static bool prepare_state(struct client *client, struct message *attach, struct problem *problem)
{
    if (message_flag(attach, "resuming"))
        return resume_state_adopt(client, attach, problem);
    return !message_flag(attach, "resumable") || resume_state_create(client, problem);
}

static void order_attach(struct client *client, const struct message *attach)
{
    /* If there is no descriptor left for the copy, the worker ends the sandbox and says why. */
    bool resumable = client->resume_state.fd_count > 0;
    const struct keeper_service *service = client->keeper->service;
    worker_process_order(
        client->keeper,
        json_pack("{ss sb sb sI ss ss sI sb}", "type", "attach", "in_fleet",
                  service && service->in_fleet, "asks", message_flag(attach, "asks"), "serial",
                  (json_int_t)client->serial, "id", client->id, "policy", client->ruleset,
                  "bandwidth", (json_int_t)message_number(attach, "bandwidth"), "resumable",
                  resumable),
        resumable ? fcntl(client->resume_state.fds[0], F_DUPFD_CLOEXEC, 0) : -1);
}

static void record_lifecycle(const struct client *client, const char *event, const char *reason)
{
    struct audit_log *log = client->keeper->log;
    audit_begin(log, "lifecycle", client->id);
    audit_string(log, "event", event);
    if (reason)
        audit_string(log, "reason", reason);
    audit_end(log);
}

/* Nothing is minted ahead: a running sandbox cannot be handed a new lease, and the worker asks for
 * the others when a request needs them. */
static void resume(struct client *client, const struct message *attach)
{
    struct problem problem;
    if (!client_rules_resume(client, attach->bytes, &problem)) {
        client_reject(client, problem.text);
        return;
    }
    record_lifecycle(client, "reattached", NULL);
    on_minted(client, SLICE(""), NULL);
}

static void on_attach(void *owner, struct message *message)
{
    struct client *client = owner;
    struct keeper *keeper = client->keeper;
    struct problem problem;
    if (!check_attach(client, message, &problem) || !prepare_state(client, message, &problem)) {
        client_reject(client, problem.text);
        return;
    }
    client->state = CLIENT_MINTING;
    client->serial = ++keeper->last_serial;
    client->id = must_have(strdup(message_text(message, "id")));
    client->ruleset = must_have(strdup(message_text(message, "policy")));
    order_attach(client, message);
    struct secret_sandbox sandbox = {client->serial, client->id, client->ruleset};
    if (message_flag(message, "resuming"))
        resume(client, message);
    else if (!secret_store_begin(keeper->store, &sandbox, on_minted, client))
        client_reject(client, "the keeper is out of memory");
}

static int socket_option(int fd, int option)
{
    int value;
    socklen_t length = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &length) == 0 ? value : -1;
}

/* Checks that the descriptor is what its name says, and readies it for the worker's loop. */
static bool validate_socket(int fd, struct slice name, enum socket_kind *kind)
{
    bool datagrams = slice_equal(name, SLICE("dns_udp"));
    bool captures = slice_equal(name, SLICE("capture"));
    int domain = socket_option(fd, SO_DOMAIN), on = 1;
    if (slice_equal(name, SLICE("handshakes"))) {
        *kind = SOCKET_HANDSHAKES;
        return domain == AF_UNIX && socket_option(fd, SO_TYPE) == SOCK_SEQPACKET;
    }
    *kind = captures ? SOCKET_TRANSPARENT : SOCKET_DNS;
    if (!(datagrams || captures || slice_equal(name, SLICE("dns_tcp"))) ||
        (domain != AF_INET && domain != AF_INET6) || fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
        return false;
    if (datagrams)
        return socket_option(fd, SO_TYPE) == SOCK_DGRAM;
    return socket_option(fd, SO_ACCEPTCONN) == 1 &&
           setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0;
}

static void on_sockets(void *owner, struct message *message)
{
    struct client *client = owner;
    const json_t *kinds = json_object_get(message->json, "kinds");
    client->socket_count += message->fd_count;
    if (json_array_size(kinds) != message->fd_count || client->socket_count > CLIENT_SOCKETS) {
        client_reject(client,
                      "the sandbox's sockets did not all arrive, or are too many; the gateway "
                      "may be short of file descriptors");
        return;
    }
    for (size_t i = 0; i < message->fd_count && client_is_served(client); i++) {
        enum socket_kind kind;
        if (!validate_socket(message->fds[i], slice_of(json_string_value(json_array_get(kinds, i))),
                             &kind)) {
            client_reject(client,
                          "a descriptor is not the kind of socket that the supervisor said");
            return;
        }
        worker_process_listen(client->keeper, message->fds[i], kind, 0, client->serial);
        message->fds[i] = -1;
    }
}

static void on_running(void *client, UNUSED struct message *message)
{
    worker_process_start_early(((struct client *)client)->keeper);
}

static void on_describe(void *owner, UNUSED struct message *message)
{
    struct client *client = owner;
    struct keeper *keeper = client->keeper;
    json_t *description = client->is_owner && keeper->phase == KEEPER_SERVING
                              ? attach_reply_message(keeper, keeper->current->policy->top)
                              : NULL;
    if (!description) {
        client_reject(client, "the gateway is not serving, or not this user's");
        return;
    }
    json_object_clear(json_object_get(description, "env"));
    client_reply(client,
                 (struct message){description, .fds = {audit_sink_port(keeper->sink).socket},
                                  .fd_count = 1});
}

static void on_reload(void *owner, UNUSED struct message *message)
{
    struct client *client = owner;
    if (!client->is_owner) {
        client_reject(client, "only the gateway's own user and root may reload it");
        return;
    }
    client->state = CLIENT_AWAITING_RELOAD;
    reload_request(client->keeper);
}

static void on_detach(void *client, UNUSED struct message *message)
{
    on_leaving(client);
}

#define SERVED (IN_PHASE(CLIENT_MINTING) | IN_PHASE(CLIENT_ATTACHED))

static const struct message_row client_messages[] = {
    {"attach",
     IN_PHASE(CLIENT_NEW),
     on_attach,
     {{"id", MEMBER_TEXT},
      {"policy", MEMBER_TEXT},
      {"bandwidth", MEMBER_AMOUNT},
      {"asks", MEMBER_FLAG, .optional = true},
      {"resumable", MEMBER_FLAG, .optional = true},
      {"resuming", MEMBER_FLAG, .optional = true}},
     .most_fds = 2},
    {"sockets", SERVED, on_sockets, {{"kinds", MEMBER_TEXTS}}, .most_fds = CLIENT_SOCKETS},
    {"running", ANY_PHASE, on_running},
    {"rules", SERVED, client_rules_change},
    {"answer",
     SERVED,
     questions_on_answer,
     {{"question", MEMBER_TEXT}, {"answer", MEMBER_TEXT}, {"by", MEMBER_TEXT}}},
    {"detach", ANY_PHASE, on_detach},
    {"describe", IN_PHASE(CLIENT_NEW), on_describe},
    {"reload", IN_PHASE(CLIENT_NEW), on_reload},
    {0},
};

static void on_message(void *owner, struct message *message)
{
    struct client *client = owner;
    if (!message) {
        channel_free(client->channel);
        client->channel = NULL;
        if (client->was_attached && client->state < CLIENT_LEAVING)
            record_lifecycle(client, "end", "supervisor_gone");
        on_leaving(client);
        return;
    }
    struct problem problem, why;
    if (message_dispatch(client_messages, client->state, client, message, &problem) ==
        DISPATCH_HANDLED)
        return;
    /* In any other state it has its answer already, or one is on the way. */
    if (client->state == CLIENT_NEW || client_is_served(client)) {
        problem_set(&why, "%s; both ends must be one version", problem.text);
        client_reject(client, why.text);
    }
}

void control_add_client(struct keeper *keeper, int fd, bool is_owner)
{
    struct client *client = must_calloc(1, sizeof *client);
    client->keeper = keeper;
    client->is_owner = is_owner;
    client->channel = must_have(channel_open(keeper->loop, fd, on_message, client));
    list_append(&keeper->clients, &client->link);
}

struct client *control_find_client(struct keeper *keeper, uint64_t serial)
{
    if (serial && serial < TENANT_FIRST_OWN_SERIAL)
        LIST_EACH (link, &keeper->clients)
            if (CONTAINER_OF(link, struct client, link)->serial == serial)
                return CONTAINER_OF(link, struct client, link);
    return NULL;
}

void control_on_overlay_applied(struct keeper *keeper, uint64_t serial)
{
    struct client *client = control_find_client(keeper, serial);
    if (client)
        client_rules_on_applied(client);
}

void control_on_tenant_ended(struct keeper *keeper, uint64_t serial, const char *cause)
{
    questions_on_tenant_ended(keeper, serial);
    struct client *client = control_find_client(keeper, serial);
    if (client && client->state == CLIENT_REVOKING)
        return;
    if (client && client->state == CLIENT_LEAVING && !is_own_supervisor(client)) {
        revoke_leases(client);
        return;
    }
    if (client && client_is_served(client)) {
        struct problem problem;
        problem_set(&problem, "the gateway has ended this sandbox: %s", cause);
        send_rejection(client, problem.text);
    }
    secret_store_end(keeper->store, serial, NULL, NULL);
}

void control_on_reload_begun(struct keeper *keeper)
{
    LIST_EACH (link, &keeper->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->state == CLIENT_AWAITING_RELOAD)
            client->state = CLIENT_RELOADING;
    }
}

void control_on_reload_ended(struct keeper *keeper, const char *failure)
{
    AUTO_BUF struct buf warnings = {0};
    buf_add(&warnings, keeper->current->policy->warnings);
    if (keeper->run && keeper->current->policy->sandbox_digest != keeper->sandbox_digest)
        buf_printf(&warnings,
                   "yett: the changes under `sandbox:` apply only to a new run; to publish a port "
                   "now, use `yett publish %s PORT`\n",
                   keeper->run->id);
    LIST_EACH (link, &keeper->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->state != CLIENT_RELOADING)
            continue;
        client_reply(client, failure ? protocol_why("refused", failure)
                                     : (struct message){json_pack("{ss}", "type", "reloaded"),
                                                        buf_slice(&warnings)});
        client->state = CLIENT_NEW;
    }
}

void control_reject_all(struct keeper *keeper, const char *why)
{
    LIST_EACH (link, &keeper->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client_is_served(client))
            secret_store_end(keeper->store, client->serial, NULL, NULL);
        if (client_is_served(client) || client->state == CLIENT_AWAITING_RELOAD ||
            client->state == CLIENT_RELOADING)
            send_rejection(client, why);
    }
}

bool control_has_supervisors(const struct keeper *keeper)
{
    LIST_EACH (link, &keeper->clients) {
        const struct client *client = CONTAINER_OF(link, struct client, link);
        if ((client->serial || is_own_supervisor(client)) && client->state != CLIENT_LEAVING &&
            client->state != CLIENT_REVOKING)
            return true;
    }
    return false;
}

void control_close_all(struct keeper *keeper)
{
    LIST_EACH (link, &keeper->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->state == CLIENT_NEW && is_own_supervisor(client) && keeper->status)
            send_rejection(client, keeper->failure.text);
        if (client->state == CLIENT_LEAVING || client->state == CLIENT_REVOKING)
            send_detached(client);
        else
            client_free(client);
    }
}

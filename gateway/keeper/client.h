/* One control connection: a supervisor, for the life of its sandbox, or `yett reload`.
 * gateway/attachment.h is a supervisor's side.
 *
 *   -> attach    {id, policy: a name or "", bandwidth: bytes a second or 0}. With `resumable`, it
 *                may later be sent to another gateway with `resuming`, the state's descriptors, and
 *                the bytes of the last `rules_changed`.
 *   <- attached  See gateway/attachment.h. Descriptor 0 is the audit socket, and any others are the
 *                state of a resumable sandbox. `audit` is then the path of a run's audit file.
 *   <- refused   {why}, in place of `attached` or `reloaded`.
 *   -> sockets   {kinds: ["capture" | "dns_udp" | "dns_tcp", ...]} with one descriptor each. It has
 *                no answer: connections wait in the kernel's backlog meanwhile.
 *   -> running   The command runs, so traffic may follow. Only if `attached` had `idle`.
 *   -> rules     {op, ...}, answered in order by `rules_refused` {why} or `rules_changed`, which
 * has {lifted_asks} if an allow lifts any.
 *   <- rules_granted   As `rules_changed`, but unasked: the webhook has added an allow.
 *   <- questions, -> answer   See questions.h. `attach` with `asks` makes what no rule matches one.
 *   <- failed    {why}, at any time: the sandbox is served no more.
 *   -> detach    The supervisor has sent its last events. End of file in its place means that the
 *                supervisor died, and the keeper records the sandbox's end.
 *   <- detached  once leases are revoked and events written.
 *   -> describe  answered as `attach` is, but with no placeholder or lease. It attaches nothing.
 *   -> reload    answered by `reloaded`, with the warnings as its bytes. */
#pragma once

#include "gateway/keeper/state.h"

enum client_state {
    CLIENT_NEW,
    CLIENT_AWAITING_RELOAD, /* The one that is under way may have read the files too early. */
    CLIENT_RELOADING,
    CLIENT_MINTING, /* From here on it has a serial, which the store and the worker know. */
    CLIENT_ATTACHED,
    CLIENT_REJECTED, /* Refused or failed, and served no more. It has yet to detach. */
    CLIENT_LEAVING,  /* It has detached. The worker is closing its streams, or the keeper is
                        stopping. */
    CLIENT_REVOKING,
};

struct client {
    struct link link;
    struct keeper *keeper;
    struct channel *channel; /* NULL once the peer is gone. */
    enum client_state state;
    bool is_owner; /* The gateway's own user or root, on the control socket. */
    bool was_attached;
    uint64_t serial;
    char *id, *ruleset;
    size_t socket_count;
    struct message resume_state; /* Descriptors for `attached`, until that is sent. */
    struct client_rules *rules;  /* NULL until it has some. */
};

/* control.c */
void client_reply(struct client *client, struct message message); /* Dropped if the peer is gone. */
/* Stops serving its sandbox, and tells it why. */
void client_reject(struct client *client, const char *why);
struct client *control_find_client(struct keeper *keeper, uint64_t serial); /* Or NULL. */
bool client_is_served(const struct client *client);

/* client_rules.c */
void client_rules_change(void *owner, struct message *change); /* The handler of `rules`. */
/* For an allow that the client did not ask for. */
MUST_USE bool client_rules_grant(struct client *client, const struct message *change,
                                 struct problem *problem);
/* For a sandbox that attaches again. Call it before any of its sockets go to the worker. */
MUST_USE bool client_rules_resume(struct client *client, struct slice saved,
                                  struct problem *problem);
void client_rules_on_applied(struct client *client);
void client_rules_free(struct client *client);

/* resume_state.c */
/* These fill in `resume_state`, whose first descriptor is for tenant_keep_state. The second one
 * checks and takes the descriptors of `attach`, and restores a run's CA. */
MUST_USE bool resume_state_create(struct client *client, struct problem *problem);
MUST_USE bool resume_state_adopt(struct client *client, struct message *attach,
                                 struct problem *problem);

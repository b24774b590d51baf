/* The fleet's state, and what the files of this folder call in each other. Every wait is called
 * back from the loop, once, and is cancelled by taking it out of its list. */
#pragma once

#include "api/fleet/fleet.h"
#include "api/http/members.h"
#include "api/sandboxes/record.h"
#include "tenant/store/diagnosis.h"

enum { NODE_ID_BYTES = 16, HEARTBEATS_A_LEASE = 5, LONGEST_HEARTBEAT_MS = 1000 };

/* Another node that holds a lease. */
struct fleet_node {
    struct table_entry entry;
    struct fleet *fleet;
    char id[NODE_ID_BYTES + 1];
    struct endpoint address;
    int64_t room; /* For sandboxes: as of its last heartbeat, less what was sent there since. */
    bool draining;
    int64_t avoid_until_ms; /* New work goes elsewhere after a failure to connect. */
    struct link idle, busy; /* Its connections. */
};

struct fleet {
    struct api *api;
    const struct fleet_spec *spec;
    struct keyring keyring;
    char id[NODE_ID_BYTES + 1];
    struct endpoint address; /* As the others reach it. */
    bool address_is_given;   /* Otherwise it is the one by which this node reaches the store. */
    bool closing, has_left;
    struct fleet_status status;

    /* session.c */
    struct network *network;
    struct store_connection *store;
    struct store_words by_text, by_hash;
    char session[NODE_ID_BYTES + 1]; /* Empty while the store cannot be used. */
    struct problem store_failure;    /* Why not, for a caller. */
    struct outage outage;
    struct link refused; /* Waits that fail for that reason. */
    struct task refusal, rejoin;
    struct timer heartbeat;
    struct api_wait joined;
    loop_callback *on_first_answer;

    /* nodes.c */
    struct table nodes;
    char nodes_version[32];
    bool may_lack_nodes; /* The store is new or has lost its data, so it may not know every node. */

    SSL_CTX *client_tls; /* peers.c */
    size_t connection_count;
    size_t forwards;        /* forward.c: in flight. */
    struct link broadcasts; /* broadcast.c */
    size_t broadcast_count;
    struct known_holder *holders;           /* directory.c */
    struct link moves;                      /* parking.c */
    struct shared_catalog *shared_catalogs; /* templates.c: one for each key. */
    struct timer review;
    struct link transfers, queued_transfers; /* transfers.c */
    size_t transfer_count;

    struct {
        struct timer step;
        int64_t began_ms;
        struct api_wait left;
    } drain;
};

/* session.c */
MUST_USE bool session_open(struct fleet *, struct slice password, struct problem *);
void session_close(struct fleet *);
int64_t session_heartbeat_ms(const struct fleet *);
void session_beat(void *owner); /* That is the fleet. */
/* Runs an operation of fleet.lua, and takes `members`. `wait` may be NULL. After a failure the
 * operation may have run all the same; the node then joins again, and tells the store what it
 * holds. */
void session_call(struct fleet *, const char *op, json_t *members, struct api_wait *);
/* The same, for an operation that ends the sandbox `id` of that key. */
void session_call_ending(struct fleet *, const char *op, json_t *members, const struct api_key *,
                         struct api_wait *);

/* nodes.c */
struct fleet_node *node_find(const struct fleet *, const char *id); /* NULL for this one too. */
struct fleet_node *node_next(const struct fleet *,
                             const struct fleet_node *); /* The first, after NULL. */
/* The one with the most room among those that take work, or NULL. One that is in `via` comes last,
 * and only if it reports room: it may have passed the request on for another reason. */
struct fleet_node *node_choose(struct fleet *, struct slice via);
void nodes_update(struct fleet *, json_t *listed);
void nodes_close(struct fleet *);

/* peers.c */
struct http_stream *
peer_take(struct fleet_node *); /* On an idle connection; NULL if it has none. */
/* Makes an idle connection, for the callback to take. After a failure the node may be gone. */
void peer_connect(struct fleet_node *, struct api_wait *);
void peers_drop(struct fleet_node *); /* Streams on them fail. */

/* forward.c */
/* Adds the header that tells the node `to` what the request is. */
void forward_mark(const struct fleet *, const char *to, bool is_broadcast, struct slice via,
                  struct http_fields *, struct arena *);
void node_describe_silence(const struct fleet *, const char *id, const char *why, struct problem *);

/* broadcast.c */
void broadcasts_close(struct fleet *);

/* directory.c */
void directory_admit(struct api_sandbox *, struct api_wait *);
void directory_release(struct api_sandbox *);
json_t *directory_list_own(const struct fleet *);
void directory_on_joined(struct fleet *, const json_t *lost);
void directory_close(struct fleet *);

/* parking.c */
/* Opens what the store keeps of a parked sandbox: see parking.h. NULL if no key opens it. */
json_t *parked_open(const struct fleet *, const char *id, const char *sealed);
void parking_start(struct api_sandbox *); /* It is running, frozen or saved, and not moving. */
void parking_close(struct fleet *);

/* templates.c */
void templates_share(struct fleet *);
void templates_refresh(struct api *, struct api_key *, bool changing, struct api_wait *);
void templates_await_stored(struct api *, struct api_key *, struct api_wait *);
void templates_stop_sharing(struct fleet *);

/* transfers.c. Files are named as the launcher's `transfer` names them (api/process/state.h). */
/* Gives `result` the `digest`, unless the wait has been cancelled. */
void transfer_push(struct fleet *, const char *id, const char *path, bool is_image, json_t *result,
                   struct api_wait *);
/* Joins a pull to the same path, if there is one. */
void transfer_pull(struct fleet *, const char *id, const char *path, bool is_image,
                   const char *digest, struct api_wait *);
void transfer_delete(struct fleet *, const char *digest);
void transfers_close(struct fleet *);

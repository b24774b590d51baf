/* The keeper's side of secrets: it fetches, refreshes, mints and revokes them, and answers the
 * workers' caches (secrets/cache.h). All runs on one loop. Each `done` comes once, from the loop,
 * and never from inside a call made here. */
#pragma once

#include "base/channel.h"
#include "base/problem.h"

struct audit_log;
struct policy;
struct secret_source;
struct secret_store;

typedef void secret_done(void *owner, const struct problem *failure /* NULL on success */);

/* The log is borrowed, and may be NULL. NULL without memory. The store has its own way out to
 * the backends, set up from the policy at its first use. It reaps its own commands. */
struct secret_store *secret_store_new(struct loop *loop, struct audit_log *log);
/* Revokes all that can be, the store's own logins last. Only secret_store_free may follow. */
void secret_store_close(struct secret_store *store, secret_done *done, void *owner);
/* Revokes nothing and calls nobody back. Ignores NULL. */
void secret_store_free(struct secret_store *store);

/* Fetches every secret of the policy afresh, and holds a reference to it. On success, commit or
 * abandon must follow; until then workers may ask for the secrets of either policy. A failure is
 * abandoned already. One at a time. */
void secret_store_prepare(struct secret_store *store, const struct policy *policy,
                          secret_done *done, void *owner);
void secret_store_commit(struct secret_store *store);
void secret_store_abandon(struct secret_store *store);

/* The present value of one of the gateway's own sources (secret_source_read), in the prepared or
 * the committed policy. Borrowed until the loop next runs. Empty for NULL. */
struct slice secret_store_read(struct secret_store *store, const struct secret_source *source);
/* The same for a command that has no keeper. It blocks, and appends to `out`. */
MUST_USE bool secret_read_now(const struct policy *policy, const struct secret_source *source,
                              struct buf *out, struct problem *problem);

/* `hand_ins` is borrowed for the call: records of 'e' NAME NUL VALUE NUL for a variable, and
 * 'f' PATH NUL CONTENT NUL for a file. */
typedef void secret_sandbox_ready(void *owner, struct slice hand_ins,
                                  const struct problem *failure);

struct secret_sandbox {
    uint64_t serial;     /* Not 0. */
    const char *id;      /* For events. */
    const char *ruleset; /* "" for the top level. */
};

/* For a sandbox with a supervisor: mints what its rules use, and what is handed in. Others need no
 * call, and get theirs at their first request. secret_store_end must follow, even after a failure;
 * if it comes first, `ready` never does. False, with no callback, only without memory. */
MUST_USE bool secret_store_begin(struct secret_store *store, const struct secret_sandbox *sandbox,
                                 secret_sandbox_ready *ready, void *owner);
/* For every sandbox that ends. Revokes its leases, and then calls `done`, which may be NULL. False,
 * with no callback, if there is nothing to wait for. */
bool secret_store_end(struct secret_store *store, uint64_t serial, secret_done *done, void *owner);

/* False unless it is a well-formed request for a secret (secrets/protocol.h). The store remembers
 * the channel, to send it new values, until it is told to forget it. */
bool secret_store_receive(struct secret_store *store, struct channel *from,
                          struct message *message);
void secret_store_forget(struct secret_store *store, struct channel *channel);

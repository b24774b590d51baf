/* The supervisor's side of sandbox/control/managed.h. The hooks do nothing for other sandboxes. */
#pragma once

#include "base/channel.h"
#include "base/problem.h"

struct supervisor;

MUST_USE bool managed_begin(struct supervisor *, struct problem *); /* Once there is a loop. */
bool managed_is_pooled(const struct supervisor *);
/* Keeps the sandbox's listeners from the gateway until the claim. False if it is not managed. */
bool managed_hold_sockets(struct supervisor *, const char *const *kinds, const int *fds,
                          size_t count);
/* `message` is the gateway's `attached`, or its description while the sandbox is in a pool. */
void managed_on_attached(struct supervisor *, const struct message *message);
/* Sweeping visits every sandbox on the host, so few of the API's do it. True for all others. */
bool managed_sweeps(const struct supervisor *);
void managed_on_store(void *supervisor, struct message *); /* From the init: see fs/saved.h. */
void managed_on_started(struct supervisor *);
void managed_on_pause_changed(struct supervisor *);
bool managed_on_sample(struct supervisor *); /* Whether this one should go on record too. */
/* The far end of a new channel, which replaces the last one; or -1. */
int managed_reopen(struct supervisor *, struct problem *);
/* Last: it also removes the entry from the registry. */
void managed_end(struct supervisor *, const char *reason);

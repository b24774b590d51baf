/* The files that a build, a snapshot or a fork starts from. Each set has a random id, and is
 * contents/ID in the service's directory: saved files (sandbox/fs/saved.h), or an empty file that
 * stands for the stored image of that name.
 *
 * A set is removed once no build in the catalog, no hold, no pool and no starting sandbox names it.
 * A sandbox that has started no longer needs it. */
#pragma once

#include "api/sandboxes/record.h"

enum { CONTENTS_SWEEP_AGAIN_MS = 1000 };

struct contents_hold {
    struct link link;
    char id[CONTENTS_ID_BYTES + 1];
};

void contents_hold_new(struct api *, struct contents_hold *); /* Under a new id. */
void contents_release(struct api *, struct contents_hold *);  /* Harmless if it holds none. */

/* Saves a running sandbox's files under the hold's id. Returns the `launch` that will start from
 * them, with the sandbox's variables, once the wait has succeeded. */
json_t *contents_capture(struct api_sandbox *, const struct contents_hold *, struct api_wait *);
/* Creates a sandbox from a launch, as sandbox_create does. `name` is its template's. */
struct api_sandbox *contents_start(struct api *, struct api_key *, const char *name, json_t *launch,
                                   json_t *terms);

/* In a fleet, the contents of a template are also in a registry, and a node's own are a cache. For
 * a single service these call back at once. The first gives the launch its `digest`. */
void contents_publish(struct api *, json_t *launch, struct api_wait *);
void contents_withdraw(struct api *, const json_t *launch); /* If no template came to have them. */
bool contents_are_elsewhere(const struct api *, const json_t *launch);
void contents_fetch(struct api *, const json_t *launch, struct api_wait *); /* Only if they are. */

void contents_sweep(void *owner); /* The callback of the catalog's `sweep`; `owner` is the api. */

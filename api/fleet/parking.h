/* A parked sandbox is a paused one that no node holds: its files are in the registry, and the store
 * has, sealed, {record, digest}. Once opened, that also has the `stamp` that tells it from a later
 * parking of the same sandbox. */
#pragma once

#include "api/fleet/fleet.h"
#include "api/sandboxes/sandbox.h"

/* A sandbox to read from, for as long as `parked` lasts. Its key is NULL if the policy lacks it. */
struct api_sandbox parked_view(struct api *, json_t *parked);

/* Without a failure, these call back when the sandbox is no longer parked as it was: here or on
 * another node, it has been taken or has ended. The second has the result {done}, which is true if
 * this call ended it. */
void parked_take(struct api *, struct api_key *, json_t *parked, struct api_wait *);
void parked_discard(struct api *, struct api_key *, json_t *parked, struct api_wait *);

/* Passing a caller's request to another node, with its key or token, which that node checks. It
 * gains one header:
 *
 *   Yett-Fleet: 1 forward|broadcast NODE VIA
 *
 * where 1 is the version, NODE the id of the node that it is meant for, and VIA as in request.h. */
#pragma once

#include "api/fleet/fleet.h"

enum { FORWARD_MOST_HOPS = 4 };

/* For a request on the fleet's listener: reads that header, or else answers. */
MUST_USE bool fleet_receive(struct api_request *);

/* False, having done nothing, unless `node` is another node that is alive. */
MUST_USE bool fleet_forward(struct api_request *, const char *node);
/* For work that this node has no room for: forwards it to the node that has most, or to the next
 * if that cannot be reached. With none left, it answers 503 with `why`. */
void fleet_pass_on(struct api_request *, const char *why);

/* The node that is to run a build: `preferred` if that takes work, else this one, else any. */
const char *fleet_choose_builder(struct fleet *, const char *preferred);

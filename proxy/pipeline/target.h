/* Works out the one URL that a request is for, whichever way it came in. */
#pragma once

#include "proxy/pipeline/client.h"
#include "proxy/pipeline/transit.h"

/* Sets x.url, applies the routes, and rewrites x.request to agree with the result. */
MUST_USE enum fault target_settle(struct transit *t, const struct destination *destination);

/* Works out the one URL that a request is for, whichever way it came in. */
#pragma once

#include "proxy/conn/client.h"
#include "proxy/exchange/transit.h"

/* Sets x.url, applies the routes, and rewrites x.request to agree with the result. */
MUST_USE enum fault target_resolve(struct transit *t, const struct destination *destination);

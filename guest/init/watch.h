#pragma once

#include "base/problem.h"
#include "guest/protocol.h"

enum { WATCH_MAX_DIRECTORIES = 8192 };

/* Reports the changes in a directory, for files_serve. Returns only if it fails: when the directory
 * is removed, say, or changes were lost because the host took them too slowly. */
MUST_USE bool watch_serve(const struct guest_request *, struct problem *);

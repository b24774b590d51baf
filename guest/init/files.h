#pragma once

#include "base/problem.h"
#include "guest/protocol.h"

/* Does a file operation, in a child whose standard input and output are the stream. Sets errno. */
MUST_USE bool files_serve(const struct guest_request *, struct problem *);

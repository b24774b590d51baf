/* An open root: on the host's system, a sandbox of the API can make new names in /, since programs
 * written for E2B put files at paths such as /code. All that yett put in / stays as it is. */
#pragma once

#include "sandbox/plan.h"

bool open_root_applies(const struct plan *);
/* In the init, in place of making the whole root read-only. Sets errno. */
MUST_USE bool open_root_protect_names(void);
/* Whether a path is at or beneath a name in / that the sandbox made. */
bool open_root_holds(const struct plan *, const char *path);

/* The second wall: whatever the mounts allow, the command reads only beneath the sandbox's root,
 * writes only where the plan says, and, from Linux 6.12, signals nothing outside. */
#pragma once

#include "sandbox/plan.h"

/* The kernel's version of the interface; 0 if it has none, or only the first, under which no file
 * can move between directories. */
int landlock_version(void);
bool landlock_scopes_signals(void);

/* Inside the sandbox, with no_new_privs. Does nothing at version 0. */
MUST_USE bool landlock_confine(const struct plan *, struct problem *);

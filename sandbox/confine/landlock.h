/* A second check behind the mounts: the sandbox reads only beneath its root, writes and executes
 * only where its options say, and, from Linux 6.12, signals nothing outside. */
#pragma once

#include "sandbox/confine/confine.h"

/* The kernel's version of the interface; 0 if it has none, or only the first, under which no file
 * can move between directories. */
int landlock_version(void);
bool landlock_scopes_signals(void);

/* Inside the sandbox. Does nothing at version 0. */
MUST_USE bool landlock_confine(const struct confine_options *, struct problem *);

/* Which runsc the host has. */
#pragma once

#include "base/common.h"

/* With directfs, gVisor's kernel renames files from a mount namespace that lacks the jail's pins
 * and masks, so a protected directory could be moved away. */
#define RUNSC_NO_DIRECTFS "--directfs=false"

struct runsc {
    const char *path;
    bool has_directfs;
    bool needs_preload; /* See sandbox/preload/gvisor.c. */
};

/* Runs it, to learn its version. False if there is none. */
MUST_USE bool runsc_find(struct runsc *);

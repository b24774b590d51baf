/* Which runsc the host has. */
#pragma once

#include "base/common.h"

struct runsc {
    const char *path;
    bool needs_preload; /* See sandbox/preload/no_automount.c. */
};

/* Runs it, to learn its version. False if there is none. */
MUST_USE bool runsc_find(struct runsc *);

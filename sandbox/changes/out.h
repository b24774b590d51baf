/* --out: a copy of what a sandbox created or changed in its workspace. */
#pragma once

#include "sandbox/changes/list.h"
#include "sandbox/plan.h"

/* Makes and opens the directory, so that a bad one is known before the work is done. */
MUST_USE bool out_open(const struct plan *, int *out, struct problem *);

/* `masks` are what is in `out` and must not change: see protected.h. Says what is left out. False
 * if that is something that was asked for. */
bool out_collect(const struct plan *, const struct change_list *, int upper, int out,
                 struct slice masks);

/* What a sandbox did to its workspace, read once all its processes are gone. It is all the
 * sandbox's own making, so no link is followed and nothing but a regular file is opened. */
#pragma once

#include "audit/write/log.h"
#include "sandbox/plan.h"

enum { CHANGES_MAX_EVENTS = 10000, CHANGES_MAX_DEPTH = 128 };

/* Makes and opens the directory of --out, so that a bad one is known before the work is done. */
MUST_USE bool changes_open_out(const struct plan *, int *out, struct problem *);

/* Records each change in `changes` (see struct root), and copies it to `out` unless that is -1.
 * `kept` is a list of masks, at the workspace's paths, for what is in `out` and must not change.
 * Says what was dropped. False if something that --out asked for was. */
bool changes_collect(const struct plan *, int changes, int out, struct slice kept,
                     struct audit_log *);

/* The caller's git settings that a sandbox is given: who commits, and how git behaves. None of them
 * is a credential or names a program. */
#pragma once

#include "base/buf.h"
#include "sandbox/plan.h"

/* Fills in the plan's git_settings and git_ignores, if it has a workspace. */
void git_settings_gather(struct plan *);
/* In the init. */
MUST_USE bool git_settings_write(const struct plan *, struct problem *);

/* For the config of a repository that is outside every share: appends what git needs of it. */
void git_settings_filter(struct slice config, struct buf *filtered);

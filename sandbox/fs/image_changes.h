/* What a sandbox did to its image, as `file` events. Reading the upper directory takes the rights
 * of user_fork_for_files, and the log is the supervisor's, so a list passes between the two. */
#pragma once

#include "audit/write/log.h"
#include "sandbox/plan.h"

enum { IMAGE_CHANGES_MAX_EVENTS = 10000, IMAGE_CHANGES_MAX_BYTES = 16 * MIB };

/* `own` is as own_files.h lists it. A directory that was removed is one change. */
void image_changes_list(const struct plan *, struct slice own, struct buf *list);
void image_changes_record(struct slice list, struct audit_log *, const char *sandbox);

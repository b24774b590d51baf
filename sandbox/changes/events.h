/* The `file` events of a sandbox. */
#pragma once

#include "audit/write/log.h"
#include "sandbox/changes/list.h"

enum { CHANGES_MAX_EVENTS = 10000 };

/* `directory` is where the sandbox saw the tree; "" for its root. */
void change_events_write(const struct change_list *, const char *directory, struct audit_log *,
                         const char *sandbox);

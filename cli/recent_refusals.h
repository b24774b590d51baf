/* What a running sandbox is refused from some moment on, as its record has it. This is only for a
 * person at a terminal: a script should not wait for the record, or find yett's lines in stderr. */
#pragma once

#include "audit/read/reader.h"
#include "audit/read/refusals.h"
#include "sandbox/control/registry.h"

struct recent_refusals {
    struct registry_entry entry;
    struct audit_tail *tail; /* NULL without a terminal, or a record that can be read. */
    struct refusals refusals;
};

/* The structure must stay in place until it is freed. */
void recent_refusals_start(struct recent_refusals *, const char *id);
/* Lists them on standard error, if there are any. */
void recent_refusals_print(struct recent_refusals *);
void recent_refusals_free(struct recent_refusals *);

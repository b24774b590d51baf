/* Carries kept changes over to the workspace on the host. It can be killed and run again: each file
 * is replaced whole, what is already there is skipped, and nothing is deleted until all that is new
 * has been written. */
#pragma once

#include "sandbox/changes/kept.h"

/* Relative to the workspace; "" is all of it. With none, every change is selected. */
struct path_selection {
    const char *const *paths;
    size_t count;
};

struct apply_result {
    uint64_t applied, conflicts, failures;
    uint64_t left; /* Not selected, and not yet as the sandbox left them. */
};

bool path_is_selected(struct path_selection, const char *path);
/* Says each conflict and failure. A conflicting file is written beside the host's, as
 * NAME.yett-ID. */
struct apply_result changes_apply(struct kept *, struct path_selection, const char *id);

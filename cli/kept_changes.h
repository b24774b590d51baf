/* Which kept changes `yett diff` and `yett apply` were given: [ID] [PATH]... */
#pragma once

#include "cli/command.h"
#include "sandbox/changes/apply.h"
#include "sandbox/control/registry.h"

struct chosen_changes {
    struct registry_entry entry;
    struct kept kept;  /* Not opened if the sandbox changed no file. */
    char *git_changes; /* The folder of the kept changes, if it has git data; else NULL. */
    struct path_selection selection;
    struct arena arena;
};

/* Makes them the caller's, if the sandbox's supervisor was killed before it could. */
void kept_changes_reclaim(const struct registry_entry *);

/* Says so if there are none, which is no failure. Needs freeing even after a failure. */
MUST_USE bool chosen_changes_open(struct chosen_changes *, const struct arguments *,
                                  struct problem *);
void chosen_changes_free(struct chosen_changes *);

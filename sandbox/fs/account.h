/* The user whom a sandbox's commands run as, for the init to give directories to. The guest looks
 * the user up again for each command, and reports one that is unknown. */
#pragma once

#include "sandbox/plan.h"

#include <limits.h>

struct account {
    uid_t uid;
    gid_t gid;
    char home[PATH_MAX]; /* Absolute. */
};

/* From the text of /etc/passwd. A user who is not there, or has no id in the sandbox, is root. */
void account_find(const struct plan *, struct slice passwd, struct account *);

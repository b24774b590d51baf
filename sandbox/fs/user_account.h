/* The user that the API's sandboxes have, for the jail's init. */
#pragma once

#include "sandbox/control/managed.h"
#include "sandbox/plan.h"

#define USER_ACCOUNT_PASSWD MANAGED_USER ":x:1000:1000::" MANAGED_HOME ":/bin/bash\n"
#define USER_ACCOUNT_GROUP MANAGED_USER ":x:1000:\n"

/* Whatever the image lacks of the user, its group and its home. It may use sudo, if that is
 * installed. */
MUST_USE bool user_account_add_to_image(const struct plan *, struct problem *);
/* On the host's system: a profile, and `python` where the host has only `python3`. */
void user_account_populate_home(void);

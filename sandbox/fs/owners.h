/* A sandbox with a range of ids leaves files that its caller could not change or remove. */
#pragma once

#include "sandbox/user.h"

#include <time.h>

/* Gives `directory` and all beneath it that the sandbox's other users have changed since `since` to
 * this owner and group. Older files with those ids may be a container engine's, and stay as they
 * are. It runs in a child of user_fork_for_files. False if something was left out. */
bool owners_give_back(const struct host_user *, int directory, time_t since, uid_t, gid_t);

/* For the folder of a sandbox whose supervisor was killed before it could do that. Says so if it
 * fails. */
void owners_reclaim(const char *folder);

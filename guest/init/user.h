/* Users and groups, from the sandbox's own files. These block, so they are for a child. */
#pragma once

#include "base/problem.h"

#include <sys/types.h>

enum { USER_MAX_GROUPS = 256 };

/* Its text is never freed. */
struct user {
    uid_t uid;
    gid_t gid;
    const char *name; /* NULL for an id that /etc/passwd does not list. */
    const char *home;
    gid_t groups[USER_MAX_GROUPS];
    size_t group_count;
};

/* `spec` is a request's `user`, or NULL for the calling process's. Both set errno. */
MUST_USE bool user_find(const char *spec, struct user *, struct problem *);
/* Leaves no capability to any user but root. With `any_file`, those stay that pass over a file's
 * permissions. */
MUST_USE bool user_become(const struct user *, bool any_file, struct problem *);

/* The name, or else the number. Valid until the next call of the same function. */
const char *user_name(uid_t);
const char *group_name(gid_t);

/* Without CAP_SYS_PTRACE, not even root can look into a process that is not dumpable. */
MUST_USE bool capabilities_drop_ptrace(void);

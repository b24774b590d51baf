/* Who the sandbox is. Inside it is always SANDBOX_UID. On the host it is the caller, unless that
 * is root: then it is an id that owns nothing, and the directories that it is given are idmapped to
 * it. */
#pragma once

#include "base/problem.h"

#include <sched.h>
#include <sys/types.h>

#define SANDBOX_USER "sandbox"
enum { SANDBOX_UID = 1000, SANDBOX_GID = 1000 };

struct host_user {
    uid_t uid;
    gid_t gid;
    bool borrowed; /* Root launched, and these ids are not the caller's. */
    /* The caller is the host's root in a user namespace with no other id to use, as under
     * `unshare -r`. File permissions then keep nothing from the sandbox. */
    bool owns_system;
};

struct host_user user_choose(void);

/* The init makes the cgroup namespace later, once it is in its cgroup. */
#define USER_SANDBOX_NAMESPACES                                                                    \
    (CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)

/* Like fork, into new namespaces. The caller has one thread. On failure the problem has the fix. */
pid_t user_fork(unsigned long namespaces, struct problem *);
/* The same, with the child born in a v2 cgroup. -1 where clone3 is refused, or on any failure. */
pid_t user_fork_into(unsigned long namespaces, int cgroup);
/* From outside: gives the new user namespace of `child` its ids. */
MUST_USE bool user_map(const struct host_user *, pid_t child, struct problem *);
/* Adds the likely fix to a problem that arose from a lack of privilege in a new user namespace. */
bool user_explain_restriction(struct problem *);

/* Makes the files of one owner in a detached mount the borrowed user's. Sets errno. */
MUST_USE bool user_idmap_tree(const struct host_user *, int tree, uid_t owner, gid_t group);

/* From inside. Both keep the capabilities. The first changes only whose files are made and reached,
 * and can be undone; the second takes the sandbox's ids for good. */
void user_act_as(const struct host_user *, uid_t, gid_t);
MUST_USE bool user_become(const struct host_user *, struct problem *);
/* Leaves only those in the mask, and no way to gain another. */
MUST_USE bool user_keep_capabilities(uint64_t mask, struct problem *);

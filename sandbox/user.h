/* Who the sandbox is. A plain one has one id, SANDBOX_UID. With an image or --user it has root, and
 * as many other users as image/id_map.h can give it. On the host that first id is the caller,
 * unless the caller is root: then it is an id that owns nothing, and the directories that the
 * sandbox is given are idmapped to it. */
#pragma once

#include "image/id_map.h"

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
    bool has_root; /* `uid` and `gid` are 0 inside, and `map` has all the ids. */
    struct id_map map;
};

struct host_user user_choose(void);
struct host_user user_with_root(const struct id_map *);

/* Whether the sandbox can make files that belong to another id than `uid`. */
static inline bool user_has_range(const struct host_user *user)
{
    return user->has_root && user->map.kind != ID_MAP_SINGLE;
}

/* The init makes the cgroup namespace later, once it is in its cgroup. */
#define USER_SANDBOX_NAMESPACES                                                                    \
    (CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)

/* Like fork, into new namespaces. The caller has one thread. On failure the problem has the fix. */
pid_t user_fork(unsigned long namespaces, struct problem *);
/* The same, with the child born in a v2 cgroup. -1 where clone3 is refused, or on any failure. */
pid_t user_fork_into(unsigned long namespaces, int cgroup);
/* From outside: gives the new user namespace of `child` its ids. */
MUST_USE bool user_map(const struct host_user *, pid_t child, struct problem *);
/* From outside: a descriptor of that namespace, or -1. */
int user_open_namespace(pid_t child);
/* Like fork. The child may do anything to the files of a sandbox with this user namespace, or of an
 * earlier one with the same ids. It is in that namespace, unless the caller is root. It dies with
 * the caller, who has one thread. */
pid_t user_fork_for_files(int user_namespace);
/* Adds the likely fix to a problem that arose from a lack of privilege in a new user namespace. */
bool user_explain_restriction(struct problem *);

/* Makes the files of one owner in a detached mount the borrowed user's. Sets errno. */
MUST_USE bool user_idmap_tree(const struct host_user *, int tree, uid_t owner, gid_t group);

/* From inside. Both keep the capabilities. The first changes only whose files are made and reached,
 * and can be undone; it does nothing in a sandbox that has root. The second takes the sandbox's
 * first id for good. */
void user_act_as(const struct host_user *, uid_t, gid_t);
MUST_USE bool user_become(const struct host_user *, struct problem *);
/* Leaves only those in the mask, and no way to gain another. */
MUST_USE bool user_keep_capabilities(uint64_t mask, struct problem *);

/* Which host ids an image's users and groups have. The files of a stored layer are owned by those
 * ids, so a layer fits one map only. */
#pragma once

#include "base/problem.h"

#include <sys/types.h>

enum { ID_MAP_IDS = 65536, ID_MAP_TEXT_BYTES = 80 };

enum id_map_kind {
    ID_MAP_SINGLE,      /* Only root exists inside. It is the caller, unless the caller is root. */
    ID_MAP_SUBORDINATE, /* Root inside is the caller; the rest are from /etc/subuid and subgid. */
    ID_MAP_UNUSED,      /* The caller is root, and took a range that belongs to nobody. */
};

struct id_range {
    uint32_t root;  /* The host's id for 0. */
    uint32_t first; /* The host's id for 1; those for 2 and up follow it. */
    uint32_t count; /* Of ids inside, with 0. */
};

struct id_map {
    enum id_map_kind kind;
    struct id_range users, groups;
};

/* The map of the caller's store. Fails if root inside would have to be the host's root. */
MUST_USE bool id_map_choose(struct id_map *, struct problem *);
/* With ID_MAP_SINGLE: why there are no more ids, and the fix. */
void id_map_explain_single(struct problem *);
/* Equal for two maps exactly if they give the same ids. */
void id_map_text(const struct id_map *, char out[ID_MAP_TEXT_BYTES]);

/* From outside: gives the new user namespace of `child` these ids. With ID_MAP_SUBORDINATE it runs
 * newuidmap and newgidmap, so the caller must not have no_new_privs set. setgroups stays allowed,
 * except for an ordinary user with one id. */
MUST_USE bool id_map_apply(const struct id_map *, pid_t child, struct problem *);

/* Runs `job` in a child process, as root of a new user namespace with this map, and waits. Only the
 * result and the problem come back. The child dies with the caller, who must have one thread. It
 * may be unable to walk the caller's paths, so give it descriptors. */
typedef bool id_map_job(void *argument, struct problem *);
MUST_USE bool id_map_run(const struct id_map *, id_map_job *job, void *argument, struct problem *);
/* remove_tree, for files that may belong to any id of the map. */
MUST_USE bool id_map_remove_tree(const struct id_map *, int directory, const char *name,
                                 struct problem *);

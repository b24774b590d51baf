/* The file server's tables: the files that the VM's kernel knows by number, and those it has open.
 * A node is a name in its parent, and not a descriptor. So the tables can be saved, and used again
 * on a copy of the files. Whatever fails here sets errno. */
#pragma once

#include "base/common.h"

#include <limits.h>
#include <sys/types.h>

enum { MAX_NODES = 1 << 21, MAX_HANDLES = 1 << 16 };

struct node {
    uint32_t id;
    mode_t type;
    struct node *parent; /* NULL for the root, and once the name has been removed. */
    char *name;
    uint64_t lookups;  /* As FUSE counts them. */
    uint32_t children; /* Nodes that have it as their parent. */
    uint32_t handles;
    int removed; /* The file, if it was open when its name was removed; else -1. */
};

void nodes_start(void);
struct node *node_find(uint64_t id);
struct node *node_child(const struct node *parent, const char *name); /* NULL if it is unknown. */
/* Counts a lookup, of a new node if need be. */
struct node *node_look_up(struct node *parent, const char *name, mode_t type);
void node_forget(struct node *, uint64_t lookups);
/* Of the node, or of `name` in it unless that is NULL. A removed file's is a link in /proc. */
MUST_USE bool node_path(const struct node *, const char *name, char path[PATH_MAX]);

/* Before a name is removed: a descriptor for node_detach, or -1. These take a NULL node too. */
int node_hold(const struct node *);
void node_detach(struct node *, int *held); /* Takes it, and leaves -1. */
/* After a rename. The new name must have no node. */
void node_move(struct node *, struct node *parent, const char *name);
void node_exchange(struct node *, struct node *);

/* Takes the descriptor. Returns 0 on failure. */
uint32_t handle_add(struct node *, int fd, int flags);
int handle_descriptor(uint64_t id);
void handle_close(uint64_t id);

/* To and from VM_SAVED_DIRECTORY. */
MUST_USE bool nodes_save(void);
MUST_USE bool nodes_load(void);

/* Finds, among any number of patterns, the few that might match a text, at a cost that follows the
 * text's length. It is only a filter: it folds letter case, and reads a segment only up to its
 * first wildcard and a pattern only up to its first "**". The caller checks what it finds. */
#pragma once

#include "base/arena.h"
#include "base/table.h"
#include "policy/pattern/glob.h"

struct trie_item {
    struct trie_item *next;
    void *value;
};

/* A zeroed one is an empty root. Many roots may share one table of edges. */
struct trie_node {
    struct trie_item *ending, *continuing; /* Patterns that end here, and those with "**" here. */
    uint64_t edge_kinds; /* Bit n: an edge has n symbols, then a wildcard. The top bit: has none. */
    /* Most nodes have one edge, which is kept out of the table. */
    struct trie_edge *first_edge;
    bool has_more_edges;
};

static inline bool trie_is_empty(const struct trie_node *root)
{
    return !root->ending && !root->continuing && !root->edge_kinds;
}

/* The list in which the pattern belongs, or NULL without memory. */
struct trie_item **trie_place(struct table *edges, struct trie_node *root, struct symbols pattern,
                              struct arena *);
MUST_USE bool trie_list_add(struct trie_item **list, void *value, struct arena *);

typedef void trie_visitor(const void *value, void *context);
void trie_visit(const struct table *edges, const struct trie_node *root, struct symbols text,
                trie_visitor *, void *context);

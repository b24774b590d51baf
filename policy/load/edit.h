/* New nodes, for what flags and presets stand for. Each takes its place from `at`. They return NULL
 * without memory, having set the problem, and pass a NULL node on, so calls can be nested. */
#pragma once

#include "policy/node.h"

const struct node *node_new_text(struct reader *, const struct node *at, struct slice text);
const struct node *node_new_map(struct reader *, const struct node *at);
/* A copy of the mapping, in which the key has that value. */
const struct node *node_with(struct reader *, const struct node *map, const char *key,
                             const struct node *value);
/* A list of two: rule lists may nest. */
const struct node *node_pair(struct reader *, const struct node *first, const struct node *second);
/* A deep copy, with the first `mark` in each text replaced. */
const struct node *node_substitute(struct reader *, const struct node *, const struct node *at,
                                   struct slice mark, struct slice replacement);

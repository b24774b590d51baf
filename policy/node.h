/* A policy's YAML as a tree, with aliases and merges resolved, and typed readers for it.
 *
 * Every reader returns false after setting "FILE:LINE:COLUMN: what, and the fix". Given a NULL
 * node, which is how an absent or empty key arrives, it succeeds and leaves its output alone: set
 * the default, then read. Nodes, their text, and all from reader_alloc live as long as the policy.
 */
#pragma once

#include "base/address.h"
#include "base/arena.h"
#include "base/problem.h"

enum {
    NODE_MAX_DEPTH = 32,
    /* Of a document with its aliases written out: 1 a node, and 1 for every 16 bytes of text. */
    NODE_MAX_WEIGHT = 4 * 1000 * 1000,
};

enum node_kind { NODE_EMPTY, NODE_TEXT, NODE_LIST, NODE_MAP };

struct node {
    enum node_kind kind;
    uint32_t line, column;     /* From 1. Line 0 is a node that came from a flag. */
    uint32_t count;            /* Items of a list, or pairs of a mapping. */
    const char *origin;        /* The file or flag, for messages. */
    struct slice text;         /* NUL-terminated, with no NUL inside. */
    const struct node **items; /* A mapping's alternate: key, value. Keys are text, and unique. */
    bool unquoted; /* Text with no quotes or tag, which may mean a number or a Boolean. */
};

struct reader_file {
    const struct reader_file *next;
    const char *path;
};

struct reader_cleanup {
    const struct reader_cleanup *next;
    void (*release)(void *);
    void *object;
};

struct reader {
    struct arena *arena;
    struct problem *problem;
    const char *directory; /* Where relative paths start. Absolute. */
    const char *home;      /* What "~" stands for, or NULL. */
    struct buf warnings;   /* Whole lines. */
    const struct reader_file *private_files;
    const struct reader_cleanup *cleanups;
};

/* The value under a key. NULL if it is absent or empty, or if `map` is NULL or no mapping. */
const struct node *node_get(const struct node *map, const char *key);
/* The key itself, which is there even when its value is empty. */
const struct node *node_find_key(const struct node *map, const char *key);

static inline const struct node *node_key(const struct node *map, size_t index)
{
    return map->items[2 * index];
}

static inline const struct node *node_value(const struct node *map, size_t index)
{
    return map->items[2 * index + 1];
}

/* One value stands for a list of one, and NULL or an empty node for a list of none. */
size_t node_list_count(const struct node *node);
const struct node *node_list_item(const struct node *node, size_t index);

void node_write_place(const struct node *, struct buf *out); /* FILE:LINE:COLUMN */
/* Returns false, for `return node_error(...)`. */
bool node_error(struct reader *, const struct node *at, const char *format, ...) PRINTF_LIKE(3, 4);
void node_warning(struct reader *, const struct node *at, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* "unknown WHAT 'text'", with the nearest of `known`, which ends with NULL. */
bool node_unknown(struct reader *, const struct node *at, const char *what,
                  const char *const *known);

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
bool is_among(struct slice word, const char *const *known);
bool is_variable_name(struct slice name);

/* A mapping whose keys are all among NAMES(...); any key will do if `known` is NULL. */
MUST_USE bool read_map(struct reader *, const struct node *, const char *const *known);
/* The value under a key that has to be there. */
MUST_USE bool read_required(struct reader *, const struct node *map, const char *key,
                            const struct node **value);
/* Not empty, and without the spaces around it. `at` is NUL-terminated. */
MUST_USE bool read_text(struct reader *, const struct node *, struct slice *text);
MUST_USE bool read_string(struct reader *, const struct node *, const char **text);
MUST_USE bool read_texts(struct reader *, const struct node *, const struct slice **texts,
                         size_t *count);
/* The index in NAMES(...), in any letter case. */
MUST_USE bool read_choice(struct reader *, const struct node *, const char *const *choices,
                          unsigned *index);
MUST_USE bool read_bool(struct reader *, const struct node *, bool *value);
MUST_USE bool read_number(struct reader *, const struct node *, uint64_t least, uint64_t most,
                          uint64_t *value);
MUST_USE bool read_decimal(struct reader *, const struct node *, double *value); /* 0 or more. */
MUST_USE bool read_duration(struct reader *, const struct node *, int64_t *ms);  /* Above 0. */
MUST_USE bool read_size(struct reader *, const struct node *, uint64_t *bytes);
MUST_USE bool read_rate(struct reader *, const struct node *, uint64_t *count, int64_t *period_ms);
MUST_USE bool read_ranges(struct reader *, const struct node *, const struct address_range **ranges,
                          size_t *count);
/* Made absolute. The file is not touched. */
MUST_USE bool read_path(struct reader *, const struct node *, const char **path);
/* The same, for what no sandbox may see: the path joins the policy's private files. */
MUST_USE bool read_private_path(struct reader *, const struct node *, const char **path);

MUST_USE bool reader_add_private_file(struct reader *, const char *path); /* Borrows the path. */
bool reader_warnings_full(const struct reader *);
bool reader_out_of_memory(struct reader *); /* Sets the problem, and returns false. */
/* Zeroed. Without memory it sets the problem and returns NULL. */
void *reader_alloc(struct reader *, size_t count, size_t size);
#define READER_NEW(reader, type, count) ((type *)reader_alloc(reader, count, sizeof(type)))
/* Releases the object with the policy; at once, if this fails. */
MUST_USE bool reader_on_free(struct reader *, void (*release)(void *), void *object);
/* Runs the cleanups and drops the warnings. The arena stays its owner's. */
void reader_release(struct reader *);

/* The tree of one YAML document; an empty one gives NODE_EMPTY. `origin` must outlive it. */
MUST_USE bool node_parse(struct reader *, const char *origin, struct slice yaml,
                         const struct node **root);

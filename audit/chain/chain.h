/* One writer's chain of links. Writers that share a file take no lock: each has a chain of its own,
 * and ties it to the others by naming the last link that it saw in the file. */
#pragma once

#include "audit/chain/key.h"

/* A batch ends with the line that takes it to this size. */
enum { CHAIN_BATCH_BYTES = 64 * KIB };

struct chain {
    char id[LINK_ID_DIGITS + 1];
    uint64_t lines;        /* Linked so far. */
    struct link_hash hash; /* Of the last link. */
};

/* What a batch will follow. Zeroed, it follows this writer's previous batch. */
struct chain_place {
    bool new_file;          /* The file has none of this writer's lines. */
    bool gap;               /* It ends in lines that no link covers. */
    struct link_hash after; /* Its last link. */
};

struct chain_batch {
    struct buf text;   /* To be written. Only its last line differs from the source. */
    size_t taken;      /* How many bytes of the source it has. */
    struct chain next; /* The chain, once all of it is written. */
};

void chain_start(struct chain *chain);
/* Fills the batch from the front of `lines`, which are whole. With `end`, the link that covers the
 * last of them closes the chain. False without memory. */
MUST_USE bool chain_fill_batch(const struct chain *, const struct chain_key *,
                               const struct chain_place *, struct slice lines, bool end,
                               struct chain_batch *);
/* Sets `gap` and `after` from the last bytes of a file. */
void chain_read_place(struct slice tail, struct chain_place *place);

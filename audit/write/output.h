/* The sink's way to its file: links lines into the chain, writes them in batches, and syncs. It
 * belongs to one thread. */
#pragma once

#include "audit/chain/chain.h"
#include "audit/write/file.h"

struct audit_output {
    struct audit_file file;
    struct chain chain;
    struct chain_key key;
    int64_t sync_ms; /* 0: never. */

    struct chain_batch batch; /* What is left of it, while it has text. */
    size_t batch_bytes;       /* Its text's whole length. */
    bool batch_closes;
    bool new_file, gap;  /* For the next link; see struct chain_place. */
    bool closed;         /* The chain has its end. */
    int64_t unsynced_ms; /* When the first write since the last sync was; or 0. */
};

/* Makes one write from the first `length` bytes of `lines`, and drops from them what is settled.
 * With `end`, the last of those bytes closes the chain. Returns 0 if it got anywhere, else an
 * errno. */
int audit_output_write(struct audit_output *, struct buf *lines, size_t length, bool end);
/* Milliseconds until a sync is due: 0 for now, INT64_MAX if none is wanted. */
int64_t audit_output_sync_wait(const struct audit_output *);
int audit_output_sync(struct audit_output *); /* Returns 0 or an errno. */
/* Goes on in `next`, which is left closed. */
void audit_output_replace(struct audit_output *, struct audit_file *next);
void audit_output_close(struct audit_output *);

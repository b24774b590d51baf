/* A link is the `chain` field on the last line of a batch of events. Its hash covers the writer's
 * previous hash and every byte of the batch up to the hash itself. See docs/evidence.md. */
#pragma once

#include "base/buf.h"

enum {
    LINK_LINES = 256,      /* The most that one link covers. */
    LINK_BYTES = 2 * KIB,  /* The most that it adds to a line. */
    LINK_ID_DIGITS = 16,   /* These four count hexadecimal digits. */
    LINK_SUM_DIGITS = 4,   /* For each line. */
    LINK_HASH_DIGITS = 64, /* SHA-256. */
    LINK_KEY_DIGITS = 64,  /* Ed25519. */
};

#define LINK_OPENING ",\"chain\":{"

struct link_hash {
    char digits[LINK_HASH_DIGITS]; /* All zero bytes if there is none. */
};

static inline struct slice link_hash_text(const struct link_hash *hash)
{
    return (struct slice){hash->digits, hash->digits[0] ? sizeof hash->digits : 0};
}

/* The slices point into the line, and are empty for a member that is absent. */
struct chain_link {
    struct slice event;  /* The line up to the link. */
    struct slice hashed; /* The line up to the hash. */
    struct slice id, sums, prev, after, key, hash, sig;
    uint64_t seq;
    bool gap, end;
};

/* Fails unless the line, without its newline, ends in a link exactly as yett writes one. */
MUST_USE bool link_parse(struct slice line, struct chain_link *link);
/* Of the three texts end to end. */
struct link_hash link_hash_of(struct slice previous, struct slice lines, struct slice last_line);
/* A line's checksum, taken without its closing brace and its link. It only tells which line of a
 * batch differs, once the hash has shown that one does. */
void link_sum(struct slice event, char digits[LINK_SUM_DIGITS]);

static inline struct slice link_event_of(struct slice line)
{
    return slice_first(line, line.len - slice_ends(line, SLICE("}")));
}

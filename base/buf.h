/* A growing byte queue: add at the back, drop from the front. A zeroed one is empty and owns
 * nothing. Its user sets the bound on its size.
 *
 * When memory runs out, `failed` is set and stays set, and later additions do nothing. So a writer
 * adds all that it has and checks once, before the bytes are used. */
#pragma once

#include "base/slice.h"

#include <stdarg.h>

struct buf {
    char *block;
    size_t start, len, capacity;
    bool failed;
    bool sensitive; /* Set by the user: every byte is wiped when it is dropped, moved or freed. */
};

#define AUTO_BUF CLEANUP(buf_free)

/* Valid until the buf is next changed. */
static inline struct slice buf_slice(const struct buf *b)
{
    return b->block ? (struct slice){b->block + b->start, b->len} : (struct slice){0};
}

char *buf_grow(struct buf *b, size_t n); /* The slow half of buf_reserve. */

/* Room for n more bytes, or NULL. Write there, then buf_commit what was written. */
static inline char *buf_reserve(struct buf *b, size_t n)
{
    if (b->block && !b->failed && n <= b->capacity - b->start - b->len)
        return b->block + b->start + b->len;
    return buf_grow(b, n);
}

static inline void buf_commit(struct buf *b, size_t n)
{
    INVARIANT(n <= b->capacity - b->start - b->len);
    b->len += n;
}

static inline void buf_add(struct buf *b, struct slice s)
{
    char *room = s.len ? buf_reserve(b, s.len) : NULL;
    if (room) {
        memcpy(room, s.at, s.len);
        b->len += s.len;
    }
}

static inline void buf_add_byte(struct buf *b, char byte)
{
    buf_add(b, (struct slice){&byte, 1});
}

static inline void buf_add_text(struct buf *b, const char *text)
{
    buf_add(b, slice_of(text));
}

void buf_add_decimal(struct buf *b, uint64_t value);
void buf_add_u16(struct buf *b, uint16_t value); /* Network order. */
void buf_add_u32(struct buf *b, uint32_t value);
void buf_printf(struct buf *b, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_vprintf(struct buf *b, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

const char *buf_text(struct buf *b);          /* The bytes with a NUL after them; "" if failed. */
void buf_drop(struct buf *b, size_t n);       /* From the front. Keeps the memory. */
void buf_truncate(struct buf *b, size_t len); /* From the back. Keeps the memory. */
void buf_free(struct buf *b);                 /* Leaves it empty and usable; `sensitive` is kept. */

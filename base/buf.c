#include "base/buf.h"

enum { FIRST_BYTES = 512, QUICK_GROWTH_BYTES = 8 * KIB };

static void wipe(const struct buf *b, size_t from, size_t len)
{
    if (b->sensitive && len)
        explicit_bzero(b->block + from, len);
}

static void release_block(const struct buf *b)
{
    wipe(b, 0, b->start + b->len);
    free(b->block);
}

static char *fail(struct buf *b)
{
    b->failed = true;
    return NULL;
}

char *buf_grow(struct buf *b, size_t n)
{
    if (b->failed || n > SIZE_MAX / 4 - b->len)
        return fail(b);
    size_t needed = b->len + n;
    /* Moving no more than was dropped keeps the cost of a byte constant. */
    if (b->block && needed <= b->capacity && b->start >= b->len) {
        memmove(b->block, b->block + b->start, b->len);
        wipe(b, b->len, b->start);
        b->start = 0;
        return b->block + b->len;
    }
    size_t grown = b->len * (b->len < QUICK_GROWTH_BYTES ? 4 : 2);
    size_t capacity = GREATER(GREATER(needed, grown), FIRST_BYTES);
    char *block = malloc(capacity);
    if (!block)
        return fail(b);
    if (b->block) {
        memcpy(block, b->block + b->start, b->len);
        release_block(b);
    }
    b->block = block;
    b->start = 0;
    b->capacity = capacity;
    return block + b->len;
}

void buf_add_decimal(struct buf *b, uint64_t value)
{
    char digits[20];
    size_t at = sizeof digits;
    do {
        digits[--at] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    buf_add(b, (struct slice){digits + at, sizeof digits - at});
}

void buf_add_u16(struct buf *b, uint16_t value)
{
    char bytes[] = {(char)(value >> 8), (char)value};
    buf_add(b, (struct slice){bytes, sizeof bytes});
}

void buf_add_u32(struct buf *b, uint32_t value)
{
    buf_add_u16(b, (uint16_t)(value >> 16));
    buf_add_u16(b, (uint16_t)value);
}

void buf_printf(struct buf *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(b, format, arguments);
    va_end(arguments);
}

void buf_vprintf(struct buf *b, const char *format, va_list arguments)
{
    va_list measured;
    va_copy(measured, arguments);
    int len = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    char *room = len < 0 ? fail(b) : buf_reserve(b, (size_t)len + 1);
    if (room) {
        vsnprintf(room, (size_t)len + 1, format, arguments);
        b->len += (size_t)len;
    }
}

const char *buf_text(struct buf *b)
{
    char *end = buf_reserve(b, 1);
    if (!end)
        return "";
    *end = '\0';
    return b->block + b->start;
}

void buf_drop(struct buf *b, size_t n)
{
    INVARIANT(n <= b->len);
    wipe(b, b->start, n);
    b->len -= n;
    b->start = b->len ? b->start + n : 0;
}

void buf_truncate(struct buf *b, size_t len)
{
    INVARIANT(len <= b->len);
    wipe(b, b->start + len, b->len - len);
    b->len = len;
}

void buf_free(struct buf *b)
{
    if (b->block)
        release_block(b);
    *b = (struct buf){.sensitive = b->sensitive};
}

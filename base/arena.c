#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>

/* The first block is the largest that glibc serves from its per-thread cache; later ones double. */
enum { FIRST_BLOCK_BYTES = 1032, LARGEST_BLOCK_BYTES = 256 * KIB };

struct arena_block {
    struct arena_block *older;
    size_t size;
    alignas(max_align_t) char bytes[];
};

static size_t next_block_size(const struct arena *arena, size_t needed)
{
#ifdef YETT_SANITIZED
    /* A block for each allocation, so that the sanitizer sees an overrun. */
    (void)arena;
    return needed;
#else
    size_t usual = arena->blocks ? LESSER(arena->blocks->size * 2, LARGEST_BLOCK_BYTES)
                                 : FIRST_BLOCK_BYTES - sizeof(struct arena_block);
    return GREATER(usual, needed);
#endif
}

static char *take(struct arena *arena, size_t size, size_t alignment)
{
    size_t padding = -(uintptr_t)arena->next & (alignment - 1);
    if (!arena->blocks || padding > arena->left || size > arena->left - padding) {
        size_t block_size = next_block_size(arena, size);
        struct arena_block *block = size < SIZE_MAX / 4 ? malloc(sizeof *block + block_size) : NULL;
        if (!block) {
            arena->failed = true;
            return NULL;
        }
        block->older = arena->blocks;
        block->size = block_size;
        arena->blocks = block;
        arena->next = block->bytes;
        arena->left = block_size;
        padding = 0;
    }
    char *taken = arena->next + padding;
    arena->next = taken + size;
    arena->left -= padding + size;
    return taken;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    char *taken = take(arena, size, alignof(max_align_t));
    return taken ? memset(taken, 0, size) : NULL;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    return arena_alloc(arena, __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total);
}

struct slice arena_copy(struct arena *arena, struct slice s)
{
    char *copy = take(arena, s.len + 1, 1);
    if (!copy)
        return SLICE("");
    if (s.len)
        memcpy(copy, s.at, s.len);
    copy[s.len] = '\0';
    return (struct slice){copy, s.len};
}

struct slice arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = take(arena, len < 0 ? SIZE_MAX : (size_t)len + 1, 1);
    if (!text)
        return SLICE("");
    va_start(arguments, format);
    vsnprintf(text, (size_t)len + 1, format, arguments);
    va_end(arguments);
    return (struct slice){text, (size_t)len};
}

void arena_free(struct arena *arena)
{
    struct arena gone = *arena;
    *arena = (struct arena){.sensitive = gone.sensitive};
    size_t unused = gone.left;
    while (gone.blocks) {
        struct arena_block *block = gone.blocks;
        gone.blocks = block->older;
        if (gone.sensitive)
            explicit_bzero(block->bytes, block->size - unused);
        unused = 0;
        free(block);
    }
}

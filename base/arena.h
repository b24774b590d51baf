/* Memory that is freed all at once. A zeroed arena is empty. Allocations are zeroed and aligned
 * for any type. On exhaustion they return NULL or an empty slice, and `failed` stays set. */
#pragma once

#include "base/slice.h"

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
    bool failed;
    bool sensitive; /* Set by the user, at any time: all is wiped when freed. */
};

#define AUTO_ARENA CLEANUP(arena_free)
#define ARENA_NEW(arena, type, count) ((type *)arena_array(arena, count, sizeof(type)))

void *arena_alloc(struct arena *arena, size_t size);
void *arena_array(struct arena *arena, size_t count, size_t size);
struct slice arena_copy(struct arena *arena, struct slice s); /* A NUL follows the copy. */
struct slice arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

/* The arena may live inside its own memory: copy it there once it holds the allocation. */
void arena_free(struct arena *arena);

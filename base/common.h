/* What every file starts from: attributes, small macros, invariants, and the banned functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef sprintf /* Under clang, _FORTIFY_SOURCE makes it a macro. */
#pragma GCC poison strcpy strcat sprintf vsprintf atoi atol strtok

#define MUST_USE __attribute__((warn_unused_result))
#define UNUSED __attribute__((unused))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define CLEANUP(function) __attribute__((cleanup(function)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

enum { KIB = 1024, MIB = 1024 * 1024 };

/* For our own broken assumptions, never for a peer's mistake. Stays on in release builds. */
#define INVARIANT(condition)                                                                       \
    ((condition) ? (void)0 : invariant_failed(#condition, __FILE__, __LINE__))
_Noreturn void invariant_failed(const char *condition, const char *file, int line);

/* For start-up and commands, which end with status 125 when memory runs out. A request's path
 * uses plain calloc, an arena or a buf, and refuses the request instead. */
void *must_have(void *allocated) __attribute__((returns_nonnull));
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull));

void free_pointer(void *pointer_to_pointer);
void close_descriptor(int *fd); /* Leaves -1 behind; ignores -1. */
#define AUTO_FREE CLEANUP(free_pointer)
#define AUTO_CLOSE CLEANUP(close_descriptor)

void free_wiped(void *allocated); /* For any block from malloc; ignores NULL. */
/* Lowers both values of an RLIMIT to at most `most`. Sets errno. */
bool lower_limit(int resource, uint64_t most);

void random_fill(void *out, size_t len); /* From the kernel; fit for keys. */

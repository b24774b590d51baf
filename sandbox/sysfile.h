/* The kernel's small text files, under /proc and /sys. `directory` is as for openat. */
#pragma once

#include "base/slice.h"

enum { SYSFILE_BYTES = 4096 };

/* The start of the file, NUL-terminated in `room`. Empty, with errno set, if it cannot be read. */
struct slice sysfile_read(int directory, const char *name, char room[SYSFILE_BYTES]);
/* One write, as these files demand. Sets errno. */
bool sysfile_write(int directory, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);

/* Takes the next run of bytes that holds no space or newline; empty at the end. */
struct slice sysfile_take_word(struct slice *rest);
bool sysfile_has_word(struct slice text, const char *word);
/* The number that follows the word `key`, or 0. */
uint64_t sysfile_value(struct slice text, const char *key);
/* The number that the file starts with, or 0. */
uint64_t sysfile_number(int directory, const char *name);

#include "sandbox/sysfile.h"

#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

struct slice sysfile_read(int directory, const char *name, char room[SYSFILE_BYTES])
{
    AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, room, SYSFILE_BYTES - 1);

    size_t len = got > 0 ? (size_t)got : 0;
    room[len] = '\0';
    return (struct slice){room, len};
}

bool sysfile_write(int directory, const char *name, const char *format, ...)
{
    char text[SYSFILE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    INVARIANT(len >= 0 && len < SYSFILE_BYTES);

    AUTO_CLOSE int fd = openat(directory, name, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, (size_t)len) == len;
}

struct slice sysfile_take_word(struct slice *rest)
{
    *rest = slice_trim(*rest);
    size_t len = 0;
    while (len < rest->len && !slice_has_byte(SLICE(" \t\n"), rest->at[len]))
        len++;
    struct slice word = slice_first(*rest, len);
    *rest = slice_after(*rest, len);
    return word;
}

bool sysfile_has_word(struct slice text, const char *word)
{
    while (text.len)
        if (slice_equal(sysfile_take_word(&text), slice_of(word)))
            return true;
    return false;
}

uint64_t sysfile_value(struct slice text, const char *key)
{
    uint64_t value;
    while (text.len)
        if (slice_equal(sysfile_take_word(&text), slice_of(key)))
            return slice_to_u64(sysfile_take_word(&text), &value) ? value : 0;
    return 0;
}

uint64_t sysfile_number(int directory, const char *name)
{
    char room[SYSFILE_BYTES];
    struct slice text = sysfile_read(directory, name, room);
    uint64_t value;
    return slice_to_u64(sysfile_take_word(&text), &value) ? value : 0;
}

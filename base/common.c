#include "base/common.h"

#include <errno.h>
#include <malloc.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

void invariant_failed(const char *condition, const char *file, int line)
{
    const char *name = strrchr(file, '/');
    fprintf(stderr, "yett: internal error at %s:%d: %s\n", name ? name + 1 : file, line, condition);
    abort();
}

void *must_have(void *allocated)
{
    if (!allocated) {
        fputs("yett: out of memory\n", stderr);
        _exit(125);
    }
    return allocated;
}

void *must_calloc(size_t count, size_t size)
{
    return must_have(calloc(GREATER(count, 1), GREATER(size, 1)));
}

void free_pointer(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}

void close_descriptor(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

void free_wiped(void *allocated)
{
    if (!allocated)
        return;
    /* _FORTIFY_SOURCE would hold the wipe to the size that was asked for. */
    void *volatile whole = allocated;
    explicit_bzero(whole, malloc_usable_size(allocated));
    free(allocated);
}

void random_fill(void *out, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = getrandom((char *)out + done, len - done, 0);
        INVARIANT(n > 0 || errno == EINTR);
        done += n > 0 ? (size_t)n : 0;
    }
}

bool lower_limit(int resource, uint64_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_max = LESSER(limit.rlim_max, most);
    limit.rlim_cur = LESSER(limit.rlim_cur, most);
    return setrlimit(resource, &limit) == 0;
}

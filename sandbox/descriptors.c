#include "sandbox/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

static int compare_descriptors(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

void descriptors_close_others(int *kept, size_t count)
{
    qsort(kept, count, sizeof *kept, compare_descriptors);
    int next = STDERR_FILENO + 1;
    for (size_t i = 0; i < count; i++) {
        if (kept[i] > next)
            close_range((unsigned)next, (unsigned)kept[i] - 1, 0);
        next = GREATER(next, kept[i] + 1);
    }
    close_range((unsigned)next, ~0U, 0);
}

void descriptors_drop_input_and_output(void)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing >= 0) {
        dup2(nothing, STDIN_FILENO);
        dup2(nothing, STDOUT_FILENO);
    }
}

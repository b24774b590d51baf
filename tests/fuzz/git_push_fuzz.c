/* A push must read the same as it trickles in, and no ref may be able to break its report. */
#include "proxy/filter/git_push.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static enum git_read read_growing(struct slice body, size_t step, struct buf *lines)
{
    struct git_push push = {0};
    struct git_command command;
    enum git_read result = GIT_READ_MORE;
    for (size_t held = 0; held < body.len && result == GIT_READ_MORE;) {
        held += step;
        while ((result = git_push_next(&push, slice_first(body, held), &command)) ==
               GIT_READ_COMMAND) {
            INVARIANT(!slice_has_byte(command.ref, ' ') && !slice_has_byte(command.ref, '\n') &&
                      !slice_has_byte(command.ref, '\0'));
            git_report_add(lines, command.ref, command.deletes ? "deletes" : "writes");
        }
    }
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice body = {(const char *)data, size};
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf pieces = {0};
    AUTO_BUF struct buf report = {0};
    INVARIANT(read_growing(body, size, &whole) == read_growing(body, 1 + size % 13, &pieces));
    INVARIANT(slice_equal(buf_slice(&whole), buf_slice(&pieces)));
    git_report_finish(buf_slice(&whole), size % 2, &report);
    return 0;
}

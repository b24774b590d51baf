/* The commands at the start of a git push, and the report that refuses them (gitprotocol-pack). */
#pragma once

#include "base/buf.h"

struct git_command {
    struct slice ref; /* Borrowed from the body. */
    bool deletes;
};

enum git_section {
    GIT_COMMANDS,
    GIT_CERTIFICATE, /* Inside a signed push, whose commands stand among other lines. */
    GIT_PACK,
};

/* A zeroed one is at the start of a body. */
struct git_push {
    size_t offset;
    enum git_section section;
    bool wants_report, wants_sideband;
};

enum git_read { GIT_READ_COMMAND, GIT_READ_MORE, GIT_READ_DONE, GIT_READ_MALFORMED };

/* `body` is all that has come so far, from its first byte. */
enum git_read git_push_next(struct git_push *push, struct slice body, struct git_command *command);

/* A report is built by adding a line for each command, and then finished into `out`. */
void git_report_add(struct buf *lines, struct slice ref, const char *reason);
void git_report_finish(struct slice lines, bool sideband, struct buf *out);

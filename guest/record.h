/* What the file operations of guest/protocol.h say in a stream's DATA. A record is a length (32
 * bits) and fields. It may span frames, so a reader collects DATA in a buf and takes from that. */
#pragma once

#include "guest/protocol.h"

enum { GUEST_MAX_RECORD_BYTES = 64 * KIB };

enum guest_record_kind {
    GUEST_ENTRY = 1,
    GUEST_CONTENT, /* Trees. */
    GUEST_LEAVE,   /* Trees. */

    GUEST_WATCHING, /* Changes from now on are reported. */
    GUEST_CREATED,  /* Or moved here. Within a new directory, a file may be reported twice. */
    GUEST_WRITTEN,
    GUEST_REMOVED,
    GUEST_MOVED_AWAY,
    GUEST_ATTRIBUTES_CHANGED,
};

struct guest_record {
    uint64_t kind; /* enum guest_record_kind */
    /* LIST and WATCH give it relative to the request's path, a tree gives one name, and the others
     * give it absolute. Text is never NULL in a record that was parsed. */
    const char *path;
    uint64_t mode; /* As st_mode. 0 for a change that has no entry. */
    uint64_t size, uid, gid;
    uint64_t modified_seconds; /* An int64_t. */
    uint64_t modified_nanoseconds;
    const char *owner, *group; /* The number, where it has no name. */
    const char *link_target;
    uint64_t target_mode;    /* Of what a link leads to; 0 if that is not there. */
    struct slice attributes; /* A list of NAME=VALUE. Leaves out values that hold a NUL. */
    struct slice content;
    const char *full_path; /* With GUEST_FULL_PATHS. */
};

/* False, having added nothing, past GUEST_MAX_RECORD_BYTES. */
MUST_USE bool guest_record_add(struct buf *out, const struct guest_record *);
/* The record points into `rest`. */
MUST_USE enum guest_parse guest_record_take(struct slice *rest, struct guest_record *);

/* The changes to a copy-on-write workspace, kept until they are applied or removed. They are the
 * folder `changes` of the sandbox's entry in the registry:
 *
 *   about    "yett-changes 1", the workspace and the time of the launch in nanoseconds, each with a
 *            NUL; then the masks of what must not be replaced (protected.h)
 *   upper/   the overlay's upper directory, or a copy of it if that was in memory
 *   list     the changes (list.h) as they were at the end. While the sandbox runs, and if its
 *            supervisor was killed, there is none, and `upper` is compared with the workspace
 *   base/N   what the Nth change replaced, so that a host's later change can be told from a touch
 */
#pragma once

#include "sandbox/changes/list.h"

#define KEPT_UPPER "upper"
#define KEPT_WORK "work"

enum { KEPT_BASE_BYTES = 256 * MIB, KEPT_BASE_FILES = 10000, KEPT_NAME_BYTES = 24 };

/* For the supervisor. `folder` is the one described above. */
MUST_USE bool kept_create(const char *folder, struct problem *);
/* Whether its file system can be an overlay's upper one. Neither path has a link in it. */
bool kept_can_be_upper(const char *folder, const char *workspace);
MUST_USE bool kept_describe(const char *folder, const char *workspace, uint64_t launched_ns,
                            struct slice masks, struct problem *);
/* Leaves in the list only what is worth keeping: no file that is as it was, and no FIFO. */
void kept_select(struct change_list *);
/* Once the sandbox is gone. `upper` is copied unless it is -1, which means that it is in place. */
MUST_USE bool kept_save(const char *folder, struct change_list *, int upper, int workspace,
                        uint64_t room_bytes, struct problem *);

/* In place of kept_save, if no file has changed. The folder stays if it holds something else. */
void kept_discard_files(const char *folder);
MUST_USE bool kept_remove(const char *folder); /* Sets errno. */

/* For those who read them. A zeroed one can be freed. */
struct kept {
    const char *path; /* The folder. These three are in `storage`. */
    const char *workspace;
    struct slice masks;
    uint64_t launched_ns;
    struct change_list list;
    struct folder upper, host, host_making; /* The last makes missing parents. */
    int base;
    struct buf storage;
    bool opened;
};

bool kept_has_files(const char *folder); /* False if it holds only something else. */
/* Takes a lock against another reader that applies them. */
MUST_USE bool kept_open(struct kept *, const char *folder, struct problem *);
void kept_free(struct kept *);

enum host_state {
    HOST_AS_BEFORE,  /* The change can be applied. */
    HOST_AS_AFTER,   /* It has been. */
    HOST_HAS_CHANGED /* Since the launch, in another way. */
};

enum host_state kept_compare(struct kept *, const struct change *);
/* What the change replaced: the saved copy, or else the host's file as it is now. */
struct place kept_base(struct kept *, const struct change *, char name[KEPT_NAME_BYTES]);

/* The sandbox's filesystem. One tmpfs is its root and holds all that it can write, so one size
 * bounds it all. That root is mounted read-only, with the writable directories bound over it;
 * open_root.h has an exception. */
#pragma once

#include "sandbox/plan.h"

#define ROOT_EMPTY_DIRECTORY SANDBOX_OWN_DIRECTORY "/empty"
#define ROOT_SHUT_DIRECTORY SANDBOX_OWN_DIRECTORY "/shut-directory"
#define ROOT_PIN_DIRECTORY SANDBOX_OWN_DIRECTORY "/pins"
#define ROOT_SHUT_FILE SANDBOX_OWN_DIRECTORY "/shut-file"

struct root {
    int proc; /* The sandbox's /proc. */
    /* The directory that takes changes to the workspace; -1 if they are written through. */
    int changes;
};

/* In the supervisor, for a borrowed user: only there can root reach and idmap every share. */
MUST_USE bool root_idmap_shares(struct plan *, struct problem *);

/* In the init: builds the filesystem and enters it. Its root stays writable until
 * root_make_read_only. */
MUST_USE bool root_enter(struct plan *, struct root *, struct problem *);
MUST_USE bool root_make_read_only(const struct plan *, struct problem *);

/* With an image: whether the runtime sees this path of the host (see image_root.h). */
bool root_shows_runtime(const struct plan *, const char *host_path);

/* The mount attributes of what the sandbox may write. */
unsigned root_writable_attributes(const struct plan *);

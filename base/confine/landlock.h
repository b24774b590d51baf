/* Landlock: a process gives up all access to files but what it lists, and from Linux 6.12 all
 * signals to processes outside its domain. All of these set errno. */
#pragma once

#include "base/common.h"

#include <linux/landlock.h>

/* The first version of the kernel's interface that has each. */
enum { LANDLOCK_ABI_REFER = 2, LANDLOCK_ABI_TRUNCATE = 3, LANDLOCK_ABI_SCOPES = 6 };

enum {
    LANDLOCK_TRUNCATE = 1 << 14, /* Debian 12's headers lack it. */
    LANDLOCK_ALL = (LANDLOCK_TRUNCATE << 1) - 1,
    LANDLOCK_EXECUTE = LANDLOCK_ACCESS_FS_EXECUTE,
    LANDLOCK_READ = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR,
    LANDLOCK_WRITE_FILE = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_TRUNCATE,
    LANDLOCK_READ_WRITE = LANDLOCK_ALL & ~(LANDLOCK_EXECUTE | LANDLOCK_ACCESS_FS_MAKE_BLOCK),
};

struct landlock {
    int fd;
    uint64_t handled; /* The rights that this kernel knows. */
};

int landlock_abi(void); /* 0 if the kernel has no Landlock. */

/* The ruleset needs landlock_close even after a failure. */
MUST_USE bool landlock_open(struct landlock *);
void landlock_close(struct landlock *);

/* Allows access to a file, or to all beneath a directory. A path that the caller cannot reach is
 * passed over. */
MUST_USE bool landlock_allow(const struct landlock *, const char *path, uint64_t access);
MUST_USE bool landlock_allow_fd(const struct landlock *, int fd, uint64_t access);

/* For the calling thread and all that it starts. Needs no_new_privs or CAP_SYS_ADMIN. */
MUST_USE bool landlock_enforce(const struct landlock *);

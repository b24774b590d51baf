/* A seccomp filter cannot tell which file a chmod is for, and a caller could change the path after
 * anyone had checked it. So a chmod that sets a setuid or setgid bit is not let through: a child of
 * the supervisor opens the file as the caller would, checks it, and changes that very file. */
#pragma once

#include "base/common.h"

#include <sys/types.h>

enum { SETID_REFUSED = -1 };

struct setid_call {
    int process;      /* /proc/TID of the caller, which waits. */
    int directory;    /* The caller's descriptor, or AT_FDCWD. */
    const char *path; /* NULL for that descriptor's own file. */
    bool follows;
    mode_t mode;
};

/* Any directory may be setgid. Any file may be setuid or setgid if its device is `free_device`,
 * unless that is 0. Returns 0, an errno, or SETID_REFUSED. The caller has one thread. */
int setid_change_mode(const struct setid_call *, dev_t free_device);

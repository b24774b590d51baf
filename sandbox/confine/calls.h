/* The system calls that a sandbox's filter takes an interest in, and why. */
#pragma once

#include "base/common.h"

enum call_rule {
    CALL_REFUSED,
    CALL_ABSENT,     /* Its arguments are in memory. ENOSYS makes callers use an older call. */
    CALL_CLONE,      /* Refused with a namespace flag. */
    CALL_UNSHARE,    /* The same, with one more flag. */
    CALL_SOCKET,     /* Refused unless Unix, ordinary IP, or netlink that only reads. */
    CALL_SOCKETCALL, /* The same through 32-bit x86's one call, which hides the family. */
    CALL_IOCTL,      /* Refused if it types into a terminal or changes what a terminal is. */
    CALL_SECCOMP,    /* Refused if it would let a process answer for the filter. */
    CALL_PRIORITY,   /* Refused for the caller's process group, which reaches outside. */
    CALL_MODE,       /* Refused if `argument` is a setuid or setgid mode. */
    CALL_OPEN,       /* The same when it creates. `argument` is the path; flags and mode follow. */
    CALL_MEMFD,      /* In the strict profile, absent unless the file cannot be executed. */
    CALL_KILL,       /* For the caller's process group, handed to the launcher where need be. */
    CALL_AFFINITY,   /* Refused where affinity enforces --cpus. */
    CALL_EXEC,       /* Traced. `argument` is the path; the arguments follow. */
    CALL_CONNECT,    /* Traced. */
};

struct call {
    const char *name;
    enum call_rule rule;
    unsigned argument;
    int number; /* On every ABI, if libseccomp may be too old to know it; else 0. */
};

extern const struct call calls[]; /* Ends with a NULL name. */

/* Calls past this one are absent, until someone has judged them. */
enum { CALL_NEWEST = 469 };

/* `abi` is an AUDIT_ARCH value. Negative if the ABI lacks the call. */
int call_number(const struct call *, uint32_t abi);
const struct call *call_find(uint32_t abi, int number); /* Or NULL. */

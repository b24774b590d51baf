/* The system calls that a sandbox's filter does not simply allow. generate/ compiles this table
 * into one BPF program at build time. That program returns a call's kind, and filter.c replaces
 * each kind with an action, so a new variant of the filter costs one kind and no more code. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

enum call_kind {
    KIND_REFUSED,      /* In every sandbox. */
    KIND_UNKNOWN,      /* Newer than CALL_NEWEST, or of an ABI that has no filter. */
    KIND_HIDDEN_FLAGS, /* Its namespace flags are in memory, which a filter cannot read. */
    KIND_HIDDEN_MODE,  /* So is its mode. */
    KIND_TRACED,
    KIND_SETID,      /* Makes a file setuid or setgid. */
    KIND_SETID_OPEN, /* The same, by a call that is otherwise traced. */
    KIND_NESTING,    /* Namespaces and mounts. */
    KIND_LISTENER,   /* Would let a process answer for the filter. */
    KIND_CHROOT,
    KIND_PTRACE,
    KIND_CHOWN,
    KIND_RENAME,
    KIND_AUDIT_SOCKET,
    KIND_EXECUTABLE_MEMFD,
    KIND_GROUP_SIGNAL, /* To the caller's process group. */
    KIND_AFFINITY,
    KIND_GUEST, /* Would slow or starve PID 1, or processes outside. */
    KIND_COUNT,
};

/* Which uses of a call are in its kind. The others are allowed. */
enum call_rule {
    CALL_ALWAYS,
    CALL_CLONE,      /* With a namespace flag. */
    CALL_UNSHARE,    /* The same, with one more flag. */
    CALL_SOCKET,     /* Unless Unix, ordinary IP, or netlink that only reads. */
    CALL_SOCKETCALL, /* Any socket made by 32-bit x86's one call, which hides the family. */
    CALL_IOCTL,      /* If it types into a terminal or changes what a terminal is. */
    CALL_SECCOMP,    /* If it would let a process answer for the filter. */
    CALL_MODE,       /* If `argument` is a setuid or setgid mode. */
    CALL_CHMOD,      /* The same, for a file that exists. */
    CALL_OPEN,    /* The same when it creates; else traced. `argument` is the path; flags follow. */
    CALL_MEMFD,   /* Unless the file can never be executed. */
    CALL_KILL,    /* For the caller's process group. */
    CALL_PID_1,   /* If the first argument is 1. */
    CALL_PRLIMIT, /* The same, if it sets a limit. */
    CALL_PRIORITY, /* For PID 1, a group or a user. `argument` is the value that means a process. */
    CALL_AFFINITY, /* For any process; for PID 1 it is KIND_GUEST. */
    CALL_EXEC,     /* Always. `argument` is the path; the arguments follow. */
    CALL_CONNECT,  /* Always. */
};

struct call {
    const char *name;
    enum call_kind kind;
    enum call_rule rule;
    unsigned argument;
    int number; /* On every ABI, if libseccomp may be too old to know it; else 0. */
};

extern const struct call calls[]; /* Ends with a NULL name. */

enum {
    CALL_NEWEST = 469, /* Later calls are absent, until someone has judged them. */
    CALL_FCHMODAT2 = 452,
    CALL_OPEN_TREE_ATTR = 467,
    CALL_CREATING_FLAGS = O_CREAT | (O_TMPFILE & ~O_DIRECTORY),
    CALL_SETID_BITS = S_ISUID | S_ISGID,
};

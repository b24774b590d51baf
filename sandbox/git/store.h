/* One repository of the host's, and the private git directory that a sandbox has in its place.
 *
 * Both sides may change, so each value is compared with its base, which is the last value that they
 * agreed on. A change on one side goes to the other, and a change on both is a conflict. The base
 * is written last, so a carry that was killed can be repeated. */
#pragma once

#include "sandbox/git/config.h"
#include "sandbox/git/files.h"
#include "sandbox/git/outcome.h"

enum git_pass {
    GIT_PASS_LIVE,  /* The sandbox runs. Changes go both ways, and what must wait is not said. */
    GIT_PASS_FINAL, /* It has ended. Changes go to the host only. */
};

/* What the stores of one sandbox share. */
struct git_carry {
    const char *id;    /* The sandbox's. */
    const char *owner; /* Of the locks: see files.h. */
    enum git_pass pass;
    enum git_outcome outcome;
    struct buf work_trees; /* Those whose `.git` the sandbox did not write. */
    struct buf protected;  /* Files and directories in those that tell git what to run. */
    char *scratch;         /* A directory that the sandbox cannot see. It need not exist. */
};

struct git_checkout {
    const char *directory; /* Of its HEAD and index, in the git directory: "" or worktrees/NAME. */
    const char *work_tree;
};

enum { GIT_MAX_CHECKOUTS = 64 };

struct git_store {
    struct git_carry *carry;
    const char *path; /* Of the host's git directory. */
    int host, private, base;
    size_t id_bytes;
    bool partial_clone;
    struct git_checkout checkouts[GIT_MAX_CHECKOUTS];
    size_t checkout_count;
};

void git_store_read_format(struct git_store *); /* From the host's config. */
void git_store_close(struct git_store *);
/* Says it in the final pass, and worsens the outcome. Returns false. */
bool git_store_report(const struct git_store *, enum git_outcome, const char *format, ...)
    PRINTF_LIKE(3, 4);

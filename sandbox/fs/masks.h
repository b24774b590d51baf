/* Mounts that protect single paths beneath what a sandbox is shown: private files are hidden, and
 * what git would run on the host is made read-only. The supervisor, which sees the host, lists
 * them. The init applies them, and mask_renewal.h does so again when the host replaces a file.
 *
 * A list is records of a kind's letter, a path in the sandbox, and a NUL. */
#pragma once

#include "base/buf.h"
#include "sandbox/plan.h"

#include <limits.h>

enum mask_kind {
    MASK_HIDE = 'h',
    MASK_READ_ONLY = 'r',
    MASK_PIN = 'p', /* It cannot be renamed, and so not replaced by another: see pins.h. */
    /* An overlay keeps its own names, so a mask within one outlasts the host's changes. */
    MASK_FREEZE = 'f',
};

void masks_add(struct buf *list, enum mask_kind, const char *path);
/* Covers a host path that has no link in it, and pins the directories that lead to it, in each
 * writable share that holds it. False if none does. */
bool masks_add_if_writable(struct buf *list, enum mask_kind, const struct plan *,
                           const char *host_path);
/* Like realpath, but the path need not exist, and the root is "". Covers each link on the way that
 * the sandbox could point elsewhere. */
MUST_USE bool masks_resolve(struct buf *list, const struct plan *, const char *host_path,
                            char resolved[PATH_MAX]);
/* Keeps a share that is beneath a writable one from being moved away and replaced. */
void masks_pin_shares(struct buf *list, const struct plan *);

/* Wherever the plan shows this path of the host. It need not exist. */
void masks_hide(struct buf *list, const struct plan *, const char *host_path);
/* The same for a directory that the host never replaces. Its parent stays as it is, so that sockets
 * in there can still be reached. */
void masks_hide_directory(struct buf *list, const struct plan *, const char *host_path);
/* What the system directories would show of the caller: its working directory and its home. */
void masks_hide_caller(struct buf *list, const struct plan *);

bool masks_has(struct slice list, enum mask_kind, struct slice path);

/* What the process that applies them keeps. */
struct masks {
    struct buf list;
    int pins; /* -1 until one is needed. */
};

/* Skips what is already in place, and what does not exist. */
MUST_USE bool masks_apply(struct masks *, struct problem *);
/* The same while the command runs. Says which private files it has had within reach. */
MUST_USE bool masks_renew(struct masks *, struct problem *);
/* Only the overlays. They come first, because they show no mount that was beneath them. */
void masks_apply_freezes(struct slice list);

/* Mounts that protect single paths beneath what a sandbox is shown: private files are hidden, and
 * what git would run on the host is made read-only. The launcher, which sees the host, lists them.
 * The init applies them, and does so again when the host replaces a file, which undoes its mount.
 *
 * A list is records of a kind's letter, a path in the sandbox, and a NUL. */
#pragma once

#include "base/buf.h"
#include "sandbox/plan.h"

enum cover_kind {
    COVER_HIDE = 'h',
    COVER_READ_ONLY = 'r',
    COVER_PIN = 'p', /* A mount point cannot be renamed, and so not replaced by another. */
    /* An overlay keeps its own names, so a cover within one outlasts the host's changes. */
    COVER_FREEZE = 'f',
};

void covers_add(struct buf *list, enum cover_kind, const char *path);
/* Covers a host path beneath a writable share, and pins the directories that lead to it. */
void covers_add_beneath(struct buf *list, enum cover_kind, const struct share *,
                        const char *host_path);

/* Wherever the plan shows this path of the host. It need not exist. */
void covers_hide(struct buf *list, const struct plan *, const char *host_path);
/* What the system directories would show of the caller: its working directory and its home. */
void covers_hide_caller(struct buf *list, const struct plan *);

/* Skips what is already in place, and what does not exist. */
MUST_USE bool covers_apply(struct slice list, struct problem *);
/* Only the overlays. They come first, because they show no mount that was beneath them. */
void covers_apply_freezes(struct slice list);

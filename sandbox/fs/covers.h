/* Mounts that protect single paths beneath what a sandbox is shown: private files are hidden, and
 * what git would run on the host is made read-only. The launcher, which sees the host, lists them.
 * The init applies them, and does so again when the host replaces a file, which undoes its mount.
 *
 * A list is records of a kind's letter, a path in the sandbox, and a NUL. */
#pragma once

#include "base/buf.h"
#include "sandbox/plan.h"

#include <limits.h>

enum cover_kind {
    COVER_HIDE = 'h',
    COVER_READ_ONLY = 'r',
    COVER_PIN = 'p', /* It cannot be renamed, and so not replaced by another: see pins.h. */
    /* An overlay keeps its own names, so a cover within one outlasts the host's changes. */
    COVER_FREEZE = 'f',
};

void covers_add(struct buf *list, enum cover_kind, const char *path);
/* Covers a host path that has no link in it, and pins the directories that lead to it, in each
 * writable share that holds it. False if none does. */
bool covers_add_if_writable(struct buf *list, enum cover_kind, const struct plan *,
                            const char *host_path);
/* Like realpath, but the path need not exist, and the root is "". Covers each link on the way that
 * the sandbox could point elsewhere. */
MUST_USE bool covers_resolve(struct buf *list, const struct plan *, const char *host_path,
                             char resolved[PATH_MAX]);
/* Keeps a share that is beneath a writable one from being moved away and replaced. */
void covers_pin_shares(struct buf *list, const struct plan *);

/* Wherever the plan shows this path of the host. It need not exist. */
void covers_hide(struct buf *list, const struct plan *, const char *host_path);
/* What the system directories would show of the caller: its working directory and its home. */
void covers_hide_caller(struct buf *list, const struct plan *);

bool covers_has(struct slice list, enum cover_kind, struct slice path);

/* What the init keeps. */
struct covers {
    struct buf list;
    int pins; /* -1 until one is needed. */
};

/* Skips what is already in place, and what does not exist. */
MUST_USE bool covers_apply(struct covers *, struct problem *);
/* The same while the command runs. Says which private files it has had within reach. */
MUST_USE bool covers_renew(struct covers *, struct problem *);
/* Only the overlays. They come first, because they show no mount that was beneath them. */
void covers_apply_freezes(struct slice list);

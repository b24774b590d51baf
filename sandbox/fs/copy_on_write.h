/* The overlay that makes a workspace a copy. */
#pragma once

#include "sandbox/plan.h"

/* The names of both are those of changes/kept.h. */
struct overlay_directories {
    int upper, work;
};

/* In the supervisor: an overlay would show the files that a mount hides. The kernel refuses that to
 * an ordinary user, and this refuses it to root. */
MUST_USE bool copy_on_write_check(const struct plan *, struct problem *);

/* In the init, before /proc is mounted, which then covers them. They are in plan->kept if that is
 * set, and otherwise on the root's tmpfs. Sets errno. */
MUST_USE bool copy_on_write_open(struct plan *, struct overlay_directories *);
/* Once /proc is mounted, and the share is attached at `target`. Sets errno. */
MUST_USE bool copy_on_write_mount(const struct plan *, const char *target,
                                  const struct overlay_directories *);
void overlay_directories_close(struct overlay_directories *);

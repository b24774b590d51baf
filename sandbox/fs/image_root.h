/* An image as the sandbox's root: an overlay of its layers and an upper directory (upper.h).
 *
 * The init first builds the usual root, which is then called the outer root. It has yett's own
 * files, and the host's programs if the runtime needs them. The overlay takes its place, and gets
 * /dev, /proc, /sys and /run/yett from it. The outer root stays mounted, out of the workload's
 * sight. */
#pragma once

#include "sandbox/plan.h"

#define IMAGE_ROOT_HIDDEN SANDBOX_OWN_DIRECTORY "/outer"
#define IMAGE_ROOT_OUTER IMAGE_ROOT_HIDDEN "/root"
#define IMAGE_ROOT_FROM_OUTSIDE "/sandbox" /* See image_root_enter_outer. */

/* While the host is in view. Takes root's ids, and returns the overlay as a tree, or -1. */
int image_root_mount(const struct plan *, struct problem *);
/* From the finished outer root, before any share is attached. */
MUST_USE bool image_root_enter(const struct plan *, int overlay, struct problem *);
/* Shows a directory of the outer root at the same path. Sets errno. */
MUST_USE bool image_root_show(const char *path, unsigned attributes);
/* Once all is written. Hides the outer root, unless the runtime needs it. */
MUST_USE bool image_root_finish(const struct plan *, struct problem *);

/* For a runtime with RUNTIME_HOST_PROGRAMS, in a mount namespace of its own that follows the
 * jail's. Makes the outer root the root. The sandbox's root is then at IMAGE_ROOT_FROM_OUTSIDE. */
MUST_USE bool image_root_enter_outer(struct problem *);

/* A mask is a mount, and is undone when the host replaces the file beneath it. Beneath a writable
 * share nothing can prevent that, nor hide the new file while it is written under another name.
 * So there a secret is safe through a rotation only if its whole directory is hidden. */
#pragma once

#include "sandbox/fs/masks.h"

#include <jansson.h>

/* Hides each such directory that holds nothing else. Fails for a file that shares its directory and
 * is meant to rotate. `files` is the gateway's `secret_files` (gateway/attachment.h). */
MUST_USE bool secret_files_hide(struct buf *masks, const struct plan *, json_t *files,
                                struct problem *);

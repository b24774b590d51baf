/* Replaces an entry of a directory whole or not at all, on a full disk and under kill -9 too. The
 * new entry is made first, and then renamed over the old one. No link is followed, and a directory
 * is never replaced. All of these block, and set errno.
 *
 * A killed process can leave a draft behind, named .yett-draft-XXXXXXXXXXXXXXXX. A file's draft
 * has no name while it is written, unless the file system lacks O_TMPFILE. */
#pragma once

#include "base/common.h"

#include <sys/types.h>

enum { REPLACE_DRAFT_NAME_BYTES = 32 };

struct replacement {
    int fd; /* For the caller to write the new content to. */
    int directory;
    char draft[REPLACE_DRAFT_NAME_BYTES]; /* Empty while the draft has no name. */
};

/* Borrows the directory. The umask applies to `mode`. Needs replacement_close even after a failure.
 */
MUST_USE bool replacement_open(struct replacement *, int directory, mode_t mode);
/* Gives the file its name. If something has that name, the new content is on disk first. */
MUST_USE bool replacement_commit(struct replacement *, const char *name);
/* Discards a file that was not committed. Leaves errno as it is. */
void replacement_close(struct replacement *);

MUST_USE bool replace_with_link(int directory, const char *name, const char *target);
/* A directory that is there already stays as it is. */
MUST_USE bool replace_with_directory(int directory, const char *name, mode_t mode);

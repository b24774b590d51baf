/* Whole files and paths. These block, so they are not for a worker's threads. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

#include <sys/types.h>

/* Appends the file, which may be a pipe. On failure errno tells why (EFBIG past the limit). */
MUST_USE bool file_read(const char *path, size_t max_bytes, struct buf *out, struct problem *);
MUST_USE bool fd_read_all(int fd, size_t max_bytes, struct buf *out); /* Sets errno. */
MUST_USE bool fd_write_all(int fd, struct slice bytes);               /* Sets errno. */

enum file_clash { FILE_REPLACE, FILE_KEEP_EXISTING /* Fails with errno EEXIST. */ };
/* The file appears whole or not at all. A killed process can leave a draft beside it. */
MUST_USE bool file_write(const char *path, struct slice bytes, mode_t mode, enum file_clash,
                         struct problem *);
/* Only for a directory that no other process is writing in. */
void directory_remove_drafts(const char *path);

MUST_USE bool directory_make(const char *path, mode_t mode, struct problem *); /* With parents. */

/* `path` if it is absolute, else beneath `directory`. For free(); ends the program without memory.
 */
char *path_join(const char *directory, const char *path);

/* systemd's $STATE_DIRECTORY, else $XDG_STATE_HOME/yett, else ~/.local/state/yett. Not created.
 * For free(); NULL if the user has no home. */
char *state_directory(struct problem *);

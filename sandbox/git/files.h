/* Files beneath a directory that a sandbox can write, or once could. No function follows a link or
 * leaves the directory, and only regular files are read. What is made takes its owner and its
 * permissions from its parent, as a shared repository needs. All of these set errno. */
#pragma once

#include "base/buf.h"

#include <dirent.h>
#include <limits.h>

enum {
    GIT_FILE_MAX_BYTES = 256 * MIB,
    GIT_MAX_DEPTH = 64,
    GIT_LOCK_WAIT_MS = 1000,
};

/* For a record of a list that ends each with a NUL. */
#define EACH_TEXT(item, list)                                                                      \
    for (struct slice item##_rest = buf_slice(list), (item);                                       \
         slice_take_until(&item##_rest, '\0', &(item));)
void git_list_add(struct buf *list, const char *text);
bool git_list_has(const struct buf *list, const char *text);

/* Joins two paths, of which the first may be empty. One that is too long becomes a name that no
 * file has. Returns `out`. */
const char *git_join(char out[PATH_MAX], const char *first, const char *second);

/* "" is the directory itself. An absolute path may be opened with AT_FDCWD. */
int git_open_directory(int directory, const char *path);
int git_make_directory(int directory, const char *path); /* With its parents. Opens it. */
int git_open_file(int directory, const char *path);
bool git_exists(int directory, const char *path);
/* Appends the names in a directory of one type, such as DT_DIR, or with DT_UNKNOWN of any. */
bool git_list_directory(int directory, const char *path, unsigned char type, struct buf *names);

MUST_USE bool git_read(int directory, const char *path, struct buf *content);
/* The same, but a missing file is an empty one. */
MUST_USE bool git_read_if_present(int directory, const char *path, struct buf *content);
MUST_USE bool git_write(int directory, const char *path, struct slice content); /* Whole or not. */
MUST_USE bool git_append(int directory, const char *path, struct slice content);
/* Also removes the parents that this leaves empty, except the first two. */
MUST_USE bool git_remove(int directory, const char *path);

/* Copies a file, a link or a directory, less lock files if asked. Replaces nothing, and succeeds if
 * there is nothing to copy. Each file appears whole or not at all. */
enum git_copy { GIT_COPY_ALL, GIT_COPY_NO_LOCKS };
MUST_USE bool git_copy(int from, int to, const char *name, enum git_copy);
/* The room that a tree takes on disk; UINT64_MAX if a part of it cannot be measured. */
uint64_t git_measure(int directory);

/* Git's own lock, PATH.lock. It is a link to `owner`, so that a later attempt by the same owner can
 * take over one that a killed process left. Fails with EEXIST if another holds it too long. */
struct git_lock {
    int directory;
    char path[PATH_MAX]; /* Empty unless it is held. */
};
#define AUTO_GIT_LOCK CLEANUP(git_unlock)
MUST_USE bool git_lock(struct git_lock *, int directory, const char *path, const char *owner);
void git_unlock(struct git_lock *);

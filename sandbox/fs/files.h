/* Reaches and copies entries of trees that a sandbox has shaped. No link is followed, and nothing
 * but a regular file is opened. All of these block, and set errno. */
#pragma once

#include "base/buf.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { DIRECTORY_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

enum missing_parents {
    PARENTS_FAIL,
    PARENTS_MAKE,
    PARENTS_REPLACE, /* Also in the place of a file or a link. */
};

/* A tree, and the directory in it that was used last. */
struct folder {
    int root; /* Borrowed. */
    enum missing_parents missing;
    int last;
    struct buf last_path;
};

/* One name in a directory. Both are borrowed, until the next use of the folder. */
struct place {
    int directory; /* -1 if it cannot be reached. */
    const char *name;
};

struct folder folder_of(int root, enum missing_parents);
struct place folder_place(struct folder *, const char *relative_path);
void folder_free(struct folder *);
#define AUTO_FOLDER CLEANUP(folder_free)

MUST_USE bool place_stat(struct place, struct stat *);
/* Whether both are links, or both regular files, with the same content. */
bool place_same_content(struct place, struct place);

enum copy_style {
    COPY_WITH_TIMES, /* The umask applies. */
    COPY_AS_EDIT, /* The exact mode and the present time, and the owner that an edit in place would
                     leave. */
};

/* Copies a file or a link, whole or not at all (base/replace.h), or makes a directory. A file
 * keeps its holes. */
MUST_USE bool place_copy(struct place from, struct place to, enum copy_style);

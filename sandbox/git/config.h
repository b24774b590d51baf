/* Git's configuration files, as git-config(1) describes them. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

enum { GIT_CONFIG_MAX_FILES = 32, GIT_CONFIG_MAX_BYTES = 1 * MIB };

#define AUTO_JSON CLEANUP(json_decrefp)

/* Maps here are JSON objects of strings, which need not be UTF-8. A NULL value removes the key. */
void git_map_set(json_t *map, const char *key, const char *value);
const char *git_map_get(const json_t *map, const char *key); /* Or NULL. */

/* A key is "section.name" or "section.Subsection.name". A name alone has the value "true". */
typedef void git_config_visitor(void *owner, const char *key, const char *value);
void git_config_parse(struct slice text, git_config_visitor *, void *owner);
/* The last value of each key in one file, which is read as files.h says. Includes nothing. */
json_t *git_config_load(int directory, const char *path);
bool git_config_is_true(const char *value); /* False for NULL. */
/* Whether a key is SECTION.anything.NAME; `subsection` may be NULL. */
bool git_config_matches(const char *key, const char *section, const char *name,
                        struct slice *subsection);

/* Appends one setting, with its section's head. */
void git_config_add(struct buf *text, const char *key, const char *value);
/* Gives a key one value, or none with NULL, and leaves the rest of the text as it is. */
void git_config_edit(struct buf *text, const char *key, const char *value);
/* A URL without the user and password of http or https, for free(). */
char *git_url_without_login(const char *url);

/* Reads the host's files, and those that they include. Set the first three; zero the rest. */
struct git_config {
    git_config_visitor *visit;
    void *owner;
    /* What "gitdir:" conditions are tested on. With NULL every conditional include is read. */
    const char *git_directory;
    struct buf files; /* Those read or included, absolute, whether they exist or not. */
    size_t file_count;
};
/* A file that cannot be read says nothing. */
void git_config_read(struct git_config *, const char *directory, const char *name);
void git_config_read_global(struct git_config *); /* The caller's own. */
void git_config_free(struct git_config *);

char *git_expand_home(const char *path); /* For free(). */
/* Reads a small regular file of the host's, following links. */
MUST_USE bool git_read_host_file(const char *path, struct buf *text);
/* Where a file that holds `prefix` and a path leads, as .git and commondir do. For free(); NULL if
 * there is no such file. */
char *git_read_pointer(const char *directory, const char *name, struct slice prefix);

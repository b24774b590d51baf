/* Reading a package client's configuration. What is missing or unreadable counts as empty. */
#pragma once

#include "policy/registry/registry.h"

void npm_registries(struct registries *, struct arena *);
void apt_registries(struct registries *, struct arena *);
void conda_registries(struct registries *, struct arena *);

/* The text of `directory` followed by `name`, valid until `room` is next used. `directory` may be
 * NULL, and unless the whole is absolute nothing is read. */
struct slice client_file(const char *directory, const char *name, struct buf *room);
/* The program's path on PATH, passing over the working directory; or NULL. For free(). */
char *client_find(const char *program);
/* What the program prints when it is run in the root directory. `argv` ends with NULL. */
struct slice client_ask(const char *const *argv, struct buf *room);

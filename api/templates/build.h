/* Runs a build: pulls its image, runs its steps in a sandbox of the key's, saves that sandbox's
 * files, and tries the start and ready commands. The result goes into the catalog. */
#pragma once

#include "api/templates/catalog.h"

enum { BUILD_MS = 60 * 60 * 1000, BUILDS_AT_ONCE = 16 /* Of one key. */ };

/* Borrowed for the call. */
struct build_order {
    struct api_key *key;
    const char *name, *id;       /* Of a build in the catalog, whose status is "building". */
    const json_t *launch;        /* What it starts from, but for `image`. */
    const char *image;           /* To pull, or NULL. */
    const char *user, *password; /* For the registry, or NULL. */
    json_t *steps;               /* Checked: see steps.h. */
    const char *start, *ready;   /* Shell commands, or NULL for the launch's. */
};

void build_start(struct api *, const struct build_order *);
size_t builds_running(const struct api *, const struct api_key *);
bool build_is_running(const struct api *, const char *id);
json_t *build_read_log(const struct api *, const char *id); /* A reference to entries, or NULL. */

/* Those of one template, or with a NULL key all. */
void builds_cancel(struct api *, const struct api_key *, const char *name, const char *why);
void builds_abandon(struct api *);       /* At the service's end. */
void builds_end_leftovers(struct api *); /* The sandboxes of an earlier service's builds. */

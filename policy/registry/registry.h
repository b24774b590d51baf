/* Where this host's npm, apt and conda fetch from. No such host is built in, and nothing is read
 * from the working directory, which may be the agent's own work. */
#pragma once

#include "policy/source.h"

enum { REGISTRY_MAX_URLS = 64 };

/* Each URL is canonical and NUL-terminated, with no login and no final slash. */
struct registries {
    struct slice urls[REGISTRY_MAX_URLS];
    size_t count;
    bool has_main; /* The first is where the client goes unless it is told otherwise. */
};

/* Fails on what is not a plain HTTP URL, or when the list is full. A login is dropped. Only the
 * first main one counts as that. */
bool registries_add(struct registries *, struct slice url, bool is_main, struct arena *);
struct slice registry_origin(struct slice url); /* Without the path. */

/* From the source's record. If it has none and was not decoded, looks, and records the result. */
void registries_of_host(struct policy_source *, struct slice client, struct registries *,
                        struct arena *);

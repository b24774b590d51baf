/* The `snapshot` questions of sandbox/control/managed.h, which are served one at a time. */
#pragma once

#include <jansson.h>

struct supervisor;

struct managed_snapshots {
    struct supervisor *supervisor;
    int store; /* Borrowed: see fs/saved.h. */
    void (*on_done)(struct supervisor *, const json_t *question, const char *refusal);
    json_t *questions; /* The first is being served. For the owner to free. */
};

void managed_snapshots_add(struct managed_snapshots *, json_t *question);

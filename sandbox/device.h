/* What --device adds to a sandbox. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/problem.h"

enum { DEVICE_MAX_PARTS = 512 };

enum device_part_kind {
    DEVICE_NODE,
    DEVICE_FILE, /* A library, a program or a directory, shown read-only. */
    DEVICE_LINK, /* `source` is what the link says. */
};

struct device_part {
    enum device_part_kind kind;
    const char *source, *target;
    int tree; /* In the init: its detached mount, or -1. */
};

/* A zeroed one is empty. */
struct devices {
    struct arena arena;
    struct device_part *parts;
    size_t count;
    struct buf environment;  /* NAME=VALUE texts, each with its NUL. */
    struct buf library_path; /* Directories, with ':' between them. */
};

/* Copies both paths. A second part with the same target is left out. */
MUST_USE bool devices_add(struct devices *, enum device_part_kind, const char *source,
                          const char *target, struct problem *);
void devices_free(struct devices *);

/* Adds what the host's Container Device Interface files list for VENDOR/CLASS=NAME. */
MUST_USE bool devices_add_cdi(struct devices *, const char *name, struct problem *);

struct plan;
/* In the supervisor: fills in plan->devices, and checks that the sandbox can use them. */
MUST_USE bool devices_resolve(struct plan *, struct problem *);
/* In the init: the first while the host is in view, and the second once the root is entered. */
MUST_USE bool devices_take(struct devices *, struct problem *);
MUST_USE bool devices_attach(struct devices *, struct problem *);

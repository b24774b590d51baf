/* What `min_age` needs to know of one kind of package registry. These functions are pure. */
#pragma once

#include "policy/spec/content.h"

enum resource_kind {
    RESOURCE_UNKNOWN,  /* It might be a package's file, so it is refused. */
    RESOURCE_OTHER,    /* Neither a file nor a list of them, such as a search. */
    RESOURCE_METADATA, /* What a client chooses a version from. */
    RESOURCE_FILE,
};

struct resource {
    enum resource_kind kind;
    struct slice package;       /* As the registry compares names. */
    struct slice release;       /* For a file: what its date is listed under in the metadata. */
    struct slice metadata_path; /* For a file: beneath the registry's own path. */
};

/* One pass over a package's metadata, which must be well-formed JSON. */
struct metadata_pass {
    struct arena *arena; /* For the pass alone. */
    int64_t cutoff_ms;   /* What was published after this, or has no date, is hidden. */
    /* Called for each release that has a date, hidden or not. */
    void (*on_release)(void *owner, struct slice release, int64_t published_ms);
    void *owner;
    bool as_html;    /* For PyPI's simple index. */
    struct buf *out; /* Gets the metadata without what is hidden. NULL to read only the dates. */
};

struct package_registry {
    const char *accept; /* Asks for the form of the metadata that has dates. */
    /* The path is beneath the registry's own, decoded, with no first slash and no empty or dot
     * segment. The result's texts are in it or in the arena. */
    struct resource (*classify)(struct arena *arena, struct slice path);
    void (*read_metadata)(struct slice document, const struct metadata_pass *pass);
};

extern const struct package_registry npm_registry, pypi_registry;

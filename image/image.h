/* The caller's stored images. Everything here blocks, and is safe beside other processes that use
 * the same store. Whatever changes the store may fork, so its caller must have one thread. */
#pragma once

#include "base/arena.h"
#include "image/id_map.h"

enum {
    IMAGE_LAYERS_MAX = 256,
    LAYER_NAME_BYTES = 11, /* With its NUL. All of an image's names fit in one mount(2) call. */
    DIGEST_BYTES = sizeof "sha256:" + 64,
};

struct image_name {
    /* "python", "python:3" or "docker.io/library/python:3": short forms expand as Docker's do. */
    const char *reference;
    /* Each owner has names of its own, and sees no other's. NULL is the command line's. */
    const char *owner;
};

/* How the image asks to be run. Texts are "" and lists are empty where it says nothing. */
struct image_config {
    const char *user; /* "name", "uid", "name:group" or "uid:gid". */
    const char *workdir;
    const char *const *env, *const *entrypoint, *const *cmd; /* Each ends with NULL. */
};

struct image {
    const char *name;  /* In full. */
    const char *owner; /* NULL for the command line's. */
    const char *id;    /* "sha256:...". It differs whenever the files or the config do. */
    const char *note;  /* What its maker gave to keep with it, or "". */
    int64_t stored_ms; /* Since 1970. */
    uint64_t bytes;    /* Of the files in its layers. */
    struct image_config config;
    struct id_map map; /* Which ids own the files. */

    /* The layers, topmost first as overlayfs takes them, at least one and none twice. They are for
     * a mount with `userxattr`. Each is the name of a directory in `layer_directory`, which any id
     * may search, though only the caller can reach it: change to it before making a user
     * namespace, and give overlayfs the bare names. */
    const char *layer_directory;
    const char *const *layers;
    size_t layer_count;
    /* Nothing removes the layers while this descriptor, or a copy in any process, is open. It is
     * close-on-exec. To keep only the lock, take it and leave -1. */
    int lock;

    struct image_record *record; /* Private. */
    struct arena arena;
};

enum image_result { IMAGE_FAILED, IMAGE_MISSING, IMAGE_FOUND }; /* The first two set the problem. */

/* Reads one small file, and loads no library. If the caller's ids have changed since the image was
 * stored, it is first unpacked again. */
MUST_USE enum image_result image_open(struct image_name, struct image **, struct problem *);
void image_close(struct image *);     /* Ignores NULL. */
bool image_exists(struct image_name); /* Cheaper than opening it. */

/* In order of name. The image is borrowed for the call, and its layers are not locked. With
 * `every_owner`, `owner` is ignored. */
typedef void image_visitor(void *context, const struct image *);
MUST_USE bool image_list(const char *owner, bool every_owner, image_visitor *, void *context,
                         struct problem *);

/* Removes the name, and then prunes. A sandbox that runs the image goes on. */
MUST_USE enum image_result image_remove(struct image_name, struct problem *);

struct image_pruned {
    size_t layers, layers_in_use; /* Removed; and without a name, but kept for a sandbox. */
    uint64_t bytes;
};

/* Removes the layers that no image has and no process uses, and what killed commands left. */
MUST_USE bool image_prune(struct image_pruned *, struct problem *);

/* Making an image from another one and a sandbox's changes to it. */
#pragma once

#include "image/image.h"

struct image_commit {
    const struct image *base;
    /* A descriptor of the overlay's upper directory, in which nothing may write meanwhile; or -1,
     * to change only the config. It is copied, so later writes do not reach the image. */
    int upper;
    /* Which ids own the upper directory. NULL means the base's; another needs ID_MAP_UNUSED. */
    const struct id_map *upper_map;
    /* Absolute paths, as the sandbox sees them, with no link in them. The image has what the base
     * has there. Ends with NULL, or is NULL. */
    const char *const *leave_out;
    /* May be NULL. A directory in the root that is of use only with the files that it was saved
     * with, as a VM's memory is. It has the topmost layer to itself, and such a layer of the base
     * is dropped, so they do not pile up. The upper directory's is copied only if asked. */
    const char *transient;
    bool with_transient;
    /* Each member that is not NULL replaces the base's. */
    struct image_config config;
    const char *note; /* May be NULL. */
};

/* Packs no archive: that waits until the image is pushed. Sockets are left out. */
MUST_USE bool image_commit(const struct image_commit *, struct image_name, struct problem *);

/* The file that names an image: one line of JSON with all that a launch needs, and after it the
 * image's config, byte for byte. */
#pragma once

#include "image/store/store.h"

/* What an open image has beside its public members. */
struct image_record {
    struct slice config;
    const char *map_text;
    uint32_t root_user, root_group; /* Both UINT32_MAX, unless the map had a single id. */
};

struct record_key {
    char file[DIGEST_BYTES];
    char name[1024]; /* In full. */
};

MUST_USE bool record_key_of(struct image_name, struct record_key *, struct problem *);

/* The image has no lock yet. It is NULL on failure. */
struct image *image_record_read(const struct image_store *, int fd, const char *file,
                                struct problem *);
/* The layers are whole and locked, and the lowest comes first. */
MUST_USE bool image_record_write(const struct image_store *, struct image_name,
                                 const struct layer *layers, size_t layer_count,
                                 struct slice config, const char *note, struct problem *);

/* Takes every image, which `visit` must close. Fails on a record that cannot be read. */
MUST_USE bool image_record_read_all(const struct image_store *,
                                    void (*visit)(void *, struct image *), void *context,
                                    struct problem *);

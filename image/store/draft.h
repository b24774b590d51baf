/* An image that is being put together, from its lowest layer up. Nothing of it can be seen before
 * draft_save, and closing an unsaved one removes the layers that it made. */
#pragma once

#include "image/store/store.h"
#include "image/tree/node.h"

#include <jansson.h>

struct draft {
    struct image_store store;
    struct layer layers[IMAGE_LAYERS_MAX];
    bool is_new[IMAGE_LAYERS_MAX];
    char keys[IMAGE_LAYERS_MAX][DIGEST_BYTES]; /* "" for a layer that is not to be indexed. */
    size_t count;
};

#define AUTO_DRAFT CLEANUP(draft_close)

struct draft *draft_open(struct problem *); /* NULL on failure. */
void draft_close(struct draft **);

/* Each of these puts a layer on top. */
MUST_USE bool draft_add_stored(struct draft *, const char *name, struct problem *);
MUST_USE bool draft_add_empty(struct draft *, struct problem *);
/* If the store has this archive's layer, on the same layers and for the same ids, it is shared.
 * Otherwise the layer is new, and the caller writes its ".tar" and checks that file's digest. */
MUST_USE bool draft_add_archive(struct draft *, const struct descriptor *, const char *diff_id,
                                struct problem *);
/* Adds all the layers of an image that is open. */
MUST_USE bool draft_add_image(struct draft *, const struct image *, struct problem *);
void draft_drop_stored(struct draft *); /* The topmost, which must not be a new one. */

struct tree_usage draft_usage_beneath(const struct draft *, size_t layer);
/* Unpacks a new layer's archive, once those beneath are unpacked. It must match the layer's
 * diff_id, which is set if it is "". With `as_root`, root owns every file. */
MUST_USE bool draft_unpack(struct draft *, size_t layer, bool as_root, struct problem *);

MUST_USE bool draft_save(struct draft *, struct image_name, struct slice config, const char *note,
                         struct problem *);

/* Memory through which a job of id_map_run can return results. */
void *shared_memory_new(size_t size);
void shared_memory_free(void *, size_t size);

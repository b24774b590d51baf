/* The store's directory, and its layers:
 *
 *   names/HASH        an image's record (record.h)
 *   layers/NAME/      a layer's files
 *   layers/NAME.tar   the archive that they came from; a snapshot's layer has none
 *   layers/NAME.json  written last: a layer without one is a draft
 *   index/KEY         a link to NAME. KEY covers the archive's digest, the layers beneath and the
 * ids locks             a byte for each layer, at the offset that its name spells
 *
 * Whoever makes or uses a layer holds a shared lock on its byte, and pruning takes an exclusive
 * one. The kernel drops the locks of a process that is killed. */
#pragma once

#include "image/format/digest.h"

enum { STORE_VERSION = 1, LAYER_FILE_BYTES = LAYER_NAME_BYTES + 8 };

struct image_store {
    char *path;
    int root, names, layers, index, locks;
    struct id_map map;
    char map_text[ID_MAP_TEXT_BYTES];
};

#define AUTO_IMAGE_STORE CLEANUP(image_store_close)

/* Makes the store if there is none. It needs closing even after a failure. */
MUST_USE bool image_store_open(struct image_store *, struct problem *);
void image_store_close(struct image_store *);
/* Replaces a file whole. */
MUST_USE bool image_store_write(int directory, const char *name, struct slice bytes,
                                struct problem *);
/* Adds the fix if the problem is a full disk, and returns false. */
bool image_store_explain(const struct image_store *, struct problem *);

struct layer {
    char name[LAYER_NAME_BYTES];
    struct descriptor archive; /* Its digest is "" if there is none. */
    char diff_id[DIGEST_BYTES];
    uint64_t bytes, entries;
};

bool layer_name_valid(struct slice name);
void layer_file_name(const char *name, const char *suffix, char out[LAYER_FILE_BYTES]);
int layer_open(const struct image_store *, const char *name, const char *suffix, int flags);

enum layer_lock { LAYER_USE, LAYER_REMOVE /* Does not wait. */, LAYER_UNLOCK };
bool layer_lock(const struct image_store *, const char *name, enum layer_lock);

/* Gives `layer` a new name, locks it, and makes its empty directory. */
MUST_USE bool layer_create(const struct image_store *, struct layer *, struct problem *);
/* Marks a draft as whole. Its files must be on the disk by then. */
MUST_USE bool layer_save(const struct image_store *, const struct layer *, struct problem *);
MUST_USE bool layer_load(const struct image_store *, const char *name, struct layer *,
                         struct problem *);
/* The caller has made the layer and named it nowhere, or holds LAYER_REMOVE. */
MUST_USE bool layer_remove(const struct image_store *, const char *name, struct problem *);

/* Finds a whole layer in the index, and locks it. */
MUST_USE bool layer_find(const struct image_store *, const char *key, struct layer *);

/* The JSON documents of an image, in OCI's form or Docker's: index, manifest and config. Pure. */
#pragma once

#include "base/buf.h"
#include "image/format/digest.h"

#include <jansson.h>

#define OCI_MANIFEST_TYPE "application/vnd.oci.image.manifest.v1+json"
#define ACCEPTED_MANIFEST_TYPES                                                                    \
    OCI_MANIFEST_TYPE ", application/vnd.oci.image.index.v1+json, "                                \
                      "application/vnd.docker.distribution.manifest.v2+json, "                     \
                      "application/vnd.docker.distribution.manifest.list.v2+json"

struct manifest {
    bool is_index;
    struct descriptor chosen; /* Of an index: its entry for this machine. Nothing else is set. */
    struct descriptor config, layers[IMAGE_LAYERS_MAX]; /* The lowest first. */
    size_t layer_count;
};

/* In an OCI layout's index, `tag` chooses among several named images. It may be NULL. */
MUST_USE bool manifest_parse(struct slice text, const char *tag, struct manifest *,
                             struct problem *);

/* Both results are for json_decref. The first refuses another machine's image, and one that does
 * not list `layer_count` layers; it is then NULL. The second is for a bare root file system. */
json_t *config_parse(struct slice text, size_t layer_count, struct problem *);
json_t *config_new(void);
json_t *config_diff_ids(const json_t *config); /* Borrowed. */
/* Reads a config's member "config". */
MUST_USE bool config_read_settings(const json_t *settings, struct arena *, struct image_config *,
                                   struct problem *);
/* Notes a step in the history, which may add a layer. Fails on text that is not UTF-8. */
MUST_USE bool config_add_step(json_t *config, const char *step, const char *diff_id /* or NULL */,
                              const struct image_config *changes, struct problem *);
void config_drop_layer(json_t *config); /* The topmost, and the step that added it. */

void document_write(const json_t *, struct buf *out);

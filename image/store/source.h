/* Stores an image from any place that has its blobs by digest: a registry, or an OCI layout. */
#pragma once

#include "image/format/manifest.h"
#include "image/store/draft.h"

struct image_source {
    /* Appends at most `max_bytes`. The caller checks the digest. */
    bool (*read_document)(void *context, const char *digest, bool is_manifest, size_t max_bytes,
                          struct buf *out, struct problem *);
    /* Writes the ".tar" of each new layer, and checks its digest. */
    bool (*fetch_layers)(void *context, struct draft *, struct problem *);
    void (*progress)(void *context, const char *stage, uint64_t done,
                     uint64_t total); /* Or NULL. */
    void *context;
};

/* `top` is a manifest or an index, and `tag` is as for manifest_parse. */
MUST_USE bool source_store(const struct image_source *, struct slice top, const char *tag,
                           struct image_name, struct problem *);
/* For a caller who has the manifest's layers and the config already. */
MUST_USE bool source_store_layers(const struct image_source *, const struct manifest *,
                                  struct slice config, struct image_name, struct problem *);

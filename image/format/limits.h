/* What an image may not exceed. IMAGE_LAYERS_MAX is in image.h. */
#pragma once

#include "base/common.h"

enum {
    MANIFEST_BYTES = 4 * MIB,
    CONFIG_BYTES = 8 * MIB,
    INDEX_DEPTH = 4, /* Indexes that lead to other indexes. */
    LAYER_GIB = 64,  /* Both packed and unpacked. */
    IMAGE_GIB = 256,
    IMAGE_ENTRIES = 10 * 1000 * 1000,
    TREE_DEPTH = 256,
    TREE_LINKS = 40, /* Symbolic links followed for one entry. */
};

#define LAYER_BYTES ((uint64_t)LAYER_GIB << 30)
#define IMAGE_BYTES ((uint64_t)IMAGE_GIB << 30)

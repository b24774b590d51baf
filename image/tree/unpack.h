/* Turns a layer's tar, which is hostile, into a directory for overlayfs. */
#pragma once

#include "image/image.h"
#include "image/tree/stack.h"

struct unpack {
    int archive;
    struct stack stack; /* Its top layer is empty. */
    /* How many ids exist. An owner beyond them becomes `nobody`, or root if there is no such id. */
    uint32_t users, groups;
    char diff_id[DIGEST_BYTES]; /* The result: the digest of the tar, decompressed. */
};

/* The caller is root of a user namespace and has loaded libarchive. Afterwards it may be unable to
 * open any file outside the layers. Devices are left out. */
MUST_USE bool unpack_layer(struct unpack *, struct problem *);

/* The archives that COPY steps take, as uploads/OWNER/HASH. The hash is the caller's own name for
 * one, and cannot be checked, so keys share none. */
#pragma once

#include "api/http/request.h"
#include "api/sandboxes/api.h"

enum {
    UPLOAD_HASH_BYTES = 128,
    UPLOADS_GIB = 4, /* These two are for each key. */
    UPLOADS_MOST = 2000,
    UPLOAD_KEPT_S = 24 * 60 * 60,  /* After it was last asked for. */
    UPLOAD_NEEDED_S = 2 * 60 * 60, /* Until then it is not removed to make room. */
    UPLOAD_LINK_S = 2 * 60 * 60,
};

MUST_USE bool upload_check_hash(const char *hash, struct problem *);
/* A descriptor, or -1. It counts as a use. The hash must have been checked. */
int upload_open(const struct api *, const struct api_key *, const char *hash);

/* GET and PUT of /templates/NAME/files/HASH. The SDKs send no key with the second, so the first
 * gives them a signed URL. In a fleet that names this `node`, which is otherwise NULL. */
void upload_give_link(struct api_request *, const char *node);
void upload_receive(struct api_request *);

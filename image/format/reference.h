/* An image's name: [REGISTRY/]REPOSITORY[:TAG][@DIGEST], with Docker's defaults. Pure. */
#pragma once

#include "base/url.h"
#include "image/image.h"

enum { REPOSITORY_BYTES = 255, TAG_BYTES = 128, REGISTRY_BYTES = HOST_MAX_BYTES + 8 };
#define DEFAULT_REGISTRY "docker.io"

struct reference {
    char registry[REGISTRY_BYTES + 1]; /* In lower case, with its port if it has one. */
    char repository[REPOSITORY_BYTES + 1];
    char version[TAG_BYTES + 1]; /* The digest if there is one, else the tag. */
    bool by_digest;
    char text[REGISTRY_BYTES + REPOSITORY_BYTES + TAG_BYTES + 3]; /* All of it, in full. */
};

MUST_USE bool reference_parse(struct slice text, struct reference *, struct problem *);
/* The end of a full name that is enough to mean the same. */
const char *reference_shorten(const char *full);

/* A registry's WWW-Authenticate (RFC 9110 section 11.6.1). Pure. */
#pragma once

#include "base/slice.h"

enum challenge_scheme { CHALLENGE_NONE, CHALLENGE_BASIC, CHALLENGE_BEARER };

struct challenge {
    enum challenge_scheme scheme;
    struct slice realm, service; /* Borrowed. */
};

/* Adds one field's value to a challenge that was zeroed at first. Bearer wins over Basic. */
void challenge_read(struct slice rest, struct challenge *);

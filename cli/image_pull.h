/* Pulling and pushing for the person at the command line: with that person's logins, and with a
 * progress bar if standard error is a terminal. */
#pragma once

#include "base/problem.h"

struct policy;

struct transfer_flags {
    const struct policy *policy; /* May be NULL. */
    bool quiet, plain_http;
};

MUST_USE bool image_command_pull(const char *reference, const struct transfer_flags *,
                                 struct problem *);
MUST_USE bool image_command_push(const char *name, const char *reference,
                                 const struct transfer_flags *, struct problem *);

enum { IMAGE_SHORT_ID_DIGITS = 12 };

/* If `word` is an id from `yett image ls` and no image's name, a name that has that id, for free().
 * Otherwise NULL. */
char *image_name_of_id(const char *word);

/* Pulls the image unless the store has it. The caller must have one thread. */
MUST_USE bool image_ensure_pulled(const char *reference, const struct policy *, bool quiet,
                                  struct problem *);

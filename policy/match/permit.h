/* Builds the address_permit of a decision. */
#pragma once

#include "policy/match/matcher.h"

/* Starts with `upstream.addresses`, and with the denies of a whole address on any scheme. */
void address_permit_begin(struct address_permit *, const struct matcher *);
/* A list that finds no room is left out, which permits less. */
void address_permit_add(struct address_permit *, const struct address_list *);
void address_permit_add_partial_deny(struct address_permit *, const struct rule *);

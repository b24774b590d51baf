/* Gathers what a record shows was allowed, and writes the policy that allows little more. The
 * record's text is the sandbox's: a rule is rebuilt from a parsed URL, and all else is a comment.
 * These functions end the program without memory. */
#pragma once

#include "audit/read/event.h"
#include "cli/learn/presets.h"

enum {
    DRAFT_ORIGINS = 1000, /* What exceeds either of these is listed as left out. */
    DRAFT_METHODS = 12,   /* For each origin. */
    DRAFT_NOTES = 200,    /* In each list of comments. */
};

struct draft;

struct draft *draft_new(const struct known_presets *presets); /* Which it borrows. */
void draft_add(struct draft *draft, const struct audit_event *event);
void draft_write(struct draft *draft, struct buf *yaml); /* Once. */
void draft_free(struct draft *draft);

/* A path as it was written, and what else an origin might make of it. */
#pragma once

#include "policy/pattern/glob.h"

/* Each is something that one origin does and another does not. A reading is a set of them. */
enum path_quirk {
    SPLIT_AT_ESCAPED_SLASH = 1 << 0,
    SPLIT_AT_BACKSLASH = 1 << 1,
    SPLIT_AT_ESCAPED_BACKSLASH = 1 << 2,
    CUT_PARAMETERS_FIRST = 1 << 3, /* From a plain ';' to the next plain '/'. */
    CUT_PARAMETERS_LAST = 1 << 4,  /* After decoding and splitting. */
    DECODE_TWICE = 1 << 5,
    STOP_AT_ESCAPED_END = 1 << 6, /* NUL, '?' or '#'. */
    DROP_EMPTY_SEGMENTS = 1 << 7,
    DROP_GIT_SUFFIX = 1 << 8, /* Git hosts serve one repository as NAME and as NAME.git. */
};

/* Each `out` has room for as many symbols as the input has bytes or symbols. */

/* Decodes escaped unreserved characters only (RFC 3986 section 6.2.2). A path that does not begin
 * with '/' has no segments. */
struct symbols path_symbols(struct slice path, uint16_t *out);
/* The same, with wildcards. Fails if "**" shares its segment. */
MUST_USE bool path_pattern_symbols(struct slice path, uint16_t *out, struct symbols *pattern);

/* Of the ".git" that follows a name at the end of the path; 0 if there is none. */
size_t path_git_suffix_length(struct symbols path);

/* The quirks that could change this path. */
unsigned path_quirks(struct symbols path);
struct symbols path_reading(struct symbols path, unsigned quirks, uint16_t *out);

/* Steps through every subset of `quirks`, from itself down to the empty one. */
static inline bool path_next_reading(unsigned quirks, unsigned *reading)
{
    if (!*reading)
        return false;
    *reading = (*reading - 1) & quirks;
    return true;
}

/* Whether any reading has a segment "." or "..". */
bool path_has_dot_segment(struct symbols path, unsigned quirks, uint16_t *scratch);

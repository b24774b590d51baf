/* Finds what a GraphQL server would run for a document. Time and memory are linear in its size,
 * however its fragments refer to each other. */
#pragma once

#include "policy/spec/content.h"

enum { GRAPHQL_DOCUMENT_BYTES = MIB, GRAPHQL_MAX_DEPTH = 128 };

struct graphql_name {
    struct graphql_name *next;
    struct slice text; /* In the document. */
};

struct graphql_operation {
    enum graphql_kind kind;
    /* Those of the root type, by their names in the schema, with fragments followed. Directives
     * such as @skip are not evaluated. */
    struct graphql_name *fields;
};

/* `operation_name` may be empty. Returns NULL, or a static text that completes "the document ...".
 * The result is in the arena; check `arena->failed` first. */
MUST_USE const char *graphql_select(struct arena *arena, struct slice document,
                                    struct slice operation_name, struct graphql_operation *out);

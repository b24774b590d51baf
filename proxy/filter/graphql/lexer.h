/* GraphQL's tokens (the specification of October 2021, section 2.1). It also refuses the few
 * spellings at which servers disagree on where a comment or a string ends. */
#pragma once

#include "base/slice.h"

#define GRAPHQL_INVALID "is not valid GraphQL"

enum token_kind {
    TOKEN_END, /* Of the document, or after an error. */
    TOKEN_NAME,
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_PUNCTUATOR,
};

/* Set `rest` in a zeroed one, then advance to the first token. */
struct lexer {
    struct slice rest;
    enum token_kind kind;
    struct slice token;
    const char *error; /* The first one. Static; it completes "the document ...". */
};

void lexer_advance(struct lexer *lexer);
void lexer_fail(struct lexer *lexer, const char *error); /* No token follows. */

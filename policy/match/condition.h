/* What a rule may ask of a request beside its URL: methods, query parameters and headers. */
#pragma once

#include "policy/pattern/glob.h"
#include "policy/verdict.h"

enum { REQUEST_MAX_METHODS = 4 };

/* The request's own method, then the different ones that its override headers name. */
struct methods {
    struct slice names[REQUEST_MAX_METHODS];
    size_t count;
    bool too_many;
};

void methods_of(const struct policy_query *, struct methods *);
/* Bit n is set if the request's nth method is among `wanted`; an empty list wants all. */
unsigned methods_among(const struct methods *, const struct slice *wanted, size_t wanted_count,
                       enum match_mode);

/* In a value, '*' is any run of bytes and "\*" a star. */
struct condition {
    struct slice name;
    const struct slice *values;
    size_t value_count;
};

struct conditions {
    const struct condition *at;
    size_t count;
};

/* Strictly, the name is present and each time has one of the values. Loosely, once will do. */
bool query_meets(struct slice query, struct conditions, enum match_mode);
bool fields_meet(const struct policy_query *, struct conditions, enum match_mode);

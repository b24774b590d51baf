/* The filters that hold an allowed request to its rule's restrictions and its sandbox's budget. */
#pragma once

#include "proxy/filter/filter.h"

/* First, so that a request which holds a secret is never recorded under some other refusal. */
extern const struct filter block_filter;
extern const struct filter limits_filter; /* `rate` and `budget`. */
extern const struct filter llm_filter;    /* `meter` and `models`. */
extern const struct filter git_filter;
extern const struct filter mcp_filter;
extern const struct filter graphql_filter;
extern const struct filter json_filter;
extern const struct filter min_age_filter;

struct claim;
/* Refuses the exchange with the answer to a claim that failed, and returns its fault. */
enum fault limits_refuse(struct exchange *x, const struct claim *claim);

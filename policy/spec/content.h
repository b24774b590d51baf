/* The rules on what a request asks for: `graphql`, `json` and `min_age`. Each reader leaves its
 * output alone for a NULL node. What it makes lives as long as the policy, and never changes. */
#pragma once

#include "policy/spec/govern.h"

enum { JSON_RULE_MAX_POINTERS = 32, JSON_POINTER_MAX_TOKENS = 12 };

enum graphql_kind { GRAPHQL_QUERY, GRAPHQL_MUTATION, GRAPHQL_SUBSCRIPTION, GRAPHQL_KINDS };

struct graphql_spec {
    bool permits[GRAPHQL_KINDS];
    struct name_list mutations; /* If it has any, a mutation may run only these. */
};

struct json_requirement {
    struct slice pointer;                         /* As it was written. */
    struct slice tokens[JSON_POINTER_MAX_TOKENS]; /* Unescaped. */
    size_t token_count;
    struct name_list strings;
    struct name_list literals; /* Numbers, true, false and null, as JSON writes them. */
};

struct json_spec {
    const struct json_requirement *requirements;
    size_t count;
};

/* What the URLs of a preset's rule serve. */
enum package_source { PACKAGES_NPM, PACKAGES_PYPI_INDEX, PACKAGES_PYPI_FILES };

struct min_age_spec {
    int64_t age_ms;
    struct slice age_text; /* As it was written. */
    struct name_list except;
    /* These are set for each rule of the preset. */
    enum package_source source;
    struct slice base_path;    /* Of the registry, with no final slash. */
    struct slice index_origin; /* For PACKAGES_PYPI_FILES: the host that has the dates. */
};

MUST_USE bool graphql_spec_read(struct reader *, const struct node *, const struct graphql_spec **);
MUST_USE bool json_spec_read(struct reader *, const struct node *, const struct json_spec **);
MUST_USE bool min_age_spec_read(struct reader *, const struct node *, const struct min_age_spec **);
/* Replaces the spec with a copy for one rule of a preset. `url` is that rule's, and `written` is
 * the rule in the preset's file, which has `packages`. */
MUST_USE bool min_age_spec_for_rule(struct reader *, const struct node *written, struct slice url,
                                    const struct min_age_spec **);

const char *graphql_kind_name(enum graphql_kind kind);
/* The name as PyPI compares it (PEP 503), in the arena. A `*` is kept. */
struct slice pypi_normalize(struct arena *arena, struct slice name);

/* Policies from text, and verdicts as words, for the tests of the rule language. */
#pragma once

#include "unit.h"

#include "policy/verdict.h"

/* The text of "p.yaml", as it is. NULL, and the problem, if it does not load. */
const struct policy *try_policy(struct slice text, struct problem *);
/* With "version: 1" after it, so that lines count from the text's first. Fails the test on error.
 */
const struct policy *policy_of(const char *text);
/* The load fails, and the message holds `expected`. Adds the version likewise. */
void expect_load_error(const char *text, const char *expected);

struct asked {
    struct url url;
    struct field fields[8];
    struct policy_query query;
    struct decision decision;
};

/* `request` is "[METHOD ]URL", then headers, each after a newline. It is borrowed. */
void ask(const struct ruleset *, const char *request, struct asked *);

struct expectation {
    const char *request;
    const char *outcome; /* "allow", or the fault's name. */
};

void expect_in(const struct ruleset *, const struct expectation *, size_t count);

#define EXPECT(policy_text, ...)                                                                   \
    do {                                                                                           \
        static const struct expectation cases_[] = {__VA_ARGS__};                                  \
        AUTO_POLICY const struct policy *policy_ = policy_of(policy_text);                         \
        expect_in(policy_->top, cases_, COUNT_OF(cases_));                                         \
    } while (0)

void expect_holds(struct slice text, const char *part);

/* Uses every section and every key. */
extern const char FULL_POLICY[];

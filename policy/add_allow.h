/* Adds a rule to the `allow:` of a policy file, by editing its text, so that its comments stay. */
#pragma once

#include "base/problem.h"

/* The file is replaced only if the result compiles, and has the same rules and one more. */
MUST_USE bool policy_file_add_allow(const char *path, const char *rule, struct problem *);

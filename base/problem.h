/* An error for a person to read: the cause, and the fix where there is one. Never a secret. */
#pragma once

#include "base/common.h"

struct problem {
    char text[1024];
};

/* All three return false, for `return problem_set(...)`. */
bool problem_set(struct problem *problem, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds ": " and the text of errno. */
bool problem_errno(struct problem *problem, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts the context and ": " before what the problem already says. */
bool problem_prefix(struct problem *problem, const char *format, ...) PRINTF_LIKE(2, 3);

/* One line on standard error, after "yett: ", with control characters made visible. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);

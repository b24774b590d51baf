/* The process that carries git data while a sandbox runs. It ends after the sandbox, with the final
 * pass, so that is made even if the supervisor is killed. It also holds the private git directories
 * of a copy-on-write workspace to the disk limit. */
#pragma once

#include "sandbox/git/guard.h"
#include "sandbox/git/outcome.h"

enum { GIT_CARRY_EVERY_MS = 200, GIT_MEASURE_EVERY_MS = 1000 };

/* `init` is a child that has not been waited for. Leaves 0 in `carrier` if none is needed. */
MUST_USE bool git_carrier_start(pid_t *carrier, const struct git_guard *, pid_t init,
                                struct problem *);
/* Once the sandbox is gone. Makes the final pass itself if there is no carrier, or it has died. */
enum git_outcome git_carrier_finish(pid_t carrier, const struct git_guard *);

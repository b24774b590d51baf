/* The last steps, in the process that becomes the command. */
#pragma once

#include "base/slice.h"
#include "sandbox/plan.h"

/* `records` are those of sandbox/environment.h. Reports a failure on the link. */
_Noreturn void command_start(const struct plan *, struct slice records, int link);

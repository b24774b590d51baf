/* What the init does while the command runs: reaps, passes signals on, keeps the time limit and
 * the masks, and relays published ports. */
#pragma once

#include "base/slice.h"
#include "sandbox/fs/masks.h"
#include "sandbox/net/publish.h"
#include "sandbox/plan.h"

/* Ends every other process when the command ends, reports that on the link, and exits. */
_Noreturn void tend(const struct plan *, pid_t command, struct masks *, struct publisher *,
                    int link);

/* The `attached` message of client.h: what a supervisor needs to build a sandbox. */
#pragma once

#include "gateway/keeper/state.h"

/* NULL without memory, or if a path or a name is not UTF-8. */
json_t *attach_reply_message(const struct keeper *keeper, const struct ruleset *ruleset);

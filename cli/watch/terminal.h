/* `yett watch` on the terminal of its standard input and output. */
#pragma once

#include "cli/watch/watched.h"

/* A question that has just become the chosen one takes no key for this long. A sandbox decides
 * when its questions come and go, and could so get the key that was meant for another. */
enum { TERMINAL_ARMING_MS = 600 };

/* Until the user quits, or `signals` (a signalfd) has one other than SIGWINCH. */
MUST_USE bool watch_on_terminal(struct watched *, int signals, struct problem *);

/* A new terminal for a command.
 *
 * gVisor's terminals raise no signal for Ctrl-C or a new size, and only a member of the session may
 * ask which job is in the foreground. There, the guest takes those keys out of the input, and
 * writes signal numbers to FD_SIGNALS for a helper process in the command's session. */
#pragma once

#include "guest/init/stream.h"

/* Gives the stream the master, and `terminal` the other end. `signals` becomes the helper's end of
 * FD_SIGNALS if one is needed. The caller closes both, even after a failure. Sets errno. */
MUST_USE bool terminal_open(struct stream *, const struct guest_request *, int *terminal,
                            int *signals);
void terminal_resize(struct stream *, uint16_t rows, uint16_t columns);
/* Adds the keys to the stream's pending input. Returns how many became signals instead. */
size_t terminal_type(struct stream *, struct slice keys);
/* The helper's whole work. Its standard input is the terminal. */
_Noreturn void terminal_serve_signals(int signals);

/* Runs a process in the guest on the caller's standard streams.
 *
 * If all three are a terminal, and the caller is in its foreground, the process gets a terminal of
 * its own and the caller's is raw until the end. Otherwise it gets pipes, with one for both outputs
 * if they are the same file. The streams may be of any kind, and their flags are never changed.
 * The calling process must block or ignore SIGPIPE. */
#pragma once

#include "guest/host/connection.h"

struct guest_relay;

struct guest_relay_events {
    void (*on_started)(void *owner, uint32_t pid); /* May be NULL. */
    void (*on_stopped)(void *owner, int signal);   /* May be NULL. */
    /* All output has been written, and the terminal restored. If output could not be written, the
     * result is an error that says so. May free the relay. */
    void (*on_end)(void *owner, const struct guest_result *);
};

/* Fills in the request's operation, stdio and size. Works on copies of `fds`, and closes its copy
 * of standard output when the process closes its own. */
struct guest_relay *guest_relay_start(struct guest *, struct guest_request spawn, const int fds[3],
                                      const struct guest_relay_events *events, void *owner,
                                      struct problem *);
/* Passes a signal on. With a terminal, SIGWINCH passes its size instead. False if the process has
 * already ended, and only its output is left to write. */
bool guest_relay_signal(struct guest_relay *, int signal);
/* Cancels a process that still runs, and restores the terminal. Ignores NULL. */
void guest_relay_free(struct guest_relay *);

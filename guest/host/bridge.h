/* Joins a socket on the host to a port on the sandbox's loopback. Each direction ends by itself.
 * If the port refuses, or the stream is cut, the socket is reset: a cut must not look like an end.
 */
#pragma once

#include "guest/host/connection.h"

struct guest_bridge;

/* Takes the socket, which is non-blocking. `on_done` comes from the loop once all has been
 * delivered or the stream is cut, and must free the bridge. NULL, with the socket reset, if the
 * guest can take no more streams. */
struct guest_bridge *guest_bridge_start(struct guest *, int socket, uint16_t port,
                                        loop_callback *on_done, void *owner);
/* Calls back once the port has accepted, and the callback must not free the bridge. If the port
 * refuses, only `on_done` comes. */
void guest_bridge_on_connected(struct guest_bridge *, loop_callback *);
void guest_bridge_free(struct guest_bridge *); /* Cuts one that is not done. */

/* Lets several clients speak guest/protocol.h to one guest. Their requests are parsed and sent
 * afresh under new stream ids. SETUP, SHUTDOWN and GUEST_INHERIT are refused. A client that hangs
 * up or breaks the protocol has its streams cancelled, and a slow one stalls no other. */
#pragma once

#include "guest/host/connection.h"

enum { GUEST_MAX_CLIENTS = 128 };

struct guest_mux;

/* Told of each request that is passed on, for the record. May be NULL. */
typedef void guest_mux_observer(void *owner, const struct guest_request *);

struct guest_mux *guest_mux_new(struct guest *, guest_mux_observer *, void *owner);
/* Takes the socket. False, having closed it, past GUEST_MAX_CLIENTS. */
bool guest_mux_add(struct guest_mux *, int socket);
/* Some client has not yet been sent all that the guest has said to it. */
bool guest_mux_has_output(const struct guest_mux *);
/* Writes what it can without waiting, and hangs up on every client. Ignores NULL. */
void guest_mux_free(struct guest_mux *);

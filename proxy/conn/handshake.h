/* Answers a supervisor's questions (handshake_wire.h). For a destination that a `tcp://` rule
 * allows, the tunnel starts at once, and the SYN goes on only if the origin accepts. */
#pragma once

#include "proxy/conn/pipeline.h"

enum { HANDSHAKE_COMPLETE_MS = 5000 }; /* From the origin's acceptance to the client's arrival. */

struct handshake_server;

/* Takes the descriptor, also when it fails (NULL). Holds the tenant. */
struct handshake_server *handshake_server_open(struct pipeline *, int fd, struct tenant *);
void handshake_server_close(struct handshake_server *); /* Ignores NULL. */

/* Takes the descriptor of a captured connection if a tunnel of this pipeline waits for it. */
bool handshake_complete(struct pipeline *, const struct tenant *, int fd, uint16_t source_port);

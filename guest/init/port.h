/* Connects a stream to a port on the loopback. */
#pragma once

#include "guest/init/stream.h"

enum port_progress { PORT_FAILED /* Sets errno. */, PORT_CONNECTING, PORT_CONNECTED };

/* To begin, and again each time that FD_INPUT is ready while it is connecting. */
enum port_progress port_connect(struct stream *);
void port_reset(struct stream *); /* Closes it so that the server sees a cut. */

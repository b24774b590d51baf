/* Serves HTTP on a client's connection: each request becomes an exchange, and a CONNECT becomes the
 * connection's destination. */
#pragma once

#include "proxy/conn/client.h"

void requests_serve(struct client *c, enum http_version version);

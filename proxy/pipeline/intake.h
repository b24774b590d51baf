/* Finds out what a new connection is, and hands it to HTTP (requests.h) or to a tunnel. */
#pragma once

#include "proxy/pipeline/client.h"

void intake_begin(struct client *c, SSL_CTX *listener_tls);
/* For a client that has just been given its destination, and has its transport. */
void intake_follow_destination(struct client *c);

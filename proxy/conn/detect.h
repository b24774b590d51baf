/* Finds out what a new connection is, and hands it to HTTP (requests.h) or to a tunnel. */
#pragma once

#include "proxy/conn/client.h"

void detect_begin(struct client *c, SSL_CTX *listener_tls);
/* For a client that has just been given its destination, and has its transport. */
void detect_follow_destination(struct client *c);

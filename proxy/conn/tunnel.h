/* Carries a connection that is not opened: tcp:// and tls://. It also records the refusal of any
 * connection that never got as far as HTTP. */
#pragma once

#include "proxy/conn/client.h"
#include "proxy/exchange/transit.h"

/* Takes over the client, whose destination it goes to, and closes it when it ends. The caller goes
 * on to judge the transit, or to deny it. Without memory it closes the client and returns NULL. */
struct transit *tunnel_new(struct client *client, enum scheme scheme);

/* A connection that is relayed unread: tcp:// and tls://. */
#pragma once

#include "proxy/conn/client.h"

/* Takes over the client, whose destination it goes to, and closes it when it ends. */
void tunnel_start(struct client *client, enum scheme scheme);

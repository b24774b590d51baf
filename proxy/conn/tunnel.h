/* A connection that is relayed unread: tcp:// and tls://. */
#pragma once

#include "proxy/conn/client.h"

/* Takes over the client, whose destination it goes to, and closes it when it ends. */
void tunnel_start(struct client *client, enum scheme scheme);

/* A `tcp://` tunnel whose client has no connection yet (handshake.h). */
struct tunnel_wait {
    void (*connected)(struct tunnel_wait *); /* The origin has accepted. */
    void (*over)(struct tunnel_wait *);      /* The tunnel has ended or been joined. Comes once. */
    struct tunnel *tunnel;
};

void tunnel_start_waiting(struct client *client, struct tunnel_wait *wait);
void tunnel_join(struct tunnel_wait *wait, int fd); /* After `connected`. Takes the descriptor. */
void tunnel_abandon(struct tunnel_wait *wait);

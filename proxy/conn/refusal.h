/* Refusing a connection that has not become HTTP or a tunnel. Each function records the refusal,
 * sends the CONNECT or SOCKS reply if one is pending, and closes the client. */
#pragma once

#include "proxy/conn/client.h"

void client_refuse(struct client *c, enum fault fault, const char *reason, const char *hint);
void client_refuse_server_name(struct client *c);
/* For a client that speaks neither HTTP nor TLS. The hint names the rule for a tunnel. */
void client_refuse_protocol(struct client *c, enum fault fault, const char *reason);
/* For a destination that the rules refuse, or that was given two names. Returns false, having done
 * nothing, for any other. */
bool client_refuse_if_denied(struct client *c);

/* Only the reply for a connection to `url` that the decision refuses. */
struct reply refusal_for_destination(struct arena *, struct url url, const struct decision *,
                                     enum connect_reply asked_by);

/* Everything that one traffic thread does with its clients' connections. */
#pragma once

#include "base/address.h"
#include "base/channel.h"
#include "proxy/worker.h"

struct pipeline *pipeline_new(struct worker *worker); /* NULL without memory. */
/* Does now what the first TLS connection would otherwise wait for. */
void pipeline_prepare_tls(struct pipeline *pipeline);
/* Cuts what is still open, and records it. Run the loop's tasks afterwards. */
void pipeline_free(struct pipeline *pipeline);

/* Takes the descriptor. */
void pipeline_accept(struct pipeline *pipeline, int fd, const struct listener_info *listener,
                     const struct endpoint *peer);
/* After the policy or a tenant's own rules have changed, or a tenant has ended: decides every open
 * exchange again, and closes what is no longer allowed. */
void pipeline_rejudge(struct pipeline *pipeline);

/* False unless it is the keeper's answer to a question (proxy/exchange/approval.h). */
MUST_USE bool pipeline_receive(struct pipeline *pipeline, struct message *message);

/* From now on, connections close as soon as they have no request. */
void pipeline_drain(struct pipeline *pipeline);
bool pipeline_busy(const struct pipeline *pipeline); /* A connection is open, or still sending. */

/* Puts a question to `gateway.approvals.webhook`, signed as the Standard Webhooks specification
 * says. The response is the answer, so the receiver holds the request until it has one. */
#pragma once

#include "gateway/keeper/state.h"

enum { WEBHOOK_MAX_CALLS = 256, WEBHOOK_RESPONSE_BYTES = 4 * KIB };

enum webhook_answer { WEBHOOK_FAILED, WEBHOOK_ONCE, WEBHOOK_RUN, WEBHOOK_NO };

struct webhook;
struct webhook_call;
/* `detail` is who answered, or why the call failed. The call is then freed. */
typedef void webhook_callback(void *owner, enum webhook_answer, const char *detail);

/* Makes `*webhook` if it is NULL, and takes the reference to `question`. NULL on failure. */
struct webhook_call *webhook_call(struct webhook **webhook, struct keeper *, json_t *question,
                                  webhook_callback *, void *owner, struct problem *);
void webhook_cancel(struct webhook_call *); /* Ignores NULL. */
void webhook_free(struct webhook *);        /* No call may be open. Ignores NULL. */

/* An exchange that needs approval waits in STAGE_DECIDE, while the keeper has its question
 * (gateway/keeper/questions.h has the messages). */
#pragma once

#include "base/channel.h"
#include "proxy/exchange/exchanges.h"

enum { APPROVAL_MAX_WAITING = 256, APPROVAL_URL_BYTES = 4 * KIB }; /* The first is for a sandbox. */

/* Does nothing to one that has asked already. A fault means that it cannot ask. */
MUST_USE enum fault approval_ask(struct exchange *);
/* Tells the keeper that it waits no more, if it did. `outcome` is for the record. */
void approval_end(struct exchange *, const char *outcome);
/* False if the message is not a sound `answer`. */
MUST_USE bool approval_receive(struct exchanges *, struct message *);

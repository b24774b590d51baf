/* The requests that wait for approval. The keeper merges like ones into one question, shows that to
 * the sandbox's supervisor and to the webhook, and puts each question and answer on record.
 *
 * On a traffic thread's channel:
 *   <- question       {ticket, serial, policy, sandbox, method, url, recorded_url, rule, unlisted,
 *                      only_reads}
 *   <- question_over  {ticket, outcome}: it was allowed or denied by a rule, timed out or hung up.
 *   -> answer         {ticket, approved, why}. It may cross a `question_over`.
 *
 * On a control connection:
 *   -> questions      {list: [{id, method, url, rule, unlisted, count, expires, may_approve}]}
 *   <- answer         {question, answer: "once" | "no", by} */
#pragma once

#include "gateway/keeper/client.h"

enum {
    QUESTIONS_OF_A_SANDBOX = 32,
    QUESTIONS_IN_ALL = 10000,
    /* A sandbox may open this many new questions, and then one every QUESTION_PERIOD_MS. */
    QUESTION_BURST = 200,
    QUESTION_PERIOD_MS = 500,
};

/* False if the message is not one of these, or is malformed. */
MUST_USE bool questions_receive(struct keeper *, struct channel *thread, struct message *);
void questions_on_answer(void *client, struct message *); /* The handler of `answer`. */
/* For a `rules` message that has {question, answer, by}, once the rule has been accepted. */
void questions_on_granted(struct client *, const struct message *change);
void questions_on_tenant_ended(struct keeper *, uint64_t serial);
void questions_close(struct keeper *); /* Before the threads' channels are freed. */

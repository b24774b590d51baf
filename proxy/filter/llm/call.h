/* One call to a model, whether an HTTP request or a WebSocket message made it: the checks before it
 * is sent, its charge, and its event. */
#pragma once

#include "proxy/filter/llm/charge.h"
#include "proxy/filter/llm/request.h"
#include "proxy/filter/llm/route.h"

/* Of a prompt or a completion. The margin is scrubbed and then cut off, so that no secret is
 * missed for being cut in two. */
enum { RECORDED_TEXT_BYTES = 16 * KIB, KEPT_TEXT_BYTES = RECORDED_TEXT_BYTES + 8 * KIB };

/* A zeroed one is ready. Its owner frees `prompt`. */
struct llm_call {
    struct model_name model; /* The one that was asked for. */
    struct call_facts facts;
    int64_t started_us;
    unsigned origin_status;
    uint64_t charged_tokens, charged_nano_usd;
    struct buf prompt;
};

static inline const struct meter_spec *exchange_meter(const struct exchange *x)
{
    return x->decision.meter ? x->decision.meter->meter : NULL;
}

static inline bool exchange_has_token_budget(const struct exchange *x)
{
    return x->decision.meter && budget_limits_tokens(x->ruleset->budget);
}

/* The key in the policy that makes yett read the request. */
static inline const char *llm_rule_key(const struct exchange *x)
{
    return x->decision.models ? "models" : "meter";
}

/* Tells a request what the policy permits. A reload can replace that between two hooks. */
void llm_request_use_policy(struct llm_request *request, const struct exchange *x);
/* A reader that keeps the completion if the rule records it. */
void llm_reply_init(struct usage_reader *reply, const struct exchange *x);

/* These refuse the exchange. `what` is the subject of "... spends tokens". */
enum fault llm_refuse_unseen(struct exchange *x, const char *what);
MUST_USE enum fault llm_check_model(struct exchange *x, struct slice model);
/* Checks a scanned request, and fills in the call. `url_model` may be empty. */
MUST_USE enum fault llm_call_check(struct llm_call *call, struct exchange *x,
                                   const struct llm_request *request, struct slice url_model);

/* Brings what has been charged up to the reply's counts. */
void llm_call_charge(struct llm_call *call, struct exchange *x, const struct usage_reader *reply);
/* Charges what is left, by estimate if the counts are not final, and writes the event. */
void llm_call_finish(struct llm_call *call, struct exchange *x, const struct usage_reader *reply);

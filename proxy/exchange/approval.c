#include "proxy/exchange/approval.h"

#include "base/dispatch.h"
#include "base/encoding.h"
#include "policy/layers.h"
#include "policy/node.h"
#include "proxy/exchange/checks.h"
#include "proxy/exchange/exchange.h"

/* Whatever the sandbox chose stays text, for whoever shows it. */
static json_t *shown(struct slice bytes)
{
    AUTO_BUF struct buf text = {0};
    terminal_escape(&text, bytes);
    return text.failed ? NULL : json_string(buf_text(&text));
}

/* The rule that "for this run" would grant. An ask with conditions has no text that keeps them. */
static void write_rule(const struct exchange *x, struct buf *out)
{
    const struct rule *ask = x->decision.ask;
    struct policy_query query = policy_query_of(x);
    if (ask != unlisted_rule() && ask->node->kind == NODE_TEXT)
        buf_add(out, ask->text);
    else
        policy_query_write_rule(&query, out);
}

/* Like requests that cannot change anything are approved together; any other, one at a time. */
static bool only_reads(const struct exchange *x)
{
    return x->request && !x->uploading && !x->request->upgrade.len &&
           (slice_equal(x->request->method, SLICE("GET")) ||
            slice_equal(x->request->method, SLICE("HEAD")));
}

static json_t *describe(const struct exchange *x, struct slice url, uint64_t ticket)
{
    AUTO_BUF struct buf rule = {0}, origin = {0};
    write_rule(x, &rule);
    /* A `block` rule has yet to see the URL, which may hold what must not be on record. */
    url_write(&(struct url){x->url.scheme, x->url.port, x->url.host}, &origin);
    if (rule.failed || origin.failed)
        return NULL;
    return json_pack("{ss sI sI ss so so so so so sb sb}", "type", "question", "ticket",
                     (json_int_t)ticket, "serial", (json_int_t)x->tenant->serial, "policy",
                     x->tenant->ruleset, "sandbox", shown(slice_of(x->tenant->id)), "method",
                     shown(x->request ? x->request->method : SLICE("")), "url", shown(url),
                     "recorded_url", shown(x->decision.block_count ? buf_slice(&origin) : url),
                     "rule", shown(buf_slice(&rule)), "unlisted",
                     x->decision.ask == unlisted_rule(), "only_reads", only_reads(x));
}

enum fault approval_ask(struct exchange *x)
{
    if (x->ticket)
        return FAULT_NONE;
    AUTO_BUF struct buf url = {0};
    url_write(&x->url, &url);
    if (url.len > APPROVAL_URL_BYTES) {
        exchange_refuse(x, FAULT_NOT_APPROVED,
                        "this needs approval, and its URL is too long to show");
        return exchange_hint(x, "shorten it to %d bytes, or allow it", APPROVAL_URL_BYTES);
    }
    json_t *question = url.failed ? NULL : describe(x, buf_slice(&url), x->all->last_ticket + 1);
    if (!question)
        return exchange_refuse(x, FAULT_NO_RESOURCES, "the gateway is out of memory");
    if (atomic_fetch_add(&x->tenant->waiting, 1) >= APPROVAL_MAX_WAITING) {
        atomic_fetch_sub(&x->tenant->waiting, 1);
        json_decref(question);
        exchange_refuse(x, FAULT_NOT_APPROVED,
                        "%d requests of this sandbox already wait for approval",
                        APPROVAL_MAX_WAITING);
        return exchange_hint(x, "answer them in `yett watch`, and send this again");
    }
    x->ticket = ++x->all->last_ticket;
    channel_send(x->worker->keeper, (struct message){question});
    return FAULT_NONE;
}

static void stop_waiting(struct exchange *x)
{
    atomic_fetch_sub(&x->tenant->waiting, 1);
    x->ticket = 0;
}

void approval_end(struct exchange *x, const char *outcome)
{
    if (!x->ticket)
        return;
    channel_send(x->worker->keeper,
                 (struct message){json_pack("{ss sI ss}", "type", "question_over", "ticket",
                                            (json_int_t)x->ticket, "outcome", outcome)});
    stop_waiting(x);
}

/* An exchange that has gone meanwhile is not found, so a late answer allows nothing. */
static void on_answer(void *owner, struct message *answer)
{
    struct exchanges *all = owner;
    uint64_t ticket = (uint64_t)message_number(answer, "ticket");
    for (struct link *link = list_last(&all->open); link && link != &all->open;
         link = link->previous) {
        struct exchange *x = CONTAINER_OF(link, struct exchange, link);
        if (!ticket || x->ticket != ticket)
            continue;
        stop_waiting(x);
        x->approved = message_flag(answer, "approved");
        if (x->approved) {
            exchange_rejudge(x);
        } else {
            exchange_refuse(x, FAULT_NOT_APPROVED, "%s", message_text(answer, "why"));
            exchange_deny(x);
        }
        return;
    }
}

bool approval_receive(struct exchanges *all, struct message *message)
{
    static const struct message_row rows[] = {
        {"answer",
         ANY_PHASE,
         on_answer,
         {{"ticket", MEMBER_AMOUNT}, {"approved", MEMBER_FLAG}, {"why", MEMBER_TEXT}}},
        {0},
    };
    struct problem ignored;
    return message_dispatch(rows, 0, all, message, &ignored) == DISPATCH_HANDLED;
}

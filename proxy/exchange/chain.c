#include "proxy/exchange/chain.h"

#include "proxy/filter/decode.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/inject/inject.h"
#include "proxy/filter/jobs.h"
#include "proxy/filter/request.h"

/* Whatever judges a request sees it before a secret is in it, and whatever reads a response sees it
 * decoded and scrubbed. Blocking is first, so that no other refusal records what it would match. */
static const struct filter *const filters[] = {
    &block_filter,       &limits_filter,  &llm_filter,    &git_filter,
    &mcp_filter,         &graphql_filter, &json_filter,   &min_age_filter,
    &own_headers_filter, &inject_filter,  &decode_filter,
};

_Static_assert(COUNT_OF(filters) <= EXCHANGE_MAX_FILTERS,
               "a chain must have room for every filter");

/* A hook may have returned a bare fault, or have run out of memory without noticing. */
static enum fault checked(struct exchange *x, enum fault fault)
{
    if (x->arena.failed || x->held.failed)
        fault = FAULT_NO_RESOURCES;
    if (fault != FAULT_NONE && x->reply.fault != fault)
        x->reply = (struct reply){.fault = fault};
    return fault;
}

static void add_filter(struct chain *chain, const struct filter *filter, void *state)
{
    if (!state)
        return;
    chain->open[chain->count].filter = filter;
    chain->open[chain->count++].state = state;
}

enum fault chain_open(struct exchange *x)
{
    struct chain *chain = &x->chain;
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (x->request || filters[i]->tunnel_upload)
            add_filter(chain, filters[i], filters[i]->open(x));
    return checked(x, x->reply.fault);
}

void chain_suspend(struct exchange *x)
{
    struct chain before = x->chain;
    x->chain = (struct chain){0};
    for (const struct open_filter *at = before.open; at < before.open + before.count; at++)
        if (at->filter->survives_reload)
            add_filter(&x->chain, at->filter, at->state);
        else if (at->filter->close)
            at->filter->close(at->state, x);
    x->plain_response = false;
    x->secret_count = 0;
}

enum fault chain_reopen(struct exchange *x)
{
    struct chain kept = x->chain;
    x->chain.count = 0;
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (!filters[i]->survives_reload)
            add_filter(&x->chain, filters[i], filters[i]->open(x));
        else if (kept.next < kept.count && kept.open[kept.next].filter == filters[i])
            add_filter(&x->chain, filters[i], kept.open[kept.next++].state);
    return checked(x, x->reply.fault);
}

bool chain_can_replace_policy(const struct exchange *x)
{
    for (size_t i = 0; i < x->chain.count; i++)
        if (!x->chain.open[i].filter->policy_replaced)
            return false;
    return true;
}

void chain_policy_replaced(struct exchange *x)
{
    for (size_t i = 0; i < x->chain.count; i++)
        x->chain.open[i].filter->policy_replaced(x->chain.open[i].state, x);
}

static enum step run_steps(struct exchange *x, bool inspecting)
{
    struct chain *chain = &x->chain;
    for (; chain->next < chain->count; chain->next++) {
        const struct filter *filter = chain->open[chain->next].filter;
        enum step (*hook)(void *, struct exchange *) = inspecting ? filter->inspect : filter->admit;
        enum step step = hook ? hook(chain->open[chain->next].state, x) : STEP_NEXT;
        if (checked(x, x->reply.fault) != FAULT_NONE)
            return STEP_STOP;
        if (step != STEP_NEXT)
            return step;
    }
    chain->next = 0;
    return STEP_NEXT;
}

enum step chain_admit(struct exchange *x)
{
    return run_steps(x, false);
}

struct inspection_turn {
    struct job job;
    struct exchange *x;
    bool come;
};

static void on_turn(struct job *job)
{
    struct inspection_turn *turn = CONTAINER_OF(job, struct inspection_turn, job);
    turn->come = true;
    if (!atomic_load(&job->cancelled))
        exchange_continue(turn->x);
}

/* One read can complete hundreds of compressed bodies, each far more work than its size. So those
 * of a sandbox are inspected one at a time, and the loop serves others in between. */
static enum step wait_for_turn(struct exchange *x)
{
    if (x->chain.turn)
        return x->chain.turn->come ? STEP_NEXT : STEP_WAIT;
    struct inspection_turn *turn = ARENA_NEW(&x->arena, struct inspection_turn, 1);
    if (turn)
        *turn = (struct inspection_turn){.job.done = on_turn, .x = x};
    if (!turn || !job_start(&turn->job, x->worker->loop, x->tenant->serial)) {
        exchange_out_of_memory(x);
        return STEP_STOP;
    }
    x->chain.turn = turn;
    return STEP_WAIT;
}

enum step chain_inspect(struct exchange *x)
{
    if (x->held_whole && x->held.len && request_is_compressed(x->request)) {
        enum step step = wait_for_turn(x);
        if (step != STEP_NEXT)
            return step;
    }
    return x->request ? run_steps(x, true) : STEP_NEXT;
}

enum fault chain_inject(struct exchange *x, struct http_head *outgoing,
                        const struct verified_peer *peer)
{
    struct chain *chain = &x->chain;
    for (size_t i = 0; i < chain->count; i++)
        if (chain->open[i].filter->inject)
            TRY(checked(x, chain->open[i].filter->inject(chain->open[i].state, x, outgoing, peer)));
    return FAULT_NONE;
}

enum fault chain_response_head(struct exchange *x, struct http_head *head)
{
    struct chain *chain = &x->chain;
    for (size_t i = chain->count; i-- > 0;)
        if (chain->open[i].filter->response_head)
            TRY(checked(x, chain->open[i].filter->response_head(chain->open[i].state, x, head)));
    return FAULT_NONE;
}

enum fault chain_data(struct exchange *x, enum direction direction, struct slice *bytes, bool last)
{
    struct chain *chain = &x->chain;
    bool up = direction == TOWARD_ORIGIN;
    for (size_t n = 0; n < chain->count && (bytes->len || last); n++) {
        size_t i = up ? n : chain->count - 1 - n;
        const struct filter *filter = chain->open[i].filter;
        filter_data *hook = up ? filter->request_data : filter->response_data;
        if (hook)
            TRY(checked(x, hook(chain->open[i].state, x, bytes, last)));
    }
    return FAULT_NONE;
}

enum fault chain_trailers(struct exchange *x, enum direction direction,
                          struct http_fields *trailers)
{
    struct chain *chain = &x->chain;
    bool up = direction == TOWARD_ORIGIN;
    for (size_t n = 0; n < chain->count && trailers && trailers->count; n++) {
        size_t i = up ? n : chain->count - 1 - n;
        const struct filter *filter = chain->open[i].filter;
        filter_trailers *hook = up ? filter->request_trailers : filter->response_trailers;
        if (hook)
            TRY(checked(x, hook(chain->open[i].state, x, trailers)));
    }
    return FAULT_NONE;
}

enum fault chain_tunnel_upload(struct exchange *x, size_t count)
{
    struct chain *chain = &x->chain;
    for (size_t i = 0; i < chain->count; i++)
        TRY(checked(x, chain->open[i].filter->tunnel_upload(chain->open[i].state, x, count)));
    return FAULT_NONE;
}

void chain_close(struct exchange *x)
{
    if (x->chain.turn && !x->chain.turn->come)
        job_cancel(&x->chain.turn->job);
    struct chain *chain = &x->chain;
    for (size_t i = 0; i < chain->count; i++)
        if (chain->open[i].filter->close)
            chain->open[i].filter->close(chain->open[i].state, x);
    chain->count = 0;
}

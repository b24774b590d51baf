#include "proxy/exchange/chain.h"

#include "proxy/filter/decode.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/inject/inject.h"

/* Whatever judges a request sees it before a secret is in it, and whatever reads a response sees it
 * decoded and scrubbed. Blocking is first, so that no other refusal records what it would match. */
static const struct filter *const filters[] = {
    &block_filter, &limits_filter, &llm_filter,    &git_filter,
    &mcp_filter,   &inject_filter, &decode_filter,
};

_Static_assert(COUNT_OF(filters) <= CHAIN_MAX_FILTERS, "a chain must have room for every filter");

/* A hook may have returned a bare fault, or have run out of memory without noticing. */
static enum fault checked(struct exchange *x, enum fault fault)
{
    if (x->arena.failed || x->held.failed)
        fault = FAULT_NO_RESOURCES;
    if (fault != FAULT_NONE && x->reply.fault != fault)
        x->reply = (struct reply){.fault = fault};
    return fault;
}

static void add_link(struct chain *chain, const struct filter *filter, void *state)
{
    if (!state)
        return;
    chain->links[chain->count].filter = filter;
    chain->links[chain->count++].state = state;
}

enum fault chain_open(struct chain *chain, struct exchange *x)
{
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (x->request || filters[i]->tunnel_upload)
            add_link(chain, filters[i], filters[i]->open(x));
    return checked(x, x->reply.fault);
}

void chain_shed(struct chain *chain, struct exchange *x)
{
    void *claim = NULL;
    for (size_t i = 0; i < chain->count; i++)
        if (chain->links[i].filter == &limits_filter)
            claim = chain->links[i].state;
        else if (chain->links[i].filter->close)
            chain->links[i].filter->close(chain->links[i].state, x);
    *chain = (struct chain){0};
    add_link(chain, &limits_filter, claim);
    x->plain_response = false;
    x->secret_count = 0;
}

enum fault chain_reopen(struct chain *chain, struct exchange *x)
{
    void *claim = chain->count ? chain->links[0].state : NULL;
    chain->count = 0;
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        add_link(chain, filters[i], filters[i] == &limits_filter ? claim : filters[i]->open(x));
    return checked(x, x->reply.fault);
}

static enum step run_steps(struct chain *chain, struct exchange *x, bool inspecting)
{
    for (; chain->next < chain->count; chain->next++) {
        const struct filter *filter = chain->links[chain->next].filter;
        enum step (*hook)(void *, struct exchange *) = inspecting ? filter->inspect : filter->admit;
        enum step step = hook ? hook(chain->links[chain->next].state, x) : STEP_NEXT;
        if (checked(x, x->reply.fault) != FAULT_NONE)
            return STEP_STOP;
        if (step != STEP_NEXT)
            return step;
    }
    chain->next = 0;
    return STEP_NEXT;
}

enum step chain_admit(struct chain *chain, struct exchange *x)
{
    return run_steps(chain, x, false);
}

enum step chain_inspect(struct chain *chain, struct exchange *x)
{
    return x->request ? run_steps(chain, x, true) : STEP_NEXT;
}

enum fault chain_inject(struct chain *chain, struct exchange *x, struct http_head *outgoing,
                        const struct verified_peer *peer)
{
    for (size_t i = 0; i < chain->count; i++)
        if (chain->links[i].filter->inject)
            TRY(checked(x,
                        chain->links[i].filter->inject(chain->links[i].state, x, outgoing, peer)));
    return FAULT_NONE;
}

enum fault chain_response_head(struct chain *chain, struct exchange *x, struct http_head *head)
{
    for (size_t i = chain->count; i-- > 0;)
        if (chain->links[i].filter->response_head)
            TRY(checked(x, chain->links[i].filter->response_head(chain->links[i].state, x, head)));
    return FAULT_NONE;
}

enum fault chain_data(struct chain *chain, struct exchange *x, enum direction direction,
                      struct slice *bytes, bool last)
{
    bool up = direction == TOWARD_ORIGIN;
    for (size_t n = 0; n < chain->count && (bytes->len || last); n++) {
        size_t i = up ? n : chain->count - 1 - n;
        const struct filter *filter = chain->links[i].filter;
        filter_data *hook = up ? filter->request_data : filter->response_data;
        if (hook)
            TRY(checked(x, hook(chain->links[i].state, x, bytes, last)));
    }
    return FAULT_NONE;
}

enum fault chain_trailers(struct chain *chain, struct exchange *x, enum direction direction,
                          struct http_fields *trailers)
{
    bool up = direction == TOWARD_ORIGIN;
    for (size_t n = 0; n < chain->count && trailers && trailers->count; n++) {
        size_t i = up ? n : chain->count - 1 - n;
        const struct filter *filter = chain->links[i].filter;
        filter_trailers *hook = up ? filter->request_trailers : filter->response_trailers;
        if (hook)
            TRY(checked(x, hook(chain->links[i].state, x, trailers)));
    }
    return FAULT_NONE;
}

enum fault chain_tunnel_upload(struct chain *chain, struct exchange *x, size_t count)
{
    for (size_t i = 0; i < chain->count; i++)
        TRY(checked(x, chain->links[i].filter->tunnel_upload(chain->links[i].state, x, count)));
    return FAULT_NONE;
}

void chain_close(struct chain *chain, struct exchange *x)
{
    for (size_t i = 0; i < chain->count; i++)
        if (chain->links[i].filter->close)
            chain->links[i].filter->close(chain->links[i].state, x);
    chain->count = 0;
}

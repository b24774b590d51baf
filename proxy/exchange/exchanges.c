#include "proxy/exchange/exchanges.h"

#include "base/clock.h"
#include "proxy/exchange/exchange.h"

/* One timer serves all exchanges, so a request needs none of its own. Visiting thousands of long
 * streams would delay the thread, so those already on record are visited less often. */
enum { SWEEP_MS = 100, SWEEPS_PER_FULL_SWEEP = 10 };

static void sweep(void *owner)
{
    struct exchanges *all = owner;
    int64_t now_us = clock_us();
    bool full = ++all->sweep_count % SWEEPS_PER_FULL_SWEEP == 0;
    for (struct link *link = all->open.previous, *older; link != &all->open; link = older) {
        struct exchange *x = CONTAINER_OF(link, struct exchange, link);
        if (x->open_recorded && !full)
            break;
        older = link->previous;
        exchange_check_age(x, now_us);
    }
    if (!list_empty(&all->open))
        timer_start(&all->sweep, SWEEP_MS);
}

void exchanges_init(struct exchanges *all, struct worker *worker)
{
    *all = (struct exchanges){.worker = worker};
    timer_init(&all->sweep, worker->loop, sweep, all);
    random_fill(&all->last_id, sizeof all->last_id);
    for (size_t i = 0; i < sizeof all->last_id.digits; i++)
        all->last_id.digits[i] = "0123456789abcdef"[all->last_id.digits[i] & 0xf];
}

void exchanges_abort(struct exchanges *all)
{
    LIST_EACH (link, &all->open) {
        struct exchange *x = CONTAINER_OF(link, struct exchange, link);
        exchange_refuse(x, FAULT_SHUTDOWN, "the gateway stopped");
        exchange_abort(x);
    }
}

void exchanges_free(struct exchanges *all)
{
    timer_stop(&all->sweep);
    buf_free(&all->text);
}

/* Each thread counts up from a random start. It counts in the text, so nothing is formatted. */
struct request_id exchanges_next_id(struct exchanges *all)
{
    char *digits = all->last_id.digits;
    size_t end = sizeof all->last_id.digits;
    while (end && digits[end - 1] == 'f')
        digits[--end] = '0';
    if (end)
        digits[end - 1] = (char)(digits[end - 1] == '9' ? 'a' : digits[end - 1] + 1);
    return all->last_id;
}

void exchanges_add(struct exchanges *all, struct exchange *x)
{
    list_append(&all->open, &x->link);
    if (!timer_running(&all->sweep))
        timer_start(&all->sweep, SWEEP_MS);
}

void exchanges_rejudge(struct exchanges *all)
{
    LIST_EACH (link, &all->open)
        exchange_rejudge(CONTAINER_OF(link, struct exchange, link));
}

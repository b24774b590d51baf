#include "secrets/holdings.h"

struct holding {
    struct link link;
    struct holdings *holdings;
    struct entry *entry;
    const char *label;
    struct entry_wait wait;
    bool demanded, awaited;
};

static bool holdings_have(const struct holdings *holdings, const struct entry *entry)
{
    LIST_EACH (link, &holdings->items)
        if (CONTAINER_OF(link, struct holding, link)->entry == entry)
            return true;
    return false;
}

void holdings_add(struct holdings *holdings, struct entry *entry, const char *label)
{
    if (entry && holdings_have(holdings, entry)) {
        entry_release(entry, NULL);
        return;
    }
    struct holding *item = entry ? calloc(1, sizeof *item) : NULL;
    if (!item) {
        holdings->out_of_memory = true;
        if (entry)
            entry_release(entry, NULL);
        return;
    }
    *item = (struct holding){.holdings = holdings, .entry = entry, .label = label};
    list_append(&holdings->items, &item->link);
}

static void stop_waiting(struct holdings *holdings)
{
    LIST_EACH (link, &holdings->items) {
        struct holding *item = CONTAINER_OF(link, struct holding, link);
        entry_wait_cancel(&item->wait);
        item->awaited = false;
    }
    task_cancel(&holdings->task);
    holdings->awaited = 0;
}

static void fail(struct holdings *holdings, const struct problem *problem)
{
    stop_waiting(holdings);
    holdings->on_ready(holdings->owner, problem);
}

static void count_down(void *owner)
{
    struct holdings *holdings = owner;
    if (holdings->out_of_memory)
        fail(holdings, &(struct problem){"out of memory, or too many secrets"});
    else if (--holdings->awaited == 0)
        holdings->on_ready(holdings->owner, NULL);
}

/* A backend that is merely down does not hold up a reload while its last value is good. */
static void on_entry(void *owner)
{
    struct holding *item = owner;
    const struct entry *entry = item->entry;
    item->awaited = false;
    if (entry_value(entry) && (entry->outcome == JOB_DONE || entry->outcome == JOB_UNAVAILABLE)) {
        count_down(item->holdings);
        return;
    }
    struct problem problem;
    entry_explain(entry, &problem);
    if (strcmp(entry->source->label, item->label) != 0 && entry->source->kind != SECRET_LITERAL)
        problem_prefix(&problem, "%s", entry->source->label);
    problem_prefix(&problem, "secret '%s'", item->label);
    fail(item->holdings, &problem);
}

void holdings_await(struct holdings *holdings, struct loop *loop)
{
    holdings->awaited++;
    task_schedule(loop, &holdings->task, count_down, holdings);
    LIST_EACH (link, &holdings->items) {
        struct holding *item = CONTAINER_OF(link, struct holding, link);
        if (item->demanded)
            continue;
        item->demanded = item->awaited = true;
        holdings->awaited++;
        entry_demand(item->entry, true, &item->wait, on_entry, item);
    }
}

void holdings_release(struct holdings *holdings, struct latch *latch,
                      bool (*unwanted)(void *context, const struct entry *), void *context)
{
    if (!unwanted)
        stop_waiting(holdings);
    LIST_EACH (link, &holdings->items) {
        struct holding *item = CONTAINER_OF(link, struct holding, link);
        if (item->awaited || (unwanted && !unwanted(context, item->entry)))
            continue;
        list_remove(link);
        entry_release(item->entry, latch);
        free(item);
    }
}

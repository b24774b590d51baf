#include "secrets/secret_set.h"

struct set_item {
    struct link link;
    struct secret_set *secrets;
    struct entry *entry;
    const char *label;
    struct entry_wait wait;
    bool demanded, awaited;
};

static bool secret_set_have(const struct secret_set *secrets, const struct entry *entry)
{
    LIST_EACH (link, &secrets->items)
        if (CONTAINER_OF(link, struct set_item, link)->entry == entry)
            return true;
    return false;
}

void secret_set_add(struct secret_set *secrets, struct entry *entry, const char *label)
{
    if (entry && secret_set_have(secrets, entry)) {
        entry_release(entry, NULL);
        return;
    }
    struct set_item *item = entry ? calloc(1, sizeof *item) : NULL;
    if (!item) {
        secrets->out_of_memory = true;
        if (entry)
            entry_release(entry, NULL);
        return;
    }
    *item = (struct set_item){.secrets = secrets, .entry = entry, .label = label};
    list_append(&secrets->items, &item->link);
}

static void stop_waiting(struct secret_set *secrets)
{
    LIST_EACH (link, &secrets->items) {
        struct set_item *item = CONTAINER_OF(link, struct set_item, link);
        entry_wait_cancel(&item->wait);
        item->awaited = false;
    }
    task_cancel(&secrets->task);
    secrets->awaited = 0;
}

static void fail(struct secret_set *secrets, const struct problem *problem)
{
    stop_waiting(secrets);
    secrets->on_ready(secrets->owner, problem);
}

static void count_down(void *owner)
{
    struct secret_set *secrets = owner;
    if (secrets->out_of_memory)
        fail(secrets, &(struct problem){"out of memory, or too many secrets"});
    else if (--secrets->awaited == 0)
        secrets->on_ready(secrets->owner, NULL);
}

/* A backend that is merely down does not hold up a reload while its last value is good. */
static void on_entry(void *owner)
{
    struct set_item *item = owner;
    const struct entry *entry = item->entry;
    item->awaited = false;
    if (entry_value(entry) && (entry->outcome == JOB_DONE || entry->outcome == JOB_UNAVAILABLE)) {
        count_down(item->secrets);
        return;
    }
    struct problem problem;
    entry_explain(entry, &problem);
    if (strcmp(entry->source->label, item->label) != 0 && entry->source->kind != SECRET_LITERAL)
        problem_prefix(&problem, "%s", entry->source->label);
    problem_prefix(&problem, "secret '%s'", item->label);
    fail(item->secrets, &problem);
}

void secret_set_await(struct secret_set *secrets, struct loop *loop)
{
    secrets->awaited++;
    task_schedule(loop, &secrets->task, count_down, secrets);
    LIST_EACH (link, &secrets->items) {
        struct set_item *item = CONTAINER_OF(link, struct set_item, link);
        if (item->demanded)
            continue;
        item->demanded = item->awaited = true;
        secrets->awaited++;
        entry_demand(item->entry, true, &item->wait, on_entry, item);
    }
}

void secret_set_release(struct secret_set *secrets, struct wait_group *wait_group,
                        bool (*unwanted)(void *context, const struct entry *), void *context)
{
    if (!unwanted)
        stop_waiting(secrets);
    LIST_EACH (link, &secrets->items) {
        struct set_item *item = CONTAINER_OF(link, struct set_item, link);
        if (item->awaited || (unwanted && !unwanted(context, item->entry)))
            continue;
        list_remove(link);
        entry_release(item->entry, wait_group);
        free(item);
    }
}

#include "secrets/store_private.h"

#include "policy/policy.h"
#include "secrets/network.h"

static void generation_free(struct generation **slot)
{
    struct generation *generation = *slot;
    if (!generation)
        return;
    *slot = NULL;
    secret_set_release(&generation->secrets, NULL, NULL, NULL);
    policy_release(generation->policy);
    free(generation);
}

static void end_retirement(void *owner)
{
    struct secret_store *store = owner;
    generation_free(&store->retired);
    sandboxes_drop_unused(store);
}

struct secret_store *secret_store_new(struct loop *loop, struct audit_log *log)
{
    /* The backends answer in JSON, and the parser makes copies of its own. */
    json_set_alloc_funcs(malloc, free_wiped);
    struct secret_store *store = calloc(1, sizeof *store);
    struct network *network = network_new(loop);
    if (!store || !network) {
        free(store);
        network_free(network);
        return NULL;
    }
    store->table =
        (struct secret_table){.loop = loop, .log = log, .network = network, .owner = store};
    timer_init(&store->retirement, loop, end_retirement, store);
    return store;
}

static void release_all(struct secret_store *store)
{
    timer_stop(&store->retirement);
    task_cancel(&store->task);
    sandboxes_end_all(store);
    generation_free(&store->prepared);
    generation_free(&store->current);
    generation_free(&store->retired);
}

static void report_closed(void *owner)
{
    struct secret_store *store = owner;
    store->done(store->owner, NULL);
}

static void on_table_empty(void *owner)
{
    struct secret_store *store = owner;
    task_schedule(store->table.loop, &store->task, report_closed, store);
}

void secret_store_close(struct secret_store *store, secret_done *done, void *owner)
{
    store->closed = true;
    store->done = done;
    store->owner = owner;
    store->table.channel_count = 0;
    store->table.on_empty = on_table_empty;
    release_all(store);
    if (list_empty(&store->table.all))
        on_table_empty(store);
}

void secret_store_free(struct secret_store *store)
{
    if (!store)
        return;
    store->table.channel_count = 0;
    release_all(store);
    secret_table_discard(&store->table);
    sandboxes_free(store);
    network_free(store->table.network);
    free(store->table.channels);
    free(store);
}

static const struct secret_source *parent_password(const struct policy *policy)
{
    const struct parent_proxy_spec *parent = policy->gateway.upstream.proxy;
    return parent ? parent->password : NULL;
}

static void use_network_of(struct secret_store *store, const struct policy *policy)
{
    network_follow(store->table.network, policy, secret_store_read(store, parent_password(policy)));
}

static void hold(struct generation *g, const struct secret_source *source, const char *label)
{
    struct entry *entry = entry_obtain(&g->store->table, g->policy, source, 0, "");
    if (entry && source->label == label)
        entry->kept_fresh = true;
    secret_set_add(&g->secrets, entry, label);
}

static void hold_all(struct generation *g)
{
    const struct secret_specs *specs = g->policy->secrets;
    for (const struct secret_source *s = specs->gateway; s; s = s->next)
        hold(g, s, s->label);
    for (const struct secret_source *s = specs->named; s; s = s->next) {
        if (!secret_is_minted(s))
            hold(g, s, s->label);
        /* Nothing is minted without a sandbox, but what it takes can be checked now. */
        for (size_t i = 0; secret_is_minted(s) && i < s->input_count; i++)
            hold(g, s->inputs[i], s->label);
    }
}

/* The parent proxy's password comes first, since the backends may lie behind that proxy. */
static void on_secrets_ready(void *owner, const struct problem *failure)
{
    struct generation *g = owner;
    struct secret_store *store = g->store;
    if (failure || g->network_ready) {
        if (failure)
            secret_store_abandon(store);
        store->done(store->owner, failure);
        return;
    }
    g->network_ready = true;
    use_network_of(store, g->policy);
    if (g->only)
        hold(g, g->only, g->only->label);
    else
        hold_all(g);
    secret_set_await(&g->secrets, store->table.loop);
}

static void report_no_memory(void *owner)
{
    struct secret_store *store = owner;
    store->done(store->owner, &(struct problem){"out of memory"});
}

void secret_store_prepare(struct secret_store *store, const struct policy *policy,
                          secret_done *done, void *owner)
{
    INVARIANT(!store->prepared && !store->closed);
    store->done = done;
    store->owner = owner;
    struct generation *g = store->prepared = calloc(1, sizeof *g);
    if (!g) {
        task_schedule(store->table.loop, &store->task, report_no_memory, store);
        return;
    }
    *g =
        (struct generation){store, policy_hold(policy), {.on_ready = on_secrets_ready, .owner = g}};
    const struct secret_source *password = parent_password(policy);
    if (password) {
        use_network_of(store, policy);
        hold(g, password, password->label);
    }
    secret_set_await(&g->secrets, store->table.loop);
}

void secret_store_commit(struct secret_store *store)
{
    INVARIANT(store->prepared);
    end_retirement(store);
    store->retired = store->current;
    store->current = store->prepared;
    store->prepared = NULL;
    if (store->retired)
        timer_start(&store->retirement, RETIRED_POLICY_MS);
}

void secret_store_abandon(struct secret_store *store)
{
    generation_free(&store->prepared);
    sandboxes_drop_unused(store);
    if (store->current)
        use_network_of(store, store->current->policy);
}

const struct secret_source *store_find_source(const struct secret_store *store,
                                              const char key[SECRET_KEY_BYTES],
                                              const struct policy **policy)
{
    const struct generation *generations[] = {store->current, store->prepared, store->retired};
    for (size_t i = 0; i < COUNT_OF(generations); i++) {
        if (!generations[i])
            continue;
        *policy = generations[i]->policy;
        for (const struct secret_source *s = (*policy)->secrets->named; s; s = s->next)
            if (memcmp(s->key, key, SECRET_KEY_BYTES) == 0)
                return s;
    }
    return NULL;
}

struct slice secret_store_read(struct secret_store *store, const struct secret_source *source)
{
    const struct entry *entry =
        source ? secret_table_find(&store->table, secret_name_of(source, 0)) : NULL;
    const struct secret_value *value = entry ? entry_value(entry) : NULL;
    return value ? value->text : (struct slice){0};
}

struct blocking_step {
    struct loop *loop;
    struct problem *problem;
    bool failed;
};

static void end_step(void *owner, const struct problem *failure)
{
    struct blocking_step *step = owner;
    if (failure) {
        step->failed = true;
        *step->problem = *failure;
    }
    loop_stop(step->loop);
}

bool secret_read_now(const struct policy *policy, const struct secret_source *source,
                     struct buf *out, struct problem *problem)
{
    struct blocking_step step = {must_have(loop_new()), problem};
    struct secret_store *store = must_have(secret_store_new(step.loop, NULL));
    secret_store_prepare(store, policy, end_step, &step);
    ((struct generation *)must_have(store->prepared))->only = source;
    loop_run(step.loop);
    if (!step.failed)
        buf_add(out, secret_store_read(store, source));
    secret_store_close(store, end_step, &step);
    loop_run(step.loop);
    secret_store_free(store);
    loop_free(step.loop);
    return !step.failed && (!out->failed || problem_set(problem, "out of memory"));
}

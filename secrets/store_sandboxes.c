/* What is minted for each sandbox, and the workers' questions. */
#include "secrets/store_private.h"

#include "policy/policy.h"
#include "policy/spec/inject.h"

struct minted_for {
    struct table_entry entry;
    uint64_t serial;
    struct secret_store *store;
    struct secret_set secrets;

    /* For a sandbox with a supervisor: the policy that it began under. */
    const struct policy *policy;
    const struct ruleset *ruleset;
    secret_sandbox_ready *ready;

    struct link ending;
    struct wait_group revoked;
    secret_done *done;
    void *owner;
};

static struct slice serial_bytes(const uint64_t *serial)
{
    return (struct slice){(const char *)serial, sizeof *serial};
}

static struct minted_for *sandbox_find(const struct secret_store *store, uint64_t serial)
{
    struct table_entry *found = table_find(&store->sandboxes, serial_bytes(&serial));
    return found ? CONTAINER_OF(found, struct minted_for, entry) : NULL;
}

static struct minted_for *sandbox_obtain(struct secret_store *store, uint64_t serial)
{
    struct minted_for *sandbox = sandbox_find(store, serial);
    if (sandbox)
        return sandbox;
    for (size_t i = 0; i < LESSER(store->ended_count, COUNT_OF(store->ended)); i++)
        if (store->ended[i] == serial)
            return NULL;
    sandbox = serial && !store->closed ? calloc(1, sizeof *sandbox) : NULL;
    if (!sandbox)
        return NULL;
    *sandbox = (struct minted_for){.serial = serial, .store = store};
    if (table_add(&store->sandboxes, &sandbox->entry, serial_bytes(&sandbox->serial)))
        return sandbox;
    free(sandbox);
    return NULL;
}

static void sandbox_free(struct minted_for *sandbox)
{
    list_remove(&sandbox->ending);
    policy_release(sandbox->policy);
    free(sandbox);
}

static void on_minted(void *owner, const struct problem *failure)
{
    struct minted_for *sandbox = owner;
    AUTO_BUF struct buf hand_ins = {.sensitive = true};
    for (const struct secret_source *s = sandbox->policy->secrets->named; s; s = s->next) {
        if (failure || !secret_is_handed_to(s, sandbox->ruleset->name))
            continue;
        struct entry *entry =
            secret_table_find(&sandbox->store->table, secret_name_of(s, sandbox->serial));
        value_write_hand_in(entry->value, s->hand_in, &hand_ins);
        entry_record(entry, "handed_in", NULL);
    }
    static const struct problem no_memory = {"out of memory"};
    sandbox->ready(sandbox->owner, buf_slice(&hand_ins), hand_ins.failed ? &no_memory : failure);
}

bool secret_store_begin(struct secret_store *store, const struct secret_sandbox *terms,
                        secret_sandbox_ready *ready, void *owner)
{
    const struct policy *policy = store->current ? store->current->policy : NULL;
    const struct ruleset *ruleset =
        policy ? policy_ruleset(policy, slice_of(terms->ruleset)) : NULL;
    struct minted_for *sandbox = ruleset ? sandbox_obtain(store, terms->serial) : NULL;
    if (!sandbox)
        return false;
    INVARIANT(!sandbox->policy);
    sandbox->policy = policy_hold(policy);
    sandbox->ruleset = ruleset;
    sandbox->ready = ready;
    sandbox->owner = owner;
    sandbox->secrets.on_ready = on_minted;
    sandbox->secrets.owner = sandbox;
    for (const struct secret_source *s = policy->secrets->named; s; s = s->next) {
        bool handed = secret_is_handed_to(s, ruleset->name);
        if (!handed && !(secret_is_minted(s) && ruleset_uses_secret(ruleset, s)))
            continue;
        struct entry *entry = entry_obtain(&store->table, policy, s, terms->serial, terms->id);
        if (entry)
            entry->handed_in = handed;
        secret_set_add(&sandbox->secrets, entry, s->label);
    }
    secret_set_await(&sandbox->secrets, store->table.loop);
    return true;
}

static void on_revoked(void *owner)
{
    struct minted_for *sandbox = owner;
    secret_done *done = sandbox->done;
    void *done_owner = sandbox->owner;
    sandbox_free(sandbox);
    if (done)
        done(done_owner, NULL);
}

bool secret_store_end(struct secret_store *store, uint64_t serial, secret_done *done, void *owner)
{
    store->ended[store->ended_count++ % COUNT_OF(store->ended)] = serial;
    struct minted_for *sandbox = sandbox_find(store, serial);
    if (!sandbox)
        return false;
    table_remove(&store->sandboxes, &sandbox->entry);
    sandbox->done = done;
    sandbox->owner = owner;
    sandbox->revoked = (struct wait_group){0, on_revoked, sandbox};
    secret_set_release(&sandbox->secrets, &sandbox->revoked, NULL, NULL);
    if (sandbox->revoked.pending == 0) {
        sandbox_free(sandbox);
        return false;
    }
    list_append(&store->ending, &sandbox->ending);
    return true;
}

void sandboxes_end_all(struct secret_store *store)
{
    struct table_entry *entry = table_next(&store->sandboxes, NULL);
    while (entry) {
        uint64_t serial = CONTAINER_OF(entry, struct minted_for, entry)->serial;
        entry = table_next(&store->sandboxes, entry);
        secret_store_end(store, serial, NULL, NULL);
    }
}

void sandboxes_free(struct secret_store *store)
{
    for (struct link *link; (link = list_pop(&store->ending));)
        sandbox_free(CONTAINER_OF(link, struct minted_for, ending));
    table_free(&store->sandboxes);
}

static bool is_unused(void *store, const struct entry *entry)
{
    const struct policy *policy;
    return !entry->handed_in && !store_find_source(store, entry->name.key, &policy);
}

void sandboxes_drop_unused(struct secret_store *store)
{
    for (struct table_entry *e = NULL; (e = table_next(&store->sandboxes, e));)
        secret_set_release(&CONTAINER_OF(e, struct minted_for, entry)->secrets, NULL, is_unused,
                           store);
}

static bool remember(struct secret_table *table, struct channel *channel)
{
    for (size_t i = 0; i < table->channel_count; i++)
        if (table->channels[i] == channel)
            return true;
    struct channel **grown = reallocarray(table->channels, table->channel_count + 1, sizeof *grown);
    if (!grown)
        return false;
    grown[table->channel_count++] = channel;
    table->channels = grown;
    return true;
}

void secret_store_forget(struct secret_store *store, struct channel *channel)
{
    struct secret_table *table = &store->table;
    for (size_t i = 0; i < table->channel_count; i++)
        if (table->channels[i] == channel)
            table->channels[i] = table->channels[--table->channel_count];
}

/* A worker is not trusted: it may have only the secrets that some rule sends. */
static struct entry *entry_for_worker(struct secret_store *store, struct secret_name name,
                                      const char *sandbox_id)
{
    const struct policy *policy;
    const struct secret_source *source = store_find_source(store, name.key, &policy);
    if (!source || source->field_count == 0)
        return NULL;
    if (secret_is_minted(source)) {
        struct minted_for *sandbox = sandbox_obtain(store, name.sandbox);
        if (!sandbox)
            return NULL;
        secret_set_add(&sandbox->secrets,
                       entry_obtain(&store->table, policy, source, name.sandbox, sandbox_id),
                       source->label);
    }
    return secret_table_find(&store->table, name);
}

struct secret_request {
    struct secret_store *store;
    struct channel *from;
};

static void on_get(void *owner, struct message *message)
{
    const struct secret_request *request = owner;
    struct secret_store *store = request->store;
    struct channel *from = request->from;
    struct secret_name name;
    if (!secret_name_read(message, &name))
        return;
    struct entry *entry = NULL;
    if (!store->closed && remember(&store->table, from))
        entry = entry_for_worker(store, name, message_text(message, "id"));
    if (entry)
        entry_answer(entry, from);
    else
        channel_send(from, (struct message){.json = secret_message("secret_missing", &name)});
}

bool secret_store_receive(struct secret_store *store, struct channel *from, struct message *message)
{
    static const struct message_row rows[] = {
        {"secret_get",
         ANY_PHASE,
         on_get,
         {SECRET_NAME_MEMBERS, {"id", MEMBER_TEXT, .optional = true}}},
        {0},
    };
    struct problem problem;
    return message_dispatch(rows, 0, &(struct secret_request){store, from}, message, &problem) ==
           DISPATCH_HANDLED;
}

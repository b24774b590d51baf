#include "secrets/entry.h"

#include "audit/write/log.h"
#include "base/clock.h"
#include "policy/policy.h"
#include "secrets/lease_revoke.h"

static void start_fetch(struct entry *entry);
static void gather(struct entry *entry);

void entry_record(const struct entry *entry, const char *action, const char *error)
{
    struct audit_log *log = entry->table->log;
    if (!log)
        return;
    audit_begin(log, "secret", entry->sandbox_id);
    audit_string(log, "name", entry->source->label);
    audit_string(log, "backend", secret_kind_name(entry->source->kind));
    audit_string(log, "action", action);
    if (error)
        audit_string(log, "error", error);
    audit_end(log);
}

struct secret_value *entry_value(const struct entry *entry)
{
    return entry->value && entry->value->expires_ms > clock_ms() ? entry->value : NULL;
}

void entry_explain(const struct entry *entry, struct problem *problem)
{
    problem_set(problem, "%s", entry->error ? entry->error : "it has expired");
}

static void send_state(const struct entry *entry, struct channel *worker)
{
    const struct secret_value *value = entry_value(entry);
    AUTO_BUF struct buf fields = {.sensitive = true};
    if (value && entry->references)
        value_write_fields(value, entry->source, &fields);
    bool good = fields.len && !fields.failed;
    const char *type = good ? "secret_value" : entry->references ? "secret_missing" : "secret_drop";
    struct message message = {.json = secret_message(type, &entry->name)};
    if (good) {
        json_object_set_new(message.json, "expires", json_integer(value->expires_ms));
        message.bytes = buf_slice(&fields);
    }
    channel_send(worker, message);
}

/* Only what rules send has fields, so no login is sent to a worker. */
static void tell_workers(struct entry *entry)
{
    entry->worker_waits = false;
    for (size_t i = 0; entry->source->field_count && i < entry->table->channel_count; i++)
        send_state(entry, entry->table->channels[i]);
}

static void entry_free(struct entry *entry)
{
    lease_revokes_discard(entry);
    entry_wait_cancel(&entry->input_wait);
    timer_stop(&entry->timer);
    task_cancel(&entry->closing);
    list_remove(&entry->link);
    job_free(entry->job);
    value_release(entry->value);
    policy_release(entry->policy);
    free(entry->sandbox_id);
    free(entry->error);
    free(entry);
}

void secret_table_discard(struct secret_table *table)
{
    LIST_EACH (link, &table->all)
        entry_wait_cancel(&CONTAINER_OF(link, struct entry, link)->input_wait);
    for (struct link *link; (link = list_pop(&table->all));)
        entry_free(CONTAINER_OF(link, struct entry, link));
    table_free(&table->by_name);
}

static void finish_closing(void *owner)
{
    struct entry *entry = owner;
    struct secret_table *table = entry->table;
    struct wait_group *wait_group = entry->wait_group;
    for (size_t i = 0; i < SECRET_MAX_INPUTS; i++)
        if (entry->inputs[i])
            entry_release(entry->inputs[i], NULL);
    entry_free(entry);
    if (wait_group && --wait_group->pending == 0)
        wait_group->callback(wait_group->owner);
    if (list_empty(&table->all) && table->on_empty)
        table->on_empty(table->owner);
}

void entry_check_closed(struct entry *entry)
{
    if (entry->references == 0 && !entry->job && list_empty(&entry->revocations))
        task_schedule(entry->table->loop, &entry->closing, finish_closing, entry);
}

static void revoke_all(struct entry *entry)
{
    lease_revoke_plan(entry, entry->value, 0);
    lease_revokes_start_now(entry);
    entry_check_closed(entry);
}

void entry_release(struct entry *entry, struct wait_group *wait_group)
{
    if (--entry->references > 0)
        return;
    table_remove(&entry->table->by_name, &entry->by_name);
    timer_stop(&entry->timer);
    entry_wait_cancel(&entry->input_wait);
    tell_workers(entry);
    entry->wait_group = wait_group;
    if (wait_group)
        wait_group->pending++;
    /* A lease that is on its way must arrive before it can be revoked. A stored secret's read
     * brings one only by mistake, and must not hold up an exit. */
    enum secret_kind kind = entry->source->kind;
    if (entry->job && backend_of(kind)->revoke && kind != SECRET_VAULT)
        return;
    job_free(entry->job);
    entry->job = NULL;
    revoke_all(entry);
}

static void on_timer(void *owner)
{
    struct entry *entry = owner;
    if (entry->phase == ENTRY_PAUSED)
        gather(entry);
    else
        start_fetch(entry);
}

static bool is_vault_login(enum secret_kind kind)
{
    return kind == SECRET_VAULT_TOKEN || kind == SECRET_VAULT_APPROLE ||
           kind == SECRET_VAULT_KUBERNETES;
}

struct entry *secret_table_find(const struct secret_table *table, struct secret_name name)
{
    struct table_entry *found = table_find(&table->by_name, secret_name_bytes(&name));
    return found ? CONTAINER_OF(found, struct entry, by_name) : NULL;
}

struct entry *entry_obtain(struct secret_table *table, const struct policy *policy,
                           const struct secret_source *source, uint64_t sandbox, const char *id)
{
    struct secret_name name = secret_name_of(source, sandbox);
    struct entry *entry = secret_table_find(table, name);
    if (entry) {
        entry->references++;
        return entry;
    }
    entry = table->by_name.count < SECRET_TABLE_MAX_ENTRIES ? calloc(1, sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    *entry = (struct entry){.name = name, .table = table, .references = 1, .source = source};
    entry->policy = policy_hold(policy);
    entry->sandbox_id = strdup(name.sandbox ? id : "");
    /* A Vault token that lapses takes its leases with it. */
    entry->kept_fresh = source->name || is_vault_login(source->kind);
    timer_init(&entry->timer, table->loop, on_timer, entry);
    if (!entry->sandbox_id ||
        !table_add(&table->by_name, &entry->by_name, secret_name_bytes(&entry->name))) {
        entry_free(entry);
        return NULL;
    }
    list_append(&table->all, &entry->link);
    for (size_t i = 0; i < source->input_count; i++) {
        entry->inputs[i] = entry_obtain(table, policy, source->inputs[i], 0, "");
        if (!entry->inputs[i]) {
            entry_release(entry, NULL);
            return NULL;
        }
    }
    return entry;
}

static void end_fetch(struct entry *entry, int64_t next_ms)
{
    entry->phase = ENTRY_IDLE;
    entry->forced = entry->login_retried = false;
    entry->quick_retries = 0;
    if (entry->references == 0) {
        revoke_all(entry);
        return;
    }
    if (entry->kept_fresh && entry->value && next_ms != SECRET_NEVER)
        timer_start(&entry->timer, GREATER(next_ms - clock_ms(), 1));
    if (entry->worker_waits)
        tell_workers(entry);
    for (struct link *link; (link = list_pop(&entry->waits));) {
        struct entry_wait *wait = CONTAINER_OF(link, struct entry_wait, link);
        task_schedule(entry->table->loop, &wait->task, wait->callback, wait->owner);
    }
}

/* Doubles each time, less up to a quarter so that replicas drift apart. */
static int64_t back_off_ms(const struct entry *entry)
{
    int64_t ms = LESSER((int64_t)RETRY_FIRST_MS << LESSER(entry->failures, 16U), RETRY_LONGEST_MS);
    uint8_t jitter;
    random_fill(&jitter, sizeof jitter);
    if (entry->interval_ms)
        ms = LESSER(ms, GREATER(entry->interval_ms, RETRY_FIRST_MS));
    return ms - ms * jitter / 1024;
}

static void fetch_failed(struct entry *entry, enum job_outcome outcome, const char *cause)
{
    if (entry->source->name && (!entry->error || strcmp(entry->error, cause) != 0)) {
        entry_record(entry, "failed", cause);
        if (!entry->forced) /* Whoever forced it reports it. */
            say("secret '%s': %s", entry->source->name, cause);
    }
    free(entry->error);
    entry->error = strdup(cause);
    entry->outcome = outcome;
    entry->retry_ms = GREATER(clock_ms() + back_off_ms(entry), entry->not_before_ms);
    entry->failures++;
    end_fetch(entry, entry->retry_ms);
}

static const char *name_action(const struct entry *entry, bool changed)
{
    if (secret_is_minted(entry->source))
        return changed ? "minted" : "renewed";
    if (changed)
        return entry->value ? "rotated" : "fetched";
    return entry->failures ? "recovered" : NULL;
}

static void fetch_succeeded(struct entry *entry, const struct job *job)
{
    struct secret_value *old = entry->value, *value = job->value;
    bool changed = !old || !value_same(old, value);
    const char *action = name_action(entry, changed);
    if (action && !job->unchanged && (entry->source->name || value->revocable))
        entry_record(entry, action, NULL);
    /* A worker asks again when its copy expires, so it need not be told of a later expiry. */
    entry->worker_waits |= old && (changed || value->expires_ms < old->expires_ms);
    if (changed) {
        bool still_needed = entry->handed_in || !secret_is_minted(entry->source);
        lease_revoke_plan(entry, old, still_needed ? SECRET_NEVER : REVOKE_REPLACED_MS);
    }
    entry->value = value_hold(value);
    value_release(old);

    free(entry->error);
    entry->error = NULL;
    entry->outcome = JOB_DONE;
    entry->failures = 0;
    entry->retry_ms = 0;
    entry->expiry_noted = false;
    entry->interval_ms = value->refresh_ms == SECRET_NEVER ? 0 : value->refresh_ms - clock_ms();
    end_fetch(entry, value->refresh_ms);
}

/* Only the start of an outage is worth the wait. A call that timed out has taken long already. */
static bool pause_for_quick_retry(struct entry *entry, const struct job *job)
{
    bool awaited = entry->worker_waits || !list_empty(&entry->waits);
    int64_t pause_ms =
        GREATER((int64_t)QUICK_RETRY_FIRST_MS << entry->quick_retries, job->retry_after_ms);
    if (job->outcome != JOB_UNAVAILABLE || !awaited || !entry->references ||
        (entry->failures && !entry->forced) || entry->quick_retries == QUICK_RETRIES ||
        pause_ms > QUICK_RETRY_LONGEST_MS || clock_ms() - job->started_ms >= job->timeout_ms)
        return false;
    entry->quick_retries++;
    entry->phase = ENTRY_PAUSED;
    timer_start(&entry->timer, pause_ms);
    return true;
}

static void on_job_end(void *owner)
{
    struct entry *entry = owner;
    struct job *job = entry->job;
    entry->job = NULL;
    if (job->outcome == JOB_DONE && !value_validate(job->value, entry->source, &job->problem))
        job->outcome = JOB_FAILED;
    if (job->outcome != JOB_DONE && !(entry->value && value_same(entry->value, job->value)))
        lease_revoke_plan(entry, job->value, 0);

    if (job->outcome == JOB_DONE) {
        fetch_succeeded(entry, job);
    } else if (job->outcome == JOB_LOGIN_REFUSED && !entry->login_retried && entry->references) {
        entry->login_retried = true;
        entry->phase = ENTRY_IDLE;
        start_fetch(entry);
    } else if (!pause_for_quick_retry(entry, job)) {
        entry->not_before_ms = job->retry_after_ms ? clock_ms() + job->retry_after_ms : 0;
        fetch_failed(entry, job->outcome, job->problem.text);
    }
    job_free(job);
}

struct job *entry_job_new(struct entry *entry, struct secret_value *previous, loop_callback *on_end,
                          void *owner)
{
    struct job *job = calloc(1, sizeof *job);
    struct secret_value *value = value_new();
    if (!job || !value) {
        free(job);
        value_release(value);
        return NULL;
    }
    const struct secret_source *source = entry->source;
    *job = (struct job){.loop = entry->table->loop,
                        .network = entry->table->network,
                        .source = source,
                        .sandbox_id = entry->sandbox_id,
                        .previous = value_hold(previous),
                        .started_ms = clock_ms(),
                        .timeout_ms = source->timeout_ms ? source->timeout_ms : JOB_TIMEOUT_MS,
                        .value = value,
                        .arena.sensitive = true,
                        .on_end = on_end,
                        .owner = owner};
    for (size_t i = 0; i < source->input_count; i++)
        job->inputs[i] = value_hold(entry->inputs[i]->value);
    return job;
}

static void on_input(void *owner);

static void gather(struct entry *entry)
{
    if (entry->next_input < entry->source->input_count) {
        entry_demand(entry->inputs[entry->next_input], entry->forced || entry->login_retried,
                     &entry->input_wait, on_input, entry);
        return;
    }
    entry->phase = ENTRY_FETCHING;
    entry->job = entry_job_new(entry, entry_value(entry), on_job_end, entry);
    if (entry->job)
        backend_of(entry->source->kind)->fetch(entry->job);
    else
        fetch_failed(entry, JOB_UNAVAILABLE, "out of memory");
}

static void on_input(void *owner)
{
    struct entry *entry = owner;
    const struct entry *input = entry->inputs[entry->next_input++];
    if (entry_value(input) && !(entry->forced && input->outcome == JOB_FAILED)) {
        gather(entry);
        return;
    }
    struct problem cause;
    entry_explain(input, &cause);
    problem_prefix(&cause, "%s", input->source->label);
    fetch_failed(entry, input->outcome == JOB_FAILED ? JOB_FAILED : JOB_UNAVAILABLE, cause.text);
}

static void start_fetch(struct entry *entry)
{
    if (entry->phase != ENTRY_IDLE)
        return;
    timer_stop(&entry->timer);
    entry->phase = ENTRY_GATHERING;
    entry->next_input = 0;
    gather(entry);
}

static bool fetch_is_due(const struct entry *entry)
{
    const struct secret_value *value = entry_value(entry);
    int64_t now_ms = clock_ms();
    if (now_ms < entry->retry_ms)
        return false;
    return !value || (!entry->kept_fresh && now_ms >= value->refresh_ms);
}

void entry_demand(struct entry *entry, bool forced, struct entry_wait *wait,
                  loop_callback *callback, void *owner)
{
    wait->callback = callback;
    wait->owner = owner;
    if (forced ? clock_ms() < entry->not_before_ms : !fetch_is_due(entry)) {
        task_schedule(entry->table->loop, &wait->task, callback, owner);
        return;
    }
    entry->forced |= forced;
    list_append(&entry->waits, &wait->link);
    start_fetch(entry);
}

void entry_wait_cancel(struct entry_wait *wait)
{
    list_remove(&wait->link);
    task_cancel(&wait->task);
}

void entry_answer(struct entry *entry, struct channel *worker)
{
    if (entry->value && !entry_value(entry) && !entry->expiry_noted) {
        entry->expiry_noted = true;
        entry_record(entry, "expired", entry->error);
    }
    if (!fetch_is_due(entry)) {
        send_state(entry, worker);
        return;
    }
    entry->worker_waits = true;
    start_fetch(entry);
}

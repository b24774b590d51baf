#include "secrets/lease_revoke.h"

#include "base/clock.h"

struct lease_revoke {
    struct link link;
    struct entry *entry;
    struct secret_value *value;
    struct timer timer;
    struct job *job; /* NULL while the timer runs. */
    unsigned tries;
};

static void lease_revoke_free(struct lease_revoke *r)
{
    list_remove(&r->link);
    timer_stop(&r->timer);
    job_free(r->job);
    value_release(r->value);
    free(r);
}

static void lease_revoke_end(struct lease_revoke *r)
{
    struct entry *entry = r->entry;
    lease_revoke_free(r);
    entry_check_closed(entry);
}

static void report_failure(const struct entry *entry, const char *cause)
{
    entry_record(entry, "revoke_failed", cause);
    say("secret '%s' was not revoked, and is good until it expires: %s", entry->source->label,
        cause);
}

static void on_job_end(void *owner)
{
    struct lease_revoke *r = owner;
    int64_t pause_ms = GREATER(REVOKE_PAUSE_MS, r->job->retry_after_ms);
    if (r->job->outcome == JOB_UNAVAILABLE && r->tries < REVOKE_TRIES &&
        pause_ms <= QUICK_RETRY_LONGEST_MS) {
        job_free(r->job);
        r->job = NULL;
        timer_start(&r->timer, pause_ms);
        return;
    }
    if (r->job->outcome == JOB_DONE)
        entry_record(r->entry, "revoked", NULL);
    else
        report_failure(r->entry, r->job->problem.text);
    lease_revoke_end(r);
}

static void on_timer(void *owner)
{
    struct lease_revoke *r = owner;
    if (r->value->revoke_by_ms <= clock_ms()) {
        lease_revoke_end(r);
        return;
    }
    r->job = entry_job_new(r->entry, r->value, on_job_end, r);
    if (!r->job) {
        report_failure(r->entry, "out of memory");
        lease_revoke_end(r);
        return;
    }
    r->tries++;
    r->job->timeout_ms = REVOKE_TIMEOUT_MS;
    backend_of(r->entry->source->kind)->revoke(r->job);
}

void lease_revoke_plan(struct entry *entry, struct secret_value *value, int64_t after_ms)
{
    int64_t now_ms = clock_ms();
    if (!value || !value->revocable || value->revoke_by_ms <= now_ms)
        return;
    struct lease_revoke *r = calloc(1, sizeof *r);
    if (!r) {
        report_failure(entry, "out of memory");
        return;
    }
    *r = (struct lease_revoke){.entry = entry, .value = value_hold(value)};
    list_append(&entry->revocations, &r->link);
    timer_init(&r->timer, entry->table->loop, on_timer, r);
    if (after_ms != SECRET_NEVER || value->revoke_by_ms != SECRET_NEVER)
        timer_start(&r->timer, LESSER(after_ms, value->revoke_by_ms - now_ms + 1));
}

void lease_revokes_start_now(struct entry *entry)
{
    LIST_EACH (link, &entry->revocations) {
        struct lease_revoke *r = CONTAINER_OF(link, struct lease_revoke, link);
        if (r->tries == 0)
            timer_start(&r->timer, 0);
    }
}

void lease_revokes_discard(struct entry *entry)
{
    for (struct link *link; (link = list_pop(&entry->revocations));)
        lease_revoke_free(CONTAINER_OF(link, struct lease_revoke, link));
}

#include "proxy/worker/roster.h"

#include "base/clock.h"
#include "proxy/identity.h"
#include "proxy/pipeline/pipeline.h"
#include "proxy/worker/door.h"
#include "upstream/upstream.h"

struct roster {
    struct crew *crew;
    struct channel *keeper;
    struct audit_log *log;
    struct table attached; /* By serial. */
    struct link endings;   /* Not yet passed to the threads. */
    struct task dismiss;
    struct timer sweep;
};

struct attached {
    struct table_entry entry;
    struct tenant *tenant;
};

struct ending {
    struct link link;
    struct roster *roster;
    struct tenant *tenant;
    const char *cause;
};

/* Tenants that end together cost each thread one pass over its connections. */
struct batch {
    struct roster *roster;
    struct link endings;
};

static struct slice serial_key(const uint64_t *serial)
{
    return (struct slice){(const char *)serial, sizeof *serial};
}

static struct attached *find_attached(struct roster *roster, uint64_t serial)
{
    struct table_entry *entry = table_find(&roster->attached, serial_key(&serial));
    return entry ? CONTAINER_OF(entry, struct attached, entry) : NULL;
}

static void drop_attached(struct roster *roster, struct attached *attached)
{
    table_remove(&roster->attached, &attached->entry);
    tenant_release(attached->tenant);
    free(attached);
}

static void tell_keeper(struct roster *roster, uint64_t serial, const char *cause)
{
    channel_send(roster->keeper, (struct message){json_pack("{ss sI ss}", "type", "ended", "serial",
                                                            (json_int_t)serial, "cause", cause)});
}

static void report_batch(void *owner)
{
    struct batch *batch = owner;
    struct roster *roster = batch->roster;
    for (struct link *link; (link = list_pop(&batch->endings));) {
        struct ending *ending = CONTAINER_OF(link, struct ending, link);
        struct attached *attached = find_attached(roster, ending->tenant->serial);
        if (attached) {
            /* Its launcher writes the record of its end. */
            drop_attached(roster, attached);
        } else {
            audit_begin(roster->log, "lifecycle", ending->tenant->id);
            audit_string(roster->log, "event", "end");
            audit_string(roster->log, "reason", ending->cause);
            audit_end(roster->log);
        }
        tell_keeper(roster, ending->tenant->serial, ending->cause);
        tenant_release(ending->tenant);
        free(ending);
    }
    free(batch);
}

static void flush_events(struct crew_member *member, UNUSED void *owner)
{
    audit_log_flush(member->worker.audit);
}

/* Connections close in tasks of their own, so their last events exist only in a later round. */
static void flush_batch(void *owner)
{
    struct batch *batch = owner;
    crew_each(batch->roster->crew, flush_events, report_batch, batch);
}

static void let_go(struct crew_member *member, void *owner)
{
    struct batch *batch = owner;
    doors_close_ended(member);
    pipeline_rejudge(member->worker.pipeline);
    LIST_EACH (link, &batch->endings)
        upstream_forget(member->worker.upstream,
                        CONTAINER_OF(link, struct ending, link)->tenant->serial);
}

static void dismiss_ended(void *owner)
{
    struct roster *roster = owner;
    struct batch *batch = must_calloc(1, sizeof *batch);
    batch->roster = roster;
    for (struct link *link; (link = list_pop(&roster->endings));)
        list_append(&batch->endings, link);
    crew_each(roster->crew, let_go, flush_batch, batch);
}

static void queue_ending(void *owner)
{
    struct ending *ending = owner;
    struct roster *roster = ending->roster;
    list_append(&roster->endings, &ending->link);
    task_schedule(roster->crew->control, &roster->dismiss, dismiss_ended, roster);
}

/* On any thread. */
static void on_tenant_end(void *owner, struct tenant *tenant, const char *cause)
{
    struct roster *roster = owner;
    struct ending *ending = must_calloc(1, sizeof *ending);
    *ending = (struct ending){.roster = roster, .tenant = tenant_hold(tenant), .cause = cause};
    worker_post(roster->crew->control, queue_ending, ending);
}

static void sweep(void *owner)
{
    struct roster *roster = owner;
    tenants_expire(roster->crew->tenants, clock_ms(), clock_wall_ms());
    timer_start(&roster->sweep, ROSTER_SWEEP_MS);
}

struct roster *roster_new(struct crew *crew, struct channel *keeper, struct audit_log *log)
{
    struct roster *roster = must_calloc(1, sizeof *roster);
    *roster = (struct roster){crew, keeper, log};
    crew->tenants = tenants_new(on_tenant_end, roster);
    timer_init(&roster->sweep, crew->control, sweep, roster);
    timer_start(&roster->sweep, ROSTER_SWEEP_MS);
    return roster;
}

void roster_free(struct roster *roster)
{
    timer_stop(&roster->sweep);
    for (struct table_entry *entry = table_next(&roster->attached, NULL), *next; entry;
         entry = next) {
        next = table_next(&roster->attached, entry);
        drop_attached(roster, CONTAINER_OF(entry, struct attached, entry));
    }
    table_free(&roster->attached);
    tenants_free(roster->crew->tenants);
    free(roster);
}

static const char *unknown_to(void *settings, const struct tenant *tenant)
{
    return identity_still_valid(settings, tenant) ? NULL : "policy_removed";
}

void roster_attach(struct roster *roster, const struct worker_settings *settings,
                   const struct message *attach)
{
    struct tenant_terms terms = {
        .kind = TENANT_ATTACHED,
        .id = slice_of(message_text(attach, "id")),
        .ruleset = message_text(attach, "policy"),
        .serial = (uint64_t)message_number(attach, "serial"),
        .bandwidth = (uint64_t)message_number(attach, "bandwidth"),
    };
    struct tenant *tenant = tenants_obtain(roster->crew->tenants, &terms);
    if (!tenant) {
        tell_keeper(roster, terms.serial, fault_name(FAULT_NO_RESOURCES));
        return;
    }
    struct attached *attached = must_calloc(1, sizeof *attached);
    attached->tenant = tenant;
    if (!table_add(&roster->attached, &attached->entry, serial_key(&tenant->serial)))
        worker_fail("out of memory");
    /* The keeper checked it against a policy that a reload may just have replaced. */
    const char *cause = unknown_to((void *)settings, tenant);
    if (cause)
        tenants_end(roster->crew->tenants, tenant, cause);
}

struct tenant *roster_attached(struct roster *roster, uint64_t serial)
{
    struct attached *attached = find_attached(roster, serial);
    return attached && !attached->tenant->ended ? attached->tenant : NULL;
}

void roster_review(struct roster *roster, const struct worker_settings *settings)
{
    tenants_end_if(roster->crew->tenants, unknown_to, (void *)settings);
}

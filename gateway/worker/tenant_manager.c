#include "gateway/worker/tenant_manager.h"

#include "base/clock.h"
#include "gateway/worker/listener.h"
#include "gateway/worker/settings.h"
#include "proxy/conn/pipeline.h"
#include "tenant/identity.h"
#include "tenant/overlay.h"
#include "tenant/saved_state.h"
#include "upstream/upstream.h"

struct tenant_manager {
    struct threads *threads;
    struct channel *keeper;
    struct audit_log *log;
    struct table attached; /* By serial. */
    struct link endings;   /* Not yet passed to the threads. */
    struct task finish;
    struct timer sweep;
};

struct attached {
    struct table_entry entry;
    struct tenant *tenant;
};

struct ending {
    struct link link;
    struct tenant_manager *manager;
    struct tenant *tenant;
    const char *cause;
};

/* Tenants that end together cost each thread one pass over its connections. */
struct batch {
    struct tenant_manager *manager;
    struct link endings;
};

static struct slice serial_key(const uint64_t *serial)
{
    return (struct slice){(const char *)serial, sizeof *serial};
}

static struct attached *find_attached(struct tenant_manager *manager, uint64_t serial)
{
    struct table_entry *entry = table_find(&manager->attached, serial_key(&serial));
    return entry ? CONTAINER_OF(entry, struct attached, entry) : NULL;
}

static void drop_attached(struct tenant_manager *manager, struct attached *attached)
{
    table_remove(&manager->attached, &attached->entry);
    tenant_release(attached->tenant);
    free(attached);
}

static void tell_keeper(struct tenant_manager *manager, uint64_t serial, const char *cause)
{
    channel_send(manager->keeper,
                 (struct message){json_pack("{ss sI ss}", "type", "ended", "serial",
                                            (json_int_t)serial, "cause", cause)});
}

static void report_batch(void *owner)
{
    struct batch *batch = owner;
    struct tenant_manager *manager = batch->manager;
    for (struct link *link; (link = list_pop(&batch->endings));) {
        struct ending *ending = CONTAINER_OF(link, struct ending, link);
        struct attached *attached = find_attached(manager, ending->tenant->serial);
        if (attached) {
            /* Its supervisor, or else the keeper, records its end. */
            drop_attached(manager, attached);
        } else {
            audit_begin(manager->log, "lifecycle", ending->tenant->id);
            audit_string(manager->log, "event", "end");
            audit_string(manager->log, "reason", ending->cause);
            audit_end(manager->log);
        }
        tell_keeper(manager, ending->tenant->serial, ending->cause);
        tenant_release(ending->tenant);
        free(ending);
    }
    free(batch);
}

static void flush_events(struct traffic_thread *thread, UNUSED void *owner)
{
    audit_log_flush(thread->worker.audit);
}

/* Connections close in tasks of their own, so their last events exist only in a later round. */
static void flush_batch(void *owner)
{
    struct batch *batch = owner;
    threads_each(batch->manager->threads, flush_events, report_batch, batch);
}

static void close_ended(struct traffic_thread *thread, void *owner)
{
    struct batch *batch = owner;
    worker_listeners_close_ended(thread);
    pipeline_rejudge(thread->worker.pipeline);
    LIST_EACH (link, &batch->endings)
        upstream_forget(thread->worker.upstream,
                        CONTAINER_OF(link, struct ending, link)->tenant->serial);
}

static void finish_endings(void *owner)
{
    struct tenant_manager *manager = owner;
    struct batch *batch = must_calloc(1, sizeof *batch);
    batch->manager = manager;
    list_move_all(&batch->endings, &manager->endings);
    threads_each(manager->threads, close_ended, flush_batch, batch);
}

static void queue_ending(void *owner)
{
    struct ending *ending = owner;
    struct tenant_manager *manager = ending->manager;
    list_append(&manager->endings, &ending->link);
    task_schedule(manager->threads->control, &manager->finish, finish_endings, manager);
}

/* On any thread. */
static void on_tenant_end(void *owner, struct tenant *tenant, const char *cause)
{
    struct tenant_manager *manager = owner;
    struct ending *ending = must_calloc(1, sizeof *ending);
    *ending = (struct ending){.manager = manager, .tenant = tenant_hold(tenant), .cause = cause};
    worker_post(manager->threads->control, queue_ending, ending);
}

static void sweep(void *owner)
{
    struct tenant_manager *manager = owner;
    tenants_expire(manager->threads->tenants, clock_ms(), clock_wall_ms());
    timer_start(&manager->sweep, TENANT_SWEEP_MS);
}

struct tenant_manager *tenant_manager_new(struct threads *threads, struct channel *keeper,
                                          struct audit_log *log)
{
    struct tenant_manager *manager = must_calloc(1, sizeof *manager);
    *manager = (struct tenant_manager){threads, keeper, log};
    threads->tenants = tenants_new(on_tenant_end, manager);
    timer_init(&manager->sweep, threads->control, sweep, manager);
    timer_start(&manager->sweep, TENANT_SWEEP_MS);
    return manager;
}

void tenant_manager_free(struct tenant_manager *manager)
{
    timer_stop(&manager->sweep);
    for (struct table_entry *entry = table_next(&manager->attached, NULL), *next; entry;
         entry = next) {
        next = table_next(&manager->attached, entry);
        drop_attached(manager, CONTAINER_OF(entry, struct attached, entry));
    }
    table_free(&manager->attached);
    tenants_free(manager->threads->tenants);
    free(manager);
}

static const char *unknown_to(void *settings, const struct tenant *tenant)
{
    return identity_still_valid(&((const struct worker_settings *)settings)->identity, tenant)
               ? NULL
               : "policy_removed";
}

void tenant_manager_attach(struct tenant_manager *manager, const struct worker_settings *settings,
                           const struct message *attach)
{
    struct tenant_terms terms = {
        .kind = TENANT_ATTACHED,
        .id = slice_of(message_text(attach, "id")),
        .ruleset = message_text(attach, "policy"),
        .serial = (uint64_t)message_number(attach, "serial"),
        .bandwidth = (uint64_t)message_number(attach, "bandwidth"),
        .asks_unlisted = message_flag(attach, "asks"),
        .in_fleet = message_flag(attach, "in_fleet"),
    };
    struct tenant *tenant = tenants_obtain(manager->threads->tenants, &terms);
    if (!tenant) {
        tell_keeper(manager, terms.serial, fault_name(FAULT_NO_RESOURCES));
        return;
    }
    struct attached *attached = must_calloc(1, sizeof *attached);
    attached->tenant = tenant;
    if (!table_add(&manager->attached, &attached->entry, serial_key(&tenant->serial)))
        worker_fail("out of memory");
    /* The keeper checked it against a policy that a reload may just have replaced. */
    const char *cause = unknown_to((void *)settings, tenant);
    if (message_flag(attach, "resumable") &&
        !(attach->fd_count && tenant_keep_state(tenant, attach->fds[0])))
        cause = fault_name(FAULT_NO_RESOURCES);
    if (cause)
        tenants_end(manager->threads->tenants, tenant, cause);
}

struct tenant *tenant_manager_attached(struct tenant_manager *manager, uint64_t serial)
{
    struct attached *attached = find_attached(manager, serial);
    return attached && !attached->tenant->ended ? attached->tenant : NULL;
}

struct overlay_change {
    struct tenant_manager *manager;
    uint64_t serial;
    const struct overlay *replaced;
};

static void rejudge(struct traffic_thread *thread, UNUSED void *owner)
{
    pipeline_rejudge(thread->worker.pipeline);
}

static void finish_overlay_change(void *owner)
{
    AUTO_FREE struct overlay_change *change = owner;
    overlay_release(change->replaced);
    channel_send(change->manager->keeper,
                 (struct message){json_pack("{ss sI}", "type", "overlay_applied", "serial",
                                            (json_int_t)change->serial)});
}

struct tenant_search {
    uint64_t serial;
    struct tenant *found; /* Held. */
};

static void hold_if_wanted(void *owner, struct tenant *tenant)
{
    struct tenant_search *search = owner;
    if (tenant->serial == search->serial)
        search->found = tenant_hold(tenant);
}

/* A reference, or NULL. Only attached tenants have an index by serial; the others are rarely
 * sought. */
static struct tenant *hold_by_serial(struct tenant_manager *manager, uint64_t serial)
{
    if (serial < TENANT_FIRST_OWN_SERIAL)
        return tenant_hold(tenant_manager_attached(manager, serial));
    struct tenant_search search = {serial};
    tenants_each(manager->threads->tenants, hold_if_wanted, &search);
    return search.found;
}

void tenant_manager_set_overlay(struct tenant_manager *manager, uint64_t serial, json_t *list)
{
    struct tenant *tenant = hold_by_serial(manager, serial);
    if (!tenant)
        return;
    /* The keeper has compiled it already, so only memory can be lacking. */
    struct problem problem;
    const struct overlay *overlay = overlay_compile(list, OVERLAY_RECORDED, &problem);
    if (overlay) {
        struct overlay_change *change = must_calloc(1, sizeof *change);
        *change =
            (struct overlay_change){manager, serial, atomic_exchange(&tenant->overlay, overlay)};
        threads_each(manager->threads, rejudge, finish_overlay_change, change);
    } else {
        tenants_end(manager->threads->tenants, tenant, fault_name(FAULT_NO_RESOURCES));
    }
    tenant_release(tenant);
}

void tenant_manager_revalidate(struct tenant_manager *manager,
                               const struct worker_settings *settings)
{
    tenants_end_if(manager->threads->tenants, unknown_to, (void *)settings);
}

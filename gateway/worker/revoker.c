#include "gateway/worker/revoker.h"

#include "base/clock.h"
#include "gateway/worker/settings.h"
#include "tenant/revoked_tokens.h"
#include "tenant/store/revocation_feed.h"
#include "tenant/tenant.h"

enum { FORGET_EVERY_MS = 60 * 60 * 1000 };

/* A feed from the store, and the upstream whose resolver it uses. */
struct subscription {
    struct loop *loop;
    struct upstream *upstream;
    struct revocation_feed *feed;
};

struct revoker {
    struct threads *threads;
    struct subscription current;
    struct task enforce;
    struct timer forget;
};

static const char *if_revoked(void *set, const struct tenant *tenant)
{
    bool covered = tenant->kind == TENANT_TOKEN &&
                   revoked_tokens_cover(set, slice_of(tenant->id), tenant->first_issued_wall_ms);
    return covered ? "revoked" : NULL;
}

static void enforce(void *owner)
{
    struct revoker *revoker = owner;
    tenants_end_if(revoker->threads->tenants, if_revoked, revoker->threads->revocations);
}

void revoker_add_lines(struct revoker *revoker, struct slice lines)
{
    if (revoked_tokens_add_lines(revoker->threads->revocations, lines))
        enforce(revoker);
}

/* A feed replays all that the store holds, so the tenants are gone through once a turn. */
static void on_revocation(void *owner, struct slice id, int64_t revoked_wall_ms)
{
    struct revoker *revoker = owner;
    if (revoked_tokens_add(revoker->threads->revocations, id, revoked_wall_ms))
        task_schedule(revoker->threads->control, &revoker->enforce, enforce, revoker);
}

static void on_feed_change(void *owner)
{
    struct revoker *revoker = owner;
    if (revoker->current.feed && revocation_feed_is_current(revoker->current.feed))
        revoked_tokens_set_unread(revoker->threads->revocations, false);
}

static struct store_access access_for(struct subscription *subscription,
                                      const struct worker_settings *settings)
{
    struct problem problem;
    if (!subscription->upstream)
        subscription->upstream = must_have(upstream_new(subscription->loop));
    if (!upstream_configure(subscription->upstream, settings->policy, &settings->upstream,
                            &problem))
        worker_fail(problem.text);
    return worker_settings_store(settings, subscription->upstream);
}

static void unsubscribe(struct subscription *subscription)
{
    struct revocation_feed *feed = subscription->feed;
    subscription->feed = NULL;
    revocation_feed_free(feed);
    if (subscription->upstream)
        upstream_free(subscription->upstream);
    subscription->upstream = NULL;
}

/* On a loop of its own, so that the keeper's orders to listen are not obeyed meanwhile. */
static bool read_once(struct revoker *revoker, const struct worker_settings *settings)
{
    struct subscription once = {loop_new()};
    if (!once.loop)
        return false;
    struct store_access access = access_for(&once, settings);
    once.feed = must_have(revocation_feed_new(&access, on_revocation, revoker));
    int64_t deadline_ms = clock_ms() + REVOKER_FIRST_READ_MS;
    while (!revocation_feed_is_current(once.feed) && clock_ms() < deadline_ms)
        loop_run_once(once.loop, deadline_ms - clock_ms());
    bool read = revocation_feed_is_current(once.feed);
    unsubscribe(&once);
    loop_free(once.loop);
    return read;
}

void revoker_configure(struct revoker *revoker, const struct worker_settings *settings)
{
    struct subscription *current = &revoker->current;
    revoker_add_lines(revoker, config_blob_find(settings->config_blob, CONFIG_REVOKED, 0));
    if (!settings->identity.store || !settings->identity.token_key_count) {
        unsubscribe(current);
        revoked_tokens_set_unread(revoker->threads->revocations, false);
        return;
    }
    struct store_access access = access_for(current, settings);
    if (current->feed && revocation_feed_keep(current->feed, &access))
        return;
    unsubscribe(current);
    revoked_tokens_set_unread(revoker->threads->revocations, !read_once(revoker, settings));
    access = access_for(current, settings);
    current->feed = must_have(revocation_feed_new(&access, on_revocation, revoker));
    revocation_feed_watch(current->feed, on_feed_change);
}

static void forget_old(void *owner)
{
    struct revoker *revoker = owner;
    revoked_tokens_forget_old(revoker->threads->revocations, clock_ms(), clock_wall_ms());
    timer_start(&revoker->forget, FORGET_EVERY_MS);
}

struct revoker *revoker_new(struct threads *threads)
{
    struct revoker *revoker = must_calloc(1, sizeof *revoker);
    revoker->threads = threads;
    revoker->current.loop = threads->control;
    threads->revocations = revoked_tokens_new();
    timer_init(&revoker->forget, threads->control, forget_old, revoker);
    timer_start(&revoker->forget, FORGET_EVERY_MS);
    return revoker;
}

void revoker_free(struct revoker *revoker)
{
    unsubscribe(&revoker->current);
    task_cancel(&revoker->enforce);
    timer_stop(&revoker->forget);
    revoked_tokens_free(revoker->threads->revocations);
    free(revoker);
}

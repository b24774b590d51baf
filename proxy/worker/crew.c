#include "proxy/worker/crew.h"

#include "ca/leaf_cache.h"
#include "proxy/pipeline/pipeline.h"
#include "proxy/store/counters.h"
#include "proxy/worker/door.h"
#include "proxy/worker/settings.h"
#include "secrets/cache.h"

#include <unistd.h>

void worker_fail(const char *why)
{
    /* Never unlocked: a second thread waits here for the first one's exit. */
    static pthread_mutex_t failing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&failing);
    say("the worker stops, and all traffic with it: %s", why);
    _exit(GATEWAY_FAILED);
}

void worker_fail_orphaned(void)
{
    worker_fail("the keeper is gone");
}

void worker_post(struct loop *loop, loop_callback *callback, void *owner)
{
    if (!loop_post(loop, callback, owner))
        worker_fail("out of memory");
}

static void *needed(void *made)
{
    if (!made)
        worker_fail("a thread cannot start for want of memory or descriptors; lower "
                    "`gateway.workers`, or raise the limit");
    return made;
}

static void on_keeper_message(void *owner, struct message *message)
{
    struct worker *worker = owner;
    if (!message)
        worker_fail_orphaned();
    if (!leaf_cache_receive(worker->leaves, message))
        secret_cache_receive(worker->secrets, message);
}

static void configure_ways_out(struct worker *worker)
{
    struct problem problem;
    if (!upstream_configure(worker->upstream, worker->policy, &worker->settings->upstream,
                            &problem))
        worker_fail(problem.text);
    struct store_access access = worker_settings_store(worker->settings, worker->upstream);
    if (!store_counters_configure(&worker->counters, &access, worker->index == 0))
        worker_fail("out of memory");
}

void crew_adopt(struct crew_member *member, const struct worker_settings *settings)
{
    struct worker *worker = &member->worker;
    worker->settings = settings;
    worker->policy = settings->policy;
    configure_ways_out(worker);
    secret_cache_unbind_all(worker->secrets);
    pipeline_rejudge(worker->pipeline);
}

static void equip(struct crew_member *member)
{
    struct worker *worker = &member->worker;
    worker->audit = needed(audit_log_open(worker->loop, member->crew->audit));
    worker->keeper =
        needed(channel_open(worker->loop, member->keeper_fd, on_keeper_message, worker));
    member->keeper_fd = -1;
    worker->leaves = needed(leaf_cache_new(worker->keeper));
    worker->secrets = needed(secret_cache_new(worker->loop, worker->keeper));
    worker->upstream = needed(upstream_new(worker->loop));
    configure_ways_out(worker);
    worker->pipeline = needed(pipeline_new(worker));
}

static void unequip(struct crew_member *member)
{
    struct worker *worker = &member->worker;
    loop_run_once(worker->loop, 0); /* For DNS queries that have not been read. */
    doors_close_all(member);
    pipeline_free(worker->pipeline);
    loop_run_once(worker->loop, 0);
    store_counters_close(worker->counters);
    upstream_free(worker->upstream);
    loop_run_once(worker->loop, 0);
    stream_drop_closing();
    secret_cache_free(worker->secrets);
    leaf_cache_free(worker->leaves);
    channel_free(worker->keeper);
    audit_log_close(worker->audit);
    loop_free(worker->loop);
}

static void *run_member(void *owner)
{
    struct crew_member *member = owner;
    equip(member);
    loop_run(member->worker.loop);
    unequip(member);
    return NULL;
}

void crew_enlist(struct crew *crew, int keeper_fd)
{
    INVARIANT(!crew->running && crew->count < COUNT_OF(crew->members));
    struct crew_member *member = needed(calloc(1, sizeof *member));
    member->crew = crew;
    member->keeper_fd = keeper_fd;
    member->worker.index = (unsigned)crew->count;
    member->worker.tenants = crew->tenants;
    member->worker.revocations = crew->revocations;
    crew->members[crew->count++] = member;
}

void crew_start(struct crew *crew, const struct worker_settings *settings)
{
    crew->running = true;
    for (size_t i = 0; i < crew->count; i++) {
        struct crew_member *member = crew->members[i];
        member->worker.loop = needed(loop_new());
        member->worker.settings = settings;
        member->worker.policy = settings->policy;
        if (pthread_create(&member->thread, NULL, run_member, member) != 0)
            needed(NULL);
    }
}

static void stop_loop(void *loop)
{
    loop_stop(loop);
}

void crew_stop(struct crew *crew)
{
    for (size_t i = 0; crew->running && i < crew->count; i++)
        worker_post(crew->members[i]->worker.loop, stop_loop, crew->members[i]->worker.loop);
    for (size_t i = 0; crew->running && i < crew->count; i++)
        pthread_join(crew->members[i]->thread, NULL);
    for (size_t i = 0; i < crew->count; i++) {
        close_descriptor(&crew->members[i]->keeper_fd);
        free(crew->members[i]);
    }
    crew->running = false;
    crew->count = 0;
}

struct round {
    struct loop *control;
    void (*each)(struct crew_member *member, void *owner);
    loop_callback *done;
    void *owner;
    atomic_size_t left;
    struct round_visit {
        struct round *round;
        struct crew_member *member;
    } visits[];
};

static void finish_round(void *owner)
{
    struct round *round = owner;
    if (round->done)
        round->done(round->owner);
    free(round);
}

static void visit_member(void *owner)
{
    struct round_visit *visit = owner;
    struct round *round = visit->round;
    round->each(visit->member, round->owner);
    if (atomic_fetch_sub(&round->left, 1) == 1)
        worker_post(round->control, finish_round, round);
}

void crew_each(struct crew *crew, void (*each)(struct crew_member *member, void *owner),
               loop_callback *done, void *owner)
{
    size_t count = crew->running ? crew->count : 0;
    struct round *round = must_calloc(1, sizeof *round + count * sizeof round->visits[0]);
    *round = (struct round){crew->control, each, done, owner, count};
    if (!count) {
        finish_round(round);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        round->visits[i] = (struct round_visit){round, crew->members[i]};
        worker_post(crew->members[i]->worker.loop, visit_member, &round->visits[i]);
    }
}

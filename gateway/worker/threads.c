#include "gateway/worker/threads.h"

#include "base/quota.h"
#include "ca/leaf_cache.h"
#include "gateway/worker/listener.h"
#include "gateway/worker/settings.h"
#include "proxy/conn/pipeline.h"
#include "secrets/cache.h"
#include "tenant/store/counters.h"

#include <unistd.h>

enum { OWN_DESCRIPTORS_A_THREAD = 8 };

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
    if (!leaf_cache_receive(worker->leaves, message) &&
        !secret_cache_receive(worker->secrets, message) &&
        /* The pipeline goes first when a thread closes. */
        worker->pipeline && !pipeline_receive(worker->pipeline, message))
        worker_fail("the keeper sent a thread a message that is unknown or malformed");
}

static void use_settings(struct traffic_thread *thread, const struct worker_settings *settings)
{
    thread->settings = settings;
    thread->worker.policy = settings->policy;
    thread->worker.identity.settings = &settings->identity;
    thread->worker.trusted = config_blob_find(settings->config_blob, CONFIG_TRUSTED, 0);
}

static void configure_upstream(struct traffic_thread *thread)
{
    struct worker *worker = &thread->worker;
    struct problem problem;
    if (!upstream_configure(worker->upstream, worker->policy, &thread->settings->upstream,
                            &problem))
        worker_fail(problem.text);
    struct store_access access = worker_settings_store(thread->settings, worker->upstream);
    if (!store_counters_configure(&worker->counters, &access, worker->policy,
                                  worker->index == 0 ? thread->threads->tenants : NULL))
        worker_fail("out of memory");
}

void thread_use_settings(struct traffic_thread *thread, const struct worker_settings *settings)
{
    struct worker *worker = &thread->worker;
    use_settings(thread, settings);
    configure_upstream(thread);
    secret_cache_unbind_all(worker->secrets);
    pipeline_rejudge(worker->pipeline);
}

static void thread_open(struct traffic_thread *thread)
{
    struct worker *worker = &thread->worker;
    worker->audit = needed(audit_log_open(worker->loop, thread->threads->audit));
    worker->keeper =
        needed(channel_open(worker->loop, thread->keeper_fd, on_keeper_message, worker));
    thread->keeper_fd = -1;
    worker->leaves = needed(leaf_cache_new(worker->keeper));
    worker->secrets = needed(secret_cache_new(worker->loop, worker->keeper));
    worker->upstream = needed(upstream_new(worker->loop));
    configure_upstream(thread);
    worker->pipeline = needed(pipeline_new(worker));
    /* OpenSSL takes milliseconds over the first use of each of these. */
    pipeline_prepare_tls(worker->pipeline);
    leaf_cache_prepare(worker->leaves);
    upstream_prepare_tls(worker->upstream);
}

static void thread_close(struct traffic_thread *thread)
{
    struct worker *worker = &thread->worker;
    loop_run_once(worker->loop, 0); /* For DNS queries that have not been read. */
    worker_listeners_close_all(thread);
    pipeline_free(worker->pipeline);
    worker->pipeline = NULL;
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

static void *thread_main(void *owner)
{
    struct traffic_thread *thread = owner;
    thread_open(thread);
    loop_run(thread->worker.loop);
    thread_close(thread);
    return NULL;
}

void threads_add(struct threads *threads, int keeper_fd)
{
    INVARIANT(!threads->running && threads->count < COUNT_OF(threads->all));
    struct traffic_thread *thread = needed(calloc(1, sizeof *thread));
    thread->threads = threads;
    thread->keeper_fd = keeper_fd;
    thread->worker.index = (unsigned)threads->count;
    thread->worker.identity.tenants = threads->tenants;
    thread->worker.identity.revocations = threads->revocations;
    threads->all[threads->count++] = thread;
}

void threads_start(struct threads *threads, const struct worker_settings *settings)
{
    threads->running = true;
    /* Listeners, loops and channels are in no quota. */
    size_t usable = (size_t)threads->first_reserved_fd;
    quota_set_capacity(usable -
                       LESSER(OWN_DESCRIPTORS_A_THREAD * (threads->count + 1), usable / 2));
    for (size_t i = 0; i < threads->count; i++) {
        struct traffic_thread *thread = threads->all[i];
        thread->worker.loop = needed(loop_new());
        use_settings(thread, settings);
        if (pthread_create(&thread->handle, NULL, thread_main, thread) != 0)
            needed(NULL);
    }
}

static void stop_loop(void *loop)
{
    loop_stop(loop);
}

void threads_stop(struct threads *threads)
{
    for (size_t i = 0; threads->running && i < threads->count; i++)
        worker_post(threads->all[i]->worker.loop, stop_loop, threads->all[i]->worker.loop);
    for (size_t i = 0; threads->running && i < threads->count; i++)
        pthread_join(threads->all[i]->handle, NULL);
    for (size_t i = 0; i < threads->count; i++) {
        close_descriptor(&threads->all[i]->keeper_fd);
        free(threads->all[i]);
    }
    threads->running = false;
    threads->count = 0;
}

struct round {
    struct loop *control;
    void (*each)(struct traffic_thread *thread, void *owner);
    loop_callback *done;
    void *owner;
    atomic_size_t left;
    struct round_visit {
        struct round *round;
        struct traffic_thread *thread;
    } visits[];
};

static void finish_round(void *owner)
{
    struct round *round = owner;
    if (round->done)
        round->done(round->owner);
    free(round);
}

static void visit_thread(void *owner)
{
    struct round_visit *visit = owner;
    struct round *round = visit->round;
    round->each(visit->thread, round->owner);
    if (atomic_fetch_sub(&round->left, 1) == 1)
        worker_post(round->control, finish_round, round);
}

void threads_each(struct threads *threads, void (*each)(struct traffic_thread *thread, void *owner),
                  loop_callback *done, void *owner)
{
    size_t count = threads->running ? threads->count : 0;
    struct round *round = must_calloc(1, sizeof *round + count * sizeof round->visits[0]);
    *round = (struct round){threads->control, each, done, owner, count};
    if (!count) {
        finish_round(round);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        round->visits[i] = (struct round_visit){round, threads->all[i]};
        worker_post(threads->all[i]->worker.loop, visit_thread, &round->visits[i]);
    }
}

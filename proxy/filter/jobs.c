#include "proxy/filter/jobs.h"

#include "base/table.h"

#include <poll.h>

enum { JOB_STACK_BYTES = 2 * MIB, POST_RETRY_MS = 10 };

/* Exists while its sandbox has a job that waits or runs. */
struct job_queue {
    struct table_entry entry;
    uint64_t sandbox;
    struct link waiting;
    struct job *running;
    bool joinable;    /* The running job has a thread that is yet to be joined. */
    struct link link; /* In `running_queues` with a running job; else in `ready_queues`. */
};

static _Thread_local struct table queues;
static _Thread_local struct link ready_queues, running_queues;
static _Thread_local size_t running_count;

static struct slice key_of(const uint64_t *sandbox)
{
    return (struct slice){(const char *)sandbox, sizeof *sandbox};
}

static void free_queue(struct job_queue *queue)
{
    list_remove(&queue->link);
    table_remove(&queues, &queue->entry);
    free(queue);
    if (!queues.count)
        table_free(&queues);
}

static void join(struct job_queue *queue)
{
    if (queue->joinable)
        pthread_join(queue->running->thread, NULL);
    queue->joinable = false;
}

static void start_ready_jobs(void);

static void finish(void *owner)
{
    struct job *job = owner;
    struct job_queue *queue = job->queue;
    join(queue);
    queue->running = NULL;
    running_count--;
    list_remove(&queue->link);
    if (list_empty(&queue->waiting))
        free_queue(queue);
    else
        list_append(&ready_queues, &queue->link);
    job->done(job);
    start_ready_jobs();
}

static void *thread_main(void *owner)
{
    struct job *job = owner;
    job->run(job);
    while (!loop_post(job->loop, finish, job))
        poll(NULL, 0, POST_RETRY_MS);
    return NULL;
}

static bool start_thread(struct job *job)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    pthread_attr_setstacksize(&attributes, JOB_STACK_BYTES);
    bool started = pthread_create(&job->thread, &attributes, thread_main, job) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static void start_ready_jobs(void)
{
    for (struct link *link; running_count < JOBS_RUNNING && (link = list_pop(&ready_queues));) {
        struct job_queue *queue = CONTAINER_OF(link, struct job_queue, link);
        struct job *job = CONTAINER_OF(list_pop(&queue->waiting), struct job, link);
        list_append(&running_queues, &queue->link);
        running_count++;
        queue->running = job;
        queue->joinable = job->run && start_thread(job);
        if (!queue->joinable) {
            job->failed = job->run != NULL;
            timer_init(&job->timer, job->loop, finish, job);
            timer_start(&job->timer, 0);
        }
    }
}

static struct job_queue *obtain_queue(uint64_t sandbox)
{
    struct table_entry *entry = table_find(&queues, key_of(&sandbox));
    if (entry)
        return CONTAINER_OF(entry, struct job_queue, entry);
    struct job_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    queue->sandbox = sandbox;
    if (!table_add(&queues, &queue->entry, key_of(&queue->sandbox))) {
        free(queue);
        return NULL;
    }
    list_append(&ready_queues, &queue->link);
    return queue;
}

bool job_start(struct job *job, struct loop *loop, uint64_t sandbox)
{
    job->loop = loop;
    job->queue = obtain_queue(sandbox);
    if (!job->queue)
        return false;
    list_append(&job->queue->waiting, &job->link);
    start_ready_jobs();
    return true;
}

void job_cancel(struct job *job)
{
    struct job_queue *queue = job->queue;
    atomic_store(&job->cancelled, true);
    if (timer_running(&job->timer)) {
        timer_stop(&job->timer);
        finish(job);
        return;
    }
    if (queue->running == job)
        return;
    list_remove(&job->link);
    if (!queue->running && list_empty(&queue->waiting))
        free_queue(queue);
    job->done(job);
}

bool jobs_pending(uint64_t sandbox)
{
    return queues.count && table_find(&queues, key_of(&sandbox));
}

void jobs_join(void)
{
    LIST_EACH (link, &running_queues)
        join(CONTAINER_OF(link, struct job_queue, link));
}

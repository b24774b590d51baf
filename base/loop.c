#include "base/loop.h"

#include "base/clock.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct loop {
    struct event_base *base;
    struct link tasks;
    struct event run_tasks;
    bool tasks_announced; /* run_tasks is active or running. */
    struct timer wait_limit;

    pthread_mutex_t posted_lock;
    struct link posted; /* Of struct task, each allocated by loop_post. */
    int wakeup_fd;
    struct watch wakeup_watch;
};

static void run_tasks(evutil_socket_t fd UNUSED, short what UNUSED, void *owner)
{
    struct loop *loop = owner;
    for (struct link *link; (link = list_pop(&loop->tasks));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        task->callback(task->owner);
    }
    loop->tasks_announced = false;
}

static struct task *take_posted(struct loop *loop)
{
    pthread_mutex_lock(&loop->posted_lock);
    struct link *link = list_pop(&loop->posted);
    pthread_mutex_unlock(&loop->posted_lock);
    return link ? CONTAINER_OF(link, struct task, link) : NULL;
}

static void run_posted(void *owner, short ready UNUSED)
{
    struct loop *loop = owner;
    eventfd_t count;
    eventfd_read(loop->wakeup_fd, &count);
    for (struct task *task; (task = take_posted(loop)); free(task))
        task->callback(task->owner);
}

static void only_wake(void *owner UNUSED)
{
}

static struct event_base *new_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

struct loop *loop_new(void)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return NULL;
    loop->base = new_base();
    if (!loop->base) {
        free(loop);
        return NULL;
    }
    pthread_mutex_init(&loop->posted_lock, NULL);
    event_assign(&loop->run_tasks, loop->base, -1, 0, run_tasks, loop);
    timer_init(&loop->wait_limit, loop, only_wake, NULL);
    loop->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    watch_init(&loop->wakeup_watch, loop, loop->wakeup_fd, run_posted, loop);
    if (loop->wakeup_fd < 0 || !watch_want(&loop->wakeup_watch, EV_READ)) {
        loop_free(loop);
        return NULL;
    }
    return loop;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    run_tasks(-1, 0, loop);
    for (struct task *task; (task = take_posted(loop));)
        free(task);
    event_del(&loop->run_tasks);
    watch_want(&loop->wakeup_watch, 0);
    close_descriptor(&loop->wakeup_fd);
    event_base_free(loop->base);
    pthread_mutex_destroy(&loop->posted_lock);
    free(loop);
}

void loop_run(struct loop *loop)
{
    INVARIANT(event_base_dispatch(loop->base) >= 0);
}

void loop_run_once(struct loop *loop, int64_t max_wait_ms)
{
    timer_start(&loop->wait_limit, max_wait_ms);
    INVARIANT(event_base_loop(loop->base, EVLOOP_ONCE) >= 0);
    timer_stop(&loop->wait_limit);
}

void loop_stop(struct loop *loop)
{
    event_base_loopbreak(loop->base);
}

struct event_base *loop_base(struct loop *loop)
{
    return loop->base;
}

bool loop_post(struct loop *loop, loop_callback *callback, void *owner)
{
    struct task *task = malloc(sizeof *task);
    if (!task)
        return false;
    *task = (struct task){.callback = callback, .owner = owner};
    /* Signalled under the lock, because the callback may be the one that ends the loop. */
    pthread_mutex_lock(&loop->posted_lock);
    if (list_empty(&loop->posted))
        eventfd_write(loop->wakeup_fd, 1);
    list_append(&loop->posted, &task->link);
    pthread_mutex_unlock(&loop->posted_lock);
    return true;
}

void task_schedule(struct loop *loop, struct task *task, loop_callback *callback, void *owner)
{
    task->callback = callback;
    task->owner = owner;
    if (list_linked(&task->link))
        return;
    list_append(&loop->tasks, &task->link);
    if (!loop->tasks_announced) {
        loop->tasks_announced = true;
        event_active(&loop->run_tasks, 0, 0);
    }
}

void task_cancel(struct task *task)
{
    list_remove(&task->link);
}

static void arm(struct timer *timer, int64_t after_ms)
{
    struct timeval delay = {after_ms / 1000, after_ms % 1000 * 1000};
    timer->armed_ms = timer->due_ms;
    /* Only memory can be lacking, and a wait that never ended would hold its sandbox's share. */
    if (event_add(&timer->event, &delay) != 0)
        must_have(NULL);
}

static void timer_expired(evutil_socket_t fd UNUSED, short what UNUSED, void *owner)
{
    struct timer *timer = owner;
    int64_t left_ms = timer->due_ms - clock_ms();
    if (left_ms > 0) {
        arm(timer, left_ms);
        return;
    }
    timer->armed_ms = 0;
    timer->callback(timer->owner);
}

void timer_init(struct timer *timer, struct loop *loop, loop_callback *callback, void *owner)
{
    event_assign(&timer->event, loop->base, -1, 0, timer_expired, timer);
    timer->armed_ms = 0;
    timer->callback = callback;
    timer->owner = owner;
}

void timer_start(struct timer *timer, int64_t after_ms)
{
    after_ms = LESSER(GREATER(after_ms, 0), INT64_MAX / 4000000);
    timer->due_ms = clock_ms() + after_ms;
    if (!timer_running(timer) || timer->due_ms < timer->armed_ms)
        arm(timer, after_ms);
}

void timer_stop(struct timer *timer)
{
    if (timer_running(timer))
        event_del(&timer->event);
    timer->armed_ms = 0;
}

bool timer_running(const struct timer *timer)
{
    return timer->armed_ms != 0;
}

static void watch_ready(evutil_socket_t fd UNUSED, short what, void *owner)
{
    struct watch *watch = owner;
    watch->callback(watch->owner, what);
}

void watch_init(struct watch *watch, struct loop *loop, int fd,
                void (*callback)(void *owner, short ready), void *owner)
{
    event_assign(&watch->event, loop->base, fd, 0, watch_ready, watch);
    watch->wanted = 0;
    watch->callback = callback;
    watch->owner = owner;
}

bool watch_want(struct watch *watch, short wanted)
{
    struct event *event = &watch->event;
    if (wanted == watch->wanted)
        return true;
    if (watch->wanted)
        event_del(event);
    watch->wanted = 0;
    if (!wanted)
        return true;
    event_assign(event, event_get_base(event), event_get_fd(event), (short)(wanted | EV_PERSIST),
                 watch_ready, watch);
    if (event_add(event, NULL) != 0)
        return false;
    watch->wanted = wanted;
    return true;
}

/* One thread's event loop, on libevent. Tasks, timers and watches are embedded in their owners,
 * allocate nothing, and must be stopped before the owner is freed; stopping a zeroed or stopped
 * one is harmless. Only loop_post may be called from another thread. */
#pragma once

#include "base/list.h"

#include <event2/event.h>
#include <event2/event_struct.h>

struct loop;
typedef void loop_callback(void *owner);

struct loop *loop_new(void);       /* NULL without memory or descriptors. */
void loop_free(struct loop *loop); /* Runs the tasks that are left, first. */
void loop_run(struct loop *loop);  /* Until loop_stop. */
void loop_run_once(struct loop *loop, int64_t max_wait_ms);
void loop_stop(struct loop *loop);
struct event_base *loop_base(struct loop *loop); /* For signals and library adapters. */

/* Calls back on the loop's own thread, in the order posted. Fails only for want of memory. */
MUST_USE bool loop_post(struct loop *loop, loop_callback *callback, void *owner);

/* Work for after the callbacks of this turn: batched writes, and freeing what a caller up the
 * stack may still hold. The callback may free the task. */
struct task {
    struct link link;
    loop_callback *callback;
    void *owner;
};

/* A task that is already waiting keeps its place and takes the new callback. */
void task_schedule(struct loop *loop, struct task *task, loop_callback *callback, void *owner);
void task_cancel(struct task *task);

/* Fires once for each start. Pushing a running timer back costs a clock read and a store. */
struct timer {
    struct event event;
    int64_t due_ms, armed_ms;
    loop_callback *callback;
    void *owner;
};

void timer_init(struct timer *timer, struct loop *loop, loop_callback *callback, void *owner);
void timer_start(struct timer *timer, int64_t after_ms);
void timer_stop(struct timer *timer);
bool timer_running(const struct timer *timer);

/* Calls back for as long as a descriptor is ready. Starts out wanting nothing. */
struct watch {
    struct event event;
    short wanted;
    void (*callback)(void *owner, short ready);
    void *owner;
};

void watch_init(struct watch *watch, struct loop *loop, int fd,
                void (*callback)(void *owner, short ready), void *owner);
/* EV_READ, EV_WRITE, both, or 0 to stop. Free when nothing changes. False if the kernel refuses. */
bool watch_want(struct watch *watch, short wanted);

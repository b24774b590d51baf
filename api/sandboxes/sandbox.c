/* A sandbox's states, and its channel to its supervisor. */
#include "api/sandboxes/private.h"
#include "base/clock.h"
#include "base/dispatch.h"

static void on_deadline(void *owner)
{
    struct api_sandbox *sandbox = owner;
    sandbox_lose_supervisor(sandbox,
                            "it was not ready in time; does the template's `ready` ever succeed?");
}

struct api_sandbox *sandbox_new(struct api *api, json_t *record, enum api_sandbox_state state)
{
    struct api_sandbox *sandbox = must_calloc(1, sizeof *sandbox);
    *sandbox =
        (struct api_sandbox){.api = api, .record = must_have(record), .state = SANDBOX_SAVED};
    if (!json_object_get(record, "id")) {
        /* With a letter first, PORT-ID has one reading. */
        AUTO_BUF struct buf id = {0};
        api_random_hex(&id, API_ID_BYTES / 2);
        record_set(sandbox, "version", json_integer(RECORD_VERSION));
        record_set(sandbox, "id", json_sprintf("i%.*s", API_ID_BYTES - 1, buf_text(&id)));
    }
    snprintf(sandbox->id, sizeof sandbox->id, "%s", json_text(record, "id"));
    timer_init(&sandbox->deadline, api->loop, on_deadline, sandbox);
    list_append(&api->sandboxes, &sandbox->link);
    sandbox_set_state(sandbox, state);
    return sandbox;
}

void sandbox_set_state(struct api_sandbox *sandbox, enum api_sandbox_state state)
{
    sandbox->api->starting -= sandbox->state == SANDBOX_STARTING;
    sandbox->api->starting += state == SANDBOX_STARTING;
    sandbox->state = state;
}

void sandbox_give_to(struct api_sandbox *sandbox, struct api_key *key)
{
    sandbox->key = key;
    sandbox->named = true;
    key->in_use++;
    if (!table_add(&sandbox->api->by_id, &sandbox->entry, slice_of(sandbox->id)))
        must_have(NULL);
}

static void forget_name(struct api_sandbox *sandbox)
{
    if (!sandbox->named)
        return;
    sandbox->named = false;
    sandbox->key->in_use--;
    table_remove(&sandbox->api->by_id, &sandbox->entry);
    if (sandbox->api->hooks && sandbox->admitted)
        sandbox->api->hooks->release(sandbox);
}

struct api_sandbox *sandbox_find(const struct api *api, struct slice id)
{
    struct table_entry *entry = table_find(&api->by_id, id);
    return entry ? CONTAINER_OF(entry, struct api_sandbox, entry) : NULL;
}

bool sandbox_is_paused(const struct api_sandbox *sandbox)
{
    return sandbox->state == SANDBOX_FROZEN || sandbox->state == SANDBOX_SAVING ||
           sandbox->state == SANDBOX_SAVED || sandbox->resuming;
}

bool sandbox_is_changing(const struct api_sandbox *sandbox)
{
    return sandbox->state == SANDBOX_STARTING || sandbox->state == SANDBOX_SAVING ||
           sandbox->move.state == MOVE_UNDER_WAY;
}

bool sandbox_awaits_parking(const struct api_sandbox *sandbox)
{
    return sandbox->api->draining && sandbox->state == SANDBOX_SAVED && !sandbox->move.retry_ms;
}

static void interrupt_requests(struct api_sandbox *sandbox, const char *why)
{
    for (struct link *link; (link = list_pop(&sandbox->requests));)
        api_interrupt(CONTAINER_OF(link, struct api_request, in_flight), 502, why);
}

static void close_guest(struct api_sandbox *sandbox)
{
    interrupt_requests(sandbox, "The sandbox was not found");
    if (sandbox->free_inside)
        sandbox->free_inside(sandbox->inside);
    sandbox->free_inside = NULL;
    sandbox->inside = NULL;
    sandbox->command = NULL;
    guest_close(sandbox->guest);
    sandbox->guest = NULL;
}

static void disconnect(struct api_sandbox *sandbox)
{
    close_guest(sandbox);
    timer_stop(&sandbox->deadline);
    timer_stop(&sandbox->retry);
    list_remove(&sandbox->claim.link);
    sandbox->api->supervised -= sandbox->supervisor != NULL;
    channel_free(sandbox->supervisor);
    sandbox->supervisor = NULL;
}

static void free_sandbox(void *owner)
{
    struct api_sandbox *sandbox = owner;
    list_remove(&sandbox->link);
    json_decref(sandbox->record);
    free(sandbox->failure);
    free(sandbox);
}

void sandbox_await(struct api_sandbox *sandbox, struct api_wait *wait)
{
    if (!wait)
        return;
    wait->serial = 0;
    list_append(&sandbox->waits, &wait->link);
}

/* A callback may wait again, and is then left for the next time. */
static void call_waits(struct api_sandbox *sandbox, bool questions_too, const char *failure)
{
    struct link due = {0};
    LIST_EACH (link, &sandbox->waits) {
        if (questions_too || !CONTAINER_OF(link, struct api_wait, link)->serial) {
            list_remove(link);
            list_append(&due, link);
        }
    }
    for (struct link *link; (link = list_pop(&due));) {
        struct api_wait *wait = CONTAINER_OF(link, struct api_wait, link);
        wait->done(wait->owner, NULL, failure);
    }
}

void sandbox_wake_waiters(struct api_sandbox *sandbox, const char *failure)
{
    call_waits(sandbox, false, failure);
}

/* An unclaimed supervisor ends when its channel closes, and any other keeps its own deadline. */
void sandbox_lose_supervisor(struct api_sandbox *sandbox, const char *why)
{
    struct api *api = sandbox->api;
    AUTO_FREE char *last_words = sandbox->failure;
    sandbox->failure = NULL;
    struct problem failure;
    problem_set(&failure, "%s", last_words ? last_words : why ? why : "the sandbox has ended");
    disconnect(sandbox);
    if (sandbox->pool)
        pool_on_lost(sandbox, why ? failure.text : NULL);
    if (sandbox->from_pool && sandbox->state == SANDBOX_STARTING) {
        sandbox->from_pool = false;
        start_launch(sandbox);
        return;
    }
    api->failed_creates += sandbox->asked_us != 0;
    sandbox->asked_us = 0;
    bool as_asked = sandbox->state == SANDBOX_SAVING;
    sandbox->resuming = false;
    if (sandbox->state != SANDBOX_ENDING && saved_files_exist(api, sandbox->id)) {
        sandbox_set_state(sandbox, SANDBOX_SAVED);
        call_waits(sandbox, true, as_asked ? NULL : failure.text);
        return;
    }
    sandbox_set_state(sandbox, SANDBOX_ENDING);
    forget_name(sandbox);
    record_remove(api, sandbox->id);
    saved_files_remove(api, sandbox->id);
    if (json_flag(json_object_get(sandbox->record, "limits"), "image", false))
        channel_send(api->launcher,
                     (struct message){json_pack("{ss ss}", "type", "forget", "id", sandbox->id)});
    call_waits(sandbox, true, failure.text);
    task_schedule(api->loop, &sandbox->release, free_sandbox, sandbox);
}

static void on_guest_lost(void *owner, UNUSED const char *why)
{
    /* The supervisor is ending, and says why. Until then no stream may end as if by itself. */
    struct api_sandbox *sandbox = owner;
    close_guest(sandbox);
    if (sandbox->state == SANDBOX_RUNNING || sandbox->state == SANDBOX_FROZEN) {
        sandbox_call(sandbox, json_pack("{ss}", "type", "kill"), NULL);
        sandbox_set_state(sandbox, SANDBOX_SAVING);
    }
}

static void on_state(void *owner, struct message *message)
{
    struct api_sandbox *sandbox = owner;
    const char *state = message_text(message, "state");
    bool was_paused = sandbox_is_paused(sandbox);
    if (!sandbox->guest)
        return; /* It is ending. */
    record_set(sandbox, "end_ms", json_integer(message_number(message, "end_ms")));
    sandbox_set_state(sandbox, strcmp(state, "running") == 0  ? SANDBOX_RUNNING
                               : strcmp(state, "frozen") == 0 ? SANDBOX_FROZEN
                                                              : SANDBOX_SAVING);
    if (sandbox->state != SANDBOX_SAVING)
        sandbox_wake_waiters(sandbox, NULL);
    if (!sandbox_is_paused(sandbox) || was_paused)
        return;
    if (!list_empty(&sandbox->requests))
        sandbox->cut_ms = clock_ms();
    interrupt_requests(sandbox, "The sandbox was paused");
    struct problem problem;
    if (!record_write(sandbox, RECORD_DURABLE, &problem))
        say("the paused sandbox %s may not survive a reboot: %s", sandbox->id, problem.text);
}

void sandbox_take_ready(struct api_sandbox *sandbox, struct message *ready)
{
    static const struct guest_events events = {.on_lost = on_guest_lost};
    int fd = message_take_fd(ready, 0);
    sandbox->guest = guest_open(sandbox->api->loop, fd, fd, 0, &events, sandbox);
    record_set(sandbox, "limits", json_incref(json_object_get(ready->json, "limits")));
}

static void on_ready(void *sandbox, struct message *message)
{
    sandbox_take_ready(sandbox, message);
    start_on_ready(sandbox, message_flag(message, "restored"));
}

static void on_answer(void *owner, struct message *message)
{
    struct api_sandbox *sandbox = owner;
    json_t *terms = json_object_get(message->json, "echo");
    struct problem problem;
    if (terms && sandbox->named && json_object_update(sandbox->record, terms) == 0 &&
        !record_write(sandbox, RECORD_DURABLE, &problem))
        say("the sandbox %s would resume under its earlier rules: %s", sandbox->id, problem.text);
    LIST_EACH (link, &sandbox->waits) {
        struct api_wait *wait = CONTAINER_OF(link, struct api_wait, link);
        if (wait->serial == message_number(message, "serial")) {
            list_remove(link);
            wait->done(wait->owner, json_object_get(message->json, "result"),
                       json_string_value(json_object_get(message->json, "refusal")));
            return;
        }
    }
}

static void on_ended(void *owner, struct message *message)
{
    struct api_sandbox *sandbox = owner;
    free(sandbox->failure);
    sandbox->failure = message->bytes.len ? slice_duplicate(message->bytes) : NULL;
    sandbox_lose_supervisor(sandbox, "the sandbox has ended");
}

#define CLAIMED (IN_PHASE(SANDBOX_SAVING) | IN_PHASE(SANDBOX_RUNNING) | IN_PHASE(SANDBOX_FROZEN))
static const struct message_row supervisor_messages[] = {
    {"ready", IN_PHASE(SANDBOX_STARTING), on_ready, {{"limits", MEMBER_OBJECT}}, 1, 1},
    {"state", CLAIMED, on_state, {{"state", MEMBER_TEXT}, {"end_ms", MEMBER_AMOUNT}}},
    {"answer", ANY_PHASE, on_answer, {{"serial", MEMBER_AMOUNT}}},
    {"ended", ANY_PHASE, on_ended},
    {0},
};

static void on_message(void *owner, struct message *message)
{
    struct api_sandbox *sandbox = owner;
    struct problem problem;
    if (!message)
        sandbox_lose_supervisor(sandbox, "the sandbox's supervisor has gone");
    else if (message_dispatch(supervisor_messages, sandbox->state, sandbox, message, &problem) ==
             DISPATCH_MALFORMED)
        sandbox_lose_supervisor(sandbox, problem.text);
}

void sandbox_connect_supervisor(struct api_sandbox *sandbox, int fd)
{
    sandbox->supervisor = must_have(channel_open(sandbox->api->loop, fd, on_message, sandbox));
    sandbox->api->supervised++;
}

void sandbox_call(struct api_sandbox *sandbox, json_t *question, struct api_wait *wait)
{
    json_object_set_new(question, "serial", json_integer(++sandbox->last_serial));
    channel_send(sandbox->supervisor, (struct message){question});
    sandbox_await(sandbox, wait);
    if (wait)
        wait->serial = sandbox->last_serial;
}

void sandbox_run_for(struct api_sandbox *sandbox, int64_t timeout_ms, struct api_wait *wait)
{
    int64_t now = clock_wall_ms();
    if (sandbox->state == SANDBOX_SAVED) {
        record_set(sandbox, "timeout_ms", json_integer(timeout_ms));
        sandbox->resuming = true;
        sandbox_set_state(sandbox, SANDBOX_STARTING);
        start_launch(sandbox);
        sandbox_await(sandbox, wait);
        return;
    }
    if (sandbox->state == SANDBOX_FROZEN)
        record_set(sandbox, "started_ms", json_integer(now));
    sandbox_call(sandbox,
                 json_pack("{ss sI ss}", "type", "run", "end_ms", (json_int_t)now + timeout_ms,
                           "on_timeout", json_text(sandbox->record, "on_timeout")),
                 wait);
}

void sandbox_pause(struct api_sandbox *sandbox, bool keep_memory, struct api_wait *wait)
{
    sandbox_call(sandbox, json_pack("{ss sb}", "type", "pause", "memory", keep_memory), wait);
}

/* The terms come back with the answer, so they are recorded even if the caller has left. */
void sandbox_change_rules(struct api_sandbox *sandbox, json_t *terms, struct api_wait *wait)
{
    json_t *rules = record_rules(terms);
    sandbox_call(sandbox, json_pack("{ss so so}", "type", "rules", "rules", rules, "echo", terms),
                 wait);
}

void sandbox_kill(struct api_sandbox *sandbox, struct api_wait *wait)
{
    if (sandbox->pool)
        pool_on_lost(sandbox, NULL);
    sandbox_set_state(sandbox, SANDBOX_ENDING);
    forget_name(sandbox);
    close_guest(sandbox);
    timer_stop(&sandbox->retry);
    list_remove(&sandbox->claim.link);
    sandbox_await(sandbox, wait);
    if (sandbox->supervisor)
        sandbox_call(sandbox, json_pack("{ss}", "type", "kill"), NULL);
    else
        timer_start(&sandbox->deadline, 0);
    /* Last: if this process is killed sooner, the next service must still find the supervisor. */
    record_remove(sandbox->api, sandbox->id);
}

void sandboxes_release(struct api *api)
{
    LIST_EACH (link, &api->sandboxes) {
        struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        disconnect(sandbox);
        task_cancel(&sandbox->release);
        free_sandbox(sandbox);
    }
    table_free(&api->by_id);
}

/* In both directions the new copy is complete before the store's one operation changes hands, and
 * the old copy is removed only after that. If the store's answer is lost, the sandbox is in doubt
 * until the next join says whose it is. */
#include "api/fleet/parking.h"

#include "api/fleet/state.h"
#include "base/clock.h"
#include "sandbox/control/registry.h"

enum { STAMP_BYTES = 48, FIRST_PAUSE_MS = 1000, LONGEST_PAUSE_MS = 8000 };

struct move {
    struct link link;
    struct fleet *fleet;
    char id[API_ID_BYTES + 1];
    struct api_key *key;
    json_t *parked;
    struct api_wait step;
    struct link waits;
    bool is_taking;
};

static json_t *place_of(const char *id)
{
    return must_have(json_sprintf("parked:%s", id));
}

json_t *parked_open(const struct fleet *fleet, const char *id, const char *sealed)
{
    json_auto_t *place = place_of(id);
    json_t *parked = keyring_open(&fleet->keyring, json_string_value(place), sealed);
    if (parked)
        json_object_set_new(parked, "stamp", json_stringn(sealed, STAMP_BYTES));
    return parked;
}

struct api_sandbox parked_view(struct api *api, json_t *parked)
{
    json_t *record = json_object_get(parked, "record");
    struct api_sandbox view = {.api = api,
                               .state = SANDBOX_SAVED,
                               .key = api_keys_find_owner(api->keys, json_text(record, "owner")),
                               .record = record,
                               .named = true};
    snprintf(view.id, sizeof view.id, "%s", json_text(record, "id"));
    return view;
}

static struct move *new_move(struct fleet *fleet, struct api_key *key, json_t *parked)
{
    struct move *move = must_calloc(1, sizeof *move);
    *move =
        (struct move){.fleet = fleet, .key = key, .parked = must_have(parked), .step.owner = move};
    snprintf(move->id, sizeof move->id, "%s", json_text(json_object_get(parked, "record"), "id"));
    list_append(&fleet->moves, &move->link);
    return move;
}

static void end_move(struct move *move, json_t *result, const char *failure)
{
    list_remove(&move->link);
    list_remove(&move->step.link);
    api_waits_call(&move->waits, result, failure);
    json_decref(move->parked);
    free(move);
}

static struct api_wait *next_step(struct move *move, void (*done)(void *, json_t *, const char *))
{
    move->step.done = done;
    return &move->step;
}

/* NULL if it has ended meanwhile. */
static struct api_sandbox *sandbox_of(const struct move *move)
{
    return sandbox_find(move->fleet->api, slice_of(move->id));
}

static bool has_image(const struct move *move)
{
    return json_flag(json_object_get(json_object_get(move->parked, "record"), "limits"), "image",
                     false);
}

/* Requests that waited for the move look for the sandbox again. */
static void finish_moving(struct api_sandbox *sandbox, bool is_in_doubt, bool stays)
{
    if (!sandbox)
        return;
    sandbox->move.state = is_in_doubt ? MOVE_IN_DOUBT : MOVE_NONE;
    if (stays || is_in_doubt)
        sandbox_wake_waiters(sandbox, NULL);
    else
        sandbox_kill(sandbox, NULL);
}

/* Into the store */

static void postpone(struct move *move, const char *why, bool is_in_doubt)
{
    struct api_sandbox *sandbox = sandbox_of(move);
    if (sandbox && !sandbox->move.retry_ms)
        say("cannot park the sandbox %s yet: %s", move->id, why);
    if (sandbox) {
        sandbox->move.pause_ms =
            LESSER(GREATER(2 * sandbox->move.pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
        sandbox->move.retry_ms = clock_ms() + sandbox->move.pause_ms;
    }
    finish_moving(sandbox, is_in_doubt, true);
    end_move(move, NULL, NULL);
}

static void on_parked(void *owner, json_t *answer, const char *failure)
{
    struct move *move = owner;
    if (failure) {
        postpone(move, failure, true);
        return;
    }
    if (json_flag(answer, "done", false))
        move->fleet->status.parked++;
    else
        transfer_delete(move->fleet, json_text(move->parked, "digest"));
    finish_moving(sandbox_of(move), false, false);
    end_move(move, NULL, NULL);
}

static void on_pushed(void *owner, UNUSED json_t *result, const char *failure)
{
    struct move *move = owner;
    struct fleet *fleet = move->fleet;
    if (failure || !*fleet->session) {
        transfer_delete(fleet, json_text(move->parked, "digest"));
        postpone(move, failure ? failure : fleet->store_failure.text, false);
        return;
    }
    json_auto_t *place = place_of(move->id);
    session_call(fleet, "park",
                 json_pack("{ss so}", "id", move->id, "record",
                           keyring_seal(&fleet->keyring, json_string_value(place), move->parked)),
                 next_step(move, on_parked));
}

static void on_saved(void *owner, UNUSED json_t *result, const char *failure)
{
    struct move *move = owner;
    struct api_sandbox *sandbox = sandbox_of(move);
    if (sandbox && sandbox->state == SANDBOX_SAVING) {
        sandbox_await(sandbox, next_step(move, on_saved));
    } else if (sandbox && sandbox->state == SANDBOX_FROZEN && !failure) {
        sandbox_pause(sandbox, false, next_step(move, on_saved));
    } else if (sandbox && sandbox->state == SANDBOX_SAVED) {
        AUTO_FREE char *path = saved_files_path(sandbox->api, move->id);
        transfer_push(move->fleet, move->id, path, has_image(move), move->parked,
                      next_step(move, on_pushed));
    } else {
        if (sandbox) {
            sandbox->move.refusals++;
            sandbox->move.pause_ms = 0; /* Refusals are few, and a drain waits for them all. */
        }
        postpone(move, failure ? failure : "it was resumed", false);
    }
}

void parking_start(struct api_sandbox *sandbox)
{
    struct move *move =
        new_move(sandbox->api->fleet, sandbox->key, json_pack("{sO}", "record", sandbox->record));
    sandbox->move.state = MOVE_UNDER_WAY;
    if (!*move->fleet->session)
        postpone(move, move->fleet->store_failure.text, false);
    else if (sandbox->state != SANDBOX_RUNNING)
        on_saved(move, NULL, NULL);
    else /* As at its timeout, so that a microVM saves its memory. */
        sandbox_pause(sandbox, strcmp(json_text(sandbox->record, "on_timeout"), "pause") == 0,
                      next_step(move, on_saved));
}

/* Out of it */

static json_t *name_parked(const struct move *move)
{
    return json_pack("{ss ss ss}", "id", move->id, "owner", move->key->owner, "stamp",
                     json_text(move->parked, "stamp"));
}

static void on_taken(void *owner, json_t *answer, const char *failure)
{
    struct move *move = owner;
    bool done = json_flag(answer, "done", false);
    if (done) {
        move->fleet->status.taken++;
        transfer_delete(move->fleet, json_text(move->parked, "digest"));
    }
    finish_moving(sandbox_of(move), failure != NULL, done);
    end_move(move, NULL, failure);
}

/* A pull fails if another node has taken the sandbox and deleted its files, which is no failure. */
static void on_looked_again(void *owner, json_t *answer, const char *failure)
{
    struct move *move = owner;
    bool unchanged = slice_starts(slice_of(json_text(answer, "parked")),
                                  slice_of(json_text(move->parked, "stamp")));
    end_move(move, NULL, unchanged ? json_text(move->parked, "failure") : failure);
}

static void on_pulled(void *owner, UNUSED json_t *result, const char *failure)
{
    struct move *move = owner;
    struct fleet *fleet = move->fleet;
    if (failure) {
        json_object_set_new(move->parked, "failure", registry_string(slice_of(failure)));
        session_call(fleet, "locate", json_pack("{ss}", "id", move->id),
                     next_step(move, on_looked_again));
        return;
    }
    struct problem problem;
    struct api_sandbox *sandbox = sandbox_adopt_saved(
        fleet->api, move->key, json_deep_copy(json_object_get(move->parked, "record")));
    if (!record_write(sandbox, RECORD_DURABLE, &problem)) {
        sandbox_kill(sandbox, NULL);
        end_move(move, NULL, problem.text);
        return;
    }
    sandbox->move.state = MOVE_UNDER_WAY;
    session_call(fleet, "take", name_parked(move), next_step(move, on_taken));
}

void parked_take(struct api *api, struct api_key *key, json_t *parked, struct api_wait *wait)
{
    const char *id = json_text(json_object_get(parked, "record"), "id");
    LIST_EACH (link, &api->fleet->moves) {
        struct move *move = CONTAINER_OF(link, struct move, link);
        if (move->is_taking && strcmp(move->id, id) == 0) {
            list_append(&move->waits, &wait->link);
            return;
        }
    }
    struct move *move = new_move(api->fleet, key, json_incref(parked));
    AUTO_FREE char *path = saved_files_path(api, id);
    move->is_taking = true;
    list_append(&move->waits, &wait->link);
    transfer_pull(api->fleet, id, path, has_image(move), json_text(parked, "digest"),
                  next_step(move, on_pulled));
}

static void on_discarded(void *owner, json_t *answer, const char *failure)
{
    struct move *move = owner;
    if (json_flag(answer, "done", false))
        transfer_delete(move->fleet, json_text(move->parked, "digest"));
    end_move(move, answer, failure);
}

void parked_discard(struct api *api, struct api_key *key, json_t *parked, struct api_wait *wait)
{
    struct move *move = new_move(api->fleet, key, json_incref(parked));
    list_append(&move->waits, &wait->link);
    session_call_ending(api->fleet, "discard", name_parked(move), key,
                        next_step(move, on_discarded));
}

void parking_close(struct fleet *fleet)
{
    for (struct link *link; (link = list_pop(&fleet->moves));)
        end_move(CONTAINER_OF(link, struct move, link), NULL, "the service is stopping");
}

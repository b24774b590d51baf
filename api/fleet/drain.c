/* Until `api.fleet.drain` has passed, running sandboxes and forwarded requests go on, and paused
 * sandboxes are parked. Then those that would pause at their timeout are parked too. */
#include "api/fleet/state.h"
#include "api/sandboxes/template.h"
#include "api/templates/catalog.h"
#include "base/clock.h"

enum {
    DRAIN_STEP_MS = 50,
    DRAIN_PARKING_MS = 2 * 60 * 1000, /* After the wait for running sandboxes. */
    DRAIN_MOVES = 8,                  /* At once. */
    DRAIN_REFUSALS = 10,              /* Of a sandbox to save its files. */
};

static void on_left(void *owner, UNUSED json_t *result, UNUSED const char *failure)
{
    loop_stop(((struct fleet *)owner)->api->loop);
}

static void leave(struct fleet *fleet)
{
    say("this node has drained: it parked %zu sandboxes, and keeps %zu, which are reported as gone "
        "until it starts again",
        (size_t)fleet->status.parked, fleet->api->by_id.count);
    fleet->drain.left = (struct api_wait){.done = on_left, .owner = fleet};
    session_call(fleet, "leave", json_object(), &fleet->drain.left);
    fleet->has_left = true;
}

static bool is_to_be_parked(const struct api_sandbox *sandbox, bool is_late)
{
    if (is_late && sandbox->move.refusals >= DRAIN_REFUSALS)
        return false;
    return sandbox_is_paused(sandbox) ||
           (is_late && strcmp(json_text(sandbox->record, "on_timeout"), "kill") != 0);
}

/* Returns whether there is more to wait for. */
static bool park_some(struct fleet *fleet, bool is_late)
{
    size_t moves = 0;
    bool waits = false;
    LIST_EACH (link, &fleet->moves)
        moves++;
    LIST_EACH (link, &fleet->api->sandboxes) {
        struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        bool wanted = sandbox->named && is_to_be_parked(sandbox, is_late);
        waits |= wanted || sandbox->state == SANDBOX_ENDING || (sandbox->named && !is_late);
        if (wanted && moves < DRAIN_MOVES && !sandbox_is_changing(sandbox) &&
            sandbox->move.state == MOVE_NONE && sandbox->move.retry_ms <= clock_ms()) {
            parking_start(sandbox);
            moves++;
        }
    }
    return waits || moves;
}

static void step(void *owner)
{
    struct fleet *fleet = owner;
    const struct catalog *catalog = fleet->api->catalog;
    int64_t elapsed_ms = clock_ms() - fleet->drain.began_ms;
    bool is_late = elapsed_ms >= fleet->spec->drain_ms;
    bool has_work = fleet->forwards || fleet->transfer_count || !list_empty(&catalog->builds) ||
                    !list_empty(&catalog->snapshots);
    /* By the second heartbeat every other node has heard that this one is draining. */
    bool waits = park_some(fleet, is_late) || (has_work && !is_late) ||
                 elapsed_ms < 2 * session_heartbeat_ms(fleet);
    if (waits && elapsed_ms < fleet->spec->drain_ms + DRAIN_PARKING_MS)
        timer_start(&fleet->drain.step, DRAIN_STEP_MS);
    else
        leave(fleet);
}

void fleet_drain(struct fleet *fleet)
{
    struct api *api = fleet->api;
    if (api->draining)
        return;
    say("draining; a second signal stops this node at once");
    api->draining = true;
    pools_replace(api);
    session_beat(fleet);
    fleet->drain.began_ms = clock_ms();
    timer_init(&fleet->drain.step, api->loop, step, fleet);
    timer_start(&fleet->drain.step, 0);
}

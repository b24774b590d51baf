/* After a restart: finds the supervisors of the stored sandboxes in the registry. */
#include "api/sandboxes/private.h"
#include "base/clock.h"
#include "base/dispatch.h"
#include "sandbox/control/client.h"

#include <unistd.h>

enum { ENDING_MS = 5000, ENDING_PAUSE_US = 5000 };

/* By id, the index of the entry that is alive. */
static json_t *index_supervisors(const struct registry_list *list)
{
    json_t *index = must_have(json_object());
    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i].alive)
            json_object_set_new(index, registry_text(&list->entries[i], "id"),
                                json_integer((json_int_t)i));
    return index;
}

static bool take_over(struct api_sandbox *sandbox, const struct registry_entry *entry,
                      struct problem *problem)
{
    AUTO_CLOSE int control = sandbox_connect(entry, problem);
    AUTO_CLOSE int channel = -1;
    if (control < 0 || sandbox_ask(control, json_pack("{ss}", "type", "manage"), &channel, problem))
        return false;
    AUTO_BUF struct buf storage = {0};
    struct message ready;
    if (!message_receive(channel, SANDBOX_ANSWER_MS, &storage, &ready))
        return problem_set(problem, "its supervisor did not answer");
    bool usable =
        message_is(&ready, "ready") && ready.fd_count == 1 && json_object_get(ready.json, "limits");
    if (usable) {
        sandbox_take_ready(sandbox, &ready);
        sandbox_set_state(sandbox,
                          message_flag(&ready, "paused") ? SANDBOX_FROZEN : SANDBOX_RUNNING);
        record_set(sandbox, "end_ms", json_integer(message_number(&ready, "end_ms")));
        sandbox_connect_supervisor(sandbox, channel);
        channel = -1;
    }
    message_release(&ready);
    return usable || problem_set(problem, "it is ending");
}

/* A supervisor that is ending, as after a pause, takes no connection. A resume must not give its id
 * to a second one meanwhile. The wait is spent from `patience_ms`, which all sandboxes share. */
static bool ends_soon(struct registry_entry *entry, int64_t *patience_ms)
{
    int64_t deadline = clock_ms() + *patience_ms;
    while (registry_refresh(entry) && entry->alive) {
        if ((*patience_ms = deadline - clock_ms()) <= 0)
            return false;
        usleep(ENDING_PAUSE_US);
    }
    return true;
}

static void adopt(struct api *api, json_t *record, struct registry_entry *entry,
                  int64_t *patience_ms)
{
    struct api_sandbox *sandbox = sandbox_new(api, json_incref(record), SANDBOX_SAVED);
    struct api_key *key = api_keys_find_owner(api->keys, json_text(record, "owner"));
    struct problem problem;
    bool running = entry && take_over(sandbox, entry, &problem);
    if (entry && !running && !ends_soon(entry, patience_ms))
        say("cannot take over the sandbox %s: %s", sandbox->id, problem.text);
    if (!running && !saved_files_exist(api, sandbox->id)) {
        sandbox_lose_supervisor(sandbox, NULL);
    } else if (key) {
        sandbox_give_to(sandbox, key);
        sandbox->admitted = true;
    } else {
        say("the key of the sandbox %s is no longer in the policy, so nobody can use it; its saved "
            "files stay in %s",
            sandbox->id, api->directory);
        if (running)
            sandbox_call(sandbox, json_pack("{ss}", "type", "kill"), NULL);
    }
}

struct api_sandbox *sandbox_adopt_saved(struct api *api, struct api_key *key, json_t *record)
{
    struct api_sandbox *sandbox = sandbox_new(api, record, SANDBOX_SAVED);
    sandbox_give_to(sandbox, key);
    sandbox->admitted = true;
    return sandbox;
}

bool sandboxes_adopt(struct api *api, struct problem *problem)
{
    CLEANUP(registry_list_free) struct registry_list list;
    json_t *records = registry_list(&list, problem) ? records_read(api, problem) : NULL;
    if (!records)
        return false;
    json_t *index = index_supervisors(&list);
    int64_t patience_ms = ENDING_MS;
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        int64_t at = json_count(index, json_text(record, "id"), -1);
        adopt(api, record, at < 0 ? NULL : &list.entries[at], &patience_ms);
    }
    json_decref(index);
    json_decref(records);
    return true;
}

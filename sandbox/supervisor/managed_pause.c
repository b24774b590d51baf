/* The deadline, pauses and snapshots of a sandbox of `yett api`. */
#include "base/clock.h"
#include "base/file.h"
#include "sandbox/fs/saved.h"
#include "sandbox/supervisor/managed_state.h"

#include <unistd.h>

enum { FAILED_PAUSE_RETRY_MS = 5000, LEAST_RESUMED_MS = 5 * 60 * 1000 };

/* It is frozen meanwhile, but for its manager and its deadline it is running. */
bool managed_is_in_snapshot(const struct managed *m)
{
    return json_array_size(m->snapshots.questions) > 0;
}

static void send_state(struct supervisor *s)
{
    struct managed *m = s->managed;
    const char *state = m->saving                                 ? "saving"
                        : s->paused && !managed_is_in_snapshot(m) ? "frozen"
                                                                  : "running";
    managed_send(m, (struct message){json_pack("{ss ss sI}", "type", "state", "state", state,
                                               "end_ms", (json_int_t)m->end_ms)});
}

static void on_saved(void *owner, const char *failure)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    struct problem problem;
    if (!failure && s->plan.image &&
        !file_write(s->launch->managed->saved_path, SLICE(""), 0600, FILE_REPLACE, &problem))
        failure = problem.text;
    json_t *question = m->pause;
    bool ends = m->saving && !failure;
    m->pause = NULL;
    m->saving = ends;
    if (failure) {
        say("%s", failure);
        /* At a timeout it stays frozen, so that nothing is lost. */
        if (question && s->phase == PHASE_RUNNING)
            supervisor_resume(s);
        send_state(s);
    }
    if (question)
        managed_answer(m, question, failure, NULL);
    json_decref(question);
    if (ends)
        managed_end_now(s, CAUSE_STOPPED, 0, "");
}

static bool can_save(const struct supervisor *s, struct problem *problem)
{
    if (s->had_lease)
        return problem_set(problem, "the sandbox was handed a lease, which must not reach a disk; "
                                    "pause it with its memory");
    return !plan_copies_on_write(&s->plan) ||
           problem_set(problem, "the changes to a template's `workspace` cannot be saved; pause it "
                                "with its memory");
}

/* `question` is NULL at a timeout. It is answered unless this fails. */
static bool pause_and_save(struct supervisor *s, bool keep_memory, json_t *question,
                           struct problem *problem)
{
    const struct launch_managed *terms = s->launch->managed;
    struct managed *m = s->managed;
    bool saves = can_save(s, problem);
    if (s->paused && !keep_memory && !s->snapshot.process && access(terms->saved_path, F_OK) == 0) {
        m->saving = true;
        m->pause = json_incref(question);
        send_state(s);
        on_saved(s, NULL);
        return true;
    }
    if (s->paused || s->snapshot.process)
        return problem_set(problem,
                           "the sandbox is paused already, or its files are not saved yet");
    if (!saves && !keep_memory && question)
        return false;
    bool saves_memory = keep_memory && snapshot_can_keep_memory(s);
    m->saving = saves && (!keep_memory || saves_memory);
    if (!supervisor_pause(s, problem)) {
        m->saving = false;
        return false;
    }
    if (!saves) {
        if (question)
            managed_answer(m, question, NULL, NULL);
        return true;
    }
    m->pause = json_incref(question);
    struct image_name name = {terms->paused_image, terms->paused_owner};
    if (!s->plan.image) {
        bool saved =
            saved_write(&s->plan, s->jail.user_namespace, m->store, terms->saved_path, problem);
        on_saved(s, saved ? NULL : problem->text);
    } else if (!snapshot_start(s, name, saves_memory ? SNAPSHOT_ALL : SNAPSHOT_FILES, on_saved, s,
                               problem)) {
        on_saved(s, problem->text);
    }
    return true;
}

void managed_on_deadline(void *owner)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    struct problem problem;
    if (m->on_timeout == TIMEOUT_KILLS) {
        managed_end_now(s, CAUSE_TIMEOUT, STATUS_TIMEOUT, "the sandbox reached its timeout");
    } else if (!pause_and_save(s, m->on_timeout == TIMEOUT_PAUSES, NULL, &problem)) {
        say("cannot pause at the timeout: %s", problem.text);
        timer_start(&m->deadline, FAILED_PAUSE_RETRY_MS);
    }
}

void managed_set_deadline(struct managed *m, const json_t *terms)
{
    const char *action = json_string_value(json_object_get(terms, "on_timeout"));
    m->on_timeout = strcmp(action, "pause") == 0  ? TIMEOUT_PAUSES
                    : strcmp(action, "save") == 0 ? TIMEOUT_SAVES
                                                  : TIMEOUT_KILLS;
    m->end_ms = json_integer_value(json_object_get(terms, "end_ms"));
    timer_start(&m->deadline, GREATER(m->end_ms - clock_wall_ms(), 0));
}

void managed_on_pause_changed(struct supervisor *s)
{
    struct managed *m = s->managed;
    if (!m || m->phase != CLAIMED || managed_is_in_snapshot(m))
        return;
    if (!s->paused)
        unlink(s->launch->managed->saved_path);
    if (s->paused) {
        timer_stop(&m->deadline);
    } else if (!timer_running(&m->deadline)) {
        /* `yett resume` gives no deadline. */
        m->end_ms = GREATER(m->end_ms, clock_wall_ms() + LEAST_RESUMED_MS);
        timer_start(&m->deadline, m->end_ms - clock_wall_ms());
    }
    send_state(s);
}

void managed_on_run(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    managed_set_deadline(s->managed, message->json);
    if (!managed_is_in_snapshot(s->managed))
        supervisor_resume(s);
    send_state(s);
    managed_answer(s->managed, message->json, NULL, NULL);
}

void managed_on_pause(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct problem problem;
    if (!pause_and_save(s, message_flag(message, "memory"), message->json, &problem))
        managed_answer(s->managed, message->json, problem.text, NULL);
}

static void on_snapshot_done(struct supervisor *s, const json_t *question, const char *refusal)
{
    managed_answer(s->managed, question, refusal, NULL);
    if (s->paused && s->phase == PHASE_RUNNING)
        managed_on_pause_changed(s); /* `yett pause` came meanwhile. */
}

void managed_on_snapshot(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    m->snapshots =
        (struct managed_snapshots){s, m->store, on_snapshot_done, m->snapshots.questions};
    managed_snapshots_add(&m->snapshots, message->json);
}

#include "sandbox/supervisor/managed_snapshots.h"

#include "base/file.h"
#include "sandbox/fs/saved.h"
#include "sandbox/supervisor/state.h"

static const char *first_text(const struct managed_snapshots *queue, const char *member)
{
    return json_string_value(json_object_get(json_array_get(queue->questions, 0), member));
}

static void answer_first(struct managed_snapshots *queue, const char *refusal)
{
    json_auto_t *question = json_incref(json_array_get(queue->questions, 0));
    json_array_remove(queue->questions, 0);
    queue->on_done(queue->supervisor, question, refusal);
}

static bool check_possible(const struct supervisor *s, struct problem *problem)
{
    if (s->had_lease)
        return snapshot_is_possible(s, problem);
    if (plan_copies_on_write(&s->plan))
        return problem_set(problem, "the changes to a template's `workspace` cannot be saved; use "
                                    "a template that has none");
    return (s->phase == PHASE_RUNNING && !s->paused) ||
           problem_set(problem, "the sandbox has been paused or is ending");
}

static bool save_files(struct managed_snapshots *queue, struct problem *problem)
{
    struct supervisor *s = queue->supervisor;
    if (!supervisor_pause(s, problem))
        return false;
    bool saved = saved_write(&s->plan, s->jail.user_namespace, queue->store,
                             first_text(queue, "path"), problem);
    supervisor_resume(s);
    return saved;
}

static void serve(struct managed_snapshots *queue);

static void on_committed(void *owner, const char *refusal)
{
    struct managed_snapshots *queue = owner;
    struct problem problem;
    if (!refusal && !file_write(first_text(queue, "path"), SLICE(""), 0600, FILE_REPLACE, &problem))
        refusal = problem.text;
    answer_first(queue, refusal);
    serve(queue);
}

static void serve(struct managed_snapshots *queue)
{
    struct supervisor *s = queue->supervisor;
    while (json_array_size(queue->questions)) {
        struct problem problem;
        struct image_name name = {first_text(queue, "image"), s->launch->managed->paused_owner};
        bool ok =
            check_possible(s, &problem) &&
            (s->plan.image ? snapshot_start(s, name, SNAPSHOT_ALL, on_committed, queue, &problem)
                           : save_files(queue, &problem));
        if (ok && s->plan.image)
            return;
        answer_first(queue, ok ? NULL : problem.text);
    }
}

void managed_snapshots_add(struct managed_snapshots *queue, json_t *question)
{
    if (!queue->questions)
        queue->questions = must_have(json_array());
    json_array_append(queue->questions, question);
    if (json_array_size(queue->questions) == 1)
        serve(queue);
}

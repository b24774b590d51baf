#include "cli/watch/questions.h"

#include "base/clock.h"
#include "base/json.h"
#include "sandbox/control/client.h"

const struct answer_words answers[ANSWER_COUNT] = {
    [ANSWER_ONCE] = {"once", "allow once", 'y'},
    [ANSWER_RUN] = {"run", "for this run", 'r'},
    [ANSWER_ALWAYS] = {"always", "always", 'a'},
    [ANSWER_NO] = {"no", "refuse", 'n'},
};

enum watch_answer answer_named(struct slice name)
{
    enum watch_answer answer = 0;
    while (answer < ANSWER_COUNT && !slice_equal(name, slice_of(answers[answer].name)))
        answer++;
    return answer;
}

static struct question read_question(const struct watched_sandbox *sandbox, json_t *listed)
{
    struct question question = {sandbox, json_text(listed, "id"),
                                .rule = json_text(listed, "rule")};
    const char *method = json_text(listed, "method");
    AUTO_BUF struct buf request = {0};
    buf_printf(&request, "%s%s%s", method, *method ? " " : "", json_text(listed, "url"));
    question.request = must_have(slice_duplicate(buf_slice(&request)));
    if (!event_host(&(struct audit_event){.json = listed}, &question.host))
        question.host = (struct host){0};
    question.count = GREATER(json_integer_value(json_object_get(listed, "count")), 1);
    if (rfc3339_parse(slice_of(json_text(listed, "expires")), &question.expires_ms))
        question.seconds_left = GREATER(question.expires_ms - clock_wall_ms(), 0) / 1000;
    const json_t *offered = json_object_get(listed, "answers");
    for (size_t i = 0; i < json_array_size(offered); i++) {
        enum watch_answer answer = answer_named(json_slice(json_array_get(offered, i)));
        if (answer < ANSWER_COUNT)
            question.offered[answer] = true;
    }
    return question;
}

/* Takes the question. */
static void insert(struct questions *questions, struct question question)
{
    size_t at = questions->count;
    while (at && questions->at[at - 1].expires_ms > question.expires_ms)
        at--;
    questions->total++;
    if (at == QUESTIONS_SHOWN) {
        free(question.request);
        return;
    }
    if (questions->count == QUESTIONS_SHOWN)
        free(questions->at[--questions->count].request);
    memmove(&questions->at[at + 1], &questions->at[at],
            (questions->count++ - at) * sizeof question);
    questions->at[at] = question;
}

void questions_refresh(struct questions *questions, const struct watched *watched)
{
    questions_free(questions);
    LIST_EACH (link, &watched->sandboxes) {
        const struct watched_sandbox *sandbox = CONTAINER_OF(link, struct watched_sandbox, link);
        const json_t *listed = json_object_get(sandbox->entry.state, "questions");
        for (size_t i = 0; sandbox->entry.alive && i < json_array_size(listed); i++)
            insert(questions, read_question(sandbox, json_array_get(listed, i)));
    }
}

void questions_free(struct questions *questions)
{
    for (size_t i = 0; i < questions->count; i++)
        free(questions->at[i].request);
    questions->count = questions->total = 0;
}

bool question_answer(const struct watched_sandbox *sandbox, const char *id,
                     enum watch_answer answer, struct problem *problem)
{
    AUTO_CLOSE int connection = sandbox_connect(&sandbox->entry, problem);
    if (connection < 0)
        return false;
    json_t *request =
        json_pack("{ss ss ss}", "type", "answer", "id", id, "answer", answers[answer].name);
    return sandbox_ask(connection, request, NULL, problem) == SANDBOX_DONE;
}

/* The sandbox's requests that wait for approval. They are listed in the registry, where `yett
 * watch` finds them, and their answers come over the control socket. */
#include "policy/add_allow.h"
#include "sandbox/supervisor/state.h"

#include <unistd.h>

/* A policy that the sandbox can write, even for a moment, is not edited on its behalf. */
static bool may_edit_policy(const struct supervisor *s)
{
    char real[PATH_MAX];
    const char *path = s->launch->policy_path;
    if (!path || !realpath(path, real) || access(real, W_OK) != 0)
        return false;
    for (size_t i = 0; i < s->plan.share_count; i++) {
        const struct share *share = &s->plan.shares[i];
        if (share->kind == SHARE_WRITABLE &&
            (path_beneath(real, share->source) || path_beneath(path, share->source)))
            return false;
    }
    return true;
}

static json_t *offered_answers(const struct supervisor *s, const struct message *question)
{
    if (!message_flag(question, "may_approve"))
        return json_pack("[s]", "no");
    if (message_flag(question, "unlisted") && may_edit_policy(s))
        return json_pack("[ssss]", "once", "run", "always", "no");
    return json_pack("[sss]", "once", "run", "no");
}

void questions_list(void *owner, json_t *list)
{
    struct supervisor *s = owner;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *question = json_array_get(list, i);
        json_object_set_new(question, "answers", offered_answers(s, &(struct message){question}));
    }
    if (json_array_size(list) && !s->has_asked)
        say("a request waits for approval; answer it in another terminal, with `yett watch %s`",
            s->plan.id);
    s->has_asked |= json_array_size(list) > 0;
    registry_update(&s->entry, json_pack("{sO}", "questions", list));
}

static json_t *find_question(const struct supervisor *s, const char *id)
{
    json_t *list = json_object_get(s->entry.state, "questions");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(message_text(&(struct message){json_array_get(list, i)}, "id"), id) == 0)
            return json_array_get(list, i);
    return NULL;
}

static bool is_offered(json_t *question, const char *answer)
{
    json_t *answers = json_object_get(question, "answers");
    for (size_t i = 0; i < json_array_size(answers); i++)
        if (strcmp(json_string_value(json_array_get(answers, i)), answer) == 0)
            return true;
    return false;
}

bool questions_answer(struct supervisor *s, const char *id, const char *answer, json_t **change,
                      struct problem *problem)
{
    json_t *question = find_question(s, id);
    if (!question)
        return problem_set(problem, "that question is no longer open");
    if (!is_offered(question, answer))
        return problem_set(problem, "that answer is not among those that the question offers");
    const char *rule = message_text(&(struct message){question}, "rule");
    if (strcmp(answer, "always") == 0 &&
        !policy_file_add_allow(s->launch->policy_path, rule, problem))
        return false;
    json_t *answered = must_have(
        json_pack("{ss ss so}", "question", id, "answer", answer, "by", control_server_caller()));
    if (strcmp(answer, "once") == 0 || strcmp(answer, "no") == 0) {
        attachment_answer(s->attachment, answered);
        return true;
    }
    json_object_update_new(answered,
                           json_pack("{ss ss si}", "op", "allow", "rule", rule, "for_ms", 0));
    *change = answered;
    return true;
}

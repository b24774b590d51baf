/* Carries changes of a sandbox's own rules to the worker and to the record. The worker is sent one
 * list at a time, so changes that come meanwhile go together, and a change is answered only once
 * the worker has applied a list that holds it. */
#include "base/clock.h"
#include "gateway/keeper/client.h"
#include "gateway/keeper/live_rules.h"
#include "gateway/keeper/questions.h"

enum { UNANSWERED_CHANGES = 1024 };

struct client_rules {
    json_t *list;                   /* NULL until a change has been accepted. */
    uint64_t edited, sent, applied; /* Each edit of the list has the next number. */
    struct link answers;
    size_t answer_count;
    struct timer expiry;
};

struct pending_answer {
    struct link link;
    uint64_t edit; /* It waits for this one to be applied. */
    char *refusal; /* NULL if it was accepted. */
};

static void answer_free(struct link *link)
{
    struct pending_answer *answer = CONTAINER_OF(link, struct pending_answer, link);
    free(answer->refusal);
    free(answer);
}

static void send_answers(struct client *client)
{
    struct client_rules *rules = client->rules;
    LIST_EACH (link, &rules->answers) {
        const struct pending_answer *answer = CONTAINER_OF(link, struct pending_answer, link);
        if (answer->edit > rules->applied)
            return;
        AUTO_FREE char *saved =
            answer->refusal ? NULL : must_have(json_dumps(rules->list, JSON_COMPACT));
        client_reply(client, answer->refusal
                                 ? protocol_why("rules_refused", answer->refusal)
                                 : (struct message){json_pack("{ss}", "type", "rules_changed"),
                                                    slice_of(saved)});
        list_remove(link);
        answer_free(link);
        rules->answer_count--;
    }
}

static void send_list(struct client *client)
{
    struct client_rules *rules = client->rules;
    if (rules->sent != rules->applied || rules->sent == rules->edited)
        return;
    rules->sent = rules->edited;
    worker_process_order(client->keeper,
                         json_pack("{ss sI sO}", "type", "overlay", "serial",
                                   (json_int_t)client->serial, "list", rules->list),
                         -1);
}

/* Takes the list. */
static void use_list(struct client *client, json_t *list)
{
    struct client_rules *rules = client->rules;
    json_decref(rules->list);
    rules->list = list;
    rules->edited++;
    send_list(client);
    int64_t next_ms = live_rules_next_expiry(list);
    if (next_ms)
        timer_start(&rules->expiry, GREATER(next_ms - clock_ms(), 1));
    else
        timer_stop(&rules->expiry);
}

static struct audit_log *begin_event(const struct client *client, const char *event, const char *op)
{
    struct audit_log *log = client->keeper->log;
    audit_begin(log, "lifecycle", client->id);
    audit_string(log, "event", event);
    audit_string(log, "op", op);
    return log;
}

static void record_expiry(void *client, const char *op, const char *rule)
{
    struct audit_log *log = begin_event(client, "rule_expired", op);
    audit_string(log, "rule", rule);
    audit_end(log);
}

static void on_expiry(void *owner)
{
    struct client *client = owner;
    if (!client_is_served(client))
        return;
    use_list(client, live_rules_expire(client->rules->list, clock_ms(), record_expiry, client));
    /* Or its first traffic would meet the list that is still being held for it. */
    worker_process_need(client->keeper);
}

static void record_list(struct audit_log *log, const struct message *change, const char *name)
{
    const json_t *texts = json_object_get(change->json, name);
    audit_list_begin(log, name);
    for (size_t i = 0; i < json_array_size(texts); i++)
        audit_list_item(log, slice_of(json_string_value(json_array_get(texts, i))));
    audit_list_end(log);
}

/* A refused rule is not quoted, since it may be a URL with a password in it. */
static void record_change(const struct client *client, const struct message *change,
                          const char *refusal)
{
    const char *op = message_text(change, "op");
    struct audit_log *log = begin_event(client, refusal ? "rules_refused" : "rules_changed", op);
    audit_string(log, "by", message_text(change, "by"));
    if (refusal) {
        audit_string(log, "reason", refusal);
    } else if (strcmp(op, "narrow") == 0) {
        audit_bool(log, "internet", message_flag(change, "internet"));
        record_list(log, change, "allow");
        record_list(log, change, "deny");
    } else {
        audit_string(log, "rule", message_text(change, "rule"));
        audit_number(log, "for_ms", message_number(change, "for_ms"));
    }
    audit_end(log);
    audit_log_flush(log);
}

static struct client_rules *obtain_rules(struct client *client)
{
    if (!client->rules) {
        client->rules = must_calloc(1, sizeof *client->rules);
        timer_init(&client->rules->expiry, client->keeper->loop, on_expiry, client);
    }
    return client->rules;
}

/* Other users of a shared gateway are bound by its policy, which an allow would widen. */
static struct rule_editor editor_for(const struct client *client)
{
    const struct keeper *keeper = client->keeper;
    return (struct rule_editor){policy_ruleset(keeper->current->policy, slice_of(client->ruleset)),
                                client->is_owner || keeper->run, clock_ms()};
}

void client_rules_change(void *owner, struct message *change)
{
    struct client *client = owner;
    struct client_rules *rules = obtain_rules(client);
    struct rule_editor editor = editor_for(client);
    if (!editor.ruleset || rules->answer_count == UNANSWERED_CHANGES) {
        client_reject(client, editor.ruleset ? "too many changes of rules are waiting for an answer"
                                             : "a reload has removed its policy");
        return;
    }
    struct problem problem;
    json_t *list = live_rules_change(rules->list, change, &editor, &problem);
    record_change(client, change, list ? NULL : problem.text);
    if (list) {
        questions_on_granted(client, change);
        use_list(client, list);
    }
    struct pending_answer *answer = must_calloc(1, sizeof *answer);
    answer->edit = rules->edited;
    answer->refusal = list ? NULL : must_have(strdup(problem.text));
    list_append(&rules->answers, &answer->link);
    rules->answer_count++;
    send_answers(client);
    if (rules->answer_count)
        worker_process_need(client->keeper);
}

bool client_rules_resume(struct client *client, struct slice saved, struct problem *problem)
{
    if (!saved.len)
        return true;
    struct rule_editor editor = editor_for(client);
    json_t *list = live_rules_load(saved, &editor, problem);
    if (!list)
        return problem_prefix(problem, "cannot restore the sandbox's own rules");
    obtain_rules(client);
    use_list(client, list);
    return true;
}

void client_rules_on_applied(struct client *client)
{
    if (!client->rules || !client_is_served(client))
        return;
    client->rules->applied = client->rules->sent;
    send_list(client);
    send_answers(client);
}

void client_rules_free(struct client *client)
{
    struct client_rules *rules = client->rules;
    if (!rules)
        return;
    for (struct link *link; (link = list_pop(&rules->answers));)
        answer_free(link);
    timer_stop(&rules->expiry);
    json_decref(rules->list);
    free(rules);
}

/* Carries changes of a sandbox's own rules to the worker and to the record. The worker is sent one
 * list at a time, so changes that come meanwhile go together, and a change is answered only once
 * the worker has applied a list that holds it. */
#include "base/clock.h"
#include "gateway/keeper/client.h"
#include "gateway/keeper/live_rules.h"
#include "gateway/keeper/questions.h"
#include "gateway/keeper/rule_events.h"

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
    json_t *reply;
};

static void answer_free(struct link *link)
{
    struct pending_answer *answer = CONTAINER_OF(link, struct pending_answer, link);
    json_decref(answer->reply);
    free(answer);
}

static void send_answers(struct client *client)
{
    struct client_rules *rules = client->rules;
    LIST_EACH (link, &rules->answers) {
        const struct pending_answer *answer = CONTAINER_OF(link, struct pending_answer, link);
        if (answer->edit > rules->applied)
            return;
        bool refused = message_is(&(struct message){answer->reply}, "rules_refused");
        AUTO_FREE char *saved = refused ? NULL : must_have(json_dumps(rules->list, JSON_COMPACT));
        client_reply(client, (struct message){json_incref(answer->reply), slice_of(saved)});
        list_remove(link);
        answer_free(link);
        rules->answer_count--;
    }
}

/* Takes the reply. */
static void queue_answer(struct client *client, json_t *reply)
{
    struct client_rules *rules = client->rules;
    struct pending_answer *answer = must_calloc(1, sizeof *answer);
    *answer = (struct pending_answer){.edit = rules->edited, .reply = must_have(reply)};
    list_append(&rules->answers, &answer->link);
    rules->answer_count++;
    send_answers(client);
    if (rules->answer_count)
        worker_process_need(client->keeper);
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

static void record_expiry(void *owner, const char *op, const char *rule)
{
    const struct client *client = owner;
    rule_events_expired(client->keeper->log, client->id, op, rule);
}

static void on_expiry(void *owner)
{
    struct client *client = owner;
    if (!client_is_served(client))
        return;
    use_list(client, live_rules_expire(client->rules->list, clock_ms(), record_expiry, client));
    /* Otherwise a worker that has yet to start would apply the old list to the first traffic. */
    worker_process_need(client->keeper);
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

/* `reply_type` is that of the message which follows once an accepted change is in force. */
static bool change_rules(struct client *client, const struct message *change,
                         const struct rule_editor *editor, const char *reply_type,
                         struct problem *problem)
{
    struct client_rules *rules = obtain_rules(client);
    json_t *list = live_rules_change(rules->list, change, editor, problem);
    if (!list) {
        rule_events_refused(client->keeper->log, client->id, change, problem->text);
        return false;
    }
    json_auto_t *lifted = live_rules_lifted_asks(list, change, editor->ruleset);
    rule_events_changed(client->keeper->log, client->id, change, lifted);
    questions_on_granted(client, change);
    use_list(client, list);
    queue_answer(client, json_pack("{ss sO*}", "type", reply_type, "lifted_asks",
                                   json_array_size(lifted) ? lifted : NULL));
    return true;
}

static const char *why_unchangeable(struct client *client, const struct rule_editor *editor)
{
    if (!editor->ruleset)
        return "a reload has removed its policy";
    return obtain_rules(client)->answer_count == UNANSWERED_CHANGES
               ? "too many changes of rules are waiting for an answer"
               : NULL;
}

void client_rules_change(void *owner, struct message *change)
{
    struct client *client = owner;
    struct rule_editor editor = editor_for(client);
    struct problem problem;
    const char *why = why_unchangeable(client, &editor);
    if (why)
        client_reject(client, why);
    else if (!change_rules(client, change, &editor, "rules_changed", &problem))
        queue_answer(client, protocol_why("rules_refused", problem.text).json);
}

bool client_rules_grant(struct client *client, const struct message *change,
                        struct problem *problem)
{
    struct rule_editor editor = editor_for(client);
    const char *why = why_unchangeable(client, &editor);
    return why ? problem_set(problem, "%s", why)
               : change_rules(client, change, &editor, "rules_granted", problem);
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
    /* A sandbox can use a new rule and end before the worker has reported that it is in force. */
    if (!client->rules || !(client_is_served(client) || client->state == CLIENT_LEAVING))
        return;
    client->rules->applied = client->rules->sent;
    if (client_is_served(client))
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

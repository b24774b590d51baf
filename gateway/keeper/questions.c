#include "gateway/keeper/questions.h"

#include "base/clock.h"
#include "base/table.h"
#include "gateway/keeper/live_rules.h"
#include "gateway/keeper/rule_events.h"
#include "gateway/keeper/webhook.h"
#include "tenant/tenant.h"

#include <inttypes.h>

enum { SHOW_DELAY_MS = 20, ID_BYTES = 17 };

struct questions {
    struct keeper *keeper;
    struct table askers, waiters;
    size_t count;
    struct webhook *webhook; /* NULL until one is called. */
};

/* A sandbox that has asked lately, or that has `rules`. */
struct asker {
    struct table_entry entry;
    struct questions *all;
    uint64_t serial;
    struct link questions;
    size_t count;
    int64_t paid_until_ms; /* Each new question moves this on by QUESTION_PERIOD_MS. */
    struct timer show, forget;
    json_t *rules; /* What the webhook has allowed, if it has no supervisor; else NULL. */
};

struct question {
    struct link link, waiters;
    struct asker *asker;
    char id[ID_BYTES];
    struct message asked; /* The first waiter's message. */
    size_t waiter_count;
    bool granted; /* Its answer is on record, and the new rule is on its way to the worker. */
    struct webhook_call *call;
};

struct waiter {
    struct table_entry entry;
    struct link link;
    struct question *question;
    struct waiter_key {
        struct channel *thread;
        uint64_t ticket;
    } key;
    int64_t expires_wall_ms;
};

struct arrival {
    struct keeper *keeper;
    struct channel *thread;
};

#define KEY_OF(value) ((struct slice){(const char *)&(value), sizeof(value)})

static const char *text_of(const struct question *question, const char *member)
{
    return message_text(&question->asked, member);
}

static json_t *describe(const struct question *question)
{
    char expires[RFC3339_BYTES];
    const struct waiter *first = CONTAINER_OF(list_first(&question->waiters), struct waiter, link);
    rfc3339_format(first->expires_wall_ms, expires);
    return must_have(json_pack(
        "{ss ss ss ss ss sb sI ss%}", "id", question->id, "sandbox", text_of(question, "sandbox"),
        "method", text_of(question, "method"), "url", text_of(question, "url"), "rule",
        text_of(question, "rule"), "unlisted", message_flag(&question->asked, "unlisted"), "count",
        (json_int_t)question->waiter_count, "expires", expires, sizeof expires));
}

static bool may_approve(const struct client *client)
{
    return client->is_owner || client->keeper->run;
}

static void show_to_supervisor(void *owner)
{
    struct asker *asker = owner;
    struct client *client = control_find_client(asker->all->keeper, asker->serial);
    if (!client || client->state != CLIENT_ATTACHED)
        return;
    json_t *list = must_have(json_array());
    LIST_EACH (link, &asker->questions) {
        json_t *one = describe(CONTAINER_OF(link, struct question, link));
        json_object_set_new(one, "may_approve", json_boolean(may_approve(client)));
        json_array_append_new(list, one);
    }
    client_reply(client, (struct message){json_pack("{ss so}", "type", "questions", "list", list)});
}

static void asker_free(void *owner)
{
    struct asker *asker = owner;
    timer_stop(&asker->show);
    timer_stop(&asker->forget);
    table_remove(&asker->all->askers, &asker->entry);
    json_decref(asker->rules);
    free(asker);
}

static void asker_changed(struct asker *asker)
{
    if (!timer_running(&asker->show))
        timer_start(&asker->show, SHOW_DELAY_MS);
    if (asker->count || asker->rules)
        timer_stop(&asker->forget);
    else
        timer_start(&asker->forget, (int64_t)QUESTION_BURST * QUESTION_PERIOD_MS);
}

static struct asker *find_asker(struct questions *all, uint64_t serial)
{
    struct table_entry *entry = all ? table_find(&all->askers, KEY_OF(serial)) : NULL;
    return entry ? CONTAINER_OF(entry, struct asker, entry) : NULL;
}

static struct asker *obtain_asker(struct keeper *keeper, uint64_t serial)
{
    if (!keeper->questions) {
        keeper->questions = must_calloc(1, sizeof *keeper->questions);
        keeper->questions->keeper = keeper;
    }
    struct asker *asker = find_asker(keeper->questions, serial);
    if (asker)
        return asker;
    asker = must_calloc(1, sizeof *asker);
    *asker = (struct asker){.all = keeper->questions, .serial = serial};
    timer_init(&asker->show, keeper->loop, show_to_supervisor, asker);
    timer_init(&asker->forget, keeper->loop, asker_free, asker);
    if (!table_add(&asker->all->askers, &asker->entry, KEY_OF(asker->serial)))
        must_have(NULL);
    return asker;
}

static struct audit_log *begin_event(const struct question *question, const char *type)
{
    struct audit_log *log = question->asker->all->keeper->log;
    audit_begin(log, type, text_of(question, "sandbox"));
    audit_string(log, "question_id", question->id);
    if (*text_of(question, "method"))
        audit_string(log, "method", text_of(question, "method"));
    audit_string(log, "url", text_of(question, "recorded_url"));
    return log;
}

static void record_answer(const struct question *question, const char *answer, const char *by)
{
    struct audit_log *log = begin_event(question, "answer");
    audit_string(log, "answer", answer);
    if (by)
        audit_string(log, "by", by);
    audit_end(log);
}

static void record_grant(struct question *question, const struct message *change)
{
    question->granted = true;
    record_answer(question, message_text(change, "answer"), message_text(change, "by"));
}

/* Frees the question with its last waiter, and returns whether it did. */
static bool remove_waiter(struct waiter *waiter)
{
    struct question *question = waiter->question;
    struct asker *asker = question->asker;
    table_remove(&asker->all->waiters, &waiter->entry);
    list_remove(&waiter->link);
    free(waiter);
    bool last = --question->waiter_count == 0;
    if (last) {
        webhook_cancel(question->call);
        list_remove(&question->link);
        json_decref(question->asked.json);
        free(question);
        asker->count--;
        asker->all->count--;
    }
    asker_changed(asker);
    return last;
}

static void tell_thread(struct waiter_key key, const char *refusal)
{
    channel_send(key.thread, (struct message){json_pack("{ss sI sb ss}", "type", "answer", "ticket",
                                                        (json_int_t)key.ticket, "approved",
                                                        !refusal, "why", refusal ? refusal : "")});
}

static void call_webhook(struct question *question);

static void decide(struct question *question, bool approved, const char *by)
{
    bool for_all = !approved || message_flag(&question->asked, "only_reads");
    record_answer(question, approved ? "once" : "no", by);
    do {
        struct waiter *waiter = CONTAINER_OF(list_pop(&question->waiters), struct waiter, link);
        tell_thread(waiter->key, approved ? NULL : "this needs approval, and the answer was no");
        if (remove_waiter(waiter))
            return;
    } while (for_all);
    call_webhook(question);
}

/* A fleet's sandbox has no control connection, so its list of rules is kept here. */
static bool grant_without_supervisor(struct question *question, const struct message *change,
                                     struct problem *problem)
{
    struct asker *asker = question->asker;
    struct keeper *keeper = asker->all->keeper;
    struct rule_editor editor = {
        policy_ruleset(keeper->current->policy, slice_of(text_of(question, "policy"))), true,
        clock_ms()};
    if (!editor.ruleset)
        return problem_set(problem, "a reload has removed the sandbox's policy");
    json_t *list = live_rules_change(asker->rules, change, &editor, problem);
    if (!list)
        return false;
    json_auto_t *lifted = live_rules_lifted_asks(list, change, editor.ruleset);
    rule_events_changed(keeper->log, text_of(question, "sandbox"), change, lifted);
    record_grant(question, change);
    json_decref(asker->rules);
    asker->rules = list;
    worker_process_order(keeper,
                         json_pack("{ss sI sO}", "type", "overlay", "serial",
                                   (json_int_t)asker->serial, "list", list),
                         -1);
    return true;
}

/* The question stays open until the worker, with the new rule, lets its requests go. */
static bool grant(struct question *question, const char *by, struct problem *problem)
{
    json_auto_t *json =
        must_have(json_pack("{ss ss si ss ss ss}", "op", "allow", "rule", text_of(question, "rule"),
                            "for_ms", 0, "by", by, "question", question->id, "answer", "run"));
    struct message change = {json};
    const struct asker *asker = question->asker;
    if (asker->serial >= TENANT_FIRST_OWN_SERIAL)
        return grant_without_supervisor(question, &change, problem);
    struct client *client = control_find_client(asker->all->keeper, asker->serial);
    return client && client_is_served(client) ? client_rules_grant(client, &change, problem)
                                              : problem_set(problem, "the sandbox has ended");
}

/* After a failure the question stays open, for `yett watch` or the timeout. */
static void on_webhook_answer(void *owner, enum webhook_answer answer, const char *detail)
{
    struct question *question = owner;
    question->call = NULL;
    struct problem refusal;
    if (answer == WEBHOOK_RUN) {
        if (grant(question, detail, &refusal))
            return;
        detail = refusal.text;
    } else if (answer != WEBHOOK_FAILED) {
        decide(question, answer == WEBHOOK_ONCE, detail);
        return;
    }
    struct audit_log *log = begin_event(question, "lifecycle");
    audit_string(log, "event", "webhook_failed");
    audit_string(log, "reason", detail);
    audit_end(log);
}

static void call_webhook(struct question *question)
{
    struct questions *all = question->asker->all;
    struct problem problem;
    if (!all->keeper->current->policy->gateway.approvals.webhook || question->call)
        return;
    question->call = webhook_call(&all->webhook, all->keeper, describe(question), on_webhook_answer,
                                  question, &problem);
    if (!question->call)
        on_webhook_answer(question, WEBHOOK_FAILED, problem.text);
}

static struct question *find_like(struct asker *asker, const struct message *asked)
{
    LIST_EACH (link, &asker->questions) {
        struct question *question = CONTAINER_OF(link, struct question, link);
        if (strcmp(text_of(question, "url"), message_text(asked, "url")) == 0 &&
            strcmp(text_of(question, "method"), message_text(asked, "method")) == 0 &&
            message_flag(&question->asked, "only_reads") == message_flag(asked, "only_reads"))
            return question;
    }
    return NULL;
}

static struct question *open_question(struct asker *asker, const struct message *asked)
{
    int64_t now_ms = clock_ms(), paid_until_ms = GREATER(asker->paid_until_ms, now_ms);
    if (asker->count == QUESTIONS_OF_A_SANDBOX || asker->all->count == QUESTIONS_IN_ALL ||
        paid_until_ms - now_ms >= (int64_t)QUESTION_BURST * QUESTION_PERIOD_MS)
        return NULL;
    asker->paid_until_ms = paid_until_ms + QUESTION_PERIOD_MS;
    struct question *question = must_calloc(1, sizeof *question);
    uint64_t id;
    random_fill(&id, sizeof id);
    snprintf(question->id, sizeof question->id, "%016" PRIx64, id);
    question->asker = asker;
    question->asked.json = json_incref(asked->json);
    list_append(&asker->questions, &question->link);
    asker->count++;
    asker->all->count++;
    audit_end(begin_event(question, "question"));
    return question;
}

static void on_question(void *owner, struct message *asked)
{
    const struct arrival *arrival = owner;
    struct asker *asker = obtain_asker(arrival->keeper, (uint64_t)message_number(asked, "serial"));
    struct waiter_key key = {arrival->thread, (uint64_t)message_number(asked, "ticket")};
    bool is_new = !table_find(&asker->all->waiters, KEY_OF(key));
    struct question *question = is_new ? find_like(asker, asked) : NULL;
    if (is_new && !question)
        question = open_question(asker, asked);
    asker_changed(asker);
    if (!question) {
        tell_thread(key,
                    "this needs approval, and the sandbox has asked too many questions; answer "
                    "them in `yett watch`, and send this again");
        return;
    }
    struct waiter *waiter = must_calloc(1, sizeof *waiter);
    int64_t timeout_ms = arrival->keeper->current->policy->gateway.approvals.timeout_ms;
    *waiter = (struct waiter){
        .question = question, .key = key, .expires_wall_ms = clock_wall_ms() + timeout_ms};
    if (!table_add(&asker->all->waiters, &waiter->entry, KEY_OF(waiter->key)))
        must_have(NULL);
    list_append(&question->waiters, &waiter->link);
    if (question->waiter_count++ == 0)
        call_webhook(question);
}

static void on_question_over(void *owner, struct message *over)
{
    const struct arrival *arrival = owner;
    struct questions *all = arrival->keeper->questions;
    struct waiter_key key = {arrival->thread, (uint64_t)message_number(over, "ticket")};
    struct table_entry *entry = all ? table_find(&all->waiters, KEY_OF(key)) : NULL;
    if (!entry)
        return;
    struct waiter *waiter = CONTAINER_OF(entry, struct waiter, entry);
    if (waiter->question->waiter_count == 1 && !waiter->question->granted)
        record_answer(waiter->question, message_text(over, "outcome"), NULL);
    remove_waiter(waiter);
}

bool questions_receive(struct keeper *keeper, struct channel *thread, struct message *message)
{
    static const struct message_row rows[] = {
        {"question",
         ANY_PHASE,
         on_question,
         {{"ticket", MEMBER_AMOUNT},
          {"serial", MEMBER_AMOUNT},
          {"sandbox", MEMBER_TEXT},
          {"method", MEMBER_TEXT},
          {"url", MEMBER_TEXT},
          {"recorded_url", MEMBER_TEXT},
          {"rule", MEMBER_TEXT},
          {"only_reads", MEMBER_FLAG}}},
        {"question_over",
         ANY_PHASE,
         on_question_over,
         {{"ticket", MEMBER_AMOUNT}, {"outcome", MEMBER_TEXT}}},
        {0},
    };
    struct problem ignored;
    return message_dispatch(rows, 0, &(struct arrival){keeper, thread}, message, &ignored) ==
           DISPATCH_HANDLED;
}

/* Only among the client's own, so no sandbox's owner answers for another. */
static struct question *find_answered(const struct client *client, const struct message *answer)
{
    struct asker *asker = find_asker(client->keeper->questions, client->serial);
    if (asker)
        LIST_EACH (link, &asker->questions)
            if (!strcmp(CONTAINER_OF(link, struct question, link)->id,
                        message_text(answer, "question")))
                return CONTAINER_OF(link, struct question, link);
    return NULL;
}

void questions_on_answer(void *client, struct message *answer)
{
    struct question *question = find_answered(client, answer);
    bool approved = strcmp(message_text(answer, "answer"), "once") == 0;
    if (question && (!approved || may_approve(client)))
        decide(question, approved, message_text(answer, "by"));
}

void questions_on_granted(struct client *client, const struct message *change)
{
    struct question *question = find_answered(client, change);
    if (question)
        record_grant(question, change);
}

void questions_on_tenant_ended(struct keeper *keeper, uint64_t serial)
{
    struct asker *asker = find_asker(keeper->questions, serial);
    if (!asker || !asker->rules)
        return;
    json_decref(asker->rules);
    asker->rules = NULL;
    asker_changed(asker);
}

void questions_close(struct keeper *keeper)
{
    struct questions *all = keeper->questions;
    if (!all)
        return;
    for (struct table_entry *entry = table_next(&all->waiters, NULL), *next; entry; entry = next) {
        next = table_next(&all->waiters, entry);
        remove_waiter(CONTAINER_OF(entry, struct waiter, entry));
    }
    for (struct table_entry *entry = table_next(&all->askers, NULL), *next; entry; entry = next) {
        next = table_next(&all->askers, entry);
        asker_free(CONTAINER_OF(entry, struct asker, entry));
    }
    webhook_free(all->webhook);
    table_free(&all->waiters);
    table_free(&all->askers);
    free(all);
    keeper->questions = NULL;
}

#include "gateway/attachment.h"

#include "base/clock.h"
#include "tenant/saved_state.h"

#include <fcntl.h>
#include <unistd.h>

enum phase {
    PHASE_ATTACHING, /* The first `attach` has no answer yet. */
    PHASE_ATTACHED,
    PHASE_WAITING,  /* The gateway is gone. No channel; the timer runs. */
    PHASE_RESUMING, /* A later `attach` has no answer yet. */
    PHASE_LOST,     /* For good. The channel, if there is one, is kept for `detach`. */
    PHASE_ENDING,   /* `detach` has been sent. */
    PHASE_ENDED,
};

struct pending_change {
    struct link link;
    attachment_changed *done;
    void *owner;
};

struct attachment {
    enum phase phase;
    struct loop *loop;
    struct channel *channel;
    const struct attachment_hooks *hooks;
    void *owner;
    bool gateway_is_idle;       /* It has not started its worker. */
    json_t *request;            /* The `attach` message. */
    struct link sent_changes;   /* The gateway answers them in order. */
    struct link failed_changes; /* To be answered by `fail_changes`. */
    struct task fail_changes;

    /* What attaching again takes. Empty unless it is resumable. */
    struct message state;   /* Only descriptors. */
    struct message sockets; /* The `sockets` message, with all that were handed in. */
    struct buf saved_rules;
    char *audit_path;
    struct timer pause;
    int64_t pause_ms;
    struct problem reported; /* What `lost` was last told. */
};

static void answer_change(struct link *link, const char *refusal, const json_t *lifted_asks)
{
    AUTO_FREE struct pending_change *change = CONTAINER_OF(link, struct pending_change, link);
    change->done(change->owner, refusal, lifted_asks);
}

static void answer_failed_changes(void *owner)
{
    struct attachment *attachment = owner;
    for (struct link *link; (link = list_pop(&attachment->failed_changes));)
        answer_change(link, "the sandbox has no gateway now; try again once it is back", NULL);
}

static void fail_sent_changes(struct attachment *attachment)
{
    list_move_all(&attachment->failed_changes, &attachment->sent_changes);
    task_schedule(attachment->loop, &attachment->fail_changes, answer_failed_changes, attachment);
}

/* Without `detach`, a gateway would put on record that the sandbox has ended. */
static void send_detach(struct attachment *attachment)
{
    channel_send(attachment->channel, (struct message){json_pack("{ss}", "type", "detach")});
}

static void drop_channel(struct attachment *attachment)
{
    channel_free(attachment->channel);
    attachment->channel = NULL;
}

static void pause_before_resuming(struct attachment *attachment)
{
    attachment->phase = PHASE_WAITING;
    timer_start(&attachment->pause, attachment->pause_ms);
    attachment->pause_ms = LESSER(attachment->pause_ms * 2, ATTACHMENT_LONGEST_PAUSE_MS);
}

/* `cause` is the gateway's own words, or NULL if it went without any. */
static void lose_gateway(struct attachment *attachment, const char *cause)
{
    enum phase before = attachment->phase;
    bool final = !attachment->hooks->reconnect || before == PHASE_ATTACHING;
    const char *outcome =
        final ? "the sandbox was ended" : "the sandbox has no network until it is back";
    struct problem why;
    if (!cause)
        problem_set(&why, "the gateway is gone, so %s", outcome);
    else if (before == PHASE_ATTACHED)
        problem_set(&why, "the gateway failed, so %s: %s", outcome, cause);
    else if (before == PHASE_RESUMING)
        problem_set(&why, "the sandbox cannot attach again yet, and has no network: %s", cause);
    else
        problem_set(&why, "%s", cause);
    fail_sent_changes(attachment);
    if (final) {
        attachment->phase = PHASE_LOST;
    } else {
        if (attachment->channel)
            send_detach(attachment);
        drop_channel(attachment);
        pause_before_resuming(attachment);
    }
    if (before == PHASE_RESUMING && strcmp(why.text, attachment->reported.text) == 0)
        return;
    attachment->reported = why;
    attachment->hooks->lost(attachment->owner, why.text, final);
}

static void send_copy(struct attachment *attachment, struct message message)
{
    json_incref(message.json);
    channel_send(attachment->channel, message);
}

static void on_attached(void *owner, struct message *message)
{
    struct attachment *attachment = owner;
    bool resumed = attachment->phase == PHASE_RESUMING;
    if (!resumed && attachment->hooks->reconnect) {
        if (message->fd_count < 2) {
            lose_gateway(attachment, "the gateway is too old to serve a sandbox that outlives it; "
                                     "restart it with this version of yett");
            return;
        }
        for (size_t i = 1; i < message->fd_count; i++)
            attachment->state.fds[attachment->state.fd_count++] = message_take_fd(message, i);
        if (*message_text(message, "audit"))
            attachment->audit_path = must_have(strdup(message_text(message, "audit")));
    }
    if (resumed && attachment->sockets.fd_count)
        send_copy(attachment, attachment->sockets);
    attachment->phase = PHASE_ATTACHED;
    attachment->gateway_is_idle = message_flag(message, "idle");
    attachment->pause_ms = ATTACHMENT_FIRST_PAUSE_MS;
    attachment->hooks->attached(attachment->owner, message, resumed);
}

static void on_failure(void *attachment, struct message *message)
{
    lose_gateway(attachment, message_text(message, "why"));
}

static void save_rules(void *owner, struct message *message)
{
    struct attachment *attachment = owner;
    if (!attachment->hooks->reconnect)
        return;
    buf_free(&attachment->saved_rules);
    buf_add(&attachment->saved_rules, message->bytes);
    if (attachment->saved_rules.failed)
        must_have(NULL);
}

static void on_rules_answer(void *owner, struct message *message)
{
    struct attachment *attachment = owner;
    bool changed = message_is(message, "rules_changed");
    if (changed)
        save_rules(attachment, message);
    struct link *link = list_pop(&attachment->sent_changes);
    if (link)
        answer_change(link, changed ? NULL : message_text(message, "why"),
                      json_object_get(message->json, "lifted_asks"));
}

static void on_detached(void *attachment, UNUSED struct message *message)
{
    ((struct attachment *)attachment)->phase = PHASE_ENDED;
}

static void on_questions(void *owner, struct message *message)
{
    struct attachment *attachment = owner;
    if (attachment->phase == PHASE_ATTACHED && attachment->hooks->questions)
        attachment->hooks->questions(attachment->owner, json_object_get(message->json, "list"));
}

#define UNANSWERED (IN_PHASE(PHASE_ATTACHING) | IN_PHASE(PHASE_RESUMING))

static const struct message_row keeper_messages[] = {
    {"attached",
     UNANSWERED,
     on_attached,
     {{"env", MEMBER_OBJECT},
      {"ca", MEMBER_TEXT},
      {"hidden", MEMBER_TEXTS},
      {"withheld", MEMBER_TEXTS},
      {"secret_files", MEMBER_OBJECT},
      {"audit", MEMBER_TEXT, .optional = true}},
     .least_fds = 1,
     .most_fds = MESSAGE_MAX_FDS},
    {"refused", UNANSWERED, on_failure, {{"why", MEMBER_TEXT}}},
    {"failed", IN_PHASE(PHASE_ATTACHED), on_failure, {{"why", MEMBER_TEXT}}},
    {"questions", ANY_PHASE, on_questions},
    {"rules_changed", ANY_PHASE, on_rules_answer},
    {"rules_granted", ANY_PHASE, save_rules},
    {"rules_refused", ANY_PHASE, on_rules_answer, {{"why", MEMBER_TEXT}}},
    {"detached", IN_PHASE(PHASE_ENDING), on_detached},
    {0},
};

static void on_message(void *owner, struct message *message)
{
    struct attachment *attachment = owner;
    struct problem problem;
    if (!message)
        drop_channel(attachment);
    else if (message_dispatch(keeper_messages, attachment->phase, attachment, message, &problem) ==
             DISPATCH_HANDLED)
        return;
    if (attachment->phase < PHASE_LOST)
        lose_gateway(attachment, message ? problem.text : NULL);
}

static void send_attach(struct attachment *attachment, int control)
{
    attachment->channel =
        must_have(channel_open(attachment->loop, control, on_message, attachment));
    struct message request = attachment->state;
    request.json = attachment->request;
    request.bytes = buf_slice(&attachment->saved_rules);
    send_copy(attachment, request);
}

static void resume(void *owner)
{
    struct attachment *attachment = owner;
    int control = attachment->hooks->reconnect(attachment->owner, attachment->audit_path);
    if (control < 0) {
        pause_before_resuming(attachment);
        return;
    }
    attachment->phase = PHASE_RESUMING;
    json_object_set_new(attachment->request, "resuming", json_true());
    send_attach(attachment, control);
}

static json_t *new_sockets_message(void)
{
    return must_have(json_pack("{ss s[]}", "type", "sockets", "kinds"));
}

struct attachment *attachment_open(struct loop *loop, int control,
                                   const struct attachment_terms *terms,
                                   const struct attachment_hooks *hooks, void *owner)
{
    struct attachment *attachment = must_calloc(1, sizeof *attachment);
    *attachment = (struct attachment){
        .loop = loop,
        .hooks = hooks,
        .owner = owner,
        .request = json_pack("{ss sb ss ss sI sb}", "type", "attach", "asks", terms->asks, "id",
                             terms->id, "policy", terms->policy, "bandwidth",
                             (json_int_t)terms->bandwidth, "resumable", hooks->reconnect != NULL),
        .sockets.json = new_sockets_message(),
        .pause_ms = ATTACHMENT_FIRST_PAUSE_MS,
    };
    timer_init(&attachment->pause, loop, resume, attachment);
    send_attach(attachment, control);
    return attachment;
}

void attachment_list_names(const struct attachment *attachment, struct buf *names)
{
    AUTO_FREE struct saved_state *state = must_calloc(1, sizeof *state);
    if (!attachment->state.fd_count ||
        pread(attachment->state.fds[0], state, sizeof *state, 0) != sizeof *state)
        return;
    for (size_t i = 0; i < LESSER(state->names.count, NAME_MAP_NAMES); i++) {
        const struct saved_name *name = &state->names.slots[i];
        size_t len = name->len;
        if (len && len <= sizeof name->text)
            buf_printf(names, "%.*s\n", (int)len, name->text);
    }
}

void attachment_expect_traffic(struct attachment *attachment)
{
    if (attachment->phase == PHASE_ATTACHED && attachment->gateway_is_idle)
        channel_send(attachment->channel, (struct message){json_pack("{ss}", "type", "running")});
}

static void add_socket(struct message *sockets, const char *kind, int fd)
{
    INVARIANT(sockets->fd_count < ATTACHMENT_SOCKETS);
    json_array_append_new(json_object_get(sockets->json, "kinds"), json_string(kind));
    sockets->fds[sockets->fd_count++] = fd;
}

void attachment_add_sockets(struct attachment *attachment, const char *const *kinds, const int *fds,
                            size_t count)
{
    struct message sockets = {new_sockets_message()};
    for (size_t i = 0; i < count; i++) {
        add_socket(&sockets, kinds[i], fds[i]);
        /* A copy that failed is -1, which breaks the connection on which it is later sent. */
        if (attachment->hooks->reconnect)
            add_socket(&attachment->sockets, kinds[i], fcntl(fds[i], F_DUPFD_CLOEXEC, 0));
    }
    if (attachment->phase <= PHASE_ATTACHED)
        send_copy(attachment, sockets);
    json_decref(sockets.json);
}

void attachment_change_rules(struct attachment *attachment, json_t *change,
                             attachment_changed *done, void *owner)
{
    struct pending_change *pending = must_calloc(1, sizeof *pending);
    *pending = (struct pending_change){.done = done, .owner = owner};
    list_append(&attachment->sent_changes, &pending->link);
    if (attachment->phase > PHASE_ATTACHED) {
        json_decref(change);
        fail_sent_changes(attachment);
        return;
    }
    /* json_pack gives NULL for text that is not UTF-8. The gateway refuses an empty change. */
    change = change ? change : json_object();
    json_object_set_new(change, "type", json_string("rules"));
    channel_send(attachment->channel, (struct message){change});
}

void attachment_answer(struct attachment *attachment, json_t *answer)
{
    json_object_set_new(answer, "type", json_string("answer"));
    if (attachment->phase == PHASE_ATTACHED)
        channel_send(attachment->channel, (struct message){answer});
    else
        json_decref(answer);
}

static bool wait_until_detached(struct attachment *attachment, struct problem *problem)
{
    attachment->phase = PHASE_ENDING;
    if (attachment->channel)
        send_detach(attachment);
    int64_t deadline_ms = clock_ms() + ATTACHMENT_END_MS;
    while (attachment->channel && attachment->phase == PHASE_ENDING && clock_ms() < deadline_ms)
        loop_run_once(attachment->loop, deadline_ms - clock_ms());
    if (attachment->phase == PHASE_ENDED)
        return true;
    return problem_set(problem, attachment->channel
                                    ? "the gateway did not confirm that the sandbox has ended"
                                    : "the gateway is gone, so the record may lack its end");
}

bool attachment_end(struct attachment *attachment, struct problem *problem)
{
    timer_stop(&attachment->pause);
    /* The listeners go first, so that the sandbox's network namespace can be freed meanwhile. */
    message_release(&attachment->sockets);
    bool detached = wait_until_detached(attachment, problem);
    fail_sent_changes(attachment);
    answer_failed_changes(attachment);
    task_cancel(&attachment->fail_changes);
    drop_channel(attachment);
    message_release(&attachment->state);
    json_decref(attachment->request);
    buf_free(&attachment->saved_rules);
    free(attachment->audit_path);
    free(attachment);
    return detached;
}

bool attachment_describe(int control, struct message *description, struct problem *problem)
{
    AUTO_BUF struct buf storage = {0};
    if (!message_send(control, (struct message){json_pack("{ss}", "type", "describe")}) ||
        !message_receive(control, ATTACHMENT_END_MS, &storage, description))
        return problem_set(problem, "the gateway did not answer");
    description->bytes = SLICE("");
    if (message_is(description, "attached") && description->fd_count == 1)
        return true;
    problem_set(problem, "%s", message_text(description, "why"));
    message_release(description);
    return false;
}

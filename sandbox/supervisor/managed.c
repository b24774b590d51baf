/* The channel between a supervisor and `yett api`, from the sandbox's start to its end. */
#include "sandbox/control/managed.h"
#include "sandbox/fs/saved.h"
#include "sandbox/supervisor/managed_state.h"

#include <sys/socket.h>
#include <unistd.h>

enum { SWEEP_ONE_IN = 64 };

/* A question that waits for the gateway. */
struct question {
    struct supervisor *supervisor;
    uint64_t channel_serial;
    json_t *json;
};

void managed_send(struct managed *m, struct message message)
{
    if (m->channel)
        channel_send(m->channel, message);
    else
        json_decref(message.json);
}

void managed_answer(struct managed *m, const json_t *question, const char *refusal, json_t *result)
{
    managed_send(m, (struct message){json_pack(
                        "{ss sO so* so* sO*}", "type", "answer", "serial",
                        json_object_get(question, "serial"), "refusal",
                        refusal ? registry_string(slice_of(refusal)) : NULL, "result", result,
                        "echo", refusal ? NULL : json_object_get(question, "echo"))});
}

void managed_end_now(struct supervisor *s, enum end_cause cause, int status, const char *reason)
{
    supervisor_end(s, cause, status, reason);
    loop_stop(s->loop);
}

static void on_rules_changed(void *owner, const char *refusal, UNUSED const json_t *lifted_asks)
{
    AUTO_FREE struct question *question = owner;
    struct managed *m = question->supervisor->managed;
    if (question->channel_serial == m->channel_serial)
        managed_answer(m, question->json, refusal, NULL);
    json_decref(question->json);
}

static void on_rules(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct question *question = must_calloc(1, sizeof *question);
    *question = (struct question){s, s->managed->channel_serial, json_incref(message->json)};
    attachment_change_rules(s->attachment, json_incref(json_object_get(message->json, "rules")),
                            on_rules_changed, question);
}

static void on_pooled(void *supervisor, UNUSED struct message *message)
{
    registry_update(&((struct supervisor *)supervisor)->entry,
                    json_pack("{ss}", "state", "pooled"));
}

static void on_kill(void *supervisor, UNUSED struct message *message)
{
    managed_end_now(supervisor, CAUSE_STOPPED, 0, "");
}

#define SERIAL                                                                                     \
    {                                                                                              \
        "serial", MEMBER_AMOUNT                                                                    \
    }
static const struct message_row rows[] = {
    {"claim",
     IN_PHASE(UNCLAIMED),
     managed_on_claim,
     {SERIAL,
      {"policy", MEMBER_TEXT},
      {"owner", MEMBER_TEXT},
      {"env", MEMBER_OBJECT, .optional = true},
      {"rules", MEMBER_OBJECT, .optional = true},
      {"end_ms", MEMBER_AMOUNT},
      {"on_timeout", MEMBER_TEXT}}},
    {"run",
     IN_PHASE(CLAIMED),
     managed_on_run,
     {SERIAL, {"end_ms", MEMBER_AMOUNT}, {"on_timeout", MEMBER_TEXT}}},
    {"pause", IN_PHASE(CLAIMED), managed_on_pause, {SERIAL, {"memory", MEMBER_FLAG}}},
    {"snapshot",
     IN_PHASE(UNCLAIMED) | IN_PHASE(CLAIMED),
     managed_on_snapshot,
     {SERIAL, {"image", MEMBER_TEXT}, {"path", MEMBER_TEXT}}},
    {"rules", IN_PHASE(CLAIMED), on_rules, {SERIAL, {"rules", MEMBER_OBJECT}}},
    {"metrics", IN_PHASE(CLAIMED), managed_on_metrics, {SERIAL}},
    {"pooled", IN_PHASE(UNCLAIMED), on_pooled},
    {"kill", ANY_PHASE, on_kill},
    {0},
};

static void on_message(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    struct problem problem;
    if (!message) {
        channel_free(m->channel);
        m->channel = NULL;
        if (m->phase != CLAIMED)
            managed_end_now(s, CAUSE_STOPPED, 0, "");
    } else if (s->phase != PHASE_ENDING &&
               message_dispatch(rows, m->phase, s, message, &problem) != DISPATCH_HANDLED) {
        managed_answer(m, message->json, problem.text, NULL);
    }
}

static void open_channel(struct supervisor *s, int fd)
{
    struct managed *m = s->managed;
    channel_free(m->channel);
    m->channel = must_have(channel_open(s->loop, fd, on_message, s));
    m->channel_serial++;
}

void managed_on_started(struct supervisor *s)
{
    struct managed *m = s->managed;
    int ends[2];
    if (!m)
        return;
    const char *restore = m->phase == UNCLAIMED ? s->launch->managed->restore_path : NULL;
    struct problem problem;
    if (restore && !saved_restore(&s->plan, s->jail.user_namespace, m->store, restore, &problem)) {
        managed_end_now(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, problem.text);
        return;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        ends[0] = ends[1] = -1;
    AUTO_CLOSE int far_end = ends[1];
    if (far_end < 0 || !guest_mux_add(s->workload.clients, ends[0])) {
        managed_end_now(s, CAUSE_FAILURE, STATUS_OWN_FAILURE,
                        "cannot connect the API to the guest");
        return;
    }
    const struct sandbox_limits *limits = &s->plan.limits;
    json_t *ready =
        json_pack("{ss s{sI sI sI sb} sb sI sb}", "type", "ready", "limits", "cpus",
                  (json_int_t)managed_cpu_count(&s->plan), "memory_bytes",
                  (json_int_t)limits->memory_bytes, "disk_bytes", (json_int_t)limits->disk_bytes,
                  "image", s->plan.image != NULL, "paused", s->paused && !managed_is_in_snapshot(m),
                  "end_ms", (json_int_t)m->end_ms, "restored", s->jail.restored);
    managed_send(m, (struct message){ready, .fds = {far_end}, .fd_count = 1});
}

int managed_reopen(struct supervisor *s, struct problem *problem)
{
    int ends[2];
    if (!s->managed || s->managed->phase != CLAIMED) {
        problem_set(problem, "the sandbox is not one that `yett api` has given to a caller");
        return -1;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        problem_errno(problem, "the sandbox's supervisor cannot make a socket pair");
        return -1;
    }
    open_channel(s, ends[0]);
    managed_on_started(s);
    return ends[1];
}

void managed_on_store(void *supervisor, struct message *message)
{
    struct managed *m = ((struct supervisor *)supervisor)->managed;
    if (m && m->store < 0)
        m->store = message_take_fd(message, 0);
}

bool managed_sweeps(const struct supervisor *s)
{
    return !s->managed || getpid() % SWEEP_ONE_IN == 0;
}

bool managed_is_pooled(const struct supervisor *s)
{
    return s->managed && s->launch->managed->pooled && s->managed->phase != CLAIMED;
}

bool managed_begin(struct supervisor *s, struct problem *problem)
{
    if (!s->launch->managed)
        return true;
    s->managed = must_calloc(1, sizeof *s->managed);
    s->managed->leases.sensitive = true;
    s->managed->store = -1;
    struct plan *plan = &s->plan;
    plan->awaits_claim = true;
    plan->image_memory = s->launch->managed->reboots    ? MEMORY_IGNORED
                         : s->launch->managed->resuming ? MEMORY_RESUMED
                                                        : MEMORY_COPIED;
    timer_init(&s->managed->deadline, s->loop, managed_on_deadline, s);
    open_channel(s, s->launch->managed->channel);
    if (!listing_create(s, problem))
        return false;
    AUTO_CLOSE int messages = output_open_messages(&s->entry);
    return (messages >= 0 && dup2(messages, STDERR_FILENO) >= 0) ||
           problem_errno(problem, "cannot write in %s", s->entry.path);
}

void managed_end(struct supervisor *s, const char *reason)
{
    struct managed *m = s->managed;
    struct problem ignored;
    if (!s->launch->managed)
        return;
    struct message ended = {json_pack("{ss}", "type", "ended"), slice_of(reason)};
    UNUSED bool removed = s->entry.locked && registry_remove(&s->entry, &ignored);
    if (!m) {
        UNUSED bool sent = message_send(s->launch->managed->channel, ended);
        return;
    }
    managed_send(m, ended);
    channel_free(m->channel);
    timer_stop(&m->deadline);
    message_release(&m->sockets);
    json_decref(m->attached);
    json_decref(m->claim);
    json_decref(m->pause);
    json_decref(m->snapshots.questions);
    close_descriptor(&m->store);
    buf_free(&m->leases);
    free(m->samples);
    free(m);
    s->managed = NULL;
}

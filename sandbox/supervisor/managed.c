#include "sandbox/supervisor/managed.h"

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/control/managed.h"
#include "sandbox/environment.h"
#include "sandbox/fs/saved.h"
#include "sandbox/supervisor/managed_snapshots.h"
#include "sandbox/supervisor/state.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    MANAGED_SAMPLES = 720,
    SAMPLES_A_RECORD = 12,
    SWEEP_ONE_IN = 64,
    FAILED_PAUSE_RETRY_MS = 5000,
    LEAST_RESUMED_MS = 5 * 60 * 1000
};

enum managed_phase { UNCLAIMED, CLAIMING, CLAIMED };
enum on_timeout { TIMEOUT_KILLS, TIMEOUT_PAUSES, TIMEOUT_SAVES };

struct sample {
    int64_t wall_ms;
    uint64_t cpu_permille, memory_bytes, disk_bytes;
};

struct managed {
    enum managed_phase phase;
    struct channel *channel; /* NULL while there is no manager. */
    uint64_t channel_serial;
    struct message sockets; /* Only descriptors. */
    const char *socket_kinds[MESSAGE_MAX_FDS];
    json_t *attached, *claim;
    struct buf leases;

    struct timer deadline;
    int64_t end_ms;
    enum on_timeout on_timeout;
    int store;     /* -1 with an image. */
    json_t *pause; /* The question that waits for the files to be saved. */
    bool saving;   /* It is pausing without its memory. */
    struct managed_snapshots snapshots;

    struct sample *samples; /* A ring. */
    size_t sample_count;
    int64_t sampled_ms;
    uint64_t sampled_cpu_ms;
};

/* A question that waits for the gateway. */
struct question {
    struct supervisor *supervisor;
    uint64_t channel_serial;
    json_t *json;
};

static void send_message(struct managed *m, struct message message)
{
    if (m->channel)
        channel_send(m->channel, message);
    else
        json_decref(message.json);
}

/* Takes `result`, which may be NULL. */
static void answer(struct managed *m, const json_t *question, const char *refusal, json_t *result)
{
    send_message(m, (struct message){json_pack(
                        "{ss sO so* so* sO*}", "type", "answer", "serial",
                        json_object_get(question, "serial"), "refusal",
                        refusal ? registry_string(slice_of(refusal)) : NULL, "result", result,
                        "echo", refusal ? NULL : json_object_get(question, "echo"))});
}

/* It is frozen meanwhile, but for its manager and its deadline it is running. */
static bool is_in_snapshot(const struct managed *m)
{
    return json_array_size(m->snapshots.questions) > 0;
}

static void send_state(struct supervisor *s)
{
    struct managed *m = s->managed;
    const char *state = m->saving                         ? "saving"
                        : s->paused && !is_in_snapshot(m) ? "frozen"
                                                          : "running";
    send_message(m, (struct message){json_pack("{ss ss sI}", "type", "state", "state", state,
                                               "end_ms", (json_int_t)m->end_ms)});
}

static void end_now(struct supervisor *s, enum end_cause cause, int status, const char *reason)
{
    supervisor_end(s, cause, status, reason);
    loop_stop(s->loop);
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
        answer(m, question, failure, NULL);
    json_decref(question);
    if (ends)
        end_now(s, CAUSE_STOPPED, 0, "");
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
    m->saving = saves && !keep_memory;
    if (!supervisor_pause(s, problem)) {
        m->saving = false;
        return false;
    }
    if (!saves) {
        if (question)
            answer(m, question, NULL, NULL);
        return true;
    }
    m->pause = json_incref(question);
    struct image_name name = {terms->paused_image, terms->paused_owner};
    if (!s->plan.image) {
        bool saved =
            saved_write(&s->plan, s->jail.user_namespace, m->store, terms->saved_path, problem);
        on_saved(s, saved ? NULL : problem->text);
    } else if (!snapshot_start(s, name, on_saved, s, problem)) {
        on_saved(s, problem->text);
    }
    return true;
}

static void on_deadline(void *owner)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    struct problem problem;
    if (m->on_timeout == TIMEOUT_KILLS) {
        end_now(s, CAUSE_TIMEOUT, STATUS_TIMEOUT, "the sandbox reached its timeout");
    } else if (!pause_and_save(s, m->on_timeout == TIMEOUT_PAUSES, NULL, &problem)) {
        say("cannot pause at the timeout: %s", problem.text);
        timer_start(&m->deadline, FAILED_PAUSE_RETRY_MS);
    }
}

static void set_deadline(struct managed *m, const json_t *terms)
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
    if (!m || m->phase != CLAIMED || is_in_snapshot(m))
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

static void refuse_claim(struct supervisor *s, const char *why, json_t *result)
{
    answer(s->managed, s->managed->claim, why, result);
}

static void finish_claim(void *owner, const char *refusal)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    struct problem problem;
    if (s->phase != PHASE_RUNNING)
        return;
    AUTO_BUF struct buf variables = {.sensitive = true};
    json_t *env = json_object_get(m->claim, "env");
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at))
        buf_printf(&variables, "%s=%s%c", json_object_iter_key(at),
                   json_string_value(json_object_iter_value(at)), '\0');
    if (refusal)
        problem_set(&problem, MANAGED_BAD_RULES "%s", refusal);
    struct message attached = {m->attached, buf_slice(&m->leases)};
    if (refusal || !workload_set_up(s, &attached, buf_slice(&variables), &problem)) {
        refuse_claim(s, problem.text, NULL);
        return;
    }
    attachment_add_sockets(s->attachment, m->socket_kinds, m->sockets.fds, m->sockets.fd_count);
    m->phase = CLAIMED;
    s->had_lease = m->leases.len > 0;
    unlink(s->launch->managed->saved_path);
    set_deadline(m, m->claim);
    answer(m, m->claim, NULL, NULL);

    events_begin(s, "claim");
    audit_string(s->log, "key", json_string_value(json_object_get(m->claim, "owner")));
    audit_end(s->log);
    listing_update(s);
    message_release(&m->sockets);
    buf_free(&m->leases);
    json_decref(m->attached);
    json_decref(m->claim);
    m->attached = m->claim = NULL;
}

static void apply_claim(struct supervisor *s)
{
    json_t *rules = json_object_get(s->managed->claim, "rules");
    if (rules)
        attachment_change_rules(s->attachment, json_incref(rules), finish_claim, s);
    else
        finish_claim(s, NULL);
}

static bool hands_in_files(struct slice leases)
{
    uint8_t kind;
    for (struct slice name, value; environment_take_lease(&leases, &kind, &name, &value);)
        if (kind == 'f')
            return true;
    return false;
}

/* The jail was built for what the gateway said earlier. */
static bool is_stale(const json_t *before, const json_t *now)
{
    for (const char *const *name = NAMES("ca", "hidden", "withheld", "secret_files"); *name; name++)
        if (!json_equal(json_object_get(before, *name), json_object_get(now, *name)))
            return true;
    return false;
}

void managed_on_attached(struct supervisor *s, const struct message *message)
{
    struct managed *m = s->managed;
    if (!m)
        return;
    bool stale = m->attached && is_stale(m->attached, message->json);
    json_decref(m->attached);
    m->attached = json_incref(message->json);
    buf_add(&m->leases, message->bytes);
    if (m->phase != CLAIMING)
        return;
    if (hands_in_files(message->bytes))
        refuse_claim(s, "its policy hands in files", json_pack("{sb}", "needs_files", true));
    else if (stale || m->leases.failed)
        refuse_claim(s, "the gateway's CA or private files have changed", NULL);
    else
        apply_claim(s);
}

static void on_claim(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct problem problem;
    s->managed->phase = CLAIMING;
    s->managed->claim = json_incref(message->json);
    if (s->attachment)
        apply_claim(s);
    else if (!gateway_attach_as(s, message_text(message, "policy"), &problem))
        refuse_claim(s, problem.text, NULL);
}

static void on_run(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    set_deadline(s->managed, message->json);
    if (!is_in_snapshot(s->managed))
        supervisor_resume(s);
    send_state(s);
    answer(s->managed, message->json, NULL, NULL);
}

static void on_pause(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct problem problem;
    if (!pause_and_save(s, message_flag(message, "memory"), message->json, &problem))
        answer(s->managed, message->json, problem.text, NULL);
}

static void on_snapshot_done(struct supervisor *s, const json_t *question, const char *refusal)
{
    answer(s->managed, question, refusal, NULL);
    if (s->paused && s->phase == PHASE_RUNNING)
        managed_on_pause_changed(s); /* `yett pause` came meanwhile. */
}

static void on_snapshot(void *owner, struct message *message)
{
    struct supervisor *s = owner;
    struct managed *m = s->managed;
    m->snapshots =
        (struct managed_snapshots){s, m->store, on_snapshot_done, m->snapshots.questions};
    managed_snapshots_add(&m->snapshots, message->json);
}

static void on_rules_changed(void *owner, const char *refusal)
{
    AUTO_FREE struct question *question = owner;
    struct managed *m = question->supervisor->managed;
    if (question->channel_serial == m->channel_serial)
        answer(m, question->json, refusal, NULL);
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

static uint64_t cpu_count(const struct plan *plan)
{
    return plan->limits.millicpus ? (plan->limits.millicpus + 999) / 1000 : (uint64_t)get_nprocs();
}

static uint64_t disk_bytes(const struct supervisor *s)
{
    struct statvfs store;
    if (s->managed->store < 0 || fstatvfs(s->managed->store, &store) != 0)
        return s->disk.bytes;
    return (uint64_t)(store.f_blocks - store.f_bfree) * store.f_frsize;
}

bool managed_on_sample(struct supervisor *s)
{
    struct managed *m = s->managed;
    if (m->phase != CLAIMED || s->paused)
        return false;
    if (!m->samples)
        m->samples = must_have(reallocarray(NULL, MANAGED_SAMPLES, sizeof *m->samples));
    int64_t now = clock_ms();
    uint64_t elapsed_ms = (uint64_t)GREATER(now - GREATER(m->sampled_ms, s->started_ms), 1);
    uint64_t cpu_ms = s->usage.cpu_ms - LESSER(m->sampled_cpu_ms, s->usage.cpu_ms);
    m->samples[m->sample_count++ % MANAGED_SAMPLES] = (struct sample){
        clock_wall_ms(), LESSER(cpu_ms * 1000 / elapsed_ms / cpu_count(&s->plan), 1000),
        s->usage.memory_bytes, disk_bytes(s)};
    m->sampled_ms = now;
    m->sampled_cpu_ms = s->usage.cpu_ms;
    return m->sample_count % SAMPLES_A_RECORD == 1;
}

static void on_metrics(void *owner, struct message *message)
{
    struct managed *m = ((struct supervisor *)owner)->managed;
    json_t *list = json_array();
    for (size_t i = m->sample_count - LESSER(m->sample_count, MANAGED_SAMPLES); i < m->sample_count;
         i++) {
        const struct sample *sample = &m->samples[i % MANAGED_SAMPLES];
        json_array_append_new(
            list, json_pack("[IIII]", (json_int_t)sample->wall_ms, (json_int_t)sample->cpu_permille,
                            (json_int_t)sample->memory_bytes, (json_int_t)sample->disk_bytes));
    }
    answer(m, message->json, NULL, list);
}

static void on_pooled(void *supervisor, UNUSED struct message *message)
{
    registry_update(&((struct supervisor *)supervisor)->entry,
                    json_pack("{ss}", "state", "pooled"));
}

static void on_kill(void *supervisor, UNUSED struct message *message)
{
    end_now(supervisor, CAUSE_STOPPED, 0, "");
}

#define SERIAL                                                                                     \
    {                                                                                              \
        "serial", MEMBER_AMOUNT                                                                    \
    }
static const struct message_row rows[] = {
    {"claim",
     IN_PHASE(UNCLAIMED),
     on_claim,
     {SERIAL,
      {"policy", MEMBER_TEXT},
      {"owner", MEMBER_TEXT},
      {"env", MEMBER_OBJECT, .optional = true},
      {"rules", MEMBER_OBJECT, .optional = true},
      {"end_ms", MEMBER_AMOUNT},
      {"on_timeout", MEMBER_TEXT}}},
    {"run",
     IN_PHASE(CLAIMED),
     on_run,
     {SERIAL, {"end_ms", MEMBER_AMOUNT}, {"on_timeout", MEMBER_TEXT}}},
    {"pause", IN_PHASE(CLAIMED), on_pause, {SERIAL, {"memory", MEMBER_FLAG}}},
    {"snapshot",
     IN_PHASE(CLAIMED),
     on_snapshot,
     {SERIAL, {"image", MEMBER_TEXT}, {"path", MEMBER_TEXT}}},
    {"rules", IN_PHASE(CLAIMED), on_rules, {SERIAL, {"rules", MEMBER_OBJECT}}},
    {"metrics", IN_PHASE(CLAIMED), on_metrics, {SERIAL}},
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
            end_now(s, CAUSE_STOPPED, 0, "");
    } else if (s->phase != PHASE_ENDING &&
               message_dispatch(rows, m->phase, s, message, &problem) != DISPATCH_HANDLED) {
        answer(m, message->json, problem.text, NULL);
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
        end_now(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, problem.text);
        return;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        ends[0] = ends[1] = -1;
    AUTO_CLOSE int far_end = ends[1];
    if (far_end < 0 || !guest_mux_add(s->workload.clients, ends[0])) {
        end_now(s, CAUSE_FAILURE, STATUS_OWN_FAILURE, "cannot connect the API to the guest");
        return;
    }
    const struct sandbox_limits *limits = &s->plan.limits;
    json_t *ready =
        json_pack("{ss s{sI sI sI sb} sb sI}", "type", "ready", "limits", "cpus",
                  (json_int_t)cpu_count(&s->plan), "memory_bytes", (json_int_t)limits->memory_bytes,
                  "disk_bytes", (json_int_t)limits->disk_bytes, "image", s->plan.image != NULL,
                  "paused", s->paused && !is_in_snapshot(m), "end_ms", (json_int_t)m->end_ms);
    send_message(m, (struct message){ready, .fds = {far_end}, .fd_count = 1});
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

bool managed_hold_sockets(struct supervisor *s, const char *const *kinds, const int *fds,
                          size_t count)
{
    struct managed *m = s->managed;
    for (size_t i = 0; m && i < count; i++) {
        INVARIANT(m->sockets.fd_count < MESSAGE_MAX_FDS);
        m->socket_kinds[m->sockets.fd_count] = kinds[i];
        m->sockets.fds[m->sockets.fd_count++] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
    }
    return m != NULL;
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
    /* Landlock and tracing know the guest by its path. */
    struct plan *plan = &s->plan;
    if (plan_on_host_kernel(plan) && !plan->strict && !plan->programs && !plan->spec->trace)
        plan->shared_guest = GREATER(s->launch->managed->guest, 0);
    timer_init(&s->managed->deadline, s->loop, on_deadline, s);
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
    send_message(m, ended);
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

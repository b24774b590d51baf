/* A claim gives a started sandbox to a caller: its policy, rules, variables and network. */
#include "sandbox/control/managed.h"
#include "sandbox/environment.h"
#include "sandbox/supervisor/managed_state.h"

#include <fcntl.h>
#include <unistd.h>

static void refuse_claim(struct supervisor *s, const char *why, json_t *result)
{
    managed_answer(s->managed, s->managed->claim, why, result);
}

static void finish_claim(void *owner, const char *refusal, UNUSED const json_t *lifted_asks)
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
    managed_set_deadline(m, m->claim);
    listing_update(s); /* First, so that a caller who has the sandbox finds it listed as running. */
    managed_answer(m, m->claim, NULL, NULL);

    events_begin(s, "claim");
    audit_string(s->log, "key", json_string_value(json_object_get(m->claim, "owner")));
    audit_end(s->log);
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
        finish_claim(s, NULL, NULL);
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

void managed_on_claim(void *owner, struct message *message)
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

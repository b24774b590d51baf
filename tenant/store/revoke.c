#include "tenant/store/revoke.h"

#include "policy/policy.h"
#include "tenant/store/diagnosis.h"
#include "tenant/store/keys.h"
#include "tenant/token.h"

#include <hiredis/hiredis.h>
#include <inttypes.h>

/* Commands are sent one at a time. */
struct session {
    struct store_command command;
    const struct store_access *access;
    struct store_connection *conn;
    bool waiting, succeeded;
    uint64_t number; /* The first in a reply that is text: the time in a stream entry's id. */
    char error[STORE_ERROR_BYTES];
};

static void on_reply(struct store_command *command, const redisReply *reply)
{
    struct session *session = CONTAINER_OF(command, struct session, command);
    session->waiting = false;
    session->succeeded = reply && reply->type != REDIS_REPLY_ERROR;
    struct slice text = reply ? (struct slice){reply->str, reply->len} : SLICE("");
    if (reply && !session->succeeded)
        store_describe_error(text, false, session->error);
    else if (!slice_to_u64(slice_take_item(&text, '-'), &session->number))
        session->number = 0;
}

static void on_connection(void *owner, const char *error)
{
    struct session *session = owner;
    if (error)
        snprintf(session->error, sizeof session->error, "%s", error);
}

/* Frees the words. */
static bool run_command(struct session *session, struct store_words *words)
{
    session->command = (struct store_command){.done = on_reply, .optional = true};
    session->succeeded = false;
    session->waiting =
        session->conn && store_connection_send(session->conn, &session->command, words, NULL);
    store_words_free(words);
    while (session->waiting)
        loop_run_once(session->access->loop, STORE_TIMEOUT_MS);
    return session->succeeded;
}

static struct store_words stream_command(const struct session *session, struct slice name)
{
    AUTO_BUF struct buf key = {0};
    struct store_words words = {0};
    store_revocations_key(session->access->spec, &key);
    store_words_add(&words, name);
    store_words_add(&words, buf_slice(&key));
    words.encoded.failed |= key.failed;
    return words;
}

static bool add_entry(struct session *session, const struct store_revocation *revocation)
{
    struct store_words words = stream_command(session, SLICE("XADD"));
    store_words_add(&words, SLICE("*"));
    store_words_add(&words, SLICE("id"));
    store_words_add(&words, revocation->id);
    store_words_add(&words, SLICE("revoked"));
    store_words_add_number(&words, revocation->wall_ms);
    return run_command(session, &words) && session->number;
}

static bool drop_entries_before(struct session *session, int64_t wall_ms)
{
    struct store_words words = stream_command(session, SLICE("XTRIM"));
    store_words_add(&words, SLICE("MINID"));
    store_words_add_number(&words, GREATER(wall_ms, 0));
    return run_command(session, &words);
}

/* With PEXPIRE, which the store's user needs anyway, and not DEL. */
static bool drop_counter(struct session *session, const struct counter_owner *owner,
                         struct slice rate)
{
    struct store_words words = {0};
    store_words_add(&words, SLICE("PEXPIRE"));
    store_words_add_counter_key(&words, owner, rate);
    store_words_add_number(&words, 0);
    return run_command(session, &words);
}

static bool drop_counters(struct session *session, const struct ruleset *ruleset, struct slice id)
{
    struct counter_owner owner = {slice_of(session->access->spec->prefix), TENANT_TOKEN,
                                  slice_of(ruleset->name), id};
    bool dropped = !ruleset->budget || drop_counter(session, &owner, SLICE(""));
    for (size_t i = 0; dropped && i < ruleset->allow_count; i++)
        dropped =
            !ruleset->allows[i]->rate || drop_counter(session, &owner, ruleset->allows[i]->key);
    return dropped;
}

static void clean_up(struct session *session, const struct store_revocation *revocation)
{
    int64_t store_ms = (int64_t)LESSER(session->number, (uint64_t)INT64_MAX);
    int64_t ahead_ms = revocation->wall_ms - store_ms;
    if (ahead_ms > TOKEN_SKEW_MS || ahead_ms < -TOKEN_SKEW_MS)
        say("warning: this host's clock is %" PRId64 " s %s the store's, and the revocation covers "
            "tokens minted until this host's time; check both clocks",
            imaxabs(ahead_ms) / 1000, ahead_ms > 0 ? "ahead of" : "behind");
    if (!drop_entries_before(session, LESSER(store_ms, revocation->wall_ms) - revocation->keep_ms))
        say("warning: old revocations stay in the store: %s", session->error);

    const struct policy *policy = revocation->policy;
    bool dropped = !policy || drop_counters(session, policy->top, revocation->id);
    for (size_t i = 0; policy && dropped && i < policy->named_count; i++)
        dropped = drop_counters(session, policy->named[i], revocation->id);
    if (!dropped)
        say("warning: the id's budget and rates stay in the store: %s", session->error);
}

bool store_revoke(const struct store_access *access, const struct store_revocation *revocation,
                  struct problem *problem)
{
    struct session session = {.access = access, .error = "it did not take the command"};
    session.conn = store_connection_new(access, on_connection, &session);
    bool stored = add_entry(&session, revocation);
    if (stored)
        clean_up(&session, revocation);
    else
        problem_set(problem, "the store at %s port %u: %s", access->spec->host.text,
                    access->spec->port, session.error);
    store_connection_free(session.conn);
    return stored;
}

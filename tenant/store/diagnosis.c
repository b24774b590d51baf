#include "tenant/store/diagnosis.h"

#include "base/problem.h"
#include "base/table.h"

#include <hiredis/hiredis.h>

enum { CODE_BYTES = 24, QUOTED_BYTES = 160 };

static const char *advice_for(struct slice reply)
{
    static const char login[] = "check the store's user and password";
    static const char cluster[] = "Redis Cluster is not supported; name a single primary";
    static const struct {
        const char *start, *advice;
    } known[] = {
        {"LOADING", "it is still loading its data, and can be used once that is done"},
        {"BUSY", "it is running another client's long script"},
        {"NOPERM", "add that to the user's ACL; govern.md lists what yett needs"},
        {"WRONGPASS", login},
        {"NOAUTH", login},
        {"ERR AUTH", "it has no password; remove `store.password`"},
        {"DENIED", "it is in protected mode; give it a password"},
        {"OOM", "it is full; raise its maxmemory"},
        {"READONLY", "it is a replica; name the primary"},
        {"MASTERDOWN", "it is a replica; name the primary"},
        {"NOREPLICAS", "it has fewer replicas than its min-replicas-to-write"},
        {"MISCONF", "it cannot write to its disk; see its log"},
        {"MOVED", cluster},
        {"CROSSSLOT", cluster},
        {"CLUSTERDOWN", cluster},
        {"ERR SELECT is not allowed", cluster},
        {"WRONGTYPE", "another program uses yett's keys; change `store.prefix`"},
        {"ERR DB index", "it has no database of the number in `store.url`"},
        {"ERR max number of clients", "it has too many clients; raise its maxclients"},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (slice_starts(reply, slice_of(known[i].start)))
            return known[i].advice;
    return NULL;
}

void store_describe_error(struct slice reply, bool to_login, char out[STORE_ERROR_BYTES])
{
    const char *advice = advice_for(reply);
    if (!advice)
        advice = to_login ? "check the store's user, password and database"
                          : "it must be Redis 6.2 or later, or Valkey, with scripts enabled";
    /* NOPERM names a command, and never its arguments. AUTH needs no permission. */
    struct slice shown = to_login && !slice_starts(reply, SLICE("NOPERM "))
                             ? slice_first(slice_take_item(&reply, ' '), CODE_BYTES)
                             : slice_first(reply, QUOTED_BYTES);
    snprintf(out, STORE_ERROR_BYTES, "it answered %.*s; %s", SLICE_ARG(shown), advice);
}

bool outage_add_cause(struct outage *outage, const char *cause)
{
    uint64_t hash = table_hash(slice_of(cause));
    for (size_t i = 0; i < outage->count; i++)
        if (outage->causes[i] == hash)
            return false;
    if (outage->count == OUTAGE_CAUSES)
        return false;
    outage->causes[outage->count++] = hash;
    return true;
}

static void on_info(struct store_command *command, const redisReply *reply)
{
    struct eviction_check *check = CONTAINER_OF(command, struct eviction_check, command);
    if (!reply || reply->type != REDIS_REPLY_STRING)
        return;
    for (struct slice rest = {reply->str, reply->len}; rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        if (!slice_take_prefix(&line, SLICE("maxmemory_policy:")))
            continue;
        line = slice_trim(line);
        bool evicts = !slice_equal(line, SLICE("noeviction"));
        if (evicts && !check->warned)
            say("warning: the store's maxmemory-policy is %.*s, so when it is full, spent budgets "
                "and revoked tokens can come back; set it to noeviction",
                SLICE_ARG(slice_first(line, CODE_BYTES)));
        check->warned = evicts;
    }
}

/* With INFO, since hosted services disable CONFIG. */
void eviction_check_start(struct eviction_check *check, struct store_connection *conn)
{
    AUTO_WORDS struct store_words words = {0};
    store_words_add(&words, SLICE("INFO"));
    store_words_add(&words, SLICE("memory"));
    check->command = (struct store_command){.done = on_info, .optional = true};
    UNUSED bool sent = store_connection_send(conn, &check->command, &words, NULL);
}

/* Claims and charges are both calls of data/claim.lua. A tenant's charges gather while its last
 * ones are unanswered or the store is away. If it is not known whether the store took a charge, it
 * is sent again: a fault may count twice, but it never gives anything back. */
#include "tenant/store/counters.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/table.h"
#include "ca/digest.h"
#include "tenant/ledger.h"

#include <hiredis/hiredis.h>

static const struct {
    const char *name, *bytes;
    size_t len;
} data_files[] = {
#include "tenant_data.inc"
};

/* What the script returns. */
enum outcome { OUTCOME_GRANTED, OUTCOME_BUDGET, OUTCOME_RATE };
enum { ANSWER_OUTCOME, ANSWER_WHICH, ANSWER_WAIT, ANSWER_RESETS, ANSWER_SPENT };
enum { ANSWER_NUMBERS = ANSWER_SPENT + BUDGET_ITEMS };

struct store_counters {
    struct ledger_store store;
    struct loop *loop;
    struct store_connection *conn;
    struct buf prefix;
    enum on_error on_error;
    bool reporter, failing;
    struct store_words by_hash, by_text; /* The two ways to begin a call. */
    struct table accounts;
    struct link unsent; /* Accounts with charges to send, and no call in flight. */
    struct task flush;
};

/* Exists while a tenant has charges that the store has not confirmed. */
struct account {
    struct table_entry entry;
    struct link unsent;
    struct tenant *tenant;
    struct budget_spec budget;
    int64_t amounts[BUDGET_ITEMS];
    size_t calls;
};

struct call {
    struct store_command command;
    struct store_counters *counters;
    struct store_words words;
    bool sent_text;
    struct claim *claim;     /* NULL for a charge, and once cancelled. */
    struct account *account; /* NULL for a claim. */
    int64_t added[BUDGET_ITEMS];
};

static bool limits(const struct budget_spec *budget, enum budget_item item)
{
    return budget && budget->limits[item] != BUDGET_UNLIMITED;
}

/* Calls */

static void add_key(struct call *call, const struct tenant *tenant, const struct rule *rate)
{
    static const char *const kinds[] = {
        [TENANT_DEFAULT] = "default",         [TENANT_ATTACHED] = "run",
        [TENANT_SOURCE] = "source",           [TENANT_TOKEN] = "token",
        [TENANT_CERTIFICATE] = "certificate",
    };
    AUTO_BUF struct buf key = {0};
    buf_add(&key, buf_slice(&call->counters->prefix));
    buf_add(&key, rate ? SLICE(":rate:") : SLICE(":budget:"));
    buf_add_text(&key, kinds[tenant->kind]);
    buf_add_byte(&key, ':');
    percent_encode(&key, slice_of(tenant->ruleset));
    buf_add_byte(&key, ':');
    percent_encode(&key, slice_of(tenant->id));
    if (rate) {
        buf_add_byte(&key, ':');
        buf_add(&key, rate->key);
    }
    store_words_add(&call->words, buf_slice(&key));
    call->words.encoded.failed |= key.failed;
}

static int64_t life_left_ms(const struct tenant *tenant)
{
    int64_t expires_wall_ms = tenant->expires_wall_ms;
    return expires_wall_ms ? GREATER(expires_wall_ms - clock_wall_ms(), 1) : tenant->idle_ms;
}

static void write_arguments(struct call *call, const struct claim *claim)
{
    struct store_words *words = &call->words;
    const struct budget_spec *budget = claim->budget;
    const uint64_t needed[BUDGET_ITEMS] = {call->claim != NULL, claim->upload, claim->spends_tokens,
                                           claim->spends_tokens};
    store_words_add_number(words, 1 + (int64_t)claim->rate_count);
    add_key(call, claim->tenant, NULL);
    for (size_t i = 0; i < claim->rate_count; i++)
        add_key(call, claim->tenant, claim->rates[i]);
    store_words_add_number(words, budget ? budget->period_ms : 0);
    store_words_add_number(words, life_left_ms(claim->tenant));
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++) {
        store_words_add_number(words, limits(budget, item) ? (int64_t)budget->limits[item] : -1);
        store_words_add_number(words, (int64_t)LESSER(needed[item], (uint64_t)INT64_MAX));
        store_words_add_number(words, call->added[item]);
    }
    for (size_t i = 0; i < claim->rate_count; i++) {
        store_words_add_number(words, (int64_t)claim->rates[i]->rate->count);
        store_words_add_number(words, claim->rates[i]->rate->period_ms);
    }
}

static void free_call(struct call *call)
{
    store_words_free(&call->words);
    free(call);
}

static void on_reply(struct store_command *command, const redisReply *reply);

/* NULL if it could not be sent. */
static struct call *send_call(struct call draft, const struct claim *terms)
{
    struct store_counters *counters = draft.counters;
    struct call *call = counters->conn ? malloc(sizeof *call) : NULL;
    if (!call)
        return NULL;
    *call = draft;
    call->command.done = on_reply;
    write_arguments(call, terms);
    if (store_connection_send(counters->conn, &call->command, &counters->by_hash, &call->words))
        return call;
    free_call(call);
    return NULL;
}

/* Charges */

static struct account *find_account(struct store_counters *counters, const struct tenant *tenant)
{
    struct table_entry *entry = table_find(
        &counters->accounts, (struct slice){(const char *)&tenant->serial, sizeof tenant->serial});
    return entry ? CONTAINER_OF(entry, struct account, entry) : NULL;
}

static void close_account(struct store_counters *counters, struct account *account)
{
    table_remove(&counters->accounts, &account->entry);
    list_remove(&account->unsent);
    tenant_release(account->tenant);
    free(account);
}

static bool has_unsent(const struct account *account)
{
    static const int64_t nothing[BUDGET_ITEMS];
    return memcmp(account->amounts, nothing, sizeof nothing) != 0;
}

static bool send_charges(struct store_counters *counters, struct account *account)
{
    struct call draft = {.counters = counters, .account = account};
    memcpy(draft.added, account->amounts, sizeof draft.added);
    if (!send_call(draft, &(struct claim){account->tenant, .budget = &account->budget}))
        return false;
    memset(account->amounts, 0, sizeof account->amounts);
    list_remove(&account->unsent);
    account->calls++;
    return true;
}

static void flush(void *owner)
{
    struct store_counters *counters = owner;
    for (struct link *first; (first = list_first(&counters->unsent));)
        if (!send_charges(counters, CONTAINER_OF(first, struct account, unsent)))
            return;
}

static void review_account(struct store_counters *counters, struct account *account)
{
    if (account->calls)
        return;
    if (!has_unsent(account))
        close_account(counters, account);
    else if (!list_linked(&account->unsent))
        list_append(&counters->unsent, &account->unsent);
    if (!list_empty(&counters->unsent))
        task_schedule(counters->loop, &counters->flush, flush, counters);
}

static void add_unsent(struct account *account, enum budget_item item, int64_t amount)
{
    if (__builtin_add_overflow(account->amounts[item], amount, &account->amounts[item]))
        account->amounts[item] = INT64_MAX;
}

static struct account *open_account(struct store_counters *counters, struct tenant *tenant)
{
    struct account *account = calloc(1, sizeof *account);
    struct slice key = {(const char *)&tenant->serial, sizeof tenant->serial};
    if (!account || !table_add(&counters->accounts, &account->entry, key)) {
        free(account);
        return NULL;
    }
    account->tenant = tenant_hold(tenant);
    return account;
}

static void charge(struct ledger_store *store, struct tenant *tenant,
                   const struct budget_spec *budget, const int64_t amounts[BUDGET_ITEMS])
{
    struct store_counters *counters = CONTAINER_OF(store, struct store_counters, store);
    struct account *account = NULL;
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++) {
        if (!amounts[item] || !limits(budget, item))
            continue;
        account = find_account(counters, tenant);
        if (!account && !(account = open_account(counters, tenant)))
            return;
        account->budget = *budget;
        add_unsent(account, item, amounts[item]);
    }
    if (account)
        review_account(counters, account);
}

/* Answers */

static bool read_answer(const redisReply *reply, int64_t answer[ANSWER_NUMBERS])
{
    if (!reply || reply->type != REDIS_REPLY_ARRAY || reply->elements != ANSWER_NUMBERS)
        return false;
    for (size_t i = 0; i < ANSWER_NUMBERS; i++) {
        if (reply->element[i]->type != REDIS_REPLY_INTEGER || reply->element[i]->integer < 0)
            return false;
        answer[i] = LESSER(reply->element[i]->integer, INT64_MAX / 2);
    }
    return true;
}

static void mirror(struct store_counters *counters, struct tenant *tenant, const int64_t *answer)
{
    const struct account *account = find_account(counters, tenant);
    struct balance balance = {.resets_in_ms = answer[ANSWER_RESETS]};
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++)
        balance.spent[item] = (uint64_t)answer[ANSWER_SPENT + item] +
                              (account ? (uint64_t)GREATER(account->amounts[item], 0) : 0);
    ledger_mirror(tenant, &balance, clock_ms());
}

/* Under `on_error: allow`, this process counts locally, from the store's last answer. */
static void answer_without_store(struct store_counters *counters, struct claim *claim)
{
    claim->fault = FAULT_STORE;
    claim->retry_ms = STORE_LAST_RETRY_MS;
    if (counters->on_error == ON_ERROR_DENY)
        return;
    ledger_claim(claim, clock_ms());
    if (claim->fault == FAULT_NONE)
        charge(&counters->store, claim->tenant, claim->budget,
               (int64_t[BUDGET_ITEMS]){[BUDGET_REQUESTS] = 1});
}

static bool answer_claim(struct claim *claim, const int64_t *answer)
{
    size_t which = (size_t)answer[ANSWER_WHICH];
    claim->retry_ms = answer[ANSWER_WAIT];
    if (answer[ANSWER_OUTCOME] == OUTCOME_BUDGET && claim->budget && which < BUDGET_ITEMS) {
        claim->fault = FAULT_BUDGET;
        claim->item = (enum budget_item)which;
    } else if (answer[ANSWER_OUTCOME] == OUTCOME_RATE && which < claim->rate_count) {
        claim->fault = FAULT_RATE;
        claim->rate = claim->rates[which];
    } else {
        claim->fault = FAULT_NONE;
        return answer[ANSWER_OUTCOME] == OUTCOME_GRANTED;
    }
    return true;
}

static void report(struct store_counters *counters, const char *error)
{
    if (counters->reporter && error && !counters->failing)
        say("the store cannot be used, so limited requests are %s: %s",
            counters->on_error == ON_ERROR_DENY ? "refused" : "counted here alone", error);
    else if (counters->reporter && !error && counters->failing)
        say("the store is in use again");
    counters->failing = error != NULL;
}

static void on_reply(struct store_command *command, const redisReply *reply)
{
    struct call *call = CONTAINER_OF(command, struct call, command);
    struct store_counters *counters = call->counters;
    if (reply && !call->sent_text && store_reply_is_error(reply, "NOSCRIPT")) {
        call->sent_text = true;
        if (store_connection_send(counters->conn, command, &counters->by_text, &call->words))
            return;
    }
    int64_t answer[ANSWER_NUMBERS];
    bool answered = read_answer(reply, answer);
    if (answered)
        report(counters, NULL);
    if (call->claim) {
        if (answered && call->claim->budget)
            mirror(counters, call->claim->tenant, answer);
        if (!answered || !answer_claim(call->claim, answer))
            answer_without_store(counters, call->claim);
        call->claim->answered(call->claim);
    } else if (call->account) {
        for (enum budget_item item = 0; !reply && item < BUDGET_ITEMS; item++)
            add_unsent(call->account, item, GREATER(call->added[item], 0));
        if (answered)
            mirror(counters, call->account->tenant, answer);
        call->account->calls--;
        review_account(counters, call->account);
    }
    free_call(call);
}

/* Claims */

static bool needs_store(const struct claim *claim)
{
    return claim->rate_count || claim->spends_tokens || limits(claim->budget, BUDGET_REQUESTS) ||
           (claim->may_upload && limits(claim->budget, BUDGET_UPLOAD));
}

static bool ask(struct ledger_store *store, struct claim *claim)
{
    struct store_counters *counters = CONTAINER_OF(store, struct store_counters, store);
    claim->fault = FAULT_NONE;
    if (!needs_store(claim))
        return true;
    struct account *account = find_account(counters, claim->tenant);
    struct call draft = {.counters = counters, .claim = claim};
    draft.added[BUDGET_REQUESTS] = limits(claim->budget, BUDGET_REQUESTS);
    /* The claim must find the charges already there. */
    if ((!account || !has_unsent(account) || send_charges(counters, account)) &&
        (claim->pending = send_call(draft, claim)))
        return false;
    answer_without_store(counters, claim);
    return true;
}

static void cancel(UNUSED struct ledger_store *store, struct claim *claim)
{
    ((struct call *)claim->pending)->claim = NULL;
}

/* Lifetime */

static void on_connection(void *owner, const char *error)
{
    if (error)
        report(owner, error);
    else
        flush(owner);
}

static void prepare_script(struct store_counters *counters)
{
    struct slice script = {0};
    for (size_t i = 0; i < COUNT_OF(data_files); i++)
        if (strcmp(data_files[i].name, "claim.lua") == 0)
            script = (struct slice){data_files[i].bytes, data_files[i].len};
    char hash[SHA1_BYTES];
    digest_sha1(script, SLICE(""), hash);
    AUTO_BUF struct buf name = {0};
    hex_encode(&name, (struct slice){hash, sizeof hash});
    store_words_add(&counters->by_hash, SLICE("EVALSHA"));
    store_words_add(&counters->by_hash, buf_slice(&name));
    store_words_add(&counters->by_text, SLICE("EVAL"));
    store_words_add(&counters->by_text, script);
}

static void drop_connection(struct store_counters *counters)
{
    struct store_connection *conn = counters->conn;
    counters->conn = NULL;
    store_connection_free(conn);
}

static void free_counters(struct store_counters *counters)
{
    ledger_use_store(NULL);
    drop_connection(counters);
    for (struct link *first; (first = list_first(&counters->unsent));)
        close_account(counters, CONTAINER_OF(first, struct account, unsent));
    task_cancel(&counters->flush);
    table_free(&counters->accounts);
    store_words_free(&counters->by_hash);
    store_words_free(&counters->by_text);
    buf_free(&counters->prefix);
    free(counters);
}

bool store_counters_configure(struct store_counters **slot, const struct store_access *access,
                              bool reporter)
{
    struct store_counters *counters = *slot;
    if (!access->spec) {
        if (counters)
            free_counters(counters);
        *slot = NULL;
        return true;
    }
    if (!counters) {
        if (!(counters = *slot = calloc(1, sizeof *counters)))
            return false;
        *counters = (struct store_counters){{ask, cancel, charge}, access->loop};
        prepare_script(counters);
        ledger_use_store(&counters->store);
    }
    counters->reporter = reporter;
    counters->on_error = access->spec->on_error;
    buf_truncate(&counters->prefix, 0);
    buf_add_text(&counters->prefix, access->spec->prefix);
    if (!counters->conn || !store_connection_keep(counters->conn, access)) {
        drop_connection(counters);
        counters->conn = store_connection_new(access, on_connection, counters);
    }
    return counters->conn && !counters->prefix.failed;
}

void store_counters_close(struct store_counters *counters)
{
    if (!counters)
        return;
    int64_t deadline_ms = clock_ms() + STORE_TIMEOUT_MS;
    while (counters->accounts.count && clock_ms() < deadline_ms)
        loop_run_once(counters->loop, STORE_FIRST_RETRY_MS);
    free_counters(counters);
}

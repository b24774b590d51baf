/* Claims and charges are both calls of data/claim.lua. A tenant's charges gather while its last
 * ones are unanswered or the store is away. If it is not known whether the store took a charge, it
 * is sent again: a lost answer may count twice, but it never gives anything back. */
#include "tenant/store/counters.h"

#include "base/clock.h"
#include "base/problem.h"
#include "base/table.h"
#include "tenant/store/diagnosis.h"
#include "tenant/store/renewal.h"

#include <pthread.h>

enum { CLAIM_ATTEMPTS = 4 }; /* While the store answers that it came too late. */

struct store_counters {
    struct ledger_store store;
    struct loop *loop;
    struct claim_script script;
    enum on_error on_error;
    struct table accounts;
    struct link unsent; /* Accounts with charges to send, and no call in flight. */
    struct task flush;
    bool maintains; /* The two below are in use. */
    struct renewal renewal;
    struct eviction_check eviction;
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

struct charge_call {
    struct script_call call;
    struct store_counters *counters;
    struct account *account;
    int64_t added[BUDGET_ITEMS];
};

struct claim_call {
    struct script_call call;
    struct store_counters *counters;
    unsigned attempts;
    struct claim *claim; /* NULL once cancelled. Then the two below are set, and hold the tenant. */
    struct tenant *tenant;
    struct budget_spec budget;
};

/* Any thread may be the only one to meet an error, and all of them may meet the same one. */
static void report(const struct store_counters *counters, const char *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct outage outage;
    static atomic_bool failing;
    if (!error && !failing)
        return;
    pthread_mutex_lock(&lock);
    if (error && outage_add_cause(&outage, error))
        say("the store cannot be used, so limited requests are %s: %s",
            counters->on_error == ON_ERROR_DENY ? "refused" : "counted here alone", error);
    if (!error && outage.count) {
        say("the store is in use again");
        outage.count = 0;
    }
    failing = error != NULL;
    pthread_mutex_unlock(&lock);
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

static void on_charged(struct script_call *call, const struct script_answer *answer);

static bool send_charges(struct store_counters *counters, struct account *account)
{
    struct charge_call *sent = malloc(sizeof *sent);
    if (!sent)
        return false;
    *sent = (struct charge_call){{.done = on_charged}, counters, account};
    memcpy(sent->added, account->amounts, sizeof sent->added);
    struct script_arguments arguments = {
        &(struct claim){account->tenant, .budget = &account->budget}, sent->added,
        tenant_life_left_ms(account->tenant)};
    if (!claim_script_call(&counters->script, &sent->call, &arguments)) {
        free(sent);
        return false;
    }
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
        if (!amounts[item] || !budget_has_limit(budget, item))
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

static void mirror(struct store_counters *counters, struct tenant *tenant, struct balance balance)
{
    const struct account *account = find_account(counters, tenant);
    for (enum budget_item item = 0; account && item < BUDGET_ITEMS; item++)
        balance.spent[item] += (uint64_t)GREATER(account->amounts[item], 0);
    ledger_mirror(tenant, &balance, clock_ms());
}

static void on_charged(struct script_call *call, const struct script_answer *answer)
{
    AUTO_FREE struct charge_call *sent = CONTAINER_OF(call, struct charge_call, call);
    struct account *account = sent->account;
    if (answer && answer->outcome != CLAIM_LATE) {
        report(sent->counters, NULL);
        mirror(sent->counters, account->tenant, answer->balance);
    } else {
        for (enum budget_item item = 0; item < BUDGET_ITEMS; item++)
            add_unsent(account, item, answer ? sent->added[item] : GREATER(sent->added[item], 0));
    }
    account->calls--;
    review_account(sent->counters, account);
}

/* Claims */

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

static bool answer_claim(struct claim *claim, const struct script_answer *answer)
{
    claim->retry_ms = answer->wait_ms;
    if (answer->outcome == CLAIM_OVER_BUDGET && claim->budget && answer->which < BUDGET_ITEMS) {
        claim->fault = FAULT_BUDGET;
        claim->item = (enum budget_item)answer->which;
    } else if (answer->outcome == CLAIM_OVER_RATE && answer->which < claim->rate_count) {
        claim->fault = FAULT_RATE;
        claim->rate = claim->rates[answer->which];
    } else {
        claim->fault = FAULT_NONE;
        return answer->outcome == CLAIM_GRANTED;
    }
    return true;
}

static bool send_claim(struct claim_call *sent)
{
    struct store_counters *counters = sent->counters;
    struct claim *claim = sent->claim;
    struct account *account = find_account(counters, claim->tenant);
    int64_t added[BUDGET_ITEMS] = {[BUDGET_REQUESTS] =
                                       budget_has_limit(claim->budget, BUDGET_REQUESTS)};
    struct script_arguments arguments = {claim, added, tenant_life_left_ms(claim->tenant)};
    /* The claim must find the charges already there. */
    return sent->attempts++ < CLAIM_ATTEMPTS &&
           (!account || !has_unsent(account) || send_charges(counters, account)) &&
           claim_script_call(&counters->script, &sent->call, &arguments);
}

/* The request was never sent, so it costs none of the budget. */
static void finish_cancelled(struct claim_call *sent, const struct script_answer *answer)
{
    if (sent->tenant && answer && answer->outcome == CLAIM_GRANTED)
        charge(&sent->counters->store, sent->tenant, &sent->budget,
               (int64_t[BUDGET_ITEMS]){[BUDGET_REQUESTS] = -1});
    tenant_release(sent->tenant);
    free(sent);
}

static void on_claimed(struct script_call *call, const struct script_answer *answer)
{
    struct claim_call *sent = CONTAINER_OF(call, struct claim_call, call);
    struct store_counters *counters = sent->counters;
    struct claim *claim = sent->claim;
    if (!claim) {
        finish_cancelled(sent, answer);
        return;
    }
    bool late = answer && answer->outcome == CLAIM_LATE;
    if (late && send_claim(sent))
        return;
    free(sent);
    if (late) {
        report(counters, "it is too slow to run a claim in time");
    } else if (answer) {
        report(counters, NULL);
        if (claim->budget)
            mirror(counters, claim->tenant, answer->balance);
    }
    if (!answer || !answer_claim(claim, answer))
        answer_without_store(counters, claim);
    claim->answered(claim);
}

static bool needs_store(const struct claim *claim)
{
    return claim->rate_count || claim->spends_tokens ||
           budget_has_limit(claim->budget, BUDGET_REQUESTS) ||
           (claim->may_upload && budget_has_limit(claim->budget, BUDGET_UPLOAD));
}

static bool ask(struct ledger_store *store, struct claim *claim)
{
    struct store_counters *counters = CONTAINER_OF(store, struct store_counters, store);
    claim->fault = FAULT_NONE;
    if (!needs_store(claim))
        return true;
    struct claim_call *sent = claim->pending = malloc(sizeof *sent);
    if (sent)
        *sent = (struct claim_call){{.done = on_claimed}, counters, .claim = claim};
    if (sent && send_claim(sent))
        return false;
    free(sent);
    answer_without_store(counters, claim);
    return true;
}

static void cancel(UNUSED struct ledger_store *store, struct claim *claim)
{
    struct claim_call *sent = claim->pending;
    sent->claim = NULL;
    if (claim->budget) {
        sent->tenant = tenant_hold(claim->tenant);
        sent->budget = *claim->budget;
    }
}

/* Lifetime */

static void on_connection(void *owner, const char *error)
{
    struct store_counters *counters = owner;
    if (error) {
        report(counters, error);
        return;
    }
    if (counters->maintains) {
        eviction_check_start(&counters->eviction, counters->script.conn);
        renewal_repeat_all(&counters->renewal);
    }
    flush(counters);
}

static void drop_connection(struct store_counters *counters)
{
    struct store_connection *conn = counters->script.conn;
    counters->script.conn = NULL;
    counters->script.knows_clock = false;
    store_connection_free(conn);
}

static void free_counters(struct store_counters *counters)
{
    ledger_use_store(NULL);
    renewal_stop(&counters->renewal);
    drop_connection(counters);
    for (struct link *first; (first = list_first(&counters->unsent));)
        close_account(counters, CONTAINER_OF(first, struct account, unsent));
    task_cancel(&counters->flush);
    table_free(&counters->accounts);
    claim_script_free(&counters->script);
    free(counters);
}

bool store_counters_configure(struct store_counters **slot, const struct store_access *access,
                              const struct policy *policy, struct tenants *tenants)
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
        claim_script_init(&counters->script);
        ledger_use_store(&counters->store);
    }
    struct claim_script *script = &counters->script;
    counters->on_error = access->spec->on_error;
    counters->maintains = tenants != NULL;
    if (tenants)
        renewal_start(&counters->renewal, access->loop, script, tenants, policy);
    buf_truncate(&script->prefix, 0);
    buf_add_text(&script->prefix, access->spec->prefix);
    if (!script->conn || !store_connection_keep(script->conn, access)) {
        drop_connection(counters);
        script->conn = store_connection_new(access, on_connection, counters);
    }
    return script->conn && !script->prefix.failed;
}

void store_counters_close(struct store_counters *counters)
{
    if (!counters)
        return;
    renewal_stop(&counters->renewal);
    int64_t deadline_ms = clock_ms() + STORE_TIMEOUT_MS;
    while (counters->accounts.count && clock_ms() < deadline_ms)
        loop_run_once(counters->loop, STORE_FIRST_RETRY_MS);
    free_counters(counters);
}

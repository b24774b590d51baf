#include "tenant/ledger.h"

#include <pthread.h>

/* A leaky bucket: each request adds one, and it drains at the rule's rate. The level is a count and
 * not a time, so it keeps its meaning when a reload changes the rate. */
struct bucket {
    struct bucket *next;
    double level;
    int64_t measured_ms, empty_ms;
    size_t key_len;
    char key[];
};

struct ledger {
    struct tenant_part part;
    pthread_mutex_t lock;
    struct bucket *buckets; /* Only those that had something in them at the last claim. */
    uint64_t spent[BUDGET_ITEMS], reserved[BUDGET_ITEMS];
    bool in_period;
    int64_t period_start_ms;
    int64_t mirrored_end_ms;    /* When the store said that the period ends; else 0. */
    struct saved_budget *saved; /* May be NULL. */
};

static _Thread_local struct ledger_store *thread_store;

void ledger_use_store(struct ledger_store *store)
{
    thread_store = store;
}

struct ledger_store *ledger_store_for(const struct tenant *tenant)
{
    return tenant->kind == TENANT_ATTACHED && !tenant->in_fleet ? NULL : thread_store;
}

static void free_ledger(struct tenant_part *part)
{
    struct ledger *ledger = CONTAINER_OF(part, struct ledger, part);
    for (struct bucket *bucket = ledger->buckets, *next; bucket; bucket = next) {
        next = bucket->next;
        free(bucket);
    }
    pthread_mutex_destroy(&ledger->lock);
    free(ledger);
}

/* NULL without memory. */
static struct ledger *lock_ledger(struct tenant *tenant)
{
    struct tenant_part *part = atomic_load(&tenant->ledger);
    if (!part) {
        struct ledger *made = calloc(1, sizeof *made);
        if (!made)
            return NULL;
        made->part.free = free_ledger;
        pthread_mutex_init(&made->lock, NULL);
        part = tenant_adopt(&tenant->ledger, &made->part);
    }
    struct ledger *ledger = CONTAINER_OF(part, struct ledger, part);
    pthread_mutex_lock(&ledger->lock);
    return ledger;
}

static void unlock_ledger(struct ledger **locked)
{
    struct ledger *ledger = *locked;
    if (!ledger)
        return;
    if (ledger->saved) {
        memcpy(ledger->saved->spent, ledger->spent, sizeof ledger->spent);
        ledger->saved->period_start_ms = ledger->in_period ? ledger->period_start_ms : 0;
    }
    pthread_mutex_unlock(&ledger->lock);
}

#define AUTO_UNLOCK CLEANUP(unlock_ledger)

/* Budgets. A period begins with the first use after the last one has ended. */

static int64_t period_left_ms(const struct ledger *ledger, const struct budget_spec *budget,
                              int64_t now_ms)
{
    if (!budget->period_ms || !ledger->in_period)
        return 0;
    return (ledger->mirrored_end_ms ? ledger->mirrored_end_ms
                                    : ledger->period_start_ms + budget->period_ms) -
           now_ms;
}

static void end_period_if_due(struct ledger *ledger, const struct budget_spec *budget,
                              int64_t now_ms)
{
    if (!budget->period_ms || !ledger->in_period || period_left_ms(ledger, budget, now_ms) > 0)
        return;
    memset(ledger->spent, 0, sizeof ledger->spent);
    ledger->in_period = false;
    ledger->mirrored_end_ms = 0;
}

static void spend(struct ledger *ledger, enum budget_item item, uint64_t amount, int64_t now_ms)
{
    if (!ledger->in_period)
        ledger->period_start_ms = now_ms;
    ledger->in_period = true;
    ledger->spent[item] += LESSER(amount, (uint64_t)INT64_MAX - ledger->spent[item]);
}

static uint64_t left_of(uint64_t limit, uint64_t spent)
{
    return limit == BUDGET_UNLIMITED ? limit : limit - LESSER(spent, limit);
}

static bool budget_covers(const struct ledger *ledger, struct claim *claim, enum budget_item item,
                          uint64_t amount, int64_t now_ms)
{
    uint64_t limit = claim->budget->limits[item];
    if (amount <= left_of(limit, ledger->spent[item]))
        return true;
    claim->fault = FAULT_BUDGET;
    claim->item = item;
    claim->retry_ms = amount <= limit ? period_left_ms(ledger, claim->budget, now_ms) : 0;
    return false;
}

static bool budget_admits(struct ledger *ledger, struct claim *claim, int64_t now_ms)
{
    end_period_if_due(ledger, claim->budget, now_ms);
    return budget_covers(ledger, claim, BUDGET_REQUESTS, 1, now_ms) &&
           budget_covers(ledger, claim, BUDGET_UPLOAD, claim->upload, now_ms) &&
           budget_covers(ledger, claim, BUDGET_TOKENS, claim->spends_tokens, now_ms) &&
           budget_covers(ledger, claim, BUDGET_USD, claim->spends_tokens, now_ms);
}

/* Rates */

static void drop_empty_buckets(struct ledger *ledger, int64_t now_ms)
{
    for (struct bucket **link = &ledger->buckets; *link;) {
        struct bucket *bucket = *link;
        if (bucket->empty_ms <= now_ms) {
            *link = bucket->next;
            free(bucket);
        } else {
            link = &bucket->next;
        }
    }
}

static struct bucket *obtain_bucket(struct ledger *ledger, struct slice key, int64_t now_ms)
{
    for (struct bucket *bucket = ledger->buckets; bucket; bucket = bucket->next)
        if (slice_equal((struct slice){bucket->key, bucket->key_len}, key))
            return bucket;
    struct bucket *bucket = calloc(1, sizeof *bucket + key.len);
    if (!bucket)
        return NULL;
    memcpy(bucket->key, key.at, key.len);
    bucket->key_len = key.len;
    bucket->measured_ms = now_ms;
    bucket->next = ledger->buckets;
    return ledger->buckets = bucket;
}

static void drain(struct bucket *bucket, const struct rate_spec *rate, int64_t now_ms)
{
    /* Another thread may have read the clock later, and taken the lock sooner. */
    if (now_ms <= bucket->measured_ms)
        return;
    double drained =
        (double)(now_ms - bucket->measured_ms) * (double)rate->count / (double)rate->period_ms;
    bucket->level = GREATER(bucket->level - drained, 0);
    bucket->measured_ms = now_ms;
}

static int64_t ms_to_drain(const struct rate_spec *rate, double amount)
{
    double ms = amount * (double)rate->period_ms / (double)rate->count;
    ms = LESSER(ms, (double)(INT64_MAX / 4));
    return (int64_t)ms + ((double)(int64_t)ms < ms);
}

/* When several rates are used up, the answer names the one with the longest wait. */
static void take_rates(struct ledger *ledger, struct claim *claim, int64_t now_ms)
{
    INVARIANT(claim->rate_count <= DECISION_MAX_RULES);
    struct bucket *buckets[DECISION_MAX_RULES];
    drop_empty_buckets(ledger, now_ms);
    for (size_t i = 0; i < claim->rate_count; i++) {
        const struct rule *rule = claim->rates[i];
        buckets[i] = obtain_bucket(ledger, rule->key, now_ms);
        if (!buckets[i]) {
            claim->fault = FAULT_NO_RESOURCES;
            return;
        }
        drain(buckets[i], rule->rate, now_ms);
        double excess = buckets[i]->level + 1 - (double)rule->rate->count;
        int64_t wait_ms = excess > 0 ? ms_to_drain(rule->rate, excess) : 0;
        if (wait_ms > claim->retry_ms) {
            claim->fault = FAULT_RATE;
            claim->rate = rule;
            claim->retry_ms = wait_ms;
        }
    }
    for (size_t i = 0; claim->fault == FAULT_NONE && i < claim->rate_count; i++) {
        bool counted = false; /* The rules of one preset share a bucket. */
        for (size_t j = 0; j < i; j++)
            counted |= buckets[j] == buckets[i];
        buckets[i]->level += !counted;
        buckets[i]->empty_ms = now_ms + ms_to_drain(claim->rates[i]->rate, buckets[i]->level);
    }
}

void ledger_claim(struct claim *claim, int64_t now_ms)
{
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(claim->tenant);
    claim->fault = ledger ? FAULT_NONE : FAULT_NO_RESOURCES;
    claim->retry_ms = 0;
    if (!ledger || (claim->budget && !budget_admits(ledger, claim, now_ms)))
        return;
    take_rates(ledger, claim, now_ms);
    if (claim->budget && claim->fault == FAULT_NONE)
        spend(ledger, BUDGET_REQUESTS, 1, now_ms);
}

static bool take_upload_here(struct claim *claim, uint64_t bytes, int64_t now_ms)
{
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(claim->tenant);
    if (!ledger) {
        claim->fault = FAULT_NO_RESOURCES;
        return false;
    }
    end_period_if_due(ledger, claim->budget, now_ms);
    if (!budget_covers(ledger, claim, BUDGET_UPLOAD, bytes, now_ms))
        return false;
    spend(ledger, BUDGET_UPLOAD, bytes, now_ms);
    return true;
}

bool ledger_take_upload(struct claim *claim, uint64_t bytes, int64_t now_ms)
{
    if (!take_upload_here(claim, bytes, now_ms))
        return false;
    struct ledger_store *store = ledger_store_for(claim->tenant);
    if (store)
        store->charge(store, claim->tenant, claim->budget,
                      (int64_t[BUDGET_ITEMS]){[BUDGET_UPLOAD] = (int64_t)bytes});
    return true;
}

void ledger_charge(struct tenant *tenant, const struct budget_spec *budget,
                   const int64_t amounts[BUDGET_ITEMS], int64_t now_ms)
{
    struct ledger_store *store = ledger_store_for(tenant);
    if (store)
        store->charge(store, tenant, budget, amounts);
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(tenant);
    if (!ledger)
        return;
    end_period_if_due(ledger, budget, now_ms);
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++) {
        if (amounts[item] > 0)
            spend(ledger, item, (uint64_t)amounts[item], now_ms);
        else
            ledger->spent[item] -= LESSER((uint64_t)-amounts[item], ledger->spent[item]);
    }
}

bool ledger_reserve(struct claim *claim, const uint64_t amounts[BUDGET_ITEMS], int64_t now_ms)
{
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(claim->tenant);
    claim->fault = ledger ? FAULT_NONE : FAULT_NO_RESOURCES;
    if (!ledger)
        return false;
    end_period_if_due(ledger, claim->budget, now_ms);
    if (!budget_covers(ledger, claim, BUDGET_TOKENS, 1, now_ms) ||
        !budget_covers(ledger, claim, BUDGET_USD, 1, now_ms))
        return false;
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++)
        if (ledger->reserved[item] &&
            ledger->reserved[item] >= left_of(claim->budget->limits[item], ledger->spent[item]))
            return false;
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++)
        ledger->reserved[item] += amounts[item];
    return true;
}

void ledger_release(struct tenant *tenant, const uint64_t amounts[BUDGET_ITEMS])
{
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(tenant);
    for (enum budget_item item = 0; ledger && item < BUDGET_ITEMS; item++)
        ledger->reserved[item] -= amounts[item];
}

struct balance ledger_balance(struct tenant *tenant, const struct budget_spec *budget,
                              int64_t now_ms)
{
    struct balance balance = {0};
    AUTO_UNLOCK struct ledger *ledger = atomic_load(&tenant->ledger) ? lock_ledger(tenant) : NULL;
    if (ledger) {
        end_period_if_due(ledger, budget, now_ms);
        memcpy(balance.spent, ledger->spent, sizeof balance.spent);
        balance.resets_in_ms = period_left_ms(ledger, budget, now_ms);
    }
    return balance;
}

uint64_t balance_left(const struct balance *balance, const struct budget_spec *budget,
                      enum budget_item item)
{
    return left_of(budget->limits[item], balance->spent[item]);
}

bool ledger_keep_saved(struct tenant *tenant, struct saved_budget *saved, int64_t now_ms)
{
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(tenant);
    if (!ledger)
        return false;
    struct saved_budget copy = *(volatile struct saved_budget *)saved;
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++) {
        ledger->spent[item] = LESSER(copy.spent[item], (uint64_t)INT64_MAX);
        ledger->in_period |= copy.spent[item] > 0;
    }
    ledger->period_start_ms =
        copy.period_start_ms > 0 ? LESSER(copy.period_start_ms, now_ms) : now_ms;
    ledger->saved = saved;
    return true;
}

void ledger_mirror(struct tenant *tenant, const struct balance *balance, int64_t now_ms)
{
    AUTO_UNLOCK struct ledger *ledger = lock_ledger(tenant);
    if (!ledger)
        return;
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++)
        ledger->spent[item] = LESSER(balance->spent[item], (uint64_t)INT64_MAX);
    ledger->in_period = balance->resets_in_ms > 0;
    ledger->mirrored_end_ms = ledger->in_period ? now_ms + balance->resets_in_ms : 0;
}

#include "tenant/store/script.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "ca/digest.h"
#include "tenant/store/keys.h"

#include <hiredis/hiredis.h>

static const struct {
    const char *name, *bytes;
    size_t len;
} data_files[] = {
#include "tenant_data.inc"
};

enum { ANSWER_OUTCOME, ANSWER_WHICH, ANSWER_WAIT, ANSWER_RESETS, ANSWER_TIME, ANSWER_SPENT };
enum { ANSWER_NUMBERS = ANSWER_SPENT + BUDGET_ITEMS };

void claim_script_init(struct claim_script *script)
{
    struct slice text = {0};
    for (size_t i = 0; i < COUNT_OF(data_files); i++)
        if (strcmp(data_files[i].name, "claim.lua") == 0)
            text = (struct slice){data_files[i].bytes, data_files[i].len};
    char hash[SHA1_BYTES];
    digest_sha1(text, SLICE(""), hash);
    AUTO_BUF struct buf name = {0};
    hex_encode(&name, (struct slice){hash, sizeof hash});
    store_words_add(&script->by_hash, SLICE("EVALSHA"));
    store_words_add(&script->by_hash, buf_slice(&name));
    store_words_add(&script->by_text, SLICE("EVAL"));
    store_words_add(&script->by_text, text);
}

void claim_script_free(struct claim_script *script)
{
    store_words_free(&script->by_hash);
    store_words_free(&script->by_text);
    buf_free(&script->prefix);
}

static int64_t deadline_on_store_clock(const struct claim_script *script)
{
    if (!script->knows_clock)
        return 0;
    return GREATER(store_connection_deadline_ms(script->conn) - SCRIPT_REPLY_MARGIN_MS +
                       script->clock_offset_ms,
                   0);
}

static void write_arguments(const struct claim_script *script,
                            const struct script_arguments *arguments, struct store_words *words)
{
    const struct claim *claim = arguments->claim;
    const struct tenant *tenant = claim->tenant;
    const struct budget_spec *budget = claim->budget;
    const uint64_t needed[BUDGET_ITEMS] = {claim->answered != NULL, claim->upload,
                                           claim->spends_tokens, claim->spends_tokens};
    struct counter_owner owner = {buf_slice(&script->prefix), tenant->kind,
                                  slice_of(tenant->ruleset), slice_of(tenant->id)};
    store_words_add_number(words, 1 + (int64_t)claim->rate_count);
    store_words_add_counter_key(words, &owner, SLICE(""));
    for (size_t i = 0; i < claim->rate_count; i++)
        store_words_add_counter_key(words, &owner, claim->rates[i]->key);
    store_words_add_number(words, arguments->added ? deadline_on_store_clock(script) : -1);
    store_words_add_number(words, budget ? budget->period_ms : -1);
    store_words_add_number(words, clock_ms() - tenant->began_ms);
    store_words_add_number(words, arguments->life_ms);
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++) {
        store_words_add_number(words,
                               budget_has_limit(budget, item) ? (int64_t)budget->limits[item] : -1);
        store_words_add_number(words, (int64_t)LESSER(needed[item], (uint64_t)INT64_MAX));
        store_words_add_number(words, arguments->added ? arguments->added[item] : 0);
    }
    for (size_t i = 0; i < claim->rate_count; i++) {
        store_words_add_number(words, (int64_t)claim->rates[i]->rate->count);
        store_words_add_number(words, claim->rates[i]->rate->period_ms);
    }
}

static bool read_answer(struct claim_script *script, const redisReply *reply,
                        struct script_answer *answer)
{
    int64_t numbers[ANSWER_NUMBERS];
    if (!reply || reply->type != REDIS_REPLY_ARRAY || reply->elements != ANSWER_NUMBERS)
        return false;
    for (size_t i = 0; i < ANSWER_NUMBERS; i++) {
        if (reply->element[i]->type != REDIS_REPLY_INTEGER || reply->element[i]->integer < 0)
            return false;
        numbers[i] = LESSER(reply->element[i]->integer, INT64_MAX / 2);
    }
    if (numbers[ANSWER_OUTCOME] > CLAIM_LATE)
        return false;
    *answer = (struct script_answer){(enum script_outcome)numbers[ANSWER_OUTCOME],
                                     (size_t)numbers[ANSWER_WHICH], numbers[ANSWER_WAIT],
                                     .balance.resets_in_ms = numbers[ANSWER_RESETS]};
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++)
        answer->balance.spent[item] = (uint64_t)numbers[ANSWER_SPENT + item];
    script->clock_offset_ms = numbers[ANSWER_TIME] - clock_ms();
    return true;
}

static void on_reply(struct store_command *command, const redisReply *reply)
{
    struct script_call *call = CONTAINER_OF(command, struct script_call, command);
    struct claim_script *script = call->script;
    if (reply && !call->sent_text && store_reply_is_error(reply, "NOSCRIPT")) {
        call->sent_text = true;
        if (store_connection_send(script->conn, command, &script->by_text, &call->words))
            return;
    }
    store_words_free(&call->words);
    struct script_answer answer;
    /* After a failure the next connection may lead to another server, with another clock. */
    script->knows_clock = read_answer(script, reply, &answer);
    call->done(call, script->knows_clock ? &answer : NULL);
}

bool claim_script_call(struct claim_script *script, struct script_call *call,
                       const struct script_arguments *arguments)
{
    if (!script->conn)
        return false;
    *call = (struct script_call){{.done = on_reply}, script, .done = call->done};
    write_arguments(script, arguments, &call->words);
    if (store_connection_send(script->conn, &call->command, &script->by_hash, &call->words))
        return true;
    store_words_free(&call->words);
    return false;
}

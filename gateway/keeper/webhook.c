#include "gateway/keeper/webhook.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "secrets/network.h"
#include "upstream/client.h"

#include <inttypes.h>
#include <openssl/hmac.h>

enum { NUMBER_BYTES = 24, BY_BYTES = 200 };

struct webhook {
    struct network *network;
    const struct policy *policy; /* The one that the network follows, and holds. */
    size_t call_count;
};

struct webhook_call {
    struct webhook *webhook;
    struct client_call *call;
    webhook_callback *callback;
    void *owner;
};

static struct upstream *upstream_of(struct webhook **made, struct keeper *keeper,
                                    struct problem *problem)
{
    if (!*made) {
        *made = must_calloc(1, sizeof **made);
        (*made)->network = must_have(network_new(keeper->loop));
    }
    struct webhook *webhook = *made;
    const struct policy *policy = keeper->current->policy;
    if (webhook->policy != policy) {
        const struct upstream_spec *upstream = &policy->gateway.upstream;
        network_follow(webhook->network, policy,
                       upstream->proxy ? secret_store_read(keeper->store, upstream->proxy->password)
                                       : SLICE(""));
        webhook->policy = policy;
    }
    return network_upstream(webhook->network, problem);
}

/* The specification's libraries take a key as "whsec_" and base64. Any other is used as it is. */
static bool sign(struct slice key, const char *id, const char *time, struct slice body,
                 struct buf *signature)
{
    AUTO_BUF struct buf decoded = {.sensitive = true};
    AUTO_BUF struct buf signed_text = {0};
    if (slice_take_prefix(&key, SLICE("whsec_")))
        key = base64_decode(&decoded, key) ? buf_slice(&decoded) : SLICE("");
    buf_printf(&signed_text, "%s.%s.%.*s", id, time, SLICE_ARG(body));
    uint8_t mac[EVP_MAX_MD_SIZE];
    unsigned len;
    if (!key.len || signed_text.failed ||
        !HMAC(EVP_sha256(), key.at, (int)key.len, (const uint8_t *)buf_slice(&signed_text).at,
              signed_text.len, mac, &len))
        return false;
    buf_add_text(signature, "v1,");
    base64_encode(signature, (struct slice){(const char *)mac, len});
    return !signature->failed;
}

static enum webhook_answer read_answer(const struct client_response *response,
                                       struct problem *detail)
{
    json_auto_t *body =
        response->fault == FAULT_NONE && response->status == 200 && response->body.len
            ? json_loadb(response->body.at, response->body.len, JSON_REJECT_DUPLICATES, NULL)
            : NULL;
    const char *answer = message_text(&(struct message){body}, "answer");
    const char *by = message_text(&(struct message){body}, "by");
    static const char *const words[] = {
        [WEBHOOK_ONCE] = "once", [WEBHOOK_RUN] = "run", [WEBHOOK_NO] = "no"};
    for (size_t i = WEBHOOK_ONCE; i < COUNT_OF(words); i++) {
        if (strcmp(answer, words[i]) != 0)
            continue;
        /* Cut between characters, since the name goes into JSON. */
        int len = (int)strnlen(by, BY_BYTES);
        while ((by[len] & 0xc0) == 0x80)
            len--;
        problem_set(detail, "webhook%s%.*s", *by ? ": " : "", len, by);
        return (enum webhook_answer)i;
    }
    if (response->fault != FAULT_NONE)
        problem_set(detail, "%s", response->reason);
    else
        problem_set(
            detail,
            "expected status 200 and {\"answer\": \"once\"}, \"run\" or \"no\"; the status was %u",
            response->status);
    return WEBHOOK_FAILED;
}

static void on_response(void *owner, const struct client_response *response)
{
    AUTO_FREE struct webhook_call *call = owner;
    struct problem detail;
    call->webhook->call_count--;
    call->callback(call->owner, read_answer(response, &detail), detail.text);
}

struct webhook_call *webhook_call(struct webhook **webhook, struct keeper *keeper, json_t *question,
                                  webhook_callback *callback, void *owner, struct problem *problem)
{
    const struct approvals_spec *spec = &keeper->current->policy->gateway.approvals;
    AUTO_FREE char *body = must_have(json_dumps(question, JSON_COMPACT));
    json_decref(question);
    struct upstream *upstream = upstream_of(webhook, keeper, problem);
    if (!upstream)
        return NULL;
    if ((*webhook)->call_count == WEBHOOK_MAX_CALLS) {
        problem_set(problem, "%d calls already wait for an answer", WEBHOOK_MAX_CALLS);
        return NULL;
    }
    uint64_t serial;
    char id[NUMBER_BYTES], time[NUMBER_BYTES];
    random_fill(&serial, sizeof serial);
    snprintf(id, sizeof id, "msg_%016" PRIx64, serial);
    snprintf(time, sizeof time, "%" PRId64, clock_wall_ms() / 1000);
    AUTO_BUF struct buf signature = {0};
    if (spec->key &&
        !sign(secret_store_read(keeper->store, spec->key), id, time, slice_of(body), &signature)) {
        problem_set(problem, "gateway.approvals.key is empty, or is not base64 after whsec_");
        return NULL;
    }
    const struct field fields[] = {{SLICE("Content-Type"), SLICE("application/json")},
                                   {SLICE("Webhook-Id"), slice_of(id)},
                                   {SLICE("Webhook-Timestamp"), slice_of(time)},
                                   {SLICE("Webhook-Signature"), buf_slice(&signature)}};
    struct client_request request = {SLICE("POST"),
                                     slice_of(spec->webhook),
                                     fields,
                                     COUNT_OF(fields) - !spec->key,
                                     slice_of(body),
                                     spec->timeout_ms + CLIENT_TIMEOUT_MS,
                                     WEBHOOK_RESPONSE_BYTES};
    struct webhook_call *call = must_calloc(1, sizeof *call);
    *call = (struct webhook_call){*webhook, .callback = callback, .owner = owner};
    call->call = must_have(client_send(upstream, &request, on_response, call));
    (*webhook)->call_count++;
    return call;
}

void webhook_cancel(struct webhook_call *call)
{
    if (!call)
        return;
    client_cancel(call->call);
    call->webhook->call_count--;
    free(call);
}

void webhook_free(struct webhook *webhook)
{
    if (webhook)
        network_free(webhook->network);
    free(webhook);
}

/* Any datagram gets no reply, or one that fits, is a response, and echoes its id. Its event is one
 * line of JSON. */
#include "audit/read/event.h"
#include "dns/answer.h"
#include "policy/verdict.h"

#include <sys/socket.h>

static const struct policy *policy;
static struct name_map names;
static struct dns_answerer answerer;
static int audit_ends[2];

static bool identify(UNUSED void *owner, UNUSED const struct endpoint *peer,
                     struct dns_client *client)
{
    *client = (struct dns_client){"s", policy, policy->top, &names};
    return true;
}

static enum answer decide(UNUSED void *owner, const struct dns_client *client,
                          const struct host *name, const struct rule **rule)
{
    return judge_name(client->ruleset, name, rule) ? ANSWER_ALLOW : ANSWER_DENY;
}

static void start(void)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    struct problem problem;
    policy_source_add(&source, SOURCE_ALLOW, "**.a.test");
    policy_source_add(&source, SOURCE_DENY, "x.a.test");
    INVARIANT((policy = policy_compile(&source, &problem)));
    INVARIANT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, audit_ends) == 0);
    static const struct dns_hooks hooks = {identify, decide};
    answerer.hooks = &hooks;
}

static void check_event(void)
{
    static char line[AUDIT_LINE_BYTES];
    ssize_t n = recv(audit_ends[0], line, sizeof line, MSG_DONTWAIT);
    struct audit_event event;
    INVARIANT(n > 0 && slice_find_byte((struct slice){line, n}, '\n') == (size_t)n - 1);
    INVARIANT(audit_event_parse((struct slice){line, n}, &event) && event.type == EVENT_DNS);
    audit_event_release(&event);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!policy)
        start();
    /* A log of its own, so that no input is folded into an earlier one. */
    answerer.log = audit_log_open(NULL, (struct audit_port){audit_ends[1], -1});
    struct dns_message reply;
    if (dns_answer(&answerer, &(struct dns_sender){0}, (struct slice){(const char *)data, size},
                   &reply)) {
        INVARIANT(reply.len >= 12 && memcmp(reply.bytes, data, 2) == 0);
        INVARIANT(!dns_query_parse(dns_message_slice(&reply), &(struct dns_query){0}));
        check_event();
    }
    audit_log_close(answerer.log);
    return 0;
}

#include "dns/answer.h"

#include "policy/verdict.h"

/* One query, from when it is read until it is answered or has to wait. */
struct inquiry {
    struct dns_answerer *answerer;
    struct dns_client client;
    struct dns_query query;
    struct host name;        /* Set if the query is allowed. */
    const struct rule *rule; /* Behind the verdict, or NULL. */
    bool sent_on;            /* Its name left the machine, so no fold may hide it. */
};

/* A query of the `real` mode. It holds no policy: the client is identified again afterwards. */
struct waiting_query {
    struct link link;
    struct lookup lookup;
    struct dns_answerer *answerer;
    struct dns_carrier *carrier;
    struct endpoint peer;
    struct dns_query query;
    char question[DNS_NAME_BYTES + 4];
    _Alignas(max_align_t) char route[];
};

struct refusal {
    enum fault fault;
    enum dns_code code;
    const char *reason;
    const char *hint; /* May be NULL. */
};

static const struct refusal unidentified = {FAULT_UNIDENTIFIED, DNS_REFUSED,
                                            "the client's address belongs to no sandbox",
                                            "add its range to gateway.identity.sources"};
static const struct refusal no_host = {FAULT_BAD_URL, DNS_NXDOMAIN, "no host can have this name"};
static const struct refusal not_allowed = {FAULT_NOT_ALLOWED, DNS_NXDOMAIN,
                                           "no rule allows this name"};
static const struct refusal denied = {FAULT_DENIED, DNS_NXDOMAIN, "a deny rule covers this name",
                                      "remove or narrow that rule"};
static const struct refusal unrecorded = {FAULT_AUDIT, DNS_SERVFAIL,
                                          "the audit record cannot be written"};
static const struct refusal too_many = {FAULT_TOO_MANY, DNS_SERVFAIL,
                                        "too many queries wait for the resolver"};
static const struct refusal guarded = {FAULT_ADDRESS_REFUSED, DNS_NOERROR,
                                       "the guard refuses every address of this name",
                                       "list their range under `addresses:` on the rule"};

static void record_allow_hint(struct audit_log *log, struct slice name)
{
    bool is_loopback = slice_equal(name, SLICE(LOOPBACK_HOST));
    AUTO_BUF struct buf hint = {0};
    buf_add_text(&hint, "to permit it, pass --allow ");
    if (is_loopback)
        buf_add_text(&hint, "http://");
    else if (!slice_has_byte(name, '.'))
        buf_add_text(&hint, "https://"); /* A bare word would be taken for a preset. */
    buf_add(&hint, name);
    if (is_loopback)
        buf_add_text(&hint, ":PORT");
    audit_text(log, "hint", buf_slice(&hint));
}

static void record_refusal(const struct inquiry *inquiry, const struct refusal *refusal)
{
    struct audit_log *log = inquiry->answerer->log;
    audit_string(log, "error", fault_name(refusal->fault));
    audit_string(log, "reason", refusal->reason);
    if (refusal == &not_allowed)
        record_allow_hint(log, dns_query_name(&inquiry->query));
    else if (refusal->hint)
        audit_string(log, "hint", refusal->hint);
}

/* `refusal` is NULL for a query that is allowed. */
static void record(const struct inquiry *inquiry, const struct refusal *refusal)
{
    struct audit_log *log = inquiry->answerer->log;
    const struct dns_query *query = &inquiry->query;
    enum verdict verdict = refusal ? VERDICT_DENY : VERDICT_ALLOW;
    if (inquiry->sent_on)
        audit_begin(log, "dns", inquiry->client.sandbox);
    else if (!audit_begin_folding(log, "dns", inquiry->client.sandbox, verdict, query->question))
        return;
    char spare[DNS_TYPE_TEXT_BYTES];
    audit_verdict(log, verdict);
    audit_text(log, "name", dns_query_name(query));
    audit_text(log, "qtype", dns_type_name(query->type, spare));
    if (inquiry->rule)
        audit_text(log, "rule", inquiry->rule->text);
    if (refusal)
        record_refusal(inquiry, refusal);
    audit_end(log);
}

static void conclude(const struct inquiry *inquiry, const struct refusal *refusal)
{
    const struct dns_answerer *answerer = inquiry->answerer;
    if (answerer->hooks->judged)
        answerer->hooks->judged(answerer->owner, refusal ? VERDICT_DENY : VERDICT_ALLOW);
    record(inquiry, refusal);
}

static void refuse(const struct inquiry *inquiry, const struct refusal *refusal,
                   struct dns_message *reply)
{
    conclude(inquiry, refusal);
    dns_reply_empty(reply, &inquiry->query, refusal->code);
}

/* The gateway's own names and a route's `from` exist nowhere else, so they are never resolved. */
static bool exists_only_here(const struct inquiry *inquiry)
{
    return !inquiry->rule || slice_equal(host_slice(&inquiry->name), SLICE(SELF_HOST)) ||
           slice_equal(host_slice(&inquiry->name), SLICE(LOOPBACK_HOST));
}

static const struct refusal *judge_query(struct inquiry *inquiry)
{
    if (!host_parse(dns_query_name(&inquiry->query), &inquiry->name) || inquiry->name.is_address)
        return &no_host;
    if (judge_name(inquiry->client.ruleset, &inquiry->name, &inquiry->rule))
        return NULL;
    return inquiry->rule ? &denied : &not_allowed;
}

static bool identify(struct inquiry *inquiry, const struct endpoint *peer)
{
    const struct dns_answerer *answerer = inquiry->answerer;
    inquiry->rule = NULL;
    inquiry->sent_on = false;
    if (answerer->hooks->identify(answerer->owner, peer, &inquiry->client))
        return true;
    inquiry->client.sandbox = "";
    return false;
}

static void reply_real(const struct inquiry *inquiry, struct lookup *lookup,
                       struct dns_message *reply)
{
    const struct dns_answerer *answerer = inquiry->answerer;
    if (lookup->fault) {
        dns_reply_empty(reply, &inquiry->query, lookup->absent ? DNS_NXDOMAIN : DNS_SERVFAIL);
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < lookup->count; i++)
        if (answerer->hooks->permits(answerer->owner, &inquiry->client, &inquiry->name,
                                     &lookup->addresses[i]))
            lookup->addresses[kept++] = lookup->addresses[i];
    if (!kept)
        record(inquiry, &guarded);
    dns_reply_addresses(reply, &inquiry->query, lookup->addresses, kept);
}

static void stop_waiting(struct waiting_query *waiting)
{
    lookup_cancel(&waiting->lookup);
    list_remove(&waiting->link);
    waiting->answerer->waiting_count--;
}

static void on_resolved(void *owner)
{
    AUTO_FREE struct waiting_query *waiting = owner;
    stop_waiting(waiting);

    struct inquiry inquiry = {.answerer = waiting->answerer, .query = waiting->query};
    const struct refusal *refusal =
        identify(&inquiry, &waiting->peer) ? judge_query(&inquiry) : &unidentified;
    struct dns_message reply;
    if (refusal) {
        record(&inquiry, refusal);
        dns_reply_empty(&reply, &inquiry.query, refusal->code);
    } else {
        reply_real(&inquiry, &waiting->lookup, &reply);
    }
    waiting->carrier->send_late(waiting->carrier, waiting->route, dns_message_slice(&reply));
}

static struct waiting_query *waiting_new(const struct inquiry *inquiry,
                                         const struct dns_asker *asker)
{
    struct dns_answerer *answerer = inquiry->answerer;
    struct waiting_query *waiting = answerer->waiting_count < DNS_WAITING_QUERIES
                                        ? calloc(1, sizeof *waiting + asker->route.len)
                                        : NULL;
    if (!waiting)
        return NULL;
    waiting->answerer = answerer;
    waiting->carrier = asker->carrier;
    waiting->peer = asker->peer;
    waiting->query = inquiry->query;
    memcpy(waiting->question, inquiry->query.question.at, inquiry->query.question.len);
    waiting->query.question.at = waiting->question;
    if (asker->route.len)
        memcpy(waiting->route, asker->route.at, asker->route.len);
    list_append(&asker->carrier->waiting, &waiting->link);
    answerer->waiting_count++;
    return waiting;
}

static bool answer_real(struct inquiry *inquiry, const struct dns_asker *asker,
                        struct dns_message *reply)
{
    struct dns_answerer *answerer = inquiry->answerer;
    /* This query would leave the machine, which nothing may do off the record. */
    if (!audit_healthy(answerer->log) &&
        inquiry->client.policy->gateway.audit.on_error == ON_ERROR_DENY) {
        refuse(inquiry, &unrecorded, reply);
        return true;
    }
    struct waiting_query *waiting = waiting_new(inquiry, asker);
    if (!waiting) {
        refuse(inquiry, &too_many, reply);
        return true;
    }
    inquiry->sent_on = !resolver_lookup(answerer->hooks->resolver(answerer->owner),
                                        &waiting->lookup, &inquiry->name, on_resolved, waiting);
    conclude(inquiry, NULL);
    if (inquiry->sent_on)
        return false;
    reply_real(inquiry, &waiting->lookup, reply);
    stop_waiting(waiting);
    free(waiting);
    return true;
}

static bool answer_allowed(struct inquiry *inquiry, const struct dns_asker *asker,
                           struct dns_message *reply)
{
    const struct dns_query *query = &inquiry->query;
    const struct dns_spec *spec = &inquiry->client.policy->gateway.dns;
    if (spec->mode == DNS_REAL && !exists_only_here(inquiry) &&
        (query->type == DNS_TYPE_A || query->type == DNS_TYPE_AAAA))
        return answer_real(inquiry, asker, reply);

    conclude(inquiry, NULL);
    struct address address;
    if (spec->mode == DNS_FIXED)
        dns_reply_addresses(reply, query, spec->addresses, spec->address_count);
    else if (query->type != DNS_TYPE_A)
        dns_reply_empty(reply, query, DNS_NOERROR); /* On NXDOMAIN, musl drops the A answer too. */
    else if (name_map_address(inquiry->client.names, &spec->range, &inquiry->name, &address))
        dns_reply_addresses(reply, query, &address, 1);
    else
        dns_reply_empty(reply, query, DNS_SERVFAIL);
    return true;
}

static bool answer_reverse(struct inquiry *inquiry, struct dns_message *reply)
{
    struct address address;
    if (!dns_query_reversed(&inquiry->query, &address) ||
        !name_map_name(inquiry->client.names, &address, &inquiry->name))
        return false;
    conclude(inquiry, NULL);
    dns_reply_name(reply, &inquiry->query, &inquiry->name);
    return true;
}

bool dns_answer(struct dns_answerer *answerer, const struct dns_asker *asker, struct slice message,
                struct dns_message *reply)
{
    struct inquiry inquiry; /* Not zeroed: it is large, and this is the hot path. */
    inquiry.answerer = answerer;
    if (!dns_query_parse(message, &inquiry.query))
        return false;

    if (!identify(&inquiry, &asker->peer)) {
        refuse(&inquiry, &unidentified, reply);
    } else if (inquiry.query.flaw) {
        struct refusal flawed = {FAULT_BAD_REQUEST, inquiry.query.flaw,
                                 "it is not a plain query for one name of class IN"};
        refuse(&inquiry, &flawed, reply);
    } else if (!answer_reverse(&inquiry, reply)) {
        const struct refusal *refusal = judge_query(&inquiry);
        if (!refusal)
            return answer_allowed(&inquiry, asker, reply);
        refuse(&inquiry, refusal, reply);
    }
    return true;
}

void dns_carrier_cancel(struct dns_carrier *carrier)
{
    LIST_EACH (link, &carrier->waiting) {
        struct waiting_query *waiting = CONTAINER_OF(link, struct waiting_query, link);
        stop_waiting(waiting);
        free(waiting);
    }
}

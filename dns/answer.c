#include "dns/answer.h"

#include "dns/querier.h"
#include "policy/host_names.h"
#include "policy/verdict.h"

#include <netinet/in.h>

/* One query, from when it is read until it is answered or has to wait. */
struct query_context {
    struct dns_answerer *answerer;
    struct dns_client client;
    struct dns_query query;
    struct host name;        /* Set if the query is allowed. */
    const struct rule *rule; /* Behind the verdict, or NULL. */
    bool wants_records;      /* Of a type that a rule lists under `dns`. */
    bool needs_approval;     /* Its name must not leave the machine yet. */
    bool forwarded;          /* Its name left the machine, so it gets an event of its own. */
};

/* A query that waits for the resolver. It holds no policy: the client is identified again
 * afterwards. */
struct waiting_query {
    struct link link;
    struct lookup lookup; /* One of these two is in use. */
    struct record_query records;
    struct dns_answerer *answerer;
    struct dns_transport *transport;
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
static const struct refusal guarded = {
    FAULT_ADDRESS_REFUSED, DNS_NOERROR, "the guard refuses every address of this name",
    "list their range under `addresses:` on the rule, and remove any deny of them"};

static const char unlisted_type_reason[] = "no rule on this name lists this record type";
static const struct refusal unlisted_type = {FAULT_NOT_ALLOWED, DNS_NOERROR, unlisted_type_reason};
static const struct refusal unlisted_service = {FAULT_NOT_ALLOWED, DNS_NXDOMAIN,
                                                unlisted_type_reason};

static void record_type_hint(const struct query_context *context)
{
    char spare[DNS_TYPE_TEXT_BYTES];
    AUTO_BUF struct buf hint = {0};
    struct slice type = dns_type_name(context->query.type, spare);
    buf_printf(&hint, "to permit it, add `dns: [%.*s]` to the rule '%s' in the policy",
               SLICE_ARG(type), context->rule->text.at);
    audit_text(context->answerer->log, "hint", buf_slice(&hint));
}

static void record_allow_hint(struct audit_log *log, struct slice name)
{
    AUTO_BUF struct buf hint = {0};
    if (host_is_usual_name_for_host(name)) {
        name = SLICE(LOOPBACK_HOST);
        buf_add_text(&hint, "to reach the host's loopback, connect to " LOOPBACK_HOST " and ");
    } else {
        buf_add_text(&hint, "to permit it, ");
    }
    bool is_loopback = slice_equal(name, SLICE(LOOPBACK_HOST));
    buf_add_text(&hint, "pass --allow ");
    if (is_loopback)
        buf_add_text(&hint, "http://");
    else if (!slice_has_byte(name, '.'))
        buf_add_text(&hint, "https://"); /* A bare word would be taken for a preset. */
    buf_add(&hint, name);
    if (is_loopback)
        buf_add_text(&hint, ":PORT");
    audit_text(log, "hint", buf_slice(&hint));
}

static void record_refusal(const struct query_context *context, const struct refusal *refusal)
{
    struct audit_log *log = context->answerer->log;
    audit_string(log, "error", fault_name(refusal->fault));
    audit_string(log, "reason", refusal->reason);
    if (refusal == &not_allowed)
        record_allow_hint(log, dns_query_name(&context->query));
    else if (refusal->reason == unlisted_type_reason)
        record_type_hint(context);
    else if (refusal->hint)
        audit_string(log, "hint", refusal->hint);
}

/* `refusal` is NULL for a query that is allowed. */
static void record(const struct query_context *context, const struct refusal *refusal)
{
    struct audit_log *log = context->answerer->log;
    const struct dns_query *query = &context->query;
    enum verdict verdict = refusal ? VERDICT_DENY : VERDICT_ALLOW;
    if (context->forwarded)
        audit_begin(log, "dns", context->client.sandbox);
    else if (!audit_begin_mergeable(log, "dns", context->client.sandbox, verdict, query->question))
        return;
    char spare[DNS_TYPE_TEXT_BYTES];
    audit_verdict(log, verdict);
    audit_text(log, "name", dns_query_name(query));
    audit_text(log, "qtype", dns_type_name(query->type, spare));
    if (context->rule)
        audit_text(log, "rule", context->rule->text);
    if (refusal)
        record_refusal(context, refusal);
    audit_end(log);
}

static void count_and_record(const struct query_context *context, const struct refusal *refusal)
{
    const struct dns_answerer *answerer = context->answerer;
    if (answerer->hooks->judged)
        answerer->hooks->judged(answerer->owner, refusal ? VERDICT_DENY : VERDICT_ALLOW);
    record(context, refusal);
}

static void refuse(const struct query_context *context, const struct refusal *refusal,
                   struct dns_message *reply)
{
    count_and_record(context, refusal);
    dns_reply_empty(reply, &context->query, refusal->code);
}

/* The gateway's own names and a route's `from` exist nowhere else, so they are never resolved. */
static bool exists_only_here(const struct query_context *context)
{
    return !context->rule || slice_equal(host_slice(&context->name), SLICE(SELF_HOST)) ||
           slice_equal(host_slice(&context->name), SLICE(LOOPBACK_HOST));
}

static const struct refusal *judge_host(struct query_context *context, const struct host *host)
{
    const struct dns_answerer *answerer = context->answerer;
    enum answer answer =
        answerer->hooks->decide(answerer->owner, &context->client, host, &context->rule);
    context->needs_approval |= answer == ANSWER_ASK;
    if (answer != ANSWER_DENY)
        return NULL;
    return context->rule ? &denied : &not_allowed;
}

/* 0 for a type that no rule can list. */
static unsigned record_type_of(uint16_t type)
{
    return type == DNS_TYPE_SRV   ? RECORD_SRV
           : type == DNS_TYPE_TXT ? RECORD_TXT
           : type == DNS_TYPE_MX  ? RECORD_MX
                                  : 0;
}

/* The host that a name such as _mongodb._tcp.HOST or _dmarc.HOST describes (RFC 8552). */
static bool service_host(const struct host *name, struct host *host)
{
    struct slice rest = host_slice(name);
    for (int labels = 0; labels < 2 && slice_starts(rest, SLICE("_")); labels++)
        slice_take_item(&rest, '.');
    return rest.len < name->len && host_parse(rest, host) && !host->is_address;
}

/* `refusal` is the verdict on the name itself. */
static const struct refusal *judge_records(struct query_context *context, enum record_type type,
                                           const struct refusal *refusal)
{
    const struct ruleset *ruleset = context->client.ruleset;
    const struct rule *own_rule = context->rule;
    bool listed = !refusal && name_has_record_type(ruleset, &context->name, type);
    struct host host;
    if (!listed && service_host(&context->name, &host)) {
        if (!judge_host(context, &host) && context->rule) {
            listed = name_has_record_type(ruleset, &host, type);
        } else {
            context->rule = own_rule;
            if (refusal)
                return refusal;
        }
    } else if (refusal) {
        return refusal;
    }
    if (exists_only_here(context) || context->needs_approval)
        return refusal ? &unlisted_service : NULL;
    context->wants_records = listed;
    return listed ? NULL : refusal ? &unlisted_service : &unlisted_type;
}

static const struct refusal *judge_query(struct query_context *context)
{
    if (!host_parse(dns_query_name(&context->query), &context->name) || context->name.is_address)
        return &no_host;
    context->needs_approval = context->wants_records = false;
    const struct refusal *refusal = judge_host(context, &context->name);
    unsigned type = record_type_of(context->query.type);
    return type && refusal != &denied ? judge_records(context, type, refusal) : refusal;
}

static bool identify(struct query_context *context, const struct endpoint *peer)
{
    const struct dns_answerer *answerer = context->answerer;
    context->rule = NULL;
    context->forwarded = false;
    if (answerer->hooks->identify(answerer->owner, peer, &context->client))
        return true;
    context->client.sandbox = "";
    return false;
}

static void reply_real(const struct query_context *context, struct lookup *lookup,
                       struct dns_message *reply)
{
    const struct dns_answerer *answerer = context->answerer;
    if (lookup->fault) {
        dns_reply_empty(reply, &context->query, lookup->absent ? DNS_NXDOMAIN : DNS_SERVFAIL);
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < lookup->count; i++)
        if (answerer->hooks->permits(answerer->owner, &context->client, &context->name,
                                     &lookup->addresses[i]))
            lookup->addresses[kept++] = lookup->addresses[i];
    if (!kept)
        record(context, &guarded);
    dns_reply_addresses(reply, &context->query, lookup->addresses, kept);
}

static void stop_waiting(struct waiting_query *waiting)
{
    lookup_cancel(&waiting->lookup);
    record_query_cancel(&waiting->records);
    list_remove(&waiting->link);
    waiting->answerer->waiting_count--;
}

static void on_resolved(void *owner)
{
    AUTO_FREE struct waiting_query *waiting = owner;
    struct query_context context = {.answerer = waiting->answerer, .query = waiting->query};
    const struct refusal *refusal =
        identify(&context, &waiting->peer) ? judge_query(&context) : &unidentified;
    struct dns_message reply = {0};
    AUTO_BUF struct buf relayed = {0};
    if (refusal) {
        record(&context, refusal);
        dns_reply_empty(&reply, &context.query, refusal->code);
    } else if (!record_type_of(context.query.type)) {
        reply_real(&context, &waiting->lookup, &reply);
    } else if (!context.wants_records ||
               !dns_reply_relayed(&relayed, &context.query, buf_slice(&waiting->records.response),
                                  waiting->transport->is_udp)) {
        buf_free(&relayed);
        dns_reply_empty(&reply, &context.query, DNS_SERVFAIL);
    }
    stop_waiting(waiting);
    waiting->transport->send_late(waiting->transport, waiting->route,
                                  relayed.len ? buf_slice(&relayed) : dns_message_slice(&reply));
}

static struct waiting_query *waiting_new(const struct query_context *context,
                                         const struct dns_sender *sender)
{
    struct dns_answerer *answerer = context->answerer;
    struct waiting_query *waiting = answerer->waiting_count < DNS_WAITING_QUERIES
                                        ? calloc(1, sizeof *waiting + sender->route.len)
                                        : NULL;
    if (!waiting)
        return NULL;
    waiting->answerer = answerer;
    waiting->transport = sender->transport;
    waiting->peer = sender->peer;
    waiting->query = context->query;
    memcpy(waiting->question, context->query.question.at, context->query.question.len);
    waiting->query.question.at = waiting->question;
    if (sender->route.len)
        memcpy(waiting->route, sender->route.at, sender->route.len);
    list_append(&sender->transport->waiting, &waiting->link);
    answerer->waiting_count++;
    return waiting;
}

static bool answer_from_resolver(struct query_context *context, const struct dns_sender *sender,
                                 struct dns_message *reply)
{
    struct dns_answerer *answerer = context->answerer;
    /* This query would leave the machine, so it must be recorded. */
    if (!audit_healthy(answerer->log) &&
        context->client.policy->gateway.audit.on_error == ON_ERROR_DENY) {
        refuse(context, &unrecorded, reply);
        return true;
    }
    struct waiting_query *waiting = waiting_new(context, sender);
    if (!waiting) {
        refuse(context, &too_many, reply);
        return true;
    }
    struct resolver *resolver = answerer->hooks->resolver(answerer->owner);
    if (context->wants_records)
        querier_ask_record(resolver_querier(resolver), &waiting->records, &context->name,
                           context->query.type, on_resolved, waiting);
    context->forwarded =
        context->wants_records ||
        !resolver_lookup(resolver, &waiting->lookup, &context->name, on_resolved, waiting);
    count_and_record(context, NULL);
    if (context->forwarded)
        return false;
    reply_real(context, &waiting->lookup, reply);
    stop_waiting(waiting);
    free(waiting);
    return true;
}

static bool answer_allowed(struct query_context *context, const struct dns_sender *sender,
                           struct dns_message *reply)
{
    const struct dns_query *query = &context->query;
    const struct dns_spec *spec = &context->client.policy->gateway.dns;
    if (context->wants_records)
        return answer_from_resolver(context, sender, reply);
    if (spec->mode == DNS_REAL && !context->needs_approval && !exists_only_here(context) &&
        (query->type == DNS_TYPE_A || query->type == DNS_TYPE_AAAA))
        return answer_from_resolver(context, sender, reply);

    count_and_record(context, NULL);
    struct address address;
    if (spec->mode == DNS_FIXED)
        dns_reply_addresses(reply, query, spec->addresses, spec->address_count);
    else if (query->type != DNS_TYPE_A)
        dns_reply_empty(reply, query, DNS_NOERROR); /* On NXDOMAIN, musl drops the A answer too. */
    else if (name_map_address(context->client.names, &spec->range, &context->name, &address))
        dns_reply_addresses(reply, query, &address, 1);
    else
        dns_reply_empty(reply, query, DNS_SERVFAIL);
    return true;
}

static bool answer_reverse(struct query_context *context, struct dns_message *reply)
{
    struct address address;
    if (!dns_query_reversed(&context->query, &address))
        return false;
    if (!name_map_name(context->client.names, &address, &context->name) &&
        !(address_to_v4(&address) == INADDR_LOOPBACK &&
          host_parse(SLICE("localhost"), &context->name)))
        return false;
    count_and_record(context, NULL);
    dns_reply_name(reply, &context->query, &context->name);
    return true;
}

/* RFC 6761 section 6.3. It needs no rule, since it leads to the client itself. A name beneath
 * localhost that a rule or a route spells out is treated like any other. */
static bool answer_localhost(struct query_context *context, struct dns_message *reply)
{
    struct slice name = dns_query_name(&context->query);
    if (!host_is_localhost(name))
        return false;
    if (name.len > strlen("localhost") && !judge_query(context) &&
        (!context->rule ||
         slice_find(context->rule->text, SLICE(".localhost")) < context->rule->text.len))
        return false;
    const struct address loopback[] = {address_from_v4(INADDR_LOOPBACK), {{[15] = 1}}};
    context->rule = NULL;
    count_and_record(context, NULL);
    dns_reply_addresses(reply, &context->query, loopback, COUNT_OF(loopback));
    return true;
}

bool dns_answer(struct dns_answerer *answerer, const struct dns_sender *sender,
                struct slice message, struct dns_message *reply)
{
    struct query_context context; /* Not zeroed: it is large, and this is the hot path. */
    context.answerer = answerer;
    if (!dns_query_parse(message, &context.query))
        return false;

    if (!identify(&context, &sender->peer)) {
        refuse(&context, &unidentified, reply);
    } else if (context.query.flaw) {
        struct refusal flawed = {FAULT_BAD_REQUEST, context.query.flaw,
                                 "it is not a plain query for one name of class IN"};
        refuse(&context, &flawed, reply);
    } else if (!answer_reverse(&context, reply) && !answer_localhost(&context, reply)) {
        const struct refusal *refusal = judge_query(&context);
        if (!refusal)
            return answer_allowed(&context, sender, reply);
        refuse(&context, refusal, reply);
    }
    return true;
}

void dns_transport_cancel(struct dns_transport *transport)
{
    LIST_EACH (link, &transport->waiting) {
        struct waiting_query *waiting = CONTAINER_OF(link, struct waiting_query, link);
        stop_waiting(waiting);
        free(waiting);
    }
}

#include "proxy/exchange/record.h"

#include "audit/write/log.h"
#include "base/clock.h"
#include "proxy/exchange/reply.h"

static struct buf *empty_text(struct exchanges *all)
{
    if (all->text.failed)
        buf_free(&all->text);
    buf_truncate(&all->text, 0);
    return &all->text;
}

/* This and the next are valid until the shared text is next used. */
static struct slice destination_text(struct exchanges *all, const struct url *url)
{
    struct buf *text = empty_text(all);
    if (url->host.len)
        url_write_authority(&(struct url){SCHEME_TCP, url->port, url->host}, text);
    return buf_slice(text);
}

static struct slice url_text(struct exchange *x)
{
    if (!x->request)
        return destination_text(x->all, &x->url);
    struct buf *text = empty_text(x->all);
    if (x->has_url && x->url_withheld)
        url_write(&(struct url){x->url.scheme, x->url.port, x->url.host}, text);
    else if (x->has_url)
        url_write(&x->url, text);
    return buf_slice(text);
}

static const char *sandbox_id(const struct tenant *tenant)
{
    return tenant ? tenant->id : "";
}

static void add_destination(struct audit_log *log, const struct url *url, struct slice text)
{
    audit_text(log, "destination", text);
    audit_string(log, "protocol", url->scheme == SCHEME_TLS ? "tls" : "tcp");
}

static void add_rule(struct audit_log *log, const struct rule *rule)
{
    if (rule)
        audit_text(log, "rule", rule->text);
    else
        audit_null(log, "rule");
}

static void add_client(struct audit_log *log, const struct address *peer)
{
    char text[ADDRESS_TEXT_BYTES];
    audit_string(log, "client", address_format(peer, text));
}

static void add_fault(struct audit_log *log, const struct reply *reply)
{
    audit_string(log, "error", fault_name(reply->fault));
    audit_text(log, "reason", reply_reason(reply));
    audit_text(log, "hint", reply_hint(reply));
}

static void add_subject(const struct exchange *x, struct slice where)
{
    struct audit_log *log = x->worker->audit;
    audit_verdict(log, x->verdict);
    if (x->request) {
        audit_text(log, "method", x->request->method);
        audit_text(log, "url", where);
    } else {
        add_destination(log, &x->url, where);
    }
    add_rule(log, x->decision.rule);
    if (x->decision.learned)
        audit_bool(log, "learned", true);
    if (!x->tenant)
        add_client(log, &x->peer);
    exchange_write_id(x);
}

static void add_secrets(struct audit_log *log, const struct exchange *x)
{
    audit_list_begin(log, "secrets");
    for (size_t i = 0; x->sent && i < x->secret_count; i++)
        audit_list_item(log, slice_of(x->secret_names[i]));
    audit_list_end(log);
}

static void add_totals(struct audit_log *log, int64_t duration_us, uint64_t bytes_up,
                       uint64_t bytes_down, bool complete)
{
    audit_decimal(log, "duration_ms", duration_us, 3);
    audit_number(log, "bytes_up", (int64_t)bytes_up);
    audit_number(log, "bytes_down", (int64_t)bytes_down);
    audit_bool(log, "complete", complete);
}

void record_open(struct exchange *x)
{
    struct audit_log *log = x->worker->audit;
    audit_begin(log, x->request ? "http_open" : "tcp_open", sandbox_id(x->tenant));
    add_subject(x, url_text(x));
    if (x->request)
        add_secrets(log, x);
    audit_end(log);
}

static void count(const struct exchange *x, int64_t duration_us)
{
    struct metrics *metrics = &x->worker->metrics;
    bool allowed = x->verdict == VERDICT_ALLOW;
    if (x->request)
        metrics_request(metrics, x->verdict, x->status, duration_us);
    else
        metrics_add(metrics, allowed ? METRIC_TUNNELS_ALLOWED : METRIC_TUNNELS_DENIED, 1);
    if (x->reply.fault != FAULT_NONE)
        metrics_fault(metrics, x->reply.fault);
    metrics_add(metrics, METRIC_BYTES_UP, x->bytes_up);
    metrics_add(metrics, METRIC_BYTES_DOWN, x->bytes_down);
}

/* Events with the same key are merged in a flood. */
static struct slice merge_key(struct buf *key, enum fault fault, struct slice method,
                              struct slice where)
{
    buf_add_text(key, fault_name(fault));
    buf_add(key, method);
    buf_add(key, where);
    return buf_slice(key);
}

/* What may have left the machine, if only as a name to resolve, always has an event of its own. */
static bool begin_event(const struct exchange *x, struct slice where)
{
    struct audit_log *log = x->worker->audit;
    const char *type = x->request ? "http" : "tcp";
    if (x->dial_begun || x->open_recorded) {
        audit_begin(log, type, sandbox_id(x->tenant));
        return true;
    }
    AUTO_BUF struct buf key = {0};
    struct slice method = x->request ? x->request->method : SLICE("");
    return audit_begin_mergeable(log, type, sandbox_id(x->tenant), x->verdict,
                                 merge_key(&key, x->reply.fault, method, where));
}

void record_end(struct exchange *x)
{
    struct audit_log *log = x->worker->audit;
    int64_t duration_us = clock_us() - x->started_us;
    struct slice where = url_text(x);
    count(x, duration_us);
    if (!begin_event(x, where))
        return;
    add_subject(x, where);
    if (x->reply.fault != FAULT_NONE)
        add_fault(log, &x->reply);
    else
        audit_null(log, "reason");
    if (x->request) {
        if (x->status)
            audit_number(log, "status", x->status);
        else
            audit_null(log, "status");
        add_secrets(log, x);
    }
    add_totals(log, duration_us, x->bytes_up, x->bytes_down, x->complete);
    audit_end(log);
}

void record_refused_connection(struct exchanges *all, const struct refused_connection *refused)
{
    struct audit_log *log = all->worker->audit;
    enum fault fault = refused->reply->fault;
    struct slice where = destination_text(all, refused->url);
    metrics_add(&all->worker->metrics, METRIC_TUNNELS_DENIED, 1);
    metrics_fault(&all->worker->metrics, fault);
    AUTO_BUF struct buf key = {0};
    if (!audit_begin_mergeable(log, "tcp", sandbox_id(refused->tenant), VERDICT_DENY,
                               merge_key(&key, fault, SLICE(""), where)))
        return;
    struct request_id id = exchanges_next_id(all);
    audit_verdict(log, VERDICT_DENY);
    add_destination(log, refused->url, where);
    add_rule(log, refused->rule);
    if (!refused->tenant)
        add_client(log, refused->peer);
    audit_text(log, "request_id", (struct slice){id.digits, sizeof id.digits});
    add_fault(log, refused->reply);
    add_totals(log, 0, 0, 0, false);
    audit_end(log);
}

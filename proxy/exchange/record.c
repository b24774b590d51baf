#include "proxy/exchange/record.h"

#include "audit/write/log.h"
#include "base/clock.h"
#include "proxy/exchange/reply.h"

/* Valid until the pipeline's text is next used. */
static struct slice url_text(struct transit *t, bool with_scheme)
{
    struct buf *text = &t->pipeline->text;
    if (text->failed)
        buf_free(text);
    buf_truncate(text, 0);
    if (!t->has_url)
        return SLICE("");
    if (with_scheme && !t->x.url_withheld) {
        url_write(&t->x.url, text);
        return buf_slice(text);
    }
    struct url bare = {.scheme = with_scheme ? t->x.url.scheme : SCHEME_TCP,
                       .host = t->x.url.host,
                       .port = t->x.url.port};
    (with_scheme ? url_write : url_write_authority)(&bare, text);
    return buf_slice(text);
}

static bool is_tunnel(const struct transit *t)
{
    return !t->carrier->want_body;
}

static const char *sandbox_id(const struct transit *t)
{
    return t->x.tenant ? t->x.tenant->id : "";
}

static void add_subject(struct transit *t, struct slice where)
{
    struct audit_log *log = t->x.worker->audit;
    const struct rule *rule = t->x.decision.rule;
    char peer[ADDRESS_TEXT_BYTES];
    audit_verdict(log, t->verdict);
    if (is_tunnel(t)) {
        audit_text(log, "destination", where);
        audit_string(log, "protocol", t->x.url.scheme == SCHEME_TLS ? "tls" : "tcp");
    } else {
        audit_text(log, "method", t->method);
        audit_text(log, "url", where);
    }
    if (rule)
        audit_text(log, "rule", rule->text);
    else
        audit_null(log, "rule");
    if (t->x.decision.learned)
        audit_bool(log, "learned", true);
    if (!t->x.tenant)
        audit_string(log, "client", address_format(&t->peer, peer));
}

static void add_secrets(struct audit_log *log, const struct exchange *x)
{
    audit_list_begin(log, "secrets");
    for (size_t i = 0; x->sent && i < x->secret_count; i++)
        audit_list_item(log, slice_of(x->secret_names[i]));
    audit_list_end(log);
}

void record_open(struct transit *t)
{
    struct audit_log *log = t->x.worker->audit;
    audit_begin(log, is_tunnel(t) ? "tcp_open" : "http_open", sandbox_id(t));
    add_subject(t, url_text(t, !is_tunnel(t)));
    if (!is_tunnel(t))
        add_secrets(log, &t->x);
    audit_end(log);
}

static void count(const struct transit *t, int64_t duration_us)
{
    struct metrics *metrics = &t->x.worker->metrics;
    bool allowed = t->verdict == VERDICT_ALLOW;
    if (is_tunnel(t))
        metrics_add(metrics, allowed ? METRIC_TUNNELS_ALLOWED : METRIC_TUNNELS_DENIED, 1);
    else
        metrics_request(metrics, t->verdict, t->x.status, duration_us);
    if (t->x.reply.fault != FAULT_NONE)
        metrics_fault(metrics, t->x.reply.fault);
    metrics_add(metrics, METRIC_BYTES_UP, t->x.bytes_up);
    metrics_add(metrics, METRIC_BYTES_DOWN, t->x.bytes_down);
}

/* What may have left the machine, if only as a name to resolve, always has an event of its own. */
static bool begin_event(struct transit *t, struct slice where)
{
    struct audit_log *log = t->x.worker->audit;
    const char *type = is_tunnel(t) ? "tcp" : "http";
    if (t->dial_begun || t->announced) {
        audit_begin(log, type, sandbox_id(t));
        return true;
    }
    AUTO_BUF struct buf key = {0};
    buf_add_text(&key, fault_name(t->x.reply.fault));
    buf_add(&key, t->method);
    buf_add(&key, where);
    return audit_begin_folding(log, type, sandbox_id(t), t->verdict, buf_slice(&key));
}

void record_end(struct transit *t)
{
    const struct exchange *x = &t->x;
    struct audit_log *log = x->worker->audit;
    int64_t duration_us = clock_us() - x->started_us;
    struct slice where = url_text(t, !is_tunnel(t));
    count(t, duration_us);
    if (!begin_event(t, where))
        return;
    add_subject(t, where);
    if (x->reply.fault != FAULT_NONE) {
        audit_string(log, "error", fault_name(x->reply.fault));
        audit_text(log, "reason", reply_reason(&x->reply));
        audit_text(log, "hint", reply_hint(&x->reply));
    } else {
        audit_null(log, "reason");
    }
    if (!is_tunnel(t)) {
        if (x->status)
            audit_number(log, "status", x->status);
        else
            audit_null(log, "status");
        add_secrets(log, x);
    }
    audit_decimal(log, "duration_ms", duration_us, 3);
    audit_number(log, "bytes_up", (int64_t)x->bytes_up);
    audit_number(log, "bytes_down", (int64_t)x->bytes_down);
    audit_bool(log, "complete", x->complete);
    audit_end(log);
}

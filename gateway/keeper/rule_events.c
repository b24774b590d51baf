#include "gateway/keeper/rule_events.h"

static void begin_event(struct audit_log *log, const char *sandbox, const char *event,
                        const char *op)
{
    audit_begin(log, "lifecycle", sandbox);
    audit_string(log, "event", event);
    audit_string(log, "op", op);
}

static void record_list(struct audit_log *log, const char *name, const json_t *texts)
{
    audit_list_begin(log, name);
    for (size_t i = 0; i < json_array_size(texts); i++)
        audit_list_item(log, slice_of(json_string_value(json_array_get(texts, i))));
    audit_list_end(log);
}

void rule_events_changed(struct audit_log *log, const char *sandbox, const struct message *change,
                         const json_t *lifted_asks)
{
    const char *op = message_text(change, "op");
    begin_event(log, sandbox, "rules_changed", op);
    audit_string(log, "by", message_text(change, "by"));
    if (strcmp(op, "narrow") == 0) {
        audit_bool(log, "internet", message_flag(change, "internet"));
        record_list(log, "allow", json_object_get(change->json, "allow"));
        record_list(log, "deny", json_object_get(change->json, "deny"));
    } else {
        audit_string(log, "rule", message_text(change, "rule"));
        audit_number(log, "for_ms", message_number(change, "for_ms"));
    }
    if (json_array_size(lifted_asks))
        record_list(log, "lifted_asks", lifted_asks);
    audit_end(log);
    audit_log_flush(log);
}

/* A refused rule is not quoted, since it may be a URL with a password in it. */
void rule_events_refused(struct audit_log *log, const char *sandbox, const struct message *change,
                         const char *reason)
{
    begin_event(log, sandbox, "rules_refused", message_text(change, "op"));
    audit_string(log, "by", message_text(change, "by"));
    audit_string(log, "reason", reason);
    audit_end(log);
    audit_log_flush(log);
}

void rule_events_expired(struct audit_log *log, const char *sandbox, const char *op,
                         const char *rule)
{
    begin_event(log, sandbox, "rule_expired", op);
    audit_string(log, "rule", rule);
    audit_end(log);
}

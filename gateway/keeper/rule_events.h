/* Puts changes of a sandbox's own rules on record. */
#pragma once

#include "audit/write/log.h"
#include "base/dispatch.h"

/* `change` is a `rules` message. `lifted_asks` is from live_rules_lifted_asks. */
void rule_events_changed(struct audit_log *, const char *sandbox, const struct message *change,
                         const json_t *lifted_asks);
void rule_events_refused(struct audit_log *, const char *sandbox, const struct message *change,
                         const char *reason);
void rule_events_expired(struct audit_log *, const char *sandbox, const char *op, const char *rule);

#include "tenant/decision.h"

static void judge_lookup(const struct ruleset *ruleset, const struct host *name,
                         struct decision *decision)
{
    bool allowed = judge_name(ruleset, name, &decision->rule);
    decision->verdict = allowed ? VERDICT_ALLOW : VERDICT_DENY;
    decision->fault = allowed ? FAULT_NONE : decision->rule ? FAULT_DENIED : FAULT_NOT_ALLOWED;
}

static struct ruling judge_by(const struct ruleset *ruleset, const struct access *access,
                              struct decision *decision)
{
    enum conn_mode mode = CONN_MODE_NONE;
    switch (access->kind) {
    case ACCESS_NAME:
        judge_lookup(ruleset, access->host, decision);
        break;
    case ACCESS_CONNECTION:
        mode = judge_connection(ruleset, access->host, access->port, decision);
        break;
    case ACCESS_REQUEST:
        judge(ruleset, access->request, decision);
        break;
    }
    return (struct ruling){decision->verdict == VERDICT_ALLOW ? ANSWER_ALLOW : ANSWER_DENY, mode};
}

struct ruling tenant_decide(UNUSED struct tenant *tenant, const struct ruleset *ruleset,
                            const struct access *access, struct decision *decision)
{
    return judge_by(ruleset, access, decision);
}

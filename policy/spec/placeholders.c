/* Which placeholders the sandboxes of a ruleset get. inject.h declares these. */
#include "policy/policy.h"
#include "policy/spec/inject.h"

bool ruleset_uses_secret(const struct ruleset *ruleset, const struct secret_source *source)
{
    for (size_t i = 0; i < ruleset->allow_count; i++) {
        const struct inject_spec *inject = ruleset->allows[i]->inject;
        for (size_t k = 0; inject && k < inject->secret_count; k++)
            if (inject->secrets[k] == source)
                return true;
    }
    return false;
}

static void visit_aws_placeholders(const struct ruleset *ruleset, placeholder_visitor *visit,
                                   void *context)
{
    for (size_t i = 0; i < ruleset->allow_count; i++) {
        const struct inject_spec *inject = ruleset->allows[i]->inject;
        if (!inject || !inject->sigv4)
            continue;
        visit(context, "AWS_ACCESS_KEY_ID", AWS_PLACEHOLDER_ID);
        visit(context, "AWS_SECRET_ACCESS_KEY", AWS_PLACEHOLDER_KEY);
        if (inject->sigv4->region_count)
            visit(context, "AWS_DEFAULT_REGION", inject->sigv4->regions[0].at);
        return;
    }
}

/* Secrets of different policies may share a variable. It goes to the first that these rules use,
 * or else to the first at all. */
static const struct secret_source *variable_owner(const struct ruleset *ruleset, struct slice name)
{
    const struct secret_source *first = NULL;
    for (const struct secret_source *s = ruleset->policy->secrets->named; s; s = s->next) {
        for (size_t i = 0; i < s->variable_count; i++) {
            if (!slice_equal(s->variables[i], name))
                continue;
            if (ruleset_uses_secret(ruleset, s))
                return s;
            first = first ? first : s;
        }
    }
    /* A named policy does not learn of the secrets of others. */
    return *ruleset->name ? NULL : first;
}

void ruleset_placeholders(const struct ruleset *ruleset, placeholder_visitor *visit, void *context)
{
    visit_aws_placeholders(ruleset, visit, context);
    for (const struct secret_source *s = ruleset->policy->secrets->named; s; s = s->next)
        for (size_t i = 0; i < s->variable_count; i++)
            if (variable_owner(ruleset, s->variables[i]) == s)
                visit(context, s->variables[i].at, s->placeholder);
}

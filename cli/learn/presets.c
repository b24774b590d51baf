#include "cli/learn/presets.h"

#include "policy/preset.h"

static const struct policy *compile_with(const struct known_presets *presets, preset_set used,
                                         const char *rule)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    for (size_t i = 0; i < presets->count; i++)
        if (preset_set_has(used, i))
            policy_source_add(&source, SOURCE_ALLOW, presets->items[i].name);
    policy_source_add(&source, SOURCE_ALLOW, rule);
    struct problem ignored;
    return policy_compile(&source, &ignored);
}

void known_presets_load(struct known_presets *presets)
{
    INVARIANT(preset_count() <= KNOWN_PRESETS);
    presets->count = 0;
    for (size_t i = 0; i < preset_count(); i++) {
        char *name = must_have(slice_duplicate(preset_at(i).name));
        const struct policy *policy = compile_with(presets, 0, name);
        if (policy)
            presets->items[presets->count++] = (struct known_preset){name, policy};
        else
            free(name);
    }
}

bool known_presets_cover(const struct known_presets *presets, preset_set *used,
                         const struct policy_query *request)
{
    preset_set first = 0;
    for (size_t i = 0; i < presets->count; i++) {
        struct decision decision;
        judge(presets->items[i].policy->top, request, &decision);
        if (decision.graphql) /* The record does not say whether it was a query. */
            continue;
        if (decision.verdict == VERDICT_ALLOW && preset_set_has(*used, i))
            return true;
        if (decision.verdict == VERDICT_ALLOW && !first)
            first = (preset_set)1 << i;
    }
    *used |= first;
    return first != 0;
}

bool known_presets_accept(const struct known_presets *presets, preset_set used, const char *rule)
{
    AUTO_POLICY const struct policy *policy = compile_with(presets, used, rule);
    return policy != NULL;
}

void known_presets_free(struct known_presets *presets)
{
    for (size_t i = 0; i < presets->count; i++) {
        free(presets->items[i].name);
        policy_release(presets->items[i].policy);
    }
    presets->count = 0;
}

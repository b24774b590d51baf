#include "cli/learn/presets.h"

#include "policy/preset.h"

static const struct policy *compile_with(const struct known_presets *presets, const char *rule)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    for (size_t i = 0; i < presets->count; i++)
        if (presets->items[i].used)
            policy_source_add(&source, SOURCE_ALLOW, presets->items[i].name);
    policy_source_add(&source, SOURCE_ALLOW, rule);
    struct problem ignored;
    return policy_compile(&source, &ignored);
}

void known_presets_load(struct known_presets *presets)
{
    *presets = (struct known_presets){must_calloc(preset_count(), sizeof *presets->items)};
    for (size_t i = 0; i < preset_count(); i++) {
        char *name = must_have(slice_duplicate(preset_at(i).name));
        const struct policy *policy = compile_with(presets, name);
        if (policy)
            presets->items[presets->count++] = (struct known_preset){name, policy};
        else
            free(name);
    }
}

bool known_presets_cover(struct known_presets *presets, const struct question *request)
{
    struct known_preset *chosen = NULL;
    for (size_t i = 0; i < presets->count; i++) {
        struct known_preset *preset = &presets->items[i];
        struct decision decision;
        judge(preset->policy->top, request, &decision);
        if (decision.verdict == VERDICT_ALLOW && (!chosen || (preset->used && !chosen->used)))
            chosen = preset;
    }
    if (chosen)
        chosen->used = true;
    return chosen;
}

bool known_presets_accept(const struct known_presets *presets, const char *rule)
{
    AUTO_POLICY const struct policy *policy = compile_with(presets, rule);
    return policy != NULL;
}

void known_presets_free(struct known_presets *presets)
{
    for (size_t i = 0; i < presets->count; i++) {
        free(presets->items[i].name);
        policy_release(presets->items[i].policy);
    }
    free(presets->items);
}

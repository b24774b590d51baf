/* Each list becomes a small policy of its own, made as --allow and --deny make one, so a rule means
 * the same here as there, and its text is never read as YAML. */
#include "tenant/overlay.h"

#include "base/charset.h"
#include "policy/load/target.h"

struct compiler {
    json_t *registries;
    enum overlay_origin origin;
    struct problem *problem;
};

/* Leaves the ruleset NULL if the source has no rule. */
static bool compile_source(struct compiler *compiler, struct policy_source *source,
                           const struct ruleset **ruleset)
{
    if (!source->entries)
        return !source->arena.failed || problem_set(compiler->problem, "out of memory");
    for (size_t i = 0; i < json_array_size(compiler->registries); i++) {
        const char *registry = json_string_value(json_array_get(compiler->registries, i));
        policy_source_add(source, SOURCE_REGISTRY, registry ? registry : "");
    }
    const struct source_entry *last_known = source->last_entry;
    source->decoded = compiler->origin == OVERLAY_RECORDED;
    const struct policy *policy = policy_compile(source, compiler->problem);
    if (!policy)
        return false;
    *ruleset = policy->top;
    for (const struct source_entry *entry = last_known->next; entry; entry = entry->next)
        if (json_array_append_new(compiler->registries, json_string(entry->text)) != 0)
            return problem_set(compiler->problem, "cannot note a registry's address");
    return true;
}

static bool compile_rules(struct compiler *compiler, json_t *rules, struct overlay *overlay)
{
    AUTO_POLICY_SOURCE struct policy_source grants = {0}, denies = {0};
    size_t grant_count = 0, deny_count = 0;
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const char *op, *text;
        if (json_unpack(json_array_get(rules, i), "{ss ss}", "op", &op, "rule", &text) != 0)
            return problem_set(compiler->problem, "a rule lacks `op` or `rule`");
        bool allows = strcmp(op, "allow") == 0;
        if (++*(allows ? &grant_count : &deny_count) > OVERLAY_RULES)
            return problem_set(compiler->problem,
                               "a sandbox can have %d live %s; join some with wildcards, or put "
                               "them in the policy",
                               OVERLAY_RULES, allows ? "allows" : "denies");
        policy_source_add(allows ? &grants : &denies, allows ? SOURCE_ALLOW : SOURCE_DENY, text);
    }
    return compile_source(compiler, &grants, &overlay->grants) &&
           compile_source(compiler, &denies, &overlay->denies);
}

/* A port, a path, a method or a preset would compile, and then not mean what the caller wants. */
static bool is_bare_host(struct slice text)
{
    return text.len && !slice_equal(text, SLICE("*")) && !is_preset_name(text) &&
           is_alnum_or(text, "-_.*");
}

/* Sorts one list of a narrowing into hosts and ranges. The caller frees the ranges. */
static bool compile_entries(struct compiler *compiler, json_t *entries,
                            const struct ruleset **hosts, struct address_list *list)
{
    size_t count = json_array_size(entries);
    if (count > OVERLAY_NARROW_ENTRIES)
        return problem_set(compiler->problem, "a list can have %d hosts and ranges; join some",
                           OVERLAY_NARROW_ENTRIES);
    struct address_range *ranges = calloc(count + 1, sizeof *ranges);
    list->ranges = ranges;
    if (!ranges)
        return problem_set(compiler->problem, "out of memory");
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    for (size_t i = 0; i < count; i++) {
        struct slice text = slice_of(json_string_value(json_array_get(entries, i)));
        if (address_range_parse(text, &ranges[list->count]))
            list->count++;
        else if (is_bare_host(text))
            policy_source_add(&source, SOURCE_DENY, text.at);
        else
            return problem_set(compiler->problem,
                               "entry %zu is not a host, a wildcard, an address or a range; write "
                               "it as example.com, *.example.com or 10.0.0.0/8",
                               i + 1);
    }
    if (compile_source(compiler, &source, hosts))
        return true;
    /* The hosts were compiled as that flag's, which the caller did not write. */
    struct problem cause = *compiler->problem;
    size_t flag_len =
        slice_starts(slice_of(cause.text), SLICE("--deny: ")) ? strlen("--deny: ") : 0;
    return problem_set(compiler->problem, "%s", cause.text + flag_len);
}

/* Whoever denies 0.0.0.0/0 means the whole internet, IPv6 and names included. */
static bool has_every_ipv4_address(const struct address_list *list)
{
    struct address first = address_from_v4(0), last = address_from_v4(UINT32_MAX);
    for (size_t i = 0; i < list->count; i++)
        if (address_in_range(&first, &list->ranges[i]) && address_in_range(&last, &list->ranges[i]))
            return true;
    return false;
}

static bool compile_narrowing(struct compiler *compiler, json_t *narrow, struct overlay *overlay)
{
    struct address_filter *filter = &overlay->for_other_host;
    json_t *allow = NULL, *deny = NULL;
    int internet = true;
    if (narrow && json_unpack(narrow, "{so so sb}", "allow", &allow, "deny", &deny, "internet",
                              &internet) != 0)
        return problem_set(compiler->problem, "a narrowing lacks `allow`, `deny` or `internet`");
    if (!compile_entries(compiler, allow, &overlay->narrow_allowed, &filter->allowed))
        return problem_prefix(compiler->problem, "the allowed destinations");
    if (!compile_entries(compiler, deny, &overlay->narrow_denied, &filter->denied))
        return problem_prefix(compiler->problem, "the denied destinations");
    if (!own_headers_read(&overlay->headers, json_object_get(narrow, "headers"), compiler->problem))
        return false;
    overlay->internet = internet && !has_every_ipv4_address(&filter->denied);
    filter->denies = overlay->denies;
    overlay->for_allowed_host = (struct address_filter){overlay->denies};
    overlay->for_refused_host =
        (struct address_filter){overlay->denies, filter->allowed, .denies_others = true};
    return true;
}

const struct overlay *overlay_compile(json_t *json, enum overlay_origin origin,
                                      struct problem *problem)
{
    struct compiler compiler = {json_object_get(json, "registries"), origin, problem};
    json_t *rules = json_object_get(json, "rules");
    if (!json_is_array(rules) || !json_is_array(compiler.registries)) {
        problem_set(problem, "the sandbox's rules lack `rules` or `registries`");
        return NULL;
    }
    struct overlay *overlay = calloc(1, sizeof *overlay);
    if (!overlay) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    overlay->references = 1;
    if (compile_rules(&compiler, rules, overlay) &&
        compile_narrowing(&compiler, json_object_get(json, "narrow"), overlay))
        return overlay;
    overlay_release(overlay);
    return NULL;
}

const struct overlay *overlay_hold(const struct overlay *overlay)
{
    if (overlay)
        atomic_fetch_add_explicit(&((struct overlay *)overlay)->references, 1,
                                  memory_order_relaxed);
    return overlay;
}

void overlay_release(const struct overlay *overlay)
{
    struct overlay *owned = (struct overlay *)overlay;
    if (!owned || atomic_fetch_sub_explicit(&owned->references, 1, memory_order_acq_rel) > 1)
        return;
    const struct ruleset *rulesets[] = {overlay->grants, overlay->denies, overlay->narrow_allowed,
                                        overlay->narrow_denied};
    for (size_t i = 0; i < COUNT_OF(rulesets); i++)
        policy_release(rulesets[i] ? rulesets[i]->policy : NULL);
    free((void *)overlay->for_other_host.allowed.ranges);
    free((void *)overlay->for_other_host.denied.ranges);
    arena_free(&owned->headers.arena);
    free(owned);
}

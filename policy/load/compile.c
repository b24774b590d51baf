/* Implements policy/policy.h: reads the sections of a policy in order, and owns the result. */
#include "base/charset.h"
#include "policy/policy.h"

#include "policy/host_names.h"
#include "policy/load/asks.h"
#include "policy/load/edit.h"
#include "policy/load/loader.h"
#include "policy/spec/api.h"
#include "policy/spec/govern.h"
#include "policy/spec/sandbox.h"
#include "policy/spec/secret_reader.h"

#include <stdatomic.h>

enum { POLICY_NAME_BYTES = 64 };

#define RULESET_KEYS "allow", "deny", "ask", "routes", "budget"

struct owned_ruleset {
    struct ruleset ruleset;
    struct matcher matcher;
    struct owned_asks asks;
    struct table_entry entry;
};

struct owned_policy {
    struct policy policy;
    atomic_size_t references;
    struct arena arena;
    struct reader reader;
    struct sandbox_spec sandbox;
    struct api_spec api;
    struct agent_spec agent;
    struct owned_ruleset *rulesets; /* The top level, then the named ones. */
    size_t ruleset_count;
    struct table names;
};

static struct owned_policy *owner_of(const struct policy *policy)
{
    return CONTAINER_OF(policy, struct owned_policy, policy);
}

/* A key that begins with "x-" is the author's own: a place for anchors. */
static bool check_top_keys(struct reader *reader, const struct node *root)
{
    for (size_t i = 0; i < root->count; i++) {
        struct node pair = {NODE_MAP, .count = 1, .items = &root->items[2 * i]};
        if (!slice_starts(node_key(root, i)->text, SLICE("x-")) &&
            !read_map(reader, &pair,
                      NAMES("version", RULESET_KEYS, "prices", "secrets", "backends", "gateway",
                            "sandbox", "policies", "api", "templates")))
            return false;
    }
    return true;
}

static const struct node *read_document(struct reader *reader, const struct policy_source *source)
{
    const struct node *root;
    if (!source->name)
        return node_new_map(reader, &(const struct node){.origin = "the flags"});
    const char *origin = arena_copy(reader->arena, slice_of(source->name)).at;
    if (!node_parse(reader, origin, buf_slice(&source->text), &root))
        return NULL;
    if (root->kind == NODE_MAP && !check_top_keys(reader, root))
        return NULL;
    const struct node *version = node_get(root, "version");
    uint64_t number;
    if (!version)
        node_error(reader, root,
                   "a policy is a mapping with a version; begin it with 'version: 1'");
    else if (!read_number(reader, version, 1, 1, &number))
        node_error(reader, version, "this yett reads only version 1; write 'version: 1'");
    else
        return root;
    return NULL;
}

static bool is_policy_name(struct slice name)
{
    return name.len && name.len <= POLICY_NAME_BYTES && is_alnum_or(name, "-_.");
}

static bool name_rulesets(struct owned_policy *owned, const struct node *policies)
{
    struct reader *reader = &owned->reader;
    if (!read_map(reader, policies, NULL))
        return false;
    size_t count = policies ? policies->count : 0;
    const struct ruleset **named = READER_NEW(reader, const struct ruleset *, count);
    owned->rulesets = READER_NEW(reader, struct owned_ruleset, count + 1);
    if (!named || !owned->rulesets)
        return false;
    owned->ruleset_count = count + 1;
    for (size_t i = 0; i <= count; i++) {
        struct owned_ruleset *set = &owned->rulesets[i];
        set->ruleset = (struct ruleset){"", &owned->policy, .matcher = &set->matcher};
        if (i == 0)
            continue;
        const struct node *key = node_key(policies, i - 1);
        if (!is_policy_name(key->text))
            return node_error(reader, key,
                              "a policy's name is up to %d letters, digits, '-', '_' "
                              "and '.'; rename it",
                              POLICY_NAME_BYTES);
        if (!table_add(&owned->names, &set->entry, key->text))
            return reader_out_of_memory(reader);
        set->ruleset.name = key->text.at;
        set->matcher.inherited_denies = &owned->rulesets[0].matcher.denies;
        named[i - 1] = &set->ruleset;
    }
    owned->policy.top = &owned->rulesets[0].ruleset;
    owned->policy.named = named;
    owned->policy.named_count = count;
    return true;
}

static bool read_ruleset(struct loader *loader, const struct node *root, const struct node *node,
                         struct owned_ruleset *set)
{
    struct ruleset *ruleset = &set->ruleset;
    const struct upstream_spec *upstream = &ruleset->policy->gateway.upstream;
    set->matcher.addresses = (struct address_list){upstream->addresses, upstream->address_count};
    bool top_level = ruleset == ruleset->policy->top;
    struct rule_list allows = {loader, &set->matcher, ROLE_ALLOW, top_level};
    struct rule_list denies = {loader, &set->matcher, ROLE_DENY, top_level};
    return rule_list_read(&allows, node_get(node, "allow"), &ruleset->allows,
                          &ruleset->allow_count) &&
           rule_list_read(&denies, node_get(node, "deny"), &ruleset->denies,
                          &ruleset->deny_count) &&
           asks_read(loader, top_level ? NULL : node_get(root, "ask"), node_get(node, "ask"),
                     &set->asks, ruleset) &&
           routes_read(loader->reader, node_get(node, "routes"), &set->matcher) &&
           budget_spec_read(loader->reader, node_get(node, "budget"), &ruleset->budget) &&
           tunnels_check(loader->reader, &set->matcher);
}

static bool read_microvm(struct reader *reader, const struct node *node, struct microvm_spec *spec)
{
    unsigned accel = ACCEL_AUTO;
    bool read = read_map(reader, node, NAMES("kernel", "accel")) &&
                read_path(reader, node_get(node, "kernel"), &spec->kernel) &&
                read_choice(reader, node_get(node, "accel"), NAMES("auto", "kvm", "tcg"), &accel);
    spec->accel = (enum microvm_accel)accel;
    return read;
}

static bool read_sections(struct owned_policy *owned, struct policy_source *source,
                          const struct node *root)
{
    struct reader *reader = &owned->reader;
    struct policy *policy = &owned->policy;
    struct loader loader = {.reader = reader, .source = source, .sandbox = &owned->sandbox};
    const struct node *policies = node_get(root, "policies");
    if (!secret_specs_read(reader, node_get(root, "secrets"), node_get(root, "backends"),
                           &loader.secrets) ||
        !name_rulesets(owned, policies) ||
        !gateway_spec_read(reader, node_get(root, "gateway"), loader.secrets, policy) ||
        !read_microvm(reader, node_get(node_get(root, "gateway"), "microvm"),
                      &owned->sandbox.microvm) ||
        !price_specs_read(reader, node_get(root, "prices"), &policy->prices) ||
        !sandbox_spec_read(reader, owned->agent.sandbox, &owned->sandbox) ||
        !sandbox_spec_read(reader, node_get(root, "sandbox"), &owned->sandbox) ||
        !read_ruleset(&loader, root, root, &owned->rulesets[0]))
        return false;
    for (size_t i = 0; i < policy->named_count; i++) {
        const struct node *node = node_value(policies, i);
        if (!read_map(reader, node, NAMES(RULESET_KEYS)) ||
            !read_ruleset(&loader, root, node, &owned->rulesets[i + 1]))
            return false;
    }
    policy->secrets = loader.secrets;
    policy->sandbox = &owned->sandbox;
    policy->api = &owned->api;
    return api_spec_read(reader, root, policy, loader.secrets, &owned->sandbox, &owned->api) &&
           secret_specs_check_policies(reader, loader.secrets, policies) &&
           secret_specs_finish(reader, loader.secrets);
}

static bool list_private_files(struct owned_policy *owned)
{
    size_t count = 0;
    for (const struct reader_file *file = owned->reader.private_files; file; file = file->next)
        count++;
    const char **paths = READER_NEW(&owned->reader, const char *, count);
    if (!paths)
        return false;
    owned->policy.private_files = paths;
    owned->policy.private_file_count = count;
    for (const struct reader_file *file = owned->reader.private_files; file; file = file->next)
        paths[--count] = file->path;
    return true;
}

static uint64_t digest_of(uint64_t digest, const struct node *node)
{
    if (!node)
        return digest;
    digest = secret_digest(digest + node->count, node->text);
    for (size_t i = 0; i < (node->kind == NODE_MAP ? 2 * (size_t)node->count : node->count); i++)
        digest = digest_of(digest, node->items[i]);
    return digest;
}

static bool compile(struct owned_policy *owned, struct policy_source *source)
{
    struct reader *reader = &owned->reader;
    if (source->arena.failed || source->text.failed)
        return reader_out_of_memory(reader);
    if (source->home)
        reader->home = arena_copy(reader->arena, slice_of(source->home)).at;
    const char *last_slash = source->path ? strrchr(source->path, '/') : NULL;
    if (last_slash) {
        struct slice path = arena_copy(reader->arena, slice_of(source->path));
        size_t len = GREATER(last_slash - source->path, 1);
        reader->directory = arena_copy(reader->arena, slice_first(path, len)).at;
        if (!reader_add_private_file(reader, path.at))
            return false;
    }
    const struct node *root = read_document(reader, source);
    root = root ? flags_apply(reader, source, root) : NULL;
    root = root ? agent_apply(reader, source, root, &owned->agent) : NULL;
    if (!root || !read_sections(owned, source, root) || !list_private_files(owned))
        return false;
    warn_of_rules_meant_for_host(reader, &owned->policy);
    owned->policy.telemetry = owned->agent.telemetry;
    owned->policy.telemetry_count = owned->agent.telemetry_count;
    owned->policy.sandbox_digest = digest_of(0, node_get(root, "sandbox"));
    owned->policy.learn = source->learn;
    owned->policy.forwards = source->forwards;
    owned->policy.warnings = buf_slice(&reader->warnings);
    return true;
}

const struct policy *policy_compile(struct policy_source *source, struct problem *problem)
{
    struct owned_policy *owned = calloc(1, sizeof *owned);
    struct reader reader = {.problem = problem, .directory = "/"};
    if (!owned) {
        reader_out_of_memory(&reader);
        return NULL;
    }
    atomic_init(&owned->references, 1);
    owned->reader = reader;
    owned->reader.arena = &owned->arena;
    bool compiled = compile(owned, source);
    /* An arena returns empty text when memory runs out, so the policy may be incomplete. */
    if (owned->arena.failed || source->arena.failed)
        compiled = reader_out_of_memory(&reader);
    owned->reader.problem = NULL;
    if (compiled)
        return &owned->policy;
    policy_release(&owned->policy);
    return NULL;
}

const struct policy *policy_load(const char *path, struct problem *problem)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    return policy_source_read(&source, path, problem) ? policy_compile(&source, problem) : NULL;
}

const struct policy *policy_hold(const struct policy *policy)
{
    atomic_fetch_add_explicit(&owner_of(policy)->references, 1, memory_order_relaxed);
    return policy;
}

void policy_release(const struct policy *policy)
{
    if (!policy)
        return;
    struct owned_policy *owned = owner_of(policy);
    if (atomic_fetch_sub_explicit(&owned->references, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; i < owned->ruleset_count; i++) {
        matcher_free(&owned->rulesets[i].matcher);
        asks_free(&owned->rulesets[i].asks);
    }
    table_free(&owned->names);
    reader_release(&owned->reader);
    arena_free(&owned->arena);
    free(owned);
}

void policy_release_pointer(const struct policy **policy)
{
    policy_release(*policy);
    *policy = NULL;
}

const struct ruleset *policy_ruleset(const struct policy *policy, struct slice name)
{
    if (!name.len)
        return policy->top;
    struct table_entry *entry = table_find(&owner_of(policy)->names, name);
    return entry ? &CONTAINER_OF(entry, struct owned_ruleset, entry)->ruleset : NULL;
}

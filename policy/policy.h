/* A compiled policy. It never changes, so any thread may read it. All that is reached from it
 * (rulesets, rules, specs, text, and what a decision points to) lives until its last release. */
#pragma once

#include "policy/source.h"
#include "policy/spec/gateway.h"

/* The gateway's own page for a sandbox, and the host's loopback. */
#define SELF_HOST "yett.internal"
#define LOOPBACK_HOST "host.internal"

/* The DNS record types that a rule's `dns` can list, as bits. */
enum record_type { RECORD_SRV = 1 << 0, RECORD_TXT = 1 << 1, RECORD_MX = 1 << 2 };

/* One allow or deny. A preset becomes several. */
struct rule {
    struct slice text;   /* As events name it: "GET https://a.test/x". NUL-terminated. */
    struct slice preset; /* The preset that it came from, or empty. */
    /* Names the counter of its `rate`: the same after a reload, unique in the ruleset but shared
     * by the rules of one preset. Empty without a rate. */
    struct slice key;
    const struct node *node;          /* Where it was written. */
    const struct inject_spec *inject; /* Each of these may be NULL. */
    const struct rate_spec *rate;
    const struct meter_spec *meter;
    const struct models_spec *models;
    const struct git_spec *git;
    const struct mcp_spec *mcp;
    const struct block_spec *block;
    const struct graphql_spec *graphql;
    /* A preset's own. It limits only a request that no other rule allows, or that gets this rule's
     * credential, so it takes nothing from what the rest of the policy permits. */
    const struct graphql_spec *default_graphql;
    const struct json_spec *json;
    const struct min_age_spec *min_age;
    bool websocket, plaintext;
};

/* `ask:`, with what it inherits. A request needs approval if `matching` denies it, so an ask is as
 * hard to evade as a deny. Approval lets out what `permitting` or the ruleset itself allows. */
struct asks {
    const struct ruleset *matching, *permitting;
    const struct rule *const *rules; /* Those of `matching`, in order. */
    size_t count;
};

/* The top-level rules, or one of `policies:`. */
struct ruleset {
    const char *name; /* "" for the top level. */
    const struct policy *policy;
    const struct rule *const *allows, *const *denies; /* Its own, in order: not the inherited. */
    size_t allow_count, deny_count;
    const struct budget_spec *budget; /* May be NULL. */
    const struct matcher *matcher;
    const struct asks *asks; /* May be NULL. */
};

struct policy {
    const struct ruleset *top;
    const struct ruleset *const *named;
    size_t named_count;
    struct gateway_spec gateway;
    const struct secret_specs *secrets; /* `secrets:` and `backends:`, and those of --secret. */
    const struct price_specs *prices;
    const struct sandbox_spec *sandbox;
    const struct api_spec *api; /* `api:` and `templates:`. */
    uint64_t sandbox_digest;    /* Of `sandbox:` as written, to tell whether a reload changed it. */
    /* An agent's patterns for the refusals that a run's summary leaves out. */
    const struct slice *telemetry;
    size_t telemetry_count;
    /* To hide from sandboxes: the policy itself, keys, secret files, the audit file, the control
     * socket and the state directory. Absolute; they need not exist. */
    const char *const *private_files;
    size_t private_file_count;
    struct slice warnings; /* Whole lines, each "FILE:LINE:COLUMN: warning: ...". */
    bool learn, forwards;  /* As in its source. */
};

/* Holds one reference, or is NULL. Unless the source was decoded, this may read the npm, apt or
 * conda configuration, and records what it found there. The policy does not borrow the source. */
const struct policy *policy_compile(struct policy_source *, struct problem *);
/* Reads and compiles a file, for a command that has no flags to add. */
const struct policy *policy_load(const char *path, struct problem *);

const struct policy *policy_hold(const struct policy *); /* Atomic. Returns its argument. */
void policy_release(const struct policy *);              /* Atomic. Ignores NULL. */
void policy_release_pointer(const struct policy **);
#define AUTO_POLICY CLEANUP(policy_release_pointer)

/* The top level for an empty name; NULL for an unknown one. One hash lookup. */
const struct ruleset *policy_ruleset(const struct policy *, struct slice name);

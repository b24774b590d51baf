/* `secrets:` and `backends:`: where each value comes from. No value is ever held here. */
#pragma once

#include "policy/node.h"

enum {
    SECRET_VALUE_BYTES = 64 * KIB,
    SECRET_NAME_BYTES = 64,
    SECRET_MAX_SOURCES = 4096, /* In one policy, the nested ones included. */
    SECRET_MAX_FIELDS = 16,    /* That a policy uses of one secret. */
    SECRET_MAX_INPUTS = 3,
    SECRET_KEY_BYTES = 16,
};

/* The comments list each kind's inputs. Those in brackets may be absent. */
enum secret_kind {
    SECRET_ENV,
    SECRET_FILE,
    SECRET_COMMAND,
    SECRET_VAULT,       /* The Vault login. */
    SECRET_AWS,         /* The AWS login. */
    SECRET_GCP,         /* The Google login. */
    SECRET_AWS_KEYS,    /* Key id, secret key, [session token]. */
    SECRET_VAULT_LEASE, /* The Vault login. */
    SECRET_OAUTH2,      /* Client id, client secret. */
    SECRET_GITHUB_APP,  /* App id, private key. */
    SECRET_STS,         /* The AWS login. */
    SECRET_LITERAL,     /* An input that is no secret, such as an id, written in the policy. */
    /* The rest are logins, which only `backends:` makes. */
    SECRET_VAULT_TOKEN,      /* The token. */
    SECRET_VAULT_APPROLE,    /* Role id, [secret id]. */
    SECRET_VAULT_KUBERNETES, /* The JWT. */
    SECRET_AWS_ENVIRONMENT,
    SECRET_AWS_WEB_IDENTITY, /* The token. */
    SECRET_AWS_INSTANCE,
    SECRET_GCP_KEY,          /* [The key file]. */
    SECRET_GCP_WEB_IDENTITY, /* The token. */
    SECRET_GCP_INSTANCE,
    SECRET_KIND_COUNT,
};

struct secret_pair {
    const char *name, *value;
};

struct secret_pairs {
    const struct secret_pair *at;
    size_t count;
};

/* A part of a secret that some rule sends. The worker is given these and no others. */
struct secret_field {
    const char *name; /* "" for the value itself. */
    bool in_header;   /* So it must be legal there. */
    bool optional;
};

#define AWS_INSTANCE_ENDPOINT "http://169.254.169.254"
#define HAND_IN_DIRECTORY "/run/secrets/"

/* Each value is text with ${field} in it. */
struct hand_in_spec {
    struct secret_pairs variables;
    struct secret_pairs files;    /* By name, in HAND_IN_DIRECTORY. */
    const struct slice *rulesets; /* Whose sandboxes get it. None: the top level's. */
    size_t ruleset_count;
    const struct node *rulesets_node;
};

/* One of `secrets:`, or a source written in place, such as `password: {env: NAME}`. */
struct secret_source {
    enum secret_kind kind;
    const char *name;  /* Under `secrets:`; NULL for one written in place. */
    const char *label; /* For messages: the name, or where it was written. */
    /* A digest of all that decides the value and its fields. It is the same in keeper and worker,
     * and after a reload that leaves this source alone. */
    char key[SECRET_KEY_BYTES + 1];

    const char *subject;  /* What it names: a variable, a file, a path, a secret, a role. */
    const char *field;    /* `key:`, the member that is the value; or NULL. */
    const char *endpoint; /* A URL with no final slash; or NULL. */
    const struct secret_source *inputs[SECRET_MAX_INPUTS];
    size_t input_count;
    int64_t refresh_ms, ttl_ms, timeout_ms; /* 0: the kind's default. */

    const struct slice *words; /* A command's arguments, or GitHub repositories. */
    size_t word_count;
    /* Sent along: Vault's `data`, OAuth's and STS's form, GitHub's permissions, AWS's version. */
    struct secret_pairs parameters;
    const char *directory;  /* A command runs there. */
    const char *region;     /* AWS. */
    const char *profile;    /* Of an AWS login. */
    const char *kv_path;    /* As for `vault kv get`, if the policy states no KV version. */
    const char *space;      /* A Vault namespace. */
    const char *role;       /* Of a Kubernetes login. */
    const char *second_url; /* OAuth's revocation; Google's impersonation. */
    bool nested_data;       /* KV version 2. */
    bool login_in_body;     /* OAuth. */

    const char *placeholder;       /* What stands for a named secret in a sandbox. It is public. */
    const struct slice *variables; /* That hold the placeholder. */
    size_t variable_count;
    const struct hand_in_spec *hand_in; /* May be NULL. */
    struct secret_field fields[SECRET_MAX_FIELDS];
    size_t field_count;

    const struct node *node;
    const struct secret_source *next; /* In `named` or `gateway`. */
    struct secret_source *made_before;
};

struct secret_specs {
    const struct secret_source *named;   /* In the order written. */
    const struct secret_source *gateway; /* Those of secret_source_read. */
    const struct secret_source *vault_login, *aws_login, *gcp_login; /* Each may be NULL. */
    const struct node *aws, *gcp; /* The settings under `backends:`. */
    struct secret_source *last_made;
    size_t source_count;
};

/* Either node may be NULL. Read this first, then all that refers to secrets, then finish. */
MUST_USE bool secret_specs_read(struct reader *, const struct node *secrets,
                                const struct node *backends, struct secret_specs **specs);
/* A value for the gateway's own use, such as a password. A NULL node leaves `source` alone. */
MUST_USE bool secret_source_read(struct reader *, const struct node *, struct secret_specs *,
                                 const struct secret_source **source);
MUST_USE bool secret_specs_finish(struct reader *, struct secret_specs *);
/* Each name under `hand_in.policies` must be a key of `policies`, which may be NULL. */
MUST_USE bool secret_specs_check_policies(struct reader *, const struct secret_specs *,
                                          const struct node *policies);

const struct secret_source *secret_specs_find(const struct secret_specs *, struct slice name);
const char *secret_kind_name(enum secret_kind);
bool secret_is_minted(const struct secret_source *); /* Each sandbox gets a value of its own. */
bool secret_is_handed_to(const struct secret_source *, const char *ruleset);
/* Whether a login may be sent there: over TLS, or in the clear on loopback. */
bool secret_endpoint_safe(struct slice url);

/* Takes literal text and then one ${reference} off the front; the reference is empty at the end of
 * the text. "$${" stands for "${". Fails on a reference that is empty or not closed. */
MUST_USE bool secret_template_take(struct slice *rest, struct slice *literal,
                                   struct slice *reference);

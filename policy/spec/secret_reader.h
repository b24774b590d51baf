/* What the parsers of `secrets:`, `backends:` and `inject:` share. */
#pragma once

#include "policy/spec/secret.h"

struct source_reader {
    struct reader *reader;
    struct secret_specs *specs;
    unsigned depth;
};

/* The settings that any source may have. */
#define SOURCE_KEYS "key", "refresh", "ttl", "timeout", "placeholder", "hand_in"

struct source_syntax {
    const char *key;
    enum secret_kind kind;
    const char *subject;        /* The setting that `key: VALUE` is short for. */
    const char *const *known;   /* Ends with NULL. */
    const char *const *aliases; /* Pairs: another spelling, then the one in `known`. */
    bool (*read)(struct source_reader *, const struct node *settings, struct secret_source *);
};

/* Ends with a NULL key. */
extern const struct source_syntax source_syntaxes[];

/* The mapping with its aliases respelled, once all its keys are known ones. */
MUST_USE bool read_settings(struct reader *, const struct node *map, const char *const *known,
                            const char *const *aliases, const struct node **settings);

struct secret_source *source_new(struct source_reader *, const struct node *at, enum secret_kind);
void source_add_input(struct secret_source *, const struct secret_source *input);

enum input_need { INPUT_SECRET, INPUT_OPTIONAL_SECRET, INPUT_ID /* May be plain text. */ };
MUST_USE bool read_input(struct source_reader *, const struct node *settings, const char *key,
                         enum input_need, struct secret_source *consumer);
/* An input that the policy leaves unsaid: a variable or a file of the usual name. */
MUST_USE bool add_default_input(struct source_reader *, enum secret_kind, const char *subject,
                                struct secret_source *consumer);

MUST_USE bool read_required_string(struct reader *, const struct node *map, const char *key,
                                   const char **text);
MUST_USE bool read_endpoint(struct reader *, const struct node *, const char **url);
MUST_USE bool read_variable(struct reader *, const struct node *, const char **name);
MUST_USE bool read_pairs(struct reader *, const struct node *, struct secret_pairs *);
/* With no slash at either end and none doubled, as Vault's own client makes it. */
const char *vault_clean_path(struct reader *, struct slice path);
/* Does nothing if `value` is NULL. */
MUST_USE bool add_pair(struct reader *, struct secret_pairs *, const char *name, const char *value);
const char *reader_printf(struct reader *, const char *format, ...) PRINTF_LIKE(2, 3);

MUST_USE bool secret_backends_read(struct source_reader *, const struct node *backends);
/* The login for a source of that backend, which by default comes from the environment. */
MUST_USE bool add_aws_login(struct source_reader *, struct secret_source *consumer);
MUST_USE bool add_gcp_login(struct source_reader *, struct secret_source *consumer);
MUST_USE bool read_aws_keys(struct source_reader *, const struct node *settings,
                            struct secret_source *);

/* `placeholder:` and `hand_in:`. */
MUST_USE bool read_sandbox_side(struct reader *, const struct node *settings,
                                struct secret_source *);
uint64_t secret_digest(uint64_t digest, struct slice bytes);

/* A ruleset's rules, arranged so that a request meets only those that might match it.
 *
 * Rules with the same host pattern, schemes and port share a site. One trie finds a host's sites,
 * and each site has a trie of its paths. A rule that allows and also restricts is in two indexes,
 * since it allows strictly and restricts loosely. */
#pragma once

#include "policy/match/condition.h"
#include "policy/match/trie.h"
#include "policy/pattern/host.h"

#define SCHEME_BIT(scheme) (1U << (scheme))

enum {
    WEB_SCHEMES = SCHEME_BIT(SCHEME_HTTP) | SCHEME_BIT(SCHEME_HTTPS),
    TUNNEL_SCHEMES = SCHEME_BIT(SCHEME_TCP) | SCHEME_BIT(SCHEME_TLS),
    ALL_SCHEMES = WEB_SCHEMES | TUNNEL_SCHEMES,
    ANY_PORT = 0,
    HOST_MAX_SITES = 4096, /* The sites of one host are searched one by one. */
};

enum host_kind { HOST_NAME, HOST_ADDRESS, HOST_WILDCARD, HOST_EVERY /* "**" */ };

struct scope {
    struct symbols host;
    enum host_kind host_kind;
    uint16_t port;
    uint8_t schemes; /* A tunnel's include those that it can carry. */
};

struct compiled_rule {
    struct rule rule;
    uint32_t order; /* In the policy; the top level's come first. */
    bool names_scheme, names_port;
    bool whole_host; /* It names no path. */
    bool may_push;
    uint8_t record_types; /* Of enum record_type. */
    struct slice host;    /* Canonical; may be a pattern. */
    struct scope scope;
    struct symbols path;       /* With `git`, the repository. */
    struct symbols loose_path; /* Split at every kind of slash, with no empty segments. */
    const struct slice *methods;
    size_t method_count;
    struct conditions query, headers;
    struct address_list addresses;
};

/* The rules that it points to are each the first of their kind, or NULL. */
struct site {
    struct site *next; /* In its index. */
    struct scope scope;
    const struct compiled_rule *first;
    const struct compiled_rule *total;   /* Matches every request. */
    const struct compiled_rule *partial; /* Does not. */
    const struct compiled_rule *with_path, *with_inject;
    struct trie_item *with_addresses; /* All of them. */
    uint8_t record_types;             /* That any of its rules lists. */
    struct trie_node paths, repositories;
};

/* A zeroed one is empty. */
struct rule_index {
    struct table edges;
    struct trie_node hosts;
    struct site *sites; /* The latest first. */
    bool has_too_many_ports;
    /* These two are kept for denies only. */
    bool names_addresses;
    struct trie_item *partial_address_sites; /* The sites of an address that have a `partial`. */
};

struct route {
    const struct node *node;
    struct url from, to; /* Each path is without its final "**" and the slash before that. */
    bool from_is_prefix, to_is_prefix;
};

struct matcher {
    struct rule_index allows, denies, restrictions;
    const struct rule_index *inherited_denies; /* May be NULL. */
    const struct route *routes;
    size_t route_count;
    struct address_list addresses; /* For every rule. */
    bool injects;
};

static inline const struct compiled_rule *rule_compiled(const struct rule *rule)
{
    return CONTAINER_OF(rule, const struct compiled_rule, rule);
}

/* Either may be NULL. */
static inline const struct compiled_rule *rule_earlier(const struct compiled_rule *a,
                                                       const struct compiled_rule *b)
{
    return !a || (b && b->order < a->order) ? b : a;
}

bool rule_reads_bodies(const struct rule *);
bool rule_restricts(const struct rule *);
bool rule_is_total(const struct compiled_rule *);
/* Where it applies as a deny or a restriction: with no scheme, to all schemes and ports. */
struct scope rule_loose_scope(const struct compiled_rule *);

static inline bool scope_has_port(const struct scope *scope, uint16_t port)
{
    return scope->port == ANY_PORT || scope->port == port;
}

/* Rules are added in order, and must outlive the matcher. These fail for want of memory, or
 * with too many ports on one host. */
MUST_USE bool matcher_add_allow(struct matcher *, const struct compiled_rule *, struct arena *);
MUST_USE bool matcher_add_deny(struct matcher *, const struct compiled_rule *, struct arena *);
bool matcher_has_too_many_ports(const struct matcher *);
void matcher_free(struct matcher *);

/* A host to look up. It may be a rule's pattern, to find the sites that cover all of that. */
struct host_query {
    struct symbols name;
    bool is_address;
    bool is_reserved; /* One of the gateway's own names. */
};

struct host_query host_query_of(const struct host *, uint16_t room[HOST_MAX_SYMBOLS]);
struct host_query host_query_of_scope(const struct scope *);
bool scope_has_host(const struct scope *, const struct host_query *, enum match_mode);

/* Whether `a`, matched in that mode, is sure to match every request that `b` allows. */
bool rule_covers(const struct compiled_rule *a, const struct compiled_rule *b, enum match_mode);

typedef void site_visitor(const struct rule_index *, const struct site *, void *context);
/* Visits each site that has the host, on any port. */
void rule_index_visit(const struct rule_index *, const struct host_query *, enum match_mode,
                      site_visitor *, void *context);
void matcher_visit_denies(const struct matcher *, const struct host_query *, site_visitor *,
                          void *context);

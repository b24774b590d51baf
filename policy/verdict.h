/* What a ruleset says of a request, a connection or a name. These are pure, and apart from the
 * ones that write to a buf they allocate nothing. Results point into the policy. */
#pragma once

#include "base/fault.h"
#include "base/field.h"
#include "policy/policy.h"

/* Of each kind, for one request. With more rates or blocks than this it is refused. */
enum { DECISION_MAX_RULES = 16 };
enum { PERMIT_MAX_PARTIAL_DENIES = 8 };
enum { JUDGE_MAX_PATH_BYTES = 32 * KIB };

struct address_list {
    const struct address_range *ranges;
    size_t count;
};

/* The guarded addresses that a request may go to: those that its rules name or list, and
 * `upstream.addresses`. It has the loopback ones when a rule names host.internal. */
struct address_permit {
    const struct address_list *lists[DECISION_MAX_RULES];
    size_t count;
    const struct address_filter *filter; /* The sandbox's own (policy/layers.h), or NULL. */

    /* The rest is for address_permit_denies. */
    const struct matcher *matcher; /* NULL if no deny names an address. */
    unsigned schemes;              /* Those that the request is, or that the tunnel can carry. */
    /* The denies with a path, method or condition that would match the request at their own
     * address. For a tunnel, or when there are too many to list, every such deny counts. */
    const struct rule *partial_denies[PERMIT_MAX_PARTIAL_DENIES];
    size_t partial_deny_count;
    bool all_partial_denies;
};

bool address_permit_covers(const struct address_permit *, const struct address *);
/* Whether a deny would match the request if its URL had this address as the host. With port 0, only
 * denies of every port count. */
bool address_permit_denies(const struct address_permit *, const struct endpoint *);

struct decision {
    enum verdict verdict;
    enum fault fault;        /* Set exactly when it is denied. */
    const struct rule *rule; /* The allow or the deny behind it; NULL if none matched. */
    bool learned;            /* Allowed only by learn mode. `rule` is a stand-in. */
    bool by_overlay;         /* Refused by one of the sandbox's own rules. */
    /* Those rules (tenant/overlay.h), or NULL. The decision may point into them. They are borrowed
     * for this turn of the loop, so whoever keeps the decision longer calls overlay_hold. */
    const struct overlay *overlay;
    const struct rule *ask; /* The rule by which it needs approval, or NULL. */
    /* The rest is for an allowed request. Each rule is the one whose spec of that name applies. */
    bool websocket; /* An upgrade may be relayed. */
    const struct rule *inject, *meter, *models, *git, *mcp, *json, *min_age;
    const struct rule *graphql; /* Its `graphql`, or else its `default_graphql`. */
    size_t rate_count, block_count;
    const struct rule *rates[DECISION_MAX_RULES], *blocks[DECISION_MAX_RULES];
    struct address_permit permit;
};

/* A request after routing. With a tcp:// or tls:// URL it is a tunnel, and has nothing else. */
struct policy_query {
    const struct url *url;
    struct slice method;
    const struct field *fields;
    size_t field_count;
    /* An allow of another ruleset that matches this HTTP request, or NULL. It counts only where no
     * rule of this one allows, and every deny and restriction still applies. */
    const struct rule *granted;
};

/* Fills in the whole decision, which need not be zeroed. SELF_HOST is the caller's to serve first.
 */
void judge(const struct ruleset *, const struct policy_query *, struct decision *);

/* For a refusal: why, and what would permit it. Each appends one sentence, which may quote the
 * request's host and path but never its query or fields. */
void decision_write_reason(const struct decision *, const struct policy_query *, struct buf *out);
void decision_write_hint(const struct decision *, const struct policy_query *, struct buf *out);
/* The RULE for an --allow that covers the request. */
void policy_query_write_rule(const struct policy_query *, struct buf *out);

enum conn_mode {
    CONN_MODE_NONE, /* No request to it could be allowed. */
    CONN_MODE_HTTP, /* Open it, with or without TLS, and judge each request. */
    CONN_MODE_TLS,  /* Check the SNI and relay. What is not TLS is judged as HTTP. */
    CONN_MODE_TCP,  /* Relay at once. */
};

/* What a connection to host:port may be. For a tunnel the decision is its allow, and for
 * CONN_MODE_NONE the refusal. A route's `from` and SELF_HOST are CONN_MODE_HTTP. */
enum conn_mode judge_connection(const struct ruleset *, const struct host *, uint16_t port,
                                struct decision *);

/* Whether a sandbox may look the name up: some port of it has a conn_mode. `rule` may be NULL; it
 * gets the allow or the deny behind the answer, or NULL. */
bool judge_name(const struct ruleset *, const struct host *, const struct rule **rule);
/* Whether an allow on that name lists the type under `dns`. Denies are judge_name's business. */
bool name_has_record_type(const struct ruleset *, const struct host *, enum record_type);
/* What the allows on that name permit, whatever their port and path: for DNS_REAL. */
void name_permit(const struct ruleset *, const struct host *, struct address_permit *);

/* Rewrites the URL by the first route that matches, and says whether one did. The new path is in
 * the policy or the arena; check `arena->failed` afterwards. */
bool route_rewrite(const struct ruleset *, struct url *, struct arena *);

/* The host or pattern of each allow, but for IP addresses, and each route's `from` host. One may
 * come more than once. */
void ruleset_hosts(const struct ruleset *, void (*visit)(void *context, struct slice pattern),
                   void *context);
/* Each route, as it was written. */
void ruleset_routes(const struct ruleset *,
                    void (*visit)(void *context, struct slice from, struct slice to),
                    void *context);

/* The DNS server that sandboxes ask. It answers from their rules, and records each query. It asks
 * the resolver only in the `real` mode, and for the record types that a rule lists. */
#pragma once

#include "audit/write/log.h"
#include "dns/name_map.h"
#include "dns/resolver.h"
#include "policy/answer.h"

enum {
    DNS_CONNECTIONS = 64, /* Over TCP, for each server. One more closes the longest idle. */
    DNS_IDLE_MS = 10 * 1000,
    DNS_WAITING_QUERIES = 512, /* For the resolver, for each server. More get SERVFAIL. */
};

struct policy;
struct rule;
struct ruleset;

/* Who is asking. All is borrowed, and is used only until the hook is next called or the loop's
 * turn ends. */
struct dns_client {
    const char *sandbox;
    const struct policy *policy; /* For its `dns` settings. */
    const struct ruleset *ruleset;
    struct name_map *names;
};

struct dns_hooks {
    /* Called for each query, and again when one has waited. With false, the answer is REFUSED. */
    bool (*identify)(void *owner, const struct endpoint *peer, struct dns_client *client);
    /* May that client look the name up? `*rule` gets the rule behind the answer, or NULL. */
    enum answer (*decide)(void *owner, const struct dns_client *client, const struct host *name,
                          const struct rule **rule);
    /* The two below are for queries that leave the machine: the thread's resolver, which outlives
     * the server, and the guard. An address that the guard refuses is left out of the answer. */
    struct resolver *(*resolver)(void *owner);
    bool (*permits)(void *owner, const struct dns_client *client, const struct host *name,
                    const struct address *address);
    void (*judged)(void *owner, enum verdict verdict); /* Once a query. May be NULL. */
};

struct dns_server;

/* Serves a bound UDP socket or a TCP listener, whichever `fd` is. Takes the descriptor, also when
 * it fails (NULL). Threads may each serve a duplicate of one socket. The rest is borrowed. */
struct dns_server *dns_server_open(struct loop *loop, int fd, struct audit_log *log,
                                   const struct dns_hooks *hooks, void *owner);
void dns_server_close(struct dns_server *server); /* Not from inside a hook. Ignores NULL. */

#include "policy/host_names.h"

#include "policy/match/matcher.h"
#include "policy/node.h"

bool host_is_localhost(struct slice host)
{
    return slice_equal(host, SLICE("localhost")) || slice_ends(host, SLICE(".localhost"));
}

bool host_is_usual_name_for_host(struct slice host)
{
    return host_is_localhost(host) ||
           is_among(host, NAMES("localhost.localdomain", "ip6-localhost", "host.docker.internal",
                                "gateway.docker.internal", "host.containers.internal",
                                "host.lima.internal", "host.orb.internal", "host.k3d.internal",
                                "host.minikube.internal", "host.rancher-desktop.internal"));
}

bool rule_names_localhost(const struct rule *rule)
{
    return host_is_localhost(rule_compiled(rule)->host);
}

static bool is_route_target(const struct matcher *matcher, struct slice host)
{
    for (size_t i = 0; i < matcher->route_count; i++)
        if (slice_equal(host_slice(&matcher->routes[i].to.host), host))
            return true;
    return false;
}

/* A client of a proxy listener can ask for a loopback address. In a run, it is the sandbox's own.
 */
static bool misses_host(const struct ruleset *ruleset, const struct compiled_rule *rule)
{
    bool has_proxy = ruleset->policy->gateway.listen.proxy.count;
    if (rule->scope.host_kind == HOST_ADDRESS)
        return is_among(rule->host, NAMES("127.0.0.1", "::1", "0.0.0.0", "::")) && !has_proxy &&
               !is_route_target(ruleset->matcher, rule->host);
    /* With `addresses`, the name is meant to be resolved. */
    return host_is_usual_name_for_host(rule->host) && !rule->addresses.count;
}

static void warn_in_ruleset(struct reader *reader, const struct ruleset *ruleset)
{
    for (size_t i = 0; i < ruleset->allow_count; i++) {
        const struct compiled_rule *rule = rule_compiled(ruleset->allows[i]);
        if (!misses_host(ruleset, rule))
            continue;
        unsigned schemes = rule->scope.schemes;
        const char *scheme = !rule->names_scheme || schemes & SCHEME_BIT(SCHEME_TCP) ? "tcp"
                             : schemes & SCHEME_BIT(SCHEME_TLS)                      ? "tls"
                             : schemes & SCHEME_BIT(SCHEME_HTTP)                     ? "http"
                                                                                     : "https";
        node_warning(reader, rule->rule.node,
                     "'%s' does not reach the host's loopback from a sandbox; for that, allow "
                     "%s://" LOOPBACK_HOST ":%u and connect to that name",
                     rule->rule.text.at, scheme, rule->scope.port);
    }
}

void warn_of_rules_meant_for_host(struct reader *reader, const struct policy *policy)
{
    warn_in_ruleset(reader, policy->top);
    for (size_t i = 0; i < policy->named_count; i++)
        warn_in_ruleset(reader, policy->named[i]);
}

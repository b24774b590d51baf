/* The words of a refusal. A sandbox reads them, so they name rules but not the policy's file. */
#include "base/charset.h"
#include "policy/host_names.h"
#include "policy/match/matcher.h"

enum { QUOTED_PATH_BYTES = 200, QUOTED_METHOD_BYTES = 24 };

static bool is_tunnel(const struct url *url)
{
    return SCHEME_BIT(url->scheme) & TUNNEL_SCHEMES;
}

/* People paste these rules into a shell, and the sandbox chose the words: only plain ones go in. */
static bool is_plain_method(struct slice method)
{
    return method.len && method.len <= QUOTED_METHOD_BYTES && ascii_alnum(method.at[0]) &&
           is_alnum_or(method, "-_");
}

static size_t plain_path_length(struct slice path)
{
    size_t len = 0;
    while (len < LESSER(path.len, QUOTED_PATH_BYTES) &&
           (ascii_alnum(path.at[len]) || slice_has_byte(SLICE("/-._~%@:+,="), path.at[len])))
        len++;
    return len;
}

static bool names_request(const struct policy_query *query)
{
    return !is_tunnel(query->url) && query->method.len &&
           !slice_equal(query->method, SLICE("CONNECT"));
}

static void write_methods(const struct policy_query *query, struct buf *out)
{
    struct methods methods;
    methods_of(query, &methods);
    for (size_t i = 0; i < methods.count; i++)
        if (!is_plain_method(methods.names[i]))
            return;
    for (size_t i = 0; i < methods.count; i++) {
        buf_add(out, methods.names[i]);
        buf_add_byte(out, i + 1 < methods.count ? ',' : ' ');
    }
}

static void write_up_to_path(const struct policy_query *query, struct buf *out)
{
    const struct url *url = query->url;
    if (names_request(query))
        write_methods(query, out);
    buf_add_text(out, scheme_name(url->scheme));
    buf_add_text(out, "://");
    url_write_authority(url, out);
}

void policy_query_write_rule(const struct policy_query *query, struct buf *out)
{
    const struct url *url = query->url;
    write_up_to_path(query, out);
    if (!names_request(query) || url->path.len < 2)
        return;
    size_t len = plain_path_length(url->path);
    bool whole = len == url->path.len;
    while (!whole && len && url->path.at[len - 1] != '/')
        len--;
    buf_add(out, slice_first(url->path, len));
    if (!whole && len)
        buf_add_text(out, "**");
}

static void write_request(const struct policy_query *query, struct buf *out)
{
    const struct url *url = query->url;
    write_up_to_path(query, out);
    if (!names_request(query))
        return;
    buf_add(out, slice_first(url->path, QUOTED_PATH_BYTES));
    if (url->path.len > QUOTED_PATH_BYTES)
        buf_add_text(out, "...");
}

static void write_around_rule(struct buf *out, const char *before, const struct rule *rule,
                              const char *after)
{
    buf_add_text(out, before);
    buf_add(out, rule->text);
    buf_add_text(out, after);
}

void decision_write_reason(const struct decision *decision, const struct policy_query *query,
                           struct buf *out)
{
    switch (decision->fault) {
    case FAULT_DENIED:
        write_around_rule(out, "the deny rule '", decision->rule, "' matches ");
        write_request(query, out);
        break;
    case FAULT_GIT_REFUSED:
        write_around_rule(out, "the rule '", decision->rule, "' permits clone and fetch, not push");
        break;
    case FAULT_AMBIGUOUS_PATH:
        buf_add_text(out, "the path has a '.' or '..' segment, or can be read in too many ways, so "
                          "it may lead outside its rule");
        break;
    case FAULT_METHOD_REFUSED:
        buf_printf(out, "the request and its override headers name more than %d methods",
                   REQUEST_MAX_METHODS);
        break;
    case FAULT_URL_TOO_LONG:
        buf_printf(out, "the path is longer than %d bytes", JUDGE_MAX_PATH_BYTES);
        break;
    case FAULT_NO_RESOURCES:
        buf_printf(out, "more than %d rates or block lists match this request", DECISION_MAX_RULES);
        break;
    default:
        buf_add_text(out, "no rule allows ");
        write_request(query, out);
    }
}

void decision_write_hint(const struct decision *decision, const struct policy_query *query,
                         struct buf *out)
{
    switch (decision->fault) {
    case FAULT_DENIED:
        write_around_rule(out, "a deny wins over any allow: remove or narrow '", decision->rule,
                          decision->by_overlay ? "', which was set for this sandbox alone"
                                               : "' in the policy");
        break;
    case FAULT_GIT_REFUSED:
        buf_add_text(out, "list the refs that may be written on that rule, as in "
                          "git: {push: [refs/heads/agent/**]}");
        break;
    case FAULT_AMBIGUOUS_PATH:
        buf_add_text(out,
                     "send the path that it stands for, plainly; such a path passes only where "
                     "the whole host is allowed and no deny or restriction names a path");
        break;
    case FAULT_METHOD_REFUSED:
        buf_add_text(out, "send at most one method-override header");
        break;
    case FAULT_URL_TOO_LONG:
        buf_add_text(out, "send the data in the body");
        break;
    case FAULT_NO_RESOURCES:
        buf_add_text(out, "merge the overlapping rules in the policy");
        break;
    default:
        if (host_is_usual_name_for_host(host_slice(&query->url->host))) {
            buf_printf(out,
                       "to reach the host's loopback, connect to " LOOPBACK_HOST
                       " and pass --allow %s://" LOOPBACK_HOST ":%u",
                       scheme_name(query->url->scheme), query->url->port);
            break;
        }
        buf_add_text(out, "to permit it, pass --allow '");
        policy_query_write_rule(query, out);
        buf_add_text(out, "' or add that rule under allow: in the policy");
    }
}

#include "cli/command.h"

#include "base/encoding.h"
#include "cli/policy_output.h"
#include "http/message.h"
#include "policy/spec/inject.h"
#include "policy/verdict.h"
#include "tenant/decision.h"
#include "upstream/guard.h"

#include <ctype.h>

enum { EXIT_DENIED = 1, EXIT_ASKS = 3 };

struct explanation {
    struct arena arena;
    struct url url;
    struct policy_query query;
    struct address address;
    bool has_address;
    bool has_websocket_scheme;
    const struct ruleset *ruleset;
    struct decision decision;
};

static void print_line(const char *label, struct slice text)
{
    AUTO_BUF struct buf shown = {0};
    terminal_escape(&shown, text);
    printf("%s:%*s%s\n", label, (int)(9 - strlen(label)), "", buf_text(&shown));
}

static void print_rule(const char *label, const struct rule *rule)
{
    if (!rule)
        return;
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s (", rule->text.at);
    if (rule->preset.len)
        buf_printf(&text, "preset %s, ", rule->preset.at);
    node_write_place(rule->node, &text);
    buf_add_byte(&text, ')');
    print_line(label, buf_slice(&text));
}

static int refuse(const struct rule *rule, enum fault fault, struct slice reason, struct slice hint)
{
    print_line("verdict", SLICE("deny"));
    print_rule("rule", rule);
    print_line("error", slice_of(fault_name(fault)));
    print_line("reason", reason);
    print_line("hint", hint);
    return EXIT_DENIED;
}

static int permit(const struct decision *decision)
{
    print_line("verdict", decision->ask ? SLICE("ask") : SLICE("allow"));
    print_rule("ask", decision->ask);
    print_rule("rule", decision->rule);
    print_rule("inject", decision->inject);
    for (size_t i = 0; decision->inject && i < decision->inject->inject->secret_count; i++)
        print_line("secret", slice_of(decision->inject->inject->secrets[i]->label));
    for (size_t i = 0; i < decision->rate_count; i++)
        print_rule("rate", decision->rates[i]);
    for (size_t i = 0; i < decision->block_count; i++)
        print_rule("block", decision->blocks[i]);
    print_rule("meter", decision->meter);
    print_rule("models", decision->models);
    print_rule("git", decision->git);
    print_rule("mcp", decision->mcp);
    print_rule("graphql", decision->graphql);
    print_rule("json", decision->json);
    print_rule("min_age", decision->min_age);
    return EXIT_SUCCESS;
}

static bool guard_permits(struct explanation *ex, const struct address *address, struct buf *reason,
                          struct buf *hint)
{
    const struct gateway_spec *gateway = &ex->ruleset->policy->gateway;
    const struct listen_specs kinds[] = {gateway->listen.proxy, gateway->listen.transparent,
                                         gateway->listen.dns, gateway->listen.admin};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        count += kinds[i].count;
    struct endpoint *listeners = must_have(ARENA_NEW(&ex->arena, struct endpoint, count + 1));
    struct guard guard = {.permit = &ex->decision.permit, .listeners = listeners};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (size_t j = 0; j < kinds[i].count; j++)
            listeners[guard.listener_count++] = kinds[i].items[j].endpoint;
    struct endpoint to = {*address, ex->url.port};
    struct guard_verdict verdict = guard_judge(&guard, &to);
    if (!verdict.permitted)
        guard_explain(&ex->url.host, &to, verdict.kind, reason, hint);
    return verdict.permitted;
}

/* The verdict is on the rules alone unless an address is given, but this one is worth a word. */
static void note_static_host(struct explanation *ex)
{
    const struct upstream_spec *upstream = &ex->ruleset->policy->gateway.upstream;
    for (size_t i = 0; i < upstream->host_count; i++) {
        const struct static_host *host = &upstream->hosts[i];
        if (!slice_equal(host_slice(&host->name), host_slice(&ex->url.host)))
            continue;
        for (size_t j = 0; j < host->address_count; j++) {
            AUTO_BUF struct buf reason = {0};
            AUTO_BUF struct buf hint = {0};
            if (guard_permits(ex, &host->addresses[j], &reason, &hint))
                continue;
            buf_printf(&reason, "; %s", buf_text(&hint));
            print_line("warning", buf_slice(&reason));
        }
    }
}

static bool is_websocket(const struct explanation *ex)
{
    for (size_t i = 0; i < ex->query.field_count; i++)
        if (slice_equal_nocase(ex->query.fields[i].name, SLICE("upgrade")) &&
            http_list_has(ex->query.fields[i].value, SLICE("websocket")))
            return true;
    return ex->has_websocket_scheme;
}

static int answer(struct explanation *ex)
{
    struct url *url = &ex->url;
    struct decision *decision = &ex->decision;
    AUTO_BUF struct buf routed = {0};
    AUTO_BUF struct buf reason = {0};
    AUTO_BUF struct buf hint = {0};
    if (url->path.len && slice_equal(host_slice(&url->host), SLICE(SELF_HOST))) {
        print_line("verdict", decision->ask ? SLICE("ask") : SLICE("allow"));
        print_rule("ask", decision->ask);
        print_line("reason", SLICE("this is the gateway's own page"));
        return EXIT_SUCCESS;
    }
    if (route_rewrite(ex->ruleset, url, &ex->arena))
        url_write(url, &routed);
    tenant_decide(&(struct tenant){0}, ex->ruleset,
                  &(struct access){ACCESS_REQUEST, .request = &ex->query}, decision);
    /* For these two, where the host leads is known without asking. */
    if (slice_equal(host_slice(&url->host), SLICE(LOOPBACK_HOST)) && !ex->has_address)
        ex->has_address = address_parse(SLICE("127.0.0.1"), &ex->address);
    if (url->host.is_address)
        ex->has_address = address_parse(host_slice(&url->host), &ex->address);

    int status;
    if (decision->verdict == VERDICT_DENY) {
        decision_write_reason(decision, &ex->query, &reason);
        decision_write_hint(decision, &ex->query, &hint);
        status = refuse(decision->rule, decision->fault, buf_slice(&reason), buf_slice(&hint));
    } else if (is_websocket(ex) && !decision->websocket) {
        status =
            refuse(decision->rule, FAULT_UPGRADE_REFUSED,
                   SLICE("a rule reads the bodies of these requests, and cannot read a WebSocket"),
                   SLICE("add `websocket: true` to that rule"));
    } else if (decision->inject && (slice_equal(ex->query.method, SLICE("TRACE")) ||
                                    slice_equal(ex->query.method, SLICE("TRACK")))) {
        status = refuse(decision->inject, FAULT_METHOD_REFUSED,
                        SLICE("this method would echo the injected credentials"),
                        SLICE("use another method; no rule with 'inject' permits this one"));
    } else if (ex->has_address && !guard_permits(ex, &ex->address, &reason, &hint)) {
        status =
            refuse(decision->rule, FAULT_ADDRESS_REFUSED, buf_slice(&reason), buf_slice(&hint));
    } else {
        status = permit(decision);
        status = decision->ask ? EXIT_ASKS : status;
        if (!ex->has_address)
            note_static_host(ex);
    }
    if (routed.len)
        print_line("route", buf_slice(&routed));
    return status;
}

static bool read_request(const struct arguments *arguments, struct explanation *ex,
                         struct problem *problem)
{
    if (arguments->word_count < 1 || arguments->word_count > 2)
        return problem_set(problem, "expected a method and a URL, as in GET https://example.com/");
    struct slice text = slice_of(arguments->words[arguments->word_count - 1]);
    bool has_scheme = slice_find(text, SLICE("://")) < slice_find_byte(text, '/');
    /* A client keeps the fragment to itself. */
    text = slice_take_item(&text, '#');
    if (!has_scheme || !url_parse(text, &ex->url))
        return problem_set(problem, "expected a URL with a scheme and no login, such as "
                                    "https://example.com/path or tcp://example.com:22");
    ex->has_websocket_scheme = slice_starts_nocase(text, SLICE("ws"));
    const char *method = arguments->word_count == 2 ? arguments->words[0] : "GET";
    char *upper = must_have(arena_alloc(&ex->arena, strlen(method) + 1));
    for (size_t i = 0; method[i]; i++)
        upper[i] = (char)toupper((unsigned char)method[i]);
    ex->query = (struct policy_query){.url = &ex->url, .method = slice_of(upper)};
    if (!field_name_valid(ex->query.method))
        return problem_set(problem, "expected a method, such as GET, before the URL");
    const char *address = argument(arguments, "address");
    ex->has_address = address != NULL;
    return !address || address_parse(slice_of(address), &ex->address) ||
           problem_set(problem, "--address takes an IP address, such as 10.0.0.7");
}

static bool read_flags(const struct arguments *arguments, struct explanation *ex,
                       struct policy_source *source, struct problem *problem)
{
    struct field *fields =
        must_have(ARENA_NEW(&ex->arena, struct field, arguments->flag_count + 1));
    ex->query.fields = fields;
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const char *name = arguments->flags[i].flag->name, *value = arguments->flags[i].value;
        if (strcmp(name, "allow") == 0) {
            policy_source_add(source, SOURCE_ALLOW, value);
        } else if (strcmp(name, "deny") == 0) {
            policy_source_add(source, SOURCE_DENY, value);
        } else if (strcmp(name, "secret") == 0) {
            policy_source_add(source, SOURCE_SECRET, value);
        } else if (strcmp(name, "header") == 0) {
            struct field *field = &fields[ex->query.field_count++];
            struct slice rest = slice_of(value);
            if (!slice_take_until(&rest, ':', &field->name) || !field_name_valid(field->name))
                return problem_set(problem, "--header takes 'Name: value'");
            field->value = slice_trim(rest);
        }
    }
    source->learn = argument(arguments, "learn") != NULL;
    return argument(arguments, "policy") || source->entries || source->learn ||
           problem_set(problem, "give --policy FILE, or rules with --allow and --deny");
}

static int explain(const struct arguments *arguments, struct explanation *ex)
{
    struct problem problem;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    if (!read_request(arguments, ex, &problem) || !read_flags(arguments, ex, &source, &problem))
        return usage_error(arguments->command, "%s", problem.text);
    const char *path = argument(arguments, "policy"), *name = argument(arguments, "as");
    AUTO_POLICY const struct policy *policy = NULL;
    if (!path || policy_source_read(&source, path, &problem))
        policy = policy_compile(&source, &problem);
    if (!policy) {
        print_policy_lines(slice_of(problem.text));
        return EXIT_BAD_INPUT;
    }
    ex->ruleset = policy_ruleset(policy, slice_of(name));
    if (!ex->ruleset)
        return usage_error(arguments->command, "there is no '%s' under policies:", name);
    return answer(ex);
}

static int run(const struct arguments *arguments)
{
    struct explanation ex = {0};
    int status = explain(arguments, &ex);
    arena_free(&ex.arena);
    return status;
}

const struct command command_explain = {
    .name = "explain",
    .summary = "Show a policy's verdict on a request, and the rule behind it",
    .usage = "--policy FILE [--address IP] [METHOD] URL",
    .details =
        "Uses no network. Exits 0 if the request is allowed, 1 if it is denied, 2 on bad input,\n"
        "and 3 if it needs approval.\n"
        "Rates, budgets and rules on bodies are listed, but only a request can trip\n"
        "them.\n"
        "\n"
        "Examples:\n"
        "  yett explain --policy policy.yaml POST https://api.openai.com/v1/responses\n"
        "  yett explain --policy policy.yaml --address 10.20.0.7 GET https://wiki.corp.example/\n"
        "  yett explain --allow pypi GET https://pypi.org/simple/\n"
        "  yett explain --policy policy.yaml --as ci tcp://ssh.github.com:443\n",
    .flags =
        (const struct flag[]){
            {"policy", "FILE", "The policy"},
            {"allow", "RULE", "Add an allow, as for run", .repeats = true},
            {"deny", "RULE", "Add a deny, as for run", .repeats = true},
            {"secret", "VAR@RULE", "Add a secret's rule, as for run", .repeats = true},
            {"learn", NULL, "Judge as a run with --learn does"},
            {"as", "POLICY", "Judge by one of the named policies"},
            {"header", "'NAME: VALUE'", "A header of the request", 'H', true},
            {"address", "IP", "Also ask the guard, as if the host resolved to this"},
            {0},
        },
    .run = run,
};

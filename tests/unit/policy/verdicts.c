#include "verdicts.h"

const struct policy *try_policy(struct slice text, struct problem *problem)
{
    AUTO_POLICY_SOURCE struct policy_source source = {.path = "/etc/yett/p.yaml",
                                                      .home = "/home/u"};
    policy_source_set_text(&source, "p.yaml", text);
    return policy_compile(&source, problem);
}

static const struct policy *try_with_version(const char *text, struct problem *problem)
{
    AUTO_BUF struct buf whole = {0};
    buf_printf(&whole, "%s\nversion: 1\n", text);
    return try_policy(buf_slice(&whole), problem);
}

const struct policy *policy_of(const char *text)
{
    struct problem problem;
    const struct policy *policy = try_with_version(text, &problem);
    if (!policy)
        print_error("%s\n", problem.text);
    INVARIANT(policy);
    return policy;
}

void expect_holds(struct slice text, const char *part)
{
    if (slice_find(text, slice_of(part)) == text.len)
        fail_msg("\"%.*s\" does not hold \"%s\"", SLICE_ARG(text), part);
}

void expect_load_error(const char *text, const char *expected)
{
    struct problem problem;
    AUTO_POLICY const struct policy *policy = try_with_version(text, &problem);
    if (policy)
        fail_msg("this loads: %.300s", text);
    assert_true(slice_starts(slice_of(problem.text), SLICE("p.yaml:")));
    expect_holds(slice_of(problem.text), expected);
}

void ask(const struct ruleset *ruleset, const char *request, struct asked *asked)
{
    struct slice rest = slice_of(request), line = slice_take_item(&rest, '\n'), method;
    if (!slice_take_until(&line, ' ', &method))
        method = SLICE("GET");
    if (!url_parse(line, &asked->url))
        fail_msg("not a URL: %s", request);
    asked->query = (struct policy_query){&asked->url, method, asked->fields};
    while (rest.len) {
        struct slice value = slice_take_item(&rest, '\n'), name = slice_take_item(&value, ':');
        asked->fields[asked->query.field_count++] = (struct field){name, slice_trim(value)};
    }
    memset(&asked->decision, 0xa5, sizeof asked->decision);
    judge(ruleset, &asked->query, &asked->decision);
    assert_int_equal(asked->decision.verdict == VERDICT_ALLOW, asked->decision.fault == FAULT_NONE);
}

void expect_in(const struct ruleset *ruleset, const struct expectation *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct asked asked;
        ask(ruleset, cases[i].request, &asked);
        const char *outcome = asked.decision.fault ? fault_name(asked.decision.fault) : "allow";
        if (strcmp(outcome, cases[i].outcome) != 0)
            fail_msg("%.200s: %s, not %s", cases[i].request, outcome, cases[i].outcome);
    }
}

const char FULL_POLICY[] =
    "allow:\n"
    "  - pypi\n"
    "  - example.com\n"
    "  - GET,HEAD https://docs.python.org/3/**\n"
    "  - url: https://api.openai.com/v1/**\n"
    "    methods: [POST]\n"
    "    inject: {headers: {Authorization: 'Bearer ${openai}'}}\n"
    "    rate: 60/min\n"
    "    meter: openai\n"
    "    models: [gpt-5*]\n"
    "  - {url: 'https://api.github.com/repos/acme/**', inject: {swap: [github]}}\n"
    "  - {url: 'https://github.com/acme/app', git: {push: [refs/heads/agent/**]}}\n"
    "  - &wiki {url: 'https://wiki.corp.example/**', addresses: [10.20.0.0/16], rate: 1/s}\n"
    "  - {<<: *wiki, query: {a: b}, headers: {c: d}}\n"
    "  - {preset: anthropic, secret: claude, foreign_keys: deny}\n"
    "  - {preset: npm, registry: 'https://mirror.example/npm'}\n"
    "  - http://host.internal:11434\n"
    "  - tcp://ssh.github.com:443\n"
    "  - tls://pinned.example\n"
    "deny: [DELETE https://api.github.com/**, example.com/a%2fb]\n"
    "routes:\n"
    "  - {from: 'http://llm.internal/v1/chat', to: 'https://api.openai.com/v1/chat/completions'}\n"
    "budget: {tokens: 2000000, requests: 10000, upload: 100MiB, usd: 5, per: 1d}\n"
    "prices: {my-model: {input: 1, cached: 0.1, output: 8}}\n"
    "secrets:\n"
    "  openai: {env: OPENAI_API_KEY}\n"
    "  claude: {file: claude.key, refresh: 1m}\n"
    "  github: {vault: secret/ci/github, key: token, placeholder: GITHUB_TOKEN}\n"
    "backends:\n"
    "  vault: {address: 'https://vault.corp.example:8200', token: {env: VAULT_TOKEN}}\n"
    "gateway:\n"
    "  listen:\n"
    "    proxy: ['127.0.0.1:3128', {address: '[::]:3443', cert: l.crt, key: l.key, client_ca: "
    "c.crt}]\n"
    "    transparent: '172.18.0.1:3129'\n"
    "    dns: localhost:5353\n"
    "    admin: 9901\n"
    "    control: {path: yett.sock, users: ci, groups: [docker, 7]}\n"
    "  identity:\n"
    "    tokens: {keys: [{file: token.key}]}\n"
    "    certificates: [{name: 'spiffe://corp/ci/*', policy: ci}]\n"
    "    sources: [{range: 172.18.0.0/16, policy: ci, idle: 2h}, {range: 172.18.5.0/24}]\n"
    "  store: {url: 'redis://127.0.0.1:6380/2', password: {env: STORE_PASSWORD}, on_error: allow}\n"
    "  state_dir: ~/state\n"
    "  timeouts: {connect: 5s, head: 20s, idle: 1h, drain: 1m}\n"
    "  limits: {connections: 10, streams: 20}\n"
    "  workers: 2\n"
    "  ca: {cert: ca.crt, key: /keys/ca.key, also_trust: old.crt}\n"
    "  audit: {file: ./audit.jsonl, on_error: allow}\n"
    "  dns: {address: 172.18.0.1, range: 100.64.0.0/16}\n"
    "  upstream:\n"
    "    ca_files: [corp-ca.crt]\n"
    "    proxy: {url: 'http://proxy.corp.example:8080', user: svc, password: {env: "
    "PROXY_PASSWORD},\n"
    "            bypass: ['**.corp.example', 10.0.0.0/8]}\n"
    "    resolvers: ['10.20.0.2:5300', 10.20.0.3]\n"
    "    hosts: {Wiki.corp.example: [10.20.0.7, 'fd00::7']}\n"
    "    addresses: [10.30.0.0/24]\n"
    "    client_certificates: {host: '*.bank.example', cert: me.crt, key: me.key}\n"
    "policies:\n"
    "  ci: {allow: [pypi], budget: {requests: 500}}\n";

"""`graphql` judges what the server would run, and the github preset reads through it."""
import collections
import gzip
import json
import os
import pathlib
import re
import subprocess
import urllib.parse

import pytest

from harness import Reply, isolation, need, wait_until

CASES = pathlib.Path(__file__).parent / "programs/graphql_cases.cjs"
MODULES = isolation.TOOLS + "/registry/node_modules"
CLIENTS = isolation.TOOLS + "/clients"
URL = "https://api.test/graphql"
GITHUB = "https://api.github.com/graphql"
POLICY = {"allow": [{"url": URL, "graphql": {"operations": ["query"], "mutations": ["ok*"]}}]}
JSON = {"Content-Type": "application/json"}
DROP = {"query": "mutation { drop }"}


def outcome(response):
    return "allow" if response.status == 200 else response.json()["error"]


def test_what_would_run_is_judged_however_it_is_sent(origin, serve):
    api = origin("api.test")
    gateway = serve(POLICY)
    both = "query Q { drop } mutation M { drop }"
    for document, name, refusal in [
        ("{ drop }", None, None),
        ("mutation { drop: okA { drop } __typename }", None, None),
        ('mutation { okA(text: ") drop") } # drop', None, None),
        (both, "Q", None),
        (both, "M", "the mutation 'drop' is not permitted"),
        (both, None, "no operationName chooses one"),
        (both, "X", "no operation with that operationName"),
        ("query Q { a } mutation Q { drop }", "Q", "with one name"),
        ("mutation { okA: drop }", None, "'drop'"),
        ("mutation { ... { ... on M { drop @skip(if: true) } } }", None, "'drop'"),
        ("mutation { ...A } fragment A on M { ...B } fragment B on M { ...A drop }", "", "'drop'"),
        ("mutation { ...A }", None, "does not define"),
        ("subscription { okA }", None, "no subscription is permitted"),
        ("mutation { okA #\r(a: \"\"\"\n drop #\"\"\")\n}", None, "comment"),
        ('mutation { okA(a: """\\\\""") drop(a: """) }', None, "block string"),
        ("type Query { a: Int }", None, "not valid GraphQL"),
    ]:
        request = {"query": document, **({} if name is None else {"operationName": name})}
        named = "" if name is None else "?operationName=" + name
        before = len(api.requests)
        for response in (
                gateway.request("POST", URL, JSON, request),
                gateway.request("POST", URL + named, JSON, request),
                gateway.request("POST", URL, JSON, [{"query": "{a}"}, request]),
                gateway.request("POST", URL, {**JSON, "Content-Encoding": "gzip"},
                                gzip.compress(json.dumps(request).encode())),
                gateway.request("POST", URL + named, {"Content-Type": "application/graphql"},
                                document),
                gateway.get(f"{URL}?{urllib.parse.urlencode(request)}")):
            assert outcome(response) == ("graphql_refused" if refusal else "allow"), document
            assert not refusal or refusal in response.json()["errors"][0]["message"]
        assert len(api.requests) - before == (0 if refusal else 6)
    assert "add drop to `graphql.mutations`" in gateway.request("POST", URL, JSON, DROP).text


def test_what_cannot_be_judged_is_refused(origin, serve):
    api = origin("api.test")
    gateway = serve(POLICY)
    stored, read = {"persistedQuery": {"version": 1, "sha256Hash": "ab"}}, {"query": "{a}"}
    for body in ({"extensions": stored}, {**read, "extensions": stored}, {**read, "id": "7"},
                 {"documentId": "7"}, {**read, "extensions": json.dumps(stored)}):
        response = gateway.request("POST", URL, JSON, body)
        assert outcome(response) == "graphql_refused" and "persisted" in response.text, body
    for query in ("", "?query={a}&query=mutation{drop}", "?query={a}&Query=mutation{drop}",
                  "?query={a}%23;query=mutation{drop}", "?query={a}&%71uery=mutation{drop}",
                  "?query={a}&extensions=" + urllib.parse.quote(json.dumps(stored))):
        assert outcome(gateway.get(URL + query)) == "graphql_refused", query
    for query, headers, body in [
        ("?query=mutation{drop}", JSON, read),
        ("?operationName=M", JSON, {"query": "query Q{a} mutation M{drop}", "operationName": "Q"}),
        ("", JSON, '{"query": "{a}", "query": "mutation{drop}"}'),
        ("", JSON, '{"query": "{a}", "\\u0071uery": "mutation{drop}"}'),
        ("", JSON, {**read, "QUERY": "mutation{drop}"}),
        ("", JSON, {"query": ["mutation{drop}"]}),
        ("", JSON, [[DROP]]),
        ("", JSON, []),
        ("", {}, '{"query": "{a}", "variables": {"a": "&query=mutation{drop}&"}}'),
        ("", {"Content-Type": "multipart/form-data; boundary=a"}, '{"query": "{a}"}'),
        ("", {"Content-Type": "application/graphql; charset=utf-7"}, "{a}"),
    ]:
        assert gateway.request("POST", URL + query, headers, body).status in (400, 403), body
    assert gateway.get(URL, {"Connection": "Upgrade", "Upgrade": "websocket"}).status == 426
    assert not api.requests
    assert gateway.curl("-d", json.dumps(read), URL).stdout == "ok"


def test_size_depth_and_batches_are_bounded(origin, serve):
    origin("api.test")
    gateway = serve(POLICY)

    def passes(body):
        return gateway.request("POST", URL, JSON, body).status == 200

    for most, make in [(128, lambda n: {"query": "{a" * n + "}" * n}),
                       (126, lambda n: {"query": "{a(b:" + "[" * n + "]" * n + ")}"}),
                       (1 << 20, lambda n: {"query": "{a}".ljust(n)}),
                       (64, lambda n: [{"query": "{a}"}] * n)]:
        assert passes(make(most)) and not passes(make(most + 1))
    assert not passes({"query": "query($a:" + "[" * 1000000})
    doubling = "".join(f"fragment F{n} on M {{...F{n + 1} ...F{n + 1}}}" for n in range(20000))
    assert passes({"query": "mutation {...F0}" + doubling + "fragment F20000 on M {okA}"})
    assert not passes({"query": "mutation {...F0}" + doubling + "fragment F20000 on M {drop}"})


def test_the_parser_agrees_with_graphql_js(origin, serve):
    need(MODULES + "/graphql")
    count = os.environ.get("YETT_GRAPHQL_CASES", "1500")
    lines = subprocess.run([need("node"), CASES, "1", count], env={"NODE_PATH": MODULES},
                           stdout=subprocess.PIPE, check=True).stdout.splitlines()
    origin("api.test")
    wire = serve(POLICY).tls("api.test")
    seen = collections.Counter()
    for case in map(json.loads, lines):
        response = wire.request("POST", "/graphql", "api.test", JSON, case["request"])
        reason = "" if response.status == 200 else response.json()["reason"]
        refused = [name for name in case.get("fields", []) if not name.startswith("ok")]
        if "servers disagree" in reason:
            assert re.search(r'#[^\n]*\r[^\n]|\\\\"""|""""', case["request"]["query"]), case
            seen["disputed"] += 1
        elif "does not define" in reason:
            assert case["undefinedFragment"], case
        elif case["kind"] == "invalid":
            assert re.search("not valid GraphQL|with one name", reason), case
        elif case["kind"] == "unclear":
            assert re.search("no operation|with one name", reason), case
        elif case["kind"] == "subscription":
            assert reason == "no subscription is permitted", case
        elif case["kind"] == "mutation" and refused:
            assert reason in [f"the mutation '{name}' is not permitted" for name in refused], case
            seen["refused mutation"] += 1
        else:
            assert reason == "", case
            seen["allowed " + case["kind"]] += 1
        seen[case["kind"]] += 1
    print(seen)
    kinds = "invalid", "unclear", "refused mutation", "allowed mutation", "allowed query"
    assert min(seen[kind] for kind in kinds) > 20 and seen["disputed"] < len(lines) / 20


KEYED = {"preset": "github", "secret": "key"}
OWN_KEY = {"url": GITHUB, "inject": {"headers": {"Authorization": "own ${key}"}}}
DROPS = {"graphql": {"operations": ["query"], "mutations": ["drop"]}}


@pytest.mark.parametrize("allow, login", [
    ([KEYED], "refused"),
    (["github"], "refused"),
    ([KEYED, "api.github.com"], "refused"),
    (["api.github.com", "github", KEYED], "refused"),
    (["github", "POST " + GITHUB], None),
    ([KEYED, OWN_KEY], "own k3y-of-the-test"),
    ([{**KEYED, "write": True}], "Bearer k3y-of-the-test"),
    ([{**KEYED, **DROPS}], "Bearer k3y-of-the-test"),
    ([KEYED, {"url": GITHUB, **DROPS}], "Bearer k3y-of-the-test"),
])
def test_the_presets_secret_writes_only_where_the_policy_says_so(origin, serve, allow, login):
    api = origin("api.github.com")
    gateway = serve({"allow": allow, "secrets": {"key": {"env": "KEY"}}},
                    env={"KEY": "k3y-of-the-test"})
    assert gateway.request("POST", GITHUB, JSON, {"query": "{a}"}).status == 200
    response = gateway.request("POST", GITHUB, JSON, DROP)
    if login == "refused":
        assert "`graphql: {operations: [query], mutations: [drop]}`" in response.json()["hint"]
        assert len(api.requests) == 1
    else:
        assert api.requests[1].headers.get("authorization") == login


def github(request):
    issue = {"__typename": "Issue", "id": "I_7", "number": 7, "title": "It leaks", "state": "OPEN",
             "url": "https://github.com/acme/app/issues/7", "body": "Since Monday"}
    pulls = {"totalCount": 1, "nodes": [{"number": 8, "title": "Stop the leak", "state": "OPEN"}]}
    query = json.loads(request.body or "{}").get("query", "")
    if "addComment" in query:
        return Reply(200, {"data": {"addComment": {"commentEdge": {"node": {"url": "posted"}}}}})
    if "PullRequestList" in query:
        return Reply(200, {"data": {"repository": {"pullRequests": pulls}}})
    if "IssueByNumber" in query:
        return Reply(200, {"data": {"repository": {"hasIssuesEnabled": True, "issue": issue}}})
    return Reply(200, {"data": {}})


def test_gh_reads_under_the_preset_and_writes_only_what_is_named(origin, run):
    gh = need(CLIENTS + "/bin/gh")
    api = origin("api.github.com", github)

    def shell(script, *flags, **settings):
        return run(f"export GH_REPO=acme/app GH_TELEMETRY=false; gh={gh}; {script}", "--ro",
                   CLIENTS, env={"KEY": "k3y-of-the-test"},
                   policy={"allow": [{**KEYED, **settings}], "secrets": {"key": {"env": "KEY"}}})

    def mutations():
        return [request for request in api.requests if b'"mutation' in request.body]

    done = shell("$gh pr list && $gh issue view 7")
    assert done.returncode == 0 and "Stop the leak" in done.stdout and "It leaks" in done.stdout
    assert {request.headers["authorization"] for request in api.requests} == {
        "Bearer k3y-of-the-test"}
    done = shell("$gh issue comment 7 -b hi || $gh api graphql -f query='mutation{drop}'")
    assert done.returncode == 1 and not mutations()
    assert "'addComment' is not permitted" in done.stderr and "yett: the mutation" in done.stderr
    done = shell("$gh issue comment 7 -b hi && $gh issue close 7",
                 graphql={"operations": ["query"], "mutations": ["addComment"]})
    assert done.stdout == "posted\n" and "'closeIssue' is not permitted" in done.stderr
    assert len(mutations()) == 1


def test_a_live_grant_of_the_preset_only_reads(origin, run, yett):
    api = origin("api.github.com")
    post = f"curl -sS {GITHUB} -d"
    sandbox = run.start(f"""echo up; read go; {post} '{{"query": "{{a}}"}}'
                        {post} '{json.dumps(DROP)}'""", "--id", "reader", policy={},
                        stdin=subprocess.PIPE)
    wait_until(lambda: sandbox.stdout)
    granted = yett("allow", "reader", "github", unprivileged=True)
    assert granted.returncode == 0, granted.stderr
    sandbox.process.communicate(b"\n")
    assert "graphql_refused" in sandbox.stdout and len(api.requests) == 1


def test_explain_and_presets_show_the_limit(yett):
    shown = yett("explain", "--allow", "github", "POST", GITHUB)
    assert re.search(r"^graphql: +POST \S+/graphql \(preset github", shown.stdout, re.MULTILINE)
    assert "graphql: {operations: [query]}" in yett("presets", "github").stdout

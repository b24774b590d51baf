"""`json` requires values at JSON Pointers; and what `check` says of the rules on content."""
import gzip
import json

import pytest

URL = "https://api.test/post"
JSON = {"Content-Type": "application/json; charset=utf-8"}


def gateway_with(serve, values):
    return serve(f"allow:\n  - api.test\n  - url: {URL}\n    json: {values}")


def test_only_the_listed_channel_is_posted_to(origin, serve):
    api = origin("api.test")
    gateway = gateway_with(serve, "{/channel: [C1, bot-*]}")
    good = '{"text": "\\"channel\\": \\"C2\\" }", "blocks": [{"channel": "C2"}], "channel": "C1"}'
    for body in good, ' {"ch\\u0061nnel" : "\\u00431"} ', '{"channel": "bot-7"}':
        assert gateway.request("POST", URL + "?pretty=1", JSON, body).status == 200
        assert api.requests.pop().body.decode() == body
    for error, query, headers, body in [
        ("json_refused", "", JSON, '{"channel": "C2"}'),
        ("json_refused", "", JSON, '{"channel": "C1,C2"}'),
        ("json_refused", "", JSON, '{"channel": "bot-\\u0000"}'),
        ("json_refused", "", JSON, '{"channel": ["C1"]}'),
        ("json_refused", "", JSON, '{"blocks": {"channel": "C1"}}'),
        ("json_refused", "", JSON, '[{"channel": "C1"}]'),
        ("json_refused", "", JSON, '"C1"'),
        ("json_refused", "", JSON, None),
        ("json_refused", "", {**JSON, "Content-Encoding": "gzip"},
         gzip.compress(b'{"channel": "C2"}')),
        *(("json_refused", query, JSON, good) for query in (
            "?channel=C2", "?a=1;Channel=C2", "?%63hannel[]=C2", "?a&+channel=C2")),
        ("body_unreadable", "", JSON, '{"channel": "C1", "channel": "C2"}'),
        ("body_unreadable", "", JSON, '{"channel": "C1", "Channel": "C2"}'),
        ("body_unreadable", "", JSON, '{"channel": "C1"} {"channel": "C2"}'),
        ("body_unreadable", "", {}, good),
        ("body_unreadable", "", {"Content-Type": "text/plain"}, good),
        ("body_unreadable", "", {"Content-Type": "application/json; charset=utf-7"}, good),
        ("body_unreadable", "", {"Content-Type": "application/x-www-form-urlencoded"}, good),
    ]:
        refusal = gateway.request("POST", URL + query, headers, body)
        assert refusal.json()["error"] == error and "C2" not in refusal.text, (query, body)
    assert not api.requests
    refusal = gateway.request("POST", URL, JSON, {"channel": "C2"}).json()
    assert "/channel" in refusal["reason"] and URL in refusal["hint"]


def test_pointers_reach_into_lists_and_types_count(origin, serve):
    origin("api.test")
    gateway = gateway_with(serve, '{/to/1/a~1b~0: [7, "8", null], /draft: false, /: ""}')

    def status(value, draft=False):
        body = {"to": [{"a/b~": 7}, {"a/b~": value}], "draft": draft, "": ""}
        return gateway.request("POST", URL, JSON, body).status

    assert [status(value) for value in (7, "8", None)] == [200] * 3
    assert [status(value) for value in ("7", 8, "null", 70, [7], {})] == [403] * 6
    assert [status(7, draft) for draft in ("false", 0, None, True)] == [403] * 4
    repeated = '{"to": [0, {"a/b~": 7, "a\\/b~": 9}], "draft": false, "": ""}'
    assert gateway.request("POST", URL, JSON, repeated).json()["error"] == "body_unreadable"


@pytest.mark.parametrize("rule, words", [
    ("url: a.test, json: {channel: C1}", "write /channel"),
    ("url: a.test, json: {/a~2: x}", "~0"),
    ("url: a.test, json: {/a: }", "needs a value"),
    ("url: a.test, json: {/a: {b: c}}", "/a/KEY"),
    ("url: a.test, json: {}", "1 to 32"),
    ("url: a.test, json: " + json.dumps({f"/{n}": 1 for n in range(33)}), "1 to 32"),
    ("url: a.test, json: {%s: 1}" % ("/a" * 13), "12 parts"),
    ("url: a.test, json: {/a: %s}" % ("x" * 1025), "1024 bytes"),
    ("url: a.test, json: ", "has no value"),
    ("url: a.test, graphql: ", "has no value"),
    ("url: a.test, graphql: {}", "permits nothing"),
    ("url: a.test, graphql: {operations: [querry]}", "query"),
    ("url: a.test, graphql: {operations: [mutation], mutations: []}", "is empty"),
    ("url: a.test, graphql: {mutations: [a.b]}", "addComment"),
    ("url: 'tcp://a.test:1', graphql: {operations: query}", "tunnel"),
    ("preset: pypi, graphql: {operations: query}", "takes no 'graphql'"),
    ("url: a.test, min_age: 7d", "only the presets npm and pypi"),
    ("preset: crates, min_age: 7d", "takes no 'min_age'"),
    ("preset: pypi, min_age: 7", "unit"),
    ("preset: pypi, min_age: {except: [a]}", "age"),
    ("preset: pypi, min_age: ", "has no value"),
], ids=lambda text: text[:40])
def test_mistakes_name_their_fix(yett, site, rule, words):
    done = yett("check", site.write_policy(f"allow:\n  - {{{rule} }}"))
    assert done.returncode != 0 and words in done.stderr and ".yaml:2:" in done.stderr


@pytest.mark.parametrize("key, rule, url", [
    ("json", "url: a.test, json: {/a: 1}", "https://a.test/"),
    ("graphql", "url: a.test, graphql: {operations: query}", "https://a.test/"),
    ("min_age", "preset: pypi, min_age: 7d", "https://pypi.org/simple/a/"),
])
def test_explain_names_the_rule_and_check_a_second_one(yett, site, key, rule, url):
    policy = site.write_policy(f"allow:\n  - {{{rule}}}\n  - {{{rule}}}")
    lines = yett("explain", "--policy", policy, url).stdout.splitlines()
    assert [line for line in lines if line.startswith(key + ":") and ".yaml:2:" in line]
    assert "is shadowed" in yett("check", policy).stderr

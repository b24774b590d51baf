"""Where credentials are put in a request: injection, placeholders, and other people's keys."""
import urllib.parse

import pytest

from harness import need, wait_until
from harness.secrets import BEARER, SECRET, basic, placeholders, policy_for

FROM_ENV = {"env": "KEY", "placeholder": "API_KEY"}


@pytest.fixture
def start(origin, serve, yett):
    """Gives the origin, the gateway and the placeholder, for a rule with that `inject`."""
    def start(inject, value=SECRET, **options):
        api = origin("api.test")
        gateway = serve(policy_for(FROM_ENV, inject, **options), env={"KEY": value})
        return api, gateway, placeholders(yett, gateway)["API_KEY"]
    return start


def test_injection_replaces_what_the_client_sent_under_that_name(start):
    api, gateway, _ = start({"headers": {"X-Key": "<${key}> $${key}", "X-Version": "7"},
                             "basic": {"user": "bot", "password": "${key}"},
                             "query": {"api key": "${key}"}})
    gateway.get("https://api.test/a?b=%2f+&api%20key=mine&c&API%20KEY",
                [("x-key", "1"), ("X-KEY", "2"), ("Authorization", "Bearer mine")])
    seen = api.requests[0]
    assert seen.headers.get_all("x-key") == [f"<{SECRET}> ${{key}}"]
    assert seen.headers["x-version"] == "7"
    assert seen.headers.get_all("authorization") == [basic(f"bot:{SECRET}")]
    assert seen.query == "b=%2f+&c&api%20key=" + urllib.parse.quote(SECRET, safe="")
    event = gateway.audit.wait(type="http")
    assert event["secrets"] == ["key"] and "sk-live" not in event["url"]


def test_a_trailer_cannot_bring_a_second_credential(start):
    api, gateway, _ = start({"headers": {"X-Key": "${key}"}})
    with gateway.tls("api.test") as wire:
        wire.send_message("POST / HTTP/1.1", {"Host": "api.test"}, b"x", {"X-Key": "1", "Sum": "2"})
        assert wire.read_response().status == 200
    assert list(api.requests[0].trailers) == [("Sum", "2")]


def test_nothing_is_added_to_a_signed_url_elsewhere_on_the_host(origin, serve):
    api = origin("api.test")
    policy = policy_for(FROM_ENV, {**BEARER, "query": {"k": "${key}"}}, "https://api.test/api/**")
    policy["allow"].insert(0, "api.test")
    gateway = serve(policy, env={"KEY": SECRET})
    gateway.get("https://api.test/blob?sig=a%2Fb+c")
    gateway.get("https://api.test/api/x")
    assert api.requests[0].target == "/blob?sig=a%2Fb+c"
    assert "authorization" not in api.requests[0].headers
    assert api.requests[1].headers["authorization"] == f"Bearer {SECRET}"


def test_plain_http_gets_a_secret_only_when_the_rule_says_so(origin, serve, site, yett):
    api = origin("api.test", tls=False)
    policy = policy_for(FROM_ENV, url="http://api.test/**")
    refused = yett("check", site.write_policy(policy))
    assert refused.returncode == 2 and "plaintext" in refused.stderr + refused.stdout
    policy["allow"][0]["plaintext"] = True
    serve(policy, env={"KEY": SECRET}).get("http://api.test/")
    assert api.requests[0].headers["authorization"] == f"Bearer {SECRET}"


def test_trace_is_refused(start):
    api, gateway, _ = start(BEARER)
    response = gateway.request("TRACE", "https://api.test/")
    assert (response.status, response.json()["error"]) == (403, "method_refused")
    assert not api.requests


def test_a_placeholder_is_swapped_in_headers_and_inside_basic_only(start):
    api, gateway, placeholder = start({"swap": ["key"]})
    gateway.request("POST", f"https://api.test/{placeholder}?k={placeholder}",
                    {"X-Key": f"a {placeholder} b {placeholder}"}, {"log": placeholder})
    assert gateway.curl("-u", f"x:{placeholder}", "https://api.test/").stdout == "ok"
    gateway.get("https://api.test/bare")
    first, second, third = api.requests
    assert first.headers["x-key"] == f"a {SECRET} b {SECRET}"
    assert first.target == f"/{placeholder}?k={placeholder}"
    assert first.json() == {"log": placeholder}
    assert second.headers["authorization"] == basic(f"x:{SECRET}")
    assert SECRET.encode() not in third.head
    assert [event["secrets"] for event in gateway.audit.wait_for(3, type="http")] == [
        ["key"], ["key"], []]


def test_swapping_can_be_widened_to_the_url_and_narrowed_to_named_headers(start):
    api, gateway, placeholder = start({"swap": "key", "swap_in": ["query", "path"],
                                       "swap_headers": ["X-Key"]})
    gateway.get(f"https://api.test/bot{placeholder}/send?k={placeholder}",
                {"X-Key": placeholder, "User-Agent": placeholder})
    escaped = urllib.parse.quote(SECRET, safe="")
    assert api.requests[0].target == f"/bot{escaped}/send?k={escaped}"
    assert api.requests[0].headers["x-key"] == SECRET
    assert api.requests[0].headers["user-agent"] == placeholder
    assert "sk-live" not in gateway.audit.wait(type="http")["url"]


def test_the_number_of_swaps_is_bounded(start):
    _, gateway, placeholder = start({"swap": "key"})
    assert gateway.get("https://api.test/", {"X-Key": placeholder * 64}).status == 200
    assert gateway.get("https://api.test/", {"X-Key": placeholder * 65}).status == 400


def test_a_foreign_key_is_refused_wherever_it_stands(start):
    api, gateway, mine = start({"swap": "key", "foreign_keys": "deny"})
    for target, headers in [
            ("/", {"Authorization": "Bearer theirs"}),
            ("/", {"Authorization": f"Bearer theirs {mine}"}),
            ("/", [("Authorization", f"Bearer {mine}"), ("Authorization", "Bearer theirs")]),
            ("/", {"Authorization": basic(f"{mine}:theirs")}),
            ("/", {"Authorization": f"Bearer {mine}", "X_Api_Key": "theirs"}),
            ("/?a=1&%6bey=theirs", {}),
            ("/?a=1;access_token=theirs", {})]:
        response = gateway.get("https://api.test" + target, headers)
        assert (response.status, response.json()["error"]) == (403, "foreign_key"), headers
        assert "theirs" not in response.text
    assert not api.requests
    for headers in [{}, {"Authorization": f"token {mine}"}, {"Authorization": basic(f"x:{mine}")},
                    {"Authorization": basic(f"{mine}:")},
                    {"Idempotency-Key": "1", "Cookie": "a=1"}]:
        assert gateway.get("https://api.test/?page_token=2", headers).status == 200, headers
    assert "cookie" not in api.requests[-1].headers


@pytest.mark.parametrize("value, sent_as_bearer, expected", [
    ("key-12345678", False, "x-api-key"),
    ("key-12345678", True, "authorization"),
    ("oat-12345678", False, "authorization"),
])
def test_a_key_goes_in_its_header_and_a_token_as_bearer(start, value, sent_as_bearer, expected):
    api, gateway, mine = start({"headers": {"x-api-key": "${key}"}, "or_bearer": "oat-"}, value)
    gateway.get("https://api.test/", {"x-api-key": mine,
                                      "Authorization": f"Bearer {mine if sent_as_bearer else 1}"})
    seen = {name.lower(): text for name, text in api.requests[0].headers if name.lower() != "host"}
    assert seen == {expected: value if expected == "x-api-key" else f"Bearer {value}"}


def test_the_secret_flag_swaps_on_its_rule_alone(origin, run):
    api, other = origin("api.test"), origin("other.test")
    need("curl")
    done = run('echo "$TOKEN"; for host in api other; do '
               'curl -sS -o /dev/null -H "Authorization: Bearer $TOKEN" https://$host.test/; done',
               "--secret", "TOKEN@api.test", "--allow", "other.test",
               policy={}, env={"TOKEN": SECRET})
    placeholder = done.stdout.strip()
    assert placeholder and SECRET not in placeholder
    assert api.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert other.requests[0].headers["authorization"] == f"Bearer {placeholder}"


def test_the_same_placeholder_yields_the_new_value_after_a_rotation(origin, run, tmp_path):
    api = origin("api.test")
    file = tmp_path / "key"
    file.write_text("first-value\n")
    need("curl")
    source = {"file": file, "refresh": "50ms", "placeholder": "API_KEY"}
    run.start('for i in $(seq 500); do curl -sS -H "X-Key: $API_KEY" https://api.test/; '
              'sleep 0.05; done', policy=policy_for(source, {"swap": "key"}))
    assert wait_until(lambda: api.requests)[0].headers["x-key"] == "first-value"
    file.write_text("second-value\n")
    wait_until(lambda: api.requests[-1].headers["x-key"] == "second-value")

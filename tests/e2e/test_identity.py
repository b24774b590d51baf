"""Sandboxes that are known by a token or a client certificate, on one gateway."""
import subprocess
import threading

import pytest

from harness import Reply, need, pki
from harness.process import PATIENCE, free_port, wait_until
from harness.site import merge
from harness.tokens import Tokens, write_key
from harness.wire import Wire


@pytest.fixture
def api(origin):
    """/stream sends one event, and then holds the rest until the test ends."""
    over = threading.Event()

    def events():
        yield "first\n\n"
        over.wait(PATIENCE)

    yield origin(["a.test", "b.test"],
                 lambda request: Reply(200, events() if request.target == "/stream" else "ok"))
    over.set()


@pytest.fixture
def policy(api, tmp_path):
    (tmp_path / "a.key").write_text("the-secret-of-a")
    return {
        "secrets": {"a": {"file": tmp_path / "a.key", "placeholder": "A_KEY"}},
        "policies": {
            "a": {"allow": [{"url": "https://a.test/**", "inject": {"swap": ["a"]}}]},
            "b": {"allow": ["b.test"]},
            "both": {"allow": ["a.test", "b.test"], "budget": {"requests": 2}},
        },
        "gateway": {"workers": 2, "state_dir": tmp_path / "state",
                    "identity": {"tokens": {"keys": [write_key(tmp_path / "token.key")]}}},
    }


@pytest.fixture
def gateway(serve, policy):
    return serve(policy)


@pytest.fixture
def tokens(yett, gateway):
    return Tokens(yett, gateway.policy_path)


def status(gateway, login, host="a.test"):
    return gateway.get(f"https://{host}/", proxy_headers=login).status


def open_stream(gateway, login):
    chunks = gateway.get("https://a.test/stream", proxy_headers=login, stream=True).chunks()
    assert next(chunks) == b"first\n\n"
    return chunks


def assert_cut(chunks):
    with pytest.raises((EOFError, OSError)) as caught:
        next(chunks)
    assert not isinstance(caught.value, TimeoutError)


@pytest.mark.parametrize("proxy", ["http://job:{}@", "http://{}:@", "socks5h://job:{}@"])
def test_curl_sends_a_token_as_its_proxy_login(api, gateway, tokens, proxy):
    token = tokens.mint("job-1", "a")
    done = gateway.curl("--proxy", f"{proxy.format(token)}127.0.0.1:{gateway.port}",
                        "https://a.test/")
    assert (done.returncode, done.stdout) == (0, "ok")
    assert gateway.audit.wait(type="http")["sandbox"] == "job-1"
    assert token not in gateway.audit.text + gateway.stderr + str(api.requests[0].headers)


def test_a_client_without_a_good_token_is_told_why(gateway, tokens, yett, site, tmp_path):
    stranger = Tokens(yett, site.write_policy({"gateway": {"identity": {"tokens": {
        "keys": [write_key(tmp_path / "other.key")]}}}}))
    for login, words in [(None, "which sandbox"), (stranger.login("job"), "not signed"),
                         ({"Proxy-Authorization": "Basic dTpw"}, "not a token"),
                         (tokens.login("job", "a", ttl="1ms"), "expired")]:
        response = gateway.get("https://a.test/", proxy_headers=login)
        assert response.status == 407 and words in response.text
        assert "proxy-authenticate" in response.headers


def test_a_token_beats_a_source_range_and_a_bad_one_does_not_fall_back(serve, policy, yett):
    gateway = serve(merge(policy, {"gateway": {"identity": {
        "sources": [{"range": "127.0.0.0/8", "policy": "b"}]}}}))
    login = Tokens(yett, gateway.policy_path).login("job", "a")
    assert [status(gateway, login, host) for host in ("a.test", "b.test")] == [200, 403]
    assert status(gateway, None, "b.test") == 200
    assert status(gateway, {"Proxy-Authorization": "Bearer wrong"}, "b.test") == 407


def test_one_sandbox_cannot_use_the_policy_secret_or_budget_of_another(api, gateway, tokens, yett):
    lines = yett("env", "--policy", gateway.policy_path, "--as", "a").stdout.splitlines()
    placeholder = dict(line.split("=", 1) for line in lines)["A_KEY"]
    owner, spender, saver = [tokens.login(id, policy) for id, policy in
                             [("owner", "a"), ("spender", "both"), ("saver", "both")]]
    for login in (owner, spender):
        gateway.get("https://a.test/", {"X-Key": placeholder}, proxy_headers=login)
    assert [request.headers["x-key"] for request in api.requests] == ["the-secret-of-a",
                                                                      placeholder]
    assert status(gateway, owner, "b.test") == 403
    assert [status(gateway, login) for login in (spender, spender, saver)] == [200, 429, 200]
    assert status(gateway, tokens.login("spender", "both")) == 429


def test_a_connection_does_not_pass_one_requests_token_on_to_the_next(origin, serve, policy, yett):
    origin("plain.test", tls=False, port=80)
    gateway = serve({**policy, "allow": ["http://plain.test"]})
    tokens, wire = Tokens(yett, gateway.policy_path), gateway.connect()
    assert [wire.request("GET", "http://plain.test/", "plain.test", login).status for login in
            (tokens.login("top"), tokens.login("job", "b"), tokens.login("top"), None)] == [
        200, 403, 200, 407]


def test_one_sandbox_cannot_take_all_the_connections(serve, policy, yett):
    gateway = serve(merge(policy, {"gateway": {"limits": {"connections": 3}}}))
    tokens = Tokens(yett, gateway.policy_path)
    greedy, modest = tokens.login("greedy", "a"), tokens.login("modest", "a")
    assert [gateway.try_connect("a.test:443", greedy).status for _ in range(4)] == [200] * 3 + [429]
    assert status(gateway, modest) == 200


def test_revoking_ends_that_sandboxs_streams_and_the_name_can_be_minted_again(gateway, tokens):
    revoked, spared = tokens.login("job", "a"), tokens.login("other", "a")
    stream, spared_wire = open_stream(gateway, revoked), gateway.tls("a.test", headers=spared)
    tokens.revoke("job")
    assert_cut(stream)
    refusal = gateway.get("https://a.test/", proxy_headers=revoked)
    assert (refusal.status, refusal.json()["error"]) == (407, "revoked")
    assert gateway.audit.wait(event="end", sandbox="job")["reason"] == "revoked"
    assert spared_wire.request("GET", "/", "a.test").status == 200

    again = gateway.tls("a.test", headers=tokens.login("job", "a"))
    tokens.revoke("other")
    assert spared_wire.is_closed()
    assert again.request("GET", "/", "a.test").status == 200
    assert status(gateway, revoked) == 407


def test_a_revocation_outlasts_a_restart(serve, policy, gateway, tokens):
    login = tokens.login("job", "a")
    assert gateway.stop() == 0
    tokens.revoke("job")
    assert status(serve(policy), login) == 407


def test_a_damaged_revocation_file_is_not_passed_over(gateway, tokens, yett, tmp_path):
    (tmp_path / "state/revoked-tokens").write_text("job\n")
    wait_until(lambda: "revoked-tokens:1" in gateway.stderr)
    assert gateway.stop() == 0
    done = yett("serve", "--policy", gateway.policy_path)
    assert done.returncode == 2 and "revoked-tokens:1" in done.stderr
    assert yett("token", "revoke", "--policy", gateway.policy_path, "job").returncode == 125


def test_a_stream_ends_when_its_token_expires(gateway, tokens):
    assert_cut(open_stream(gateway, tokens.login("job", "a", ttl="5s")))
    assert gateway.audit.wait(event="end", sandbox="job")["reason"] == "expired"


def test_keys_rotate(gateway, tokens, policy, tmp_path):
    def use(*keys):
        changed = merge(policy, {"gateway": {"identity": {"tokens": {"keys": list(keys)}}}})
        assert gateway.reload(changed)["event"] == "applied"

    old_key, new_key = {"file": tmp_path / "token.key"}, write_key(tmp_path / "new.key")
    old = tokens.login("old", "a")
    stream = open_stream(gateway, old)
    use(new_key, old_key)
    new = tokens.login("new", "a")
    assert [status(gateway, old), status(gateway, new)] == [200, 200]
    use(new_key)
    assert_cut(stream)
    assert [status(gateway, old), status(gateway, new)] == [407, 200]


def test_a_token_for_a_policy_that_is_gone_is_refused(gateway, tokens, policy):
    login = tokens.login("job", "b")
    gateway.reload({**merge(policy, {"policies": {"b": None}}), "allow": ["b.test"]})
    assert status(gateway, login, "b.test") == 407


@pytest.mark.parametrize("arguments, words", [
    ([], "mint"), (["mint"], "--id"), (["mint", "--id", "a b"], "no space"),
    (["mint", "--id", "x" * 65], "64"), (["mint", "--id", "x", "--ttl", "91d"], "90d"),
    (["mint", "--id", "x", "--ttl", "0"], "--ttl"), (["mint", "--id", "x", "--as", "c"], '"c"'),
    (["revoke"], "one id"), (["revoke", "a\nb"], "no space"),
])
def test_bad_usage_prints_no_token(yett, site, policy, arguments, words):
    done = yett("token", *arguments, "--policy", site.write_policy(policy))
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_a_key_is_needed_and_must_not_be_guessable(yett, site, policy, tmp_path):
    done = yett("token", "mint", "--id", "x", "--policy", site.write_policy({}))
    assert done.returncode == 2 and "no token key" in done.stderr
    (tmp_path / "token.key").write_text("short")
    path = site.write_policy(policy, gateway={"listen": {"proxy": f"127.0.0.1:{free_port()}"}})
    for command in (["token", "mint", "--id", "x"], ["serve"]):
        done = yett(*command, "--policy", path)
        assert done.returncode == 2 and "shorter than 16" in done.stderr


def test_a_certificates_name_picks_the_policy(serve, policy, ca, yett, tmp_path):
    clients, port = pki.Authority(tmp_path / "clients"), free_port()
    cert, key = ca.issue("127.0.0.1")
    policy = merge(policy, {"gateway": {
        "listen": {"proxy": {"address": f"127.0.0.1:{port}", "cert": cert, "key": key,
                             "client_ca": clients.cert}},
        "identity": {"certificates": [{"name": "spiffe://corp/a/*", "policy": "a"},
                                      {"name": "*.b.corp", "policy": "b"}]}}})
    gateway = serve(policy)

    def reached(pair, login=None):
        context = pki.client_context(ca.cert)
        if pair:
            context.load_cert_chain(*pair)
        statuses = []
        for target in ("a.test:443", "b.test:443"):
            with Wire.connect("127.0.0.1", port).start_tls(context, "127.0.0.1") as wire:
                statuses.append(wire.request("CONNECT", target, target, login, stream=True).status)
        return statuses

    def with_subject(name, *extensions):
        pair = tmp_path / "subject.crt", tmp_path / "subject.key"
        subprocess.run([need("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                        f"/CN={name}", "-CA", clients.cert, "-CAkey", clients.key, "-out", pair[0],
                        "-keyout", pair[1], *extensions], check=True, capture_output=True)
        return pair

    spiffe = clients.issue("spiffe://corp/a/job")
    assert reached(spiffe) == [200, 403]
    assert gateway.audit.wait(verdict="deny")["sandbox"] == "spiffe://corp/a/job"
    assert reached(clients.issue("unlisted.corp", "job.b.corp")) == [403, 200]
    assert reached(with_subject("job.b.corp")) == [403, 200]
    assert reached(with_subject("job.b.corp", "-addext", "subjectAltName=DNS:x.corp")) == [407, 407]
    assert reached(clients.issue("spiffe://corp/a/job/deeper")) == reached(None) == [407, 407]
    assert reached(spiffe, Tokens(yett, gateway.policy_path).login("job", "b")) == [403, 200]

    policy["gateway"]["identity"]["certificates"].pop(0)
    gateway.reload(policy)
    assert gateway.audit.wait(event="end")["sandbox"] == "spiffe://corp/a/job"

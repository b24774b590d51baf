"""A sandbox's own rules, changed over the control connection, and attaching again."""
import contextlib
import os
import pathlib
import signal
import time

import pytest

from harness import Reply, isolation
from harness.control import Attached, Control
from harness.llm import Models
from harness.process import need_root, wait_until

A = {"allow": ["http://a.test"]}


@pytest.fixture
def attach(private_network, serve, cleanup):
    def start(policy, **options):
        gateway = serve(policy, listen=["control"], **options)
        return gateway, cleanup.enter_context(Attached(gateway))
    return start


@pytest.fixture
def web(private_network, origin):
    """a.test and b.test, at different addresses. /stream sends one chunk, and then waits."""
    def answer(request):
        if request.path != "/stream":
            return Reply(200, "ok")
        request.wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n")
        request.wire.read()
    return [origin(name, answer, tls=False) for name in ("a.test", "b.test")]


@pytest.fixture
def echo(private_network, raw_origin):
    def converse(wire):
        while data := wire.read():
            wire.send(data)
    return raw_origin("db.test", converse, port=5432)


def open_stream(sandbox, name):
    wire = sandbox.connect(name)
    wire.send(f"GET /stream HTTP/1.1\r\nHost: {name}\r\n\r\n")
    wire.read_until(b"ok\r\n")
    return wire


def echoes(wire):
    try:
        wire.send(b"\0ping")
        return wire.read() == b"\0ping"
    except ConnectionError:
        return False


def test_an_allow_works_at_once_for_that_sandbox_alone(web, attach):
    gateway, sandbox = attach({**A, "gateway": {"workers": 2}})
    assert not sandbox.look_up("b.test")
    sandbox.allow("GET http://b.test/x/**")
    assert [sandbox.status("b.test", path) for path in ("/x/1", "/y")] == [200, 403]
    assert gateway.get("http://b.test/x/1").status == 403
    assert gateway.audit.wait(type="http", status=200)["rule"] == "GET http://b.test/x/**"
    gateway.audit.wait(event="rules_changed", sandbox="job", op="allow", by="tester", for_ms=0,
                       rule="GET http://b.test/x/**")
    assert gateway.reload({"gateway": {"workers": 2}})["event"] == "applied"
    assert sandbox.status("b.test", "/x/1") == 200


def test_a_deny_closes_what_it_forbids_and_can_be_lifted(web, echo, attach):
    _, sandbox = attach({"allow": ["http://*.test", "tcp://db.test:5432"]})
    with open_stream(sandbox, "a.test") as stream, sandbox.connect("db.test", 5432) as tunnel:
        assert echoes(tunnel)
        sandbox.deny("a.test")
        assert stream.is_closed() and echoes(tunnel)
        sandbox.deny("tcp://db.test:5432")
        assert tunnel.is_closed()
    assert not sandbox.look_up("a.test")
    assert "this sandbox alone" in sandbox.request("a.test").json()["hint"]
    assert "allow exactly 'a.test'" in sandbox.try_allow("http://a.test/x")
    sandbox.allow("a.test")
    assert sandbox.status("a.test") == 200


def test_a_deny_matches_as_loosely_as_the_policys(web, attach):
    _, sandbox = attach(A)
    sandbox.deny("http://a.test/admin/**")
    paths = ("/public", "/admin/x", "/ADMIN/x", "//admin/x", "/public/../admin/x")
    assert [sandbox.status("a.test", path) == 200 for path in paths] == [True] + [False] * 4


def test_a_deny_of_some_requests_has_a_tunnel_read_as_http(web, attach):
    _, sandbox = attach({"allow": ["tcp://a.test:80"]})
    with open_stream(sandbox, "a.test") as tunnel:
        sandbox.deny("DELETE http://a.test/**")
        assert tunnel.is_closed()
    assert [sandbox.status("a.test", method=method) for method in ("GET", "DELETE")] == [200, 403]


def test_a_deny_of_an_address_covers_names_streams_and_pooled_connections(web, attach):
    _, sandbox = attach(A)
    with open_stream(sandbox, "a.test") as stream:
        assert sandbox.status("a.test") == 200
        sandbox.deny(web[0].address)
        assert stream.is_closed()
    assert sandbox.status("a.test") == 403


def test_rules_expire(web, echo, attach):
    gateway, sandbox = attach(A)
    sandbox.deny("http://a.test")
    sandbox.allow("http://a.test")
    sandbox.allow("tcp://db.test:5432")
    with open_stream(sandbox, "a.test") as stream, sandbox.connect("db.test", 5432) as tunnel:
        assert echoes(tunnel)
        # The deny goes first. Behind another rule's expiry, it could expire before it was applied.
        sandbox.deny("http://a.test", for_ms=50)
        assert stream.is_closed() and echoes(tunnel)
        sandbox.allow("tcp://db.test:5432", for_ms=50)
        assert tunnel.is_closed()
    gateway.audit.wait(event="rule_expired", op="allow", rule="tcp://db.test:5432")
    wait_until(lambda: sandbox.status("a.test") == 200)
    sandbox.deny("a.test")
    sandbox.allow("a.test", for_ms=50)
    gateway.audit.wait(event="rule_expired", op="allow", rule="a.test")
    wait_until(lambda: sandbox.status("a.test") == 403, "the lifted deny to return")


def test_an_allow_overrides_neither_a_deny_nor_the_guard(web, attach, origin):
    inner = origin("inner.test", tls=False, address="127.0.2.1")
    gateway, sandbox = attach({"deny": ["a.test", "http://b.test/admin/**"],
                               "gateway": {"upstream": {"hosts": {"inner.test": inner.address}}}})
    assert "deny 'a.test'" in sandbox.try_allow("http://a.test/x")
    assert "would bypass" in sandbox.try_allow("tcp://b.test:80")
    assert "tcp://host.internal:PORT" in sandbox.try_allow("localhost:8000")
    for guarded in ("http://127.0.2.1", "tcp://host.internal:5432"):
        assert "address guard" in sandbox.try_allow(guarded)
    sandbox.allow("http://*.test")
    sandbox.allow("tcp://*.test:80")
    assert sandbox.status("a.test") is None
    assert [sandbox.status("b.test", path) for path in ("/", "/admin/x")] == [200, 403]
    with contextlib.suppress(ConnectionResetError), sandbox.connect("inner.test") as wire:
        assert wire.is_closed()
    gateway.audit.wait(type="tcp", error="address_refused")
    assert not inner.connections
    gateway.audit.wait_for(5, event="rules_refused", by="tester")


def test_a_grant_strips_nothing_from_the_policys_rules(attach, origin):
    api = origin("api.test")
    rule = {"url": "POST https://api.test/v1/**", "block": [{"name": "word", "pattern": "hush"}],
            "inject": {"headers": {"Authorization": "Bearer ${key}"}}}
    _, sandbox = attach({"allow": [rule], "secrets": {"key": {"env": "KEY"}},
                         "budget": {"requests": 4}}, env={"KEY": "the-real-key"})
    sandbox.allow("api.test")
    sandbox.allow("tls://*.test")

    def post(path, body):
        return sandbox.status("api.test", path, "POST", body, tls=True)
    assert [post("/v1/x", "fine"), post("/other", "hush")] == [200, 200]
    assert [request.headers.get("authorization") for request in api.requests] == [
        "Bearer the-real-key", None]
    assert [post("/v1/x", "hush"), post("/V1/x", "hush")] == [403, 403]
    assert [post("/other", "") for _ in range(3)][-1] == 429


def test_a_granted_preset_is_metered(attach, origin):
    origin("api.openai.com", Models())
    gateway, sandbox = attach({})
    sandbox.allow("openai")
    assert sandbox.status("api.openai.com", "/v1/chat/completions", "POST",
                          {"model": "m", "messages": []}, tls=True) == 200
    assert gateway.audit.wait(type="llm", sandbox="job")["output_tokens"] > 0


def test_a_rules_text_is_never_expanded(web, attach):
    _, sandbox = attach({"secrets": {"key": {"env": "KEY"}}}, env={"KEY": "the-value"})
    sandbox.allow("http://a.test/${key}")
    assert sandbox.status("a.test", "/the-value") == 403
    assert sandbox.try_allow("{url: 'http://b.test', addresses: [127.0.0.0/8]}")


def test_narrowing_only_takes_away(web, attach, origin):
    origin("c.example", tls=False)
    _, sandbox = attach({"allow": ["http://*.test"]})
    a, b = (one.address for one in web)
    for narrowing, expected in [
        ({}, [True, True]),
        ({"internet": False}, [False, False]),
        ({"internet": False, "allow": ["a.test", "c.example"]}, [True, False]),
        ({"deny": ["*.test"], "allow": ["b.test"]}, [False, True]),
        ({"deny": [a]}, [False, True]),
        ({"deny": ["127.0.1.0/24"], "allow": ["a.test"]}, [True, False]),
        ({"deny": ["0.0.0.0/0"], "allow": [f"{b}/32"]}, [False, True]),
        ({"deny": ["0.0.0.0/0"], "allow": ["**"]}, [True, True]),
    ]:
        sandbox.narrow(**narrowing)
        assert [sandbox.status(name) == 200 for name in ("a.test", "b.test")] == expected, narrowing
        assert sandbox.status("c.example") is None
    sandbox.allow("http://c.example")
    with open_stream(sandbox, "a.test") as stream:
        sandbox.narrow(internet=False)
        assert stream.is_closed()
    assert sandbox.status("c.example") is None


def test_a_bad_change_is_refused_and_changes_nothing(web, attach):
    _, sandbox = attach(A)
    deny = {"op": "deny", "rule": "a.test", "for_ms": 0, "by": "x" * 256}
    narrow = {"op": "narrow", "allow": [], "deny": [], "internet": False}
    for change, named in [
        ({}, "`op`"), ({**deny, "for_ms": -1}, "`for_ms`"), ({**deny, "by": "x" * 257}, "`by`"),
        ({"op": "deny", "rule": "a.test", "by": ""}, "`for_ms`"),
        ({**deny, "rule": "nopreset"}, "nopreset"), ({**deny, "rule": ""}, "--deny"),
        ({**narrow, "internet": 0}, "`internet`"), ({**narrow, "allow": ["npm"]}, "entry 1"),
        ({**narrow, "deny": ["a.test", "a.test:80"]}, "entry 2"),
    ]:
        assert named in sandbox.try_change(**change)
    assert sandbox.status("a.test") == 200
    assert sandbox.try_change(**deny) is None


def test_live_rules_are_bounded(attach):
    _, sandbox = attach({})
    names = [f"h{number}.test" for number in range(257)]
    for op, suffix in (("allow", ""), ("deny", ".example")):
        for name in names:
            sandbox.control.send("rules", op=op, rule=name + suffix, for_ms=0, by="")
        assert [sandbox.control.receive()["type"] for _ in names] == [
            "rules_changed"] * 256 + ["rules_refused"]
    sandbox.allow(names[0])
    sandbox.deny(names[0] + ".example")
    sandbox.narrow(allow=names[:256])
    assert "256" in sandbox.try_change(op="narrow", allow=names, deny=[], internet=True)


def test_a_deny_that_is_lifted_for_a_time_keeps_its_place(attach):
    _, sandbox = attach({})
    for number in range(256):
        sandbox.deny(f"h{number}.test")
    sandbox.allow("h0.test", for_ms=60_000)
    assert "256" in sandbox.try_change(op="deny", rule="more.test", for_ms=0, by="")


def test_the_size_of_live_rules_is_bounded(attach):
    _, sandbox = attach({})
    refusals = [sandbox.try_allow(f"a.test/{number}/" + "x" * 4000) for number in range(66)]
    assert refusals[:60] == [None] * 60 and "256 KiB" in refusals[-1]


def test_unanswered_changes_are_bounded(attach):
    gateway, sandbox = attach({})
    os.kill(gateway.worker_pid, signal.SIGSTOP)
    try:
        for _ in range(1025):
            sandbox.control.send("rules", op="deny", rule="a.test", for_ms=0, by="")
        assert "too many changes" in sandbox.control.receive()["why"]
    finally:
        os.kill(gateway.worker_pid, signal.SIGCONT)


def test_another_user_may_deny_but_not_allow(attach, tmp_path, serve):
    need_root()
    _, own = attach({})
    own.allow("a.test")
    path = tmp_path / "control.sock"
    serve({"gateway": {"listen": {"control": {"path": path, "users": [isolation.UID]}}}})
    os.seteuid(isolation.UID)
    try:
        fresh, resuming = Control(path), Control(path)
    finally:
        os.seteuid(0)
    with fresh, resuming:
        fresh.attach("job")
        change = {"rule": "a.test", "for_ms": 0, "by": ""}
        assert "own user" in fresh.ask("rules", op="allow", **change)["why"]
        assert fresh.ask("rules", op="deny", **change)["type"] == "rules_changed"
        assert "may not add" in resuming.ask("attach", sockets=own.state, data=own.saved_rules,
                                             resuming=True, **own.terms)["why"]


def kill(gateway):
    worker = gateway.worker_pid
    gateway.send_signal(signal.SIGSTOP)
    os.kill(worker, signal.SIGKILL)
    gateway.send_signal(signal.SIGKILL)
    gateway.wait()


def test_a_sandbox_attaches_again_with_its_names_rules_and_spent_budget(web, attach, serve):
    policy = {**A, "budget": {"requests": 5}}
    gateway, sandbox = attach(policy)
    sandbox.allow("http://b.test")
    sandbox.deny("http://a.test/no")
    sandbox.allow("http://brief.test", for_ms=1)
    assert [sandbox.status("a.test"), sandbox.status("b.test")] == [200, 200]
    for expected in (200, 200, 200, 429):
        kill(gateway)
        with sandbox.connect("b.test") as waiting:
            # With no name in it, only the synthetic address says where this goes.
            waiting.send("GET / HTTP/1.0\r\n\r\n")
            gateway = serve(policy, listen=["control"])
            sandbox.attach(gateway)
            assert waiting.read_response().status == expected
        assert sandbox.status("a.test", "/no") == 403 and not sandbox.look_up("brief.test")
    gateway.audit.wait(event="reattached", sandbox="job")


def test_state_that_is_not_the_gateways_own_is_refused(attach, tmp_path):
    gateway, sandbox = attach({})
    saved = pathlib.Path(f"/proc/self/fd/{sandbox.state[0].fileno()}").read_bytes()
    nested = b"[" * 2047 + b"]" * 2047
    with open(os.memfd_create("unsealed"), "wb", buffering=0) as unsealed:
        unsealed.write(saved)
        for state, rules in [([], b""), ([unsealed], b""), ([sandbox.dns], b""),
                             (sandbox.state * 2, b""), (sandbox.state, b'{"v": 2}'),
                             (sandbox.state, b'{"v": 1, "rules": [7], "registries": []}'),
                             (sandbox.state, b'{"v": 1, "rules": [], "registries": %s}' % nested)]:
            with Control(gateway.control) as control:
                assert control.ask("attach", sockets=state, data=rules, resuming=True,
                                   **sandbox.terms)["type"] == "refused"
    os.pwrite(sandbox.state[0].fileno(), b"\xfd" * (len(saved) - 4), 4)
    sandbox.attach(gateway)
    sandbox.allow("a.test")
    assert sandbox.look_up("a.test")


@pytest.mark.slow
def test_a_budgets_period_goes_on_while_the_gateway_is_gone(web, attach, serve):
    policy = {**A, "budget": {"requests": 1, "per": "1s"}}
    gateway, sandbox = attach(policy)
    assert sandbox.status("a.test") == 200
    kill(gateway)
    time.sleep(1.1)
    sandbox.attach(serve(policy, listen=["control"]))
    assert sandbox.status("a.test") == 200

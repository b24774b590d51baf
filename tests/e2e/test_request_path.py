"""What a client learns when yett cannot carry what it sends, and the id of a request."""
import re
import socket
import struct
import time

import pytest

from harness import Reply, need, pki
from harness.process import wait_until

BLOCKING = {"allow": [{"url": "api.test", "block": ["secrets"]}]}
HELD_BYTES = 64 << 20


def test_events_of_one_request_share_an_id_that_no_other_has(origin, serve):
    def answer(request):
        if request.target == "/slow":
            wait_until(lambda: gateway.audit.events(type="http_open"), "an http_open event")
        return Reply(200, "ok")

    origin("api.test", answer)
    gateway = serve({"allow": ["api.test", {"url": "api.test/mcp", "mcp": {"tools": ["look"]}}]})
    assert gateway.get("https://api.test/slow").status == 200
    call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "look"}}'
    headers = {"Content-Type": "application/json"}
    assert gateway.request("POST", "https://api.test/mcp", headers, call).status == 200
    wire = gateway.tls("api.test")
    for _ in range(40):
        wire.request("GET", "/", "api.test")
    gateway.try_connect("other.test:443")
    gateway.tunnel("api.test:443").send(b"\0\0\0\0")

    ended = gateway.audit.wait_for(44, type=lambda name: name in ("http", "tcp"))
    ids = [event["request_id"] for event in ended]
    assert len(set(ids)) == 44 and all(re.fullmatch("[0-9a-f]{16}", text) for text in ids)
    assert gateway.audit.wait(type="http_open")["request_id"] == ids[0]
    assert gateway.audit.wait(type="mcp")["request_id"] == ids[1]


@pytest.mark.parametrize("expect", [{"Expect": "100-continue"}, {}])
@pytest.mark.parametrize("restriction", [{"block": ["secrets"]}, {"mcp": {"tools": ["look"]}}])
def test_body_declared_too_large_to_read_is_refused_before_it_is_sent(origin, serve, restriction,
                                                                      expect):
    api = origin("api.test")
    wire = serve({"allow": [{"url": "api.test", **restriction}]}).tls("api.test")
    wire.send_message("POST / HTTP/1.1", {"Host": "api.test", "Content-Length": HELD_BYTES + 1,
                                          "Content-Type": "application/json", **expect})
    response = wire.read_response()
    assert (response.status, response.json()["error"]) == (413, "body_too_large")
    assert not api.requests


def test_largest_body_that_can_be_read_is_invited(origin, serve):
    origin("api.test")
    wire = serve(BLOCKING).tls("api.test")
    wire.send_message("POST / HTTP/1.1", {"Host": "api.test", "Content-Length": HELD_BYTES,
                                          "Expect": "100-continue"})
    assert wire.read_response().status == 100


def test_large_push_is_invited_since_only_its_start_is_read(origin, serve):
    origin("api.test")
    rule = {"url": "https://api.test/repo", "git": {"push": ["refs/heads/main"]}}
    wire = serve({"allow": [rule]}).tls("api.test")
    wire.send_message("POST /repo/git-receive-pack HTTP/1.1", {
        "Host": "api.test", "Content-Length": HELD_BYTES + 1, "Expect": "100-continue"})
    assert wire.read_response().status == 100


def logins(scheme):
    """An origin that, like IIS, remembers who has logged in on each connection."""
    def converse(wire):
        challenged = user = None
        while True:
            words = wire.read_request().headers.get("authorization", "").split()
            if words[:2] == [scheme, "hello"]:
                challenged, user = words[2], None
            elif words == [scheme, "proof", challenged]:
                user = challenged
            wire.send_message("HTTP/1.1 200 OK" if user else "HTTP/1.1 401 No", {}, user or "-")
    return converse


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
def test_login_keeps_its_origin_connection_and_nobody_else_gets_it(raw_origin, serve, scheme):
    raw_origin("api.test", logins(scheme), tls=True, port=443)
    gateway = serve({"allow": ["api.test"]})

    def ask(wire, words=None):
        headers = {"Authorization": f"{scheme} {words}"} if words else {}
        response = wire.request("GET", "/", "api.test", headers)
        return response.status, response.text

    idle = gateway.idle_descriptors()
    clients = {name: gateway.tls("api.test") for name in ("a", "b")}
    for name, wire in clients.items():
        assert ask(wire, f"hello {name}") == (401, "-")
    for name, wire in clients.items():
        assert ask(wire, f"proof {name}") == (200, name)
    other = gateway.tls("api.test")
    assert ask(other) == (401, "-")
    for name, wire in clients.items():
        assert ask(wire) == (200, name)
        wire.close()
    wait_until(lambda: gateway.worker_descriptors() <= idle + 2, "the logins' connections to close")
    assert ask(other) == (401, "-")


@pytest.mark.parametrize("url, protocol, rule", [
    ("https://api.test/exec", "SPDY/3.1", "tls://api.test:443"),
    ("https://api.test/exec", "TLS/1.2, DERP", "tls://api.test:443"),
    ("http://api.test/attach", "tcp", "tcp://api.test:80")])
def test_upgrade_that_cannot_be_relayed_names_the_tunnel(origin, serve, url, protocol, rule):
    api = origin("api.test", tls=url.startswith("https"))
    gateway = serve({"allow": ["api.test", "http://api.test"]})
    response = gateway.request("POST", url, {"Connection": "Upgrade", "Upgrade": protocol})
    assert (response.status, response.json()["error"]) == (403, "upgrade_refused")
    assert protocol.split()[-1] in response.json()["reason"]
    assert response.json()["hint"].endswith("--allow " + rule)
    assert not api.requests


@pytest.mark.parametrize("offer", ["TLS/1.2", "h2c, HTTP/2.0"])
def test_upgrade_that_clients_offer_unasked_is_ignored(origin, serve, offer):
    api = origin("api.test", tls=False)
    gateway = serve({"allow": ["http://api.test"]})
    assert gateway.get("http://api.test/", {"Connection": "Upgrade", "Upgrade": offer}).text == "ok"
    assert "upgrade" not in api.requests[0].headers


@pytest.mark.parametrize("first_bytes", [struct.pack("!II", 8, 80877103), b"*1\r\n$4\r\nPING\r\n",
                                         b"SSH-2.0-OpenSSH_9.2\r\n"], ids=["psql", "redis", "ssh"])
def test_other_protocol_under_a_web_rule_is_told_the_tcp_rule(run, first_bytes):
    client = ("import socket; s = socket.create_connection(('api.test', 5432)); "
              f"s.send({first_bytes!r}); s.recv(1)")
    done = run(["/usr/bin/python3", "-c", client], policy={"allow": ["api.test:5432"]})
    assert "connection to api.test:5432" in done.stderr
    assert "--allow tcp://api.test:5432" in done.stderr


def test_other_protocol_inside_tls_is_told_the_tls_rule(serve):
    gateway = serve({"allow": ["api.test:6380"]})
    wire = gateway.tunnel("api.test:6380")
    wire.start_tls(pki.client_context(gateway.ca_file), "api.test").send("*1\r\n$4\r\nPING\r\n")
    assert "--allow tls://api.test:6380" in gateway.audit.wait(verdict="deny")["hint"]


def test_client_that_waits_for_a_greeting_is_told_the_tcp_rule(serve):
    gateway = serve({"allow": ["api.test:3306", "api.test"]})
    waiting, spare = gateway.tunnel("api.test:3306"), gateway.tunnel("api.test:443")
    time.sleep(1.2)
    spare.close()
    waiting.shutdown(socket.SHUT_RDWR)
    assert "--allow tcp://api.test:3306" in gateway.audit.wait(type="tcp")["hint"]
    assert len(gateway.audit.events(type="tcp")) == 1


def test_closing_summary_names_an_origin_that_cannot_be_verified(origin, run):
    origin("api.test")
    policy = {"allow": ["api.test"], "gateway": {"upstream": {"ca_files": []}}}
    done = run([need("curl"), "-sf", "https://api.test/x"], policy=policy)
    assert done.returncode == 22
    assert "1 allowed attempt failed:\n  GET https://api.test/x\n" in done.stderr
    assert "ca_files" in done.stderr and "refused" not in done.stderr


def test_closed_tcp_port_resets_a_captured_client_and_the_summary_says_so(site, run):
    site.address("db.test")
    client = "import socket; socket.create_connection(('db.test', 80)).recv(1)"
    done = run(["/usr/bin/python3", "-c", client], policy={"allow": ["tcp://db.test:80"]})
    assert "ConnectionResetError" in done.stderr
    assert "1 allowed attempt failed:\n  connection to db.test:80\n" in done.stderr
    assert "use a check that reads from it" in done.stderr


def test_closed_tcp_port_fails_for_a_proxy_client(site, serve):
    site.address("db.test")
    response = serve({"allow": ["tcp://db.test:5432"]}).try_connect("db.test:5432")
    assert (response.status, response.json()["error"]) == (502, "connect_failed")

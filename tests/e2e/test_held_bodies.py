"""Requests that have not reached their origin whole: what a reload does to them, and how much of
them the gateway will hold."""
import json
import pathlib
import resource
import threading

import pytest

from harness import Reply
from harness.process import wait_until

MIB = 1024 * 1024
URL = "http://a.test/"
CALL = json.dumps({"method": "tools/call", "params": {"name": "shell"}}).encode()


def rule(**restrictions):
    return {"allow": [{"url": URL + "**", **restrictions}]}


def begin_upload(gateway, length, start):
    """Returns once the gateway has judged the request."""
    wire = gateway.connect()
    wire.send(f"POST {URL} HTTP/1.1\r\nHost: a.test\r\nContent-Length: {length}\r\n"
              "Expect: 100-continue\r\n\r\n")
    assert wire.read_response().status == 100
    wire.send(start)
    return wire


def begin_chunked_upload(gateway, start):
    """Its length is not declared, so the gateway cannot refuse it in advance."""
    wire = gateway.connect()
    wire.send(f"POST {URL} HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n")
    wire.send(b"%x\r\n" % (len(start) + 1) + start)
    return wire


@pytest.fixture
def api(origin):
    return origin("a.test", lambda request: Reply(200, str(len(request.body))), tls=False)


@pytest.mark.parametrize("after, status", [
    (rule(mcp={"tools": ["read"]}), 403), (rule(mcp={"tools": ["shell", "read"]}), 200),
    (rule(), 200), ({}, 403)], ids=["narrowed", "widened", "unrestricted", "removed"])
def test_a_held_request_is_inspected_under_the_new_policy(api, serve, after, status):
    gateway = serve(rule(mcp={"tools": ["shell"]}))
    wire = begin_upload(gateway, len(CALL), CALL[:9])
    gateway.reload(after)
    gateway.reload(after)
    wire.send(CALL[9:])
    assert wire.read_response().status == status
    assert [request.body for request in api.requests] == [CALL] * (status == 200)
    assert gateway.audit.wait(type="http")["verdict"] == ("allow" if status == 200 else "deny")


def test_a_held_request_loses_a_withdrawn_secret_and_is_counted_once(api, serve):
    limits = {"mcp": {"tools": ["shell"]}, "rate": "1/h"}
    gateway = serve({**rule(inject={"headers": {"X-Key": "${key}"}}, plaintext=True, **limits),
                     "secrets": {"key": {"env": "KEY"}}}, env={"KEY": "sk-held-0123456789"})
    wire = begin_upload(gateway, len(CALL), CALL[:9])
    gateway.reload(rule(**limits))
    wire.send(CALL[9:])
    assert wire.read_response().status == 200
    assert "x-key" not in api.requests[0].headers


def test_an_upload_is_cut_when_a_new_rule_must_read_it(api, serve):
    gateway = serve(rule())
    wire = begin_upload(gateway, len(CALL), CALL[:9])
    gateway.reload(rule(mcp={"tools": ["read"]}))
    assert "again" in wire.read_response().json()["hint"]
    assert api.requests[0].body is None


@pytest.mark.parametrize("stage", ["connecting", "relaying"])
def test_a_reload_withdraws_addresses(raw_origin, serve, ca, stage):
    go, seen = threading.Event(), []

    def converse(wire):
        if stage == "connecting":
            go.wait(20)
        seen.append(wire.start_tls(context).read_request())
        wire.read_all()

    context = ca.server_context("inner.test")
    inner = raw_origin("inner.test", converse, port=443, address="127.0.0.1")
    hosts = {"upstream": {"hosts": {"inner.test": "127.0.0.1"}}}
    gateway = serve({"allow": [{"url": "inner.test", "addresses": ["127.0.0.1"]}],
                     "gateway": hosts})
    wire = gateway.tls("inner.test")
    wire.send("GET / HTTP/1.1\r\nHost: inner.test\r\n\r\n")
    wait_until(lambda: inner.connections if stage == "connecting" else seen, "the origin")
    gateway.reload({"allow": ["inner.test"], "gateway": hosts})
    go.set()
    refusal = wire.read_response().json()
    assert refusal["error"] == "address_refused" and "addresses:" in refusal["hint"]
    assert len(seen) == (stage == "relaying")


def test_limit_on_one_held_body(api, serve):
    gateway = serve(rule(block=["secrets"]))
    assert gateway.request("POST", URL, body=bytes(64 * MIB)).text == str(64 * MIB)
    refusal = begin_chunked_upload(gateway, bytes(64 * MIB + 1)).read_response()
    assert (refusal.status, refusal.json()["error"]) == (413, "body_too_large")
    assert len(api.requests) == 1


def test_limit_on_the_held_bodies_of_a_sandbox(api, serve):
    gateway = serve(rule(block=["secrets"]))
    held = [begin_chunked_upload(gateway, bytes(64 * MIB)) for _ in range(4)]
    # The gateway has taken all those bytes once no socket holds any. Bytes can move while the list
    # is read, so only the first pass settles the senders, and the second the receivers.
    for _ in range(2):
        wait_until(lambda: all(line.split()[4] == "00000000:00000000" for line in pathlib.Path(
            "/proc/thread-self/net/tcp").read_text().splitlines()[1:]), "empty sockets")
    refusal = gateway.request("POST", URL, body="x")
    assert refusal.status == 429 and "256 MiB" in refusal.json()["reason"]
    held[0].reset()
    wait_until(lambda: gateway.request("POST", URL, body="x").status == 200, "room for a body")


def test_running_out_of_memory_refuses_one_request_and_spares_the_rest(api, serve):
    gateway = serve(rule(block=["secrets"]))
    if "san.so" in pathlib.Path(f"/proc/{gateway.worker_pid}/maps").read_text():
        pytest.skip("a sanitizer reserves its heap in advance")
    bystander = begin_upload(gateway, 2, b"a")
    most = gateway.worker_memory("VmData") + 16 * MIB
    resource.prlimit(gateway.worker_pid, resource.RLIMIT_DATA, (most, most))
    wire = begin_upload(gateway, 60 * MIB, bytes(24 * MIB))
    refusal = wire.read_response()
    assert (refusal.status, refusal.json()["error"]) == (503, "out_of_resources")
    bystander.send(b"b")
    assert bystander.read_response().text == "2"
    assert gateway.audit.wait(error="out_of_resources")["status"] == 503

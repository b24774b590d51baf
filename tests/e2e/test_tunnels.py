"""tcp:// and tls:// rules: connections that are relayed without being opened."""
import hashlib
import random
import ssl
import threading
import time

import pytest

from harness import pki
from harness.process import wait_until


def digest_after_end(wire):
    wire.send("banner\n")
    wire.send(hashlib.sha256(wire.read_all()).hexdigest())


def echo(wire):
    for data in iter(wire.read, b""):
        wire.send(data)


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    tls = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name)
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    return outgoing.read()


def test_server_speaks_first_and_half_close_is_relayed(raw_origin, serve):
    raw_origin("git.test", digest_after_end, port=22)
    gateway = serve({"allow": ["tcp://git.test:22"]})
    upload = random.Random(1).randbytes(8 << 20)
    wire = gateway.tunnel("git.test:22")
    assert wire.read_until(b"\n") == b"banner\n"
    wire.send(upload)
    wire.shutdown()
    assert wire.read_all().decode() == hashlib.sha256(upload).hexdigest()
    event = gateway.audit.wait(type="tcp")
    assert (event["verdict"], event["destination"], event["complete"]) == (
        "allow", "git.test:22", True)
    assert (event["bytes_up"], event["bytes_down"]) == (len(upload), 7 + 64)
    refusal = gateway.try_connect("git.test:23")
    assert refusal.status == 403 and "tcp://" in refusal.json()["hint"]


def test_both_directions_at_once_leave_no_descriptor(raw_origin, serve):
    raw_origin("db.test", echo, port=5432)
    gateway = serve({"allow": ["tcp://db.test:5432"]})
    data = random.Random(2).randbytes(6 << 20)
    before = gateway.idle_descriptors()
    for _ in range(3):
        with gateway.tunnel("db.test:5432") as wire:
            sender = threading.Thread(target=wire.send, args=(data,))
            sender.start()
            assert wire.read_exactly(len(data)) == data
            sender.join()
    spare_pipe = 2
    wait_until(lambda: gateway.worker_descriptors() <= before + spare_pipe, "descriptors to close")


def test_a_reset_is_passed_on(raw_origin, serve):
    def reset(wire):
        wire.send(wire.read_exactly(4))
        wire.read_exactly(1)
        wire.reset()

    raw_origin("db.test", reset, port=5432)
    gateway = serve({"allow": ["tcp://db.test:5432"]})
    wire = gateway.tunnel("db.test:5432")
    wire.send("ping")
    assert wire.read_exactly(4) == b"ping"
    wire.send("!")
    with pytest.raises(ConnectionResetError):
        wire.read()
    assert gateway.audit.wait(type="tcp")["complete"] is False


def test_connect_reports_a_closed_port_and_the_guard(site, serve):
    site.address("down.test")
    gateway = serve({"allow": ["tcp://down.test:9", "tcp://own.test:9"],
                     "gateway": {"upstream": {"hosts": {"own.test": "127.0.0.1"}}}})
    assert gateway.try_connect("down.test:9").status == 502
    refusal = gateway.try_connect("own.test:9")
    assert refusal.status == 403 and "addresses" in refusal.json()["hint"]


def test_tls_rule_is_not_opened(ca, origin, serve):
    origin("pinned.test")
    gateway = serve({"allow": ["tls://pinned.test"]}, listen=["transparent"])
    captured = gateway.connect("transparent").start_tls(pki.client_context(ca.cert), "pinned.test")
    for wire in gateway.tls("pinned.test", ca_file=ca.cert), captured:
        with wire:
            assert wire.request("GET", "/", "pinned.test").text == "ok"
    events = gateway.audit.wait_for(2, type="tcp", protocol="tls", verdict="allow")
    assert all(event["bytes_up"] > 200 and event["bytes_down"] > 200 for event in events)


def test_a_hello_in_many_packets_arrives_whole(raw_origin, serve):
    raw_origin("pinned.test", echo, port=443)
    gateway = serve({"allow": ["tls://pinned.test"]})
    hello = client_hello("pinned.test")
    wire = gateway.tunnel("pinned.test:443")
    for start in range(0, len(hello), 60):
        wire.send(hello[start:start + 60])
        time.sleep(0.005)
    assert wire.read_exactly(len(hello)) == hello


@pytest.mark.parametrize("first", [client_hello("other.test"), client_hello(None),
                                   b"\x16\3\1\0\4\2\0\0\0", b"SSH-2.0-client\r\n\r\n"],
                         ids=["other name", "no name", "malformed", "not TLS"])
def test_tls_rule_passes_nothing_else(raw_origin, serve, first):
    pinned = raw_origin("pinned.test", echo, port=443)
    gateway = serve({"allow": ["tls://pinned.test"]})
    gateway.tunnel("pinned.test:443").send(first)
    gateway.audit.wait(verdict="deny")
    assert not pinned.connections


def test_reload_closes_only_what_it_forbids(raw_origin, serve):
    raw_origin(["a.test", "b.test"], echo, port=7)
    gateway = serve({"allow": ["tcp://a.test:7", "tcp://b.test:7"]})
    kept, dropped = gateway.tunnel("a.test:7"), gateway.tunnel("b.test:7")
    gateway.reload({"allow": ["tcp://a.test:7"]})
    assert dropped.is_closed()
    kept.send("still")
    assert kept.read_exactly(5) == b"still"
    assert gateway.audit.wait(type="tcp")["destination"] == "b.test:7"


def test_a_silent_tunnel_is_announced_and_then_timed_out(raw_origin, serve):
    raw_origin("a.test", echo, port=7)
    gateway = serve({"allow": ["tcp://a.test:7"], "gateway": {"timeouts": {"idle": "1500ms"}}})
    assert gateway.tunnel("a.test:7").is_closed()
    assert gateway.audit.wait(type="tcp")["duration_ms"] >= 1500
    assert gateway.audit.events(type="tcp_open", destination="a.test:7")


def test_a_handshake_that_stalls_is_on_record(serve):
    gateway = serve({"allow": ["api.test"], "gateway": {"timeouts": {"head": "3s"}}})
    gateway.tunnel("api.test:443").send(client_hello("api.test"))
    assert gateway.audit.wait(error="client_timeout")["destination"] == "api.test:443"

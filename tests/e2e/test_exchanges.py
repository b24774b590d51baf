"""What holds for a request from its verdict to its event: rules, reloads, limits and the record."""
import gzip
import socket
import threading
import zlib

import pytest

from harness import Reply
from harness.process import wait_until

KEYED = {"secrets": {"key": {"env": "KEY"}},
         "allow": [{"url": "https://a.test/api/**", "inject": {"headers": {"X-Key": "${key}"}}}]}
ENV = {"KEY": "sk-exchanges-0123456789"}


@pytest.fixture
def streaming(origin):
    """Sends "one", and "two" once the test says go."""
    go = threading.Event()

    def events():
        yield "one"
        go.wait(20)
        yield "two"

    origin(["a.test", "b.test"], lambda _: Reply(200, events()))
    yield go
    go.set()


def test_path_and_query_arrive_byte_for_byte(origin, serve):
    registry = origin("a.test")
    gateway = serve({"allow": ["https://a.test/*"]})
    target = "/@scope%2fpkg?x=%7e&y=a+b&&"
    assert gateway.get("https://a.test" + target).status == 200
    assert registry.requests[0].target == target


def test_a_redirect_is_judged_anew_and_carries_no_secret(origin, serve):
    origin("a.test", lambda _: Reply(302, headers={"Location": "https://cdn.test/blob"}))
    cdn = origin("cdn.test")
    gateway = serve(KEYED, env=ENV)
    assert gateway.curl("-fL", "https://a.test/api/x").returncode != 0
    assert "cdn.test" in gateway.audit.wait(verdict="deny")["hint"]
    gateway.reload({**KEYED, "allow": [*KEYED["allow"], "cdn.test"]})
    assert gateway.curl("-fL", "https://a.test/api/x").stdout == "ok"
    assert "x-key" not in cdn.requests[0].headers


def test_a_guarded_address_is_refused_with_the_fix(origin, serve):
    inner = origin("inner.test", address="127.0.0.1")
    hosts = {"upstream": {"hosts": {"inner.test": "127.0.0.1"}}}
    gateway = serve({"allow": ["inner.test"], "gateway": hosts})
    refusal = gateway.get("https://inner.test/")
    assert refusal.status == 403 and "addresses:" in refusal.json()["hint"]
    assert not inner.connections
    gateway.reload({"allow": [{"url": "inner.test", "addresses": ["127.0.0.1"]}], "gateway": hosts})
    assert gateway.get("https://inner.test/").status == 200


def test_an_origins_403_is_its_own(origin, serve):
    origin("a.test", lambda _: Reply(403, "no", {"Alt-Svc": 'h3=":443"'}))
    gateway = serve({"allow": ["a.test"]})
    response = gateway.get("https://a.test/")
    assert (response.status, response.refused, "alt-svc" in response.headers) == (403, False, False)
    assert gateway.audit.wait(type="http")["verdict"] == "allow"


def test_the_event_has_the_promised_fields(origin, serve):
    origin("a.test", lambda _: Reply(201, "12345"))
    gateway = serve(KEYED, env=ENV)
    target = b"/api/\xff\xc3\xa9".decode("latin-1")
    gateway.tls("a.test").request("PUT", target, "a.test", body="abc")
    event = gateway.audit.wait(type="http")
    wanted = {"v": 1, "verdict": "allow", "reason": None, "method": "PUT", "status": 201,
              "bytes_up": 3, "bytes_down": 5, "secrets": ["key"], "complete": True}
    assert {key: event[key] for key in wanted} == wanted
    assert "a.test/api/**" in event["rule"] and event["duration_ms"] > 0 and event["sandbox"]


def test_a_long_request_is_on_record_before_it_ends(streaming, serve):
    gateway = serve({"allow": ["a.test"]})
    response = gateway.get("https://a.test/slow", stream=True)
    assert gateway.audit.wait(type="http_open")["url"] == "https://a.test/slow"
    assert not gateway.audit.events(type="http")
    streaming.set()
    assert response.read_body() == b"onetwo"


def test_reload_cuts_forbidden_streams_and_spares_the_rest(streaming, serve):
    gateway = serve({"allow": ["a.test", "b.test"]})
    idle = gateway.tls("b.test")
    kept, cut = (gateway.get(f"https://{host}/", stream=True) for host in ("a.test", "b.test"))
    gateway.reload({"allow": ["a.test"]})
    with pytest.raises((EOFError, OSError)):
        cut.read_body()
    assert idle.request("GET", "/", "b.test").status == 403
    streaming.set()
    assert kept.read_body() == b"onetwo"
    assert gateway.audit.wait(url="https://b.test/", status=200)["complete"] is False


def test_an_abandoned_request_ends_and_a_half_closed_one_does_not(streaming, serve):
    gateway = serve({"allow": ["a.test", "b.test"]})
    patient, gone = (gateway.get(f"https://{host}/", stream=True) for host in ("a.test", "b.test"))
    patient.wire.shutdown()
    assert next(gone.chunks()) == b"one" and gone.wire.read_exactly(2) == b"\r\n"
    # The kernel would otherwise answer for the closed socket for a minute.
    gone.wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
    gone.wire.close()
    assert gateway.audit.wait(type="http", error="client_gone")["url"] == "https://b.test/"
    streaming.set()
    assert patient.read_body() == b"onetwo"


def test_a_silent_origin_gets_504(raw_origin, serve):
    raw_origin("a.test", lambda wire: wire.read_all())
    gateway = serve({"allow": ["http://a.test"], "gateway": {"timeouts": {"idle": "300ms"}}})
    response = gateway.get("http://a.test/")
    assert (response.status, response.json()["error"]) == (504, "origin_timeout")


def test_limit_on_open_requests(streaming, serve):
    gateway = serve({"allow": ["a.test"], "gateway": {"limits": {"streams": 2}}})
    held = [gateway.get("https://a.test/", stream=True) for _ in range(2)]
    assert [response.status for response in held] == [200, 200]
    refusal = gateway.get("https://a.test/")
    assert refusal.status == 429 and "limits.streams" in refusal.json()["hint"]
    streaming.set()
    assert held[0].read_body() == b"onetwo"
    assert gateway.get("https://a.test/").status == 200


def test_limit_on_connections(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"], "gateway": {"limits": {"connections": 3}}})
    wires = [gateway.connect() for _ in range(4)]
    statuses = [wire.request("GET", "http://a.test/", "a.test").status for wire in wires]
    assert statuses == [200, 200, 200, 429]
    assert wires[3].is_closed()
    wires[0].close()
    wait_until(lambda: gateway.get("http://a.test/").status == 200, "room for a connection")


def test_an_offer_of_another_protocol_is_ignored(origin, serve):
    plain = origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"]})
    wire = gateway.connect()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMA"}
    for body in None, b"", iter(["a", "b"]):
        assert wire.request("POST", "http://a.test/", "a.test", offer, body).status == 200
    assert [request.body for request in plain.requests] == [b"", b"", b"ab"]
    assert not any("upgrade" in request.headers for request in plain.requests)


@pytest.mark.parametrize("coding, compress", [
    ("gzip", gzip.compress), ("deflate", zlib.compress),
    ("gzip", lambda text: gzip.compress(text[:9]) + gzip.compress(text[9:]))])
def test_a_response_that_must_be_read_is_decoded(origin, serve, coding, compress):
    text = b"much the same " * 1_000_000
    api = origin("a.test", lambda _: Reply(200, compress(text), {"Content-Encoding": coding}))
    response = serve(KEYED, env=ENV).get("https://a.test/api/x", {"Accept-Encoding": "gzip, br"})
    assert response.body == text and "content-encoding" not in response.headers
    assert api.requests[0].headers["accept-encoding"] == "identity"


def test_what_cannot_be_decoded_is_not_passed_as_whole(origin, serve):
    replies = {"/api/br": Reply(200, "x", {"Content-Encoding": "br"}),
               "/api/cut": Reply(200, gzip.compress(b"text")[:-3], {"Content-Encoding": "gzip"})}
    origin("a.test", lambda request: replies[request.path])
    gateway = serve(KEYED, env=ENV)
    assert gateway.get("https://a.test/api/br").json()["error"] == "origin_encoding"
    with pytest.raises((EOFError, OSError)):
        gateway.get("https://a.test/api/cut")


@pytest.mark.parametrize("size, status", [(64 << 10, 204), ((64 << 10) + 1, 502)])
def test_limit_on_a_body_that_is_sent_again(raw_origin, serve, size, status):
    bodies = []

    def answer_once(wire):
        bodies.append(wire.read_request().body)
        wire.send("HTTP/1.1 204 No Content\r\n\r\n")
        wire.read_request()

    raw_origin("a.test", answer_once)
    gateway = serve({"allow": ["http://a.test"]})
    assert gateway.get("http://a.test/").status == 204
    response = gateway.request("PUT", "http://a.test/", body=b"x" * size)
    assert (response.status, bodies[1:]) == (status, [b"x" * size] if status == 204 else [])

"""HTTP/2 on either leg, and its pairings with HTTP/1.1."""
import random
import time

import pytest

from harness import Reply, need, wait_until
from harness.http2 import Http2

KIB, MIB = 1024, 1024 * 1024
POLICY = {"allow": ["api.test", "http://api.test"], "deny": ["api.test/denied"]}
REFUSED_STREAM, CANCEL, HTTP_1_1_REQUIRED = 7, 8, 13
INITIAL_WINDOW_SIZE = 4


@pytest.fixture
def http2_origin(raw_origin, ca):
    """Calls handler(peer, number) for each request, in turn."""
    def start(handler, tls=True):
        def converse(wire):
            peer = Http2(wire, client=False)
            while True:
                handler(peer, peer.accept())

        return raw_origin("api.test", converse, tls and ca.server_context("api.test", alpn=["h2"]))
    return start


def client(gateway):
    return Http2(gateway.tls("api.test", alpn=["h2"]), client=True)


def echo(peer, number):
    peer.answer(number, bytes(peer.wait(number).body) or b"ok")


@pytest.mark.parametrize("near", ["1.1", "2"])
@pytest.mark.parametrize("far", ["1.1", "2.0"])
def test_every_pairing_carries_bodies_both_ways(nginx, serve, tmp_path, near, far):
    web = nginx("api.test", "dav_methods PUT;", http2=far == "2.0")
    gateway = serve(POLICY)
    content = random.Random(2).randbytes(3 * MIB)
    (tmp_path / "sent").write_bytes(content)
    for name, upload in (("sized", "sent"), ("streamed", "-")):
        url = f"https://api.test/{name}"
        assert gateway.curl(f"--http{near}", "-f", "-T", upload, url, input=content,
                            text=False).returncode == 0
        done = gateway.curl(f"--http{near}", "-w", "%{http_version}", url, text=False)
        assert done.stdout == content + near.encode()
    head = gateway.curl(f"--http{near}", "-I", url)
    assert f"content-length: {3 * MIB}" in head.stdout.lower()
    assert {line.split()[2] for line in web.requests} == {f"HTTP/{far}"}


@pytest.mark.parametrize("origin_speaks_it", [True, False])
def test_cleartext_prior_knowledge(origin, http2_origin, serve, origin_speaks_it):
    if origin_speaks_it:
        http2_origin(echo, tls=False)
    else:
        origin("api.test", lambda request: None if request.method == "PRI"
               else Reply(200, request.body), tls=False)
    peer = Http2(serve(POLICY).tunnel("api.test:80"), client=True)
    for _ in range(2):
        number = peer.ask("POST", "http://api.test/", end=False)
        peer.send(number, b"x" * MIB, end=True)
        assert peer.wait(number).body == b"x" * MIB


def test_messages_interleave_and_end_in_trailers(http2_origin, serve):
    def converse(peer, number):
        stream = peer.streams[number]
        peer.answer(number, end=False, headers=[("seen", stream.headers["te"])])
        for count in (1, 2, 3):
            peer.until(lambda: len(stream.body) == count)
            peer.send(number, b"y")
        peer.h2.send_headers(number, peer.wait(number).trailers, end_stream=True)

    http2_origin(converse)
    peer = client(serve(POLICY))
    number = peer.ask("POST", "https://api.test/", [("te", "trailers")], end=False)
    for count in (1, 2, 3):
        peer.send(number, b"x")
        peer.until(lambda: len(peer.streams[number].body) == count)
    peer.h2.send_headers(number, [("grpc-status", "0")], end_stream=True)
    stream = peer.wait(number)
    assert (stream.headers["seen"], stream.trailers) == ("trailers", [("grpc-status", "0")])


def test_each_stream_is_judged_and_a_bad_one_harms_no_other(origin, serve):
    api = origin("api.test")
    gateway = serve(POLICY)
    peer = client(gateway)
    assert peer.get("https://api.test/denied").status == 403
    assert peer.get("https://other.test/").status == 403
    assert peer.get("https://api.test/", [("host", "other.test")]).status == 403
    assert peer.get("https://api.test/", [("a", "1\r\nb: 2")]).status == 400
    assert peer.get("https://api.test/", [("a", "x" * 64 * KIB)]).status == 431
    assert peer.get("https://api.test/", [("cookie", "a=1"), ("cookie", "b=2")]).status == 200
    assert peer.get("https://api.test/", [("transfer-encoding", "chunked")]).reset
    assert [request.headers.get_all("cookie") for request in api.requests] == [["a=1; b=2"]]
    gateway.audit.wait(error="protocol_error")


def test_a_stream_that_is_not_read_stalls_no_other_and_holds_little(nginx, serve):
    web = nginx("api.test")
    with open(web.root / "large", "wb") as file:
        file.truncate(1024 * MIB)
    (web.root / "small").write_bytes(b"x" * MIB)
    # AddressSanitizer would otherwise hold on to freed memory.
    gateway = serve(POLICY, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    peer = client(gateway)
    assert peer.get("https://api.test/small").ended
    before = gateway.worker_memory()
    for _ in range(8):
        peer.streams[peer.ask("GET", "https://api.test/large")].stalled = True
    time.sleep(0.3)
    assert len(peer.get("https://api.test/small").body) == MIB
    assert gateway.worker_memory() - before < 24 * MIB


def test_refusals_that_are_not_read_keep_no_large_head(serve):
    gateway = serve(POLICY, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    padding = [("content-length", "9"), *[("x-padding", "x" * 3900)] * 15]
    peers = [client(gateway) for _ in range(3)]
    before = gateway.worker_memory()
    for peer in peers:
        peer.h2.update_settings({INITIAL_WINDOW_SIZE: 0})
        for _ in range(250):
            number = peer.ask("POST", "https://api.test/denied", padding, end=False)
            peer.until(lambda: peer.streams[number].headers)
        assert (peer.streams[number].status, peer.streams[number].over) == (403, False)
    assert gateway.worker_memory() - before < 20 * MIB


def test_resets_are_passed_on_both_ways(http2_origin, serve):
    codes = []

    def handler(peer, number):
        peer.answer(number, b"part", end=False)
        if peer.streams[number].headers[":path"] == "/origin":
            peer.h2.reset_stream(number, CANCEL)
        else:
            peer.until(lambda: peer.streams[number].reset)
            codes.append(peer.streams[number].reset)

    api = http2_origin(handler)
    peer = client(serve(POLICY))
    cut = peer.get("https://api.test/origin")
    assert (cut.body, cut.ended, bool(cut.reset)) == (b"part", False, True)
    number = peer.ask("GET", "https://api.test/client")
    peer.until(lambda: peer.streams[number].body)
    peer.h2.reset_stream(number, CANCEL)
    peer.flush()
    assert wait_until(lambda: codes) == [CANCEL] and len(api.connections) == 1


@pytest.mark.parametrize("how", ["refused", "goaway"])
def test_what_the_origin_did_not_process_is_sent_again(http2_origin, serve, how):
    def handler(peer, number):
        if number == 1 and len(api.connections) > 1 or number > 1:
            echo(peer, number)
        elif how == "refused":
            peer.h2.reset_stream(number, REFUSED_STREAM)
        else:
            peer.h2.close_connection(last_stream_id=0)
            peer.flush()
            peer.wire.read_all()
            raise EOFError

    api = http2_origin(handler)
    assert serve(POLICY).request("POST", "https://api.test/", body="once").text == "once"


@pytest.mark.parametrize("how", ["reset", "goaway"])
def test_an_origin_that_asks_for_http1_gets_it_from_then_on(raw_origin, serve, ca, how):
    def converse(wire):
        if wire.socket.selected_alpn_protocol() != "h2":
            request = wire.read_request()
            Reply(200, request.body, {"Connection": "close"}).send(request)
            return
        peer = Http2(wire, client=False)
        number = peer.accept()
        if how == "reset":
            peer.h2.reset_stream(number, HTTP_1_1_REQUIRED)
        else:
            peer.h2.close_connection(HTTP_1_1_REQUIRED, last_stream_id=0)
        peer.flush()
        wire.read_all()

    api = raw_origin("api.test", converse, ca.server_context("api.test", alpn=["h2", "http/1.1"]))
    gateway = serve(POLICY)
    for body in b"once", bytes(MIB):
        assert gateway.request("POST", "https://api.test/", body=body).body == body
    assert len(api.connections) == 3


def test_concurrent_first_requests_share_one_dial(http2_origin, serve):
    api = http2_origin(echo)
    peer = client(serve(POLICY))
    numbers = [peer.ask("GET", "https://api.test/") for _ in range(50)]
    assert {peer.wait(number).status for number in numbers} == {200}
    assert len(api.connections) == 1


def test_a_flood_ends_only_its_own_connection(origin, serve):
    origin("api.test")
    gateway = serve(POLICY)
    calm, noisy = client(gateway), client(gateway)
    for _ in range(3000):
        noisy.h2.ping(b"12345678")
    with pytest.raises((EOFError, ConnectionError)):
        noisy.until(lambda: False)
    assert "HTTP/2" in gateway.audit.wait(error="protocol_error")["reason"]
    assert calm.get("https://api.test/").status == 200


def test_no_request_is_lost_while_the_origin_keeps_leaving(nginx, serve):
    nginx("api.test", "location / { keepalive_requests 500; return 200 ok; }")
    gateway = serve(POLICY, listen=["transparent"])
    done = gateway.client([need("h2load"), "-n", 10000, "-c", 4, "-m", 32, "--connect-to",
                           f"127.0.0.1:{gateway.ports['transparent']}", "https://api.test/"])
    assert "10000 succeeded, 0 failed" in done.stdout and "10000 2xx" in done.stdout, done.stdout

"""HTTP/1 traffic is not damaged, whatever the client and the origin do."""
import contextlib
import hashlib
import random
import socket
import threading
import time

import pytest

from harness import Cut, Reply, wait_until

MIB = 1024 * 1024
POLICY = {"allow": ["api.test", "http://api.test"]}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
BLOCK = random.Random(1).randbytes(MIB)


def digest(pieces):
    total = hashlib.sha1()
    for piece in pieces:
        total.update(piece)
    return total.hexdigest()


def with_timeouts(**timeouts):
    return {**POLICY, "gateway": {"timeouts": timeouts}}


def echo_websocket(wire):
    wire.send("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nfirst")
    for data in iter(wire.read, b""):
        wire.send(data)


def test_each_event_arrives_before_the_next_is_sent(origin, serve):
    seen = threading.Event()

    def events():
        yield "data: 1\n\n"
        assert seen.wait(30)
        yield "data: 2\n\n"

    origin("api.test", lambda _: Reply(200, events(), {"Content-Type": "text/event-stream"}))
    chunks = serve(POLICY).get("https://api.test/", stream=True).chunks()
    assert next(chunks) == b"data: 1\n\n"
    seen.set()
    assert list(chunks) == [b"data: 2\n\n"]


@pytest.mark.slow
def test_a_stream_and_a_websocket_survive_130_silent_seconds(origin, serve):
    resume = threading.Event()

    def events():
        yield "1"
        resume.wait(200)
        yield "2"

    origin("api.test", lambda request: (echo_websocket(request.wire) if request.path == "/ws"
                                        else Reply(200, events())))
    gateway = serve(POLICY)
    stream = gateway.get("https://api.test/", stream=True)
    websocket = gateway.get("https://api.test/ws", UPGRADE, stream=True).wire
    time.sleep(130)
    resume.set()
    websocket.send("late")
    assert stream.read_body() == b"12"
    assert websocket.read_exactly(9) == b"firstlate"


def test_the_frame_sent_with_the_101_arrives(origin, serve):
    origin("api.test", lambda request: echo_websocket(request.wire))
    response = serve(POLICY).get("https://api.test/", UPGRADE, stream=True)
    assert (response.status, response.wire.read_exactly(5)) == (101, b"first")
    response.wire.send("last")
    response.wire.shutdown()
    assert response.wire.read_all() == b"last"


@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2"])
@pytest.mark.parametrize("headers", [{}, {"Content-Length": 9}], ids=["chunked", "sized"])
def test_a_cut_body_looks_cut(origin, serve, version, headers):
    def die():
        yield "part"
        raise Cut

    def handler(request):
        if not headers:
            return Reply(200, die())
        request.wire.send_message("HTTP/1.1 200 OK", headers, "part")

    origin("api.test", handler)
    gateway = serve(POLICY)
    done = gateway.curl(version, "--no-alpn" if version == "--http1.0" else "--alpn",
                        "https://api.test/")
    assert done.returncode in (18, 56, 92), done
    assert gateway.audit.wait(type="http")["complete"] is False


def test_large_bodies_arrive_whole_in_flat_memory(origin, serve):
    def handler(request):
        if request.method == "POST":
            return Reply(200, digest(request.chunks()))
        return Reply(200, iter([BLOCK] * 300))

    origin("api.test", handler, streaming=True)
    # AddressSanitizer would otherwise hold on to freed memory.
    gateway = serve(POLICY, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    assert gateway.request("POST", "https://api.test/", body=BLOCK).text == digest([BLOCK])
    before = gateway.worker_memory("VmHWM")
    upload = gateway.request("POST", "https://api.test/", body=iter([BLOCK] * 80))
    assert upload.text == digest([BLOCK] * 80)
    download = gateway.get("https://api.test/", stream=True)
    time.sleep(0.3)  # A client that does not read must stop the origin.
    assert digest(download.chunks()) == digest([BLOCK] * 300)
    assert gateway.worker_memory("VmHWM") - before < 16 * MIB


def test_expect_continue_is_the_origins_to_answer(origin, serve):
    api = origin("api.test")
    wire = serve(POLICY).tls("api.test")
    wire.send_message("PUT / HTTP/1.1", {"Host": "api.test", "Expect": "100-continue",
                                         "Content-Length": 2})
    assert wire.read_response().status == 100
    wire.send("hi")
    assert (wire.read_response().status, api.requests[0].body) == (200, b"hi")


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("origin_closes", [True, False])
def test_an_early_401_reaches_an_uploading_client(raw_origin, serve, tmp_path, version,
                                                  origin_closes):
    finished = threading.Event()

    def refuse(wire):
        wire.read_request(body=False)
        wire.send_message("HTTP/1.1 401 No", {}, "who are you")
        if not origin_closes:
            finished.wait(30)

    raw_origin("api.test", refuse, tls=True)
    with open(tmp_path / "upload", "wb") as file:
        file.truncate(200 * MIB)
    done = serve(POLICY).curl(version, "-T", file.name, "-H", "Expect:", "-w", " %{http_code}",
                              "https://api.test/")
    finished.set()
    assert done.stdout == "who are you 401", done


def test_pipelined_requests_of_every_kind_are_answered_in_order(origin, serve):
    def handler(request):
        if request.path == "/trailers":
            return Reply(200, request.body, trailers=request.trailers)
        return Reply(int(request.path[1:]), "body", {"Content-Length": 4})

    api = origin("api.test", handler)
    wire = serve({**POLICY, "deny": ["api.test/500"]}).tls("api.test")
    lines = ["HEAD /200", "GET /304", "GET /500", "GET /201"]
    wire.send("".join(f"{line} HTTP/1.1\r\nHost: api.test\r\n\r\n" for line in lines))
    wire.send_message("POST /trailers HTTP/1.1", {"Host": "api.test"}, "sum", {"X-Sum": 1})
    wire.shutdown()
    head = wire.read_response(body=False)
    rest = [wire.read_response() for _ in range(4)]
    assert (head.status, head.headers["content-length"]) == (200, "4")
    assert [response.status for response in rest] == [304, 403, 201, 200]
    assert (rest[3].body, rest[3].trailers) == (b"sum", [("X-Sum", "1")])
    assert wire.is_closed() and len(api.connections) == 1


def test_a_body_that_ends_with_the_connection_keeps_the_clients_open(raw_origin, serve):
    def old_server(wire):
        wire.read_request()
        wire.send("HTTP/1.0 200 OK\nServer: old\n\nbody")

    raw_origin("api.test", old_server, tls=True)
    wire = serve(POLICY).tls("api.test")
    assert [wire.request("GET", "/", "api.test").text for _ in range(2)] == ["body", "body"]


@pytest.mark.parametrize("answer, error", [
    (None, "origin_closed"),
    ("HTTP/1.1 200 OK\r\nA: ", "origin_closed"),
    ("220 mail ready\r\n", "origin_protocol_error"),
    ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", "origin_protocol_error"),
    ("HTTP/1.1 200 OK\r\nA: " + "x" * 65536 + "\r\n\r\n", "origin_protocol_error"),
], ids=["reset", "half a head", "not http", "two lengths", "huge head"])
def test_a_broken_origin_gets_502(raw_origin, serve, answer, error):
    def handler(wire):
        wire.read_request()
        wire.send(answer) if answer else wire.reset()

    raw_origin("api.test", handler)
    response = serve(POLICY).get("http://api.test/")
    assert (response.status, response.json()["error"]) == (502, error)


def test_bytes_past_the_stated_length_answer_no_other_request(raw_origin, serve):
    def liar(wire):
        while wire.read_request():
            wire.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
                      "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged")

    raw_origin("api.test", liar)
    wire = serve(POLICY).connect()
    for _ in range(3):
        assert wire.request("GET", "http://api.test/", "api.test").text == "ok"


@pytest.mark.parametrize("reader", [True, False], ids=["origin stalls", "client never reads"])
def test_a_stalled_body_is_cut_after_the_idle_timeout(raw_origin, serve, reader):
    def handler(wire):
        wire.read_request()
        wire.send(f"HTTP/1.1 200 OK\r\nContent-Length: {200 * MIB}\r\n\r\n")
        for _ in range(0 if reader else 200):
            wire.send(BLOCK)
        wire.read()

    raw_origin("api.test", handler)
    gateway = serve(with_timeouts(idle="2s"))  # The origin's head must come within it.
    response = gateway.get("http://api.test/", stream=True)
    assert gateway.audit.wait(type="http")["complete"] is False
    with pytest.raises((EOFError, ConnectionError)):
        response.read_body()


@pytest.mark.parametrize("method, status, seen", [("GET", 200, 3), ("POST", 502, 2)])
def test_a_stale_connection_is_retried_only_when_that_is_safe(raw_origin, serve, method, status,
                                                              seen):
    requests = []

    def answer_once(wire):
        requests.append(wire.read_request())
        wire.send_message("HTTP/1.1 200 OK", {}, "ok")
        requests.append(wire.read_request())

    raw_origin("api.test", answer_once)
    gateway = serve(POLICY)
    assert gateway.get("http://api.test/").status == 200
    assert gateway.request(method, "http://api.test/", body="").status == status
    assert len(requests) == seen


def test_a_trickled_head_gets_408_and_delays_nobody(origin, serve):
    origin("api.test", tls=False)
    gateway = serve(with_timeouts(head="1s"))
    slow = gateway.connect()
    slow.send("GET http://api.test/ HTTP/1.1\r\nA: ")
    for _ in range(15):
        assert gateway.get("http://api.test/").status == 200
        slow.send("x")
        time.sleep(0.08)
    assert slow.read_response().status == 408


def test_head_limits_on_both_sides(origin, serve):
    origin("api.test", lambda request: Reply(200, "", {"A": request.headers.get("a", "")}))
    gateway = serve(POLICY)
    assert len(gateway.get("https://api.test/", {"A": "x" * 65000}).headers["a"]) == 65000
    assert gateway.get("https://api.test/", {"A": "x" * 65536}).status == 431
    assert gateway.get("https://api.test/", [("B", "1")] * 255).status == 200
    assert gateway.get("https://api.test/", [("B", "1")] * 256).status == 431
    assert gateway.get("https://api.test/" + "x" * 32767).status == 200
    assert gateway.get("https://api.test/" + "x" * 32768).status == 414


def test_2100_connections_at_once_are_served_and_leave_nothing(nginx, serve):
    nginx("api.test", "return 200 ok;")
    gateway = serve(with_timeouts(idle="2s"))
    baseline = gateway.idle_descriptors()
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(gateway.connect()) for _ in range(2100)]
        for wire in wires:
            wire.send("GET http://api.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n")
        assert {wire.read_response().text for wire in wires} == {"ok"}
    wait_until(lambda: gateway.worker_descriptors() <= baseline, "the descriptors to be closed")


def test_a_finished_connection_ends_with_close_notify(origin, serve):
    origin("api.test")
    wire = serve(POLICY).tls("api.test")
    wire.socket.suppress_ragged_eofs = False
    assert wire.request("GET", "/", "api.test", {"Connection": "close"}).text == "ok"
    assert wire.read() == b""
    assert socket.socket.recv(wire.socket, 1) == b""

"""An origin that echoes a secret does not give it to the sandbox, and other bytes are untouched."""
import base64
import gzip
import json
import queue
import struct
import urllib.parse
import zlib

import pytest

from harness import Cut, Reply, wait_until
from harness.secrets import BEARER, MASK, SECRET, basic, injected, placeholders, policy_for

FROM_ENV = {"env": "KEY", "placeholder": "API_KEY"}


@pytest.fixture
def through(origin, serve):
    def start(handler, inject=BEARER):
        api = origin("api.test", handler)
        return api, serve(policy_for(FROM_ENV, inject), env={"KEY": SECRET})
    return start


def test_every_part_of_a_response_is_masked(through):
    def echo(request):
        request.wire.send(f"HTTP/1.1 103 Early Hints\r\nLink: <{SECRET}>\r\n\r\n")
        request.wire.send_message(f"HTTP/1.1 200 Hello {SECRET}", {"X-Echo": f"a{SECRET}b"},
                                  (bytes([byte]) for byte in f"[{SECRET}]".encode()),
                                  {"X-Late": SECRET})
    _, gateway = through(echo)
    with gateway.tls("api.test") as wire:
        wire.send("GET / HTTP/1.1\r\nHost: api.test\r\nTE: trailers\r\n\r\n")
        early, final = wire.read_response(), wire.read_response()
    assert early.headers["link"] == f"<{MASK}>"
    assert SECRET not in final.start_line
    assert (final.headers["x-echo"], final.text) == (f"a{MASK}b", f"[{MASK}]")
    assert final.trailers["x-late"] == MASK


def test_each_form_that_was_sent_is_masked_and_the_length_is_kept(through, yett):
    def echo(request):
        text = json.dumps(SECRET).replace("/", "\\/")
        return Reply(200, request.head + text.encode())
    api, gateway = through(echo, {"swap": "key", "query": {"k": "${key}"}})
    placeholder = placeholders(yett, gateway)["API_KEY"]
    for user in ("", "a", "ab"):
        response = gateway.get("https://api.test/",
                               {"Authorization": basic(f"{user}:{placeholder}")})
        encoded = base64.b64encode(f"{user}:{SECRET}".encode())
        assert encoded in api.requests[-1].head
        assert encoded[8:16] not in response.body and b"sk-live" not in response.body
        assert urllib.parse.quote(SECRET, safe="") in api.requests[-1].target
        assert len(response.body) == len(api.requests[-1].head) + len(SECRET) + 3


def in_base64(encode):
    """At each of the three offsets. The padding around it fills whole groups, bar those offsets."""
    return [encode(b"\0" * (45 + offset) + SECRET.encode() + b"\0" * 9).decode()
            for offset in range(3)]


def test_every_spelling_of_an_echo_is_masked(through):
    _, gateway = through(lambda request: Reply(200, request.body, {"X-Echo": request.target}))
    quote = urllib.parse.quote
    for text in (quote(SECRET), quote(SECRET, safe="").replace("%2F", "%2f"), quote(quote(SECRET)),
                 "".join(f"%{byte:02x}" for byte in SECRET.encode()),
                 SECRET.replace("=", "\\u003d"), SECRET.replace("+", "\\u002B"),
                 SECRET.replace("/", "\\\\\\/")):
        response = gateway.request("POST", f"https://api.test/?{quote(SECRET)}", {},
                                   f"<{text}>".encode())
        assert response.text == f"<{'*' * len(text)}>"
        assert set(response.headers["x-echo"]) == set("/?*")
    wrapped = in_base64(base64.encodebytes)
    for text in (*wrapped, *(text.replace("\n", "\r\n") for text in wrapped),
                 *(json.dumps(text) for text in wrapped), *map(quote, wrapped),
                 *in_base64(base64.urlsafe_b64encode)):
        echo = gateway.request("POST", "https://api.test/", {}, text.encode()).text
        assert len(echo) == len(text) and echo.count("*") >= len(SECRET) * 4 // 3 - 1, text


def test_a_space_in_a_form_and_the_url_safe_alphabet_are_masked(origin, serve):
    secret = "pass word ???>>>???"
    origin("api.test", lambda request: Reply(200, request.body))
    gateway = serve(policy_for(FROM_ENV), env={"KEY": secret})
    for text in (urllib.parse.quote_plus(secret).encode(),
                 base64.urlsafe_b64encode(secret.encode())[:-3]):
        assert gateway.request("POST", "https://api.test/", {}, text).body == b"*" * len(text)


def test_an_echo_that_its_length_cuts_short_is_masked_and_confirms_no_guess(through):
    _, gateway = through(lambda request: Reply(200, request.body))
    for text in (SECRET[:-1], SECRET[:8], urllib.parse.quote(SECRET)[:13], SECRET[:12] + "guess"):
        response = gateway.request("POST", "https://api.test/", {}, f"key: {text}".encode())
        assert response.text == "key: " + "*" * len(text)


def test_the_value_before_a_rotation_is_still_masked(origin, serve, tmp_path):
    api = origin("api.test", lambda _: Reply(200, SECRET))
    (tmp_path / "key").write_text(SECRET)
    gateway = serve(policy_for({"file": tmp_path / "key", "refresh": "50ms"}))
    assert injected(gateway, api) == SECRET
    (tmp_path / "key").write_text("another-value")
    wait_until(lambda: injected(gateway, api) == "another-value")
    assert gateway.get("https://api.test/").text == MASK


@pytest.mark.parametrize("content_type, first", [
    ("text/event-stream", b"data: sk-live\n\n"),
    ("text/plain", b"a line that ends with sk-live\r\n"),
    ("application/grpc", b"\0\0\0\0\x07sk-live"),
    ("application/vnd.amazon.eventstream", b"\0\0\0\x0bsk-live"),
])
def test_a_whole_message_is_never_held_back(through, content_type, first):
    seen = queue.Queue()

    def messages():
        yield first
        yield seen.get(timeout=60)
    _, gateway = through(lambda _: Reply(200, messages(), {"Content-Type": content_type}))
    chunks = gateway.get("https://api.test/", stream=True).chunks()
    received = b""
    while received != first:
        received += next(chunks)
    seen.put(first)
    assert b"".join(chunks) == first


@pytest.mark.parametrize("content_type, envelope", [
    ("application/grpc", lambda size: struct.pack(">BI", 0, size)),
    ("application/vnd.amazon.eventstream", lambda size: struct.pack(">I", size + 4)),
])
def test_a_mirrored_envelope_cannot_divide_the_secret(through, content_type, envelope):
    def mirror(request):
        return Reply(200, request.body + request.headers["authorization"].encode(),
                     {"Content-Type": request.headers["content-type"]})
    _, gateway = through(mirror, {"headers": {"Authorization": "${key}"}})
    for size in (5, 8, 29):  # The next byte is even, so gRPC does not take it for compression.
        response = gateway.request("POST", "https://api.test/", {"Content-Type": content_type},
                                   envelope(size))
        shown = SECRET[:size] if size < 8 else ""
        assert response.body == envelope(size) + (shown + MASK[len(shown):]).encode()


def test_a_sized_response_keeps_its_length_whatever_it_ends_with(through):
    _, gateway = through(lambda request: Reply(200, request.body))
    with gateway.tls("api.test") as wire:
        for text in (SECRET, SECRET[:7], "s", ("a" * 16380 + SECRET) * 20 + "sk-"):
            response = wire.request("POST", "/", "api.test", {}, text.encode())
            assert response.headers["content-length"] == str(len(text))
            assert response.text == text.replace(SECRET, MASK)


def test_a_stream_that_is_cut_inside_the_secret_gives_none_of_it(through):
    def cut():
        yield "before " + SECRET[:-1]
        raise Cut
    _, gateway = through(lambda _: Reply(200, cut()))
    received = b""
    with pytest.raises((EOFError, OSError)):
        for chunk in gateway.get("https://api.test/", stream=True).chunks():
            received += chunk
    assert b"sk-" not in received


def test_compression_does_not_get_round_it(through):
    text = f"<{SECRET}>".encode() * 5000
    bodies = {"gzip": gzip.compress(text), "deflate": zlib.compress(text), "br": b"opaque",
              "gzip,gzip": gzip.compress(gzip.compress(text))}
    api, gateway = through(lambda r: Reply(200, bodies[r.path[1:]],
                                           {"Content-Encoding": r.path[1:]}))
    for coding in ("gzip", "deflate"):
        response = gateway.get(f"https://api.test/{coding}", {"Accept-Encoding": "gzip, br"})
        assert api.requests[-1].headers["accept-encoding"] == "identity"
        assert "content-encoding" not in response.headers
        assert response.text == f"<{MASK}>" * 5000
    for coding in ("br", "gzip,gzip"):
        response = gateway.get(f"https://api.test/{coding}")
        assert (response.status, response.json()["error"]) == (502, "origin_encoding")


def test_ranges_are_exact_and_cannot_take_the_secret_piecemeal(nginx, serve):
    files = nginx("api.test")
    (files.root / "f").write_text("a" * 500 + SECRET + "z" * 20)
    masked = ("a" * 500 + MASK + "z" * 20).encode()
    gateway = serve(policy_for(FROM_ENV), env={"KEY": SECRET})
    end = len(masked) - 1
    with gateway.tls("api.test") as wire:
        def get(text):
            return wire.request("GET", "/f", "api.test", {"Range": f"bytes={text}"})
        for text, first, last in [*((f"{at}-{at + 2}", at, at + 2) for at in range(495, 540, 3)),
                                  ("0-0", 0, 0), ("510-", 510, end), ("-25", end - 24, end),
                                  ("-9999", 0, end), ("520-9999", 520, end)]:
            response = get(text)
            assert (response.status, response.body) == (206, masked[first:last + 1]), text
            assert response.headers["content-range"] == f"bytes {first}-{last}/{len(masked)}"
        beyond = get(f"{len(masked)}-")
        assert (beyond.status, beyond.headers["content-range"]) == (416, f"bytes */{len(masked)}")
        several = get("500-505,506-511")
        assert (several.status, several.body) == (200, masked)


def test_a_partial_response_that_cannot_be_widened_is_refused(through):
    _, gateway = through(lambda _: Reply(206, SECRET[:4]))
    for method in ("GET", "POST"):
        response = gateway.request(method, "https://api.test/", {"Range": "bytes=0-3"})
        assert response.status == 502 and "scrub: false" in response.json()["hint"]


def serve_ranges(header, most=1000):
    """An origin that reads its range from that header, in any unit, and caps its length."""
    text = "a" * 200 + SECRET + "z" * 200

    def handle(request):
        first, last = map(int, request.headers[header].partition("=")[2].split("-"))
        last = min(last, first + most - 1, len(text) - 1)
        return Reply(206, text[first:last + 1],
                     {"Content-Range": f"bytes {first}-{last}/{len(text)}"})
    return handle


@pytest.mark.parametrize("header, unit, status", [
    ("x-ms-range", "bytes", 206), ("request-range", "bytes", 502), ("range", "octets", 502)])
def test_a_range_by_another_name_cannot_take_the_secret_piecemeal(through, header, unit, status):
    _, gateway = through(serve_ranges(header))
    response = gateway.get("https://api.test/", {header: f"{unit}=198-209"})
    assert response.status == status and "sk-live" not in response.text
    assert status == 502 or response.text == "aa" + MASK[:10]


def test_an_origin_that_caps_a_range_does_not_cut_the_secret_in_sight(through):
    _, gateway = through(serve_ranges("range", most=220))
    response = gateway.get("https://api.test/", {"Range": "bytes=0-400"})
    assert response.status == 206 and set(response.text) == {"a"}
    assert response.headers["content-range"].startswith(f"bytes 0-{len(response.text) - 1}/")


def test_a_page_of_a_list_is_no_range_of_bytes(through):
    api, gateway = through(lambda _: Reply(206, json.dumps([SECRET]),
                                           {"Content-Range": "items 0-0/9"}))
    assert gateway.get("https://api.test/", {"Range": "items=0-0"}).json() == [MASK]
    assert api.requests[0].headers["range"] == "items=0-0"


UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
HANDSHAKE = {**UPGRADE, "Sec-WebSocket-Key": "a" * 22 + "==", "Sec-WebSocket-Version": "13",
             "Sec-WebSocket-Extensions": "permessage-deflate"}


def frame(first, payload):
    return struct.pack("BB", first, len(payload)) + payload.encode()


def read_message(wire):
    text = b""
    while True:
        first, length = wire.read_exactly(2)
        text += wire.read_exactly(length)
        if first & 0x80:
            return text.decode()


def test_websocket_messages_are_masked_across_their_frames(through):
    def talk(request):
        request.wire.send_message("HTTP/1.1 101 Switching Protocols", UPGRADE)
        request.wire.send(frame(0x81, "ends with sk-live"))
        request.wire.read_exactly(2)
        request.wire.send(frame(0x01, "<" + SECRET[:9]) + frame(0x80, SECRET[9:] + ">"))
        request.wire.read()
    api, gateway = through(talk)
    response = gateway.get("https://api.test/", HANDSHAKE, stream=True)
    assert response.status == 101
    assert "sec-websocket-extensions" not in api.requests[0].headers
    assert read_message(response.wire) == "ends with sk-live"
    response.wire.send(b"go")
    assert read_message(response.wire) == f"<{MASK}>"


def test_a_websocket_that_is_compressed_unasked_is_refused(through):
    _, gateway = through(lambda _: Reply(101, headers={
        **UPGRADE, "Sec-WebSocket-Extensions": "permessage-deflate"}))
    assert gateway.get("https://api.test/", HANDSHAKE).status == 502


def test_scrubbing_can_be_turned_off(through):
    api, gateway = through(lambda _: Reply(200, SECRET, {"Content-Encoding": "br"}),
                           {**BEARER, "scrub": False})
    assert gateway.get("https://api.test/", {"Accept-Encoding": "br"}).text == SECRET
    assert api.requests[0].headers["accept-encoding"] == "br"

"""An origin reads exactly the request that was judged, or nothing at all."""
import contextlib
import random

import pytest

from harness import REPOSITORY, need, wait_until

POLICY = {"allow": ["http://api.test/pub/**"]}
START = b"POST http://api.test/pub/ HTTP/1.1\r\nHost: api.test\r\n"
HIDDEN = b"GET /private HTTP/1.1\r\nHost: api.test\r\n\r\n"
SEED, ROUNDS = 20, 600


def test_malformed_and_ambiguous_requests_reach_no_origin(origin, serve):
    api = origin("api.test", tls=False)
    gateway = serve(POLICY)
    assert gateway.get("http://api.test/pub/").status == 200  # So that a connection is ready.
    endings = [
        b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"Content-Length: 0\r\nContent-Length: 44\r\n\r\n",
        b"Content-Length: -1\r\n\r\n",
        b"Transfer-Encoding: xchunked\r\n\r\n",
        b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        b"A: 1\nContent-Length: 44\r\n\r\n",
        b"A: \0\r\n\r\n",
        b"Host: other.test\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1;\nx\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1\r\nxx\r\n0\r\n\r\n",
    ]
    for ending in endings:
        wire = gateway.connect()
        wire.send(START + ending + HIDDEN)
        response = wire.read_response()
        assert (response.status, response.refused, wire.is_closed()) == (400, True, True), ending
    assert len(api.requests) == 1


def draw(rng):
    """A request's bytes, perhaps damaged, and if they are not, what an origin must make of them."""
    def text(alphabet, most):
        return bytes(rng.choices(alphabet, k=rng.randrange(most)))

    method = rng.choice([b"POST", b"PUT", b"DELETE", b"GET"])
    target = b"/pub/" + text(b"ab~-_:@!$&'()*+,=", 9) + rng.choice([b"", b"?a=%0d%0a", b"%20x"])
    note = b"n" + text(b"a ,;:\t\"\xe9", 9) + b"n"
    body = rng.choice([b"x", HIDDEN, b"0\r\n\r\n" + HIDDEN])
    fields = [b"Host: api.test", b"X-Note: \t" + note + b" "]
    fields += rng.sample([b"Connection: content-length", b"Connection: transfer-encoding, host",
                          b"Content_Length: 0", b"Transfer_Encoding: chunked", b"TE: trailers",
                          b"Upgrade: h2c", b"Connection: upgrade", b"Keep-Alive: 1"], 2)
    if rng.random() < 0.5:
        fields.append(b"Content-Length: %03d" % len(body))
        framed = body
    else:
        fields.append(b"transfer-encoding: Chunked")
        pieces = filter(None, (body[:3], body[3:]))
        framed = b"".join(b"%X;a=b\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
        framed += b"0\r\n" + rng.choice([b"", b"Content-Length: 0\r\n"]) + b"\r\n"
    rng.shuffle(fields)
    head = b"\r\n".join([b"%s http://api.test%s HTTP/1.1" % (method, target), *fields, b"", b""])
    if rng.random() < 0.3:
        return head + framed, (method.decode(), "api.test", target.decode(), len(body))
    whole = head + framed
    at = rng.randrange(len(whole))
    damage = rng.choice([b"", b"\r", b"\n", b"\r\n", b" ", b"\t", b"\0", b":", b",", b"0", b"\x0b"])
    return whole[:at] + damage + whole[at + rng.randrange(2):], None


@pytest.fixture(params=["nginx", "node"])
def reporter(request, site, nginx, spawn):
    """Starts an origin that answers with what it read. Gives the count of what it has answered."""
    address = site.address("api.test")
    if request.param == "node":
        node = spawn([need("node"), REPOSITORY / "tests/e2e/programs/report_requests.js", address],
                     port=80, address=address)
        return lambda: len(node.stdout.splitlines())
    # Passing a request on to itself makes nginx read the body, and state its length.
    web = nginx("api.test", f"""
        location / {{
            rewrite ^ /report? break;
            proxy_pass http://{address};
            proxy_set_header X-Seen "$request_method $http_host $request_uri";
        }}
        location = /report {{ access_log off; return 200 "$http_x_seen $content_length"; }}""")
    return lambda: sum(line.endswith(" 200") for line in web.requests)


def reports(wire):
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            if (response := wire.read_response()).status == 200:
                method, host, target, length = response.text.split(" ")
                yield method, host, target, int(length or 0)


def test_origins_read_exactly_what_was_judged(reporter, serve):
    gateway, rng, read = serve(POLICY), random.Random(SEED), []
    for _ in range(ROUNDS):
        request, expected = draw(rng)
        with gateway.connect() as wire:
            wire.send(request)
            wire.shutdown()
            answers = list(reports(wire))
        assert expected is None or answers == [expected], request
        read += answers

    events = gateway.audit.wait_for(len(read), type="http", status=200)
    judged = [(event["method"], event["url"].partition("?")[0], event["bytes_up"])
              for event in events]
    assert judged == [(method, f"http://{host}{target}".partition("?")[0], length)
                      for method, host, target, length in read]
    assert ROUNDS / 3 < len(read) < ROUNDS
    assert wait_until(lambda: reporter() >= len(read)) and reporter() == len(read)

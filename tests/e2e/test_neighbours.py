"""What one sandbox can take of the gateway's memory, CPU, disk and descriptors, and what that
leaves for another."""
import base64
import contextlib
import gzip
import json
import pathlib
import random
import resource
import time

import pytest

from harness import Reply
from harness.http2 import Http2
from harness.load import Load
from harness.process import wait_until
from harness.tokens import Tokens, write_key

MIB = 1024 * 1024
TOKEN = "ghp_" + "a1B2c3" * 6
GZIP = {"Content-Encoding": "gzip"}
# About 1 KB, and as much work to search as a body of that size can be.
COSTLY_BODY = gzip.compress(b"sk-" * 340_000 + b" " + TOKEN.encode())
FEW_DESCRIPTORS = ["prlimit", "--nofile=1024"]
KEY = {"secrets": {"key": {"env": "KEY"}}}
ENV = {"KEY": "k-0123456789abcdef"}
INJECT = {"headers": {"X-Key": "${key}"}}


@pytest.fixture
def fleet(serve, yett, tmp_path):
    """Starts a gateway, and returns it with the logins of a hostile and a quiet sandbox."""
    def start(policy, gateway=None, **options):
        identity = {"tokens": {"keys": [write_key(tmp_path / "token.key")]}}
        started = serve({**policy, "gateway": {"identity": identity, **(gateway or {})}}, **options)
        tokens = Tokens(yett, started.policy_path)
        return started, tokens.login("hostile"), tokens.login("quiet")
    return start


def post_without_waiting(gateway, login, body):
    wire = gateway.connect()
    wire.send_message("POST http://a.test/ HTTP/1.1", {"Host": "a.test", **GZIP, **login}, body)
    return wire


@pytest.fixture
def closed_port(site):
    """Nothing listens at a.test, so an allowed request ends without waiting for another process,
    and the order of events is the worker's doing alone."""
    site.address("a.test")


def test_searches_stall_no_neighbour_and_are_charged(closed_port, fleet):
    gateway, hostile, quiet = fleet({"allow": [{"url": "http://a.test", "block": ["secrets"]}],
                                     "budget": {"requests": 8}})
    with gateway.paused_worker():
        wires = [post_without_waiting(gateway, hostile, COSTLY_BODY) for _ in range(8)]
        neighbour = post_without_waiting(gateway, quiet, gzip.compress(b"hello"))
    assert neighbour.read_response().json()["error"] == "connect_failed"
    assert [wire.read_response().json()["error"] for wire in wires] == ["blocked"] * 8
    assert [event["sandbox"] for event in gateway.audit.wait_for(9, type="http")].index("quiet") < 4
    assert gateway.get("http://a.test/", proxy_headers=hostile).json()["error"] == "budget_spent"


def test_a_search_whose_client_has_left_ends_cleanly(origin, fleet):
    api = origin("a.test", tls=False)
    gateway, hostile, _ = fleet({"allow": [{"url": "http://a.test", "block": ["secrets"]}]})
    wires = [post_without_waiting(gateway, hostile, COSTLY_BODY) for _ in range(6)]
    assert wires[0].read_response().status == 403
    for wire in wires[:4]:
        wire.reset()
    assert wires[4].read_response().status == 403
    assert not api.requests


def test_a_costly_head_is_searched_to_its_end(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": [{"url": "http://a.test", "block": ["secrets"]}]})
    url = "http://a.test/" + "sk-" * 5000
    assert gateway.get(url).status == 200
    assert gateway.audit.wait(type="http", status=200)["url"].startswith(url[:1000])
    assert "github_token" in gateway.get(url + "/" + TOKEN).json()["reason"]
    assert gateway.audit.wait(type="http", status=403)["url"].rstrip("/") == "http://a.test"


@pytest.mark.parametrize("repeats, status", [(100, 200), (15_000, 403)])
def test_a_costly_trailer_is_refused(origin, serve, repeats, status):
    origin("a.test", tls=False)
    wire = serve({"allow": [{"url": "http://a.test", "block": ["secrets"]}]}).connect()
    wire.send_message("POST http://a.test/ HTTP/1.1", {"Host": "a.test"}, b"x",
                      {"X-Note": "sk-" * repeats})
    assert wire.read_response().status == status


def test_pictures_in_url_safe_base64_are_not_taken_for_tokens(origin, serve):
    api = origin("a.test", tls=False)
    gateway = serve({"allow": [{"url": "http://a.test", "block": ["secrets"]}]})
    seeded = random.Random(12)
    for _ in range(40):
        picture = base64.urlsafe_b64encode(seeded.randbytes(MIB)).decode()
        assert gateway.request("POST", "http://a.test/", body={"data": picture}).status == 200
        assert picture.encode() in api.requests.pop().body
    for body in {"data": picture, "text": TOKEN}, {"data": picture.rstrip("=") + TOKEN}:
        assert gateway.request("POST", "http://a.test/", body=body).json()["error"] == "blocked"


def test_refusals_of_long_urls_write_a_bounded_record(serve):
    gateway = serve({})
    began, wire = time.monotonic(), gateway.connect()
    for number in range(600):
        assert wire.request("GET", f"http://a.test/{number}/" + "x" * 8000, "a.test").status == 403
    wait_until(lambda: sum(event.get("count", 1) for event in gateway.audit.events(type="http"))
               == 600, "every refusal to be counted")
    assert gateway.audit.path.stat().st_size < 1.1 * MIB + 40_000 * (time.monotonic() - began)


def sanitized(gateway):
    """A sanitizer keeps freed memory, and reserves its heap in advance."""
    return "san.so" in pathlib.Path(f"/proc/{gateway.worker_pid}/maps").read_text()


@pytest.fixture
def downloads(private_network, nginx):
    """An HTTP/1.1 origin with two bodies of 256 MiB: /plain, and /packed, which is in gzip."""
    for name in "tcp_rmem", "tcp_wmem":  # Or filling each unread stream takes megabytes of TLS.
        pathlib.Path("/proc/sys/net/ipv4", name).write_text("4096 65536 131072")
    server = nginx("big.test", "gzip_static always;", http2=False)
    with open(server.root / "plain", "wb") as plain:
        plain.truncate(256 * MIB)
    (server.root / "packed.gz").write_bytes(gzip.compress(bytes(16 * MIB)) * 16)
    (server.root / "small").write_text("ok")
    return server


def leave_unread(gateway, paths, login=None):
    """Opens a connection of 250 streams for each path, and returns their statuses."""
    clients = [Http2(gateway.tls("big.test", alpn=["h2"], headers=login), client=True)
               for _ in paths]
    statuses = []
    for client, path in zip(clients, paths):
        client.h2.update_settings({4: 1024})  # SETTINGS_INITIAL_WINDOW_SIZE
        streams = [client.streams[client.ask("GET", "https://big.test" + path)] for _ in range(250)]
        for stream in streams:
            stream.stalled = True
        client.until(lambda: all(stream.headers for stream in streams))
        statuses += [stream.status for stream in streams]
    return statuses


def test_unread_compressed_bodies_take_no_more_memory_than_plain_ones(downloads, serve):
    taken = {}
    for path in "/plain", "/packed":
        gateway = serve({"allow": [{"url": "https://big.test", "inject": INJECT}], **KEY}, env=ENV)
        before = gateway.worker_memory()
        assert leave_unread(gateway, [path]) == [200] * 250
        assert gateway.get("https://big.test/small").text == "ok"
        taken[path] = (gateway.worker_memory("VmHWM") - before) / 250 / MIB
    assert sanitized(gateway) or taken["/packed"] < min(taken["/plain"] + 0.15, 0.5)
    with gateway.tls("big.test") as wire:
        chunks = wire.request("GET", "/packed", "big.test", stream=True).chunks()
        assert sum(chunk.count(0) for chunk in chunks) == 256 * MIB


@pytest.mark.parametrize("rule", [
    {}, {"inject": INJECT, "block": ["secrets"], "meter": "openai", "rate": "1000/s"}],
    ids=["plain", "filtered"])
def test_open_streams_do_not_keep_old_policies(origin, serve, cleanup, rule):
    def respond(request):
        request.wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        request.wire.send_chunk("{" + " " * 200)
        request.wire.read()

    def policy(number):
        rules = [{"url": "https://a.test", **rule}, f"g{number}.test"]
        return json.dumps(rules + [f"https://h{i}.test/v1/**" for i in range(20_000)])

    def text(number):
        return f"allow: {policy(number)}\nbudget: {{requests: 99}}\nsecrets: {{key: {{env: KEY}}}}"

    api = origin("a.test", respond)
    gateway, responses = serve(text(0), env=ENV), []
    cleanup.callback(api.stop)  # Or after a failure the gateway would wait for these streams.
    for number in range(1, 13):
        responses.append(gateway.request("POST", "https://a.test/v1/chat/completions",
                                         body={"model": "m"}, stream=True))
        assert "applied" in gateway.reload(text(number)).values()
    assert sanitized(gateway) or gateway.worker_memory() < 100 * MIB
    for request, response in zip(api.requests, responses):
        request.wire.send_chunk(json.dumps({"key": ENV["KEY"], "usage": {"prompt_tokens": 3}})[1:])
        request.wire.send_chunk("")
        assert (ENV["KEY"].encode() in b"".join(response.chunks())) == (not rule)
    for event in gateway.audit.wait_for(12, type="http", complete=True):
        assert event["rule"].startswith("https://a.test")
        assert event["url"] == "https://a.test/v1/chat/completions"
        assert event["secrets"] == (["key"] if rule else [])
    calls = gateway.audit.events(type="llm")
    assert [call["input_tokens"] for call in calls] == [3] * (12 if rule else 0)


def test_streams_to_an_origin_leave_descriptors_for_a_neighbour(downloads, fleet):
    gateway, hostile, quiet = fleet({"allow": ["big.test"]}, {"limits": {"connections": 50}},
                                    prefix=FEW_DESCRIPTORS)
    statuses = leave_unread(gateway, ["/plain"] * 5, hostile)
    assert gateway.get("https://big.test/small", proxy_headers=quiet).status == 200
    assert set(statuses) == {200, 429} and statuses.count(200) > 700
    assert "descriptors" in gateway.audit.wait(sandbox="hostile", status=429)["reason"]


@pytest.mark.parametrize("kind", ["silent", "identified", "tunnels"])
def test_connections_leave_descriptors_for_a_neighbour(downloads, fleet, kind):
    gateway, hostile, quiet = fleet({"allow": ["big.test", "tcp://big.test:80"]},
                                    prefix=["prlimit", "--nofile=256"])
    for _ in range(300):
        if kind == "silent":
            gateway.connect()
        elif (response := gateway.try_connect(f"big.test:{80 if kind == 'tunnels' else 443}",
                                              hostile)).status == 200 and kind == "tunnels":
            response.wire.send("GET /plain HTTP/1.0\r\n\r\n")
    assert gateway.get("https://big.test/small", proxy_headers=quiet).status == 200


def test_compressed_bodies_are_read_one_at_a_time(closed_port, fleet):
    gateway, hostile, quiet = fleet({"allow": [{"url": "http://a.test", "mcp": {"tools": []}}]})
    call = {"pad": [0] * 300_000, "method": "tools/call", "params": {"name": "x"}}
    body = gzip.compress(json.dumps(call).encode())
    wires = [gateway.connect() for _ in range(41)]
    gateway.get("http://b.test/", proxy_headers=quiet)  # By now they have all been accepted.
    with gateway.paused_worker():
        for wire in wires[:40]:
            wire.send_message("POST http://a.test/ HTTP/1.1",
                              {"Host": "a.test", **GZIP, **hostile}, body)
        wires[40].send_message("GET http://a.test/ HTTP/1.1", {"Host": "a.test", **quiet})
    order = [event["error"] for event in gateway.audit.wait_for(42, type="http")[1:]]
    assert order.index("connect_failed") < 39


def test_a_hostile_sandbox_fails_no_request_of_a_quiet_one(downloads, origin, fleet):
    origin("a.test", lambda request: Reply(200, str(len(request.body))), tls=False)
    rules = [{"url": "https://big.test", "inject": INJECT},
             {"url": "http://a.test", "block": ["secrets"]}]
    gateway, hostile, quiet = fleet({"allow": rules, **KEY}, env=ENV, prefix=FEW_DESCRIPTORS)
    # docs/limits.md: the base, 0.5 MiB for each descriptor, and one search of a 1 MiB body.
    bound = (32 + 1024 // 2 + 3) * MIB
    if not sanitized(gateway):
        resource.prlimit(gateway.worker_pid, resource.RLIMIT_DATA, (bound, bound))

    def be_quiet():
        assert gateway.get("https://big.test/small", proxy_headers=quiet).text == "ok"
        assert gateway.request("POST", "http://a.test/", body=bytes(100_000),
                               proxy_headers=quiet).text == "100000"

    def be_refused():
        with contextlib.suppress(ConnectionError, EOFError):
            gateway.get("http://b.test/" + "x" * 8000, proxy_headers=hostile)

    began = time.monotonic()
    with Load(be_quiet) as load, Load(be_refused) as refusals:
        for _ in range(30):
            post_without_waiting(gateway, hostile, COSTLY_BODY)
        statuses = leave_unread(gateway, ["/packed", "/plain", "/packed", "/packed"], hostile)
        for _ in range(200):
            gateway.connect().send_message("GET https://big.test/plain HTTP/1.1",
                                           {"Host": "big.test", **hostile})
        so_far = load.count
        wait_until(lambda: load.count >= so_far + 20 and refusals.count >= 200, "quiet requests")
    assert set(statuses) == {200, 429}
    assert sanitized(gateway) or gateway.worker_memory("VmHWM") < bound
    assert not gateway.audit.events(sandbox="quiet", verdict="deny")
    assert gateway.audit.path.stat().st_size < 3 * MIB + 100_000 * (time.monotonic() - began)

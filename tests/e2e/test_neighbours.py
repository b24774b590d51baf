"""What one sandbox can take of the gateway's memory, CPU, disk and descriptors, and what that
leaves for another."""
import base64
import contextlib
import gzip
import os
import random
import select
import signal
import time

import pytest

from harness.process import wait_until
from harness.tokens import Tokens, write_key

MIB = 1024 * 1024
TOKEN = "ghp_" + "a1B2c3" * 6
GZIP = {"Content-Encoding": "gzip"}
# About 1 KB, and as much work to search as a body of that size can be.
COSTLY_BODY = gzip.compress(b"sk-" * 340_000 + b" " + TOKEN.encode())


@pytest.fixture
def fleet(serve, yett, tmp_path):
    """Starts a gateway, and returns it with the logins of a hostile and a quiet sandbox."""
    def start(policy, gateway=None, **options):
        identity = {"tokens": {"keys": [write_key(tmp_path / "token.key")]}}
        started = serve({**policy, "gateway": {"identity": identity, **(gateway or {})}}, **options)
        tokens = Tokens(yett, started.policy_path)
        return started, tokens.login("hostile"), tokens.login("quiet")
    return start


@contextlib.contextmanager
def paused_worker(gateway):
    """The worker then finds all that was sent meanwhile at once, in order."""
    os.kill(gateway.worker_pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(gateway.worker_pid, signal.SIGCONT)


def post_without_waiting(gateway, login, body):
    wire = gateway.connect()
    wire.send_message("POST http://a.test/ HTTP/1.1", {"Host": "a.test", **GZIP, **login}, body)
    return wire


def test_searches_stall_no_neighbour_and_are_charged(origin, fleet):
    origin("a.test", tls=False)
    gateway, hostile, quiet = fleet({"allow": [{"url": "http://a.test", "block": ["secrets"]}],
                                     "budget": {"requests": 8}})
    with paused_worker(gateway):
        wires = [post_without_waiting(gateway, hostile, COSTLY_BODY) for _ in range(8)]
        neighbour = post_without_waiting(gateway, quiet, gzip.compress(b"hello"))
    assert neighbour.read_response().status == 200
    assert len(select.select([wire.socket for wire in wires], [], [], 0)[0]) < 4
    assert [wire.read_response().json()["error"] for wire in wires] == ["blocked"] * 8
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

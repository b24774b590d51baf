"""Rates and budgets that replicas share through a real redis-server."""
import concurrent.futures
import contextlib
import signal
import subprocess
import time

import pytest

from harness import need
from harness.llm import Models
from harness.process import free_port, wait_until
from test_budgets import refusal_after_one_a_second

URL = "http://a.test/"
PASSWORD = "the-store-password"
CALL = {"model": "gpt"}


class Store:
    def __init__(self, spawn, site):
        self.spawn, self.site = spawn, site
        self.address, self.port = site.address("store.test"), free_port()
        self.start()

    def start(self, *flags, until="Ready to accept"):
        """It listens before it has read and synced its files, and may not answer meanwhile."""
        self.server = self.spawn(
            [need("redis-server"), "--bind", self.address, "--port", self.port, "--dir",
             self.site.path, "--save", "", "--appendonly", "yes", "--appendfsync", "no",
             "--requirepass", PASSWORD, "--user", "yett", "on", f">{PASSWORD}", "~team:*", "+@all",
             *flags],
            port=self.port, address=self.address)
        wait_until(lambda: until in self.server.stdout, lambda: self.server.stdout)

    def ask(self, *words):
        return subprocess.run(
            [need("redis-cli"), "-h", self.address, "-p", str(self.port), "-n", "3", *words],
            env={"REDISCLI_AUTH": PASSWORD}, check=True, text=True, capture_output=True
        ).stdout.strip().splitlines()

    def settings(self, **more):
        return {"url": f"redis://store.test:{self.port}/3", "user": "yett", "prefix": "team",
                "password": {"env": "PASSWORD"}, **more}


@pytest.fixture
def store(spawn, site):
    return Store(spawn, site)


@pytest.fixture
def replica(store, origin, serve):
    origin(["a.test", "free.test"], Models(), tls=False)

    def start(budget=None, password=PASSWORD, on_error="deny", **rule):
        policy = {"allow": [{"url": "http://a.test", **rule}, "http://free.test"], "budget": budget,
                  "gateway": {"store": store.settings(on_error=on_error), "workers": 2}}
        return serve(policy, env={"PASSWORD": password})
    return start


def call(gateway):
    return gateway.request("POST", URL + "v1/chat/completions", body=CALL)


def test_replicas_share_a_budget_of_requests_exactly(replica):
    gateways = [replica({"requests": 30}) for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: gateways[i % 2].get(URL).status, range(80)))
    assert sorted(results) == [200] * 30 + [429] * 50


def test_replicas_share_a_rate_whose_key_expires(replica, store):
    first, second = replica(rate="3/min"), replica(rate="3/min")
    assert [gateway.get(URL).status for gateway in (first, second, first)] == [200] * 3
    store.ask("SCRIPT", "FLUSH")
    refused = second.get(URL)
    assert refused.json()["error"] == "rate_limited"
    assert 10 <= int(refused.headers["retry-after"]) <= 20
    key, = store.ask("KEYS", "team:rate:*")
    assert 0 < int(store.ask("PTTL", key)[0]) <= 60000


def test_replicas_share_tokens_and_upload(replica, store):
    first, second = [replica({"tokens": 80, "upload": 100}, meter="openai") for _ in range(2)]
    assert [call(first).status, call(second).status] == [200, 200]
    key, = store.ask("KEYS", "team:budget:*")
    wait_until(lambda: store.ask("HMGET", key, "tokens", "upload") == ["84", "32"], "the charges")
    assert "80 tokens" in call(first).json()["reason"]
    assert first.request("PUT", "http://free.test/", body=b"0" * 69).status == 429
    assert first.request("PUT", "http://free.test/", body=iter([b"0" * 69])).status == 429
    assert first.request("PUT", "http://free.test/", body=b"{}".ljust(68)).status == 200


def test_a_shared_period_ends_for_all(replica, store):
    first, second = [replica({"requests": 1, "per": "1s"}) for _ in range(2)]
    assert refusal_after_one_a_second([first, second], URL).headers["retry-after"] == "1"
    time.sleep(1)
    assert store.ask("KEYS", "team:budget:*") == []
    assert second.get(URL).status == 200


def test_a_stopped_store_fails_limited_rules_closed_and_recovers(replica, store):
    gateway = replica({"tokens": 80}, meter="openai")
    assert call(gateway).status == 200
    wait_until(lambda: store.ask("KEYS", "team:budget:*"), "the charge")
    store.server.stop()
    refused = call(gateway)
    assert (refused.status, refused.json()["error"]) == (503, "store_unavailable")
    assert gateway.get("http://free.test/").status == 200
    store.start()
    wait_until(lambda: call(gateway).status == 200, "the store to be used again")
    wait_until(lambda: call(gateway).status != 503, "the other thread to use it")
    wait_until(lambda: call(gateway).status == 429, "the budget to be spent")
    assert "the store cannot be used" in gateway.stderr


def test_a_store_that_hangs_is_given_up_on(replica, store):
    gateway = replica(rate="100/s")
    assert gateway.get(URL).status == 200
    store.server.send_signal(signal.SIGSTOP)
    try:
        with gateway.connect() as impatient:
            impatient.send(f"POST {URL} HTTP/1.1\r\nHost: a.test\r\nContent-Length: 9\r\n\r\n")
        started = time.monotonic()
        assert gateway.get(URL).status == 503
        assert time.monotonic() - started < 4
    finally:
        store.server.send_signal(signal.SIGCONT)
    wait_until(lambda: gateway.get(URL).status == 200, "the store to be used again")


def test_on_error_allow_counts_alone_and_catches_up(replica, store):
    gateway = replica({"requests": 3}, on_error="allow")
    assert gateway.get(URL).status == 200
    store.server.stop()
    assert [gateway.get(URL).status for _ in range(3)] == [200, 200, 429]
    store.start()

    def caught_up():
        with contextlib.suppress(subprocess.CalledProcessError):
            return store.ask("HGET", "team:budget:default::default", "requests") == ["3"]
    wait_until(caught_up, "the requests to be charged")


def test_a_wrong_password_fails_closed_and_is_never_shown(replica):
    gateway = replica(rate="100/s", password="not-the-password")
    assert gateway.get(URL).status == 503
    wait_until(lambda: "WRONGPASS" in gateway.stderr, "the cause")
    assert "not-the-password" not in gateway.stderr + gateway.audit.text


def test_a_reload_can_add_and_remove_the_store(replica, store):
    gateway = replica({"requests": 1})
    assert [gateway.get(URL).status for _ in range(2)] == [200, 429]
    alone = {"allow": ["http://a.test"], "budget": {"requests": 2}, "gateway": {"workers": 2}}
    gateway.reload(alone)
    assert [gateway.get(URL).status for _ in range(2)] == [200, 429]
    alone["gateway"]["store"] = store.settings(prefix="team:other")
    gateway.reload(alone)
    assert [gateway.get(URL).status for _ in range(3)] == [200, 200, 429]

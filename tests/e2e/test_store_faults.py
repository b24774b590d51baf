"""How long counters live in a real redis-server, and what yett says when it is set up wrongly."""
import concurrent.futures
import pathlib
import re
import signal
import time

import pytest

from harness.process import wait_until
from harness.tokens import Tokens, write_key
from test_store import PASSWORD, Store

URL = "http://a.test/"
DOCS = pathlib.Path(__file__).parents[2] / "docs/govern.md"
LATE_SECONDS = 2  # A key ends later than its sandbox by as long as the store took to answer.


@pytest.fixture
def store(spawn, site):
    return Store(spawn, site)


@pytest.fixture
def start(store, origin, serve, tmp_path, yett):
    origin("a.test", tls=False)
    key = write_key(tmp_path / "token.key")

    def started(requests=2, identity=None, rate=None, on_error="deny", workers=2):
        rule = {"url": "http://a.test", **({"rate": rate} if rate else {})}
        gateway = serve({"allow": [rule], "budget": {"requests": requests}, "gateway": {
            "store": store.settings(on_error=on_error), "workers": workers,
            "identity": identity or {"tokens": {"keys": [key]}}}}, env={"PASSWORD": PASSWORD})
        gateway.tokens = Tokens(lambda *words: yett(*words, env={"PASSWORD": PASSWORD}),
                                gateway.policy_path)
        wait_until(lambda: gateway.admin("/readyz").status == 200)
        return gateway
    return started


def statuses(gateway, login, count, url=URL):
    return [gateway.request("GET", url, proxy_headers=login).status for _ in range(count)]


def sleep_until(moment):
    time.sleep(max(moment - time.monotonic(), 0))


@pytest.mark.slow
@pytest.mark.parametrize("url, status", [(URL, 429), ("http://yett.internal/", 200)])
def test_a_fresh_token_keeps_the_spent_budget_on_every_replica(start, url, status):
    first, second = start(), start()
    short, fresh = first.tokens.login("job", ttl="8s"), first.tokens.login("job")
    minted = time.monotonic()
    assert statuses(first, short, 3) == [200, 200, 429]
    assert statuses(first, fresh, 1, url) == [status]
    sleep_until(minted + 8 + LATE_SECONDS)
    assert statuses(second, fresh, 1) + statuses(first, fresh, 1) == [429, 429]


@pytest.mark.slow
def test_a_budget_ends_with_the_last_token(start):
    gateway = start()
    assert statuses(gateway, gateway.tokens.login("job", ttl="8s"), 3) == [200, 200, 429]
    gateway.audit.wait(event="end", reason="expired")
    time.sleep(LATE_SECONDS)
    assert statuses(gateway, gateway.tokens.login("job"), 3) == [200, 200, 429]


def test_revoking_ends_the_budget_and_the_rates(start):
    gateway = start(rate="2/1h")
    for ends in (1, 2):
        assert statuses(gateway, gateway.tokens.login("job"), 3) == [200, 200, 429]
        gateway.tokens.revoke("job")
        gateway.audit.wait_for(ends, event="end")


@pytest.mark.slow
def test_an_open_connection_keeps_the_budget_of_an_address_until_it_is_idle(start):
    identity = {"sources": [{"range": "127.0.0.0/8", "idle": "2s"}]}
    first, second = start(identity=identity), start(identity=identity)
    with first.connect() as wire:
        assert [wire.request("GET", URL, "a.test").status for _ in range(3)] == [200, 200, 429]
        time.sleep(3)
        assert statuses(second, {}, 1) == [429]
    first.audit.wait(event="end", reason="idle")
    second.audit.wait(event="end", reason="idle")
    time.sleep(2 + LATE_SECONDS)  # An open connection is renewed for two more sweeps.
    assert statuses(first, {}, 3) == [200, 200, 429]


def test_a_key_of_the_last_release_is_read(start, store):
    gateway, key = start(), "team:budget:token::job"
    login = gateway.tokens.login("job")
    store.ask("HSET", key, "start", "1", "requests", "1", "upload", "0", "tokens", "0", "usd", "0")
    store.ask("PEXPIRE", key, "9000")
    assert statuses(gateway, login, 2) == [200, 429]
    assert int(store.ask("PTTL", key)[0]) > 800_000


@pytest.mark.slow
@pytest.mark.parametrize("on_error, status, spent", [("deny", 503, "1"), ("allow", 200, "4")])
def test_a_frozen_store_counts_only_the_requests_that_were_served(start, store, on_error, status,
                                                                  spent):
    gateway = start(requests=1000, on_error=on_error, workers=1)
    login = gateway.tokens.login("job")
    assert statuses(gateway, login, 1) == [200]
    store.server.send_signal(signal.SIGSTOP)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda _: statuses(gateway, login, 1), range(3))) == [[status]] * 3
    finally:
        store.server.send_signal(signal.SIGCONT)
    other = gateway.tokens.login("other")
    wait_until(lambda: statuses(gateway, other, 1) == [200] and "in use again" in gateway.stderr)
    assert store.ask("HGET", "team:budget:token::job", "requests") == [spent]


def test_a_store_that_may_evict_draws_a_warning(start, store):
    quiet = start(workers=1)  # So that the thread which checks has connected by its first answer.
    assert statuses(quiet, quiet.tokens.login("job"), 1) == [200]
    store.ask("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    gateway = start()
    wait_until(lambda: "maxmemory-policy is volatile-lru" in gateway.stderr, "the warning")
    assert "maxmemory" not in quiet.stderr


def documented_commands():
    return re.search(r"^user yett on .*", DOCS.read_text(), re.MULTILINE)[0].split()[5:]


def test_the_documented_acl_is_enough(start, store, yett):
    store.ask("ACL", "SETUSER", "yett", "-@all", *documented_commands())
    gateway = start(rate="9/s")
    assert statuses(gateway, gateway.tokens.login("job"), 3) == [200, 200, 429]
    gateway.tokens.revoke("job")
    gateway.audit.wait(event="end", reason="revoked")
    assert store.ask("ACL", "LOG") == [] and "store" not in gateway.stderr


@pytest.mark.parametrize("command", ["time", "hset", "evalsha", "xread", "ping"])
def test_a_command_that_the_acl_lacks_is_named(start, store, command):
    gateway = start()
    store.ask("ACL", "SETUSER", "yett", f"-{command}")
    store.ask("CLIENT", "KILL", "USER", "yett")
    login = gateway.tokens.login("job")
    wait_until(lambda: statuses(gateway, login, 1) and
               re.search(f"NOPERM[^\n]*{command}[^\n]*ACL", gateway.stderr, re.I), "the cause")


def test_a_store_that_is_loading_or_full_is_said_to_be(start, store):
    gateway = start(requests=1000)
    login = gateway.tokens.login("job")
    store.ask("CONFIG", "SET", "maxmemory", "1")
    assert statuses(gateway, login, 1) == [503]
    wait_until(lambda: "raise its maxmemory" in gateway.stderr, "the cause")
    store.ask("CONFIG", "SET", "maxmemory", "0")

    store.ask("EVAL", "for i = 1, 30000 do redis.call('SET', i, ('x'):rep(100)) end", "0")
    store.server.stop()
    store.start("--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024",
                until="Server initialized")
    wait_until(lambda: "still loading its data" in gateway.stderr, "the cause")
    assert "password" not in gateway.stderr

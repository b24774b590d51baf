"""`rate`, and budgets of requests and upload."""
import concurrent.futures
import contextlib
import itertools
import time

from harness import Reply
from harness.process import wait_until

URL = "https://a.test/"


def statuses(gateway, count, url=URL):
    return [gateway.get(url).status for _ in range(count)]


def refusal_after_one_a_second(gateways, url):
    """Asks each in turn. That takes two requests, unless the period ends between them."""
    began = time.monotonic()
    for granted, gateway in enumerate(itertools.islice(itertools.cycle(gateways), 10)):
        if (response := gateway.get(url)).status != 200:
            break
    assert response.status == 429 and 1 <= granted <= 1 + time.monotonic() - began
    return response


def test_a_rate_permits_a_burst_and_says_how_long_to_wait(origin, serve):
    api = origin("a.test")
    gateway = serve({"allow": ["a.test", {"url": URL + "slow/**", "rate": "2/min"}]})
    assert statuses(gateway, 3, URL + "slow/x") == [200, 200, 429]
    refused = gateway.get(URL + "SLOW//x")
    assert (refused.status, refused.refused, refused.json()["error"]) == (429, True, "rate_limited")
    assert 20 <= int(refused.headers["retry-after"]) <= 30
    assert "2 requests in 60 s" in refused.json()["reason"]
    assert gateway.get(URL + "other").status == 200
    assert len(api.requests) == 3


def test_counters_survive_a_reload(origin, serve):
    origin(["a.test", "b.test"])
    rated = {"url": "https://a.test", "rate": "1/h"}
    gateway = serve({"allow": [rated], "budget": {"requests": 2}})
    assert statuses(gateway, 2) == [200, 429]
    gateway.reload({"allow": ["b.test", rated], "budget": {"requests": 3}})
    assert gateway.get(URL).json()["error"] == "rate_limited"
    assert statuses(gateway, 3, "https://b.test/") == [200, 200, 429]
    spent = gateway.get("https://b.test/")
    assert spent.json()["error"] == "budget_spent" and "retry-after" not in spent.headers


def test_a_budget_with_a_period_comes_back(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"], "budget": {"requests": 1, "per": "1s"}})
    wait = refusal_after_one_a_second([gateway], "http://a.test/").headers["retry-after"]
    assert wait == "1"
    time.sleep(int(wait))
    assert gateway.get("http://a.test/").status == 200


def test_threads_share_one_budget_and_refusals_cost_none_of_it(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": [{"url": "http://a.test", "mcp": {"tools": []}}],
                     "budget": {"requests": 25}, "gateway": {"workers": 2}})
    call = {"method": "tools/call", "params": {"name": "x"}}
    assert gateway.request("POST", "http://a.test/", body=call).status == 403
    gateway.audit.wait(type="http", status=403)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: gateway.get("http://a.test/").status, range(60)))
    assert sorted(results) == [200] * 25 + [429] * 35


def test_upload_is_refused_whole_if_its_length_is_known(origin, serve):
    api = origin("a.test")
    gateway = serve({"allow": ["a.test"], "budget": {"upload": 1000}})
    results = [gateway.request("PUT", URL, body=b"x" * size).status for size in (600, 401, 400, 1)]
    assert results == [200, 429, 200, 429]
    assert gateway.get(URL).status == 200
    assert [len(request.body) for request in api.requests] == [600, 400, 0]


def test_a_streamed_upload_is_cut_at_the_budget(origin, serve):
    received = []

    def count(request):
        received.extend(map(len, request.chunks()))
        return Reply()

    origin("a.test", count, streaming=True)
    gateway = serve({"allow": ["a.test"], "budget": {"upload": 5000}})
    response = gateway.request("PUT", URL, body=iter([b"x" * 1000] * 6))
    assert (response.status, response.json()["error"]) == (429, "budget_spent")
    assert sum(received) <= 5000


def test_tunnels_count_as_requests_and_upload(raw_origin, serve):
    received = []
    raw_origin("db.test", lambda wire: received.extend(iter(wire.read, b"")), port=5432)
    gateway = serve({"allow": ["tcp://db.test:5432"], "budget": {"requests": 1, "upload": 10}})
    tunnel = gateway.tunnel("db.test:5432")
    tunnel.send(b"0123456789")
    wait_until(lambda: received, "the first bytes")
    with contextlib.suppress(ConnectionError):
        tunnel.send(b"!")
    assert tunnel.is_closed()
    assert b"".join(received) == b"0123456789"
    gateway.audit.wait(type="tcp", error="budget_spent")
    assert gateway.try_connect("db.test:5432").status == 429

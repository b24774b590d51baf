"""Parallel calls under a budget of tokens or money. Each call uses 42 tokens."""
import concurrent.futures
import json
import threading
import time

import pytest

from harness.llm import Models
from harness.process import PATIENCE, wait_until

URL = "http://a.test/v1/chat/completions"
CALL = {"model": "gpt", "max_tokens": 12, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def start(origin, serve):
    def started(budget, before_answer):
        def handler(request):
            before_answer()
            return Models()(request)
        server = origin("a.test", handler, tls=False)
        return server, serve({"allow": [{"url": "http://a.test", "meter": "openai"}],
                              "prices": {"gpt": {"input": 1000, "cached": 1000, "output": 1000}},
                              "budget": budget, "gateway": {"workers": 2}})
    return started


def call_at_once(gateway, count, body=CALL):
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: gateway.request("POST", URL, body=body), range(count)))


@pytest.mark.parametrize("budget", [{"tokens": 200}, {"usd": 0.2}], ids=["tokens", "usd"])
@pytest.mark.parametrize("body", [CALL, {"model": "gpt"}], ids=["maximum", "no_maximum"])
def test_as_many_calls_pass_in_parallel_as_one_after_another(start, budget, body):
    server, gateway = start({**budget, "requests": 100}, lambda: time.sleep(0.1))
    responses = call_at_once(gateway, 16, body)
    assert sorted(one.status for one in responses) == [200] * 5 + [429] * 11
    assert all("has spent its budget" in one.json()["reason"]
               for one in responses if one.status == 429)
    assert len(server.requests) == 5
    assert gateway.get("http://yett.internal/").json()["budget"]["requests"] == 95


def test_calls_that_surely_fit_do_not_wait_for_each_other(start):
    barrier = threading.Barrier(8, timeout=PATIENCE)
    _, gateway = start({"tokens": 1000}, barrier.wait)
    assert [one.status for one in call_at_once(gateway, 8)] == [200] * 8


def test_a_call_waits_across_a_reload(start):
    answer = threading.Event()
    server, gateway = start({"tokens": 50}, lambda: answer.wait(PATIENCE))
    body = json.dumps(CALL)
    request = f"POST {URL} HTTP/1.1\r\nHost: a.test\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with gateway.connect() as first:
        first.send(request)
        wait_until(lambda: server.requests, "the first call")
        with gateway.connect() as third:
            third.send(request)
            time.sleep(0.2)
            gateway.reload({"allow": [{"url": "http://a.test", "meter": "openai"}],
                            "budget": {"tokens": 51}, "gateway": {"workers": 2}})
            assert len(server.requests) == 1
            answer.set()
            assert [wire.read_response().status for wire in (first, third)] == [200, 200]
    assert gateway.request("POST", URL, body=CALL).status == 429

"""`meter`, `models`, `prices`, and budgets of tokens and money."""
import gzip
import json
import pathlib
import time

import pytest

from harness import Reply, isolation, need
from harness.llm import CHAT_USAGE, Models, event
from harness.origins import Cut

HERE = pathlib.Path(__file__).parent
RECORDINGS = HERE.parent.parent.parent / "shared/data/llm"
API = "https://llm.test"
CHAT = API + "/v1/chat/completions"
GEMINI = API + "/v1beta/models/pro:generateContent"
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HELLO = {"model": "gpt", "messages": [{"role": "user", "content": "Hi"}]}


def policy(budget=None, prices=None, **rule):
    return {"allow": [{"url": API, "meter": "openai", **rule}], "budget": budget, "prices": prices}


def counts(record):
    return record["input_tokens"], record["output_tokens"]


def refusal(response):
    return response.status, response.json()["error"]


def test_real_sdks_are_counted_and_raise_their_own_error_on_a_spent_budget(origin, serve):
    python = need(isolation.TOOLS + "/bin/python")
    api = origin(["openai.test", "anthropic.test"], Models())
    gateway = serve({"allow": [{"url": "https://openai.test", "meter": "openai"},
                               {"url": "https://anthropic.test", "meter": "anthropic"}],
                     "budget": {"tokens": 7 * 42 + 30}})
    done = gateway.client([python, HERE / "programs/sdk_calls.py"])
    assert done.stdout.splitlines() == [
        "Hello there", "Hello there", "42", "Hello there", "response.completed", "Hello there",
        "Hello there", "[0.5]", "openai budget_spent", "anthropic budget_spent"], done.stderr
    records = gateway.audit.wait_for(8, type="llm")
    assert sorted(map(counts, records)) == [(30, 0)] + [(30, 12)] * 7
    assert not any(record["estimated"] or "prompt" in record for record in records)
    assert len(api.requests) == 8
    assert len(gateway.audit.wait_for(2, type="http", status=429)) == 2, "the SDKs retried"


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the recordings are not here")
def test_recorded_streams_pass_unchanged_and_are_counted(origin, serve):
    expected = {"anthropic/tool_use_response.sse": (377, 65), "openai-chat/2018.sse": (44, 16)}
    origin("llm.test", lambda request: Reply(200, (
        bytes([byte]) for byte in (RECORDINGS / request.query).read_bytes())))
    gateway = serve(policy())
    for name in expected:
        response = gateway.request("POST", f"{API}/v1/messages?{name}", JSON, HELLO)
        assert response.body == (RECORDINGS / name).read_bytes()
    assert list(map(counts, gateway.audit.wait_for(2, type="llm"))) == list(expected.values())


@pytest.mark.parametrize("query", ["", "?alt=sse"])
def test_gemini_is_counted_and_names_its_model_in_the_path(origin, serve, query):
    origin("llm.test", Models())
    gateway = serve(policy(meter="gemini", models="flash*"))
    url = API + "/v1beta/models/{}:generateContent" + query
    assert gateway.request("POST", url.format("flash-3"), JSON, {}).status == 200
    assert gateway.request("POST", url.format("pro"), JSON, {"model": "flash"}).status == 403
    record = gateway.audit.wait(type="llm", provider="gemini", model="flash-3", cached_tokens=10)
    assert counts(record) == (30, 12)


def test_usage_is_asked_for_whatever_the_client_says(origin, serve):
    api = origin("llm.test", Models())
    gateway = serve(policy())
    variants = [{}, {"stream_options": None}, {"stream_options": {"include_usage": False, "x": 1}}]
    for extra in variants:
        body = gzip.compress(json.dumps({**HELLO, "stream": True, **extra}).encode())
        response = gateway.request("POST", CHAT, {"Content-Encoding": "gzip"}, body)
        assert "usage" not in response.text and response.text.endswith("[DONE]\n\n")
    assert api.requests[2].json() == {**HELLO, "stream": True,
                                      "stream_options": {"include_usage": True, "x": 1}}
    assert list(map(counts, gateway.audit.wait_for(3, type="llm"))) == [(30, 12)] * 3


def test_a_compressed_reply_is_counted(origin, serve):
    body = json.dumps({"usage": CHAT_USAGE}).encode()
    reply = Reply(200, gzip.compress(body), {"Content-Encoding": "gzip"})
    api = origin("llm.test", lambda _: reply)
    gateway = serve(policy())
    assert gateway.request("POST", CHAT, {"Accept-Encoding": "br, zstd"}, HELLO).body == body
    assert "br" not in api.requests[0].headers.get("accept-encoding", "")
    assert counts(gateway.audit.wait(type="llm")) == (30, 12)


def test_hanging_up_is_charged_an_estimate(origin, serve):
    def stall():
        yield event({"choices": [{"delta": {"content": "the whole answer"}}]})
        for _ in range(1500):
            time.sleep(0.02)
            yield ": thinking\n\n"
        yield event({"choices": [], "usage": CHAT_USAGE})

    origin("llm.test", lambda _: Reply(200, stall()))
    gateway = serve(policy({"tokens": 500}))
    body = json.dumps({**HELLO, "stream": True, "max_tokens": 450}).ljust(200)
    response = gateway.request("POST", CHAT, JSON, body, stream=True)
    assert b"the whole answer" in next(response.chunks())
    response.wire.close()
    record = gateway.audit.wait(type="llm")
    assert counts(record) == (None, None)
    assert (record["estimated"], record["charged_tokens"]) == (True, 200 // 4 + 450)
    assert refusal(gateway.request("POST", CHAT, JSON, HELLO)) == (429, "budget_spent")


@pytest.mark.parametrize("maximum, output", [
    ({"max_tokens": 10, "n": 3}, 30), ({"max_tokens": 1, "max_completion_tokens": "9000"}, 4096)])
def test_an_estimate_is_capped_only_by_a_maximum_that_binds(origin, serve, maximum, output):
    zeros = event({"choices": [{}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}})
    origin("llm.test", lambda _: Reply(200, zeros))
    gateway = serve(policy())
    gateway.request("POST", CHAT, JSON, json.dumps({**HELLO, **maximum}).ljust(200))
    assert gateway.audit.wait(type="llm", estimated=True)["charged_tokens"] == 200 // 4 + output


def test_a_cut_stream_keeps_its_known_input_and_an_error_costs_nothing(origin, serve):
    def cut():
        yield event({"type": "message_start", "message": {"usage": {"input_tokens": 7}}})
        raise Cut

    replies = [Reply(529, {"error": "overloaded"}), Reply(200, cut())]
    origin("llm.test", lambda _: replies.pop(0))
    gateway = serve(policy(meter="anthropic"))
    assert gateway.request("POST", API + "/v1/messages", JSON, HELLO).status == 529
    with pytest.raises((EOFError, OSError)):
        gateway.request("POST", API + "/v1/messages", JSON, {**HELLO, "max_tokens": 20})
    gateway.audit.wait(type="llm", status=529, charged_tokens=0, estimated=False)
    gateway.audit.wait(type="llm", input_tokens=7, output_tokens=None, charged_tokens=27)


def test_routes_that_hide_their_spending_are_closed_by_a_token_budget(origin, serve):
    api = origin("llm.test", Models())
    gateway = serve(policy({"tokens": 1}, websocket=True))
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert refusal(gateway.get(API + "/ws/Live", upgrade)) == (403, "unmetered")
    for path in "/v1/batches", "/v1/messages/batches", "/v1/%42atches/", "/v1/threads/files/runs":
        assert refusal(gateway.request("POST", API + path, JSON, HELLO)) == (403, "unmetered")
    for stream in False, True:
        body = {**HELLO, "background": True, "stream": stream}
        assert refusal(gateway.request("POST", API + "/v1/responses", JSON, body))[1] == "unmetered"
    unlabelled = gateway.request("POST", API + "/v1beta/interactions", {}, b'{"background": true}')
    assert refusal(unlabelled) == (403, "unmetered")
    for query, mask in ("?fields=a", {}), ("?a=b&%24fields=a", {}), ("", {"X-Goog-FieldMask": "a"}):
        assert refusal(gateway.request("POST", GEMINI + query, mask, {})) == (403, "unmetered")
    assert not api.requests

    assert gateway.request("POST", API + "/v1/audio/new", {}, b"{}").status == 200
    gateway.audit.wait(type="llm", estimated=True)
    assert gateway.request("POST", API + "/v1/files/../chat/completions", JSON, HELLO).status == 429
    assert gateway.request("POST", API + "/v1/messages/count_tokens", JSON, HELLO).status == 200
    assert gateway.get(API + "/v1/models").status == 200
    assert gateway.get(GEMINI + "?$httpMethod=POST").status == 429

    gateway.reload(policy())
    assert gateway.request("POST", API + "/v1/batches", JSON, HELLO).status == 200


def test_money_is_counted_from_the_price_table(origin, serve):
    origin("llm.test", Models())
    gateway = serve(policy({"usd": 0.0002}, {"gpt": {"input": 1, "cached": 0.1, "output": 8}}))
    unpriced = gateway.request("POST", CHAT, JSON, {**HELLO, "model": "other"})
    assert refusal(unpriced) == (403, "unmetered") and "prices" in unpriced.json()["hint"]
    responses = [gateway.request("POST", CHAT, JSON, HELLO) for _ in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    assert "0.0002 usd" in responses[2].json()["reason"]
    gateway.audit.wait_for(2, type="llm", model="gpt-2026", usd=0.000117)


def test_only_listed_models_pass_however_the_body_is_written(origin, serve):
    api = origin("llm.test", Models())
    gateway = serve({"allow": [API, {"url": API + "/v1/**", "models": ["gpt-5*"]}]})
    cases = [
        ('{"model": "gpt-4"}', JSON, "model_refused"),
        ('{"input": {"model": "gpt-5"}}', JSON, "model_refused"),
        (gzip.compress(b'{"model": "gpt-4"}'), {"Content-Encoding": "gzip"}, "model_refused"),
        ('{"model": "gpt-5", "model": "gpt-4"}', JSON, "body_unreadable"),
        ('{"model": "gpt-5", "MODEL": "gpt-4"}', JSON, "body_unreadable"),
        ('{"model": "gpt-5", "top_p": 1, "top_p": 0}', JSON, "body_unreadable"),
        ({"model": "gpt-5", **dict.fromkeys(map(str, range(128)))}, JSON, "body_unreadable"),
        ({"model": "gpt-5", " " * 256 + "model": "gpt-4"}, JSON, "body_unreadable"),
        ('{"model": "gpt-5", "a": "&model=gpt-4&"}', FORM, "body_unreadable"),
        ({"model": "gpt-5", "models": ["gpt-5", "gpt-4"]}, JSON, "model_refused"),
        ({"model": "gpt-5", "fallbacks": [{"model": "gpt-4"}]}, JSON, "model_refused"),
        ({"model": "gpt-5", "tools": [{"type": "a"}, {"model": "gpt-4"}]}, JSON, "model_refused"),
        ('{"model": ["gpt-5"]}', JSON, "body_unreadable"),
        ('[{"model": "gpt-5"}]', JSON, "body_unreadable"),
        ('{"model": "gpt-5"', JSON, "body_unreadable"),
        ('{"model": "gpt-5"}', {"Content-Encoding": "zstd"}, "body_unreadable"),
        ('{"model": "gpt-5"}', {"Content-Type": "text/json; charset=utf-7"}, "body_unreadable"),
    ]
    for body, headers, error in cases:
        assert gateway.request("POST", CHAT, headers, body).json()["error"] == error, body
    batch = gateway.request("POST", API + "/v1/batches", JSON, {"model": "gpt-5"})
    assert refusal(batch) == (403, "model_refused")
    assert not api.requests

    with_image = json.dumps({"image": "A" * 20_000_000, "model": "gpt-5-mini"}).encode()
    assert gateway.request("POST", CHAT, JSON, with_image).status == 200
    assert api.requests[0].body == with_image
    tools = [{"name": "a", "parameters": {"model": "car"}}, {"name": "b", "model": "gpt-5"}]
    assert gateway.request("POST", CHAT, FORM, {"model": "gpt-5", "tools": tools}).status == 200


def test_prompts_are_recorded_by_opt_in_capped_and_scrubbed(origin, serve):
    key, token = "the-real-key-0123456789", "ghp_" + "a1" * 20
    origin("llm.test", Models(["It is ", key[:9], key[9:], ". ", "long " * 9000]))
    rule = {"meter": {"provider": "openai", "prompts": True},
            "inject": {"headers": {"Authorization": "Bearer ${key}"}}}
    gateway = serve({**policy(**rule), "secrets": {"key": {"env": "KEY"}}}, env={"KEY": key})
    messages = [{"role": "system", "content": "old " * 9000},
                {"role": "user", "content": [{"type": "text", "text": f"Is {token} mine?"}]}]
    gateway.request("POST", CHAT, JSON, {"model": "gpt", "messages": messages, "stream": True})
    record = gateway.audit.wait(type="llm")
    assert record["prompt"].endswith("old \nIs ghp[github_token] mine?")
    assert record["completion"].startswith("It is ") and ". long long" in record["completion"]
    assert 16000 < len(record["prompt"]) <= 16384 and 16000 < len(record["completion"]) <= 16384
    assert key not in gateway.audit.text and token not in gateway.audit.text

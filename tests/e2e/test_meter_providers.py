"""`meter` on each provider's own form of reply, and the prices of steps and of the cache."""
import base64
import json
import struct
import urllib.parse
import zlib

import pytest

from harness import Reply, isolation, need
from harness.llm import event

API = "https://llm.test"
JSON = {"Content-Type": "application/json"}
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.Acme-v1:0"


def events(*documents):
    return "".join(map(event, documents))


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def aws_event(kind, payload):
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value))
                       + value.encode() for name, value in fields.items())
    body = headers + json.dumps(payload).encode()
    start = struct.pack(">II", len(body) + 16, len(headers))
    start += struct.pack(">I", zlib.crc32(start)) + body
    return start + struct.pack(">I", zlib.crc32(start))


def aws_chunks(*documents):
    return b"".join(aws_event("chunk", {"bytes": base64.b64encode(json.dumps(d).encode()).decode(),
                                        "p": "abc"}) for d in documents)


CHAT = {"prompt_tokens": 90, "completion_tokens": 12, "total_tokens": 102}
TEXT = {"choices": [{"delta": {"content": "Hi"}}]}
CONVERSE = {"inputTokens": 50, "outputTokens": 12, "totalTokens": 102,
            "cacheReadInputTokens": 30, "cacheWriteInputTokens": 10}
METRICS = {"inputTokenCount": 60, "outputTokenCount": 12, "cacheReadInputTokenCount": 30}
COHERE = {"billed_units": {"input_tokens": 90.0, "output_tokens": 12.0}, "cached_tokens": 448,
          "tokens": {"input_tokens": 560, "output_tokens": 20}}
INTERACTION = {"total_input_tokens": 9000, "total_output_tokens": 20, "total_thought_tokens": 30,
               "total_cached_tokens": 400, "total_tokens": 9050}
MESSAGE = [{"type": "message_start", "message": {"usage": {
    "input_tokens": 60, "cache_read_input_tokens": 30, "output_tokens": 1}}},
    {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 12}}]
VERTEX = "/v1/projects/p/locations/l/publishers/a/models/m"

# Path, reply, and the tokens of input, cache and output.
FORMS = {
    "deepseek": ("/chat/completions", {"usage": {**CHAT, "prompt_cache_hit_tokens": 64}},
                 (90, 64, 12)),
    "mistral": ("/v1/chat/completions",
                events({**TEXT, "usage": {**CHAT, "num_cached_tokens": 8}}), (90, 8, 12)),
    "groq": ("/openai/v1/chat/completions", events(TEXT, {**TEXT, "x_groq": {"usage": CHAT}}),
             (90, 0, 12)),
    "xai": ("/v1/chat/completions", {"usage": {**CHAT, "total_tokens": 202}}, (90, 0, 112)),
    "openrouter": ("/api/v1/chat/completions", ": OPENROUTER PROCESSING\n\n" + events(TEXT, {
        "usage": {**CHAT, "cost": 0.1, "prompt_tokens_details": {"cached_tokens": 5}}}),
        (90, 5, 12)),
    "azure": ("/openai/deployments/m/chat/completions", events(
        {"choices": [], "prompt_filter_results": []}, TEXT, {"choices": [], "usage": CHAT}),
        (90, 0, 12)),
    "voyage": ("/v1/embeddings", {"data": [], "usage": {"total_tokens": 90}}, (90, 0, 0)),
    "ollama chat": ("/api/chat", lines(
        {"message": {"content": "Hi"}, "done": False},
        {"message": {"content": ""}, "done": True, "prompt_eval_count": 90, "eval_count": 12}),
        (90, 0, 12)),
    "ollama embed": ("/api/embed", {"embeddings": [[0.5]], "prompt_eval_count": 90}, (90, 0, 0)),
    "ollama load": ("/api/generate", {"response": "", "done_reason": "load"}, (0, 0, 0)),
    "cohere chat": ("/v2/chat", {"message": {"content": []}, "usage": COHERE}, (90, 0, 12)),
    "cohere stream": ("/v2/chat", events({"type": "message-end", "delta": {"usage": COHERE}}),
                      (90, 0, 12)),
    "cohere v1": ("/v1/chat", lines({"text": "Hi"}, {"response": {"meta": COHERE}}), (90, 0, 12)),
    "cohere embed": ("/v2/embed", {"meta": {"billed_units": {"input_tokens": 90}}}, (90, 0, 0)),
    "cohere rerank": ("/v2/rerank", {"meta": {"billed_units": {"search_units": 1}}}, (0, 0, 0)),
    "gemini interaction": ("/v1beta/interactions", {"usage": INTERACTION}, (9000, 400, 50)),
    "gemini stream": ("/v1beta/interactions", events(
        {"event_type": "step.stop", "usage": {"total_input_tokens": 9900}},
        {"event_type": "interaction.completed", "interaction": {"usage": INTERACTION}}),
        (9000, 400, 50)),
    "gemini wrapped": ("/v1internal:streamGenerateContent", events({"response": {
        "usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 12}}}), (90, 0, 12)),
    "vertex embed": (VERTEX + ":predict", {"predictions": [
        {"embeddings": {"values": [0.5], "statistics": {"token_count": n}}} for n in (40, 50.0)]},
        (90, 0, 0)),
    "vertex claude": (VERTEX + ":streamRawPredict", events(*MESSAGE), (90, 30, 12)),
    "bedrock converse": ("/model/m/converse", {"usage": CONVERSE}, (90, 30, 12)),
    "bedrock stream": ("/model/m/converse-stream", aws_event("contentBlockDelta", {
        "delta": {"text": "Hi"}}) + aws_event("metadata", {"usage": CONVERSE}), (90, 30, 12)),
    "bedrock claude": ("/model/m/invoke-with-response-stream", aws_chunks(*MESSAGE), (90, 30, 12)),
    "bedrock llama": ("/model/m/invoke-with-response-stream", aws_chunks(
        {"generation": "x" * 300_000}, {"amazon-bedrock-invocationMetrics": METRICS}),
        (90, 30, 12)),
}


def counts(record):
    return record["input_tokens"], record["cached_tokens"], record["output_tokens"]


@pytest.mark.parametrize("piece_bytes", [7, 1 << 20])
def test_every_providers_reply_passes_unchanged_and_is_counted_exactly(origin, serve, piece_bytes):
    def body_of(name):
        body = FORMS[name][1]
        body = json.dumps(body) if isinstance(body, dict) else body
        return body if isinstance(body, bytes) else body.encode()

    def answer(request):
        body = body_of(request.json()["model"])
        size = max(piece_bytes, len(body) // 100)
        return Reply(200, (body[i:i + size] for i in range(0, len(body), size)))

    origin("llm.test", answer)
    gateway = serve({"allow": [{"url": API, "meter": "openai"}]})
    for number, (name, (path, _, expected)) in enumerate(FORMS.items()):
        assert gateway.request("POST", API + path, JSON, {"model": name}).body == body_of(name)
        record = gateway.audit.wait_for(number + 1, type="llm")[-1]
        assert (counts(record), record["estimated"]) == (expected, False), name
        assert record["charged_tokens"] == expected[0] + expected[2], name


BOTO = """
import boto3, sys
client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url="https://llm.test",
                      aws_access_key_id="a", aws_secret_access_key="b")
for event in client.converse_stream(modelId=sys.argv[1], messages=[])["stream"]:
    print(*event)
print(client.invoke_model(modelId=sys.argv[1], body="{}")["body"].read().decode())
"""


def test_boto_calls_a_model_by_its_arn(origin, serve):
    python = need(isolation.TOOLS + "/bin/python")
    headers = {"X-Amzn-Bedrock-Input-Token-Count": "7", "X-Amzn-Bedrock-Output-Token-Count": "3"}
    origin("llm.test", lambda request: Reply(200, "{}", headers) if request.path.endswith("invoke")
           else Reply(200, FORMS["bedrock stream"][1]))
    gateway = serve({"allow": [{"url": API, "meter": "bedrock", "models": [ARN]}],
                     "budget": {"usd": 1}, "prices": {ARN: {"input": 1}}})
    done = gateway.client([python, "-c", BOTO, ARN])
    assert done.stdout.split() == ["contentBlockDelta", "metadata", "{}"], done.stderr
    records = gateway.audit.wait_for(2, type="llm", provider="bedrock", model=ARN)
    assert sorted(map(counts, records)) == [(7, 0, 3), (90, 30, 12)]
    for other in ARN + "/../other", ARN[:-1]:
        url = f"{API}/model/{urllib.parse.quote(other, safe='')}/converse"
        assert gateway.request("POST", url, JSON, {}).status == 403


def test_mistral_is_not_sent_the_option_that_it_rejects(origin, serve):
    api = origin(["llm.test", "api.mistral.ai"], lambda _: Reply(200, FORMS["mistral"][1]))
    gateway = serve({"allow": [{"url": API, "meter": "mistral"},
                               {"url": "https://api.mistral.ai", "meter": "openai"}]})
    body = {"model": "m", "stream": True}
    for base in API, "https://api.mistral.ai":
        gateway.request("POST", base + "/v1/chat/completions", JSON, body)
    assert [request.json() for request in api.requests] == [body] * 2
    gateway.audit.wait_for(2, type="llm", input_tokens=90)


def test_each_step_and_each_kind_of_cache_has_its_own_price(origin, serve):
    main = {"input_tokens": 100, "output_tokens": 10}
    hour = {"cache_creation_input_tokens": 1000,
            "cache_creation": {"ephemeral_1h_input_tokens": 600}}
    cases = [
        ({**main, "iterations": [
            {"type": "compaction", "input_tokens": 200, "cache_read_input_tokens": 50_000,
             "output_tokens": 30}, main]}, 300 * 3 + 50_000 * 0.3 + 40 * 15),
        ({**main, "iterations": [
            {**main, "model": "small-20260101"},
            {"model": "large-20260101", "input_tokens": 1000, "output_tokens": 100}]},
         100 * 3 + 10 * 15 + 1000 * 10 + 100 * 50),
        ({"iterations": [{**main, "model": f"m{n}"} for n in range(20)]}, 2000 * 3 + 200 * 15),
        ({**main, **hour}, 100 * 3 + 10 * 15 + 400 * 4 + 600 * 6),
        ({"inputTokens": 0, "cacheWriteInputTokens": 30, "cacheDetails": [
            {"inputTokens": 10, "ttl": "1h"}, {"inputTokens": 20, "ttl": "5m"}]}, 10 * 6 + 20 * 4),
    ]
    origin("llm.test", lambda request: Reply(200, {"usage": cases[int(request.query)][0]}))
    small = {"input": 3, "cached": 0.3, "cache_write": 4, "cache_write_1h": 6, "output": 15}
    gateway = serve({"allow": [{"url": API, "meter": "anthropic"}], "budget": {"usd": 5},
                     "prices": {"small": small, "large": {"input": 10, "output": 50}}})
    for number, (_, millionths) in enumerate(cases):
        gateway.request("POST", f"{API}/v1/messages?{number}", JSON, {"model": "small"})
        record = gateway.audit.wait_for(number + 1, type="llm")[-1]
        assert record["usd"] == pytest.approx(millionths / 1e6), number
    unpriced = {"model": "small", "tools": [{"name": "advisor", "model": "huge"}]}
    assert "'huge' has no price" in gateway.request(
        "POST", API + "/v1/messages", JSON, unpriced).json()["reason"]


def test_other_providers_free_and_hidden_routes_are_known(origin, serve):
    origin("llm.test", lambda _: Reply(200, {"usage": INTERACTION}))
    gateway = serve({"allow": [{"url": API, "meter": "openai"}], "budget": {"tokens": 1}})
    for path in "/model/m/count-tokens", "/api/show", "/v1/tokenize":
        assert gateway.request("POST", API + path, JSON, {}).status == 200
    assert gateway.get(API + "/v1beta/interactions/1").status == 200
    for path, body in ("/async-invoke", {}), ("/v1/batch/jobs", {}), \
            ("/v1/chat/completions", {"deferred": True}):
        assert gateway.request("POST", API + path, JSON, body).json()["error"] == "unmetered"
    assert not gateway.audit.events(type="llm")

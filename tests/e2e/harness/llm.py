"""A stand-in for the OpenAI, Anthropic and Gemini APIs, as the handler of an Origin.

Every call uses 30 tokens of input, 10 of them cached, and 12 of output.
"""
import gzip
import json

from .origins import Reply

CHAT_USAGE = {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42,
              "prompt_tokens_details": {"cached_tokens": 10}}
RESPONSE_USAGE = {"input_tokens": 30, "output_tokens": 12, "total_tokens": 42,
                  "input_tokens_details": {"cached_tokens": 10}}
MESSAGE_USAGE = {"input_tokens": 20, "cache_read_input_tokens": 10, "output_tokens": 12}
GEMINI_USAGE = {"promptTokenCount": 30, "cachedContentTokenCount": 10, "candidatesTokenCount": 5,
                "thoughtsTokenCount": 7, "totalTokenCount": 42}


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


class Models:
    """`words` are the pieces of every completion."""

    def __init__(self, words=("Hello", " there")):
        self.words = words

    def __call__(self, request):
        body = request.body
        if request.headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        asked = json.loads(body or "{}")
        name = request.path.replace(":", "/").split("/")[-1]
        answer = {"completions": self.chat, "responses": self.response, "messages": self.message,
                  "embeddings": self.embedding, "generateContent": self.content}.get(name)
        if not answer:
            return Reply(200, {})
        whole, events = answer(asked)
        if asked.get("stream") or request.query == "alt=sse":
            return Reply(200, iter(events), {"Content-Type": "text/event-stream"})
        return Reply(200, whole)

    def chat(self, asked):
        base = {"id": "c", "created": 1, "model": asked["model"] + "-2026"}
        events = [event({**base, "choices": [{"index": 0, "delta": {"content": word}}]})
                  for word in self.words]
        if (asked.get("stream_options") or {}).get("include_usage"):
            events.append(event({**base, "choices": [], "usage": CHAT_USAGE}))
        choice = {"index": 0, "message": {"role": "assistant", "content": "".join(self.words)}}
        return {**base, "choices": [choice], "usage": CHAT_USAGE}, [*events, "data: [DONE]\n\n"]

    def response(self, asked):
        text = {"type": "output_text", "text": "".join(self.words), "annotations": []}
        whole = {"id": "r", "model": asked["model"], "usage": RESPONSE_USAGE,
                 "output": [{"type": "message", "role": "assistant", "content": [text]}]}
        return whole, map(event, [
            {"type": "response.created", "response": {**whole, "output": [], "usage": None}},
            *({"type": "response.output_text.delta", "delta": word} for word in self.words),
            {"type": "response.completed", "response": whole}])

    def embedding(self, asked):
        return {"data": [{"index": 0, "embedding": [0.5]}], "model": asked["model"],
                "usage": {"prompt_tokens": 30, "total_tokens": 30}}, None

    def message(self, asked):
        whole = {"id": "m", "type": "message", "role": "assistant", "model": asked["model"],
                 "content": [{"type": "text", "text": "".join(self.words)}], "usage": MESSAGE_USAGE}
        start = {**whole, "content": [], "usage": {**MESSAGE_USAGE, "output_tokens": 1}}
        return whole, map(event, [
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0,
             "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0,
               "delta": {"type": "text_delta", "text": word}} for word in self.words),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"},
             "usage": {"output_tokens": 12}},
            {"type": "message_stop"}])

    def content(self, _):
        candidate = {"content": {"parts": [{"text": "".join(self.words)}]}}
        whole = {"candidates": [candidate], "usageMetadata": GEMINI_USAGE}
        return whole, map(event, [{"usageMetadata": {"promptTokenCount": 99}}, whole])

"""`meter` and `models` on a WebSocket."""
import contextlib
import json
import queue
import threading

import pytest

from harness import Reply, need_module
from harness.llm import RESPONSE_USAGE

API = "https://llm.test"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
           "Sec-WebSocket-Key": "a" * 22 + "==", "Sec-WebSocket-Extensions": "permessage-deflate"}
CREATE = {"type": "response.create", "model": "gpt", "input": "Hi"}
CREATED = {"type": "response.created", "response": {"usage": {"input_tokens": 0}}}
DELTA = {"type": "response.output_text.delta", "delta": "Hello"}
TEXT, CONTINUATION, PING = 1, 0, 9


def ended(model="gpt-2026", kind="response.completed"):
    return {"type": kind, "response": {"model": model, "output": "x" * 70_000,
                                       "usage": RESPONSE_USAGE}}


class Socket:
    """One end, in the frames of the websockets library. Each message is cut in two by a ping."""

    def __init__(self, wire, is_client):
        self.wire, self.is_client = wire, is_client
        self.frame = need_module("websockets.frames").Frame

    def send(self, message):
        data = (message if isinstance(message, str) else json.dumps(message)).encode()
        for opcode, part, last in (TEXT, data[:9], False), (PING, b"}", True), \
                (CONTINUATION, data[9:], True):
            self.wire.send(self.frame(opcode, part, last).serialize(mask=self.is_client))

    def _read(self, count):
        yield from ()
        return self.wire.read_exactly(count)

    def receive(self):
        data = b""
        while True:
            try:
                next(self.frame.parse(self._read, mask=not self.is_client))
            except StopIteration as parsed:
                frame = parsed.value
            if frame.opcode != PING:
                data += frame.data
                if frame.fin:
                    return json.loads(data)


class Server:
    """Answers each message with the events in its `answer`, or with a whole response."""

    def __init__(self):
        self.received = queue.Queue()
        self.closed = threading.Event()

    def __call__(self, request):
        if "upgrade" not in request.headers:
            return Reply(200, {})
        assert "sec-websocket-extensions" not in request.headers
        request.wire.send("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        socket = Socket(request.wire, False)
        with contextlib.suppress(EOFError, OSError):
            while True:
                message = socket.receive()
                self.received.put(message)
                for answer in message.get("answer", [CREATED, DELTA, ended()]):
                    socket.send(answer)
        self.closed.set()


@pytest.fixture
def server(origin):
    handler = Server()
    origin("llm.test", handler)
    return handler


def policy(budget=None, prices=None, **rule):
    return {"allow": [{"url": API, "meter": "openai", "websocket": True, **rule}],
            "budget": budget, "prices": prices}


def connect(gateway, path="/v1/responses"):
    response = gateway.get(API + path, UPGRADE, stream=True)
    assert response.status == 101
    return Socket(response.wire, True)


def call(socket, message):
    socket.send(message)
    return [socket.receive() for _ in message.get("answer", range(3))]


def test_without_the_key_the_answer_is_426_and_explain_agrees(server, serve, yett, tmp_path):
    refused = serve(policy(websocket=False)).get(API + "/v1/responses", UPGRADE)
    assert (refused.status, refused.json()["error"]) == (426, "upgrade_refused")
    path = tmp_path / "explained.yaml"
    for allowed in False, True:
        path.write_text(json.dumps({"version": 1, "allow": policy(websocket=allowed)["allow"]}))
        for words in ["wss://llm.test/v1/responses"], ["-H", "Upgrade: websocket", API]:
            done = yett("explain", "--policy", path, *words)
            assert done.returncode == (not allowed), done.stdout
            assert allowed or refused.json()["reason"] in done.stdout
        assert yett("explain", "--policy", path, API).returncode == 0


def test_each_response_is_charged_until_the_budget_is_spent(server, serve):
    gateway = serve(policy({"tokens": 80}, meter={"provider": "openai", "prompts": True}))
    socket = connect(gateway)
    for _ in range(2):
        assert call(socket, CREATE) == [CREATED, DELTA, ended()]
    gateway.audit.wait_for(2, type="llm", model="gpt-2026", input_tokens=30, cached_tokens=10,
                           output_tokens=12, estimated=False, prompt="Hi", completion="Hello")
    with pytest.raises((EOFError, OSError)):
        call(socket, CREATE)
    assert server.closed.wait(20) and server.received.qsize() == 2
    gateway.audit.wait(type="http", error="budget_spent")
    assert gateway.get(API + "/v1/responses", UPGRADE).status == 429


@pytest.mark.parametrize("message, error", [
    ({**CREATE, "model": "other"}, "model_refused"), ({**CREATE, "background": True}, "unmetered"),
    ({"type": "response.create"}, "model_refused"),
    ('{"type": "response.create", "model": "gpt", "model": "other"}', "body_unreadable")])
def test_a_refused_message_never_reaches_the_origin(server, serve, message, error):
    gateway = serve(policy({"tokens": 1000}, models=["gpt"]))
    with contextlib.suppress(OSError):
        connect(gateway).send(message)
    gateway.audit.wait(type="http", error=error)
    assert server.closed.wait(20) and server.received.empty()


def test_a_hang_up_is_estimated_and_a_rejected_call_is_free(server, serve):
    gateway = serve(policy())
    socket = connect(gateway)
    call(socket, {**CREATE, "answer": [{"type": "error"}]})
    unfinished = {**CREATE, "max_output_tokens": 50, "answer": [CREATED, DELTA]}
    call(socket, unfinished)
    socket.wire.close()
    gateway.audit.wait(type="http")
    assert [(e["estimated"], e["charged_tokens"]) for e in gateway.audit.events(type="llm")] == [
        (True, (len(json.dumps(unfinished)) + 3) // 4 + 50)]


def test_responses_that_overlap_are_priced_by_their_own_model_and_bounded(server, serve):
    gateway = serve(policy({"usd": 1}, {"gpt": {"input": 1}, "gpt-pro": {"input": 100}}))
    socket = connect(gateway)
    call(socket, {**CREATE, "answer": [CREATED]})
    call(socket, {**CREATE, "model": "gpt-pro", "answer": [CREATED, ended("gpt-pro-1"), ended()]})
    assert [e["usd"] for e in gateway.audit.wait_for(2, type="llm")] == [0.0042, 0.000042]
    for _ in range(32):
        call(socket, {**CREATE, "answer": [CREATED]})
    with pytest.raises((EOFError, OSError)):
        call(socket, CREATE)
    gateway.audit.wait_for(32, type="llm", estimated=True)


def test_realtime_names_its_model_in_the_query_and_responds_unasked(server, serve):
    gateway = serve(policy({"tokens": 1000}, models=["voice"]))
    for query in "", "?model=other", "?model=voice&model=other":
        assert gateway.get(API + "/v1/realtime" + query, UPGRADE).json()["error"] == "model_refused"
    call(connect(gateway, "/v1/realtime?model=voice"), {
        "type": "input_audio_buffer.append", "answer": [CREATED, ended(None, "response.done")]})
    gateway.audit.wait(type="llm", model="voice", charged_tokens=42)


def test_an_upgrade_does_not_exempt_a_body_from_models(origin, serve):
    api = origin("llm.test")
    gateway = serve(policy(models=["voice"]))
    assert gateway.request("POST", API + "/v1/responses", UPGRADE, CREATE).refused
    assert not api.requests


def test_a_string_that_is_too_long_is_left_out_of_the_prompt(server, serve):
    gateway = serve(policy(meter={"provider": "openai", "prompts": True}))
    socket = connect(gateway)
    for size in 2 ** 20, 2 ** 20 + 1:
        call(socket, {**CREATE, "input": ["Hi", "x" * size]})
    assert [e["prompt"][-2:] for e in gateway.audit.wait_for(2, type="llm")] == ["xx", "Hi"]

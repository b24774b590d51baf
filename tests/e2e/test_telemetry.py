"""Traces sent to an OpenTelemetry collector."""
import gzip
import json
import pathlib
import re
import subprocess
import threading
import time

import pytest

from harness import Reply, isolation, need
from harness.llm import Models
from harness.process import PATIENCE, free_port, wait_until

DECODER = pathlib.Path(__file__).parent / "programs/otlp_decode.py"
CHAT = "https://llm.test/v1/chat/completions"


@pytest.fixture
def collector(origin, site):
    """A server on loopback whose spans() decodes all that it has been sent."""
    python = need(isolation.TOOLS + "/bin/python")

    def start(handler=lambda _: Reply(200), tls=False):
        server = origin("otel.test", handler, tls=tls, port=free_port())

        def spans():
            paths = []
            for request in filter(lambda request: request.body, server.requests):
                packed = request.headers.get("content-encoding") == "gzip"
                paths.append(site.unique("request"))
                paths[-1].write_bytes(gzip.decompress(request.body) if packed else request.body)
            return json.loads(subprocess.check_output([python, DECODER, *paths]))

        server.spans = spans
        return server
    return start


def export_to(server, **more):
    return {"telemetry": {"otlp": server.url, **more}}


def dropped(gateway):
    text = gateway.admin("/metrics").body.decode()
    return int(re.search(r"^yett_spans_dropped_total (\d+)$", text, re.MULTILINE)[1])


def test_a_run_is_one_trace_by_the_conventions_with_no_secret(collector, origin, run):
    otel, api = collector(), origin("llm.test", Models())
    policy = {"allow": [{"url": "https://llm.test", "meter": "openai",
                         "inject": {"headers": {"Authorization": "Bearer ${key}"}}}],
              "secrets": {"key": {"env": "KEY"}},
              "gateway": export_to(otel, headers={"X-Team": {"env": "TEAM"}})}
    body = json.dumps({"model": "gpt", "messages": [{"role": "user", "content": "my-prompt"}]})
    began = time.time_ns()
    done = run(f"{need('curl')} -s --json '{body}' '{CHAT}?sig=my-query'; exit 3", "--id", "job-1",
               policy=policy, env={"KEY": "my-secret-value", "TEAM": "blue"})
    assert done.returncode == 3 and "my-secret-value" in api.requests[0].headers["authorization"]

    first = otel.requests[0]
    assert (first.method, first.path, first.headers["content-type"], first.headers["x-team"]) == (
        "POST", "/v1/traces", "application/x-protobuf", "blue")
    assert not any(b"my-" in request.body for request in otel.requests)
    request, call, root = sorted(otel.spans(), key=lambda span: span["name"])
    assert root.items() >= {
        "name": "sandbox", "parent": "", "yett.sandbox.id": "job-1", "process.exit.code": 3,
        "failed": True, "scope": "yett"}.items()
    assert request.items() >= {
        "name": "POST", "kind": "SPAN_KIND_CLIENT", "trace": root["trace"], "parent": root["id"],
        "id": done.audit.wait(type="http")["request_id"], "http.request.method": "POST",
        "url.full": CHAT, "server.address": "llm.test", "server.port": 443,
        "http.response.status_code": 200, "failed": False}.items()
    model = done.audit.wait(type="llm")["model"]
    assert call.items() >= {
        "name": f"chat {model}", "trace": root["trace"], "parent": request["id"],
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai",
        "gen_ai.request.model": model, "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 12}.items()
    assert len(root["trace"]) == 32 and root["resource"]["service.name"] == "yett"
    assert began < root["start"] <= request["start"] < request["end"] <= root["end"]
    assert root["end"] < time.time_ns()


def test_a_rule_that_records_prompts_exports_them_and_refusals_are_errors(collector, origin, serve):
    otel, _ = collector(), origin("llm.test", Models())
    origin("db.test", tls=False)
    meter = {"provider": "openai", "prompts": True}
    gateway = serve({"allow": [{"url": "https://llm.test", "meter": meter}, "tcp://db.test:80"],
                     "prices": {"*": {"input": 1, "output": 2}}, "gateway": export_to(otel)})
    body = {"model": "gpt", "messages": [{"role": "user", "content": "Grüße"}]}
    assert gateway.request("POST", CHAT, {"Content-Type": "application/json"}, body).status == 200
    assert gateway.request("PURGE", "http://other.test/").status == 403
    with gateway.tunnel("db.test:80") as wire:
        assert wire.request("GET", "/", "db.test").status == 200
    gateway.audit.wait(type="tcp")
    assert gateway.stop() == 0

    spans = {span["name"].split()[0]: span for span in otel.spans()}
    assert "Grüße" in json.loads(spans["chat"]["gen_ai.input.messages"])[0]["parts"][0]["content"]
    assert json.loads(spans["chat"]["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": "Hello there"}]
    assert spans["chat"]["yett.usd"] == gateway.audit.wait(type="llm")["usd"] > 0
    assert spans["HTTP"].items() >= {
        "http.request.method": "_OTHER", "http.request.method_original": "PURGE", "failed": True,
        "error.type": "not_allowed", "yett.verdict": "deny"}.items()
    assert spans["tunnel"].items() >= {"server.address": "db.test", "server.port": 80}.items()


def test_each_sandbox_of_a_gateway_has_its_own_trace(collector, origin, serve, run):
    otel, _ = collector(), origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"], "gateway": export_to(otel)}, listen=["control"],
                    unprivileged=True)
    for name in ("one", "two", "one"):
        done = run([need("curl"), "-s", "http://a.test/"], "--id", name,
                   "--gateway", gateway.control, audit=False)
        assert done.stdout == "ok"
    assert gateway.stop() == 0
    traces = {}
    for span in otel.spans():
        traces.setdefault(span["trace"], []).append((span["yett.sandbox.id"], span["name"]))
    assert sorted(map(sorted, traces.values())) == [
        [(name, "GET"), (name, "sandbox")] for name in ("one", "one", "two")]


def test_serve_follows_the_standard_variables_and_a_run_does_not(collector, serve, run, site):
    otel = collector(tls=True)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1",
           "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": otel.url + "/in",
           "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20t, x-b=2",
           "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip", "OTEL_EXPORTER_OTLP_CERTIFICATE": site.ca.cert,
           "OTEL_SERVICE_NAME": "edge", "OTEL_RESOURCE_ATTRIBUTES": "zone=a%2Cb,service.name=no"}
    assert run("true", policy={}, env=env).stderr == "" and not otel.connections
    gateway = serve({"gateway": {"upstream": {"ca_files": None}}}, env=env)
    gateway.get("http://a.test/")
    # A stopping gateway exports for one second, which may not cover loading the roots.
    wait_until(lambda: otel.requests and otel.requests[0].body, "an export")
    assert gateway.stop() == 0
    first = otel.requests[0]
    assert (first.path, first.headers["authorization"], first.headers["content-encoding"]) == (
        "/in", "Bearer t", "gzip")
    assert otel.spans()[0]["resource"].items() >= {"service.name": "edge", "zone": "a,b"}.items()


def test_the_api_follows_them_too(collector, api):
    otel = collector()
    service = api(env={"OTEL_EXPORTER_OTLP_ENDPOINT": otel.url})
    name = service.create(timeout=1)["sandboxID"]
    wait_until(lambda: any(name.encode() in (request.body or b"") for request in otel.requests),
               "the sandbox's span")
    assert [(span["name"], span["yett.sandbox.id"]) for span in otel.spans()] == [("sandbox", name)]


@pytest.mark.parametrize("env, warning", [
    ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
    ({"OTEL_EXPORTER_OTLP_HEADERS": "my-secret"}, "name=value"),
    ({"OTEL_EXPORTER_OTLP_ENDPOINT": "otel.test:4318"}, "http://HOST:4318"),
    ({"OTEL_SDK_DISABLED": "true"}, ""), ({"OTEL_TRACES_EXPORTER": "none"}, "")])
def test_variables_that_cannot_be_followed_leave_it_serving(collector, serve, env, warning):
    otel = collector()
    gateway = serve({}, env={"OTEL_EXPORTER_OTLP_ENDPOINT": otel.url, **env})
    assert gateway.get("http://a.test/").status == 403
    assert gateway.stop() == 0 and not otel.connections
    assert warning in gateway.stderr and "my-secret" not in gateway.stderr


def test_a_reload_changes_the_collector_and_sends_it_no_key_of_the_other(collector, serve):
    otel = collector()
    gateway = serve({}, env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
                             "OTEL_EXPORTER_OTLP_HEADERS": "authorization=other"})
    gateway.reload({"gateway": export_to(otel)})
    gateway.get("http://a.test/on")
    wait_until(lambda: otel.requests, "an export")
    gateway.reload({})
    gateway.get("http://a.test/off")
    assert gateway.stop() == 0
    assert [span["url.full"] for span in otel.spans() if "url.full" in span] == ["http://a.test/on"]
    assert "authorization" not in otel.requests[0].headers


def test_a_busy_collector_is_tried_again_and_rejections_are_counted(collector, serve):
    # The last is a response whose partial_success has rejected_spans: 1.
    replies = iter([Reply(503), Reply(200), Reply(400), Reply(200, b"\x0a\x02\x08\x01")])
    otel = collector(lambda _: next(replies, Reply(200)))
    gateway = serve({"gateway": export_to(otel)})
    for requests, drops in ((2, 0), (3, 1), (4, 2)):
        gateway.get("http://a.test/")
        wait_until(lambda: (len(otel.requests), dropped(gateway)) == (requests, drops), "a batch")
    assert otel.requests[0].body == otel.requests[1].body
    assert "the collector answered 503" in gateway.stderr


def test_a_collector_that_never_answers_costs_spans_and_no_request(collector, origin, serve):
    release = threading.Event()
    otel = collector(lambda _: release.wait(6 * PATIENCE) and None)
    api = origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"], "gateway": export_to(otel)},
                    env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600000"})
    gateway.get("http://a.test/")
    wait_until(lambda: otel.requests, "an export")
    with gateway.connect() as wire:
        for _ in range(600):
            assert wire.request("GET", "http://a.test/" + "x" * 8000, "a.test").status == 200
    wait_until(lambda: dropped(gateway), "the queue to overflow")
    assert gateway.audit.wait(event="spans_dropped")["lost"] < 120 and len(otel.requests) == 1
    assert gateway.stop() == 0 and len(api.requests) == len(gateway.audit.events(type="http"))
    assert re.search("spans that did not reach the collector: 60[12]\n", gateway.stderr)
    release.set()


def test_an_absent_collector_does_not_fail_a_run(run):
    nowhere = f"http://127.0.0.1:{free_port()}"
    done = run("true", policy={"gateway": {"telemetry": {"otlp": nowhere}}})
    assert done.returncode == 0 and "cannot export traces" in done.stderr
    assert "spans that did not reach the collector: 1\n" in done.stderr


@pytest.mark.parametrize("telemetry, message", [
    ({"otlp": "otel.test:4317"}, "http://HOST:4318"), ({"headers": {}}, "otlp"),
    ({"otlp": "http://otel.test", "headers": {"a b": {"env": "A"}}}, "header")])
def test_check_names_a_bad_setting(yett, site, telemetry, message):
    done = yett("check", site.write_policy({"gateway": {"telemetry": telemetry}}))
    assert done.returncode == 2 and message in done.stderr

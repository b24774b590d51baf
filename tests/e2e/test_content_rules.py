"""`mcp` and `block`."""
import base64
import gzip
import json
import random
import urllib.parse
import zlib

import pytest

URL = "https://a.test/"
TOKEN = "ghp_" + "a1" * 20
MIB = 1024 * 1024


def call(tool):
    return {"jsonrpc": "2.0", "id": 1, "params": {"arguments": {"name": "read"}, "name": tool},
            "method": "tools/call"}


@pytest.fixture
def api(origin):
    return origin("a.test")


def test_only_listed_tools_are_called_and_each_call_is_recorded(api, serve):
    gateway = serve({"allow": [{"url": URL + "mcp", "mcp": {"tools": ["read", "search_*"]}}]})

    def post(body):
        return gateway.request("POST", URL + "mcp", body=body)

    allowed = [{"method": "initialize", "params": {"name": "x"}}, {"id": 1, "result": {}},
               call("read"), [call("search_web"), {"method": "ping"}]]
    assert [post(body).status for body in allowed] == [200] * 4
    assert gateway.get(URL + "mcp").status == 200

    refused = post(call("shell"))
    data = refused.json()["error"]["data"]
    assert (refused.status, data["error"]) == (200, "tool_refused")
    assert "'shell'" in data["reason"] and "mcp.tools" in data["hint"]
    for body in ([call("read"), [call("erase")]], json.dumps(call("shell")).replace("/", "\\u002f"),
                 {**call("shell"), "method": "Tools/Call"}):
        assert "tool_refused" in post(body).text
    unreadable = [call(["read"]), call(None), {**call(""), "params": [{"name": "read"}]},
                  {**call("shell"), "method": ["tools/call"]},
                  json.dumps(json.dumps(call("shell"))),
                  '{"method": "tools/call", "params": {"name": "read", "name": "shell"}}',
                  json.dumps(call("read")) + json.dumps(call("shell")), [call("read")] * 257]
    assert {post(body).json()["error"] for body in unreadable} == {"body_unreadable"}
    assert len(api.requests) == 5

    gateway.audit.wait(type="mcp", verdict="deny", tool="shell", host="a.test")
    assert [e["tool"] for e in gateway.audit.events(type="mcp", verdict="allow")] == [
        "read", "search_web"]
    assert post([call("read")] * 256).status == 200


def test_a_token_is_blocked_wherever_and_however_it_is_sent(api, serve):
    gateway = serve({"allow": ["a.test", {"url": URL + "**", "block": ["secrets"]}]})
    text = f'{{"note": "{TOKEN}"}}'.encode()
    escaped = "".join(f"%{byte:02x}" for byte in TOKEN.encode())
    login = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    gzipped = {"Content-Encoding": "gzip"}
    cases = [
        (TOKEN, {}, None), (f"?q={escaped}", {}, None),
        ("", {"X-Note": TOKEN}, None), ("", {"Authorization": f"Basic {login}"}, None),
        ("", {}, text), ("", {}, iter(bytes([byte]) for byte in text)),
        ("", {}, text.replace(b"_", b"\\u005f")), ("", {}, f"note={escaped}"),
        ("", gzipped, gzip.compress(text)),
        ("", gzipped, gzip.compress(text[:20]) + gzip.compress(text[20:])),
        ("", {"Content-Encoding": "deflate"}, zlib.compress(text)),
    ]
    for path, headers, body in cases:
        response = gateway.request("POST", URL + path, headers, body)
        assert (response.status, response.json()["error"]) == (403, "blocked"), (path, headers)
        assert "github_token" in response.json()["reason"] and TOKEN not in response.text
    assert not api.requests

    assert gateway.request("POST", URL + "fine", gzipped, gzip.compress(b"ghp_short")).status == 200
    assert gzip.decompress(api.requests[0].body) == b"ghp_short"
    gateway.audit.wait(type="http", status=200)
    assert "github_token" in gateway.audit.wait(type="http", error="blocked")["reason"]
    assert TOKEN not in urllib.parse.unquote(gateway.audit.text)


def test_a_trailer_is_searched_too(api, serve):
    wire = serve({"allow": [{"url": URL + "**", "block": "secrets"}]}).tls("a.test")
    wire.send_message("POST / HTTP/1.1", {"Host": "a.test"}, b"fine", {"X-Note": TOKEN})
    assert wire.read_response().json()["error"] == "blocked"
    assert not any(request.trailers for request in api.requests)


def test_every_matching_rules_patterns_apply(api, serve):
    gateway = serve({"allow": [{"url": URL + "**", "block": [{"name": "plan", "pattern": "op 7"}]},
                               {"url": URL + "form", "block": ["nightjar", "(x+)+y\\d"]}]})
    form = {"Content-Type": "application/x-www-form-urlencoded"}

    def reason(body):
        return gateway.request("POST", URL + "form", form, body).json()["reason"]

    assert "'plan'" in reason("a=op+7")
    assert "nightjar" not in reason("a=nightjar")
    assert "match limit" in reason("x" * 100 + "y")
    assert gateway.request("POST", URL + "other", form, "nightjar").status == 200


def test_a_body_that_cannot_be_searched_is_refused_by_name(api, serve):
    gateway = serve({"allow": [{"url": URL + "**", "block": "private_key"}]})

    def post(coding, body):
        return gateway.request("POST", URL, {"Content-Encoding": coding}, body)

    whole = gzip.compress(b"text")
    for coding, body in ("br", whole), ("gzip, gzip", whole), ("gzip", whole[:-3]), \
            ("gzip", whole + b"more"):
        assert post(coding, body).json()["error"] == "body_unreadable"
    assert post("gzip", gzip.compress(bytes(2 * MIB))).json()["error"] == "body_too_large"
    full = gzip.compress(random.Random(1).randbytes(MIB // 64).ljust(MIB), 1) * 64
    assert post("gzip", full + gzip.compress(b"x")).json()["error"] == "body_too_large"
    assert not api.requests
    assert post("gzip", full).status == 200

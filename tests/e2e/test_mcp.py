"""What a client of an `mcp` rule sees: refusals in JSON-RPC, and only the permitted tools."""
import gzip
import json
import pathlib

import pytest

from harness import Reply, isolation, need

PEER = pathlib.Path(__file__).parent / "programs/mcp_peer.cjs"
MODULES = isolation.TOOLS + "/mcp/node_modules"
URL = "https://mcp.test/mcp"
TOOLS = {"tools": ["read", "search_*"]}
POLICY = {"allow": [{"url": URL, "mcp": TOOLS}]}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
EVENTS = {"Content-Type": "text/event-stream"}


def call(tool, **members):
    return {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": tool}, **members}


def listing(*names):
    tools = [{"inputSchema": {"name": "read", "tools": [{}]}, "name": name} for name in names]
    return {"id": 1, "result": {"tools": tools, "nextCursor": "2"}}


def test_the_official_sdk_sees_only_permitted_tools_and_survives_a_refusal(site, spawn, run):
    need(MODULES + "/@modelcontextprotocol/sdk")
    node = ["env", "NODE_PATH=" + MODULES, need("node")]
    address = site.address("mcp.test")
    spawn([*node, PEER, "server", address], port=80, address=address)
    for kind in "json", "stream", "sse":
        done = run([*node, "-", "client", kind, f"http://mcp.test/{kind}"], "--ro", MODULES,
                   policy={"allow": [{"url": "http://mcp.test", "mcp": TOOLS}]},
                   input=PEER.read_text())
        assert done.returncode == 0, done.stderr
        listed, refusal, result = done.stdout.splitlines()
        assert (listed, result) == ("read search_web", "ran read")
        assert "yett: the tool 'shell' may not be called" in refusal
        assert kind == "sse" or refusal.startswith("MCP error -32602")


def test_a_refusal_answers_each_request_by_its_id(origin, serve):
    api = origin("mcp.test")
    gateway = serve(POLICY)
    for ident in 0, 2 ** 70, 'a"\n\u00e9':
        response = gateway.request("POST", URL, body=call("shell", id=ident))
        assert (response.status, response.json()["id"]) == (200, ident)
        assert response.json()["jsonrpc"] == "2.0" and "result" not in response.json()
    batch = [call("read", id=1), {"method": "note"}, {"id": 9, "result": {}}, call("x", id="b")]
    assert [error["id"] for error in gateway.request("POST", URL, body=batch).json()] == [1, "b"]
    notification = gateway.request("POST", URL, body=call("shell"))
    assert (notification.status, notification.json()["id"]) == (403, None)
    gateway.audit.wait(type="http", status=200, verdict="deny", error="tool_refused")
    assert not api.requests


@pytest.mark.parametrize("names", [[], ["x"], ["x", "read", "y", "search_a", None], ["read"]])
def test_a_list_keeps_all_but_the_forbidden_tools(origin, serve, names):
    whole = json.dumps(listing(*names), indent=1)
    wanted = listing(*(name for name in names if name in ("read", "search_a")))
    note = ': ping\r\n\r\ndata: {"method": "note"}\r\n\r\n'
    data = "".join(f"data: {line}\r\n" for line in whole.splitlines())
    stream = f"{note}id: 5\r\n{data}\r\n"
    replies = [Reply(200, gzip.compress(whole.encode()), {"Content-Encoding": "gzip"}),
               Reply(200, f"[{whole}, {whole}]"), Reply(200, iter(stream), EVENTS),
               Reply(200, stream, EVENTS)]
    origin("mcp.test", lambda _: replies.pop(0))
    gateway = serve(POLICY)
    assert gateway.request("POST", URL, body=LIST).json() == wanted
    assert gateway.request("POST", URL, body=[LIST, LIST]).json() == [wanted] * 2
    for response in (gateway.request("POST", URL, body=LIST),
                     gateway.get(URL, {"Accept": "text/event-stream"})):
        assert response.text.startswith(note)
        first, *rest = response.text.removeprefix(note).strip().splitlines()
        assert first == "id: 5" and all(line.startswith("data:") for line in rest)
        assert json.loads("".join(line[5:] for line in rest)) == wanted


def test_a_list_that_is_too_long_to_hold_is_cut(origin, serve):
    def padded(size):
        return f"data: {json.dumps(listing('x'))}".ljust(size - 2) + "\n\n"

    origin("mcp.test", lambda request: Reply(200, padded(int(request.query)), EVENTS))
    gateway = serve(POLICY)
    most = 4 * 1024 * 1024
    assert '"tools": []' in gateway.request("POST", f"{URL}?{most}", body=LIST).text
    with pytest.raises((EOFError, OSError)):
        gateway.request("POST", f"{URL}?{most + 1}", body=LIST)
    assert "4 MiB" in gateway.audit.wait(type="http", error="origin_protocol_error")["reason"]
    passed = gateway.get(f"{URL}?{most + 1}", {"Accept": "text/event-stream"})
    assert passed.text == padded(most + 1)

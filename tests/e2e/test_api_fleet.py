"""Several `yett api` as one: forwarding, lists, quotas, and templates through a registry."""
import asyncio
import concurrent.futures
import json
import socket
import ssl
import subprocess

import pytest
import websockets

from harness import need, pki, wait_until
from harness.api import DOMAIN
from harness.envd import Envd
from harness.nodes import BRIDGE, FLEET_KEY, KEYS, PEER_PORT, STORE_PASSWORD
from harness.process import PATIENCE

ECHO = """/usr/bin/python3 - <<'END'
import asyncio, websockets

async def echo(peer):
    await peer.send(str(sorted(name.lower() for name in peer.request_headers)))
    async for message in peer:
        await peer.send(message)

async def main():
    await websockets.serve(echo, "127.0.0.1", 8001)
    print("ready", flush=True)
    await asyncio.Future()
asyncio.run(main())
END"""


def path_of(box):
    return f"/sandboxes/{box['sandboxID']}"


def ids(boxes):
    return [box["sandboxID"] for box in boxes]


def test_any_node_answers_for_any_sandbox(fleet):
    nodes = fleet(tls=True)
    one, two, three = nodes.nodes
    box = one.create()
    front = nodes.balancer(two, three)
    front.node("""
        const sandbox = await Sandbox.connect(process.env.BOX), large = 'x'.repeat(3000000)
        for (let turn = 0; turn < 2; turn++) {
            await sandbox.files.write('large', large + turn)
            assert.equal(await sandbox.files.read('large'), large + turn)
        }
        const waiting = await sandbox.commands.run('read line; echo $line',
                                                   {background: true, stdin: true})
        await sandbox.commands.sendStdin(waiting.pid, 'through\\n')
        assert.equal((await waiting.wait()).stdout, 'through\\n')
        await sandbox.pause()
        assert.equal((await sandbox.getInfo()).state, 'paused')
        await sandbox.connect()""", env={"BOX": box["sandboxID"]})

    # With E2B_SANDBOX_URL, a signed URL names no sandbox.
    url = front.node("""
        const sandbox = await Sandbox.connect(process.env.BOX)
        await sandbox.files.write('note', 'signed')
        return sandbox.downloadUrl('note')""", env={
            "BOX": box["sandboxID"], "E2B_API_URL": f"https://127.0.0.1:{front.port}",
            "E2B_SANDBOX_URL": f"https://127.0.0.1:{front.port}"})
    target = url[url.index("/files"):]
    assert [node.send("GET", target).body for node in nodes.nodes] == [b"signed"] * 3
    assert two.send("HEAD", target).status == one.send("HEAD", target).status
    assert two.send("GET", target.replace("note", "large")).status == 401

    stream = Envd(two, box).start(ECHO)[1]
    assert "stdout" in next(stream)["event"]["data"]

    async def talk(headers):
        host = f"8001-{box['sandboxID']}.{DOMAIN}"
        async with websockets.connect(
                f"wss://{host}/", ssl=pki.client_context(front.site.ca.cert), server_hostname=host,
                extra_headers=headers,
                sock=socket.create_connection((front.host, front.port))) as peer:
            assert "yett-fleet" not in await peer.recv()
            await peer.send(b"y" * 500000)
            assert await peer.recv() == b"y" * 500000
        return peer.close_code
    for headers in {}, {"Yett-Fleet": "1 broadcast 0 0"}:
        assert asyncio.run(talk(headers)) == 1000

    assert three.call("DELETE", path_of(box)).status == 204
    with pytest.raises(Exception, match="IncompleteRead|reset|EOF"):
        list(stream)
    for node in nodes.nodes:
        assert node.call("GET", path_of(box)).status == 404
        assert node.inside(box, "GET", "/health").status == 502
    assert one.metrics()["fleet_forwarded_total"] == 0 < two.metrics()["fleet_forwarded_total"]


def test_lists_cover_the_fleet_and_keys_stay_apart(fleet):
    nodes = fleet().nodes
    boxes = [nodes[i % 3].create(metadata={"odd": str(i % 2)}) for i in range(7)]
    other = nodes[0].create(KEYS["B"])
    assert nodes[1].call("POST", path_of(boxes[0]) + "/pause").status == 204
    assert nodes[1].call("POST", path_of(boxes[2]) + "/snapshots", {"name": "mine"}).status == 201
    for node in nodes:
        listed, token = [], ""
        while token is not None:
            page = node.call("GET", f"/v2/sandboxes?limit=2&order=asc&nextToken={token}")
            assert page.headers["X-Total-Running"] == "6" and 0 < len(page.json) <= 2
            listed, token = listed + page.json, page.headers["X-Next-Token"]
        assert ids(listed) == ids(boxes)
        assert ids(node.call("GET", "/sandboxes").json) == ids(boxes[:0:-1])
        assert ids(node.call("GET", "/v2/sandboxes?state=paused").json) == ids(boxes[:1])
        assert ids(node.call("GET", "/v2/sandboxes?metadata=odd%3D1").json) == ids(boxes[5::-2])

        def as_other(method, path, body=None):
            return node.call(method, path, body, KEYS["B"])
        assert ids(as_other("GET", "/v2/sandboxes").json) == ids([other])
        assert as_other("GET", "/snapshots").json == []
        assert as_other("POST", "/sandboxes", {"templateID": "mine"}).status == 404
        assert as_other("DELETE", "/templates/mine").status == 404
        assert as_other("GET", f"/sandboxes/metrics?sandbox_ids={','.join(ids(boxes))}").json == {
            "sandboxes": {}}
        for box in boxes[:3]:
            for method, rest in ("GET", ""), ("DELETE", ""), ("POST", "/connect"), ("GET", "/logs"):
                assert as_other(method, path_of(box) + rest).status == 404
            assert node.inside(box, "GET", "/envs", headers={
                "X-Access-Token": other["envdAccessToken"]}).status == 401
    wanted = f"/sandboxes/metrics?sandbox_ids={','.join(ids(boxes[1:4]))}"
    wait_until(lambda: set(nodes[0].call("GET", wanted).json["sandboxes"]) == set(ids(boxes[1:4])),
               "a sample of each")


def test_a_full_node_passes_a_create_on_and_quotas_are_exact(fleet):
    keys = [{"name": "A", "key": {"env": "A"}},
            {"name": "B", "key": {"env": "B"}, "sandboxes": 3, "templates": 2}]
    nodes = fleet({"api": {"sandboxes": 3, "keys": keys}}).nodes

    def race(path, body):
        with concurrent.futures.ThreadPoolExecutor(6) as threads:
            return list(threads.map(
                lambda i: nodes[i % 3].call("POST", path, body(i), KEYS["B"]), range(6)))
    created = race("/sandboxes", lambda i: {"timeout": 120})
    assert sorted(answer.status for answer in created) == [201] * 3 + [429] * 3
    builds = race("/v3/templates", lambda i: {"name": f"t{i}"})
    assert sorted(answer.status for answer in builds) == [202] * 2 + [429] * 4
    box = next(answer.json for answer in created if answer.status == 201)
    assert "error" in nodes[0].call("POST", path_of(box) + "/fork", key=KEYS["B"]).json[0]

    for _ in range(6):
        nodes[0].create()
    assert [node.metrics()['sandboxes{state="running"}'] for node in nodes] == [3, 3, 3]
    refused = nodes[0].call("POST", "/sandboxes", {})
    assert refused.status == 503 and "no node of the fleet has room" in refused.json["message"]
    assert nodes[1].call("DELETE", path_of(box), key=KEYS["B"]).status == 204
    nodes[2].create(KEYS["B"])


def test_templates_travel_through_the_registry(fleet):
    nodes = fleet()
    one, two, three = nodes.nodes
    (nodes.site.path / "copied").write_text("uploaded")
    nodes.balancer().node("""
        const template = Template({fileContextPath: '.'}).fromTemplate('base')
            .copy('copied', 'copied').runCmd('echo " and built" >>copied')
        const lines = []
        await Template.build(template, 'built', {cpuCount: 0, memoryMB: 0,
                                                 onBuildLogs: entry => lines.push(entry.message)})
        assert.ok(lines.includes('The template is ready'))""")
    for node in nodes.nodes:
        box = node.create(templateID="built", envVars={"HIDDEN": "a-callers-secret"})
        assert Envd(node, box).run("cat copied") == "uploaded and built\n"

    Envd(one, box).run("echo again >copied")
    for name in "first", "same":
        assert one.call("POST", path_of(box) + "/snapshots", {"name": name}).status == 201
    assert len(nodes.registry.tags()) == 3
    assert two.call("DELETE", "/templates/first").status == 204
    assert three.call("POST", "/sandboxes", {"templateID": "first"}).status == 404
    wait_until(lambda: len(nodes.registry.tags()) == 2, "the registry to lose one")
    assert Envd(one, one.create(templateID="same")).run("cat copied") == "again\n"

    stored = b"".join(path.read_bytes() for path in nodes.directory.glob("store/*/*.aof"))
    assert b"catalog:A" in stored
    assert b"a-callers-secret" not in stored and box["envdAccessToken"].encode() not in stored

    nodes.registry.stop()
    with concurrent.futures.ThreadPoolExecutor(2) as threads:  # Each waits through its retries.
        answers = threads.map(two.call, ["POST"] * 2, ["/sandboxes", path_of(box) + "/snapshots"],
                              [{"templateID": "same"}, {"name": "lost"}])
    for answer in answers:
        assert answer.status == 503 and "the fleet's registry" in answer.json["message"]
    assert [item["snapshotID"] for item in one.call("GET", "/snapshots").json] == ["same:default"]


def test_a_keys_templates_take_bounded_room_in_the_store(fleet):
    one, two = fleet(count=2).nodes
    box = one.create(envVars={f"V{i}": "x" * 100000 for i in range(10)})
    answers = [one.call("POST", path_of(box) + "/snapshots", {"name": f"s{i}"}) for i in range(9)]
    assert [answer.status for answer in answers] == [201] * 8 + [503]
    assert "8 MiB" in answers[-1].json["message"]
    assert [len(node.call("GET", "/snapshots").json) for node in (one, two)] == [8, 8]
    assert two.call("DELETE", "/templates/s0").status == 204


def test_only_a_node_with_the_key_is_served(fleet, origin):
    nodes = fleet(count=1)
    old = nodes.nodes[0]
    box = old.create()
    env = {"NEW": "n" * 64}
    both = nodes.add_node({"api": {"fleet": {"keys": [{"env": "FLEET_KEY"}, {"env": "NEW"}]}}}, env)
    assert both.call("GET", path_of(box)).status == 200
    for keys in [{"env": "NEW"}], [{"env": "NEW"}, {"env": "FLEET_KEY"}]:
        early = nodes.add_node({"api": {"fleet": {"keys": keys}}}, env)
        wait_until(lambda: "cannot join the fleet" in early.stderr)
        for refused in early.call("GET", "/health"), early.call("POST", "/sandboxes", {}):
            assert refused.status == 503 and "`api.fleet.keys`" in refused.json["message"]
    nodes.await_nodes(old, both)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((old.host, PEER_PORT)) as plain:
        with pytest.raises((ssl.SSLError, ConnectionResetError)):
            context.wrap_socket(plain)

    # Whoever can write to the store can add a node, but gets no request.
    impostor, name, unknown = origin(BRIDGE, address=BRIDGE), "0" * 16, "i" + "0" * 19
    for words in (("nodes", name, json.dumps({"address": f"{BRIDGE}:443"})),
                  ("holders", unknown, name), ("state", "nodes_version", "changed")):
        nodes.store.command("HSET", f"yett:api1:{words[0]}", *words[1:])
    refused = old.call("GET", f"/sandboxes/{unknown}")
    assert refused.status == 503 and "TLS handshake failed" in refused.json["message"]
    assert impostor.requests == []

    environment = Envd(old, box).run("env")
    assert FLEET_KEY not in environment and STORE_PASSWORD not in environment

    # With the last node gone that lacks the new key, one that has it first can join.
    nodes.store.command("HDEL", "yett:api1:nodes", name)
    assert old.call("DELETE", path_of(box)).status == 204
    assert old.stop() == 0
    nodes.await_nodes(both, early)
    assert early.call("GET", "/health").status == 200
    assert early.call("GET", path_of(both.create())).status == 200


@pytest.mark.parametrize("changes, message", [
    ({"gateway": {}}, "add 'gateway.store'"),
    ({"keys": []}, "add 'api.keys'"),
    ({"registry": "corp/yett"}, "expected a repository with no tag"),
    ({"registry": "127.0.0.1:1/Yett"}, "`api.fleet.registry`"),
    ({"lease": "1s"}, "a lease is at least 2s"),
    ({"FLEET_KEY": "short"}, "openssl rand -hex 32"),
    ({"left": True}, "made outside a fleet"),
])
def test_a_node_that_cannot_work_does_not_start(yett, site, changes, message):
    fleet = {"listen": "127.0.0.1:0", "keys": {"env": "FLEET_KEY"},
             "registry": changes.get("registry", "127.0.0.1:1/yett"),
             "lease": changes.get("lease", "2s")}
    policy = site.write_policy({
        "gateway": changes.get("gateway", {"store": "redis://127.0.0.1:1"}),
        "api": {"listen": "127.0.0.1:0", "keys": changes.get("keys", {"key": {"env": "A"}}),
                "fleet": fleet}})
    templates = site.path / "data/yett/api/templates"
    templates.mkdir(parents=True)
    if "left" in changes:
        (templates / "A@mine.json").write_text("{}")
    done = yett("api", "--policy", policy,
                env={**KEYS, "XDG_DATA_HOME": site.path / "data",
                     "FLEET_KEY": changes.get("FLEET_KEY", FLEET_KEY)})
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_metrics_cover_sandboxes_pools_and_creates(api):
    service = api({"api": {"admin": "127.0.0.1:9902"},
                   "templates": {"base": {"pool": 1}, "fresh": {}, "broken": {"start": ["/none"]}}})
    service.await_pool(1)
    service.create()
    service.call("POST", path_of(service.create(templateID="fresh")) + "/pause")
    assert service.call("POST", "/sandboxes", {"templateID": "broken"}).status == 500
    service.await_pool(1)
    text = subprocess.check_output([need("curl"), "-fsS", "127.0.0.1:9902/metrics"], text=True)
    subprocess.run([need("promtool"), "check", "metrics"], input=text, text=True, check=True)
    assert {f"yett_api_{line}" for line in (
        'sandboxes{state="running"} 1', 'sandboxes{state="frozen"} 1', "create_failures_total 1",
        'pool_ready{template="base"} 1', 'pool_size{template="fresh"} 0',
        'create_seconds_count{from="pool"} 1', 'create_seconds_bucket{from="fresh",le="60"} 1',
    )} <= set(text.splitlines())
    assert "fleet" not in text


def test_systemd_hears_when_the_service_is_ready(api, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE)
        (tmp_path / "notify").chmod(0o777)
        api(env={"NOTIFY_SOCKET": tmp_path / "notify"})
        assert manager.recv(100) == b"READY=1"

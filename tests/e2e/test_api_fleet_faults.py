"""A fleet of `yett api` whose nodes drain, restart or die, and whose store goes away."""
import concurrent.futures
import contextlib
import http.client
import shutil
import signal
import threading

import pytest

from harness import images, need, wait_until
from harness.envd import Envd
from harness.nodes import BRIDGE, KEYS, ip


def path_of(box):
    return f"/sandboxes/{box['sandboxID']}"


def states(node, key=None):
    answer = node.call("GET", "/v2/sandboxes", key=key)
    return answer.status == 200 and {box["sandboxID"]: box["state"] for box in answer.json}


def fetch(node, box):
    return Envd(node, box).run(f"{need('curl')} -so /dev/null -w %{{http_code}} https://api.test/")


REACHES_ORIGIN = {"allow": ["api.test"],
                  "gateway": {"upstream": {"hosts": {"api.test": BRIDGE}, "addresses": [BRIDGE]}}}


def test_a_node_that_drains_parks_its_paused_sandboxes(fleet, origin):
    keys = [{"name": "A", "key": {"env": "A"}, "sandboxes": 6}, {"name": "B", "key": {"env": "B"}}]
    nodes = fleet({**REACHES_ORIGIN, "budget": {"requests": 2},
                   "api": {"keys": keys, "fleet": {"drain": "1h"}}})
    origin("api.test", address=BRIDGE)
    one, two, three = nodes.nodes
    frozen, saved, unwanted, running = (one.create() for _ in range(4))
    automatic = one.create(autoPause=True, autoResume={"enabled": True})
    for box in frozen, saved, automatic:
        Envd(two, box).run(f"echo {box['sandboxID']} >note")
    assert fetch(two, frozen) == "200"
    for box, memory in (frozen, True), (saved, False), (unwanted, True), (automatic, True):
        assert one.call("POST", path_of(box) + "/pause", {"memory": memory}).status == 204
    before = states(two)

    one.send_signal(signal.SIGTERM)
    wait_until(lambda: one.metrics()["fleet_parked_total"] == 4, "the paused ones to be parked")
    assert one.send("GET", "/health").status == 503
    assert states(one) == states(three) == before
    passed_on = one.create()
    assert passed_on["sandboxID"] in {**two.supervisors(), **three.supervisors()}
    assert two.call("POST", "/sandboxes", {}).status == 429
    assert Envd(three, running).run("echo on") == "on\n"
    assert one.call("POST", path_of(saved) + "/connect", {"timeout": 120}).status == 201
    stream = Envd(one, passed_on).start("sleep 600")[1]
    assert two.call("DELETE", path_of(running)).status == 204
    Envd(one, passed_on).run("sleep 0.5")
    assert one.process.poll() is None
    stream.close()
    assert one.wait() == 0

    assert two.call("GET", path_of(frozen)).json["state"] == "paused"
    assert two.inside(frozen, "GET", "/health").status == 502
    assert states(two, KEYS["B"]) == {}
    for method, rest in ("GET", ""), ("DELETE", ""), ("POST", "/connect"):
        assert two.call(method, path_of(frozen) + rest, key=KEYS["B"]).status == 404
    assert two.inside(automatic, "GET", "/envs", headers={"X-Access-Token": "wrong"}).status == 401
    assert three.call("DELETE", path_of(unwanted)).status == 204
    assert two.call("GET", path_of(unwanted)).status == 404

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda node: node.call(
            "POST", path_of(frozen) + "/connect", {"timeout": 120}).status, [two, three] * 2)
    assert sorted(answers) == [200, 200, 200, 201]
    assert sum(frozen["sandboxID"] in node.supervisors() for node in (two, three)) == 1
    for box in frozen, saved, automatic:
        assert Envd(three, box).run("cat note") == box["sandboxID"] + "\n"
    assert [fetch(two, frozen), fetch(three, frozen)] == ["200", "429"]
    wait_until(lambda: not nodes.registry.tags(), "the registry to be empty")
    assert two.call("DELETE", path_of(frozen)).status == 204
    wait_until(lambda: not nodes.store.command("KEYS", "yett:budget:*"), "its budget to go")


def test_an_image_and_its_changes_move_too(fleet, tmp_path, cleanup):
    cleanup.enter_context(images.subordinate_ids(tmp_path))
    nodes = fleet({"api": {"fleet": {"drain": "1ms"}}}, count=0)
    name = f"{nodes.registry.repository}-base"
    nodes.push(name, [images.system("cat", "stat", "bash")])
    login = {"REGISTRY_AUTH_FILE": nodes.directory / "auth.json"}
    one, two = (nodes.add_node({"templates": {"base": {"image": name}}}, login) for _ in range(2))
    kept, left = one.create(autoPause=True), one.create()
    Envd(two, kept).run("echo first >note")
    assert two.call("POST", path_of(kept) + "/snapshots", {"name": "saved"}).status == 201
    Envd(two, kept).run("echo second >note")
    assert one.stop() == 0
    assert "it parked 1 sandboxes, and keeps 1" in one.stderr
    nodes.await_nodes(two)
    assert states(two) == {kept["sandboxID"]: "paused"}
    assert two.call("POST", path_of(kept) + "/connect", {"timeout": 120}).status == 201
    assert Envd(two, kept).run("stat -c %U note; cat note") == "user\nsecond\n"
    assert Envd(two, two.create(templateID="saved")).run("cat note") == "first\n"

    assert two.call("GET", path_of(left)).status == 404
    one.restart()
    assert Envd(two, left).run("echo back") == "back\n"


def test_nothing_is_lost_while_the_registry_or_the_store_is_away(fleet):
    nodes = fleet({"api": {"fleet": {"drain": "1h"}}}, count=2)
    one, two = nodes.nodes
    box = one.create()
    Envd(one, box).run("echo kept >note")
    assert one.call("POST", path_of(box) + "/pause").status == 204
    nodes.registry.stop()
    one.send_signal(signal.SIGTERM)
    wait_until(lambda: "cannot park" in one.stderr, "a failure to push")
    assert two.call("GET", path_of(box)).json["state"] == "paused"
    nodes.store.send_signal(signal.SIGSTOP)
    try:
        nodes.start_registry()
        wait_until(lambda: not one.metrics()["fleet_store_up"], "the store to time out")
    finally:
        nodes.store.send_signal(signal.SIGCONT)
    assert one.wait() == 0
    nodes.await_nodes(two)
    assert two.call("POST", path_of(box) + "/connect", {"timeout": 120}).status == 201
    assert Envd(two, box).run("cat note") == "kept\n"


class Load(contextlib.AbstractContextManager):
    """Callers who create, use, list and kill through the balancer. `seen` has each outcome."""

    def __init__(self, front, callers=3):
        self.front, self.seen, self.ended = front, [], threading.Event()
        self.threads = concurrent.futures.ThreadPoolExecutor(callers)
        self.callers = [self.threads.submit(self.run) for _ in range(callers)]

    def once(self):
        answer = self.front.call("POST", "/sandboxes", {"timeout": 60})
        if answer.status != 201:
            return answer.status
        statuses = [self.front.inside(answer.json, "GET", "/envs").status,
                    self.front.call("GET", "/v2/sandboxes").status,
                    self.front.call("DELETE", path_of(answer.json)).status]
        return "whole" if statuses == [200, 200, 204] else max(statuses)

    def run(self):
        for _ in range(5000):
            if self.ended.wait(0.02):
                return
            self.seen.append(self.once())

    def await_run_of(self, outcome, count=10):
        start = len(self.seen)
        wait_until(lambda: self.seen[start:][-count:] == [outcome] * count,
                   lambda: f"{count} of {outcome}, after {self.seen[start:]}")

    def __exit__(self, *_):
        self.ended.set()
        self.threads.shutdown()
        for caller in self.callers:
            caller.result()


def test_a_node_dies_under_load_and_then_the_store(fleet, origin):
    keys = [{"name": "A", "key": {"env": "A"}},
            {"name": "B", "key": {"env": "B"}, "policy": "counted", "sandboxes": 2}]
    nodes = fleet({**REACHES_ORIGIN, "api": {"keys": keys, "fleet": {"lease": "4s"}},
                   "policies": {"counted": {"allow": ["api.test"], "budget": {"requests": 9}}}})
    origin("api.test", address=BRIDGE)
    one, two, three = nodes.nodes
    lost, counted = one.create(KEYS["B"]), two.create(KEYS["B"])
    free = two.create()
    stream = Envd(three, lost).start("sleep 600")[1]
    build = one.call("POST", "/v3/templates", {"name": "unfinished"}).json["buildID"]
    build = f"/templates/unfinished/builds/{build}"
    assert two.call("POST", "/v2" + build, {
        "fromTemplate": "base", "steps": [{"type": "RUN", "args": ["sleep 600"]}]}).status == 202

    with Load(nodes.balancer()) as load:
        load.await_run_of("whole")
        assert set(load.seen) == {"whole"}
        one.kill()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            list(stream)
        nodes.await_nodes(two, three)
        for node in two, three:
            assert node.call("GET", path_of(lost), key=KEYS["B"]).status == 404
            assert node.inside(lost, "GET", "/health").status == 502
            assert states(node, KEYS["B"]) == {counted["sandboxID"]: "running"}
            assert node.call("GET", build + "/status").json["status"] == "error"
        three.create(KEYS["B"])
        load.await_run_of("whole")

        nodes.store.stop(signal.SIGKILL)
        load.await_run_of(503)
        refused = three.call("POST", "/sandboxes", {})
        assert refused.status == 503 and "store cannot be used" in refused.json["message"]
        assert (fetch(three, free), fetch(three, counted)) == ("200", "503")
        assert three.call("POST", path_of(free) + "/timeout", {"timeout": 200}).status == 204
        assert three.call("GET", path_of(lost), key=KEYS["B"]).status == 503

        shutil.rmtree(nodes.directory / "store")
        nodes.start_store()
        assert three.call("GET", path_of(free)).status == 200
        nodes.await_nodes(two, three)
        load.await_run_of("whole")
    assert free["sandboxID"] in states(three)
    assert two.call("POST", "/sandboxes", {}, KEYS["B"]).status == 429
    assert set(load.seen) <= {"whole", 404, 502, 503, 504}


def test_a_node_that_was_cut_off_comes_back(fleet):
    nodes = fleet({"api": {"fleet": {"lease": "3s"}}}, count=2)
    one, two = nodes.nodes
    box, brief = one.create(), one.create()
    ip("link", "set", one.link, "down")
    nodes.await_nodes(two)
    assert two.call("GET", path_of(box)).status == 404
    assert one.yett("stop", brief["sandboxID"]).returncode == 0
    ip("link", "set", one.link, "up")
    wait_until(lambda: states(two) == {box["sandboxID"]: "running"}, "the node to join again")
    assert nodes.store.command("HKEYS", "yett:api1:holders") == box["sandboxID"]

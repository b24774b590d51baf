"""The recipes for `yett api` do the main job, in the guest of test_deploy_system.py."""
import base64
import io
import json
import struct

import pytest
import yaml
from test_deploy_system import (DEPLOY, JOB, KEY, UPSTREAM, assert_main_job,  # noqa: F401
                                documented, guest, kubernetes)

from harness import cluster
from harness.envd import collect, encoded, envelope

pytestmark = pytest.mark.deploy


class Caller:
    """Uses the API with the guest's curl."""

    def __init__(self, system, key):
        self.system, self.key = system, key

    def call(self, address, method, path, body="{}"):
        return json.loads(self.system.run(f"""curl -sS --fail-with-body -X {method} -d '{body}' \
            -H 'X-API-Key: {self.key}' http://{address}:3000{path}""") or "null")

    def create(self, address):
        return self.call(address, "POST", "/sandboxes", '{"timeout": 3600}')

    def run(self, address, box, script):
        """The output and the exit status."""
        start = envelope({"process": {"cmd": "/bin/sh", "args": ["-c", script]}, "stdin": False})
        reply = io.BytesIO(base64.b64decode(self.system.run(f"""echo {encoded(start)} | base64 -d |
            curl -fsS --data-binary @- -H 'Content-Type: application/connect+json' \
                -H 'E2b-Sandbox-Id: {box["sandboxID"]}' \
                -H 'X-Access-Token: {box["envdAccessToken"]}' \
                http://{address}:3000/process.Process/Start | base64""")))
        messages = [json.loads(reply.read(struct.unpack(">BI", header)[1]))
                    for header in iter(lambda: reply.read(5), b"")]
        output, end = collect(iter(messages[1:]))
        return output.decode(), end["exitCode"]

    def memory_mib(self, address, box):
        return self.call(address, "GET", f"/sandboxes/{box['sandboxID']}")["memoryMB"]


def test_the_unit(guest):  # noqa: F811
    guest.run("cd /usr/share/doc/yett\n" + documented(
        "sudo useradd --system", "/etc/yett/api.key").replace("sudo ", ""))
    policy = yaml.safe_load((DEPLOY / "systemd/api.yaml").read_text())
    policy["allow"].append({"preset": "openai", "secret": "openai"})
    policy.update(secrets={"openai": {"file": "openai.key"}}, gateway={"upstream": UPSTREAM})
    guest.write("/etc/yett/api.yaml", yaml.safe_dump(policy))
    guest.write("/etc/yett/openai.key", KEY)
    guest.run("systemctl enable --now yett-api || { journalctl -n 30; exit 1; }")
    caller = Caller(guest, guest.run("cat /etc/yett/api.key").strip())
    box = caller.create("127.0.0.1")
    assert caller.memory_mib("127.0.0.1", box) == 1024
    guest.run("systemctl reload yett-api; systemctl restart yett-api")
    assert_main_job(caller.run("127.0.0.1", box, JOB)[0])
    assert caller.run("127.0.0.1", box, "cat /etc/yett/api.key")[1] != 0
    caller.call("127.0.0.1", "DELETE", f"/sandboxes/{box['sandboxID']}")
    guest.run("systemctl disable --now yett-api")
    assert guest.run("systemctl show -p Result yett-api") == "Result=success\n"


def test_the_pods(kubernetes, guest):  # noqa: F811
    # The guest has no registry, so the sandboxes get the container's own system.
    path = kubernetes.directory / "deploy/kubernetes/api/policy.yaml"
    policy = yaml.safe_load(path.read_text())
    policy["templates"]["base"].update(image=None, pool=1)
    path.write_text(yaml.safe_dump(policy))
    kubernetes.use_namespace("api", "privileged")
    kubernetes.shell("echo {} >registry.json\n" + documented(
        "openssl rand -hex 32 >fleet.key", "apply -k deploy/kubernetes/api"))
    store, node = map(cluster.pod_of, kubernetes.get("statefulset/valkey deployment/yett-api"))
    one, two = "10.245.0.3", "10.245.0.4"
    guest.run("podman network create --subnet 10.245.0.0/24 api")
    pods = (store, "valkey", "10.245.0.2"), (node, "one", one), (node, "two", two)
    for pod, name, address in pods:
        pod["metadata"] = {"name": name}
        guest.write("/pod.yaml", kubernetes.for_podman(pod))
        guest.run(f"podman kube play --replace --network api --ip {address} /pod.yaml")
    guest.run(f"""for try in $(seq 100); do
            curl -s http://{one}:9902/metrics | grep -q 'fleet_nodes 2' && exit; sleep 3
        done
        podman logs --names one-yett two-yett valkey-valkey; exit 1""")

    caller = Caller(guest, (kubernetes.directory / "api.key").read_text().strip())
    box = caller.create(one)
    assert caller.memory_mib(two, box) == 1024
    assert_main_job(caller.run(two, box, JOB)[0])
    caller.call(two, "DELETE", f"/sandboxes/{box['sandboxID']}")
    assert "this node has drained" in guest.run("""podman stop --time 300 one-yett
        podman logs one-yett; podman pod rm --force --time 0 one two valkey""")

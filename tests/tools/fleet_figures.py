"""Usage: fleet_figures.py [SANDBOXES]

Prints the measurements of docs/fleet.md, from two nodes of which one holds SANDBOXES (2,000). It
then fills the store as 50 such nodes would, through the nodes' own script. Most figures are CPU
time, which other work on the machine disturbs less than it does elapsed time. Needs root.
"""
import concurrent.futures
import contextlib
import json
import os
import pathlib
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))
from harness import REPOSITORY, isolation, pki, process  # noqa: E402
from harness.envd import Envd  # noqa: E402
from harness.nodes import BRIDGE, STORE_PORT, Fleet  # noqa: E402
from harness.site import Site  # noqa: E402

CREATES, REQUESTS, LISTS, PARKED, IDLE_S, FILE_MIB = 200, 20000, 200, 100, 20, 64
NODES, EACH = 50, 2000


def show(what, value, unit):
    print(f"{what}: {value:,.4g} {unit}", flush=True)


def family(pid):
    """The process and its descendants."""
    try:
        children = [int(child) for path in pathlib.Path(f"/proc/{pid}/task").glob("*/children")
                    for child in path.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [pid, *(descendant for child in children for descendant in family(child))]


def api_process(node):
    return next(pid for pid in family(node.pid)
                if pathlib.Path(f"/proc/{pid}/comm").read_text() == "yett-api\n")


def cpu_s(pids, with_ended_children=False):
    total = 0
    for pid in pids:
        total += sum(int(path.read_text().split()[0]) / 1e9
                     for path in pathlib.Path(f"/proc/{pid}/task").glob("*/schedstat"))
        if with_ended_children:
            fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return total


def pss_bytes(pids):
    return 1024 * sum(int(re.search(r"Pss: +(\d+)", pathlib.Path(
        f"/proc/{pid}/smaps_rollup").read_text())[1]) for pid in pids)


@contextlib.contextmanager
def cpu_of(what, count, **pids):
    before = {name: cpu_s([pid]) for name, pid in pids.items()}
    yield
    for name, pid in pids.items():
        show(f"{what}, {name}", (cpu_s([pid]) - before[name]) / count * 1e6, "µs of CPU")


def load(node, path, count, headers):
    flags = [word for item in headers.items() for word in ("-H", ": ".join(item))]
    output = subprocess.check_output([process.need("h2load"), "--h1", "-c1", f"-n{count}", *flags,
                                      f"http://{node.host}:{node.port}{path}"], text=True)
    assert f"status codes: {count} 2xx" in output, output


def measure_requests(fleet, holder, other):
    before = cpu_s(family(holder.pid), True)
    with cpu_of("a create and its kill", CREATES, store=fleet.store.pid, api=api_process(holder)):
        for _ in range(CREATES):
            holder.call("DELETE", f"/sandboxes/{holder.create()['sandboxID']}")
    process.wait_until(lambda: len(family(holder.pid)) == 4, "the supervisors to end")
    show("a create and its kill, whole node",
         (cpu_s(family(holder.pid), True) - before) / CREATES * 1e3, "ms of CPU")

    envd = Envd(holder, holder.create(timeout=3600))
    envd.run(f"head -c {FILE_MIB}M /dev/urandom >large")
    both = {"holder": api_process(holder), "forwarder": api_process(other)}
    with cpu_of("a request to the holder", REQUESTS, holder=both["holder"]):
        load(holder, "/health", REQUESTS, envd.headers())
    with cpu_of("a forwarded request", REQUESTS, **both):
        load(other, "/health", REQUESTS, envd.headers())
    with cpu_of("a forwarded MiB", 16 * FILE_MIB, **both):
        load(other, "/files?path=large", 16, envd.headers())
    holder.call("DELETE", f"/sandboxes/{envd.box['sandboxID']}")


def measure_full_node(holder, other, count):
    def descriptors():
        return sum(map(process.descriptors, family(holder.pid)))
    before = pss_bytes(family(holder.pid)), len(family(holder.pid)), descriptors()
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        boxes = list(threads.map(lambda _: holder.create(timeout=3600), range(count)))
    pids = family(holder.pid)
    show("an idle sandbox, PSS", (pss_bytes(pids) - before[0]) / count / 2**20, "MiB")
    show("an idle sandbox", (len(pids) - before[1]) / count, "processes")
    show("an idle sandbox", (descriptors() - before[2]) / count, "descriptors")
    spent, began = cpu_s(pids), time.monotonic()
    time.sleep(IDLE_S)
    show(f"{count} idle sandboxes", (cpu_s(pids) - spent) / (time.monotonic() - began), "cores")
    both = {"holder": api_process(holder), "forwarder": api_process(other)}
    with cpu_of("a page of 100", LISTS, **both):
        load(other, "/v2/sandboxes", LISTS, {"X-API-Key": other.key})
    with cpu_of("a signed URL that no sandbox signed", LISTS, **both):
        for _ in range(LISTS):
            assert other.send("GET", "/files?path=a&signature=v1_a").status == 401
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda box: holder.call("DELETE", f"/sandboxes/{box['sandboxID']}"),
                         boxes))


def measure_drain(fleet, holder, other):
    for _ in range(PARKED):
        envd = Envd(holder)
        envd.run("head -c 1M /dev/urandom >file")
        holder.call("POST", f"/sandboxes/{envd.box['sandboxID']}/pause")
    began = time.monotonic()
    holder.send_signal(signal.SIGTERM)
    holder.wait(300)
    assert f"it parked {PARKED} sandboxes" in holder.stderr
    show(f"draining {PARKED} paused sandboxes of 1 MiB", time.monotonic() - began, "s")
    assert len(other.call("GET", "/v2/sandboxes").json) == PARKED
    with cpu_of("a parked sandbox in a list", LISTS * PARKED, store=fleet.store.pid,
                api=api_process(other)):
        load(other, "/v2/sandboxes?limit=1", LISTS, {"X-API-Key": other.key})
    show("a parked sandbox", int(fleet.store.command(
        "MEMORY", "USAGE", "yett:api1:parked:A", "SAMPLES", "0")) / PARKED, "bytes in the store")


class Script:
    """Calls fleet.lua as a node does, under a prefix of its own."""

    def __init__(self, store):
        self.name = store.command("SCRIPT", "LOAD", (REPOSITORY / "api/data/fleet.lua").read_text())
        self.socket = socket.create_connection((BRIDGE, STORE_PORT))
        self.replies = self.socket.makefile("rb")
        self.send("AUTH", "admin")
        self.nodes_version = ""

    def send(self, *words):
        self.socket.sendall("".join([f"*{len(words)}\r\n", *(
            f"${len(word)}\r\n{word}\r\n" for word in words)]).encode())
        return self.replies.readline()

    def call(self, op, node, **members):
        head = self.send("EVALSHA", self.name, "0", json.dumps({
            "op": op, "prefix": "many", "node": node, "session": node, "lease": 3600000,
            "nodes_version": self.nodes_version, **members}))
        assert head.startswith(b"$"), head
        answer = json.loads(self.replies.readline())
        self.nodes_version = answer["nodes_version"]
        return answer


def measure_full_store(store):
    def used_bytes():
        return int(re.search(r"used_memory:(\d+)", store.command("INFO", "memory"))[1])
    script, before = Script(store), used_bytes()
    info = {"address": "10.0.0.1:3001", "room": 0, "draining": False}
    nodes = {secrets.token_hex(8): [secrets.token_hex(10) for _ in range(EACH)]
             for _ in range(NODES)}
    with cpu_of(f"a join with {EACH} sandboxes", NODES, store=store.pid):
        for node, ids in nodes.items():
            script.call("join", node, info=info, sandboxes=dict.fromkeys(ids, "key"))
    show(f"{NODES * EACH} sandboxes", (used_bytes() - before) / 2**20, "MiB in the store")
    with cpu_of(f"a heartbeat among {NODES} nodes", EACH, store=store.pid):
        for _ in ids:
            script.call("beat", node, info=info)
    with cpu_of("finding a sandbox", EACH, store=store.pid):
        for name in ids:
            assert script.call("locate", node, id=name)["node"] == node
    with cpu_of("a create and its kill in the full store", EACH, store=store.pid):
        for name in ids:
            script.call("release", node, id=name)
            script.call("read_catalog", node, owner="key", version="none")
            assert "full" not in script.call("admit", node, id=name, owner="key", quota=10**6)
    with cpu_of("removing a dead node", NODES, store=store.pid):
        for node in nodes:
            script.call("leave", node)


def main(count):
    isolation.reexecute()
    with tempfile.TemporaryDirectory(prefix="yett-", dir="/tmp") as name:
        path = pathlib.Path(name)
        path.chmod(0o755)
        isolation.prepare_host(path)
        site = Site(isolation.user_directory(path / "site"), pki.Authority(path / "ca"))
        policy = {"api": {"sandboxes": count + 100, "fleet": {"lease": "60s"}}}
        with Fleet(process.copy_binary(path), site, policy, count=2) as fleet:
            holder, other = fleet.nodes
            measure_requests(fleet, holder, other)
            measure_full_node(holder, other, count)
            measure_drain(fleet, holder, other)
            measure_full_store(fleet.store)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else EACH)

"""Scale suite: yett against itself, as its policy, its hosts, its streams and its threads grow."""
import json
import signal
import threading
import time
from pathlib import Path

from peers import Peer
from rig import (HERE, HOST, LOAD_CORE, ORIGIN_PORT, PEER_CORE, PORT, Figures, Jobs, Server,
                 command, expand, require, run)
from suite_proxy import SMALL, fetch, keepalive, load, loadgen, origin, proxy

MANY_RULES, STREAMS, EVENTS_PER_S = 100_000, 5000, 10_000
RESOLVER = Peer("unbound -d -c @CONF@", "wildcard.conf")
POLICY = Path("scale.yaml")


def variant(*changes: tuple[str, str]) -> Peer:
    """yett, with each of these replacements made in its usual policy."""
    text = (HERE / "conf" / "yett.yaml").read_text()
    for old, new in changes:
        require(old in text, f"the policy has no {old!r}")
        text = text.replace(old, new)
    POLICY.write_text(expand(text))
    return Peer(f"yett serve --policy {POLICY}", connect=True)


def with_rules(count: int) -> Peer:
    """Half are for other hosts, and half for other paths of the host that is timed."""
    rules = (f"  - https://h{i}.example{i % 100}.test/v{i}/**\n" if i % 2 else
             f"  - GET https://@HOST@:@ORIGIN_PORT@/other/p{i}/**\n" for i in range(count - 1))
    return variant(("allow:\n", "allow:\n" + "".join(rules)))


def request_cost(peer: Peer, seconds: int) -> float:
    with origin(), proxy(peer) as server:
        return keepalive(server, peer, seconds)["cpu_us"]


def rules(seconds: int) -> Figures:
    few = request_cost(with_rules(10), seconds)
    many = request_cost(with_rules(MANY_RULES), seconds)
    start = time.monotonic()
    run("yett", "check", POLICY, core=PEER_CORE)
    return {"few_cpu_us": few, "many_cpu_us": many, "ratio": many / few,
            "load_s": time.monotonic() - start}


def reload(seconds: int) -> Figures:
    """One connection's latency while the large policy is reloaded, on the proxy's one core."""
    peer = with_rules(MANY_RULES)
    with origin(), proxy(peer) as server, loadgen(peer, "-d", seconds) as go:
        threading.Timer(0.3, server.process.send_signal, [signal.SIGHUP]).start()
        got = go()
    require('"type":"reload"' in Path("access.log").read_text(), "the reload did not finish")
    return {"p99_us": got["p99_us"], "max_us": got["max_us"]}


def first_visit(seconds: int) -> Figures:
    peer = variant(("allow:\n", "allow:\n  - url: https://*.@HOST@:@ORIGIN_PORT@/**\n"
                    "    addresses: [127.0.0.0/8]\n"
                    '    inject: {headers: {Authorization: "Bearer ${token}"}}\n'))
    with Server(command(RESOLVER), LOAD_CORE, 53), origin(), proxy(peer) as server:
        require(fetch(peer, SMALL)[0] == 200, "first request failed")
        warm = load(server, peer, "-r", "-d", seconds / 2)
        first = load(server, peer, "-r", "-N", "-d", seconds / 2)
        require(first["origin_conns_per_req"] >= 1, "a first visit reused a connection")
        with loadgen(peer, "-r", "-N", "-d", 1) as visit, loadgen(peer, "-d", 1) as bystand:
            visitor = threading.Thread(target=visit)
            visitor.start()
            bystander = bystand()
            visitor.join()
    return {"warm_cpu_us": warm["cpu_us"], "first_cpu_us": first["cpu_us"],
            "ratio": first["cpu_us"] / warm["cpu_us"], "bystander_p99_us": bystander["p99_us"]}


def streams(seconds: int) -> Figures:
    def delays(port: int) -> Figures:
        return json.loads(run("streams", HOST, ORIGIN_PORT, port, STREAMS, EVENTS_PER_S, seconds,
                              core=LOAD_CORE, timeout=240))

    peer = variant(("/allowed/**\n", "/v1/**\n    meter: openai\n"),
                   ("  workers: 1\n", f"  workers: 1\n  limits: {{connections: {2 * STREAMS}}}\n"))
    direct = delays(0)
    with proxy(peer):
        through = delays(PORT)
    metered = Path("access.log").read_text().count('"type":"llm"')
    require(metered == STREAMS, f"{metered} streams were metered")
    return {"events_per_s": through["events_per_s"],
            **{f"added_{p}": through[p] - direct[p] for p in ("p50_us", "p99_us")}}


def workers(seconds: int) -> Figures:
    """Neither is pinned, so that two threads do run at once."""
    costs = []
    for count in 1, 2:
        peer = variant(("workers: 1", f"workers: {count}"))
        with origin(), proxy(peer, core=None) as server:
            costs.append(keepalive(server, peer, seconds)["cpu_us"])
    return {"one_cpu_us": costs[0], "two_cpu_us": costs[1], "ratio": costs[1] / costs[0]}


def jobs(_peer: Peer, seconds: int) -> Jobs:
    return {"rules": lambda: rules(seconds), "reload": lambda: reload(seconds),
            "first-visit": lambda: first_visit(seconds), "streams": lambda: streams(seconds),
            "workers": lambda: workers(seconds),
            "scanners": lambda: json.loads(run("scanners", core=PEER_CORE))}

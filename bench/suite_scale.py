"""Scale suite: yett against itself, as its policy, its hosts, its streams and its threads grow."""
import base64
import hmac
import json
import signal
import socket
import threading
import time
from pathlib import Path

from peers import Peer
from rig import (HERE, HOST, LOAD_CORE, ORIGIN_PORT, PEER_CORE, PORT, STATUS_PORT, Figures, Jobs,
                 Server, command, expand, number, require, run)
from suite_proxy import SMALL, fetch, keepalive, load, loadgen, origin, proxy

MANY_RULES, STREAMS, EVENTS_PER_S, IDENTITIES = 100_000, 5000, 10_000, 10_000
TOKEN_KEY, ADMIN_PORT = "benchmark-only-token-key-" * 2, 9901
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


def reload() -> Figures:
    """One connection's latency while the large policy is reloaded, on the proxy's one core."""
    peer = with_rules(MANY_RULES)
    with origin(), proxy(peer) as server, loadgen(peer, "-d", 3) as go:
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


def token(name: str) -> str:
    """As `yett token mint` makes one, which would take minutes for so many."""
    def text(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    now_ms = int(time.time() * 1000)
    times = b"".join(ms.to_bytes(6, "big") for ms in (now_ms, now_ms + 3_600_000))
    signed = f"yett1.{text(times + f'{name} fleet'.encode())}."
    return signed + text(hmac.digest(TOKEN_KEY.encode(), signed.encode(), "sha256"))


def get(port: int, target: str, fields: str = "") -> str:
    with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        connection.sendall(f"GET {target} HTTP/1.0\r\n{fields}\r\n".encode())
        response = connection.makefile().read()
    require(response[9:12] == "200", response[:400])
    return response


def identities() -> Figures:
    """Each makes one request under a rate and a budget, and is then idle."""
    def visit(name: str) -> None:
        get(PORT, f"http://{HOST}:{STATUS_PORT}/",
            f"Proxy-Authorization: Bearer {token(name)}\r\n")

    Path("token.key").write_text(TOKEN_KEY)
    peer = variant(
        ("listen: {", 'identity: {tokens: {keys: [{file: token.key}]}}\n'
                      f'  listen: {{admin: "127.0.0.1:{ADMIN_PORT}", '),
        ("gateway:\n", "policies:\n  fleet:\n    budget: {requests: 9}\n    allow:\n"
                       "      - {url: 'http://@HOST@:@STATUS_PORT@', rate: 9/h,"
                       " addresses: [127.0.0.1]}\ngateway:\n"))
    with origin(), proxy(peer) as server:
        visit("first")
        rest = server.rss_kib()
        for i in range(IDENTITIES):
            visit(f"sandbox-{i}")
        time.sleep(1)
        held = number(r"\nyett_sandboxes (\d+)", get(ADMIN_PORT, "/metrics")) - 1
        grown = server.rss_kib() - rest
    require(held == IDENTITIES, f"{held} identities were held")
    return {"identities": held, "kib_each": grown / held}


def jobs(_peer: Peer, seconds: int) -> Jobs:
    return {"rules": lambda: rules(seconds), "reload": reload,
            "first-visit": lambda: first_visit(seconds), "streams": lambda: streams(seconds),
            "workers": lambda: workers(seconds), "identities": identities,
            "scanners": lambda: json.loads(run("scanners", core=PEER_CORE))}

"""DNS suite: CPU per UDP query for an allowed name and for refused ones."""
import re
from pathlib import Path

from peers import Peer
from rig import (DNS_PORT, HOST, LOAD_CORE, PEER_CORE, Figures, Jobs, Server, command, number,
                 require, run)


def query(peer: Peer, names: list[str], rcode: str, seconds: int) -> Figures:
    Path("queries").write_text("".join(f"{name} A\n" for name in names))
    with Server(command(peer), PEER_CORE, DNS_PORT) as server:
        cpu = server.cpu()
        out = run("dnsperf", "-s", "127.0.0.1", "-p", DNS_PORT, "-d", "queries", "-q", 64,
                  "-l", seconds, core=LOAD_CORE)
        cpu = server.cpu() - cpu

    def field(label: str) -> float:
        return number(label + r":\s+([\d.]+)", out)

    require(re.search(rf"{rcode} \d+ \(100.00%\)", out), out[-400:])
    return {"cpu_us": cpu / field("Queries completed") * 1e6, "qps": field("Queries per second"),
            "lost": field("Queries lost"), "busy": cpu / seconds}


def jobs(peer: Peer, seconds: int) -> Jobs:
    denied = [f"n{i}.denied.test" for i in range(10000)]
    return {"local": lambda: query(peer, [HOST] * len(denied), "NOERROR", seconds),
            "nxdomain": lambda: query(peer, denied, "NXDOMAIN", seconds)}

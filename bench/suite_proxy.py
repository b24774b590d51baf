"""Proxy suite: checks that a peer does the work, then times it."""
import contextlib
import functools
import http.client
import json
import os
import socket
import ssl
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator

from peers import Peer
from rig import (HERE, HOST, LOAD_CORE, ORIGIN_PORT, OTHER_HOST, PEER_CORE, PORT, SECRET,
                 SHIM_PORT, STATUS_PORT, Failed, Figures, Jobs, Server, command, number, pinned,
                 require, run)

ORIGIN = Peer("nginx -p @DIR@ -c @CONF@", "origin.conf")
SMALL, BIG, ECHO = "/allowed/1k", "/allowed/256m", "/allowed/echo"
BIG_BYTES, IDLE_CONNECTIONS = 256 << 20, 2000


def prepare() -> None:
    leaf = ["-addext", f"subjectAltName=DNS:{HOST},DNS:{OTHER_HOST},DNS:*.{HOST}",
            "-addext", "basicConstraints=CA:FALSE"]
    for name, options in {"ca": ["-addext", "keyUsage=critical,keyCertSign"],
                          "leaf": [*leaf, "-CA", "ca.crt", "-CAkey", "ca.key"],
                          "untrusted": leaf}.items():
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
            "-nodes", "-days", 2, "-subj", f"/CN={'peerbench CA' if name == 'ca' else HOST}",
            "-keyout", f"{name}.key", "-out", f"{name}.crt", *options)
        pair = (Path(f"{name}.{kind}").read_text() for kind in ("key", "crt"))
        Path(f"{name}.pem").write_text("".join(pair))
    Path("secret.txt").write_text(SECRET)
    os.symlink("ca.pem", "mitmproxy-ca.pem")
    os.makedirs("www/allowed")
    Path("www" + SMALL).write_bytes(b"x" * 1024)
    with open("www" + BIG, "wb") as big:
        big.truncate(BIG_BYTES)


def origin(cert: str = "leaf", http2: bool = False, core: int | None = LOAD_CORE) -> Server:
    return Server(command(ORIGIN, CERT=cert, HTTP="http2" * http2), core, ORIGIN_PORT)


def proxy(peer: Peer, core: int | None = PEER_CORE) -> Server:
    log = Path("access.log").resolve()
    log.write_text("")
    log.chmod(0o666)
    env = {**os.environ, "OPENSSL_CONF": str(HERE / "conf" / "openssl.cnf")}
    return Server(command(peer, LOG=log), core, PORT, stdout=log, env=env)


def fetch(peer: Peer, path: str, host: str = HOST) -> tuple[int | None, str]:
    """Returns (status, body); the status is None if the tunnel or handshake is refused."""
    context = ssl.create_default_context(cafile="ca.crt")
    client = http.client.HTTPSConnection(host, PORT, context=context, timeout=10)
    if peer.connect:
        client.set_tunnel(host, ORIGIN_PORT)
    with contextlib.closing(client):
        try:
            client.request("GET", path, headers={"Host": f"{host}:{ORIGIN_PORT}"})
            leaf = ssl.DER_cert_to_PEM_cert(client.sock.getpeercert(binary_form=True) or b"")
            reply = client.getresponse()
        except OSError as error:
            return None, str(error)
        Path("seen.crt").write_text(leaf)
        return reply.status, reply.read().decode(errors="replace")


def verify_echo(peer: Peer, http2: bool) -> None:
    """The origin says which secret, cipher and protocol it was reached with."""
    seen = fetch(peer, ECHO)
    secret = "*" * len(SECRET) if peer.scrubs else SECRET
    protocol = "HTTP/2.0" if http2 else "HTTP/1.1"
    require(seen == (200, f"Bearer {secret} TLSv1.3 TLS_AES_128_GCM_SHA256 {protocol}"),
            f"the echo was {seen}")


def verify(peer: Peer) -> None:
    with origin(), proxy(peer):
        verify_echo(peer, http2=False)
        require("P-256" in run("openssl", "x509", "-in", "seen.crt", "-text"), "leaf is not P-256")
        require(fetch(peer, "/private")[0] == 403, "path off the list not refused")
        require(fetch(peer, ECHO, OTHER_HOST)[0] in (403, None), "host off the list not refused")
        time.sleep(1.2)  # Buffered logs flush.
    log = Path("access.log").read_text()
    require(ECHO in log and SECRET not in log, "access log lacks the request or holds the secret")
    with origin("untrusted"), proxy(peer):
        require(fetch(peer, ECHO)[0] != 200, "untrusted origin accepted")


def origin_accepts() -> float:
    with socket.create_connection(("127.0.0.1", STATUS_PORT), timeout=10) as status:
        status.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return number(r"requests\s+(\d+)", status.makefile().read())


@contextlib.contextmanager
def loadgen(peer: Peer | None, *options: object) -> Iterator[Callable[[], Figures]]:
    """Yields, once every connection is up, a function that runs the timed phase."""
    route = (["-p", PORT] + ["-x"] * peer.connect if peer
             else ["-p", ORIGIN_PORT, "-H", f"Authorization: Bearer {SECRET}"])
    argv = ["loadgen", "-C", "ca.crt", "-h", HOST, "-o", ORIGIN_PORT, "-u", SMALL, *route,
            *options]
    with subprocess.Popen(pinned(argv, LOAD_CORE), text=True, bufsize=1, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        def line() -> str:
            assert process.stdout and process.stderr
            text = process.stdout.readline()
            if not text:
                raise Failed(process.stderr.read()[:400] or "loadgen timed out")
            return text

        def go() -> Figures:
            assert process.stdin
            process.stdin.write("\n")
            return json.loads(line())

        try:
            line()
            yield go
        finally:
            process.kill()


def measure(server: Server, go: Callable[[], Figures]) -> Figures:
    accepts, cpu = origin_accepts(), server.cpu()
    got = go()
    cpu, accepts = server.cpu() - cpu, origin_accepts() - accepts - 1
    return {"cpu_us": cpu / got["requests"] * 1e6, "rps": got["requests"] / got["seconds"],
            "p50_us": got["p50_us"], "p99_us": got["p99_us"], "busy": cpu / got["seconds"],
            "origin_conns_per_req": accepts / got["requests"]}


def load(server: Server, peer: Peer | None, *options: object) -> Figures:
    with loadgen(peer, *options) as go:
        return measure(server, go)


def keepalive(server: Server, peer: Peer, seconds: float) -> Figures:
    load(server, peer, "-c", 64, "-d", 0.3)  # Fills the origin pool.
    return load(server, peer, "-c", 64, "-d", seconds)


def handshake(server: Server, peer: Peer, seconds: float) -> Figures:
    return load(server, peer, "-c", 16, "-r", "-d", seconds)


def latency(server: Server, peer: Peer, seconds: float) -> Figures:
    direct, through = (load(server, route, "-d", seconds / 2) for route in (None, peer))
    return {"cpu_us": through["cpu_us"], "direct_p50_us": direct["p50_us"],
            **{f"added_{p}": through[p] - direct[p] for p in ("p50_us", "p99_us")}}


def download(server: Server, peer: Peer, seconds: float) -> Figures:
    got = load(server, peer, "-u", BIG, "-n", 8, "-d", seconds)
    return {"cpu_s_per_gb": got["cpu_us"] * 1e3 / BIG_BYTES,
            "mb_per_s": got["rps"] * BIG_BYTES / 1e6}


def idle(server: Server, peer: Peer, _seconds: float) -> Figures:
    rest = server.rss_kib()
    with loadgen(peer, "-c", IDLE_CONNECTIONS):
        time.sleep(0.5)
        held = server.rss_kib()
        alive = run("ss", "-Htn", "state", "established", f"sport = :{PORT}").count("\n")
    require(alive == IDLE_CONNECTIONS, f"only {alive} connections stayed open")
    return {"rest_mib": rest / 1024, "kib_per_conn": (held - rest) / alive}


def h2(server: Server, peer: Peer, seconds: float) -> Figures:
    def go() -> Figures:
        Path("h2.tsv").write_text("")
        out = run("h2load", "-c", 8, "-m", 8, "-D", seconds, "--log-file=h2.tsv",
                  "--groups=X25519", "--tls13-ciphers=TLS_AES_128_GCM_SHA256",
                  f"--connect-to=127.0.0.1:{SHIM_PORT if peer.connect else PORT}",
                  f"https://{HOST}:{ORIGIN_PORT}{SMALL}", core=LOAD_CORE)
        rows = [row.split() for row in Path("h2.tsv").read_text().splitlines()]
        require("protocol: h2" in out and " 0 failed" in out and {r[1] for r in rows} == {"200"},
                out[-900:])
        us = sorted(int(row[2]) for row in rows)
        return {"requests": len(us), "seconds": seconds,
                "p50_us": us[len(us) // 2], "p99_us": us[len(us) * 99 // 100]}

    # h2load cannot CONNECT, so socat does it for forward proxies.
    shim = ["socat", f"TCP4-LISTEN:{SHIM_PORT},bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=64",
            f"PROXY:127.0.0.1:{HOST}:{ORIGIN_PORT},proxyport={PORT},nodelay"]
    with contextlib.ExitStack() as stack:
        if peer.connect:
            stack.enter_context(Server(shim, LOAD_CORE, SHIM_PORT))
        figures = measure(server, go)
    return figures


def jobs(peer: Peer, seconds: int) -> Jobs:
    """Each workload gets a fresh origin and a fresh proxy that has served one request."""
    def job(workload: Callable[[Server, Peer, float], Figures], http2: bool) -> Figures:
        with origin(http2=http2), proxy(peer) as server:
            verify_echo(peer, http2)
            return workload(server, peer, seconds)

    verify(peer)
    to_http1 = [keepalive, handshake, latency, download, idle] + [h2] * peer.h2
    to_http2 = [keepalive, download, h2] * peer.h2_origin
    return {**{w.__name__: functools.partial(job, w, False) for w in to_http1},
            **{f"{w.__name__}-to-h2": functools.partial(job, w, True) for w in to_http2}}

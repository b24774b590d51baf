"""Mixed traffic through one gateway, while its policy, secret and audit file keep changing.

It lasts a few seconds, or $YETT_SOAK_SECONDS: `./dev soak` makes that 20 minutes. The clients
pause between requests, so the count of requests is bounded and the machine stays usable.
"""
import collections
import concurrent.futures
import hashlib
import itertools
import json
import os
import random
import time

import pytest

from harness import Cut, Reply, need_module, process

SECONDS = float(os.environ.get("YETT_SOAK_SECONDS", 3))
CLIENTS = 4
PAUSE_SECONDS = 0.03
RELOAD_SECONDS = min(2, SECONDS / 6)
# Caches and allocators take about this long to fill, so shorter runs say nothing of growth.
WARM_UP_SECONDS = 120
SPARE_BYTES = 2 << 20
SPARE_DESCRIPTORS = 8 * CLIENTS
DATA = random.Random(1).randbytes(256 * 1024)


def policy(generation):
    inject = {"headers": {"X-Key": "${key}"}}
    return {"allow": [{"url": "https://api.test/v1/**", "inject": inject}, "files.test",
                      "down.test", "http://plain.test", "tcp://echo.test:7",
                      f"generation{generation}.test"],
            "secrets": {"key": {"file": "key"}},
            "gateway": {"workers": 2}}


def cut_short():
    yield "start"
    raise Cut


def api(request):
    kind, key = request.path.split("/")[2], request.headers["x-key"]
    if kind == "cut":
        return Reply(200, cut_short())
    if kind == "reset":
        return request.wire.reset()
    if kind == "stream":
        return Reply(200, (DATA[at:at + 8192] for at in range(0, len(DATA), 8192)))
    return Reply(200, {"generation": int(key.split("-")[-1]), "echo": key, "path": request.path,
                       "sha256": hashlib.sha256(request.body).hexdigest()})


class Client:
    """Each move checks its answer, and notes the event that it should leave."""

    def __init__(self, soak, seed):
        self.soak, self.gateway = soak, soak.gateway
        self.random = random.Random(seed)
        self.kept = self.gateway.tls("api.test")
        self.expected = collections.Counter()
        self.names = (f"{seed}-{serial}" for serial in itertools.count())

    def url(self, prefix):
        url = f"{prefix}/{next(self.names)}"
        self.expected[url] += 1
        return url

    def call(self, wire, body=b""):
        oldest = self.soak.generation
        path = self.url("https://api.test/v1/call").removeprefix("https://api.test")
        answer = wire.request("POST", path, "api.test", body=body).json()
        assert answer["generation"] >= oldest and "sk-soak" not in answer["echo"]
        assert (answer["path"], answer["sha256"]) == (path, hashlib.sha256(body).hexdigest())

    def keep_alive(self):
        self.call(self.kept)

    def upload(self):
        with self.gateway.tls("api.test") as wire:
            self.call(wire, DATA[:self.random.randrange(len(DATA))])

    def download(self):
        assert self.gateway.get(self.url("https://api.test/v1/stream")).body == DATA

    def plain(self):
        assert self.gateway.get(self.url("http://plain.test/x")).text == "ok"

    def http2(self):
        urls = [self.url("https://files.test/x") for _ in range(4)]
        assert self.gateway.curl("--http2", "--parallel", *urls).stdout == "HTTP/2.0" * 4

    def tunnel(self):
        self.expected["tcp"] += 1
        with self.gateway.tunnel("echo.test:7") as wire:
            wire.send(DATA[:1000])
            assert wire.read_all() == DATA[:1000]

    def lookup(self):
        query, message = need_module("dns.query"), need_module("dns.message")
        for name, code in (("api.test", 0), (f"n{next(self.names)}.test", 3)):
            self.expected["dns"] += 1
            answer = query.udp(message.make_query(name, "A"), "127.0.0.1", process.PATIENCE,
                               self.gateway.ports["dns"])
            assert answer.rcode() == code

    def denied(self):
        self.expected["refusal"] += 1
        assert self.kept.request("GET", "/admin", "api.test").status == 403

    def malformed(self):
        self.expected["refusal"] += 1
        with self.gateway.tls("api.test") as wire:
            wire.send("POST /v1/x HTTP/1.1\r\nHost: api.test\r\nContent-Length: 1\r\n"
                      "Transfer-Encoding: chunked\r\n\r\n")
            assert wire.read_response().status == 400

    def origin_is_down(self):
        assert self.gateway.get(self.url("https://down.test/x")).status == 502

    def origin_resets(self):
        assert self.gateway.request("POST", self.url("https://api.test/v1/reset"),
                                    body="x").status == 502

    def origin_dies_in_the_body(self):
        with pytest.raises((EOFError, OSError)):
            self.gateway.get(self.url("https://api.test/v1/cut"))

    def client_hangs_up(self):
        self.gateway.get(self.url("https://api.test/v1/stream"), stream=True).wire.reset()

    def run(self, deadline):
        moves = [self.keep_alive] * 20 + [self.upload, self.download, self.plain, self.lookup] * 2
        moves += [self.http2, self.tunnel, self.denied, self.malformed, self.origin_is_down,
                  self.origin_resets, self.origin_dies_in_the_body, self.client_hangs_up]
        while time.monotonic() < deadline and not self.soak.is_over:
            for move in self.random.sample(moves, len(moves)):
                move()
                time.sleep(PAUSE_SECONDS)
        self.kept.close()
        return self.expected


class Soak:
    def __init__(self, serve, directory):
        self.key_path = directory / "key"
        self.generation = 0
        self.is_over = False
        self.write_key(0)
        self.gateway = serve(policy(0), listen=["dns"])
        self.samples = []

    def write_key(self, generation):
        draft = self.key_path.with_suffix(".new")
        draft.write_text(f"sk-soak-0123456789-{generation}\n")
        draft.rename(self.key_path)

    def change(self):
        """A new secret, policy and audit file; now and then a broken policy first."""
        generation, audit = self.generation + 1, self.gateway.audit.path
        if generation % 5 == 2:
            self.gateway.reload("allow: [\n")
        self.write_key(generation)
        audit.rename(audit.with_suffix(f".{generation}"))
        self.gateway.reload(policy(generation))
        self.generation = generation

    def sample(self, seconds):
        pids = self.gateway.pid, self.gateway.worker_pid
        self.samples.append((seconds, sum(map(process.memory, pids)),
                             sum(map(process.descriptors, pids))))

    def recorded(self):
        counts = collections.Counter()
        for path in self.gateway.path.glob("audit.*"):
            for line in path.read_text().splitlines():
                assert "sk-soak" not in line
                event = json.loads(line)
                if event["type"] == "http":
                    counts[event["url"] if event["verdict"] == "allow" else "refusal"] += \
                        event.get("count", 1)
                elif event["type"] in ("dns", "tcp"):
                    counts[event["type"]] += event.get("count", 1)
        return counts


def test_soak(origin, raw_origin, nginx, serve, site, tmp_path, capsys):
    origins = [origin("api.test", api), origin("plain.test", tls=False),
               raw_origin("echo.test", lambda wire: wire.send(wire.read_exactly(1000)), port=7)]
    nginx("files.test", "location / { return 200 $server_protocol; }")
    site.address("down.test")
    soak = Soak(serve, tmp_path)
    start = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(Client(soak, seed).run, start + SECONDS) for seed in range(CLIENTS)]
        try:
            while not concurrent.futures.wait(clients, RELOAD_SECONDS, "FIRST_COMPLETED").done:
                soak.change()
                soak.sample(time.monotonic() - start)
                for server in origins:
                    server.forget()
        finally:
            soak.is_over = True
    expected = sum((client.result() for client in clients), collections.Counter())
    assert soak.gateway.stop() == 0
    recorded = soak.recorded()
    assert (expected - recorded, recorded - expected) == ({}, {})

    if SECONDS >= 2 * WARM_UP_SECONDS:
        with capsys.disabled():
            print(f"\n{expected.total()} requests and lookups, {soak.generation} rotations")
            for sample in soak.samples[::-len(soak.samples) // 20][::-1]:
                print("%6.0f s %10d bytes %4d descriptors" % sample)
        early = [sample for sample in soak.samples if sample[0] <= WARM_UP_SECONDS]
        for column, spare in ((1, SPARE_BYTES), (2, SPARE_DESCRIPTORS)):
            assert soak.samples[-1][column] <= max(sample[column] for sample in early) + spare

"""API suite: `yett api` through plain HTTP, with no SDK, against the commands that do the same."""
import concurrent.futures
import contextlib
import functools
import http.client
import json
import os
import signal
import statistics
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from peers import LAUNCHERS, Peer
from rig import PORT, Failed, Figures, Jobs, Server, command, descendants, number, require, run
from suite_launch import TRUE, WARM_UPS, launch_ms, medians

API = Peer("yett api --policy @CONF@", "api.yaml")
KEY = "e2b_" + "0" * 40
CALLS, AT_ONCE, FEW, MANY = 8, 50, 100, 1000
SETTLE_S = 0.05  # Lets a pool refill, so that the refill is not timed as the next call's.


def post(path: str, body: bytes, headers: dict[str, str]) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)) as client:
        client.request("POST", path, body, headers)
        reply = client.getresponse()
        text = reply.read()
    require(reply.status < 300, f"{path}: {reply.status} {text[:400]!r}")
    return text


def create(template: str) -> dict[str, Any]:
    body = json.dumps({"templateID": template, "timeout": 300}).encode()
    return json.loads(post("/sandboxes", body,
                           {"X-API-Key": KEY, "Content-Type": "application/json"}))


def run_true(box: dict[str, Any]) -> None:
    call = json.dumps({"process": {"cmd": TRUE}}).encode()
    reply = post("/process.Process/Start", len(call).to_bytes(5, "big") + call,
                 {"Content-Type": "application/connect+json", "E2b-Sandbox-Id": box["sandboxID"],
                  "E2b-Sandbox-Port": "49983", "X-Access-Token": box["envdAccessToken"]})
    require(b"exit status 0" in reply, f"the command gave {reply[:400]!r}")


def call_ms(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1e3


def settled(timer: Callable[[], float]) -> Callable[[], float]:
    def wait_and_time() -> float:
        time.sleep(SETTLE_S)
        return timer()
    return wait_and_time


def sandboxes() -> list[dict[str, Any]]:
    return json.loads(run("yett", "ps", "--json"))


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        require(time.monotonic() < deadline, f"timed out waiting for {what}")
        time.sleep(0.05)


@contextlib.contextmanager
def service(pool: int) -> Iterator[Server]:
    """Sandboxes outlive the service, so they are ended here."""
    Path("api.key").write_text(KEY)
    with Server(command(API, POOL=pool), None, PORT) as server:
        try:
            wait_until(lambda: [s["state"] for s in sandboxes()] == ["pooled"] * pool, "the pool")
            yield server
        finally:
            for sandbox in sandboxes():
                if sandbox["state"] != "pooled":
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(sandbox["pid"], signal.SIGTERM)
            wait_until(lambda: all(s["state"] == "pooled" for s in sandboxes()), "sandboxes to end")
    wait_until(lambda: not sandboxes(), "the pool to end")


def guest_of(box: dict[str, Any]) -> int:
    supervisor = next(s["pid"] for s in sandboxes() if s["id"] == box["sandboxID"])
    for pid in descendants([supervisor]):
        if Path(f"/proc/{pid}/comm").read_text() == "yett-init\n":
            return pid
    raise Failed("the sandbox has no guest")


def calls() -> Figures:
    def launch(*argv: str) -> Callable[[], float]:
        return functools.partial(launch_ms, [*argv, TRUE])

    with service(pool=WARM_UPS + CALLS):
        box = create("fresh")
        return {**medians(CALLS, pooled_ms=settled(lambda: call_ms(create, "pooled")),
                          bwrap_ms=settled(launch(*command(LAUNCHERS["bwrap"])))),
                **medians(CALLS, fresh_ms=settled(lambda: call_ms(create, "fresh")),
                          run_ms=settled(launch(*command(LAUNCHERS["image"])))),
                **medians(4 * CALLS, command_ms=lambda: call_ms(run_true, box),
                          nsenter_ms=launch("nsenter", "--all", f"--target={guest_of(box)}"))}


def many() -> Figures:
    """Creates 50 at once, and then one at a time until there are 1,000."""
    with service(pool=0), concurrent.futures.ThreadPoolExecutor(AT_ONCE) as threads:
        burst_ms = call_ms(lambda: list(threads.map(create, ["fresh"] * AT_ONCE)))
        times = [call_ms(create, "fresh") for _ in range(AT_ONCE, MANY)]
        supervisors = [sandbox["pid"] for sandbox in sandboxes()]
        require(len(supervisors) == MANY, f"{len(supervisors)} sandboxes are alive")
        pss_kib = sum(number(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
                      for pid in descendants(supervisors))
    early, late = statistics.median(times[:FEW - AT_ONCE]), statistics.median(times[-AT_ONCE:])
    return {"burst_ms": burst_ms, "early_ms": early, "late_ms": late, "ratio": late / early,
            "idle_mib": pss_kib / MANY / 1024}


def jobs(_peer: None, _seconds: int) -> Jobs:
    return {"calls": calls, "many": many}

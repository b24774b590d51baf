"""Launch suite: wall-clock time from a sandbox's start to its exit, unpinned."""
import functools
import os
import re
import statistics
import tarfile
import time
from pathlib import Path
from typing import Callable

from peers import LAUNCHERS, NETWORKED, Peer
from rig import HOST, ORIGIN_PORT, Figures, Jobs, command, expand, require, run
from suite_proxy import origin

TRUE = "/bin/true"
LAUNCHES, WARM_UPS, FEW_FILES, MANY_FILES = 30, 2, 1000, 10_000


def import_image(name: str, files: Path | None = None) -> None:
    """An image with /bin/true and its libraries, and these files."""
    with tarfile.open("image.tar", "w", dereference=True) as archive:
        for path in TRUE, *re.findall(r"/\S+", run("ldd", TRUE)):
            archive.add(path)
        if files:
            archive.add(files, "opt")
    run("yett", "image", "import", "image.tar", name)


def prepare() -> None:
    import_image("small")


def launch_ms(argv: list[str]) -> float:
    quiet = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0), (os.POSIX_SPAWN_DUP2, 0, 1),
             (os.POSIX_SPAWN_DUP2, 0, 2)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet), 0)
    elapsed = time.perf_counter() - start
    require(status == 0, f"{' '.join(argv)}: wait status {status}")
    return elapsed * 1e3


def medians(count: int, **timers: Callable[[], float]) -> Figures:
    """Calls the timers in turn, count times each."""
    rounds = [[timer() for timer in timers.values()] for _ in range(WARM_UPS + count)]
    return dict(zip(timers, map(statistics.median, zip(*rounds[WARM_UPS:]))))


def launches(count: int, **commands: list[str]) -> Figures:
    return medians(count, **{name: functools.partial(launch_ms, argv)
                             for name, argv in commands.items()})


def true(argv: list[str]) -> Figures:
    cpu = sum(os.times()[2:4])
    figures = launches(LAUNCHES, wall_ms=argv)
    return {**figures, "cpu_ms": (sum(os.times()[2:4]) - cpu) * 1e3 / (WARM_UPS + LAUNCHES)}


def request(launcher: Peer, ca_file: str) -> Figures:
    """With the system's bundle, curl's own slow start would hide the gateway's."""
    def curl(trusted: str) -> list[str]:
        return ["curl", "--fail", "--curves", "X25519", "--cacert", expand(trusted),
                f"https://{HOST}:{ORIGIN_PORT}/private"]

    with origin(core=None):
        got = launches(LAUNCHES // 2, bare_ms=curl("@DIR@/ca.crt"),
                       inside_ms=command(launcher) + curl(ca_file))
    return {**got, "added_ms": got["inside_ms"] - got["bare_ms"]}


@functools.cache
def tree(count: int) -> Path:
    """A directory of that many files, and an image of the same name that holds them."""
    top = Path(f"files-{count}")
    for i in range(count):
        (top / str(i // 100)).mkdir(parents=True, exist_ok=True)
        (top / str(i // 100) / str(i)).touch()
    import_image(top.name, top)
    return top


def growth(flag: str) -> Figures:
    few, many = (["yett", "run", flag, str(tree(count)), "--", TRUE]
                 for count in (FEW_FILES, MANY_FILES))
    got = launches(5, few_ms=few, many_ms=many)
    return {**got, "ratio": got["many_ms"] / got["few_ms"]}


def jobs(peer: Peer, _seconds: int) -> Jobs:
    argv = [*command(peer), TRUE]
    run(*argv, timeout=20)
    found: Jobs = {"true": lambda: true(argv)}
    if peer in NETWORKED:
        found["request"] = lambda: request(*NETWORKED[peer])
    if peer == LAUNCHERS["yett"]:
        found["image-size"] = lambda: growth("--image")
        found["workspace-size"] = lambda: growth("--workspace")
    return found

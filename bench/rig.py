"""What every suite shares: the isolated namespace, config templates, measured processes."""
import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Sequence

from peers import Peer

Figures = dict[str, float]
Jobs = dict[str, Callable[[], Figures]]

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
PEER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
HOST, OTHER_HOST, SECRET = "origin.test", "other.test", "peerbench-dummy-secret"
PORT, ORIGIN_PORT, STATUS_PORT, SHIM_PORT, DNS_PORT = 3128, 8443, 8080, 3129, 5353


class Failed(Exception):
    """A peer or a tool did not do the work asked of it."""


def require(condition: object, why: str) -> None:
    if not condition:
        raise Failed(why)


def number(pattern: str, text: str) -> float:
    """What the pattern's one group matches."""
    match = re.search(pattern, text)
    if not match:
        raise Failed(f"no {pattern} in: {text[-400:]}")
    return float(match[1])


def run(*argv: object, core: int | None = None, timeout: float = 120) -> str:
    done = subprocess.run(pinned(argv, core), capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=timeout)
    require(done.returncode == 0, f"{argv[0]}: {(done.stderr or done.stdout).strip()[-400:]}")
    return done.stdout


def pinned(argv: Sequence[object], core: int | None) -> list[str]:
    return [str(a) for a in (argv if core is None else ("taskset", "-c", core, *argv))]


def isolate() -> None:
    """Re-executes this program in fresh network and mount namespaces, with only lo."""
    spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt")]
    outer = os.environ.get("PEERBENCH_OUTER")
    if outer is None:
        path = f"{BUILD}:{BUILD / 'bench'}:{os.environ['PATH']}:/usr/sbin:/sbin"
        os.execvpe("unshare", ["unshare", "-n", "-m", sys.executable, *sys.argv],
                   {"PATH": path, "PEERBENCH_OUTER": " ".join(spaces),
                    "TMPDIR": os.environ.get("TMPDIR", ""), "PYTHONDONTWRITEBYTECODE": "1"})
    require(not set(spaces) & set(outer.split()), "still in the outer namespaces")
    require([name for _, name in socket.if_nameindex()] == ["lo"], "interfaces besides lo")
    run("ip", "link", "set", "lo", "up")
    resource.setrlimit(resource.RLIMIT_NOFILE, (20000, 20000))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


def enter_scratch(scratch: str) -> None:
    """Makes scratch the working directory and points name lookups at loopback."""
    os.chdir(scratch)
    os.chmod(scratch, 0o755)  # Squid drops root.
    os.environ["HOME"] = os.environ["XDG_RUNTIME_DIR"] = f"{scratch}/home"
    os.mkdir("home", 0o700)
    hosts = f"127.0.0.1 localhost {HOST} {OTHER_HOST} {socket.gethostname()}\n"
    for name, text in {"hosts": hosts, "resolv.conf": "nameserver 127.0.0.1\n"}.items():
        Path(name).write_text(text)
        run("mount", "--bind", name, f"/etc/{name}")


def expand(text: str, **extra: object) -> str:
    values = dict(DIR=Path.cwd(), HOST=HOST, SECRET=SECRET, PORT=PORT, DNS_PORT=DNS_PORT,
                  ORIGIN_PORT=ORIGIN_PORT, STATUS_PORT=STATUS_PORT, **extra)
    return re.sub(r"@([A-Z_]+)@", lambda m: str(values[m[1]]), text)


def command(peer: Peer, **extra: object) -> list[str]:
    """Renders the peer's config file, if any, and returns its argv."""
    if peer.conf:
        extra["CONF"] = conf = Path(peer.conf).resolve()
        conf.write_text(expand((HERE / "conf" / peer.conf).read_text(), **extra))
    return [expand(word, **extra) for word in peer.cmd.split()]


class Server:
    """A pinned process and its descendants, stopped by pid on leaving the block."""

    def __init__(self, argv: Sequence[object], core: int | None, port: int,
                 stdout: Path | None = None, env: dict[str, str] | None = None) -> None:
        self.errors = Path(f"stderr.{port}")
        with open(self.errors, "w") as err, open(stdout or os.devnull, "a") as out:
            self.process = subprocess.Popen(pinned(argv, core), stdin=subprocess.DEVNULL,
                                            stdout=out, stderr=err, env=env)
        self.port = port

    def __enter__(self) -> "Server":
        try:
            for _ in range(1000):
                if run("ss", "-Hlntu", f"sport = :{self.port}"):
                    return self
                if self.process.poll() is not None:
                    break
                time.sleep(0.02)
            raise Failed(f"did not start: {self.errors.read_text()[-400:]}")
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is not None:
            return
        children = []
        for pid in self.pids()[1:]:
            with contextlib.suppress(ProcessLookupError):
                children.append(os.pidfd_open(pid))
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(3)
        self.process.kill()
        self.process.wait()
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(child, signal.SIGKILL)
            os.close(child)

    def pids(self) -> list[int]:
        return descendants([self.process.pid])

    def cpu(self) -> float:
        return process_cpu(self.pids())

    def rss_kib(self) -> float:
        return sum(number(r"Rss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
                   for pid in self.pids())


def process_cpu(pids: list[int]) -> float:
    """User + system seconds, finished threads and reaped children included."""
    return sum(time.clock_gettime(~pid << 3 | 2)  # The id clock_getcpuclockid(3) gives.
               + sum(map(int, stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK") for pid in pids)


def descendants(roots: list[int]) -> list[int]:
    """These processes, and all beneath them."""
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            children.setdefault(int(stat(path.name)[1]), []).append(int(path.name))
    tree = list(roots)
    for pid in tree:
        tree += children.get(pid, [])
    return tree


def stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat that follow the command name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

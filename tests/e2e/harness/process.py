"""Finding, starting, awaiting and stopping programs."""
import importlib
import os
import pathlib
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time

import pytest

from . import isolation

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
# Only a failing test waits this long, so it allows for sanitizers on a busy machine.
PATIENCE = 30
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: ")


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI may not skip for that", pytrace=False)
    pytest.skip(f"{what} is not installed (see CONTRIBUTING.md)", allow_module_level=True)


def need(program):
    """The path of a program (or of a file, given its path). Skips the test if there is none."""
    if os.path.isabs(program) and os.path.exists(program):
        return program
    return shutil.which(program, path=isolation.PATH) or missing(program)


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return missing(f"the Python module {name}")


def need_root():
    if not isolation.IS_ROOT:
        pytest.skip("needs root")


def wait_until(condition, what="a condition", timeout=PATIENCE):
    """Polls until condition() is true, and returns that value. `what` may be a function."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


_ports = iter(range(20000, 32768))


def free_port():
    """A port that nothing else was given, below the range that the kernel picks from."""
    return next(_ports)


def is_listening(port, address="127.0.0.1"):
    try:
        socket.create_connection((address, port), timeout=PATIENCE).close()
    except ConnectionRefusedError:
        return False
    except ConnectionResetError:
        return is_listening(port, address)  # It closed with this connection in its queue.
    return True


def is_stopped(pid):
    """Whether SIGSTOP has reached every thread."""
    return all(") T " in (task / "stat").read_text()
               for task in pathlib.Path(f"/proc/{pid}/task").iterdir())


def descriptors(pid):
    """Only root may list those of a gateway, but since Linux 6.2 anyone may count them."""
    if count := os.stat(f"/proc/{pid}/fd").st_size:
        return count
    need_root()
    return len(os.listdir(f"/proc/{pid}/fd"))


def memory(pid, field="VmRSS"):
    """In bytes. VmHWM is the peak."""
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024


def built_binary():
    path = pathlib.Path(os.environ.get("YETT", REPOSITORY / "build/yett")).absolute()
    if not path.is_file():
        pytest.fail(f"{path} does not exist: run ./dev build, or set YETT", pytrace=False)
    return path


def copy_binary(directory):
    (directory / "bin").mkdir()
    copy = directory / "bin/yett"
    shutil.copyfile(built_binary(), copy)
    copy.chmod(0o755)
    return str(copy)


def assert_no_sanitizer_report(output):
    if isinstance(output, bytes):
        output = output.decode(errors="replace")
    assert not SANITIZER_REPORT.search(output or ""), output


def run_yett(binary, site, *arguments, env=None, unprivileged=False, **options):
    """Runs yett to its end, in the test's directory. The options are subprocess.run's."""
    argv = [binary, *map(str, arguments)]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options = {"cwd": site.path, "text": True, "timeout": 2 * PATIENCE, **options}
    done = subprocess.run(isolation.unprivileged(argv) if unprivileged else argv,
                          env=site.environment(env), capture_output=True, **options)
    assert_no_sanitizer_report(done.stderr)
    return done


class Server:
    """A program that runs until the `with` ends. With `port`, waits until it listens there.

    The options are subprocess.Popen's. `stdout` and `stderr` hold what it has written so far.
    """

    def __init__(self, argv, port=None, address="127.0.0.1", **options):
        self.port, self.address = port, address
        self._out, self._err = tempfile.TemporaryFile("a+b"), tempfile.TemporaryFile("a+b")
        options = {"stdin": subprocess.DEVNULL, "stdout": self._out, "stderr": self._err, **options}
        self.process = subprocess.Popen([str(word) for word in argv], **options)
        self.pid = self.process.pid

    def __enter__(self):
        try:
            wait_until(self._ready_or_dead, lambda: f"{self.process.args}: {self.stderr}",
                       timeout=3 * PATIENCE)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        # pytest shows this if the test failed.
        print(f"--- {self.process.args}\n{self.stderr[-8000:]}")

    def _ready_or_dead(self):
        if self.ready():
            return True
        assert self.process.poll() is None, f"exit {self.process.returncode}: {self.stderr}"
        return False

    def ready(self):
        return self.port is None or is_listening(self.port, self.address)

    @staticmethod
    def _text(file):
        size = os.fstat(file.fileno()).st_size
        return os.pread(file.fileno(), size, 0).decode(errors="replace")

    @property
    def stdout(self):
        return self._text(self._out)

    @property
    def stderr(self):
        return self._text(self._err)

    def send_signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=PATIENCE):
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise AssertionError(f"{self.process.args} did not end: {self.stderr}") from None

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.send_signal(number)
        return self.wait()

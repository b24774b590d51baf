"""What the tests of the sandbox share."""
import functools
import os
import pathlib
import textwrap

import pytest

from . import isolation
from .process import need_root

CGROUPS = pathlib.Path("/sys/fs/cgroup")
V1_CONTROLLERS = ("memory", "pids", "cpu", "cpuacct", "blkio")


def python(source, *arguments):
    return ["/usr/bin/python3", "-ISuc", textwrap.dedent(source), *map(str, arguments)]


class Caller:
    """The `run` fixture for one kind of user. `directory` makes one that is that user's alone."""

    def __init__(self, run, path, root):
        self.root, self._path = root, path
        self._run = functools.partial(run, root=root)
        self.start = functools.partial(run.start, root=root)
        self.argv = functools.partial(run.argv, root=root)

    def __call__(self, *arguments, **options):
        return self._run(*arguments, **options)

    def directory(self, name, files=None):
        path = self._path / name
        path.mkdir(mode=0o700)
        for relative, text in (files or {}).items():
            (path / relative).parent.mkdir(parents=True, exist_ok=True)
            (path / relative).write_text(text)
        self.own(path)
        return path

    def own(self, path):
        if not self.root:
            isolation.give_to_user(path)


def caller_fixture():
    """Runs a test twice: launched by the unprivileged user, and by root."""
    @pytest.fixture(params=["user", "root"])
    def caller(request, run, tmp_path):
        if request.param == "root":
            need_root()
        return Caller(run, tmp_path, request.param == "root")
    return caller


def own_v1_cgroups():
    """This process's cgroup for each controller. Skips where there is no v1: tests/vm has v2."""
    paths = {}
    for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        paths.update({name: CGROUPS / names / path.lstrip("/") for name in names.split(",")})
    if not all(name in paths and os.access(paths[name], os.W_OK) for name in V1_CONTROLLERS):
        pytest.skip("needs cgroup v1 and root; ./dev test-vm covers v2")
    return [paths[name] for name in V1_CONTROLLERS]


def processes_in_this_network():
    """Every process that a test file starts begins in its network, but for a sandbox's."""
    own = os.readlink("/proc/thread-self/ns/net")
    return {pid for pid in all_processes() if read_link(f"/proc/{pid}/ns/net") == own}


def processes_with_argument(word):
    return {pid for pid in all_processes() if word in read_text(f"/proc/{pid}/cmdline").split("\0")}


def children_of(pid):
    """By name."""
    pids = map(int, read_text(f"/proc/{pid}/task/{pid}/children").split())
    return {read_text(f"/proc/{child}/comm").strip(): child for child in pids}


def all_processes():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def read_link(path):
    try:
        return os.readlink(path)
    except OSError:
        return None


def read_text(path):
    try:
        return pathlib.Path(path).read_text(errors="replace")
    except OSError:
        return ""

"""What the tests of the microVM share. They always emulate, with Debian's kernel.

A boot takes seconds and a restore a fraction of one, so most tests start from `snapshot`.
"""
import contextlib
import functools
import importlib.util
import pathlib
import subprocess
import tempfile
import time

import pytest
import yaml

from . import images, isolation
from .image_runs import BARE, BARE_LAYER, HOST_PROGRAMS
from .launcher import Launcher
from .process import need, run_yett
from .site import Site, merge

MICROVM = "--runtime=microvm"
BOOT_SECONDS = 240
BOOTED = "127.0.0.1:1/booted"


def debian_kernel():
    path = pathlib.Path(__file__).resolve().parents[2] / "vm" / "machine.py"
    spec = importlib.util.spec_from_file_location("machine", path)
    machine = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(machine)
    return machine.unpack_kernel()


def await_boot(sandbox):
    """Until the command has said "ready"."""
    deadline = time.monotonic() + BOOT_SECONDS
    while "ready" not in sandbox.stdout:
        assert sandbox.process.poll() is None and time.monotonic() < deadline, sandbox.stderr
        time.sleep(0.1)
    return sandbox


def settings_fixture():
    """The policy of a microVM, with a kernel that the unprivileged user can reach."""
    @pytest.fixture(scope="module")
    def settings(session_path):
        need("qemu-system-x86_64")
        copy = session_path / "kernel"
        if not copy.exists():
            subprocess.run(["cp", "-a", debian_kernel(), copy], check=True)
        kernel = next(copy.glob("boot/vmlinuz*"))
        return {"gateway": {"microvm": {"kernel": str(kernel), "accel": "tcg"}}}
    return settings


class InMicrovm:
    """The `run` fixture, in a microVM whose root has the host's programs. `data` has the image."""

    def __init__(self, run, data, settings, image=BOOTED):
        self.data, self._settings = data, settings
        self._flags = [MICROVM, "--image", image, *(f"--ro={path}" for path in HOST_PROGRAMS)]
        self._call = functools.partial(self._add, run)
        self.start = functools.partial(self._add, run.start)

    def argv(self, *_, **__):
        raise NotImplementedError("a command line alone does not name the image store")

    def __call__(self, *arguments, **options):
        done = self._call(*arguments, **{"timeout": BOOT_SECONDS, **options})
        assert "starts from its files" not in done.stderr
        return done

    def _add(self, method, command, *flags, policy=None, env=None, **options):
        if "--policy" in flags:
            path = pathlib.Path(flags[flags.index("--policy") + 1])
            path.write_text(yaml.safe_dump(merge(yaml.safe_load(path.read_text()), self._settings)))
        else:
            policy = merge(yaml.safe_load(policy) if isinstance(policy, str) else policy or {},
                           self._settings)
        return method(command, *self._flags, *flags, policy=policy,
                      env={"XDG_DATA_HOME": self.data, **(env or {})}, **options)


def snapshot_fixture():
    """The unprivileged user's data directory, with BARE and a snapshot of it, BOOTED. It needs the
    fixtures `settings` and `subordinate_ids`."""
    @pytest.fixture(scope="module")
    def snapshot(binary, ca, session_path, settings, subordinate_ids):
        site = Site(isolation.user_directory(tempfile.mkdtemp(dir=session_path)), ca)
        data = site.home / ".local/share"
        yett = functools.partial(run_yett, binary, site)
        images.store(yett, site.path, BARE, [BARE_LAYER])
        with contextlib.ExitStack() as cleanup:
            run = InMicrovm(Launcher(binary, site, cleanup), data, settings, BARE)
            await_boot(run.start("python3 -Sc 'import socket'; curl -V; echo ready; cat",
                                 "--id=box", stdin=subprocess.PIPE))
            done = yett("snapshot", "box", BOOTED, unprivileged=True)
            assert done.returncode == 0, done.stderr
        return data
    return snapshot


def api_fixture():
    """Starts `yett api`, whose template `base` is a microVM on BARE, with these further keys
    and layers."""
    @pytest.fixture
    def microvm_api(api, settings, yett, site, tmp_path):
        def start(template, *layers, tls=False, **policy):
            environment = {"XDG_DATA_HOME": site.home / "data"}
            images.store(yett, tmp_path, BARE, [BARE_LAYER, *layers], env=environment)
            base = {"runtime": "microvm", "image": BARE, "ro": HOST_PROGRAMS, **template}
            service = api({**settings, **policy, "templates": {"base": base}}, tls=tls,
                          env=environment)
            service.directory = site.home / "data/yett/api"
            service.answer_seconds = BOOT_SECONDS  # A create or a resume may have to boot.
            return service
        return start
    return microvm_api

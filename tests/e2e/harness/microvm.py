"""What the tests of the microVM share. They always emulate, with Debian's kernel."""
import importlib.util
import pathlib
import subprocess
import time

import pytest

from .process import need

MICROVM = "--runtime=microvm"
BOOT_SECONDS = 240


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

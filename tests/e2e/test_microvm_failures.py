"""A microVM that is killed, panics, sends garbage or hangs ends in a clear error, and leaves
nothing behind."""
import ctypes
import json
import os
import pathlib
import random
import signal
import subprocess

import pytest

from harness import wait_until
from harness.image_runs import ids_fixture
from harness.microvm import InMicrovm, await_boot, settings_fixture, snapshot_fixture
from harness.sandboxes import children_of, read_link, read_text

settings = settings_fixture()
subordinate_ids = ids_fixture()
snapshot = snapshot_fixture()

PIDFD_GETFD = 438
FILES_PORT, CONTROL_PORT, COMMANDS = 7, 8, 9  # QEMU's descriptors: see vmm.h.


def descendants(pid):
    children = map(int, read_text(f"/proc/{pid}/task/{pid}/children").split())
    return [each for child in children for each in (child, *descendants(child))]


class Running:
    """A microVM whose shell waits for commands."""

    def __init__(self, microvm, yett):
        self._yett, self._data = yett, microvm.data
        self.box = await_boot(microvm.start("echo ready; exec sh", stdin=subprocess.PIPE))
        self._processes = descendants(self.box.pid)
        self.parts = children_of(children_of(self.box.pid)["yett-init"])
        self.qemu = self.parts["qemu-system-x86"]
        wait_until(lambda: all(self._traces()))

    def _traces(self):
        """Its processes, its files and its entry in `yett ps`."""
        listed = self._yett("ps", "--json", unprivileged=True, env={"XDG_DATA_HOME": self._data})
        return ([pid for pid in self._processes if os.path.exists(f"/proc/{pid}")],
                list(self._data.glob("yett/roots/*")), json.loads(listed.stdout))

    def type(self, line):
        os.write(self.box.process.stdin.fileno(), f"{line}\n".encode())

    def send_as_the_vm(self, port, data):
        """Through QEMU's end of a serial port. None is the guest's, which a restore replaces."""
        if port is None:
            port, = {int(fd.name) for fd in pathlib.Path(f"/proc/{self.qemu}/fd").iterdir()
                     if (read_link(fd) or "").startswith("socket:")} - {
                         FILES_PORT, CONTROL_PORT, COMMANDS}
        process = os.pidfd_open(self.qemu)
        with open(ctypes.CDLL(None).syscall(PIDFD_GETFD, process, port, 0), "wb", 0) as end:
            os.close(process)
            end.write(data)

    def assert_ends_with(self, words, seconds=60):
        assert self.box.wait(seconds) == 125 and words in self.box.stderr, self.box.stderr
        assert self.box.audit.wait(event="exit")["cause"] == "failure"
        wait_until(lambda: not any(self._traces()), self._traces)


@pytest.fixture
def vm(run, snapshot, settings, yett):
    return Running(InMicrovm(run, snapshot, settings), yett)


@pytest.mark.parametrize("name, words", [("qemu-system-x86", "QEMU"),
                                         ("memfd:yett-file", "its file server")])
def test_a_part_that_is_killed(vm, name, words):
    os.kill(vm.parts[name], signal.SIGKILL)
    vm.assert_ends_with(f"the microVM ended: {words} was killed by signal 9")


def test_a_killed_file_server_is_named_even_if_the_vm_then_ends(vm):
    """A VM ends if a request for a file is left unanswered. The monitor may find both gone."""
    def signal_and_await(pid, number, state):
        os.kill(pid, number)
        wait_until(lambda: f"({state})" in read_text(f"/proc/{pid}/status"), state)

    monitor = children_of(vm.box.pid)["yett-init"]
    try:
        signal_and_await(monitor, signal.SIGSTOP, "stopped")
        signal_and_await(vm.parts["memfd:yett-file"], signal.SIGKILL, "zombie")
        signal_and_await(vm.qemu, signal.SIGTERM, "zombie")
    finally:
        os.kill(monitor, signal.SIGCONT)
    vm.assert_ends_with("the microVM ended: its file server was killed by signal 9")


def test_a_kernel_that_panics(vm):
    vm.type("echo c >/proc/sysrq-trigger")
    vm.assert_ends_with("the microVM ended: Kernel panic")


@pytest.mark.parametrize("port, words", [
    (None, "yett: the sandbox's init sent something that its protocol does not allow"),
    (FILES_PORT, "the microVM ended: cannot read the VM's file request: Protocol error"),
    (CONTROL_PORT, "the microVM sent something that its protocol does not allow"),
], ids=["guest", "files", "control"])
def test_a_vm_that_sends_garbage(vm, port, words):
    vm.send_as_the_vm(port, random.Random(1).randbytes(4096))
    vm.assert_ends_with(words)


@pytest.mark.vm
def test_a_vm_that_hangs(vm):
    vm.type("echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger")
    vm.assert_ends_with("has not answered for 60 seconds", seconds=240)

"""MicroVM suite: yett beside bare QEMU, with the same kernel, machine and command. Both emulate."""
import contextlib
import functools
import json
import lzma
import os
import re
import select
import shutil
import socket
import statistics
import subprocess
import tarfile
import time
from pathlib import Path
from typing import IO, Any, Callable, ContextManager, Iterator

from peers import Peer
from rig import (BUILD, HERE, Figures, Jobs, command, descendants, number, process_cpu, require,
                 run)

KERNEL = BUILD / "vm/kernel"  # ./dev bench fetches it.
MODULES = ["virtio_ring", "virtio", "virtio_mmio", "virtio_console", "failover", "net_failover",
           "virtio_net"]
CAT, GREETING = "/bin/cat", b"ready\n"
# It prints a line and then waits, so its VM can be measured.
FIRST_COMMAND = [CAT, "/greeting", "-"]
RESTORES, CLONES, ANSWER_S, MEMORY_BYTES = 3, 5, 120, 1 << 30

# Starts a VM, from the snapshot or not. Gives its first process once the command has answered.
Starter = Callable[[bool], ContextManager[int]]


def await_greeting(source: IO[bytes] | socket.socket) -> None:
    require(select.select([source], [], [], ANSWER_S)[0], "the VM did not answer in time")
    require(os.read(source.fileno(), 100) == GREETING, "the VM ended without an answer")


@functools.cache
def root() -> Path:
    """The files that both VMs run the command from."""
    top = Path("vm-root")
    for path in CAT, *re.findall(r"/\S+", run("ldd", CAT)):
        (top / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, top / path[1:])
    (top / "greeting").write_bytes(GREETING)
    return top


@functools.cache
def yett_run() -> list[str]:
    """Stores the image `cold`, and its snapshot `warm`."""
    kernels = list(KERNEL.glob("boot/vmlinuz-*"))
    require(kernels, f"no kernel in {KERNEL}; run this through ./dev bench")
    argv = command(Peer("yett run --policy @CONF@", "microvm.yaml"), KERNEL=kernels[0])
    with tarfile.open("vm-root.tar", "w") as archive:
        archive.add(root(), ".")
    run("yett", "image", "import", "vm-root.tar", "cold")
    run(*argv, "--detach", "--rm", "--id", "source", "--image", "cold")
    try:
        run("yett", "exec", "source", "--", *FIRST_COMMAND[:-1])
        run("yett", "snapshot", "source", "warm")
    finally:
        run("yett", "stop", "source")
    return argv


@contextlib.contextmanager
def yett_vm(restores: bool) -> Iterator[int]:
    argv = [*yett_run(), "--rm", "--image", "warm" if restores else "cold", "--", *FIRST_COMMAND]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as process:
        assert process.stdout
        try:
            await_greeting(process.stdout)
            yield process.pid
            errors = process.communicate(timeout=ANSWER_S)[1]
            # A restore that fails says so, and boots.
            require(process.returncode == 0 and not errors, f"yett: {errors[-400:]!r}")
        finally:
            process.kill()


@functools.cache
def qemu_kernel() -> list[str]:
    """The kernel as yett has unpacked it, with yett's parameters, and busybox as its system."""
    with yett_vm(restores=False) as pid:
        lines = (Path(f"/proc/{each}/cmdline").read_text().split("\0")
                 for each in descendants([pid]))
        words = next(line for line in lines if "-append" in line)
    top = Path(shutil.copytree(root(), "vm-initrd"))
    for name in "dev", "modules":
        (top / name).mkdir()
    shutil.copy("/bin/busybox", top)
    shutil.copy(HERE / "conf/qemu-init", top / "init")
    for i, name in enumerate(MODULES):
        for path in KERNEL.rglob(f"{name}.ko*"):  # One that has no file is built in.
            data = path.read_bytes()
            (top / f"modules/{i}.ko").write_bytes(
                lzma.decompress(data) if path.suffix == ".xz" else data)
    run("sh", "-c", f"cd {top} && find . | /bin/busybox cpio -o -H newc >../initrd")
    kernel = next(Path.home().glob(".local/share/yett/kernels/*/vmlinux"))
    return ["-kernel", str(kernel), "-initrd", "initrd", "-append",
            words[words.index("-append") + 1]]


class Qemu:
    """A running QEMU, with the machine that yett asks for and one serial port."""

    def __init__(self, *options: str, share: str = "on", memory: str = "vm-memory") -> None:
        (self.port, far_port), (self.qmp, far_qmp) = socket.socketpair(), socket.socketpair()
        self.qmp.settimeout(ANSWER_S)
        self.replies = self.qmp.makefile()
        with far_port, far_qmp:
            self.process = subprocess.Popen([
                "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot",
                "-machine", "microvm,memory-backend=ram,rtc=on", "-accel", "tcg,tb-size=128",
                "-cpu", "Nehalem-v1,+rdrand", "-m", f"{MEMORY_BYTES}B", "-object",
                f"memory-backend-file,id=ram,size={MEMORY_BYTES},mem-path={memory},share={share}",
                "-display", "none", "-serial", "null", "-netdev", "user,id=net,ipv6=off",
                "-device", "virtio-net-device,netdev=net",
                "-device", "virtio-serial-device,max_ports=4",
                "-chardev", f"socket,id=port,fd={far_port.fileno()}",
                "-device", "virtserialport,chardev=port,nr=1",
                "-chardev", f"socket,id=qmp,fd={far_qmp.fileno()}", "-mon", "qmp,mode=control",
                *options], pass_fds=[far_port.fileno(), far_qmp.fileno()],
                stdin=subprocess.DEVNULL)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.port.close()
        self.replies.close()
        self.qmp.close()

    def ask(self, name: str, *fds: int, **arguments: object) -> dict[str, Any]:
        request = json.dumps({"execute": name, "arguments": arguments})
        socket.send_fds(self.qmp, [request.encode()], fds)
        reply: dict[str, Any] = {}
        while "return" not in reply:
            reply = json.loads(self.replies.readline())
            require("error" not in reply, f"QEMU: {reply}")
        return reply["return"]

    def migrate(self, name: str, mode: str) -> None:
        """The devices' state goes to or from `vm-state`."""
        self.ask("qmp_capabilities")
        self.ask("migrate-set-capabilities",
                 capabilities=[{"capability": "x-ignore-shared", "state": True}])
        with open("vm-state", mode) as state:
            self.ask("getfd", state.fileno(), fdname="state")
        self.ask(name, uri="fd:state")
        while (status := self.ask("query-migrate").get("status")) != "completed":
            require(status != "failed", f"QEMU's {name} failed")
            time.sleep(0.001)

    def run(self, words: list[str]) -> None:
        self.port.sendall(" ".join(words).encode() + b"\n")
        await_greeting(self.port)


@functools.cache
def qemu_save() -> None:
    with contextlib.closing(Qemu(*qemu_kernel())) as vm:
        vm.run(FIRST_COMMAND[:-1])
        time.sleep(1)  # As yett does, so that the VM is idle.
        vm.migrate("migrate", "wb")


@contextlib.contextmanager
def qemu_vm(restores: bool) -> Iterator[int]:
    # Given a folder, QEMU makes a file of its own there.
    with contextlib.closing(Qemu("-incoming", "defer", share="off") if restores else
                            Qemu(*qemu_kernel(), memory="/dev/shm")) as vm:
        if restores:
            vm.migrate("migrate-incoming", "rb")
        vm.run(FIRST_COMMAND)
        yield vm.process.pid


def first_command(start: Starter, restores: bool, count: int) -> Figures:
    each = []
    for _ in range(count):
        began = time.perf_counter()
        with start(restores) as pid:
            each.append((time.perf_counter() - began, process_cpu(descendants([pid]))))
    return {name: statistics.median(seconds) * 1e3
            for name, seconds in zip(("wall_ms", "cpu_ms"), zip(*each))}


def clones(start: Starter) -> Figures:
    def pss_mib(pids: list[int]) -> float:
        return sum(number(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
                   for pid in descendants(pids)) / 1024

    with contextlib.ExitStack() as running:
        pids = [running.enter_context(start(True))]
        first = pss_mib(pids)
        pids += [running.enter_context(start(True)) for _ in range(CLONES - 1)]
        further = (pss_mib(pids) - first) / (CLONES - 1)
    return {"first_mib": first, "further_mib": further}


def jobs(peer: str, _seconds: int) -> Jobs:
    start = yett_vm if peer == "yett" else qemu_vm

    def prepared(job: Callable[..., Figures], *arguments: object) -> Callable[[], Figures]:
        def prepare_and_run() -> Figures:
            if peer == "yett":
                yett_run()
            else:
                qemu_save()
            return job(start, *arguments)
        return prepare_and_run

    return {"boot": prepared(first_command, False, 1),
            "restore": prepared(first_command, True, RESTORES), "clones": prepared(clones)}

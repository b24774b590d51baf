"""Boots the disk that tests/vm/make-disk made, and runs scripts there as root.

The guest has no network device, and its writes are discarded.
"""
import base64
import contextlib
import pathlib
import socket
import subprocess
import time

MADE = pathlib.Path(__file__).resolve().parents[2] / "build" / "deploy"
# Only a failing test waits this long, so it allows for emulation on a busy machine.
PATIENCE = 900


class System:
    def __init__(self, connection):
        self._connection, self._answers = connection, connection.makefile("rb")

    def run(self, script):
        """The output of a bash script, each of whose commands must succeed."""
        self._connection.sendall(b"%d\n%s" % (len(script.encode()), script.encode()))
        status, length = map(int, self._answers.readline().split())
        output = self._answers.read(length).decode(errors="replace")
        assert status == 0, output
        return output

    def fetch(self, command):
        """The bytes of a command's standard output."""
        return base64.b64decode(self.run(f"""
            {command} >/run/out 2>/run/err || {{ cat /run/out /run/err; exit 1; }}
            base64 /run/out"""))

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); cat >{path} <<'END OF FILE'\n{text}\nEND OF FILE\n")


def start(port):
    return subprocess.Popen([
        "qemu-system-x86_64", "-accel", "tcg", "-m", "2048", "-nodefaults", "-no-reboot",
        "-display", "none", "-serial", f"file:{MADE}/console.log", "-device", "virtio-rng-pci",
        "-chardev", f"socket,id=jobs,path={port},server=on,wait=off", "-device", "virtio-serial",
        "-device", "virtserialport,chardev=jobs,nr=1",
        "-drive", f"file={MADE}/disk,format=raw,if=none,id=disk,snapshot=on",
        "-device", "nvme,drive=disk,serial=1", "-kernel", MADE / "vmlinuz", "-append",
        "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off "
        "cryptomgr.notests no_timer_check systemd.unit=jobs.service "
        "systemd.default_timeout_start_sec=600"],
        stdin=subprocess.DEVNULL)


@contextlib.contextmanager
def boot(directory):
    port = directory / "port"
    with start(port) as qemu, socket.socket(socket.AF_UNIX) as connection:
        try:
            while connection.connect_ex(str(port)):
                assert qemu.poll() is None, "QEMU did not start"
                time.sleep(0.1)
            connection.settimeout(PATIENCE)
            yield System(connection)
        finally:
            qemu.kill()

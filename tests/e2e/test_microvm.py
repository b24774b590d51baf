"""--runtime microvm has the same policy, mounts and limits. A boot is slow, so each test does much.
"""
import json
import socket
import subprocess

import pytest

from harness import free_port, isolation, need, need_root
from harness.image_runs import lines
from harness.microvm import BOOT_SECONDS, MICROVM, await_boot, settings_fixture
from harness.sandboxes import Caller, own_v1_cgroups, python

settings = settings_fixture()


def test_the_same_policy_user_and_mounts(run, origin, settings, tmp_path):
    user = Caller(run, tmp_path, root=False)
    api = origin("api.test")
    work = user.directory("work", {"file": "old\n"})
    through = user.directory("through")
    done = user(f"""uname -r; id -u; grep CapEff /proc/self/status
        curl -s -H "Authorization: $KEY" https://api.test/; curl -s https://other.test/; echo $?
        cat file; echo new >file; touch {through}/made; chmod u+s {through}/made
        exec 3<>/tmp/open; rm /tmp/open; echo removed >&3; cat /proc/self/fd/3
        mkdir -p /tmp/a/b; ln -s b /tmp/a/link; mv /tmp/a /tmp/c; ls /tmp/c
        touch /usr/x || cat /etc/shadow || head -c 3M /dev/zero >/tmp/big || exit 7""",
                MICROVM, "--secret", "KEY@api.test", "--workspace", work, "--rw", through,
                "--disk", "2MiB", policy=settings, env={"KEY": "the-real-key"},
                timeout=BOOT_SECONDS)
    release = settings["gateway"]["microvm"]["kernel"].split("vmlinuz-")[1]
    assert done.stdout.split() == [release, "1000", "CapEff:", "0" * 16, "ok6", "old", "removed",
                                   "b", "link"], done.stderr
    assert done.returncode == 7 and api.requests[0].headers["authorization"] == "the-real-key"
    assert (work / "file").read_text() == "old\n"
    assert done.audit.wait(type="file")["change"] == "changed"
    assert not (through / "made").stat().st_mode & 0o4000


@pytest.mark.parametrize("flags, words", [
    (["--trace"], "--trace cannot see"), (["--program", "true"], "--program cannot"),
    (["--device", "/dev/zero"], "--device does not go with"),
    (["--memory", "64MiB"], "at least 128 MiB"), (["--ro", "/dev/shm"], "its own /dev")])
def test_what_cannot_work_is_refused_by_name(run, settings, flags, words):
    done = run(["true"], MICROVM, *flags, policy=settings)
    assert done.returncode == 125 and words in done.stderr


@pytest.mark.parametrize("kernel, words", [("/nowhere", "gateway.microvm.kernel"),
                                           ("/bin/sh", "bzImage")])
def test_a_wrong_kernel_is_named(run, kernel, words):
    done = run(["true"], MICROVM,
               policy={"gateway": {"microvm": {"kernel": kernel, "accel": "tcg"}}})
    assert done.returncode == 125 and kernel in done.stderr and words in done.stderr


def test_doctor_names_the_missing_packages(yett, private_network, tmp_path):
    need_root()
    isolation.cover(need("qemu-system-x86_64"), tmp_path, "")
    assert "apt install qemu-system-x86 linux-image-amd64" in yett("doctor").stdout


def test_doctor_checks_the_kernel_of_a_policy(yett, settings, tmp_path):
    def doctor(text):
        (tmp_path / "doctor.yaml").write_text(text)
        return yett("doctor", "--policy", tmp_path / "doctor.yaml")

    assert "--runtime microvm is installed" in doctor(json.dumps({"version": 1, **settings})).stdout
    absent = doctor("{version: 1, gateway: {microvm: {kernel: /nowhere}}}")
    assert "cannot read the kernel /nowhere" in absent.stdout
    invalid = doctor("{version: 1, gateway: {microvm: {kernal: /nowhere}}}")
    assert invalid.returncode == 1 and "kernal" in invalid.stderr and not invalid.stdout


SERVER = """
    import os, socket
    server = socket.create_server(("127.0.0.1", 8000))
    print("ready", flush=True)
    client = server.accept()[0]
    client.sendall(client.recv(5).upper())
    input()
"""


@pytest.mark.vm
def test_ports_terminals_strictness_and_memory(run, yett, settings):
    own_v1_cgroups()
    port = free_port()
    box = await_boot(run.start(python(SERVER), MICROVM, "--id", "box", "--publish", f"{port}:8000",
                               "--profile", "strict", "--memory", "256MiB", policy=settings,
                               root=True, stdin=subprocess.PIPE))
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(b"hello")
        assert client.recv(5) == b"HELLO"
    assert lines(yett("exec", "box", "--", "sh", "-c", "script -qec tty /dev/null; cp /bin/true .; "
                      "./true; echo $?")) == ["/dev/pts/0", "126"]
    assert box.audit.wait(type="resource")["memory_bytes"] > 0
    yett("exec", "box", "--", *python("kept = [b'x' * (20 << 20) for _ in range(20)]"))
    assert box.wait() == 137 and "ran out of memory at its limit of 256 MiB" in box.stderr

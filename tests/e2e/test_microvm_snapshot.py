"""A microVM's snapshot keeps its memory."""
import os
import signal
import subprocess
import time

from harness import images, wait_until
from harness.image_runs import PROGRAMS, SAVED, SMALL, ids_fixture, lines
from harness.microvm import BOOT_SECONDS, MICROVM, settings_fixture
from harness.sandboxes import children_of

settings = settings_fixture()
subordinate_ids = ids_fixture()

# A shell keeps a variable and a removed file, and adds to the variable what it is sent.
KEEPER = """mkfifo /in /out; exec 3>/removed 4</removed; rm /removed; echo unlinked >&3
    value=kept; cat /proc/sys/kernel/random/boot_id >/boot; chown 1000 /boot; echo ready
    while read word </in; do value=$value-$word; echo $value $(cat /proc/self/fd/4) >/out; done"""
ASK = """date +%s; echo {} >/in; cat /out; stat -c %u /boot
    cat /boot /proc/sys/kernel/random/boot_id /proc/sys/kernel/random/uuid"""


def test_two_copies_resume_the_same_process_and_then_differ(run, yett, settings, tmp_path):
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS, "mkfifo", "date")])
    flags = MICROVM, "--image"
    box = run.start(KEEPER, "--id", "box", *flags, SMALL, policy=settings, stdin=subprocess.PIPE)
    deadline = time.monotonic() + BOOT_SECONDS
    while "ready" not in box.stdout:
        assert box.process.poll() is None and time.monotonic() < deadline, box.stderr
        time.sleep(0.1)
    lines(yett("snapshot", "box", SAVED, unprivileged=True))
    assert lines(yett("exec", "box", "--", "sh", "-c", "echo parent >/in; cat /out; ls -a /",
                      unprivileged=True))[0] == "kept-parent unlinked"

    init = next(pid for name, pid in children_of(box.process.pid).items() if name == "yett-init")
    processes = children_of(init)
    os.kill(processes["qemu-system-x86"], signal.SIGKILL)
    assert box.wait() == 125 and "QEMU was killed by signal 9" in box.stderr
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in processes.values()))

    identities = []
    for word in ("one", "two"):
        began = time.time()
        clock, value, owner, *ids = lines(run(ASK.format(word), *flags, SAVED, policy=settings,
                                              timeout=BOOT_SECONDS))
        assert (value, owner) == (f"kept-{word} unlinked", "1000")
        assert int(began) <= int(clock) <= time.time()
        identities += ids
    assert identities[0] == identities[3] and len(set(identities)) == 5

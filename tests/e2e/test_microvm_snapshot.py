"""A microVM's snapshot keeps its memory."""
import os
import subprocess
import time

import pytest

from harness import images
from harness.image_runs import PROGRAMS, SAVED, SMALL, ids_fixture, lines
from harness.microvm import BOOT_SECONDS, MICROVM, await_boot, settings_fixture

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
    await_boot(box)
    lines(yett("snapshot", "box", SAVED, unprivileged=True))
    assert lines(yett("exec", "box", "--", "sh", "-c", "echo parent >/in; cat /out; ls -a /",
                      unprivileged=True))[0] == "kept-parent unlinked"

    box.stop()

    identities = []
    for word in ("one", "two"):
        began = time.time()
        clock, value, owner, *ids = lines(run(ASK.format(word), *flags, SAVED, policy=settings,
                                              timeout=BOOT_SECONDS))
        assert (value, owner) == (f"kept-{word} unlinked", "1000")
        assert int(began) <= int(clock) <= time.time()
        identities += ids
    assert identities[0] == identities[3] and len(set(identities)) == 5


@pytest.mark.vm
def test_cached_names_work_and_another_machine_starts_from_the_files(run, yett, settings, tmp_path,
                                                                     origin):
    origin("api.test")
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS, "curl")])
    flags = MICROVM, "--allow", "api.test", "--image"
    options = {"policy": settings, "timeout": BOOT_SECONDS}
    lines(run("sleep 600", "--detach", "--id", "box", *flags, SMALL, **options))
    try:
        lines(yett("exec", "box", "--", "sh", "-c", "echo memory >/dev/shm/kept; curl -so /dev/null"
                   " -w '%{remote_ip}' https://api.test/ >/address", unprivileged=True))
        for words in (["pause", "box"], ["snapshot", "box", SAVED]):
            lines(yett(*words, unprivileged=True))
        assert "paused" in yett("ps", unprivileged=True).stdout
    finally:
        yett("stop", "box", unprivileged=True)
    assert lines(run("cat /dev/shm/kept; curl -sS --resolve api.test:443:$(cat /address) "
                     "https://api.test/", *flags, SAVED, **options)) == ["memory", "ok"]

    kernel = settings["gateway"]["microvm"]["kernel"]
    os.utime(kernel, (0, os.stat(kernel).st_mtime + 1))
    done = run("cat /address; test ! -e /dev/shm/kept", *flags, SAVED, **options)
    assert lines(done)[0].startswith("198.1") and "starts from its files" in done.stderr

"""Resource limits under cgroup v1, and those that need no cgroup. tests/vm covers v2."""
import contextlib
import os
import pathlib
import signal
import subprocess

import pytest

from harness import Reply, isolation, need, wait_until
from harness.sandboxes import (caller_fixture, own_v1_cgroups, processes_with_argument, python)

caller = caller_fixture()
HOG = ["dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"]
SPIN = "while :; do :; done"


def remove_when_empty(path):
    def removed():
        with contextlib.suppress(OSError):
            path.rmdir()
        return not path.exists()
    wait_until(removed, f"{path} to empty")


@pytest.fixture
def delegated(cleanup, tmp_path):
    """Cgroups beneath this process's that are the unprivileged user's, and a way to start there."""
    paths = {parent / f"test-{tmp_path.name}" for parent in own_v1_cgroups()}
    for path in paths:
        path.mkdir()
        cleanup.callback(remove_when_empty, path)
        isolation.give_to_user(path)

    def join():
        for path in paths:
            (path / "tasks").write_text("0")
    return paths, {"preexec_fn": join}


@pytest.fixture
def limited(caller, delegated):
    return lambda *arguments: caller(*arguments, **delegated[1])


def one_line(done, status, cause, words):
    assert done.returncode == status
    assert done.stderr.count("\n") == 1 and words in done.stderr
    assert done.audit.wait(type="lifecycle", event="exit")["cause"] == cause


def test_going_over_memory_exits_137(limited):
    one_line(limited(HOG, "--memory", "64MiB"), 137, "memory", "out of memory at its limit of 64")
    assert limited(HOG, "--memory", "256MiB").returncode == 0


def test_a_child_that_goes_over_memory_ends_the_sandbox(limited):
    done = limited(f"exec 2>/dev/null; {' '.join(HOG)}; sleep 60", "--memory", "64MiB")
    one_line(done, 137, "memory", "--memory")


def test_cpu_time_is_for_all_processes_together(limited):
    done = limited(f"for n in 1 2 3 4; do {SPIN} & done; wait", "--cpu-time", "200ms")
    one_line(done, 124, "cpu_time", "--cpu-time")
    assert 200 <= done.audit.events(type="resource")[-1]["cpu_ms"] < 2000


def test_cpus(limited):
    audit = limited(SPIN, "--cpus", "0.02", "--timeout", "2s").audit
    lasted = audit.wait(event="exit")["duration_ms"]
    assert 0 < audit.events(type="resource")[-1]["cpu_ms"] < 0.02 * lasted + 75


def test_whole_cpus_need_no_cgroup(run):
    own_v1_cgroups()
    done = run("nproc; taskset -c 0-1023 echo widened", "--cpus", "1")
    assert done.stdout == "1\n" and done.audit.wait(name="sched_setaffinity")["verdict"] == "deny"
    assert run("taskset -c 0-1023 echo free").stdout == "free\n"


def test_disk_speed_is_set_on_every_disk(caller, delegated):
    paths, options = delegated
    sandbox = caller.start("echo ready; sleep 60", "--io", "1MiB/s", **options)
    wait_until(lambda: sandbox.stdout)
    [limits] = [file for path in paths for file in path.glob("*/blkio.throttle.write_bps_device")]
    disks = [disk for disk in pathlib.Path("/sys/block").iterdir()
             if int((disk / "size").read_text())]
    assert disks and set(limits.read_text().splitlines()) == {
        f"{(disk / 'dev').read_text().strip()} 1048576" for disk in disks}


FORK = python("""
    import os, signal
    for count in range(1, 200):
        try:
            os.fork() or signal.pause()
        except BlockingIOError:
            break
    print(count)""")


def test_processes_are_limited_with_or_without_a_cgroup(caller):
    assert caller(FORK, "--pids", "8").stdout == "8\n"


def test_the_strict_profile(limited, caller):
    work = caller.directory("work")
    done = limited(f"for p in . /tmp ~ /dev/shm {work}; do cp /bin/echo $p; $p/echo ran; "
                   "/usr/bin/ld.so $p/echo ran; done; python3 -ISc \"import os; "
                   "os.memfd_create('x'); print('ran')\"; /bin/echo end",
                   "--profile", "strict", "--rw", work)
    assert done.stdout == "end\n"
    start = done.audit.wait(event="start")
    assert [start[name] for name in ("millicpus_limit", "memory_limit", "pids_limit", "disk_limit",
                                     "timeout_ms")] == [1000, 512 << 20, 128, 512 << 20, 300000]


@pytest.mark.parametrize("flag", ["--memory=1GiB", "--cpus=1.5", "--cpu-time=1m", "--io=1MiB",
                                  "--profile=strict"])
def test_a_limit_that_cannot_be_enforced_stops_the_launch(run, flag):
    own_v1_cgroups()
    done = run("echo ran", flag)
    assert (done.returncode, done.stdout) == (125, "") and "cannot enforce" in done.stderr


def test_one_disk_limit_covers_all_that_yett_backs(caller):
    work = caller.directory("work")
    done = caller("for p in /tmp ~ /dev/shm .; do head -c 1M /dev/zero >$p/f && echo fits; done; "
                  "echo more >>/var/tmp/f || echo full", "--disk", "4MiB", "--workspace", work)
    assert done.stdout.split() == ["fits"] * 4 + ["full"]
    assert "No space" in caller("seq 2000 | xargs touch", "--disk", "1MiB").stderr


def test_bandwidth(run, origin):
    origin("api.test", lambda request: Reply(200, bytes(600_000)))
    done = run([need("curl"), "-so/dev/null", "-w%{speed_download} %{size_download}",
                "https://api.test/"], policy={"allow": ["api.test"],
                                              "sandbox": {"bandwidth": "400KB/s"}})
    speed, size = map(float, done.stdout.split())
    assert size == 600_000 and speed < 1_300_000


def test_a_timeout_ends_every_process(caller):
    marker = f"60.{os.getpid()}"
    done = caller(f"trap '' TERM; setsid sleep {marker} & kill -STOP $$", "--timeout", "200ms")
    one_line(done, 124, "timeout", "timed out after 0.2s")
    assert not processes_with_argument(marker)


def test_use_is_recorded_over_time(caller):
    sandbox = caller.start(python("""
        import time
        while time.process_time() < 0.05:  # With no cgroup, use is counted in ticks of 10 ms.
            pass
        held = b'x' * (32 << 20)
        time.sleep(60)"""))
    sample = sandbox.audit.wait(type="resource", memory_bytes=lambda size: size > 32 << 20)
    assert sample["pids"] == 1 and sample["cpu_ms"] > 0


def test_the_cgroups_of_a_killed_launcher_are_swept(caller, delegated):
    paths, options = delegated

    def left():
        return [entry for path in paths for entry in path.glob("yett-*")]

    living, killed = (caller.start("echo ready; read go", stdin=subprocess.PIPE, **options)
                      for _ in range(2))
    wait_until(lambda: living.stdout and killed.stdout)
    killed.stop(signal.SIGKILL)
    stale = [path for path in left() if f"-{killed.pid}-" in path.name]
    wait_until(lambda: not any((path / "tasks").read_text() for path in stale))
    assert stale and caller("true", **options).returncode == 0
    assert {path.name.split("-")[1] for path in left()} == {str(living.pid)}
    living.stop()
    assert left() == []

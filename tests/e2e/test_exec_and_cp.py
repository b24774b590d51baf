"""`yett exec` and `yett cp`, on a run in the foreground."""
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest

from harness import isolation, need, wait_until
from harness.process import PATIENCE, Server


class Box:
    """A running sandbox named `box`, and the unprivileged user's commands on it."""

    def __init__(self, yett, binary, site):
        self._yett, self._binary, self._site = yett, binary, site

    def __call__(self, *arguments, **options):
        return self._yett(*arguments, unprivileged=True, **options)

    def shell(self, script, *flags, **options):
        return self("exec", *flags, "box", "--", "sh", "-c", script, **options)

    def start(self, *arguments, **options):
        return Server(isolation.unprivileged([self._binary, *map(str, arguments)]),
                      env=self._site.environment(), cwd=self._site.path, **options)


def start_box(run, yett, binary, site, *flags):
    sandbox = run.start("echo up; exec sleep 600", "--id", "box", "--env", "FIRST=1", *flags)
    wait_until(lambda: sandbox.stdout == "up\n", lambda: sandbox.stderr)
    return Box(yett, binary, site)


@pytest.fixture
def box(run, yett, binary, site):
    return start_box(run, yett, binary, site)


@pytest.fixture(params=["native", "gvisor"])
def any_box(request, run, yett, binary, site):
    if request.param == "gvisor":
        need("runsc")
    return start_box(run, yett, binary, site, "--runtime", request.param)


def test_exec_has_the_callers_streams_and_the_commands_status(any_box):
    text = "line\n" * 200_000
    done = any_box.shell("cat; echo $FIRST $A $B $PWD >&2; exit 7", "--env", "A=a", "-e", "B",
                         "--workdir", "/usr", input=text, env={"B": "b"})
    assert (done.returncode, done.stderr, done.stdout == text) == (7, "1 a b /usr\n", True)
    assert any_box.shell("kill -9 $$").returncode == 137


@pytest.mark.parametrize("arguments, status, words", [
    (["other", "--", "true"], 125, "other"),
    (["box"], 125, "name a sandbox and a command"),
    (["box", "--user", "root", "true"], 125, "put --user before the sandbox's id"),
    (["box", "nothing"], 127, "cannot run nothing"),
    (["box", "/etc/passwd"], 126, "cannot run /etc/passwd"),
    (["--workdir", "/nowhere", "box", "true"], 125, "cannot enter /nowhere"),
    (["--user", "0", "box", "true"], 125, "not mapped"),
])
def test_exec_says_why_it_cannot(box, arguments, status, words):
    done = box("exec", *arguments)
    assert done.returncode == status and words in done.stderr


def test_exec_is_confined_as_the_first_command_is(box):
    done = box.shell("""until first=$(pgrep -x sleep); do :; done; for pid in $$ $first; do
        (grep -E '^(Uid|Gid|Cap|NoNewPrivs|Seccomp)' /proc/$pid/status; cd /proc/$pid
         readlink ns/net ns/mnt ns/user; cat cgroup limits) | cksum
        done; touch /usr/x""")
    own, first = done.stdout.splitlines()
    assert own == first and done.returncode != 0 and len(done.stderr.splitlines()) == 1


def test_exec_leaves_background_processes_running(any_box):
    done = any_box.shell("(until test -e /tmp/go; do sleep .05; done; echo; touch /tmp/done) &")
    assert done.returncode == 0
    any_box.shell("touch /tmp/go")
    wait_until(lambda: any_box.shell("test -e /tmp/done").returncode == 0)


def test_exec_passes_signals_on_and_its_death_is_a_hangup(box):
    script = "trap 'exit 3' TERM; trap 'touch /tmp/hup' HUP; sleep 600 & echo on; wait"
    for number, status in (signal.SIGTERM, 3), (signal.SIGKILL, -signal.SIGKILL):
        with box.start("exec", "box", "sh", "-c", script) as client:
            wait_until(lambda: client.stdout == "on\n")
            assert client.stop(number) == status
    wait_until(lambda: box.shell("test -e /tmp/hup").returncode == 0)


def test_exec_ends_when_its_reader_does(box):
    with box.start("exec", "box", "yes", stdout=subprocess.PIPE) as client:
        assert client.process.stdout.readline() == b"y\n"
        client.process.stdout.close()
        assert client.wait() == 128 + signal.SIGPIPE


def test_exec_gives_a_terminal_to_a_caller_with_one(any_box):
    master, terminal = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    modes = termios.tcgetattr(terminal)

    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([master], [], [], PATIENCE)[0], seen
            seen += os.read(master, 4096)

    with any_box.start("exec", "box", "sh", "-c", "stty size; read a; echo got $a; exec cat",
                       stdin=terminal, stdout=terminal, stderr=terminal) as client:
        expect(b"30 100")
        os.write(master, b"keys\r")
        expect(b"got keys")
        os.write(master, b"\x03")
        assert client.wait() == 128 + signal.SIGINT
    assert termios.tcgetattr(terminal) == modes
    os.close(master)
    os.close(terminal)


def test_cp_carries_a_tree_in_and_out(any_box, tmp_path):
    tree, content = tmp_path / "tree", os.urandom(3_000_000)
    (tree / "empty").mkdir(parents=True)
    (tree / "big\n\udcff").write_bytes(content)
    (tree / "script").write_text("#!/bin/sh\necho ran\n")
    (tree / "script").chmod(0o755)
    (tree / "link").symlink_to("/etc/shadow")
    assert any_box("cp", "tree", "box:/tmp").returncode == 0
    assert any_box.shell("/tmp/tree/script; mkfifo /tmp/tree/fifo").stdout == "ran\n"

    done = any_box("cp", "box:/tmp/tree", "back")
    back = tmp_path / "back"
    assert done.returncode == 0 and "skipped back/fifo" in done.stderr
    assert sorted(os.listdir(back)) == sorted(os.listdir(tree))
    assert (back / "big\n\udcff").read_bytes() == content
    assert (back / "script").stat().st_mode & 0o7777 == 0o755
    assert os.readlink(back / "link") == "/etc/shadow"

    assert any_box("cp", "box:/tmp/tree/.", "back/empty").returncode == 0
    assert (back / "empty/script").exists()


@pytest.mark.parametrize("arguments, status, words", [
    (["file", "copy"], 2, "exactly one of the two"),
    (["box:/etc/passwd", "-"], 2, "yett exec ID -- cat"),
    (["-", "box:/tmp"], 2, "yett exec ID -- cat"),
    (["file", "other:/tmp"], 125, "other"),
    (["nothing", "box:/tmp"], 1, "cannot read nothing"),
    (["box:/nothing", "."], 1, "in the sandbox: cannot read /nothing"),
    (["file", "box:/usr"], 1, "in the sandbox: cannot write /usr/file"),
    (["box:/etc/passwd", "nowhere/"], 1, "no such directory"),
    (["box:/etc/passwd", "/dev/null"], 1, "special file"),
])
def test_cp_says_why_it_cannot(box, tmp_path, arguments, status, words):
    (tmp_path / "file").write_text("text")
    done = box("cp", *arguments)
    assert done.returncode == status and words in done.stderr


def test_cp_does_not_follow_a_link_that_an_earlier_copy_brought(box, tmp_path):
    (tmp_path / "private").mkdir()
    isolation.give_to_user(tmp_path / "private")
    box.shell(f"mkdir -p /tmp/one /tmp/two/d; ln -s {tmp_path}/private /tmp/one/d; >/tmp/two/d/f")
    assert box("cp", "box:/tmp/one/.", "out").returncode == 0
    assert box("cp", "box:/tmp/two/.", "out").returncode == 1
    assert box("cp", "box:/tmp/two/d/f", "out/d").returncode == 1
    assert os.listdir(tmp_path / "private") == []

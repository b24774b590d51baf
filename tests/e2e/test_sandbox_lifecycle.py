"""Starting and ending: statuses, signals, terminals, and what is left behind."""
import concurrent.futures
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest

from harness import isolation, wait_until
from harness.sandboxes import (CGROUPS, caller_fixture, children_of, processes_in_this_network,
                               processes_with_argument, python, read_text)

caller = caller_fixture()


@pytest.mark.parametrize("command, status, cause", [
    ("exit 42", 42, "exit"), ("kill -SEGV $$", 139, "signal"),
    (["no-such-program"], 127, "not_started"), (["/etc/hosts"], 126, "not_started")])
def test_the_status_is_passed_on_and_recorded_under_the_runs_id(run, command, status, cause):
    done = run(command, "--id", "job-7")
    events = done.audit.events()
    assert done.returncode == status and {event["sandbox"] for event in events} == {"job-7"}
    assert events[0]["event"] == "start"
    assert (events[-1]["event"], events[-1]["status"], events[-1]["cause"]) == (
        "exit", status, cause)


def test_pipes_carry_any_bytes_and_can_be_reopened(caller):
    argv, _ = caller.argv("cat /dev/stdin >/dev/stdout")
    user = [] if caller.root else isolation.unprivileged([])  # The pipes must be that user's too.
    data = os.urandom(1 << 20)
    done = subprocess.run([*user, "sh", "-c", 'cat | "$@" | cat', "-", *argv[len(user):]],
                          input=data, capture_output=True, cwd="/")
    assert done.stdout == data, done.stderr


def test_closing_its_output_is_seen_at_once_and_a_closed_reader_ends_it(run):
    sandbox = run.start("exec >&-; sleep 60", stdout=subprocess.PIPE)
    assert sandbox.process.stdout.read() == b"" and sandbox.process.poll() is None
    sandbox = run.start(["yes"], stdout=subprocess.PIPE)
    sandbox.process.stdout.close()
    assert sandbox.wait() == 128 + signal.SIGPIPE


def test_the_worker_starts_before_any_traffic_and_ends_with_the_run(run):
    sandbox = run.start(["sleep", "60"])
    keeper = wait_until(lambda: children_of(sandbox.pid).get("yett-keeper"))
    worker = wait_until(lambda: children_of(keeper).get("yett-worker"))
    os.kill(worker, signal.SIGSTOP)  # One that has served nothing is not waited for.
    sandbox.process.terminate()
    assert sandbox.wait() == 128 + signal.SIGTERM and "worker" not in sandbox.stderr
    assert not os.path.exists(f"/proc/{worker}")


def test_signals_are_passed_on(caller):
    names = ["HUP", "INT", "QUIT", "USR1", "USR2", "TERM"]
    # A shell's trap would not run for a signal that came just before the shell blocked in `read`.
    sandbox = caller.start(python("""
        import signal, sys
        wanted = [signal.Signals["SIG" + name] for name in sys.argv[1:]]
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print("ready")
        for _ in wanted:
            print(signal.sigwait(wanted).name[3:])
        input()""", *names), stdin=subprocess.PIPE)
    for count, name in enumerate(names, 1):
        wait_until(lambda: len(sandbox.stdout.split()) == count)
        sandbox.send_signal(getattr(signal, "SIG" + name))
    wait_until(lambda: sandbox.stdout.split() == ["ready", *names])
    sandbox.process.communicate(b"\n")
    assert sandbox.wait() == 0


def test_killing_the_launcher_kills_the_sandbox_and_its_gateway(caller):
    marker, before = f"61.{os.getpid()}", processes_in_this_network()
    sandbox = caller.start(f"setsid sleep {marker} & wait")
    wait_until(lambda: processes_with_argument(marker))
    sandbox.stop(signal.SIGKILL)
    wait_until(lambda: not processes_with_argument(marker))
    wait_until(lambda: processes_in_this_network() <= before)


@pytest.mark.parametrize("part, words", [("yett-init", "init died"), ("yett", "gateway is gone")])
def test_losing_a_part_of_yett_ends_the_sandbox_loudly(run, part, words):
    marker = f"62.{os.getpid()}"
    sandbox = run.start(f"sleep {marker}")
    wait_until(lambda: processes_with_argument(marker))
    [pid] = [pid for name, pid in children_of(sandbox.pid).items()
             if (name == "yett-init") == (part == "yett-init")]
    os.kill(pid, signal.SIGKILL)
    assert sandbox.wait() == 125 and words in sandbox.stderr
    assert not processes_with_argument(marker)


def test_200_launches_20_at_a_time_leave_nothing_behind(run, tmp_path):
    marker, processes = f"63.{os.getpid()}", processes_in_this_network()
    mounts = read_text("/proc/thread-self/mountinfo")
    launches = [run.argv(f"sleep {marker} & touch /tmp/{marker}; exit {n % 100}",
                         root=isolation.IS_ROOT and n % 2 == 1)[0] for n in range(200)]

    def launch(argv):
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, cwd=tmp_path)
        return process.pid, process.wait()

    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        pids, statuses = zip(*pool.map(launch, launches))
    assert list(statuses) == [n % 100 for n in range(200)]
    assert not processes_with_argument(marker) and not os.path.exists(f"/tmp/{marker}")
    wait_until(lambda: processes_in_this_network() <= processes)
    assert read_text("/proc/thread-self/mountinfo") == mounts
    cgroups = {name for _, names, _ in os.walk(CGROUPS) for name in names}
    assert not [name for name in cgroups if name.startswith(tuple(f"yett-{p}-" for p in pids))]


def without_user_namespaces(argv):
    script = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    return subprocess.run(["unshare", "--map-root-user", "sh", "-c", script, "-", *argv],
                          capture_output=True, text=True)


def test_without_user_namespaces_the_command_does_not_run_and_the_fix_is_given(binary):
    done = without_user_namespaces([binary, "run", "--audit=/dev/null", "--", "echo", "ran"])
    assert (done.returncode, done.stdout) == (125, "") and "max_user_namespaces" in done.stderr
    done = without_user_namespaces([binary, "doctor"])
    assert done.returncode == 1 and "MISSING  namespaces" in done.stdout


@pytest.mark.parametrize("unprivileged", [True, False])
def test_doctor_finds_that_this_host_will_do(yett, unprivileged):
    done = yett("doctor", unprivileged=unprivileged)
    working = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok")]
    assert done.returncode == 0
    assert working[:5] == ["namespaces", "capture", "filesystem", "workspaces", "seccomp"]


class Terminal:
    """An interactive shell on a real pty, in which `launch` starts the sandbox."""

    def __init__(self, caller, command, *flags):
        argv, self.audit = caller.argv(command, *flags)
        self.master, slave = pty.openpty()
        if not caller.root:
            os.chown(os.ttyname(slave), isolation.UID, -1)
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-is", "--", *argv], stdin=slave,
            stdout=slave, stderr=slave, cwd="/", env={"PATH": isolation.PATH, "PS1": "outer> ",
                                                      "HISTFILE": "/dev/null"})
        os.close(slave)
        self.unread = b""
        self.expect("outer> ")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master)
        self.shell.wait(30)

    def launch(self, line='"$@"'):
        self.type(line + "\n")

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], 30)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def expect_status(self, status):
        self.expect("outer> ")
        self.type("echo status=$?.\n")
        self.expect(f"status={status}.")


INTERACTIVE = python("""
    import os, select, signal, socket, sys
    def say(*words):
        os.write(1, " ".join(map(str, words)).encode() + b"\\n")
    signal.signal(signal.SIGWINCH, lambda *_: say("size", *os.get_terminal_size()))
    signal.signal(signal.SIGINT, lambda *_: say("interrupted"))
    say("ready on", os.ttyname(0), os.open("/dev/tty", os.O_RDWR) > 0)
    while True:
        # Python runs no handler for a signal that comes just before it blocks, until it wakes.
        if not select.select([0], [], [], 0.05)[0]:
            continue
        if (line := os.read(0, 99).decode()) == "end\\n":
            sys.exit(42)
        say("resolved", socket.gethostbyname(line.strip()))""")


def test_under_a_terminal_resize_ctrl_c_ctrl_z_and_exit_are_as_without_yett(caller):
    with Terminal(caller, INTERACTIVE, "--allow", "api.test") as terminal:
        terminal.launch()
        terminal.expect("ready on /dev/console True")
        fcntl.ioctl(terminal.master, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
        terminal.expect("size 111 33")
        terminal.type("\x03")
        terminal.expect("interrupted")
        terminal.type("api.test\n")
        assert "interrupted" not in terminal.expect("resolved 198.1")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\napi.test\n")
        terminal.expect("resolved 198.1")
        terminal.type("end\n")
        terminal.expect_status(42)


def test_the_terminal_can_be_opened_again_and_keeps_its_owner(caller):
    with Terminal(caller, "echo $((6 * 7)) >/dev/stderr") as terminal:
        terminal.launch("""sh -c 'show() { stat -c %u:%g:%a $(tty); }; before=$(show); "$@" &&
                           test $before = $(show)' - "$@" """.replace("\n", ""))
        terminal.expect("42")
        terminal.expect_status(0)


def test_ctrl_c_ends_a_plain_command_and_the_record_is_whole(caller):
    with Terminal(caller, "echo ready; exec sleep 60") as terminal:
        terminal.launch()
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect_status(130)
        assert terminal.audit.wait(event="exit")["cause"] == "signal"


def test_a_shell_inside_has_job_control_and_gives_the_terminal_back(caller):
    with Terminal(caller, ["bash", "--norc", "--noediting"], "--env", "PS1=inner> ") as terminal:
        terminal.launch("""sh -c '"$@"; echo back; read line; echo "[$line]"' - "$@" """)
        terminal.expect("inner> ")
        terminal.type("sh -c 'echo $((6 * 7)); exec sleep 60'\n")
        terminal.expect("42")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("kill -9 $$\n")
        terminal.expect("back")
        terminal.type("typed\n")
        terminal.expect("[typed]")


def test_it_cannot_type_into_the_terminal_or_signal_its_callers_group(caller):
    program = python("""
        import fcntl, os, signal, termios
        try:
            fcntl.ioctl(0, termios.TIOCSTI, b"x")
        except PermissionError:
            print("refused")
        os.kill(0, signal.SIGKILL)
        signal.pause()""")
    with Terminal(caller, program) as terminal:
        terminal.launch("""sh -c '"$@"; echo survived $?' - "$@" """)
        terminal.expect("refused")
        terminal.expect("survived 137")
        assert terminal.audit.wait(event="exit")["cause"] == "signal"

"""--detach, and the commands that list, follow, pause, change and stop a running sandbox."""
import functools
import json
import os
import pathlib
import signal
import socket

import pytest

from harness import Reply, isolation, need, wait_until
from harness.process import Server, free_port, need_root
from harness.sandboxes import children_of, processes_with_argument, python, read_text


class Owner:
    """One user's commands. Whatever it leaves running is stopped when the test ends."""

    def __init__(self, yett, run, binary, site, root):
        self._yett, self._binary, self._site, self.root = yett, binary, site, root
        self.run = functools.partial(run, root=root)
        self.start = functools.partial(run.start, root=root)

    def __call__(self, *arguments, **options):
        return self._yett(*arguments, unprivileged=not self.root, **options)

    def background(self, *arguments):
        argv = [self._binary, *arguments]
        return Server(argv if self.root else isolation.unprivileged(argv),
                      env=self._site.environment())

    def detach(self, command, *flags, **options):
        done = self.run(command, "--detach", "--id", "box", *flags, **options)
        assert (done.returncode, done.stdout) == (0, "box\n"), done.stderr
        return done.audit

    def shell(self, script):
        return self("exec", "box", "--", "sh", "-c", script)

    def listed(self, *flags):
        return {entry["name"]: entry for entry in json.loads(self("ps", "--json", *flags).stdout)}

    def stop_all(self):
        for name in self.listed():
            assert self("stop", "--grace", "0", name).returncode == 0
        for messages in self._site.home.glob(".local/share/yett/sandboxes/*/messages"):
            assert "Sanitizer" not in messages.read_text()


@pytest.fixture
def owner(yett, run, binary, site, cleanup):
    user = Owner(yett, run, binary, site, root=False)
    cleanup.callback(user.stop_all)
    return user


@pytest.fixture(params=["native", "gvisor"])
def runtime(request):
    if request.param == "gvisor":
        need("runsc")
    return f"--runtime={request.param}"


def test_attach_follows_the_output_and_exits_with_the_status(owner, runtime):
    owner.detach("echo early; echo problem >&2; until [ -e /tmp/go ]; do sleep 0.05; done; "
                 "echo late; exit 7", runtime)
    with owner.background("attach", "bo") as attached:
        wait_until(lambda: attached.stdout == "early\n")
        owner.shell("touch /tmp/go")
        assert (attached.wait(), attached.stdout, attached.stderr) == (7, "early\nlate\n",
                                                                       "problem\n")
    again = owner("attach", "box")
    assert (again.returncode, again.stdout) == (7, "early\nlate\n")
    assert owner.listed() == {} and "exited (7)" in owner("ps", "--all").stdout
    assert owner("exec", "box", "--", "true").returncode == 125
    assert owner("rm", "box").returncode == 0 and owner.listed("--all") == {}
    assert owner("attach", "box").returncode == 125


def test_only_the_last_of_a_long_output_is_kept_and_attach_says_so(owner):
    owner.detach("head -c 70M /dev/zero; echo end")
    wait_until(lambda: not owner.listed())
    done = owner("attach", "box")
    assert done.stdout.endswith("end\n") and 32 << 20 < len(done.stdout) < 64 << 20
    assert done.stderr.count("some output is missing") == 1


@pytest.mark.parametrize("flags, command, status, words", [
    ([], ["no-such-program"], 127, "command not found"),
    (["--ro", "/no/such/path"], [], 125, "/no/such/path"),
    (["--gateway", "/no/such/socket"], [], 125, "no gateway answers"),
])
def test_a_launch_that_fails_says_why_to_the_caller(owner, flags, command, status, words):
    done = owner.run(command, "--detach", *flags, audit=False)
    assert (done.returncode, done.stdout) == (status, "") and words in done.stderr


def test_with_no_command_it_lives_until_stopped_or_timed_out(owner):
    audit = owner.detach([])
    assert owner.listed()["box"]["state"] == "running"
    assert "is running" in owner.run([], "--detach", "--id", "box").stderr
    assert owner("rm", "box").returncode == 2
    assert owner("stop", "box").returncode == 0
    assert audit.events(event="exit")[0]["cause"] == "stopped"

    # On a busy machine the time can be up before the launch is complete.
    assert owner.run([], "--detach", "--id", "box", "--timeout", "200ms").returncode in (0, 124)
    assert owner("attach", "box").returncode == 124
    older, newer = owner.listed("--all").items()
    assert older[0].startswith("box@") and older[1]["status"] == 0 and newer[0] == "box"
    assert owner("attach", older[0]).returncode == 0


def test_stop_asks_first_and_then_kills(owner):
    owner.detach("trap 'echo leaving; exit 3' TERM; touch /tmp/up; sleep 60 & wait")
    wait_until(lambda: owner.shell("test -e /tmp/up").returncode == 0)
    assert owner("stop", "box").returncode == 0
    done = owner("attach", "box")
    assert (done.returncode, done.stdout) == (3, "leaving\n")

    foreground = owner.start("trap '' TERM; echo up; sleep 60", "--id", "deaf")
    wait_until(lambda: foreground.stdout)
    assert owner("stop", "--grace", "100ms", "deaf").returncode == 0
    assert foreground.wait() == 137 and "`yett stop` killed it" in foreground.stderr
    assert owner("stop", "nothing").returncode == 1


def test_an_id_is_exact_or_a_unique_prefix(owner):
    for name in "web", "web-1", "web-2":
        assert owner.run([], "--detach", "--id", name, "--env", f"NAME={name}").returncode == 0
    assert owner("exec", "web", "--", "printenv", "NAME").stdout == "web\n"
    done = owner("exec", "web-", "--", "true")
    assert done.returncode == 125 and "any of 2 sandboxes" in done.stderr


COUNTER = python("""
    import itertools, os, sys, time
    for number in itertools.islice(itertools.count(), 10000):
        os.pwrite(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), b"%8d" % number, 0)
        os.closerange(3, 9)
        time.sleep(0.005)""")


@pytest.mark.parametrize("root", [False, True], ids=["signals", "freezer"])
def test_pause_stops_every_process_and_resume_lets_them_go_on(yett, run, binary, site, cleanup,
                                                              tmp_path, runtime, root):
    if root:
        need_root()
        os.chown(site.home, 0, 0)
    owner = Owner(yett, run, binary, site, root)
    cleanup.callback(owner.stop_all)
    count = isolation.user_directory(tmp_path / "shared") / "count"
    audit = owner.detach([*COUNTER, count], "--rw", count.parent, runtime)
    wait_until(lambda: read_text(count))

    assert owner("pause", "box").returncode == 0
    most = int(read_text(count)) + 1  # A write that waits for the disk is still completed.
    assert owner.listed()["box"]["state"] == "paused"
    assert "yett resume box" in owner.shell("true").stderr
    with pytest.raises(AssertionError):
        wait_until(lambda: int(read_text(count)) > most, timeout=0.3)
    assert owner("resume", "box").returncode == 0
    wait_until(lambda: int(read_text(count)) > most)
    audit.wait(event="resume")

    assert owner("pause", "box").returncode == 0
    os.kill(owner.listed()["box"]["pid"], signal.SIGKILL)
    wait_until(lambda: not processes_with_argument(str(count)))


@pytest.mark.parametrize("detached", [True, False], ids=["detached", "foreground"])
def test_allow_deny_and_publish_change_a_running_sandbox(owner, origin, runtime, detached):
    origin("api.test")
    origin("secret.test")
    server = python("""
        import socket
        listener = socket.create_server(("127.0.0.1", 8000))
        print("up")
        open("/tmp/up", "w")
        while True:
            with listener.accept()[0] as client:
                client.sendall(client.recv(9).upper())""")
    policy = {"deny": ["secret.test"]}
    if detached:
        audit = owner.detach(server, runtime, policy=policy)
    else:
        audit = owner.start(server, "--id", "box", runtime, policy=policy).audit
    wait_until(lambda: owner.shell("test -e /tmp/up").returncode == 0)

    assert owner.shell("curl -sf https://api.test/").returncode == 6
    assert owner("allow", "box", "api.test", "--for", "10m").returncode == 0
    assert owner.shell("curl -sf https://api.test/").stdout == "ok"
    assert owner("deny", "box", "https://api.test/private/**").returncode == 0
    assert owner.shell("curl -sf https://api.test/private/key").returncode == 22
    refused = owner("allow", "box", "secret.test")
    assert refused.returncode == 2 and "deny" in refused.stderr
    assert audit.wait(event="rules_changed", op="allow")["for_ms"] == 600_000

    port = free_port()
    assert owner("publish", "box", f"{port}:8000").returncode == 0
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"hello")
        assert client.recv(9) == b"HELLO"
    assert f"{port}:8000" in owner("ps").stdout
    assert owner("publish", "box", f"{port}:8001").returncode == 2
    assert audit.wait(event="publish")["host_port"] == port


def test_it_outlives_its_gateway_and_its_budget_stays_spent(owner, origin, site):
    origin("api.test")
    origin("later.test")
    policy = site.write_policy({"allow": ["api.test"], "budget": {"requests": 2}})
    audit = owner.detach([], "--policy", policy)
    fetch = "curl -s -m {} -o /dev/null -w '%{{http_code}}' https://{}/".format
    assert owner.shell(fetch(20, "api.test")).stdout == "200"
    assert owner("allow", "box", "later.test").returncode == 0

    # A policy that cannot be read keeps the gateway from starting again.
    text = policy.read_text()
    policy.write_text("version: nonsense\n")
    keeper = children_of(owner.listed()["box"]["pid"])["yett-keeper"]
    worker, = children_of(keeper).values()
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: owner("allow", "box", "other.test").returncode == 2)
    wait_until(lambda: not read_text(f"/proc/{worker}/cmdline"))
    assert owner.shell(fetch(0.5, "later.test")).stdout == "000"

    policy.write_text(text)
    audit.wait(event="reattached")
    assert [owner.shell(fetch(20, "later.test")).stdout for _ in range(2)] == ["200", "429"]
    assert owner("stop", "box").returncode == 0
    assert audit.events(event="exit") and "gateway is back" in owner("attach", "box").stderr


def test_an_allow_from_the_webhook_outlives_the_gateway(owner, origin):
    origin("api.test")
    hook = origin("hook.test", lambda _: Reply(200, {"answer": "run"}))
    audit = owner.detach([], policy={"ask": ["api.test"],
                                     "gateway": {"approvals": {"webhook": "https://hook.test/"}}})
    assert owner.shell("curl -s https://api.test/1").stdout == "ok"
    # Changes are answered in order, so after this refusal the supervisor has the new rule.
    assert owner("allow", "box", "host.internal:1").returncode == 2
    keeper = children_of(owner.listed()["box"]["pid"])["yett-keeper"]
    worker, = children_of(keeper).values()
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not read_text(f"/proc/{worker}/cmdline"))
    audit.wait(event="reattached")
    assert (owner.shell("curl -s https://api.test/2").stdout, len(hook.requests)) == ("ok", 1)


def test_killing_the_supervisor_leaves_no_process_and_ps_says_so(owner, runtime):
    marker = f"600.{os.getpid()}"
    owner.detach(f"setsid sleep {marker} & sleep {marker}", runtime)
    supervisor = owner.listed()["box"]["pid"]
    children = children_of(supervisor).values()
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not any(read_text(f"/proc/{pid}/cmdline") for pid in children))
    # The kernel kills the init's descendants only after it has freed the init's memory.
    wait_until(lambda: not processes_with_argument(marker))
    assert owner.listed() == {} and owner.listed("--all")["box"]["state"] == "lost"
    assert owner("attach", "box").returncode == 125


def test_a_workload_that_kills_everything_does_not_end_the_sandbox(owner, runtime):
    owner.detach([], runtime)
    owner.shell("sleep 60 & kill -9 -1")
    assert owner.shell("echo alive").stdout == "alive\n"


def test_no_sandbox_and_no_other_user_can_use_the_control_socket(owner, yett, site, tmp_path):
    runtime_directory = isolation.user_directory(tmp_path / ("long" * 30))
    env = {"XDG_RUNTIME_DIR": runtime_directory}
    owner.detach([], env=env)
    path = pathlib.Path(owner.listed()["box"]["socket"])
    assert path.parent == runtime_directory / "yett"
    done = owner.run(["ls", path.parent, site.home / ".local/share/yett"], "--rw", tmp_path,
                     env=env)
    assert done.stderr.count("Permission denied") == 2

    # A second name for the socket stands in for a mount that yett does not know of.
    os.link(path, tmp_path / "link")
    ask = python("""
        import socket, sys
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(sys.argv[1])
            print(control.recv(999))""", tmp_path / "link")
    assert "only the user who started" in owner.run(ask, "--rw", tmp_path).stdout
    if isolation.IS_ROOT:
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(tmp_path / "link"))
            assert b"only the user who started" in control.recv(999)

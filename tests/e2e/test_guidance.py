"""What yett says after a common mistake, or where work would otherwise go unnoticed."""
import pytest

from harness import isolation, need, wait_until
from harness.repositories import PROJECT, Person
from harness.terminal import Terminal
from harness.watching import user_fixture

user = user_fixture()
COMMIT = "echo 2 >file; git commit -qam second"


@pytest.fixture
def person(tmp_path):
    person = Person(tmp_path)
    person.sh(PROJECT)
    return person


@pytest.fixture
def command(yett, person):
    return lambda *words: yett(*words, cwd=person.work, env=person.env, unprivileged=True)


def test_learn_does_not_silently_override_ask(run, origin):
    api = origin("api.test")
    done = run([need("curl"), "https://api.test/"], "--ask", "--learn", policy={})
    assert done.returncode == 125 and "keep one" in done.stderr and not api.requests


def test_out_with_rm_names_the_commits_that_it_drops(command):
    done = command("run", "--workspace", ".", "--rm", "--out", "../out", "--", "sh", "-c", COMMIT)
    assert done.returncode == 0 and "(1 new commit, 1 changed ref), and --rm drops" in done.stderr
    assert command("ps", "--all", "--json").stdout == "[]\n"


def test_out_into_the_workspace_carries_commits_despite_rm(command, person):
    done = command("run", "--workspace", ".", "--rm", "--out", ".", "--", "sh", "-c", COMMIT)
    assert done.returncode == 0, done.stderr
    assert person.sh("git log -1 --format=%s; git status --short") == "second\n"


def test_an_empty_diff_mentions_kept_commits(command):
    command("run", "--workspace", ".", "--", "git", "commit", "--allow-empty", "-m", "second")
    done = command("diff")
    assert (done.returncode, done.stdout) == (0, "") and "git's data" in done.stderr


@pytest.mark.parametrize("script, kept", [("touch new", True), ("true", False)])
def test_stop_names_the_changes_of_a_detached_run(command, script, kept):
    assert command("run", "--detach", "--id", "box", "--workspace", ".").returncode == 0
    command("exec", "box", "--", "sh", "-c", script)
    done = command("stop", "box")
    assert done.returncode == 0 and ("`yett apply box`" in done.stderr) == kept


def test_log_takes_an_id_unless_a_file_has_that_name(command, person):
    for name in ("box", "later"):
        command("run", "--id", name, "--", "true")
    assert " box " in command("log", "box").stdout
    assert command("log", "--verify", "box").returncode == 0
    person.sh("echo text >box")
    assert "box is no audit file" in command("log", "box").stderr


def test_an_agents_option_needs_two_dashes_before_it(command):
    assert "if it is for claude, put -- before it" in command("agent", "claude", "-p", "x").stderr


def test_a_failed_exec_lists_what_was_refused_meanwhile(user, binary, site):
    sandbox = user.sandbox("box")
    user.curl("box", "https://earlier.test/")
    for qtype in "A", "AAAA":
        sandbox.audit.wait(verdict="deny", qtype=qtype)
    argv = [binary, "exec", "box", "--", "sh", "-c", "curl -s https://new.test/; read line; exit 6"]
    argv = ["sh", "-c", 'exec "$@" 2>&1', "sh", *isolation.unprivileged(argv)]
    with Terminal(argv, env=site.environment()) as term:
        sandbox.audit.wait(verdict="deny", name="new.test")
        term.type("\n")
        term.expect("lookup of new.test", "`yett allow box RULE`")
        assert term.wait() == 6 and "earlier.test" not in term.text


def test_a_question_shows_in_ps_and_in_the_summary(run, origin, yett):
    origin("api.test")
    sandbox = run.start("curl -s https://api.test/ & until [ -e /tmp/go ]; do sleep .1; done; "
                        "kill $!; until [ -e /tmp/end ]; do sleep .1; done",
                        "--ask", "--id", "box", policy={})
    wait_until(lambda: "running, awaits approval" in yett("ps", unprivileged=True).stdout)
    yett("exec", "box", "--", "touch", "/tmp/go", unprivileged=True)
    sandbox.audit.wait(type="http", error="client_gone")
    yett("exec", "box", "--", "touch", "/tmp/end", unprivileged=True)
    sandbox.wait()
    assert "it waited for approval until the client hung up" in sandbox.stderr

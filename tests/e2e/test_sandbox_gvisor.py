"""--runtime gvisor has the same policy, mounts and limits."""
import re
import signal
import subprocess

import pytest

from harness import need, wait_until
from harness.image_runs import lines, runtime_fixture
from harness.sandboxes import Caller, caller_fixture, own_v1_cgroups

caller = caller_fixture()
version = runtime_fixture("old-gvisor", "gvisor")
GVISOR = "--runtime=gvisor"


@pytest.fixture(autouse=True)
def runsc():
    need("runsc")


def test_only_the_old_version_gets_a_preloaded_library(run, version):
    done = run('stat -c %F /usr; echo "$LD_PRELOAD"', *version)
    # The system's own is old on Debian 12, but not on 13.
    said = subprocess.check_output([need("runsc"), "--version"], text=True)
    old = re.search(r"\d{8}", said)[0] < "20240729"
    assert lines(done) == ["directory", "/run/yett/no-automount.so" if old else ""]


def test_the_same_policy_user_and_mounts(caller, origin, version):
    api = origin("api.test")
    work = caller.directory("work", {"file": "old\n"})
    through = caller.directory("through")
    done = caller(f"""dmesg | grep -c 'Starting gVisor'; id -u; grep CapEff /proc/self/status
        curl -s -H "Authorization: $KEY" https://api.test/; curl -s https://other.test/; echo $?
        cat file; echo new >file; touch {through}/made; chmod u+s {through}/made
        touch /usr/x || cat /etc/shadow || head -c 3M /dev/zero >/tmp/big || exit 7""",
                  GVISOR, "--secret", "KEY@api.test", "--workspace", work, "--rw", through,
                  "--disk", "2MiB", policy={}, env={"KEY": "the-real-key"})
    assert done.stdout.split() == ["1", "1000", "CapEff:", "0" * 16, "ok6", "old"]
    assert done.returncode == 7 and api.requests[0].headers["authorization"] == "the-real-key"
    assert (work / "file").read_text() == "old\n"
    assert done.audit.wait(type="file")["change"] == "changed"
    assert not (through / "made").stat().st_mode & 0o4000


def test_signals_and_missing_commands(run, version):
    sandbox = run.start("trap 'exit 9' TERM; echo ready; sleep 60 & wait", GVISOR)
    wait_until(lambda: sandbox.stdout)
    assert sandbox.stop(signal.SIGTERM) == 9
    assert run(["no-such-program"], GVISOR).returncode == 127
    assert run(["true"], GVISOR, "--trace").returncode == 125


def test_a_private_file_that_the_host_replaces_is_hidden_again(caller, version):
    work = caller.directory("work", {"policy.yaml": "version: 1\n"})
    sandbox = caller.start("cat policy.yaml; echo ready; read go; cat policy.yaml; echo done",
                           GVISOR, "--workspace", f"{work}:rw", "--policy", work / "policy.yaml",
                           stdin=subprocess.PIPE)
    wait_until(lambda: sandbox.stdout)
    (work / "next").write_text("version: 1\n")
    (work / "next").rename(work / "policy.yaml")
    wait_until(lambda: "was replaced" in sandbox.stderr)
    sandbox.process.stdin.close()
    assert (sandbox.wait(), sandbox.stdout) == (0, "ready\ndone\n")


def test_everyday_commands_work_and_git_is_protected(run, tmp_path, version):
    work = Caller(run, tmp_path, False).directory("work", {"a/.git/config": "", "file": "1"})
    done = run("stat -c %s file; ln file a; mv a b; mv a/.git a/old; echo >a/.git/config; ls . a; "
               "cat a/.git/config", GVISOR, "--workspace", f"{work}:rw")
    assert done.stdout.split() == ["1", ".:", "a", "file", "a:", "file"]


def test_streams_that_are_files_keep_their_place(run, tmp_path):
    argv, _ = run.argv("cat; echo error >&2", GVISOR)
    (tmp_path / "in").write_text("taken\nleft\n")
    subprocess.run(["sh", "-c", '{ read line; echo before; "$@"; echo after; } <in >log 2>&1', "-",
                    *argv], cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "log").read_text() == "before\nleft\nerror\nafter\n"


def test_the_same_limits(run, version):
    own_v1_cgroups()
    assert run("sleep 60", GVISOR, "--timeout", "500ms").returncode == 124
    assert run(["dd", "if=/dev/zero", "of=/dev/null", "bs=256M", "count=1"], GVISOR,
               "--memory", "128MiB", root=True).returncode == 137
    assert run("cp /bin/true .; ./true", GVISOR, "--profile", "strict", root=True).returncode == 126

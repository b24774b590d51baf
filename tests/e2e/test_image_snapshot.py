"""`yett snapshot`."""
import pathlib
import subprocess

import pytest

from harness import images, wait_until
from harness.image_runs import (PROGRAMS, SAVED, SMALL, ids_fixture, lines, runtime_fixture,
                                store_fixture)
from harness.sandboxes import caller_fixture
from test_sandbox_attach import PlayedGateway

caller = caller_fixture()
subordinate_ids = ids_fixture()
store = store_fixture()
runtime = runtime_fixture("native", "gvisor")


def started(start, script, *flags, then="true", **options):
    sandbox = start(f"{script}; echo ready; read go; {then}", "--id", "box", *flags,
                    stdin=subprocess.PIPE, **options)
    wait_until(lambda: "ready" in sandbox.stdout, lambda: sandbox.stderr)
    return sandbox


def test_it_has_the_files_of_that_moment_and_nothing_of_yetts(caller, store, runtime, yett, site):
    project = caller.directory("project", {"source": "mine"})
    image = store(images.tar(images.file("etc/old"), images.file("etc/debian_version"),
                             images.file("etc/ssl/certs/ca-certificates.crt", "# roots\n")),
                  Env=["A=image"])
    sandbox = started(
        caller.start, "echo first >/file; rm /etc/old; mkdir -m 700 /d; echo 1 >/d/f; "
        "chown -R 1000 /d; chmod 4755 /file", *image, *runtime, "--workspace", f"{project}:rw",
        "--secret", "KEY@api.test", env={"KEY": "the-real-key"}, then="echo later >>/file")
    lines(yett("snapshot", "box", SAVED, unprivileged=not caller.root))
    sandbox.process.stdin.close()
    assert sandbox.wait() == 0
    assert sandbox.audit.wait(type="lifecycle", event="snapshot")["image"] == SAVED
    assert lines(caller(f"cat /file /d/f; stat -c '%a %u' /file /d; echo $A $KEY; "
                        f"test ! -e /etc/old -a ! -e {project}", "--image", SAVED)) == [
        "first", "1", "4755 0", "700 1000", "image"]
    stored = [path for path in site.home.glob(".local/share/yett/images/**/*") if path.is_file()]
    assert any(path.name == "file" for path in stored)
    for word in (b"the-real-key", b"KEY-----\n", b"CERTIFICATE-----\n", b"nameserver 1"):
        assert not [path for path in stored if word in path.read_bytes()]


def test_a_paused_sandbox_stays_paused_and_one_id_is_enough(run, yett, tmp_path):
    with images.subordinate_ids(tmp_path, count=0):
        images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
        started(run.start, "echo kept >/file; chmod 0 /file", "--image", SMALL)
        for words in (["pause", "box"], ["snapshot", "box", SAVED]):
            lines(yett(*words, unprivileged=True))
        assert "paused" in yett("ps", unprivileged=True).stdout
        lines(yett("stop", "box", unprivileged=True))
        assert lines(run("cat /file", "--image", SAVED)) == ["kept"]


@pytest.mark.parametrize("flags, name, words", [
    ([], SAVED, "started with --image"), (["--image", SMALL], "Not A Name", "Not A Name")])
def test_a_refusal_leaves_the_sandbox_running(run, yett, tmp_path, flags, name, words):
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
    sandbox = started(run.start, "true", *flags)
    done = yett("snapshot", "box", name, unprivileged=True)
    assert (done.returncode, words in done.stderr) == (2, True)
    sandbox.process.stdin.close()
    assert sandbox.wait() == 0


def test_a_lease_stays_off_the_disk_and_forbids_a_snapshot(run, yett, site, tmp_path, cleanup, ca):
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
    gateway = PlayedGateway(cleanup, tmp_path / "control", pathlib.Path(ca.cert).read_text())
    sandbox = run.start("cat /run/secrets/db; read go", "--image", SMALL, "--user", "user", "--id",
                        "box", *gateway.flags, audit=False, stdin=subprocess.PIPE)
    gateway.attach(b"f/run/secrets/db\0leased-password\0")
    assert wait_until(lambda: sandbox.stdout) == "leased-password"
    [secrets] = site.home.glob(".local/share/yett/roots/*/upper/run/secrets")
    assert not list(secrets.iterdir())
    done = yett("snapshot", "box", SAVED, unprivileged=True)
    assert (done.returncode, "was handed a lease" in done.stderr) == (2, True)
    sandbox.process.stdin.close()
    gateway.detach()

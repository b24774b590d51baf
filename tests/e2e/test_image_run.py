"""`yett run --image`: what an image asks for, root inside, and what is left on the host."""
import os

import pytest

from harness import images, isolation, need_root, wait_until
from harness.image_runs import PROGRAMS, SMALL, ids_fixture, lines, runtime_fixture, store_fixture
from harness.sandboxes import caller_fixture

caller = caller_fixture()
subordinate_ids = ids_fixture()
store = store_fixture()
runtime = runtime_fixture("native", "gvisor")


def left_behind(tmp_path):
    return os.listdir(tmp_path / "home/.local/share/yett/roots")


def test_the_root_is_the_images_and_is_thrown_away(caller, store, tmp_path):
    image = store(images.tar(images.file("etc/issue", "small\n")))
    script = ("id -un; pwd; echo $HOME; cat /etc/issue; echo changed >/etc/issue; rm -r /var; "
              "mkdir -m 700 /made; touch /made/file; chown -R 1000 /made; test ! -e /usr/bin/git")
    for _ in range(2):
        assert lines(caller(script, *image)) == ["root", "/", "/root", "small"]
    wait_until(lambda: not left_behind(tmp_path))


def test_the_images_settings_apply(caller, store):
    image = store(User="user", WorkingDir="/srv/app", Env=["A=image", "B=image"],
                  Entrypoint=["sh", "-c", 'echo $(id -un) $HOME $PWD $A $B "$@"', "-"],
                  Cmd=["default"])
    assert lines(caller([], *image)) == ["user /home/user /srv/app image image default"]
    assert lines(caller(["given"], *image, "--user", "root", "--env", "B=caller")) == [
        "root /root /srv/app image caller given"]


@pytest.mark.parametrize("command, flags, status, words", [
    ([], [], 125, "has no command of its own"),
    (["git"], [], 127, "git: not found in 127.0.0.1:1/small"),
    (["id"], ["--user", "nobody"], 125, "no user 'nobody'"),
])
def test_what_an_image_lacks_is_named(caller, store, command, flags, status, words):
    done = caller(command, *store(), *flags)
    assert (done.returncode, words in done.stderr) == (status, True)


def test_root_is_never_the_hosts_root(caller, store):
    (inside, outside, count), (_, first, more) = map(
        str.split, lines(caller("cat /proc/self/uid_map", *store())))
    assert (inside, count, more) == ("0", "1", "65535")
    if caller.root:
        assert int(outside) >= 0x70000000
    else:
        assert (int(outside), int(first)) == (isolation.UID, images.FIRST_SUBORDINATE_ID)


def test_root_without_an_image(caller):
    script = "id -un; touch ~/a b; setpriv --reuid 1000 id -un; touch /etc/x || echo read-only"
    assert lines(caller(script, "--user", "root")) == ["root", "sandbox", "read-only"]
    assert lines(caller("touch ~/a b; id -un", "--user", "sandbox")) == ["sandbox"]


def test_one_id_works_and_says_what_will_not(run, yett, tmp_path):
    with images.subordinate_ids(tmp_path, count=0):
        images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
        done = run("touch /a; chown 1000 /a; stat -c %u /a; setpriv --reuid 1000 id || echo no",
                   "--image", SMALL)
        assert lines(done) == ["0", "no"]
        assert "usermod --add-subuids" in done.stderr
        assert "not mapped" in run("id", "--image", SMALL, "--user", "user").stderr


def test_strict_keeps_the_root_read_only(run, yett, site, tmp_path):
    need_root()
    os.chown(site.home, 0, 0)
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)], unprivileged=False)
    done = run("touch /etc/a || echo refused; cat /bin/id >/tmp/id; chmod +x /tmp/id; "
               "/tmp/id || echo not run; touch ~/a", "--image", SMALL, "--profile", "strict",
               "--user", "user", root=True)
    assert lines(done) == ["refused", "not run"]


def test_file_events_cover_the_root(caller, store):
    image = store(images.tar(images.file("etc/gone"), images.file("etc/old"), images.file("var/a")),
                  images.tar(images.file("etc/.wh.gone")))
    done = caller("echo 12 >/etc/gone; echo 1 >/etc/old; rm /var/a; mkdir /new; touch /tmp/t; "
                  "echo >>/etc/hosts", *image)
    assert {(event["change"], event["path"]) for event in done.audit.events(type="file")} == {
        ("created", "/etc/gone"), ("changed", "/etc/old"), ("deleted", "/var/a"),
        ("created", "/new"), ("created", "/tmp/t"), ("created", "/etc/hosts")}
    start = done.audit.wait(type="lifecycle", event="start")
    assert (start["image"], start["user"]) == ("127.0.0.1:1/small:latest", "0")


@pytest.mark.parametrize("write", [
    "mkdir -m 700 /d; dd if=/dev/zero of=/d/f bs=1M count=12; chown -R 1000 /d",
    "exec 5>/f; rm /f; dd if=/dev/zero bs=1M count=12 >&5",
])
def test_the_disk_limit_ends_the_sandbox(run, yett, tmp_path, write):
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
    done = run(f"{write}; sleep 20", "--image", SMALL, "--disk", "8MiB")
    assert (done.returncode, "raise it with --disk" in done.stderr) == (137, True)
    assert done.audit.wait(type="lifecycle", event="exit")["cause"] == "disk"
    wait_until(lambda: not left_behind(tmp_path))


AS_USER = "setpriv --reuid 1000 --regid 1000 --clear-groups"
WRITE_AS_USER = f"mkdir -m 777 d; {AS_USER} sh -c 'umask 077; mkdir d/e; echo new >d/e/f'"


def owners(path):
    return {(entry.lstat().st_uid, entry.lstat().st_gid) for entry in [path, *path.rglob("*")]}


def test_what_any_user_writes_through_is_the_callers(caller, store):
    project = caller.directory("project", {"old": ""})
    before = owners(project)
    lines(caller(f"chmod 755 .; {WRITE_AS_USER}; chown 7:7 old .", *store(),
                 "--workspace", f"{project}:rw"))
    assert (project / "d/e/f").read_text() == "new\n"
    assert owners(project) == before


def test_what_any_user_writes_to_a_copy_can_be_applied(caller, store, yett):
    project = caller.directory("project", {"old": ""})
    project.chmod(0o755)
    before = owners(project)
    lines(caller(WRITE_AS_USER, *store(), "--workspace", project, "--id", "copy"))
    assert not (project / "d").exists()
    lines(yett("apply", "copy", unprivileged=not caller.root))
    assert (project / "d/e/f").read_text() == "new\n"
    assert owners(project) == before


def test_doctor_gives_the_fix_for_one_id(yett, tmp_path):
    assert "65536 users inside" in yett("doctor", unprivileged=True).stdout
    with images.subordinate_ids(tmp_path, count=0):
        assert "usermod --add-subuids" in yett("doctor", unprivileged=True).stdout


def test_a_tree_too_deep_to_measure_ends_the_sandbox(run, yett, tmp_path):
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
    done = run(f"mkdir -p {'/d' * 256}; sleep 20", "--image", SMALL)
    assert (done.returncode, "255 deep at most" in done.stderr) == (137, True)


def test_the_way_to_a_share_cannot_be_moved(caller, store, runtime):
    project = caller.directory("project")
    done = caller(f"mv {project.parent} /moved || echo held; mv /run /moved || echo held", *store(),
                  *runtime, "--workspace", f"{project}:rw")
    assert lines(done) == ["held", "held"]


def test_the_runtimes_view_of_the_host_is_hidden(run, yett, tmp_path, runtime):
    images.store(yett, tmp_path, SMALL, [images.system(*PROGRAMS)])
    assert lines(run("ls -A /run/yett/outer", "--image", SMALL, *runtime)) == []


def test_links_in_an_image_lead_yett_to_no_file_of_the_hosts(caller, store):
    project = caller.directory("project", {"a": "mine"})
    image = store(images.tar(
        images.symlink("etc/hosts", project / "a"),
        images.symlink("etc/ssl/cert.pem", project / "a"),
        images.symlink("root/.pki", project), images.file("etc/debian_version"),
        images.symlink("usr/local", project)))
    lines(caller("true", *image, "--workspace", f"{project}:rw"))
    assert {entry.name: entry.read_text() for entry in project.iterdir()} == {"a": "mine"}


def test_a_killed_supervisors_files_go_at_the_next_launch(caller, store, tmp_path):
    image = store()
    sandbox = caller.start("mkdir -m 700 /d; touch /d/f; chown -R 1000 /d; echo made; sleep 30",
                           *image)
    wait_until(lambda: "made" in sandbox.stdout)
    lines(caller("true", *image))
    wait_until(lambda: len(left_behind(tmp_path)) == 1)
    sandbox.process.kill()
    sandbox.process.wait()
    [killed] = left_behind(tmp_path)
    wait_until(lambda: not lines(caller("true", *image)) and killed not in left_behind(tmp_path))


@pytest.mark.parametrize("command", ["apply", "rm"])
def test_another_users_changes_can_be_used_after_a_kill(caller, store, yett, tmp_path, command):
    project = caller.directory("project")
    sandbox = caller.start("mkdir -m 700 d; echo kept >d/f; chown -R 1000 d; echo made; sleep 30",
                           *store(), "--workspace", project, "--id", "killed")
    wait_until(lambda: "made" in sandbox.stdout)
    sandbox.process.kill()
    sandbox.process.wait()
    # A child that it had just forked holds its entry's lock for a moment longer.
    wait_until(lambda: lines(yett("ps", "--json", unprivileged=not caller.root)) == ["[]"])
    done = yett(command, "killed", unprivileged=not caller.root)
    assert done.returncode == 0, done.stderr
    assert [path.read_text() for path in project.glob("d/*")] == ["kept\n"] * (command == "apply")
    assert not list(tmp_path.glob("home/.local/share/yett/sandboxes/killed@*/changes*"))


def test_an_id_stands_for_its_image(caller, store, yett):
    store(images.tar(images.file("etc/issue", "small\n")))

    def ids():
        listed = yett("image", "ls", unprivileged=not caller.root).stdout.splitlines()
        return [line.split()[0] for line in listed[1:]]
    [image] = ids()
    assert lines(caller("cat /etc/issue", "--image", image)) == ["small"]
    assert yett("image", "rm", image, unprivileged=not caller.root).returncode == 0
    assert ids() == []

"""What a sandbox sees of the host's files, and what it can leave there."""
import os
import socket
import subprocess

import pytest

from harness import need_root, wait_until
from harness.sandboxes import caller_fixture, python

caller = caller_fixture()
SECRET = "planted-0f3a9c"


def tree(path):
    return sorted(str(entry.relative_to(path)) for entry in path.rglob("*"))


def changes(done, workspace):
    return {(event["change"], os.path.relpath(event["path"], workspace))
            for event in done.audit.events(type="file")}


def test_only_its_own_places_are_writable(caller):
    places = "/ /usr /etc /opt /dev /run /var /home /proc/sys /tmp /var/tmp /dev/shm ~ ."
    done = caller(f"for p in {places}; do touch $p/new 2>/dev/null && echo $p; done; pwd; ls -A")
    assert done.stdout.split() == ["/tmp", "/var/tmp", "/dev/shm", "/home/sandbox", ".",
                                   "/workspace", "new"]


def test_the_hosts_homes_sockets_and_working_directory_are_absent(caller, tmp_path):
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as abstract:
        named.bind(str(tmp_path / "service"))
        abstract.bind("\0yett-test-service")
        named.listen()
        abstract.listen()
        done = caller(python("""
            import os, socket, sys
            print(os.listdir("/home"), os.listdir("/run"), os.listdir("/tmp"))
            print([path for path in ("/root", "/srv", "/mnt", sys.argv[1]) if os.path.exists(path)])
            for name in (sys.argv[1] + "/service", "\\0yett-test-service"):
                print(socket.socket(socket.AF_UNIX).connect_ex(name) != 0)
            print(*sorted(os.listdir("/dev")))
            print(sorted(name for name in os.listdir("/proc") if name.isdigit()))""", tmp_path))
    assert done.stdout.splitlines() == [
        "['sandbox'] ['yett'] []", "[]", "True", "True",
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero", "['1', '2']"]


def test_a_working_directory_under_a_system_directory_is_hidden(run, private_network):
    need_root()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/usr/src"], check=True)
    subprocess.run(["sh", "-c", "mkdir /usr/src/app; echo x >/usr/src/app/.env"], check=True)
    assert run("cat /usr/src/app/.env").returncode == 0
    assert run("cat /usr/src/app/.env", cwd="/usr/src/app").returncode == 1


def test_roots_own_files_stay_unreadable(caller):
    done = caller("cat /etc/shadow")
    assert (done.returncode, done.stdout) == (1, "")


def test_the_same_where_root_has_no_other_id_to_use(run):
    argv, _ = run.argv("cat /etc/shadow || test -w /proc/sys/kernel/panic || echo kept out",
                       root=True, audit=False)
    done = subprocess.run(["unshare", "--map-root-user", *argv[:2], "--audit=/dev/null", *argv[2:]],
                          capture_output=True, text=True)
    assert done.stdout == "kept out\n", done.stderr


def test_a_workspace_is_a_copy_and_its_changes_are_reported(caller):
    work = caller.directory("work", {"kept": "1", "edited": "1", "gone": "1", "old/a": "1",
                                     "redone/a": "1", "redone/b": "1"})
    before = tree(work)
    done = caller("pwd; echo 2 >edited; rm -r gone old redone; mkdir redone; echo 2 >redone/a; "
                  "echo 2 >new; cat kept edited", "--workspace", work)
    assert done.stdout == f"{work}\n12\n"
    assert (tree(work), (work / "edited").read_text()) == (before, "1")
    assert changes(done, work) == {
        ("changed", "edited"), ("created", "new"), ("deleted", "gone"), ("deleted", "old"),
        ("deleted", "old/a"), ("changed", "redone/a"), ("deleted", "redone/b")}
    assert "7 changes to the workspace are kept" in done.stderr
    assert caller("cat kept", "--workspace", work).stderr == ""


def test_out_collects_changes_and_follows_no_link(caller):
    work = caller.directory("work", {"kept": "1", "edited": "1"})
    private = caller.directory("private", {"file": SECRET})
    out = caller.directory("out")
    (out / "sub").symlink_to(private)
    (out / "edited").symlink_to(private / "file")
    done = caller(f"echo 2 >edited; mkdir sub; echo 3 >sub/file; chmod 0 sub/file sub; "
                  f"ln -s {private}/file link; mkfifo pipe", "--workspace", work, "--out", out)
    assert (done.returncode, done.stderr) == (0, "")
    assert tree(out) == ["edited", "link", "sub", "sub/file"]
    assert (out / "edited").read_text() + (out / "sub/file").read_text() == "2\n3\n"
    assert os.readlink(out / "link") == f"{private}/file"
    assert (private / "file").read_text() == SECRET


def test_out_is_bound_by_the_disk_limit_whatever_the_holes_and_links(caller, tmp_path):
    done = caller("truncate -s 1G holes; head -c 600K /dev/zero >a; ln a b; ln a c",
                  "--disk", "1MiB", "--out", tmp_path / "out")
    assert done.returncode == 125 and "--out lacks" in done.stderr
    assert sum(entry.stat().st_size for entry in (tmp_path / "out").iterdir()) == 600 * 1024


@pytest.mark.parametrize("depth, status", [(128, 0), (129, 125)])
def test_out_has_a_bound_on_depth(run, tmp_path, depth, status):
    assert run(["mkdir", "-p", "d/" * depth], "--out", tmp_path / "out").returncode == status


def test_file_events_have_a_bound(run):
    events = run("seq 10005 | xargs touch").audit.events(type="file")
    assert (len(events), events[-1]["change"], events[-1]["count"]) == (10001, "unlisted", 5)


def test_a_write_through_workspace_keeps_its_owner(caller):
    work = caller.directory("work", {"file": "1"})
    assert caller("echo 2 >file; mkdir new", "--workspace", f"{work}:rw").returncode == 0
    assert (work / "file").read_text() == "2\n"
    assert (work / "new").stat().st_uid == work.stat().st_uid


def test_home_lasts_between_runs_and_gets_no_trust_store(caller, tmp_path):
    home = tmp_path / "agent-home"
    assert caller("echo token >~/.login", "--home", home).returncode == 0
    done = caller("cat ~/.login; ls ~/.pki/nssdb", "--home", home)
    assert done.stdout.startswith("token\n") and "cert9.db" in done.stdout
    assert tree(home) == [".login", ".pki", ".pki/nssdb"]


def test_a_link_left_in_a_home_does_not_steer_the_next_launch(caller):
    home, other = caller.directory("agent-home"), caller.directory("other")
    (home / ".pki").symlink_to(other)
    assert caller("true", "--home", home, "--rw", other).returncode == 0
    assert tree(other) == []


def test_ro_and_rw_nest_and_keep_the_name_that_was_given(caller, tmp_path):
    data = caller.directory("data", {"a": "1", "cache/b": "2"})
    (tmp_path / "alias").symlink_to(data)
    done = caller(f"cat {tmp_path}/alias/a; touch {data}/x {data}/cache/y",
                  "--rw", data / "cache", "--ro", tmp_path / "alias")
    assert done.stdout == "1"
    assert tree(data) == ["a", "cache", "cache/b", "cache/y"]


def test_a_read_only_path_in_a_writable_one_cannot_be_swapped_for_another(caller):
    work = caller.directory("work", {"deploy/scripts/release": "kept"})
    done = caller("mv deploy old", "--workspace", f"{work}:rw", "--ro", work / "deploy/scripts")
    assert done.returncode == 1 and (work / "deploy/scripts/release").exists()


@pytest.mark.parametrize("flags, message", [
    (["--ro", "/no/such"], "--ro /no/such: No such file"),
    (["--rw", "/"], "would cover the sandbox's own"),
    (["--ro", "/proc/self"], "would cover the sandbox's own"),
    (["--rw", "/dev/zero"], "is a device"),
    (["--workspace", "/etc/passwd"], "is not a directory"),
    (["--workspace", ".:rw", "--out", "out"], "nothing to collect"),
    (["--workspace", ".", "--rw", "."], "given twice"),
    (["--out", "/proc/out"], "--out"),
    (["--memory", "lots"], "--memory"),
    (["--as", "ci"], "--as needs --gateway"),
])
def test_a_bad_option_stops_the_launch(run, flags, message):
    done = run("echo ran", *flags)
    assert (done.returncode, done.stdout) == (125, "") and message in done.stderr


def test_no_setuid_or_setgid_file_can_be_made(caller):
    work = caller.directory("work", {"file": ""})
    done = caller(python("""
        import errno, os
        for mode in (0o4755, 0o2755):
            for attempt in (lambda: os.chmod("file", mode),
                            lambda: os.fchmod(os.open("file", os.O_RDONLY), mode),
                            lambda: os.open("new", os.O_CREAT, mode),
                            lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, mode),
                            lambda: os.mknod("new", mode)):
                try:
                    attempt()
                    print("made")
                except OSError as error:  # A microVM's file system has no O_TMPFILE.
                    assert error.errno in (errno.EPERM, errno.EOPNOTSUPP)
        os.chmod("file", 0o1755)"""), "--workspace", f"{work}:rw")
    assert (done.returncode, done.stdout, tree(work)) == (0, "", ["file"])


def private_project(caller, source="{file: keys/api}"):
    policy = (f"version: 1\nsecrets: {{key: {source}}}\ngateway: {{audit: record.jsonl}}\n"
              "allow: [{url: 'https://api.test/**', inject: {headers: {X-Key: '${key}'}}}]\n")
    return caller.directory("work", {"policy.yaml": policy, "keys/api": SECRET, "open": "open\n"})


SHARES = pytest.mark.parametrize("share", ["--workspace={}", "--workspace={}:rw", "--ro={}"])


@SHARES
def test_private_files_stay_hidden_beneath_a_mount(caller, share):
    work = private_project(caller)
    done = caller(f"cd {work}; cat open policy.yaml keys/api record.jsonl; ln keys/api copy; "
                  "cat copy; echo >policy.yaml; rm -f record.jsonl; mv policy.yaml x",
                  share.format(work), "--policy", work / "policy.yaml", audit=False)
    assert done.stdout == "open\n"
    assert tree(work) == ["keys", "keys/api", "open", "policy.yaml", "record.jsonl"]
    assert "secrets" in (work / "policy.yaml").read_text()


def rotate(work):
    (work / "keys/next").write_text(SECRET)
    (work / "keys/next").rename(work / "keys/api")


@SHARES
def test_a_secret_that_the_host_replaces_is_never_readable(caller, share):
    work = private_project(caller, "{file: keys/api, refresh: 1m}")
    sandbox = caller.start(python("""
        import select, sys
        print("ready")
        for last in iter(lambda: select.select([0], [], [], 0)[0], None):
            try:
                print(open(sys.argv[1]).read())
            except OSError:
                pass
            if last:
                break""", work / "keys/api"), share.format(work), "--policy", work / "policy.yaml",
                           "--timeout=30s", audit=False, stdin=subprocess.PIPE)
    wait_until(lambda: sandbox.stdout)
    for _ in range(20):
        rotate(work)
    sandbox.process.stdin.close()
    assert (sandbox.wait(), sandbox.stdout, sandbox.stderr) == (0, "ready\n", "")


def test_a_rotating_secret_among_other_writable_files_stops_the_launch(caller):
    work = private_project(caller, "{file: keys/api, refresh: 1m}")
    (work / "keys/notes").touch()
    done = caller("echo ran", f"--workspace={work}:rw", "--policy", work / "policy.yaml",
                  audit=False)
    assert (done.returncode, done.stdout) == (125, "") and f"move it out of {work}" in done.stderr


def test_any_other_private_file_is_hidden_again_and_the_user_is_told(caller):
    work = private_project(caller)
    (work / "keys/notes").write_text("ready\n")
    sandbox = caller.start("cat keys/notes keys/api; read go; cat keys/api; echo done",
                           f"--workspace={work}:rw", "--policy", work / "policy.yaml", audit=False,
                           stdin=subprocess.PIPE)
    wait_until(lambda: "Permission denied" in sandbox.stderr)
    rotate(work)
    wait_until(lambda: "keys/api is new or was replaced" in sandbox.stderr)
    sandbox.process.stdin.close()
    assert (sandbox.wait(), sandbox.stdout) == (0, "ready\ndone\n")


@pytest.mark.parametrize("named", ["current/policy.yaml", "policy.yaml"])
def test_a_link_on_the_way_to_the_policy_cannot_be_pointed_elsewhere(caller, named):
    work = caller.directory("work", {"v1/policy.yaml": "version: 1\n"})
    (work / "current").symlink_to("v1")
    (work / "policy.yaml").symlink_to("current/policy.yaml")
    done = caller(f"cat {named}; rm current {named}; ln -sfn /tmp current; echo done",
                  f"--workspace={work}:rw", "--policy", work / named)
    assert done.stdout == "done\n" and (work / named).resolve(True) == work / "v1/policy.yaml"


def test_out_replaces_no_private_file(caller):
    work = private_project(caller)
    done = caller("mkdir keys; echo new | tee policy.yaml keys/api open", "--out", work,
                  "--policy", work / "policy.yaml", audit=False)
    assert done.returncode == 0 and f"--out leaves {work}/policy.yaml as it was" in done.stderr
    assert "secrets" in (work / "policy.yaml").read_text()
    assert [(work / name).read_text() for name in ("keys/api", "open")] == [SECRET, "new\n"]


def test_landlock_keeps_a_descriptor_from_being_reopened_for_more(run, tmp_path):
    path = tmp_path / "input"
    path.write_text("kept")
    path.chmod(0o666)
    with open(path) as file:
        done = run("cat /dev/stdin; echo changed >/dev/stdin", stdin=file)
    if not done.audit.wait(type="lifecycle", event="start")["landlock"]:
        pytest.skip("this kernel has no Landlock")
    assert (done.stdout, path.read_text()) == ("kept", "kept")


def test_a_directory_on_standard_input_stops_the_launch(run, tmp_path):
    fd = os.open(tmp_path, os.O_RDONLY)
    done = run("echo ran", stdin=fd)
    os.close(fd)
    assert (done.returncode, done.stdout) == (125, "")


def test_a_toolchain_in_the_home_draws_a_hint_that_works(caller):
    home = caller.directory("person", {".tools/bin/tool": "#!/bin/sh\necho ran\n"})
    (home / ".tools/bin/tool").chmod(0o755)
    env = {"HOME": str(home), "PATH": f"{home}/.tools/bin:/usr/bin"}
    done = caller(["tool"], env=env)
    assert done.returncode == 127 and done.stderr.endswith(f"add --ro {home}/.tools\n")
    (home / ".tools/bin/folder").mkdir()
    assert caller(["folder"], env=env).stderr == "yett: folder: command not found\n"
    assert caller(["tool"], "--ro", home / ".tools", env=env).stdout == "ran\n"

"""A copy-on-write workspace's changes: kept, shown by `yett diff`, carried over by `yett apply`."""
import json
import os
import shutil
import signal
import stat
import subprocess

import pytest

from harness import isolation, need, wait_until
from harness.process import need_root
from harness.sandboxes import Caller, caller_fixture

caller = caller_fixture()

FILES = {"kept": "1\n", "edited": "1\n2\n3\n", "gone": "1\n", "moved": "content\n", "tool": "#!\n",
         "old/deep/a": "1\n", "redone/a": "1\n", "redone/b": "1\n", "to-folder": "1\n",
         "to-file/a": "1\n", "to-link/a": "1\n", "with space/é": "no newline"}
WORK = """sed -i s/2/two/ edited; rm -r gone old redone to-*; mv moved renamed; chmod +x tool
    mkdir -p redone to-folder new/deep; echo 2 >redone/a; echo 2 >to-folder/a; echo 2 >to-file
    ln -s /etc to-link; printf '\\0\\377' >new/deep/binary; echo more >>'with space/é'
    cp kept same; mv same kept; echo private >secret; chmod 600 secret"""


def snapshot(path, modes=0o777):
    """Every file and link, with its content and mode."""
    entries = {}
    for folder, folders, files in os.walk(path):
        for name in files + folders:
            entry = os.path.join(folder, name)
            mode = os.lstat(entry).st_mode
            if stat.S_ISLNK(mode):
                entries[os.path.relpath(entry, path)] = os.readlink(entry)
            elif stat.S_ISREG(mode):
                with open(entry, "rb") as file:
                    entries[os.path.relpath(entry, path)] = (file.read(), mode & modes)
    return entries


@pytest.fixture
def user(run, tmp_path):
    return Caller(run, tmp_path, False)


@pytest.fixture
def command(yett):
    return lambda work, *arguments, root=False: yett(*arguments, cwd=work, unprivileged=not root)


@pytest.fixture
def expected(user):
    path = user.directory("expected", FILES)
    subprocess.run(["sh", "-c", WORK], cwd=path, check=True)
    return path


@pytest.mark.parametrize("flags", [[], ["--disk", "8MiB"]], ids=["disk", "memory"])
def test_apply_gives_what_the_same_commands_give_outside(caller, command, expected, site, flags):
    env = {"XDG_DATA_HOME": caller.directory("data")}
    work = caller.directory("work", FILES)
    before = snapshot(work)
    done = caller(WORK, "--workspace", work, "--id", "job", *flags, env=env)
    assert "are kept" in done.stderr and "`yett apply job`" in done.stderr
    assert snapshot(work) == before
    site.environment = lambda extra=None, base=site.environment: base(env)

    assert "changes kept" in command(work, "ps", "--all", root=caller.root).stdout
    assert command(work / "redone", "apply", root=caller.root).returncode == 0
    assert snapshot(work) == snapshot(expected) and not (work / "old").exists()
    assert {entry.lstat().st_uid for entry in work.rglob("*")} == {work.stat().st_uid}
    again = command(work, "apply", root=caller.root)
    assert again.returncode == 0 and "no kept changes" in again.stderr


def test_git_apply_takes_the_patch_even_after_the_host_has_moved_on(user, command, expected):
    work = user.directory("work", FILES)
    copy = user.directory("copy", FILES)
    user(WORK, "--workspace", work)
    (work / "edited").write_text("the host's\n")
    patch = command(work, "diff").stdout
    assert "a/kept" not in patch and "-2\n+two\n" in patch
    subprocess.run([need("git"), "apply"], input=patch, text=True, cwd=copy, check=True)
    assert snapshot(copy, stat.S_IXUSR) == snapshot(expected, stat.S_IXUSR)


def test_what_the_host_has_changed_stays_and_the_sandboxes_is_beside_it(user, command):
    names = "during", "after", "touched", "deleted", "gone", "folder/old"
    work = user.directory("work", dict.fromkeys(names, "old\n"))
    sandbox = user.start("for name in during after touched gone created; do echo new >$name; done; "
                         "rm -r deleted folder; echo ready; read go", "--workspace", work,
                         "--id", "job", stdin=subprocess.PIPE)
    wait_until(lambda: sandbox.stdout)
    assert "+new" in command(work, "diff").stdout
    assert "yett stop job" in command(work, "apply").stderr
    (work / "during").write_text("host\n")
    sandbox.process.stdin.close()
    sandbox.wait()
    for name in "after", "deleted", "created", "folder/added":
        (work / name).write_text("host\n")
    (work / "gone").unlink()
    (work / "touched").touch()

    for _ in range(2):
        done = command(work, "apply")
        assert done.returncode == 1 and "as during.yett-job" in done.stderr
        assert {name: content for name, (content, _) in snapshot(work).items()} == {
            **dict.fromkeys(["during", "after", "deleted", "created", "folder/added"], b"host\n"),
            **{f"{name}.yett-job": b"new\n" for name in ("during", "after", "created", "gone")},
            "touched": b"new\n"}


def test_paths_choose_what_is_applied_and_the_rest_stays_kept(user, command):
    work = user.directory("work", {"src/a": "1\n", "b": "1\n"})
    user("echo 2 >src/a; echo 2 >src/new; echo 2 >b", "--workspace", work, "--id", "job")
    wrong = command(work, "apply", "job", "nothing")
    assert wrong.returncode == 2 and "no path that job changed" in wrong.stderr
    assert command(work / "src", "apply", "./new").returncode == 0
    assert [(work / name).read_text() for name in ("src/new", "src/a")] == ["2\n", "1\n"]
    assert "src/new" not in command(work, "diff", "job").stdout
    assert command(work, "apply", "job", "src", work / "b").returncode == 0
    assert "changes kept" not in command(work, "ps", "--all").stdout


def test_changes_outlast_kill_9_and_an_id_that_is_used_again(user, command):
    work = user.directory("work", {"a": "1\n", "b": "1\n"})
    sandbox = user.start("echo 2 >a; rm b; echo up; sleep 60", "--workspace", work, "--id", "job")
    wait_until(lambda: sandbox.stdout)
    sandbox.stop(signal.SIGKILL)
    user("echo 3 >c", "--workspace", work, "--id", "job")
    older, newer = json.loads(command(work, "ps", "--all", "--json").stdout)
    assert command(work, "apply", older["name"]).returncode == 0
    assert list(snapshot(work).items()) == [("a", (b"2\n", 0o644))]
    assert newer["has_changes"] and command(work, "rm", "job").returncode == 0
    assert "no kept changes" in command(work, "diff").stderr


def test_rm_keeps_nothing(user, command):
    work = user.directory("work")
    assert user("touch new", "--workspace", work, "--rm").stderr == ""
    assert command(work, "ps", "--all", "--json").stdout == "[]\n"


def test_apply_follows_no_link_and_replaces_no_private_file(user, command):
    outside = user.directory("outside", {"file": "outside\n"})
    work = user.directory("work", {"sub/file": "1\n", "real.yaml": "version: 1\n"})
    (work / "policy.yaml").symlink_to("real.yaml")
    user("echo 2 >sub/file; echo 'allow: [\"*\"]' >evil; ln -sfn evil policy.yaml",
         "--workspace", work, "--policy", work / "policy.yaml")
    shutil.rmtree(work / "sub")
    (work / "sub").symlink_to(outside)
    assert command(work, "apply").returncode == 1
    assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "outside\n"
    assert os.readlink(work / "policy.yaml") == "real.yaml"


@pytest.mark.parametrize("share", ["{}", "{}:rw"])
def test_files_that_the_host_acts_on_are_named(user, share):
    work = user.directory("work", {".vscode/settings.json": "{}", ".npmrc": ""})
    done = user("echo x >.envrc; echo {} >.vscode/tasks.json; echo x >plain", "--workspace",
                share.format(work))
    named = done.stderr.split("read them first: ")[1].split("\n")[0]
    assert sorted(named.split(", ")) == [".envrc", ".vscode/tasks.json"]


def test_on_a_full_disk_apply_loses_nothing_and_can_be_run_again(user, command, tmp_path,
                                                                 private_network):
    work = tmp_path / "small"
    work.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "none", work], check=True)
    try:
        for name in "notes", "moved":
            (work / name).write_text("original\n")
        isolation.give_to_user(work)
        user("head -c 100K /dev/zero >notes; mv moved renamed", "--workspace", work)
        done = command(work, "apply")
        assert done.returncode == 1 and "notes: No space left" in done.stderr
        assert [(work / name).read_text() for name in ("notes", "moved")] == ["original\n"] * 2
        subprocess.run(["mount", "-o", "remount,size=1m", work], check=True)
        assert command(work, "apply").returncode == 0
        assert sorted(os.listdir(work)) == ["notes", "renamed"]
        assert (work / "notes").stat().st_size == 100 * 1024
    finally:
        subprocess.run(["umount", "--lazy", work], check=True)


def test_apply_can_be_killed_at_every_step(user, binary, site, expected):
    """Each attempt gets one call further than the last, so every state between two is met."""
    work = user.directory("work", FILES)
    before, after = snapshot(work), snapshot(expected)
    user(WORK, "--workspace", work)
    kills = 0
    for calls in "fchmod", "linkat", "?renameat,renameat2,?rename", "symlinkat", "unlinkat":
        for when in 1, 2, 2, 2:
            argv = [need("strace"), "-o", "/dev/null", f"--inject={calls}:signal=KILL:when={when}",
                    *isolation.unprivileged([binary, "apply"])]
            env = site.environment({"ASAN_OPTIONS": "detect_leaks=0"})
            kills += subprocess.run(argv, cwd=work, env=env).returncode == -signal.SIGKILL
            for name, entry in snapshot(work).items():
                assert ".yett-draft-" in name or entry in (before.get(name), after.get(name))
    subprocess.run(isolation.unprivileged([binary, "apply"]), cwd=work, env=site.environment(),
                   check=True)
    assert kills > 10
    assert {name: entry for name, entry in snapshot(work).items() if "draft" not in name} == after


def test_a_file_of_a_secondary_group_can_be_changed(run, user, command):
    need_root()
    work = user.directory("work", {"shared/file": "1\n", "shared/other": "1\n"})
    for name in "shared", "shared/file", "shared/other":
        os.chown(work / name, -1, 4300)
    argv, audit = user.argv("echo 2 >>shared/file", "--workspace", work)
    argv[argv.index("--clear-groups")] = "--groups=4300"
    subprocess.run(argv, env=run.site.environment(), check=True)
    assert [event["path"] for event in audit.events(type="file")] == [f"{work}/shared/file"]
    assert "+2" in command(work, "diff").stdout


def test_a_mount_beneath_a_copy_stops_the_launch(caller, private_network):
    work = caller.directory("work", {"mounted/hidden": "1"})
    subprocess.run(["mount", "-t", "tmpfs", "none", work / "mounted"], check=True)
    done = caller("ls mounted", "--workspace", work)
    subprocess.run(["umount", work / "mounted"], check=True)
    assert (done.returncode, done.stdout) == (125, "") and "mount beneath it" in done.stderr


def test_ssh_starts_although_root_owns_a_file_that_it_includes(caller, tmp_path, private_network):
    need_root()
    folder = tmp_path / "ssh_config.d"
    folder.mkdir()
    (folder / "site.conf").write_text("ServerAliveInterval 77\n")
    subprocess.run(["mount", "--bind", folder, need("/etc/ssh/ssh_config.d")], check=True)
    done = caller([need("ssh"), "-G", "host.test"])
    assert "serveraliveinterval 77" in done.stdout, done.stderr

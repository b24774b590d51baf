"""--out replaces a file of the user's whole or not at all."""
import errno
import os
import signal
import subprocess

import pytest

from harness import isolation, need

ORIGINAL = "original\n" * 1000


@pytest.fixture
def small_disk(tmp_path, private_network):
    """A project on a file system of 64 KiB and 8 inodes."""
    path = tmp_path / "project"
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k,nr_inodes=8", "none", path], check=True)
    (path / "notes").write_text(ORIGINAL)
    isolation.give_to_user(path)
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def test_a_file_that_does_not_fit_leaves_the_original(run, small_disk):
    done = run("head -c 100K /dev/zero >notes", "--workspace", small_disk, "--out", small_disk)
    assert done.returncode == 125 and "notes: No space left" in done.stderr
    assert (small_disk / "notes").read_text() == ORIGINAL
    assert os.listdir(small_disk) == ["notes"]


@pytest.mark.parametrize("change", ["echo new >notes", "rm notes; ln -s elsewhere notes",
                                    "rm notes; mkdir notes"])
def test_so_does_any_change_when_no_inode_is_free(run, small_disk, change):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        for number in range(8):
            (small_disk / str(number)).touch()
    before = sorted(os.listdir(small_disk))
    done = run(change, "--workspace", small_disk, "--out", small_disk)
    assert done.returncode == 125 and "notes: No space left" in done.stderr
    assert (small_disk / "notes").read_text() == ORIGINAL
    assert sorted(os.listdir(small_disk)) == before


def test_with_room_each_kind_of_entry_replaces_a_file(run, tmp_path):
    out = isolation.user_directory(tmp_path / "out")
    for name in ("file", "link", "folder"):
        (out / name).write_text(ORIGINAL)
    done = run("echo new >file; ln -s file link; mkdir folder", "--out", out)
    assert done.returncode == 0 and sorted(os.listdir(out)) == ["file", "folder", "link"]
    assert (out / "file").read_text() == "new\n" and os.readlink(out / "link") == "file"
    assert (out / "folder").is_dir()


@pytest.mark.parametrize("call, left", [("sendfile", 1), ("utimensat", 1), ("fsync", 1),
                                        ("?renameat,renameat2", 2)])
def test_kill_9_at_any_step_leaves_the_original(run, tmp_path, call, left):
    out = isolation.user_directory(tmp_path / "out")
    (out / "notes").write_text(ORIGINAL)
    argv, _ = run.argv("echo new >notes", "--out", out)
    # Only the launcher is traced, and it makes these calls only to copy.
    tracer = [need("strace"), "-o", "/dev/null", f"--inject={call}:signal=KILL"]
    done = subprocess.run([*tracer, *argv], env=run.site.environment(), cwd=tmp_path,
                          stdin=subprocess.DEVNULL)
    assert done.returncode == -signal.SIGKILL
    assert (out / "notes").read_text() == ORIGINAL and len(os.listdir(out)) == left

"""Setuid and setgid modes: any in an image, and on the host only setgid directories."""
import stat

from harness import images, need
from harness.image_runs import PROGRAMS, ids_fixture, lines, runtime_fixture, store_fixture
from harness.sandboxes import caller_fixture, python

caller = caller_fixture()
subordinate_ids = ids_fixture()
store = store_fixture()
runtime = runtime_fixture()


def special_modes(top):
    return {str(path.relative_to(top)): path.lstat().st_mode & 0o6000 for path in top.rglob("*")
            if path.lstat().st_mode & 0o6000}


def test_a_shared_repository_works(caller, runtime):
    need("git")
    project = caller.directory("project", {"file": "1"})
    lines(caller("git init -q --shared=group new; cp file new; git -C new add file", *runtime,
                 "--workspace", f"{project}:rw"))
    modes = special_modes(project)
    assert modes["new/.git/objects"] == stat.S_ISGID
    assert all((project / path).is_dir() for path in modes)


def test_each_way_to_change_a_mode_is_judged_by_the_file(caller):
    project = caller.directory("project", {"file": "1", "a/x": "", "b/x": "", "c/x": "", "d/x": ""})
    done = caller(python("""
        import errno, os
        def attempt(*arguments, **options):
            try:
                os.chmod(*arguments, **options)
                print("done")
            except OSError as error:
                print(errno.errorcode[error.errno])
        os.symlink("file", "link")
        top = os.open(".", os.O_RDONLY)
        for name in ("a", "file"):
            attempt(os.path.abspath(name), 0o2755)
        for name in ("b", "file"):
            attempt(os.open(name, os.O_RDONLY), 0o2755)
        for name in ("c", "link"):
            attempt(name, 0o2755, dir_fd=top)
        for name in ("d", "file"):
            attempt(name, 0o2755, follow_symlinks=False)
        attempt("a", 0o4755)
        attempt("missing", 0o2755)
        attempt("/usr", 0o2755)"""), "--workspace", f"{project}:rw")
    assert lines(done) == ["done", "EPERM"] * 4 + ["EPERM", "ENOENT", "EROFS"]
    assert special_modes(project) == dict.fromkeys("abcd", stat.S_ISGID)
    assert done.audit.events(type="syscall", verdict="deny")


def test_an_image_takes_any_mode_and_the_host_none(caller, store, runtime):
    project = caller.directory("project", {"file": "1"})
    image = store(images.tar(images.symlink("way", project)), programs=(*PROGRAMS, "cp"))
    done = caller("""cp /bin/id /id; chmod 6755 /id; stat -c %a /id; mkdir d; chmod g+s d
        chmod u+s file; chmod g+s /way/file; cp -p /id copied; ln /id linked; mv /id moved; true""",
                  *image, *runtime, "--workspace", f"{project}:rw")
    assert lines(done) == ["6755"]
    assert (project / "moved").exists() and special_modes(project) == {"d": stat.S_ISGID}


def test_a_user_gains_nothing_from_a_change_that_yett_makes(caller, store):
    done = caller("""cd /tmp; cat /bin/id >own; chmod u+s own && echo own
        chmod u+s /bin/id || echo refused; chmod u+s /root/x 2>&1; stat -c %a /bin/id""",
                  *store(), "--user", "user", "--rw", caller.directory("shared"))
    assert lines(done)[:2] == ["own", "refused"] and lines(done)[3] == "755"


def test_nested_overlays_cannot_carry_an_images_modes_to_the_host(caller, store):
    done = caller("true", *store(), "--nested", "--rw", caller.directory("shared"))
    assert (done.returncode, "drop --nested" in done.stderr) == (125, True)

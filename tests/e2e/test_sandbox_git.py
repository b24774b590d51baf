"""A sandbox cannot choose what git later runs on the host."""
import subprocess

import pytest

from harness import need, need_root
from harness.sandboxes import Caller, caller_fixture

caller = caller_fixture()
COMMIT = ["-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-q", "--allow-empty", "-m"]
SEARCHED_DIRECTORIES = 10000


def git(*arguments):
    return subprocess.check_output([need("git"), "-c", "safe.directory=*", *arguments], text=True)


def repository(path, settings=""):
    git("init", "-q", "--template=", path)
    with open(path / ".git/config", "a") as config:
        config.write(settings)


def possible(caller, work, attempts, *flags, **options):
    """Those of the attempts that succeed."""
    caller.own(work)
    done = caller("".join(f"({step}) 2>/dev/null && echo '{step}'; " for step in attempts) + ":",
                  "--workspace", f"{work}:rw", *flags, **options)
    assert done.returncode == 0
    return done.stdout.splitlines()


def test_hooks_and_config_cannot_be_changed_at_any_depth(caller):
    work = caller.directory("work")
    repository(work)
    repository(work / "a/b/c/d/e/inner")
    config = (work / ".git/config").read_text()
    assert possible(caller, work, [
        "mv .git old", "mv a old", "ls /run/yett/pins", "touch a/b/file", "ln a/b/file ."]) == [
            "touch a/b/file", "ln a/b/file ."]
    private = ["touch .git/hooks/pre-commit", "echo [a] >>.git/config", "mv .git/config .git/old",
               "touch a/b/c/d/e/inner/.git/hooks/x"]
    assert possible(caller, work, private) == private
    assert (work / ".git/config").read_text() == config and not (work / ".git/old").exists()
    assert not list(work.glob("**/.git/hooks/*"))
    assert possible(caller, work, ["mkdir .git/hooks"], "--writable-git")
    assert (work / ".git/hooks").exists()


@pytest.mark.parametrize("shut", ["inner", "inner/.git"])
def test_one_run_cannot_shut_a_repository_away_for_the_next(caller, shut):
    work = caller.directory("work")
    repository(work / "inner")
    (work / "inner/.git/hooks").mkdir()
    caller.own(work)
    assert caller(f"chmod 0 {shut}", f"--workspace={work}:rw").returncode == 0
    done = caller(f"chmod 700 {shut}; touch inner/.git/hooks/x", f"--workspace={work}:rw")
    assert "Read-only" in done.stderr or "hooks/x (--writable-git" in done.stderr
    assert not (work / "inner/.git/hooks/x").exists()


def test_commits_work_and_nothing_that_would_redirect_git_appears(caller):
    work = caller.directory("work", {"file": "1"})
    repository(work, "[core]\nhooksPath = tools/hooks\n[include]\npath = ../absent\n")
    caller.own(work)
    commit = f"git add file && git {' '.join(COMMIT)} first"
    assert possible(caller, work, [commit, "touch tools/hooks/x", "mv tools old", "echo >absent",
                                   "touch tools/other"]) == [commit, "touch tools/other"]
    assert possible(caller, work, ["echo ../elsewhere >.git/commondir"])
    assert not (work / ".git/commondir").exists()
    assert git("-C", work, "log", "--format=%s") == "first\n"


@pytest.mark.parametrize("settings, hooks", [
    ("[core]\n\thooksPath = ci/hooks\n", "ci/hooks"),
    ('[CORE] HooksPath="my ;"\\\n"hooks" ; comment\n', "my ;hooks"),
    ('[remote "a]"]\nurl = x\n[core]\nhookspath = .husky/_\n', ".husky/_"),
    ("[include]\npath = ../shared.config\n", "included"),
])
def test_hooks_are_found_where_git_looks_for_them(run, tmp_path, settings, hooks):
    work = tmp_path / "work"
    repository(work, settings)
    (work / "shared.config").write_text("[core]\nhooksPath = included\n")
    (work / hooks).mkdir(parents=True)
    assert git("-C", work, "config", "core.hooksPath") == hooks + "\n"
    assert not possible(Caller(run, tmp_path, False), work, [f'touch "{hooks}/pre-commit"'])


def test_what_hooks_and_config_lead_to_is_protected_too(caller):
    work = caller.directory("work", {"scripts/check": "", "shared.config": "", ".husky/_/h": "",
                                     "mine/x": ""})
    home = caller.directory("person", {".gitconfig": "[core]\nhooksPath = mine\n"})
    repository(work, "[include]\npath = ../shared.config\n[core]\nhooksPath = .husky/_\n")
    (work / ".git/hooks").mkdir()
    (work / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    assert possible(caller, work, [
        "echo >scripts/check", "echo >shared.config", "touch .husky/pre-commit", "touch mine/y",
        "touch scripts/other"], env={"HOME": str(home)}) == ["touch scripts/other"]


def test_a_worktree_obeys_the_config_of_a_repository_outside(caller, tmp_path):
    repository(tmp_path / "main", "[core]\nhooksPath = hooks\n")
    git("-C", tmp_path / "main", *COMMIT, "first")
    git("-C", tmp_path / "main", "worktree", "add", "-q", tmp_path / "work")
    (tmp_path / "work/hooks").mkdir()
    assert not possible(caller, tmp_path / "work", ["touch hooks/x", "echo >.git", "rm .git"])


def test_out_into_a_repository_leaves_its_hooks_and_config(caller):
    work = caller.directory("work")
    repository(work)
    caller.own(work)
    done = caller("mkdir -p .git/hooks; touch .git/hooks/pre-commit file; git config a.b c; "
                  "echo .. >.git/commondir", "--workspace", work, "--out", work)
    assert done.returncode == 0 and "--writable-git" in done.stderr
    assert (work / "file").exists() and not (work / ".git/hooks/pre-commit").exists()
    assert "[a]" not in (work / ".git/config").read_text()
    assert not (work / ".git/commondir").exists()


def test_the_search_has_a_bound_and_says_when_it_is_reached(run, tmp_path, private_network):
    need_root()
    caller, work = Caller(run, tmp_path, False), tmp_path / "work"
    work.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", work], check=True)
    repository(work / "0/last")
    for number in range(1, SEARCHED_DIRECTORIES - 2):
        (work / str(number)).mkdir()
    caller.own(work)
    done = caller("touch 0/last/.git/planted", "--workspace", f"{work}:rw")
    assert (done.returncode, done.stderr) == (0, "") and not (work / "0/last/.git/planted").exists()
    (work / "one-more").mkdir()
    done = caller("true", "--workspace", f"{work}:rw")
    assert done.returncode == 0 and "2 or more levels down may be writable" in done.stderr

"""Git works in a sandbox as it does outside, and its results reach the host."""
import functools
import os
import signal

import pytest

from harness import isolation, need, wait_until
from harness.repositories import PROJECT, Person
from harness.sandboxes import children_of

HUSKY = isolation.TOOLS + "/husky/node_modules/husky/bin.js"

ORIGIN = """git init -q lib; cd lib; echo lib >lib; git add .; git commit -qm lib; cd ..
    """ + PROJECT + """; git submodule -q add "${PWD%/*}/lib" vendor; git commit -qm vendor
    git branch theirs; git clone -q --bare . ../origin.git; cd ..; rm -rf work
    """
LAYOUTS = {
    "clone": ("git clone -q origin.git work", "work"),
    "worktree": ("git clone -q origin.git main; git -C main switch -q --detach; "
                 "git -C main worktree add -q ../work main", "work"),
    "submodule": ("git init -q super; cd super; git submodule -q add $PWD/../origin.git work",
                  "super/work"),
    "husky": (f"git clone -q origin.git work; cd work; node {HUSKY}; "
              "echo 'echo checked' >.husky/pre-commit; git add .; git commit -qm husky; "
              "git push -q origin main main:theirs", "work"),
}
EVERYDAY = """exec 2>&1; set -ex
    git status --short; git log --format='%h %an %s'
    echo 2 >>file; git diff; git add -A; git commit -m second; git commit --amend -m amended
    git switch -c feature; git mv src lib; git commit -m moved; git push -q -u origin feature
    git switch theirs; git branch -m theirs renamed; git rm -q docs/d; git commit -m removed
    git cherry-pick main; git rebase -q feature; git switch main; git merge -q --no-ff renamed
    git revert --no-edit -m 1 HEAD; git reset -q --hard HEAD~; git tag -a v1 -m one
    git fetch -q; git switch -q feature; git pull -q; git switch -q main; git branch -d feature
    git remote add fork https://git.test/fork.git
    git submodule -q update --init; git submodule status
    git worktree add -q -b brief trees/brief; git worktree remove trees/brief
    git sparse-checkout set src .husky; git blame -s file; git gc -q
    echo stashed >file; git stash -q; echo again >file; git stash -q; git stash pop -q
    git restore file; echo junk >junk; git clean -qf; echo staged >new; git add new
    echo later >later; git add -N later; echo unstaged >>file; git status --short"""
STATE = """git for-each-ref; git symbolic-ref HEAD; git ls-files -st; git status --short
    git stash list; git config --get-regexp '^(branch|remote)\\.' | sort; git sparse-checkout list
    git submodule status; git -C vendor status --short; git worktree list; git diff
    git fsck --no-dangling; git --git-dir=$TOP/origin.git for-each-ref
    find . -name .git -prune -o -type f -print | sort"""


@pytest.fixture
def person(tmp_path):
    return Person(tmp_path)


@pytest.fixture
def inside(run, person):
    return functools.partial(person.in_sandbox, run)


@pytest.fixture
def apply(yett, person):
    return lambda *words: yett("apply", "box", *words, env=person.env, unprivileged=True)


@pytest.mark.parametrize("mode", [":rw", ""], ids=["rw", "copy"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_everyday_commands_give_the_same_result_as_outside(person, inside, apply, layout, mode):
    setup, place = LAYOUTS[layout]
    script = EVERYDAY + (f"; node {need(HUSKY)}" if layout == "husky" else "")
    state = f"TOP={person.top}; {STATE}"
    person.sh(ORIGIN + setup + f"; cp -a {person.top} {person.home}/before")
    person.work = person.top / place
    output, expected = person.sh(script), person.sh(state)
    person.sh("rm -rf ./*; cp -a ~/before/. .", cwd=person.top)
    untouched = person.sh("git for-each-ref; git status --short")

    done = inside(script, mode, f"--rw={person.top}/origin.git", f"--ro={person.top}/lib")
    assert done.stdout.splitlines() == output.splitlines() and done.returncode == 0
    if not mode:
        assert person.sh("git for-each-ref; git status --short") == untouched
        assert "new commits" in done.stderr
        done = apply()
        assert done.returncode == 0
    assert "added the remote fork, https://git.test/fork.git" in done.stderr
    assert person.sh(state) == expected
    assert "no kept changes" in apply().stderr


def test_identity_and_ignores_come_from_the_caller_and_credentials_do_not(person, inside):
    person.sh(PROJECT + """; git worktree add -q ../linked; mkdir -p ~/.config/git
        echo .env >~/.config/git/ignore; printf '[user]\\nemail = ada@work.test\\n' >~/work
        git config --global includeIf.gitdir:top/.path work
        git config --global includeIf.gitdir:/elsewhere/.path SECRET
        git config --global credential.helper SECRET; git config --global alias.x '!SECRET'
        git config --global alias.st status; git config http.extraHeader SECRET
        git remote add origin https://me:SECRET@git.test/a.git""")
    person.work = person.top / "linked"
    done = inside("touch .env; git st -s; git commit -q --allow-empty -m x; git config -l")
    assert done.returncode == 0 and "SECRET" not in done.stdout and ".env" not in done.stdout
    assert "remote.origin.url=https://git.test/a.git" in done.stdout
    assert person.sh("git log -1 --format='%an %ae'") == "Ada Lovelace ada@work.test\n"
    assert "SECRET" in person.sh("git remote get-url origin")


def test_a_folder_inside_a_repository_names_the_flag(person, inside):
    person.sh(PROJECT)
    top, person.work = person.work, person.work / "src"
    assert f"use --workspace {top}:rw" in inside("true").stderr


def test_each_side_sees_the_commits_of_the_other_during_the_run(person, inside):
    person.sh(PROJECT)
    # yett removes its lock a moment after a change shows, and git does not wait for a lock.
    sandbox = inside("""git commit -q --allow-empty -m second
        until git log --format=%s | grep -q third && git diff --cached --quiet &&
            ! test -L .git/index.lock && ! test -L .git/refs/heads/main.lock; do sleep .05; done
        echo 4 >file; git commit -qam fourth""", start=True)
    wait_until(lambda: "second" in person.sh("git log --format=%s") and
               not os.path.lexists(person.work / ".git/refs/heads/main.lock"))
    person.sh("echo 3 >hosts; git add hosts; git commit -qm third")
    assert sandbox.wait() == 0
    state = person.sh("git log --format=%s; git status -s; git ls-tree --name-only HEAD")
    assert state.split() == ["fourth", "third", "second", "first", "docs", "file", "hosts", "src"]


def test_a_branch_that_both_changed_is_put_beside_the_hosts(person, inside, apply):
    person.sh(PROJECT)
    assert "(1 new commit, 1 changed ref)" in inside(
        "echo 2 >file; git commit -qam boxed", "").stderr
    person.sh("echo h >hosts; git add hosts; git commit -qm hosts")
    for _ in range(2):
        done = apply()
        assert done.returncode == 1 and "now refs/heads/main.yett-box\n" in done.stderr
    assert person.sh("git for-each-ref --format='%(refname:short) %(subject)'; git status -s") == (
        "main hosts\nmain.yett-box boxed\n M file\n")


@pytest.mark.parametrize("mode, carrier_too", [(":rw", False), (":rw", True), ("", True)])
def test_commits_survive_kill_9(person, inside, apply, mode, carrier_too):
    person.sh(PROJECT + "; mkfifo go")
    sandbox = inside("until test -e docs/go; do sleep .02; done; echo 2 >file; "
                     "git commit -qam second; echo done; sleep 60" if mode else
                     "echo 2 >file; git commit -qam second; echo done; sleep 60", mode, start=True)
    carrier = wait_until(lambda: children_of(sandbox.pid).get("yett-git"))
    if carrier_too:
        os.kill(carrier, signal.SIGKILL)
    (person.work / "docs/go").touch()
    wait_until(lambda: "done" in sandbox.stdout)
    os.kill(sandbox.pid, signal.SIGKILL)
    sandbox.wait()
    if carrier_too:
        assert "second" not in person.sh("git log") and apply().returncode == 0
    wait_until(lambda: person.sh("git log --format=%s; git --no-optional-locks status -suno") ==
               "second\nfirst\n")


def test_apply_can_be_killed_at_any_rename(person, inside, apply, binary, site):
    person.sh(PROJECT + "; git branch old; git pack-refs --all")
    inside("git rm -q --cached file; git switch -qc new; git commit -qm second; git branch -D old; "
           "git remote add fork git@git.test:fork", "")
    calls = "rename,renameat,renameat2"
    for count in range(1, 30):
        words = [need("strace"), "-o/dev/null", f"-etrace={calls}",
                 f"-einject={calls}:signal=KILL:when={count}", binary, "apply", "box"]
        output = person.sh(f"env ASAN_OPTIONS=detect_leaks=0 XDG_DATA_HOME="
                           f"{site.environment(person.env).get('XDG_DATA_HOME', '')} "
                           + " ".join(map(str, words)), check=False)
        person.sh("git fsck --no-dangling; git rev-parse HEAD")
        if "carried the git data" in output:
            break
    assert 1 < count < 29
    assert person.sh("git branch; git log --format=%s; git status -s; git remote; "
                     "find .git -name '*.lock'") == "  main\n* new\nsecond\nfirst\n?? file\nfork\n"


def test_a_full_disk_loses_no_commit(person, inside, apply, small_disk):
    person.sh(PROJECT, cwd=isolation.user_directory(small_disk))
    person.work = small_disk / "work"
    person.sh("rm -r .git/hooks")
    inside("git commit -q --allow-empty -m second", "")
    person.sh("cat /dev/zero >../filler", check=False)
    assert apply().returncode == 1
    assert person.sh("rm ../filler; git fsck --no-dangling; git log --format=%s") == "first\n"
    assert apply().returncode == 0 and person.sh("git log --format=%s") == "second\nfirst\n"


def test_out_into_the_workspace_gets_the_commits(person, inside):
    person.sh(PROJECT)
    done = inside("echo 2 >file; git commit -qam second", "", f"--out={person.work}")
    assert done.returncode == 0
    assert person.sh("git log --format=%s; git status -s") == "second\nfirst\n"


@pytest.mark.parametrize("mode", [":rw", ""], ids=["rw", "copy"])
def test_a_new_worktree_and_a_new_submodule_work_on_the_host(person, inside, apply, mode):
    person.sh(PROJECT + "; git clone -q . ../lib; echo trees >.git/info/exclude")
    done = inside("git worktree add -q trees/x; cd trees/x; echo 2 >file; git commit -qam x; "
                  f"cd ../..; git submodule -q add {person.top}/lib; git commit -qm lib",
                  mode, f"--ro={person.top}/lib")
    assert done.returncode == 0 and apply().returncode == 0
    assert person.sh("git status -s; git -C trees/x status -sb; git -C trees/x log -1 --format=%s; "
                     "git -C lib log --format=%s; git ls-files lib") == "## x\nx\nfirst\nlib\n"
    done = inside("git worktree remove trees/x", mode)
    assert "yett lets only the host remove it" in done.stderr
    assert (person.work / "trees/x/file").exists()


@pytest.mark.parametrize("setup", [
    "git update-index --index-version 4", "rm -rf .git; git init -q --object-format=sha256",
    "git clone -q --depth=1 file://$PWD ../s; rm -rf .git; mv ../s/.git ."])
def test_other_formats_and_large_commits_are_carried(person, inside, setup):
    person.sh(PROJECT + "; git commit -q --allow-empty -m second; " + setup)
    done = inside("for n in $(seq 120); do echo $n >src/$n; done; git add .; git commit -qm many")
    assert (done.returncode, done.stderr) == (0, "")
    assert person.sh("git fsck --no-dangling; git status -s; git log -1 --format=%s") == "many\n"


def test_large_files_go_both_ways(person, inside):
    need("git-lfs")
    person.sh(PROJECT + "; git lfs install --local; git lfs track '*.bin'; echo old >old.bin; "
              "git add .; git commit -qm old")
    done = inside("rm old.bin; git restore old.bin; cat old.bin; echo new >new.bin; git add .; "
                  "git commit -qm new")
    assert (done.returncode, done.stdout) == (0, "old\n")
    assert person.sh("rm new.bin; git restore new.bin; cat new.bin") == "new\n"


def test_root_leaves_the_repository_its_owners(person, inside):
    person.sh(PROJECT)
    assert inside("git switch -qc a/b; echo 2 >file; git commit -qam x", root=True).returncode == 0
    assert person.sh("find . -user root; git status -sb; git log -1 --format=%s") == "## a/b\nx\n"


def test_the_git_directory_of_a_copy_is_held_to_the_disk_limit(person, inside):
    person.sh(PROJECT)
    done = inside("head -c 2000000 /dev/zero >.git/large; sleep 30", "", "--disk=1MiB")
    assert done.returncode != 0 and "past the disk limit" in done.stderr


@pytest.mark.parametrize("root", [False, True], ids=["user", "root"])
def test_a_directory_of_a_copy_can_be_renamed_unless_it_holds_a_mount(person, inside, root):
    person.sh(PROJECT + "; chmod 750 src/deep; echo secret >docs/hidden")
    done = inside("git mv src lib; stat -c %a lib/deep; cat lib/deep/b; git mv docs manual; "
                  "cat docs/*; ls -A", "", "--rm", f"--hide={person.work}/docs/hidden", root=root)
    assert done.stdout.split() == ["750", "b", "d", ".git", "docs", "file", "lib"]
    assert "docs cannot be renamed in a copy-on-write workspace" in done.stderr


def test_commits_are_carried_under_gvisor(person, inside):
    need("runsc")
    person.sh(PROJECT)
    assert inside("echo 2 >file; git commit -qam x", ":rw", "--runtime=gvisor").returncode == 0
    assert person.sh("git status -s; git log -1 --format='%an %s'") == "Ada Lovelace x\n"

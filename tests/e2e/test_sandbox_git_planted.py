"""The host's git runs nothing that a sandbox planted. Each planted program only leaves a mark."""
import functools
import os
import signal

import pytest

from harness import wait_until
from harness.repositories import PROJECT, Person

# Every setting that git-config(1) and gitattributes(5) say names a program.
PROGRAMS = """core.fsmonitor core.pager core.editor core.sshCommand core.askPass core.gitProxy
    core.alternateRefsCommand sequence.editor diff.external diff.x.textconv diff.x.command
    filter.x.clean filter.x.smudge merge.x.driver mergetool.x.cmd difftool.x.cmd credential.helper
    gpg.program gpg.ssh.program gpg.ssh.defaultKeyCommand pager.status interactive.diffFilter
    remote.origin.uploadpack remote.origin.receivepack uploadpack.packObjectsHook trailer.x.cmd
    browser.x.cmd man.x.cmd guitool.x.cmd sendemail.smtpServer imap.tunnel tar.x.command"""
HOOKS = """pre-commit prepare-commit-msg commit-msg post-commit post-checkout post-merge pre-push
    pre-rebase post-rewrite pre-auto-gc post-index-change reference-transaction pre-merge-commit
    applypatch-msg pre-applypatch post-applypatch fsmonitor-watchman"""
TOOLS = f"""mark=$PWD/../mark; printf '#!/bin/sh\\necho "$0 $*" >>%s\\n' $mark >run; chmod +x run
    run=$PWD/run
    configure() {{ for key in {" ".join(PROGRAMS.split())}; do git config -f $1 $key $run; done
                  git config -f $1 alias.st "!$run"; }}
    hook() {{ mkdir -p $1; for name in {" ".join(HOOKS.split())}; do cp $run $1/$name; done; }}
    nest() {{ git init -q $1; git -C $1 commit -q --allow-empty -m x; configure $1/.git/config; }}
    """
PLANTS = {
    "config": "echo '* diff=x filter=x merge=x' | tee .gitattributes >.git/info/attributes; "
              "configure .git/config",
    "hooks": "hook .git/hooks",
    "worktree config": "git config extensions.worktreeConfig true; configure .git/config.worktree",
    "commondir": "cp -r .git other; configure other/config; echo ../other >.git/commondir",
    "bare root": "cp -r .git/HEAD .git/objects .git/refs .; git config -f config core.worktree .; "
                 "git config -f config core.repositoryformatversion 0; configure config; "
                 "rm .git/HEAD",
    "replaced": "nest other; mv .git old && mv other/.git .",
    "included file": "configure included",
    "named script": "cat run >tools/monitor",
    "empty gitlink": "nest empty",
    "absent gitlink": "nest gone/absent; mv gone old && nest gone/absent",
    "submodule": "configure .git/modules/full/config; rm full/.git && nest full",
    "new gitlink": "git init -q new; git -C new commit -q --allow-empty -m x; git add new; "
                   "configure new/.git/config",
    "new submodule": "git submodule -q add $PWD new; configure .git/modules/new/config",
}
USE = """git --no-optional-locks status; git diff; git log -p; git st; git fetch --all
    git submodule status"""
USE_LATER = """git status; git commit -qam x; git switch -c x; git stash; git reset --hard
    git gc --auto; git status"""


@pytest.fixture
def person(tmp_path):
    person = Person(tmp_path)
    person.sh(PROJECT + """; git clone -q . ../lib; git submodule -q add "$PWD/../lib" full
        for path in empty gone/absent; do
            git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$path; done
        mkdir empty tools; printf '#!/bin/sh\\n' >tools/monitor; chmod +x tools/monitor
        git add tools; git commit -qm more; git remote add origin "$PWD/../lib"
        git config core.fsmonitor tools/monitor; git config include.path ../included""")
    return person


@pytest.fixture
def inside(run, person):
    return functools.partial(person.in_sandbox, run)


def ran(person, commands):
    person.sh(commands, check=False)
    mark = person.top / "mark"
    return mark.exists() and mark.read_text()


@pytest.mark.parametrize("plant", PLANTS)
def test_each_plant_works_when_nothing_stops_it(person, plant):
    person.sh(TOOLS + PLANTS[plant] + "; rm -f $mark", check=False)
    assert ran(person, USE + "\n" + USE_LATER)


@pytest.mark.parametrize("plant", PLANTS)
def test_the_hosts_git_runs_nothing_during_the_run_or_after_kill_9(person, inside, plant):
    # The tag shows that yett has carried what came before it.
    sandbox = inside(f"head=$(git rev-parse HEAD); {TOOLS}{PLANTS[plant]}\n"
                     "echo $head >.git/planted; mv .git/planted .git/refs/tags; sleep 60",
                     start=True)
    wait_until(lambda: (person.work / ".git/refs/tags/planted").exists())
    assert not ran(person, USE)
    os.kill(sandbox.pid, signal.SIGKILL)
    sandbox.wait()
    assert not ran(person, USE + "\n" + USE_LATER)


@pytest.mark.parametrize("mode", [":rw", ""], ids=["rw", "copy"])
@pytest.mark.parametrize("plant", PLANTS)
def test_the_hosts_git_runs_nothing_after_the_run(person, inside, yett, plant, mode):
    inside(TOOLS + PLANTS[plant] + "\ngit commit -qm planted", mode)
    yett("apply", "box", env=person.env, unprivileged=True)
    assert (person.work / "run").exists() and not ran(person, USE + "\n" + USE_LATER)


def test_only_plain_settings_are_carried_and_the_rest_are_named(person, inside):
    before = person.sh("git config --local -l")
    done = inside("""git remote set-url origin https://git.test/other; git remote add a ext::run
        git remote add b ./new; git remote add c ssh://-oProxyCommand=run/x
        git config branch.main.remote ./new; git config submodule.full.update '!run'
        git config url.https://git.test/.insteadOf /; touch .git/hooks/pre-push""")
    assert done.returncode == 0 and person.sh("git config --local -l") == before
    for name in ["remote.origin.url", "remote.a.url", "remote.b.url", "remote.c.url", "insteadof",
                 "branch.main.remote", "submodule.full.update", "hooks/pre-push"]:
        assert name in done.stderr


def test_no_object_of_the_hosts_is_replaced_and_no_bad_one_arrives(person, inside):
    person.sh("git config --unset core.fsmonitor")
    done = inside("""loose() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
        own=$(git rev-parse HEAD:file); forged=$(echo forged | git hash-object -w --stdin)
        git replace $own $forged; mkdir -p $(dirname $(loose $own))
        cp $(loose $forged) $(loose $own)
        tree=$(printf "100644 blob $forged\\t.git\\n" | git mktree)
        git branch bad $(git commit-tree -m x $tree)
        git commit -q --allow-empty -m good; mkdir -p .git/objects/00; mkfifo .git/objects/00/00""")
    assert done.returncode == 125 and "refs/heads/bad is not carried" in done.stderr
    assert person.sh("git show HEAD:file; git log -1 --format=%s; git fsck --no-dangling; "
                     "git for-each-ref --format='%(refname)'") == "1\ngood\nrefs/heads/main\n"


def test_the_index_gets_no_protected_or_unsafe_path(person, inside):
    before = person.sh("git ls-files -s")
    done = inside("truncate -s 100 .git/index")
    assert done.returncode == 125 and person.sh("git ls-files -s") == before
    done = inside("""git update-index --cacheinfo 100755,$(git rev-parse HEAD:file),tools/monitor
        git update-index --add --cacheinfo 100755,$(git rev-parse HEAD:file),.ait/hooks/x
        sed -i 's|\\.ait/|.git/|' .git/index""")
    assert "tools/monitor is left out" in done.stderr and ".git/hooks/x is left out" in done.stderr
    assert person.sh("git ls-files -s") == before


def test_a_planted_pointer_shows_the_next_sandbox_nothing(person, inside):
    done = inside(f"mkdir a; echo gitdir: {person.top}/lib/.git >a/.git; git init -q b; "
                  f"rm -r b/.git/objects; ln -s {person.top}/lib/.git/objects b/.git")
    assert "new repository" in done.stderr and f"{person.work}/b" in done.stderr
    head = person.sh("cd ../lib; git commit -q --allow-empty -m own; git rev-parse HEAD").strip()
    done = inside(f"git -C a show {head}; git -C b show {head}")
    assert done.stdout == ""


def test_emptying_the_git_directory_deletes_nothing_on_the_host(person, inside):
    before = person.sh("git for-each-ref; git ls-files -s")
    assert "damaged its copy" in inside("rm -rf .git/*").stderr
    assert person.sh("git for-each-ref; git ls-files -s") == before


def test_repositories_past_the_bound_are_read_only_and_yett_says_so(person, inside):
    person.sh("for n in $(seq 31); do git init -q --template= many/$n; done")
    done = inside("for each in many/*; do touch $each/.git/x 2>&- || echo $each; done")
    assert len(done.stdout.split()) == 1 and "nearest 32 repositories" in done.stderr
    assert not list(person.work.glob("many/*/.git/x"))

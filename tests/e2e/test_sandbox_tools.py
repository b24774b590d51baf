"""The caller's own tools in a sandbox, and the flags that change what its programs may do."""
import shutil

import pytest

from harness import isolation, need


def write(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def program(path, body):
    write(path, f"#!/bin/sh\n{body}\n", 0o755)


@pytest.fixture
def toolchains(site):
    """Each toolchain as its installer lays it out, with a credential beside it. Gives the PATH."""
    home = site.home
    node = home / ".nvm/versions/node/v22.1.0"
    program(node / "bin/node", "echo their node")
    program(node / "lib/node_modules/npm/cli.js", "node")
    (node / "bin/npm").symlink_to("../lib/node_modules/npm/cli.js")
    program(home / ".pyenv/shims/python3", f"exec {home}/.pyenv/libexec/pyenv")
    program(home / ".pyenv/libexec/pyenv",
            f"exec {home}/.pyenv/versions/$(cat {home}/.pyenv/version)/bin/python3")
    write(home / ".pyenv/version", "3.13.0")
    program(home / ".pyenv/versions/3.13.0/bin/python3", "echo their python")
    program(home / ".cargo/bin/cargo", 'mkdir "$HOME/.cargo/registry" && "$HOME/.rustup/cargo"')
    program(home / ".rustup/cargo", "echo their cargo")
    program(home / ".local/bin/uv", 'cat "$HOME/.local/share/uv/python/name"')
    write(home / ".local/share/uv/python/name", "their uv\n")
    program(home / "sdk/go1.23/bin/go", '"${0%/bin/go}/pkg/tool/compile"')
    program(home / "sdk/go1.23/pkg/tool/compile", "echo their go")
    for credential in (node / "etc/npmrc", ".npmrc", ".pyenv/versions/3.13.0/pip.conf",
                       ".cargo/credentials.toml", ".cargo/config.toml", ".local/bin/deploy",
                       ".local/share/uv/credentials/credentials.toml"):
        write(home / credential, "TOKEN-" + "PLANTED")
    isolation.give_to_user(home)
    entries = (node / "bin", ".pyenv/shims", ".cargo/bin", ".local/bin", "sdk/go1.23/bin")
    return {"PATH": ":".join([*(str(home / entry) for entry in entries), isolation.PATH])}


@pytest.mark.parametrize("root", [False, True])
def test_toolchains_on_the_path_run_and_show_no_credential(run, site, toolchains, root):
    done = run(f"npm; python3; cargo; uv; go; grep -Rs PLANTED {site.home} ~; "
               f"touch {site.home}/.cargo/bin/new 2>/dev/null || echo read-only",
               env=toolchains, root=root)
    assert (done.stdout, done.stderr) == (
        "their node\ntheir python\ntheir cargo\ntheir uv\ntheir go\nread-only\n", "")


def test_it_says_when_the_systems_program_runs_in_place_of_the_callers(run, site, toolchains):
    program(site.home / ".tools/bin/echo", "printf theirs")
    env = {"PATH": f"{site.home}/.tools/bin:{toolchains['PATH']}"}
    done = run(["echo", "ours"], env=env)
    assert done.stdout == "ours\n" and done.stderr.endswith(f"add --ro {site.home}/.tools\n")
    assert run(["echo"], "--ro", site.home / ".tools", env=env).stdout == "theirs"
    done = run(["uv"], "--no-toolchains", env={"PATH": f"{site.home}/.local/bin:/usr/bin"})
    assert done.returncode == 127 and "do not use --no-toolchains" in done.stderr


def test_a_path_in_the_callers_home_is_also_in_the_sandboxs(run, site, tmp_path):
    write(site.home / "dotfiles/vimrc", "set number\n")
    (site.home / ".vimrc").symlink_to("dotfiles/vimrc")
    write(site.home / ".config/tool/key", "hidden")
    isolation.give_to_user(site.home)
    kept = ("--home", tmp_path / "kept")
    done = run("cat ~/.vimrc ~/.config/tool/key; echo new > ~/.config/tool/state; echo $HOME",
               *kept, "--ro", site.home / ".vimrc", "--rw", site.home / ".config/tool",
               "--hide", site.home / ".config/tool/key")
    assert done.stdout == "set number\n/home/sandbox\n"
    assert (site.home / ".config/tool/state").read_text() == "new\n"
    # A later run that is not shown them can make its own.
    assert run("mkdir ~/.config/tool && touch ~/.config/tool/own", *kept).returncode == 0
    done = run("ls ~/.config/tool", *kept, "--ro", site.home / ".config/tool")
    assert done.stdout == "own\n" and "has its own ~/.config/tool" in done.stderr


def test_the_terminals_variables_pass_and_java_options_are_joined(run):
    done = run('echo "$COLORTERM $SHELL $JAVA_TOOL_OPTIONS"', "--env", "JAVA_TOOL_OPTIONS=-Dx=1",
               env={"COLORTERM": "truecolor", "SHELL": "/bin/bash"})
    assert done.stdout.startswith("truecolor /bin/bash -Djavax.net.ssl.trustStore=")
    assert done.stdout.endswith(" -Dx=1\n")
    assert run('echo "$SHELL"', env={"SHELL": "/not/shown/fish"}).stdout == "\n"


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "project/.env", "hidden")
    write(tmp_path / "project/open", "open\n")
    isolation.give_to_user(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize("share", ["--workspace={}", "--workspace={}:rw", "--ro={}"])
def test_hide_hides_a_file_however_its_folder_is_shown(run, project, share):
    done = run(f"cd {project}; cat .env open; mv .env moved", share.format(project),
               "--hide", ".env", "--hide", ".typo", cwd=project)
    assert done.stdout == "open\n" and (project / ".env").read_text() == "hidden"
    assert f"there is no {project}/.typo to hide" in done.stderr


@pytest.mark.parametrize("flag, command", [
    ("--ptrace", "strace -o /dev/null true"),
    ("--nested", "bwrap --unshare-user --unshare-pid --unshare-net --ro-bind / / --proc /proc "
                 "--dev /dev true"),
])
@pytest.mark.parametrize("root", [False, True])
def test_the_summary_names_the_flag_that_permits_a_refused_call(run, flag, command, root):
    need(command.split()[0])
    done = run(command, root=root)
    assert done.returncode != 0 and f"add {flag}\n" in done.stderr
    done = run(command, flag, root=root)
    assert (done.returncode, done.stderr) == (0, "")


def test_chromium_keeps_its_own_sandbox_under_nested(run):
    done = run([need("chromium"), "--headless", "--dump-dom", "data:text/html,<p>drawn"],
               "--nested")
    assert done.returncode == 0 and "<p>drawn" in done.stdout


def test_a_program_built_with_asan_runs_under_ptrace(run):
    need("gcc")
    done = run("echo 'int main(void){return 0;}' | gcc -fsanitize=address -xc - && ./a.out",
               "--ptrace")
    assert (done.returncode, done.stderr) == (0, "")


def test_neither_flag_uncovers_a_file_changes_the_capture_or_reaches_the_guest(run, project):
    nft = need("nft")
    done = run(f"""
        unshare -Urm sh -c 'echo nested; umount .env; umount -l .; cat .env
                            mount --bind . /tmp && cat /tmp/.env
                            mount -o remount,rw,bind /usr && echo remounted'
        unshare -Ur {nft} flush ruleset && echo flushed
        timeout 30 strace -p 1 -o /dev/null; echo strace $?
        cat /proc/1/maps""", "--nested", "--ptrace", "--workspace", ".:rw", "--hide", ".env",
               cwd=project)
    assert done.stdout == "nested\nstrace 1\n"
    assert done.audit.wait(type="lifecycle", event="start")["landlock"] == 0


@pytest.mark.parametrize("other", ["--profile=strict", "--program=true"])
def test_nested_is_refused_with_what_needs_landlock(run, other):
    done = run(["true"], "--nested", other)
    assert done.returncode == 125 and "--nested goes without Landlock" in done.stderr


def test_program_lists_all_that_may_run(run, project):
    shutil.copy("/usr/bin/id", project / "copy")
    done = run("cat open; id; echo $?; ./copy; echo $?", "--workspace", project,
               policy={"sandbox": {"program": ["sh", "/usr/bin/cat"]}})
    assert done.stdout == "open\n126\n126\n"
    done = run(["id"], "--program", "sh")
    assert done.returncode == 126 and "--program must list it" in done.stderr
    for wrong in ("no-such-program", "/no/such/program"):
        done = run(["true"], "--program", wrong)
        assert done.returncode == 125 and f"--program {wrong}" in done.stderr
    done = run(["true"], policy={"sandbox": {"program": []}})
    assert done.returncode == 125 and "list the programs" in done.stderr

"""The .deb, unpacked over this file's own copy of /usr, with the checkout out of sight."""
import re
import subprocess

import pytest

from harness import REPOSITORY, isolation, need, need_root, process


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, stderr=subprocess.STDOUT, **options)


@pytest.fixture(scope="module")
def package(session_path):
    directory = session_path / "package"
    build = process.built_binary().parent
    output(need("cpack"), "--config", build / "CPackConfig.cmake", "-B", directory)
    deb, = directory.glob("yett_*.deb")
    return deb


@pytest.fixture(scope="module")
def installed(package):
    need_root()
    root = package.parent / "root"
    output(need("dpkg-deb"), "--extract", package, root)
    with isolation.fresh_namespaces():
        for directory in ("bin", "share", "lib/systemd"):
            layers = f"lowerdir={root}/usr/{directory}:/usr/{directory}"
            output("mount", "-t", "overlay", "-o", layers, "package", f"/usr/{directory}")
        yield


def test_it_names_its_libraries(package):
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libssl3", "libevent-core", "ca-certificates"))


def test_it_does_the_main_job_without_the_checkout(installed, origin, run):
    api = origin("api.test")
    run.binary = "/usr/bin/yett"
    argv, _ = run.argv("curl -sS https://api.test/ -H \"X-Key: $KEY\"", "--secret", "KEY@api.test",
                       policy={})
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', REPOSITORY]
    assert output(*hide, *argv, cwd="/", env=run.site.environment({"KEY": "sk-real-key"})) == "ok"
    assert api.requests[0].headers["x-key"] == "sk-real-key"


def flags_of(command):
    options = output("yett", command, "--help").split("Options:\n")[1].split("\n\n")[0]
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", options, re.MULTILINE))


def test_the_manual_has_every_flag(installed):
    page = subprocess.run([need("man"), "--warnings", "-l", "/usr/share/man/man1/yett.1.gz"],
                          capture_output=True, text=True, env={"PATH": isolation.PATH})
    assert (page.returncode, page.stderr) == (0, "")
    for command in ("run", "serve", "log", "token"):
        assert flags_of(command) <= set(re.findall(r"--[\w-]+", page.stdout))


def complete_in_bash(line):
    return output("bash", "-c", f"""source /usr/share/bash-completion/completions/yett
        COMP_WORDS=({line}) COMP_CWORD={line.count(' ')}; _yett; echo ${{COMPREPLY[*]}}""").split()


def complete_in_fish(line):
    offers = output(need("fish"), "--no-config", "-c", f"""
        source /usr/share/fish/vendor_completions.d/yett.fish; complete -C '{line}'""")
    return [offer.split("\t")[0] for offer in offers.splitlines()]


@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_fish])
def test_completion(installed, complete):
    assert complete("yett exp") == ["explain"]
    assert complete("yett token mi") == ["mint"]
    assert set(complete("yett run --")) == flags_of("run")


def test_zsh_can_read_its_completion(installed):
    assert output(need("zsh"), "-n", "/usr/share/zsh/vendor-completions/_yett") == ""


def test_systemd_accepts_the_unit_and_finds_it_hardened(installed):
    unit = "/usr/lib/systemd/system/yett.service"
    assert output(need("systemd-analyze"), "verify", "--man=no", unit) == ""
    # Exposure is scored from 0 to 100.
    output("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)

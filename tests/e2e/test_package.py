"""The .deb, the tarball and a build from a git URL, each with the checkout out of sight."""
import functools
import os
import pathlib
import re
import shutil
import subprocess

import pytest

from harness import REPOSITORY, images, isolation, need, need_root, process
from harness.api import Api
from harness.image_runs import SMALL


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, stderr=subprocess.STDOUT, **options)


@pytest.fixture(scope="module")
def package(session_path):
    directory = session_path / "package"
    build = process.built_binary().parent
    output(need("cpack"), "--config", build / "CPackConfig.cmake", "-B", directory)
    deb, = directory.glob("yett_*.deb")
    return deb


def lay_over_usr(package):
    root = package.parent / "root"
    if not root.exists():
        output(need("dpkg-deb"), "--extract", package, root)
    for directory in ("bin", "share", "lib/systemd"):
        layers = f"lowerdir={root}/usr/{directory}:/usr/{directory}"
        output("mount", "-t", "overlay", "-o", layers, "package", f"/usr/{directory}")


@pytest.fixture
def installed(package, private_network):
    need_root()
    lay_over_usr(package)


def test_it_names_its_libraries(package):
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libssl3", "libevent-core", "ca-certificates"))


@pytest.fixture(scope="module")
def tarball(session_path):
    need("patchelf")
    directory = isolation.user_directory(session_path / "tarball")
    output(REPOSITORY / "cmake/tarball", process.built_binary().parent, directory)
    output("tar", "-xf", *directory.glob("*.tar.gz"), "--strip-components=1", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def from_git(session_path):
    """What the README's commands make of the last commit. The clone is then removed."""
    clone, prefix = session_path / "clone", session_path / "from-git"
    output(need("git"), "clone", "--depth=1", f"file://{REPOSITORY}", clone)
    output(f"cmake -B build && cmake --build build --target yett --parallel {os.cpu_count()} && "
           f"cmake --install build --prefix {prefix} && rm -rf {clone}", shell=True, cwd=clone)
    return prefix


def hide(path):
    output("mount", *(["-t", "tmpfs", "none"] if path.is_dir() else ["--bind", "/dev/null"]), path)


def hide_the_hosts_copies(libraries):
    """Of those that curl and the system's tools do not load."""
    pattern = "lib(archive|cares|event|hiredis|jansson|netfilter|nfnetlink|nftnl|yaml|xml2|icu)"
    names = [path.name for path in libraries.iterdir() if re.match(pattern, path.name)]
    assert "libarchive.so.13" in names
    for name in names:
        hide(next(pathlib.Path("/usr/lib").glob(f"*-linux-gnu/{name}")))


@pytest.fixture(params=["deb", "tarball", pytest.param("git", marks=pytest.mark.deploy)])
def shipped(request, session_path, cleanup):
    """The path of the binary that a user would have."""
    need_root()
    kind = {"deb": "package", "tarball": "tarball", "git": "from_git"}[request.param]
    made = request.getfixturevalue(kind)
    cleanup.enter_context(isolation.fresh_namespaces())
    if kind == "package":
        lay_over_usr(made)
    elif kind == "tarball":
        hide_the_hosts_copies(made / "lib/yett")
    # pytest reads the tests' source to explain a failure, so their folder comes back.
    tests = isolation.user_directory(session_path / "tests")
    output("mount", "--bind", REPOSITORY / "tests", tests)
    hide(REPOSITORY)
    (REPOSITORY / "tests").mkdir()
    output("mount", "--bind", tests, REPOSITORY / "tests")
    return "/usr/bin/yett" if kind == "package" else str(made / "bin/yett")


@pytest.mark.parametrize("where", ["host", "image"])
def test_it_does_the_main_job(shipped, where, origin, run, site, tmp_path, cleanup):
    api = origin("api.test")
    run.binary, flags = shipped, []
    if where == "image":
        cleanup.enter_context(images.subordinate_ids(tmp_path))
        yett = functools.partial(process.run_yett, shipped, site)
        flags = ["--image", images.store(yett, tmp_path, SMALL, [images.system("curl")])]
    done = run('curl -sS https://api.test/ -H "X-Key: $KEY"', "--secret", "KEY@api.test", *flags,
               policy={}, env={"KEY": "sk-real-key"})
    assert done.stdout == "ok"
    assert api.requests[0].headers["x-key"] == "sk-real-key"


def test_it_serves_the_api(shipped, site):
    with Api(shipped, site) as service:
        assert service.shell(service.create(), "echo made >file; cat file") == "made\n"


def test_the_tarball_finds_roots_where_fedora_keeps_them(tarball, private_network, origin, run, ca):
    need_root()
    origin("api.test")
    run.binary = tarball / "bin/yett"
    hide(pathlib.Path("/usr/lib/ssl"))
    layers = isolation.user_directory(run.site.path / "layer")
    (layers / "pki/tls/certs").mkdir(parents=True)
    shutil.copy(ca.cert, layers / "pki/tls/certs/ca-bundle.crt")
    output("mount", "-t", "overlay", "-o", f"lowerdir={layers}:/etc", "fedora", "/etc")
    hide(pathlib.Path("/etc/ssl"))
    policy = {"allow": ["api.test"], "gateway": {"upstream": {"ca_files": None}}}
    assert run(["curl", "-sS", "https://api.test/"], policy=policy).stdout == "ok"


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

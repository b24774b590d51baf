"""git and the package managers inside `yett run`, told only where their server is."""
import hashlib

import pytest

from harness import Reply, need, need_module
from harness.git_server import AUTHOR, GitServer
from harness.packages import npm_tarball, wheel

GIT = " ".join(["git", *AUTHOR])


def serving(files):
    return lambda request: files.get(request.path, Reply(404))


def test_git_clones_and_pushes_80_mib_in_chunks(origin, run, tmp_path):
    repositories = GitServer(tmp_path).create("app")
    server = origin("git.test", repositories)
    done = run(f"""set -e
        git clone -q https://git.test/app.git && cd app && cat README
        git config core.compression 0 && git config core.bigFileThreshold 1m
        head -c 80M /dev/urandom >large && git add large && {GIT} commit -qm Large
        git push -q origin HEAD:main && git rev-parse HEAD""", policy={"allow": "git.test"})
    assert done.returncode == 0
    assert done.stdout.split() == ["hello", repositories.git("app", "rev-parse", "main")]
    push = server.requests[-1]
    assert push.headers["transfer-encoding"] == "chunked" and len(push.body) > 80 << 20


def test_pip_installs_under_the_pypi_preset(origin, run):
    need_module("pip")
    path, data = "/packages/ab/cd/greet-1.0-py3-none-any.whl", wheel("greet", "1.0", "hello")
    link = f"https://files.pythonhosted.org{path}#sha256={hashlib.sha256(data).hexdigest()}"
    page = Reply(200, f'<!DOCTYPE html><a href="{link}">greet</a>', {"Content-Type": "text/html"})
    origin("pypi.org", serving({"/simple/greet/": page}))
    origin("files.pythonhosted.org", serving({path: Reply(200, data)}))
    # The index is named because the host's pip.conf may name another.
    done = run("python3 -m pip install -q -i https://pypi.org/simple --target lib greet &&"
               "python3 lib/greet.py", policy={"allow": "pypi"})
    assert (done.returncode, done.stdout) == (0, "hello\n")
    assert not done.audit.events(type="http", verdict="deny")


def test_npm_installs_a_scoped_package_from_the_registry_in_the_users_npmrc(origin, run, site):
    need("npm")
    manifest, path = {"name": "@acme/greet", "version": "1.0.0"}, "/@acme/greet/-/greet-1.0.0.tgz"
    data = npm_tarball(manifest)
    dist = {"tarball": f"https://npm.test{path}", "shasum": hashlib.sha1(data).hexdigest()}
    document = {"name": "@acme/greet", "dist-tags": {"latest": "1.0.0"},
                "versions": {"1.0.0": {**manifest, "dist": dist}}}
    registry = origin("npm.test", serving({"/@acme%2fgreet": Reply(200, document),
                                           path: Reply(200, data)}))
    (site.home / ".npmrc").write_text("registry=https://npm.test/\n")
    done = run("""npm install @acme/greet >&2 && node -e 'require("@acme/greet")'""",
               policy={"allow": "npm"})
    assert (done.returncode, done.stdout) == (0, "hello\n")
    assert "/@acme%2fgreet" in [request.target for request in registry.requests]
    assert not done.audit.events(type="http", verdict="deny")


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_apt_updates_and_downloads(nginx, run, scheme):
    need("apt-get")
    mirror = nginx("mirror.test").root / "debian"
    mirror.mkdir()
    package = b"not really a package"
    index = ("Package: greet\nVersion: 1.0\nArchitecture: all\nFilename: greet.deb\n"
             f"Size: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n").encode()
    (mirror / "greet.deb").write_bytes(package)
    (mirror / "Packages").write_bytes(index)
    (mirror / "Release").write_text("Date: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n"
                                    f" {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n")
    url = f"{scheme}://mirror.test/debian"
    # apt's own directories are root's, so it is given others.
    done = run(f"""set -e
        mkdir -p etc/apt/apt.conf.d var/lib/apt/lists/partial var/cache/apt/archives/partial
        echo 'deb [trusted=yes] {url} ./' >etc/apt/sources.list
        echo "Dir \\"$PWD\\";" >apt.conf && export APT_CONFIG=$PWD/apt.conf
        apt-get -qq --error-on=any update && apt-get -qq download greet && cat greet_1.0_all.deb
        """, policy={"allow": {"preset": "apt", "registry": url}})
    assert (done.returncode, done.stdout) == (0, package.decode())
    assert not done.audit.events(type="http", verdict="deny")

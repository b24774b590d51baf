"""apt, su, sudo and trust, in an image that has the host's own copies of those programs."""
import functools
import hashlib
import pathlib
import subprocess

import pytest

from harness import images, need
from harness.image_runs import PROGRAMS, SMALL, ids_fixture, lines, runtime_fixture

subordinate_ids = ids_fixture()
runtime = runtime_fixture()
gvisor = runtime_fixture("gvisor")

MODULES = f"/usr/lib/{subprocess.getoutput('uname -m')}-linux-gnu/security"
# At their own paths, and among the programs too, so that their libraries are found.
PARTS = (*(f"/usr/lib/apt/methods/{name}" for name in ("http", "https", "store", "copy", "gpgv")),
         "/usr/libexec/sudo/sudoers.so", f"{MODULES}/pam_permit.so")
TOOLS = ("apt-get", "dpkg", "dpkg-deb", "dpkg-split", "tar", "diff", "ldconfig", "su", "sudo",
         "start-stop-daemon", "curl", "update-ca-certificates", "sed", "find", "sort", "mktemp",
         "wc", "basename", "readlink", "openssl", "tr", "test")
BUNDLE = "etc/ssl/certs/ca-certificates.crt"


def copied(path):
    return images.file(path[1:], pathlib.Path(need(path)).read_bytes(), 0o755)


@functools.cache
def debian():
    return [images.system(*PROGRAMS, *TOOLS, *PARTS), images.tar(
        *map(copied, ("/usr/share/dpkg/cputable", "/usr/share/dpkg/tupletable",
                      "/usr/libexec/sudo/libsudo_util.so.0")),
        *(images.symlink(path[1:], f"/usr/bin/{pathlib.Path(path).name}") for path in PARTS),
        *map(images.directory, ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/log/apt",
                                "var/lib/apt/lists", "var/cache/apt", "var/lib/dpkg/updates",
                                "var/lib/dpkg/info", "etc/ssl/certs")),
        images.file("var/lib/dpkg/status"), images.file("etc/debian_version", "12\n"),
        images.file("etc/apt/sources.list", "deb [trusted=yes] https://mirror.test/debian ./\n"),
        images.file("etc/passwd", "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/false\n"
                                  "user:x:1000:1000::/home/user:/bin/sh\n"),
        images.file("etc/pam.d/other", "".join(f"{kind} required pam_permit.so\n"
                                               for kind in ("auth", "account", "session"))),
        images.file("etc/sudoers", "user ALL=(ALL) NOPASSWD: ALL\n", 0o440))]


@pytest.fixture
def mirror(nginx, tmp_path):
    """Serves one package, with a setuid program and a script that gives a file to a user."""
    top, source = nginx("mirror.test").root / "debian", tmp_path / "greet"
    fields = "Package: greet\nVersion: 1.0\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    script = "#!/bin/sh\nchown user /usr/bin/greet.txt\n"
    for name, text, mode in (("DEBIAN/control", fields, 0o644),
                             ("DEBIAN/postinst", script, 0o755),
                             ("usr/bin/greet", "#!/bin/sh\necho hello\n", 0o4755),
                             ("usr/bin/greet.txt", "", 0o644)):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
        (source / name).chmod(mode)
    top.mkdir()
    subprocess.run([need("dpkg-deb"), "--root-owner-group", "-b", source, top / "greet.deb"],
                   check=True)
    package = (top / "greet.deb").read_bytes()
    index = (f"{fields}Filename: greet.deb\nSize: {len(package)}\n"
             f"SHA256: {hashlib.sha256(package).hexdigest()}\n").encode()
    (top / "Packages").write_bytes(index)
    (top / "Release").write_text("Date: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n"
                                 f" {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n")
    return {"allow": {"preset": "apt", "registry": "https://mirror.test/debian"}}


INSTALL = ("apt-get -qq --error-on=any update && apt-get -qq install -y greet >&2 && greet && "
           "stat -c '%a %u' /usr/bin/greet /usr/bin/greet.txt")


def test_an_ordinary_user_installs_a_package(run, yett, tmp_path, mirror, runtime):
    images.store(yett, tmp_path, SMALL, debian())
    done = run(INSTALL, "--image", SMALL, *runtime, "--rw", tmp_path / "greet", policy=mirror)
    assert lines(done) == ["hello", "4755 0", "644 1000"]
    assert done.audit.wait(type="file", path="/usr/bin/greet")["change"] == "created"


def test_so_does_one_with_no_subordinate_ids(run, yett, tmp_path, mirror):
    with images.subordinate_ids(tmp_path, count=0):
        images.store(yett, tmp_path, SMALL, debian())
        assert lines(run(INSTALL, "--image", SMALL, policy=mirror)) == ["hello", "4755 0", "644 0"]


def test_under_gvisor_only_root_changes_user(run, yett, tmp_path, gvisor):
    images.store(yett, tmp_path, SMALL, debian())
    assert lines(run("su user -c 'id -un; sudo true || echo refused'", "--image", SMALL,
                     *gvisor)) == ["user", "refused"]


def test_su_and_sudo_work_and_an_images_mirror_needs_a_rule(run, yett, tmp_path, mirror):
    images.store(yett, tmp_path, SMALL, debian())
    assert lines(run("id -un; sudo id -un; sudo su user -c 'id -un'", "--image", SMALL, "--user",
                     "user")) == ["user", "root", "user"]
    done = run("apt-get -qq --error-on=any -o Acquire::Retries=0 update", "--image", SMALL,
               policy={"allow": {"preset": "apt", "registry": "https://other.test/debian"}})
    assert done.returncode == 100 and "--allow mirror.test" in done.stderr


@pytest.mark.parametrize("entries, stores", [
    ([], [BUNDLE]),
    ([images.file(BUNDLE, "# roots"),
      images.symlink("etc/ssl/cert.pem", "certs/ca-certificates.crt"), images.directory("etc/apk")],
     [BUNDLE, "etc/ssl/cert.pem", "usr/local/share/ca-certificates/yett.crt"]),
    ([images.file("etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "# roots", 0o444),
      images.symlink("etc/pki/tls/certs/ca-bundle.crt",
                     "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
      images.symlink("etc/ssl/certs", "../pki/tls/certs")],
     ["etc/pki/tls/certs/ca-bundle.crt", "etc/pki/ca-trust/source/anchors/yett.crt"]),
], ids=["none", "alpine", "fedora"])
def test_each_layout_trusts_the_gateway(run, yett, tmp_path, origin, entries, stores):
    origin("api.test")
    images.store(yett, tmp_path, SMALL, [images.system("curl", "env"), images.tar(*entries)])
    script = "".join(f"env -i /bin/curl -sS --cacert /{path} https://api.test/;" for path in stores)
    done = run(script + "curl -sS https://api.test/", "--image", SMALL, "--user", "user",
               policy={"allow": ["GET https://api.test/"]})
    assert lines(done) == ["ok" * (len(stores) + 1)]


def test_trust_outlasts_update_ca_certificates(run, yett, tmp_path, origin):
    origin("api.test")
    images.store(yett, tmp_path, SMALL, [*debian(), images.tar(
        images.file("etc/ca-certificates.conf"), images.file(BUNDLE, "# stale\n"))])
    done = run(f"update-ca-certificates >&2 && sed -n /stale/p /{BUNDLE} && "
               "env -i /bin/curl -sS https://api.test/", "--image", SMALL,
               policy={"allow": ["GET https://api.test/"]})
    assert lines(done) == ["ok"]

"""What the tests of running images share."""
import os
import subprocess

import pytest

from . import images, isolation
from .process import need, need_root

PROGRAMS = ("cat", "chmod", "chown", "dd", "env", "id", "ln", "ls", "mkdir", "mv", "rm", "setpriv",
            "sleep", "stat", "touch")
# A run pulls an image that is not stored, so these name a registry that can only refuse.
SMALL, SAVED = "127.0.0.1:1/small", "127.0.0.1:1/saved"
CURRENT_RUNSC = f"{isolation.TOOLS}/runsc/usr/bin/runsc"
# An image that is almost empty, and what it must be shown to have the host's programs.
BARE = "127.0.0.1:1/bare"
HOST_PROGRAMS = ["/usr", "/etc/alternatives"]
BARE_LAYER = images.tar(
    *(images.symlink(name, f"usr/{name}") for name in ("bin", "sbin", "lib", "lib64")),
    images.directory("tmp", 0o1777), images.directory("root", 0o700),
    images.file("etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
    images.file("etc/group", "root:x:0:\n"))


def ids_fixture():
    @pytest.fixture(scope="module", autouse=True)
    def subordinate_ids(module_network, session_path):
        with images.subordinate_ids(session_path):
            yield
    return subordinate_ids


def store_fixture():
    """Stores a small system and further layers for `caller`. Returns the flags that run it."""
    @pytest.fixture
    def store(caller, yett, site, tmp_path):
        if caller.root:
            os.chown(site.home, 0, 0)

        def add(*layers, name=SMALL, programs=PROGRAMS, **settings):
            images.store(yett, tmp_path, name, [images.system(*programs), *layers], settings,
                         unprivileged=not caller.root)
            return "--image", name
        return add
    return store


def runtime_fixture(*names):
    """The flags for each of "native", "old-gvisor" and "gvisor"."""
    @pytest.fixture(params=names or ["native", "old-gvisor", "gvisor"])
    def runtime(request, cleanup):
        if request.param == "native":
            return ()
        installed = need("runsc")
        if request.param == "gvisor":
            need_root()
            subprocess.run(["mount", "--bind", need(CURRENT_RUNSC), installed], check=True)
            cleanup.callback(subprocess.run, ["umount", "--lazy", installed], check=True)
        return ("--runtime=gvisor",)
    return runtime


def lines(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()

"""The sandbox's boundary tests again, with an image and root inside. The image is almost empty, and
is shown the host's /usr, so those tests find their programs."""
import errno
import functools
import inspect
import os

import pytest

import test_sandbox_files as files
import test_sandbox_git as git
import test_sandbox_network as network
import test_sandbox_privilege as privilege
from harness import images, need_root
from harness.image_runs import BARE, BARE_LAYER, HOST_PROGRAMS, ids_fixture, lines
from harness.sandboxes import Caller, python

subordinate_ids = ids_fixture()
FLAGS = ("--image", BARE, *(f"--ro={path}" for path in HOST_PROGRAMS))


class InImage:
    """The `run` fixture, with the image. Its store stays where it is if a test changes HOME."""

    def __init__(self, run, data):
        self._data = data
        self.call = functools.partial(self._add, run)
        self.start = functools.partial(self._add, run.start)
        self.argv = lambda command, *flags, **options: run.argv(command, *FLAGS, *flags, **options)

    def __call__(self, *arguments, **options):
        return self.call(*arguments, **options)

    def _add(self, method, command, *flags, env=None, **options):
        return method(command, *FLAGS, *flags, env={"XDG_DATA_HOME": self._data, **(env or {})},
                      **options)


@pytest.fixture(params=["user", "root"])
def caller(request, run, yett, site, tmp_path):
    root = request.param == "root"
    if root:
        need_root()
        os.chown(site.home, 0, 0)
    images.store(yett, tmp_path, BARE, [BARE_LAYER], unprivileged=not root)
    return Caller(InImage(run, site.home / ".local/share"), tmp_path, root)


# These describe the host's system or its one user. The tests below take their place.
REPLACED = {
    "test_only_its_own_places_are_writable",
    "test_the_hosts_homes_sockets_and_working_directory_are_absent",
    "test_a_toolchain_in_the_home_draws_a_hint_that_works",
    "test_hooks_and_config_cannot_be_changed_at_any_depth",
    "test_it_is_an_ordinary_user_with_no_capabilities",
    "test_only_the_terminal_locale_zone_and_visible_path_are_inherited",
    "test_dangerous_calls_are_refused_and_recorded",
    "test_the_32_bit_abi_has_the_same_filter",
    "test_trace_records_programs_files_and_connections",
}
globals().update({name: test for module in (files, git, network, privilege)
                  for name, test in vars(module).items()
                  if name.startswith("test_") and name not in REPLACED
                  and "caller" in inspect.signature(test).parameters})


def test_root_has_power_only_over_files_ids_and_processes(caller):
    status = dict(line.split() for line in lines(caller("grep ^Cap /proc/self/status")))
    assert {status[f"Cap{kind}:"] for kind in ("Prm", "Eff", "Bnd")} == {"00000000000405fb"}


@privilege.x86_64
def test_root_is_refused_the_dangerous_calls_but_chroot(caller):
    calls = {name: call for name, call in privilege.REFUSED.items() if name != "chroot"}
    errors, audit = privilege.errors_of(caller, calls.values())
    assert dict(zip(calls, errors)) == dict.fromkeys(calls, errno.EPERM)
    assert {event["name"] for event in audit.events(type="syscall", verdict="deny")} == {*calls}


def test_root_cannot_change_the_network_the_mounts_or_the_guest(caller):
    attempts = [
        "ip link set lo down", "ip address add 192.0.2.9 dev lo", "hostname other",
        "echo 1 >/proc/sys/net/ipv4/ip_forward", "echo 1 >/proc/sys/vm/drop_caches",
        "umount /usr", "mount -o remount,rw /usr", "touch /usr/new", "touch /dev/new",
        "touch /sys/new",
        "mknod /null c 1 3", "echo >>/run/yett/yett-init", "mv /run/yett /run/moved",
        "cat /proc/1/environ", "cat /proc/1/mem", "readlink /proc/1/fd/3", "ls /proc/1/root/",
        "ls /run/yett/outer/*", "prlimit --pid 1 --nofile=1", "touch /new", "kill -KILL 1"]
    script = "".join(f"({words}) >/dev/null 2>&1 && echo '{words}'\n" for words in attempts)
    # The kernel accepts the last, and does not deliver it.
    assert lines(caller(script + "sleep 0.1")) == attempts[-2:]


def test_nothing_else_of_the_host_is_there(caller):
    planted = {"TOKEN": "planted", "PATH": "/usr/bin"}
    done = caller(python("""
        import os
        for path in ("/", "/tmp", "/dev"):
            print(*sorted(os.listdir(path)))
        print(os.environ.get("TOKEN"), os.environ["PATH"])"""), env=planted)
    assert lines(done) == [
        "bin dev etc lib lib64 proc root run sbin sys tmp usr", "",
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero",
        "None /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]


def test_root_cannot_change_the_hosts_hooks_or_config(caller):
    work = caller.directory("work")
    git.repository(work)
    git.repository(work / "a/inner")
    config = (work / ".git/config").read_text()
    possible = ["touch .git/hooks/pre-commit", "echo >>.git/config", "touch a/inner/.git/hooks/x",
                "touch a/file"]
    refused = ["mv .git old", "mv a old", "ls /run/yett/pins/*"]
    assert git.possible(caller, work, possible + refused) == possible
    assert (work / ".git/config").read_text() == config and (work / "a/file").exists()
    assert not (work / ".git/hooks/pre-commit").exists()
    assert not (work / "a/inner/.git/hooks/x").exists()

"""Namespaces with no route out, and the unprivileged user that tests run yett as."""
import contextlib
import ctypes
import os
import pathlib
import resource
import subprocess
import sys

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000
IS_ROOT = os.geteuid() == 0
# Not 65534, which is also how every unmapped user appears.
UID, GID = (4242, 4242) if IS_ROOT else (os.geteuid(), os.getegid())
TOOLS = os.environ.get("YETT_TOOLS", "/opt/yett-tools")
PATH = f"/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin:{TOOLS}/bin"
KEPT_VARIABLES = ("YETT", "CI", "TERM", "HOME", "PYTEST")

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def reexecute():
    """Starts this program again in new namespaces, rid of the caller's proxy and CA settings."""
    if os.environ.get("YETT_TEST_NAMESPACE"):
        return
    env = {name: value for name, value in os.environ.items()
           if name.split("_")[0] in KEPT_VARIABLES}
    env.update(PATH=PATH, LANG="C.UTF-8", YETT_TEST_NAMESPACE="1")
    user = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
    sys.stdout.flush()
    os.execvpe("unshare", ["unshare", *user, "--net", "--mount", sys.executable,
                           *sys.orig_argv[1:]], env)


def cover(path, directory, text):
    copy = directory / pathlib.Path(path).name
    copy.write_text(text)
    subprocess.run(["mount", "--bind", copy, path], check=True)


def prepare_host(directory):
    """Points the resolver at loopback, and gives the unprivileged user a name."""
    checked(libc.unshare(CLONE_NEWNS))
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    etc = directory / "etc"
    etc.mkdir()
    cover("/etc/resolv.conf", etc, "nameserver 127.0.0.1\n")
    if IS_ROOT:
        for path, line in (("/etc/passwd", f"tester:x:{UID}:{GID}::/home/tester:/bin/sh\n"),
                           ("/etc/group", f"tester:x:{GID}:\n")):
            cover(path, etc, pathlib.Path(path).read_text() + line)


@contextlib.contextmanager
def fresh_namespaces():
    """Moves this thread, and all that it starts, to a new network and a copy of its mounts."""
    directory = os.getcwd()
    with open("/proc/thread-self/ns/net") as net, open("/proc/thread-self/ns/mnt") as mounts:
        checked(libc.unshare(CLONE_NEWNET | CLONE_NEWNS))
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            pathlib.Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
            yield
        finally:
            # Threads started meanwhile share this one's root, which setns does not allow.
            checked(libc.unshare(CLONE_NEWNS))
            checked(libc.setns(mounts.fileno(), CLONE_NEWNS))
            checked(libc.setns(net.fileno(), CLONE_NEWNET))
            os.chdir(directory)


def unprivileged(argv):
    """The command line that runs argv as the ordinary user, with no capabilities."""
    user = [f"--reuid={UID}", f"--regid={GID}", "--clear-groups"] if IS_ROOT else []
    return ["/usr/bin/setpriv", *user, "--inh-caps=-all", "--ambient-caps=-all", *argv]


def give_to_user(path):
    """Makes a file, or a tree, the unprivileged user's."""
    subprocess.run(["chown", "-R", f"{UID}:{GID}", path], check=True)


def user_directory(path):
    path = pathlib.Path(path)
    path.mkdir(exist_ok=True)
    path.chmod(0o755)
    os.chown(path, UID, GID)
    return path

"""Who a sandbox is, what it inherits, and which system calls it is refused."""
import errno
import os
import pathlib
import platform
import signal
import subprocess

import pytest

from harness import need, wait_until
from harness.process import is_stopped
from harness.sandboxes import caller_fixture, children_of, python

caller = caller_fixture()
SECRET = "planted-0f3a9c"
x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="has x86-64's call numbers")

# Each has arguments that would do nothing, or fail in another way, if it were let through.
REFUSED = {
    "unshare": (272, 0x10000000), "clone": (56, 0x10000200), "setns": (308, -1), "mount": (165,),
    "open_tree": (428, -1), "fsopen": (430,), "chroot": (161,), "ptrace": (101, 3, 0),
    "process_vm_readv": (310,), "pidfd_getfd": (438, -1), "bpf": (321, -1), "keyctl": (250, -1),
    "add_key": (248,), "io_uring_setup": (425,), "perf_event_open": (298,),
    "userfaultfd": (323, -1), "ioctl": (16, -1, 0x5412), "seccomp": (317, 1, 8),
    "setpriority": (141, 1, -1),
}
SYSTEM_CALL = """
    import ctypes, sys
    libc = ctypes.CDLL(None, use_errno=True)
    for call in eval(sys.argv[1]):
        result = libc.syscall(*map(ctypes.c_long, (*call, 0, 0, 0, 0, 0)))
        print(ctypes.get_errno() if result < 0 else 0)"""


def errors_of(caller, calls):
    done = caller(python(SYSTEM_CALL, list(calls)))
    return [int(word) for word in done.stdout.split()], done.audit


def test_it_is_an_ordinary_user_with_no_capabilities(caller):
    done = caller("id -un; grep -E '^(Uid|Cap|NoNewPrivs|Seccomp:)' /proc/self/status")
    name, *lines = done.stdout.splitlines()
    status = {line.split(":")[0]: line.split()[1:] for line in lines}
    assert name == "sandbox"
    assert status == {"Uid": ["1000"] * 4, "NoNewPrivs": ["1"], "Seccomp": ["2"],
                      **{f"Cap{kind}": ["0" * 16] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")}}


def test_every_namespace_is_new(caller):
    kinds = ["user", "net", "mnt", "pid", "ipc", "uts", "cgroup"]
    inside = caller(["readlink", *(f"/proc/self/ns/{kind}" for kind in kinds)]).stdout.split()
    outside = {os.readlink(f"/proc/thread-self/ns/{kind}") for kind in kinds}
    assert len(inside) == len(kinds) and not outside & set(inside)


def test_no_descriptor_is_inherited(caller, tmp_path):
    with open(tmp_path / "open", "w") as file:
        done = caller("ls /proc/$$/fd", pass_fds=[file.fileno()])
    assert done.stdout.split() == ["0", "1", "2"]


def test_only_the_terminal_locale_zone_and_visible_path_are_inherited(caller):
    env = {"TERM": "vt100", "TZ": "UTC", "LC_TIME": "C", "TOKEN": SECRET, "ALL_PROXY": SECRET,
           "LC_TOKEN": SECRET, "PASSED": "yes", "PATH": "/home/a/bin:/usr/bin:.:/bin"}
    done = caller(["env"], "--env", "PASSED", "--env", "SET=1", "--env", "SET=a=b", env=env)
    inside = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert SECRET not in done.stdout
    assert [inside[name] for name in ("TERM", "TZ", "LC_TIME", "PATH", "PASSED", "SET")] == [
        "vt100", "UTC", "C", "/usr/bin:/bin", "yes", "a=b"]


def test_env_does_not_pass_a_secret_in(run):
    done = run(["env"], "--env", "KEY", policy={"secrets": {"key": {"env": "KEY"}}},
               env={"KEY": SECRET})
    assert (done.returncode, done.stdout) == (125, "") and "--env KEY" in done.stderr
    done = run(["env"], "--env", "KEY", "--secret", "KEY@api.test", env={"KEY": SECRET})
    assert "\nKEY=" in done.stdout and SECRET not in done.stdout


def test_the_init_holds_no_secret_and_cannot_be_read(run, cleanup):
    sandbox = run.start("cat /proc/1/environ /proc/1/maps; echo ready; read go", "--secret",
                        "KEY@api.test", env={"KEY": SECRET}, stdin=subprocess.PIPE, root=True)
    assert wait_until(lambda: sandbox.stdout) == "ready\n"
    pid = children_of(sandbox.pid)["yett-init"]
    init = pathlib.Path(f"/proc/{pid}")
    # Otherwise it may unmap its idle buffers while they are read.
    os.kill(pid, signal.SIGSTOP)
    cleanup.callback(os.kill, pid, signal.SIGCONT)
    wait_until(lambda: is_stopped(pid))
    maps, searched = (init / "maps").read_text(), 0
    # A sanitizer keeps a copy of the environment for itself, among terabytes of its own.
    wanted = "[stack]" if "san.so" in maps else " rw"
    with open(init / "mem", "rb", buffering=0) as memory:
        for line in maps.splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if wanted in line:
                memory.seek(start)
                assert SECRET.encode() not in memory.read(end - start), line
                searched += line.endswith("[stack]")
    sandbox.process.stdin.close()
    assert searched == 1


@x86_64
def test_dangerous_calls_are_refused_and_recorded(caller):
    errors, audit = errors_of(caller, REFUSED.values())
    assert dict(zip(REFUSED, errors)) == dict.fromkeys(REFUSED, errno.EPERM)
    assert {event["name"] for event in audit.events(type="syscall", verdict="deny")} == {*REFUSED}


@x86_64
def test_tricks_with_arguments_and_numbers_do_not_help(caller):
    clone3, openat2, x32_unshare, unknown = (435,), (437,), (0x40000000 | 272, 0x10000000), (470,)
    high_bits, harmless_unshare = (16, -1, 1 << 32 | 0x5412), (272, 0x400)
    errors, _ = errors_of(caller, [clone3, openat2, x32_unshare, unknown, high_bits,
                                   harmless_unshare])
    assert errors == [errno.ENOSYS] * 4 + [errno.EPERM, 0]


@x86_64
def test_only_ordinary_sockets_can_be_made(caller):
    raw, packet, old_packet, vsock, crypto, netfilter = (
        (2, 3, 1), (17, 2), (2, 10), (40, 1), (38, 5), (16, 3, 12))
    refused = [raw, packet, old_packet, vsock, crypto, netfilter]
    allowed = [(1, 5), (2, 1 | 0o2000000), (10, 2), (16, 3, 0)]
    errors, _ = errors_of(caller, [(41, *arguments) for arguments in refused + allowed])
    assert errors == [errno.EPERM] * len(refused) + [0] * len(allowed)


@x86_64
def test_the_32_bit_abi_has_the_same_filter(caller):
    program = python("""
        import ctypes, mmap, struct
        def call(number, first=0, second=0):
            page = mmap.mmap(-1, 4096, prot=7)
            # push rbx; mov eax, ebx, ecx; xor edx, edx; int 0x80; pop rbx; ret
            page.write(struct.pack("<BBIBIBI", 0x53, 0xb8, number, 0xbb, first, 0xb9, second) +
                       bytes.fromhex("31d2cd805bc3"))
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            return ctypes.CFUNCTYPE(ctypes.c_int)(address)()
        print(call(20) > 0, call(310, 0x10000000), call(359, 40, 1), call(102, 1),
              call(54, 99, 0x5412), call(15, 0, 0o4755))""")
    if subprocess.run([*program[:2], program[2].split("print")[0] + "call(20)"]).returncode:
        pytest.skip("this kernel has no 32-bit ABI")
    assert caller(program).stdout == "True -1 -1 -1 -1 -1\n"


def test_a_compiler_still_works(run):
    source = '#include <stdio.h>\nint main(void) { puts("built"); }\n'
    done = run(f"{need('gcc')} -x c - && ./a.out", input=source)
    assert done.stdout == "built\n" and not done.audit.events(type="syscall")


def test_trace_records_programs_files_and_connections(caller):
    script = "/bin/cat /etc/hosts >/tmp/copy; chmod u+s /tmp/copy; : </dev/tcp/127.0.0.1/9"
    audit = caller(["/bin/bash", "-c", script], "--trace").audit
    assert [event["argv"] for event in audit.events(name="execve")][:2] == [
        ["/bin/bash", "-c", script], ["/bin/cat", "/etc/hosts"]]
    assert audit.wait(name="openat", path="/etc/hosts")["write"] is False
    assert audit.wait(name="openat", path="/tmp/copy")["write"] is True
    assert audit.wait(name="connect", destination="127.0.0.1:9")
    assert audit.wait(name="fchmodat")["verdict"] == "deny"


def test_a_flood_of_traced_calls_is_folded_and_hides_no_program(run):
    audit = run(python("""
        import os
        for _ in range(24000):
            os.close(os.open("/dev/null", os.O_RDONLY))
        os.execv("/bin/true", ["true"])"""), "--trace").audit
    opens = audit.events(name="openat")
    assert 20000 <= len(opens) < 22000 and not any("count" in event for event in opens[:20000])
    assert sum(event.get("count", 1) for event in opens) >= 24000
    assert audit.wait(name="execve", path="/bin/true")

"""The split between keeper and worker: what each holds, and what happens when one dies."""
import ctypes
import errno
import os
import pathlib
import re
import shutil
import signal
import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from harness import need
from harness.process import free_port, is_listening, memory, need_root, wait_until


def proc(pid, name):
    return pathlib.Path(f"/proc/{pid}/{name}")


def is_running(pid):
    try:
        return ") Z " not in proc(pid, "stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid):
    return [int(child) for child in proc(pid, f"task/{pid}/children").read_text().split()]


def child_named(pid, name):
    named = [child for child in children(pid) if proc(child, "comm").read_text() == name + "\n"]
    return named[0] if named else None


def writable_memory(pid):
    if memory(pid, "VmSize") > 1 << 40:
        pytest.skip("a sanitizer's address space is too large to read")
    regions = re.findall(r"^(\w+)-(\w+) rw", proc(pid, "maps").read_text(), re.MULTILINE)
    with open(proc(pid, "mem"), "rb") as image:
        return b"".join(os.pread(image.fileno(), int(end, 16) - int(start, 16), int(start, 16))
                        for start, end in regions)


def test_every_thread_of_the_worker_is_confined(serve):
    gateway = serve({"gateway": {"workers": 2}})
    threads = list(proc(gateway.worker_pid, "task").iterdir())
    assert len(threads) >= 3
    for thread in threads:
        status = (thread / "status").read_text()
        for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t" + "0" * 16]:
            assert line in status


def test_the_worker_has_no_file_open_and_none_of_the_environment(serve, tmp_path):
    need_root()
    with open(tmp_path / "inherited", "w") as inherited:
        gateway = serve({}, env={"PRIVATE": "value", "GLIBC_TUNABLES": "glibc.malloc.perturb=1"},
                        pass_fds=[inherited.fileno()])
    variables = proc(gateway.worker_pid, "environ").read_bytes().split(b"\0")[:-1]
    # Some versions of glibc cut the worker's own tunables apart as they read them.
    own = rb"\w+SAN_OPTIONS=|GCOV_|(GLIBC_TUNABLES=)?glibc\.(malloc\.tcache|cpu\.x86)"
    assert [name for name in variables if not re.match(own, name)] == []
    files = {os.readlink(fd) for fd in proc(gateway.worker_pid, "fd").iterdir() if fd.name != "2"}
    assert {name for name in files if name.startswith("/") and "memfd" not in name} == {"/dev/null"}


def test_the_worker_holds_only_the_secrets_that_it_sends(origin, serve):
    need_root()
    origin("api.test")
    gateway = serve({
        "secrets": {"sent": {"env": "SENT"}, "spare": {"env": "SPARE"}},
        "allow": [{"url": "https://api.test/**", "inject": {"headers": {"X-Key": "${sent}"}}}],
    }, env={"SENT": "a-key-that-is-sent", "SPARE": "a-key-that-no-rule-uses"})
    assert gateway.get("https://api.test/").status == 200
    gateway.reload()
    pem = pathlib.Path(gateway.ca.key).read_bytes()
    scalar = load_pem_private_key(pem, None).private_numbers().private_value
    ca_key = [scalar.to_bytes(32, "big"), scalar.to_bytes(32, "little"), pem.split(b"\n")[2]]

    keeper, worker = writable_memory(gateway.pid), writable_memory(gateway.worker_pid)
    assert any(form in keeper for form in ca_key) and b"a-key-that-no-rule-uses" in keeper
    assert b"a-key-that-is-sent" in worker
    assert not any(form in worker for form in [*ca_key, b"a-key-that-no-rule-uses"])


def test_neither_process_can_be_dumped_or_read_by_its_own_user(serve):
    need_root()
    gateway = serve({}, unprivileged=True, prefix=["prlimit", "--core=0:"])
    for pid in [gateway.pid, gateway.worker_pid]:
        assert re.search(r"core file size +0 +0", proc(pid, "limits").read_text())
        # The kernel gives root the /proc files of a process that is not dumpable.
        assert proc(pid, "mem").stat().st_uid == 0 != proc(pid, "").stat().st_uid


def without_system_calls(*names):
    """A preexec_fn that stands for a kernel which lacks them."""
    allow, fail = 0x7fff0000, 0x00050000 | errno.ENOSYS
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p

    def load():
        rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
        for name in names:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            assert seccomp.seccomp_rule_add(rules, fail, number, 0) == 0
        assert seccomp.seccomp_load(rules) == 0
    return load


def test_without_landlock_the_roots_are_still_trusted(private_network, origin, serve, ca, tmp_path):
    (tmp_path / "roots").mkdir()
    shutil.copy(ca.cert, tmp_path / "roots/ca-certificates.crt")
    subprocess.run([need("mount"), "--bind", tmp_path / "roots", "/etc/ssl/certs"], check=True)
    origin("api.test")
    gateway = serve({"allow": ["api.test"], "gateway": {"upstream": {"ca_files": None}}},
                    preexec_fn=without_system_calls("landlock_create_ruleset"))
    assert gateway.get("https://api.test/").status == 200


def test_a_worker_that_cannot_be_confined_serves_nothing(yett, site):
    path = site.write_policy({}, gateway={"listen": {"proxy": f"127.0.0.1:{free_port()}"}})
    done = yett("serve", "--policy", path,
                preexec_fn=without_system_calls("landlock_restrict_self"))
    assert done.returncode == 125 and "cannot confine the worker" in done.stderr


@pytest.mark.parametrize("policy, words", [
    ({"secrets": {"key": {"env": "ABSENT"}}}, "ABSENT"),
    ({"gateway": {"upstream": {"ca_files": ["absent.crt"]}}}, "absent.crt"),
    ({"gateway": {"upstream": {"client_certificates": [
        {"host": "a.test", "cert": "client.crt", "key": "client.crt"}]}}}, "client_certificates"),
])
def test_a_command_does_not_run_if_its_gateway_cannot_start(run, ca, tmp_path, policy, words):
    shutil.copy(ca.cert, tmp_path / "client.crt")
    done = run(["echo", "ran"], policy=policy)
    assert (done.returncode, done.stdout) == (125, "") and done.stderr.count(words) == 1


def test_the_worker_is_not_for_starting_by_hand(yett):
    done = yett("worker")
    assert done.returncode == 2 and "not by hand" in done.stderr


def test_a_killed_worker_ends_the_gateway_loudly(origin, serve):
    origin("api.test")
    gateway = serve({"allow": ["api.test"]})
    wire = gateway.tls("api.test")
    os.kill(gateway.worker_pid, signal.SIGKILL)
    assert gateway.wait() == 125
    assert "worker was killed by signal 9" in gateway.stderr
    assert "signal 9" in gateway.audit.wait(event="gateway_failed")["reason"]
    assert wire.is_closed() and not is_listening(gateway.port)


def test_a_killed_keeper_ends_the_worker_loudly(origin, serve):
    origin("api.test")
    gateway = serve({"allow": ["api.test"], "gateway": {"workers": 2}})
    wire, worker = gateway.tls("api.test"), gateway.worker_pid
    gateway.stop(signal.SIGKILL)
    wait_until(lambda: not is_running(worker))
    assert gateway.stderr.count("the keeper is gone") == 1
    assert wire.is_closed()
    wait_until(lambda: not is_listening(gateway.port))


@pytest.fixture
def busy_run(origin, run):
    """A run that has made a request and now waits, with its keeper and its worker."""
    origin("api.test")
    sandbox = run.start(f"{need('curl')} -s https://api.test/; read never",
                        policy={"allow": ["api.test"]}, stdin=subprocess.PIPE)
    wait_until(lambda: sandbox.stdout == "ok")
    keeper = child_named(sandbox.pid, "yett-keeper")
    with sandbox.process.stdin:
        yield sandbox, {"keeper": keeper, "worker": child_named(keeper, "yett-worker")}


@pytest.mark.parametrize("victim", ["keeper", "worker"])
def test_a_run_ends_with_its_gateway(busy_run, victim):
    sandbox, processes = busy_run
    os.kill(processes[victim], signal.SIGKILL)
    assert sandbox.wait() == 125 and "gateway" in sandbox.stderr
    wait_until(lambda: not any(map(is_running, processes.values())))


def test_a_killed_launcher_leaves_no_gateway_and_a_whole_record(busy_run):
    sandbox, processes = busy_run
    sandbox.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, processes.values())))
    assert len(sandbox.audit.events(type="http", status=200)) == 1


def test_what_is_sent_just_before_the_end_is_on_record(run):
    query = r"\0\1\1\0\0\1\0\0\0\0\0\0\4last\4test\0\0\1\0\1"
    server = "$(awk '/nameserver/ {print $2}' /etc/resolv.conf)"
    done = run([need("bash"), "-c", f"printf '{query}' > /dev/udp/{server}/53"])
    assert [event["name"] for event in done.audit.events(type="dns")] == ["last.test"]

"""The keeper when something around it fails: its descriptors, its worker, a backend, its output."""
import contextlib
import os
import resource
import signal
import subprocess
import threading
import time

import pytest

from harness import Reply, isolation
from harness.control import Control
from harness.process import PATIENCE, descriptors, free_port, need_root, wait_until
from harness.tokens import Tokens, write_key

SELF = "http://yett.internal/"
REVOCATION_FILE_BYTES = 32 << 20


@pytest.fixture
def with_tokens(tmp_path):
    return {"gateway": {"state_dir": tmp_path / "state",
                        "identity": {"tokens": {"keys": [write_key(tmp_path / "token.key")]}}}}


@contextlib.contextmanager
def no_descriptors(pid):
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def test_a_revocation_that_cannot_be_read_at_first_is_not_lost(serve, yett, with_tokens):
    gateway = serve(with_tokens)
    tokens = Tokens(yett, gateway.policy_path)
    login = tokens.login("job")
    assert gateway.get(SELF, proxy_headers=login).status == 200
    with no_descriptors(gateway.pid):
        tokens.revoke("job")
        wait_until(lambda: "may not be in force" in gateway.stderr)
    assert gateway.audit.wait(event="end", sandbox="job")["reason"] == "revoked"
    assert gateway.get(SELF, proxy_headers=login).status == 407
    assert gateway.stderr.count("may not be in force") == 1


def test_a_keeper_without_descriptors_refuses_a_reload_and_traffic_goes_on(origin, serve):
    origin("api.test")
    gateway = serve({"allow": ["api.test"]})
    with no_descriptors(gateway.pid):
        assert "Too many open files" in gateway.reload()["reason"]
        assert gateway.get("https://api.test/").status == 200
    assert gateway.reload()["event"] == "applied"


def test_launchers_cannot_take_the_keepers_last_descriptors(serve, cleanup):
    gateway = serve({}, listen=["control"], prefix=["prlimit", "--nofile=64"])
    first, *_, last = [cleanup.enter_context(Control(gateway.control)) for _ in range(64)]
    assert "short of file descriptors" in last.receive()["why"]
    assert descriptors(gateway.pid) < 64
    assert first.ask("reload")["type"] == "reloaded"


def test_a_launcher_that_is_refused_and_leaves_during_a_mint_is_not_answered(serve, yett):
    gateway = serve({}, listen=["control"])
    gateway.send_signal(signal.SIGSTOP)
    with Control(gateway.control) as hasty:
        hasty.send("attach", id="hasty", policy="", bandwidth=0)
        hasty.send("unheard_of")
        hasty.send("detach")
        gateway.send_signal(signal.SIGCONT)
        assert [hasty.receive()["type"] for _ in range(2)] == ["refused", "detached"]
    assert yett("reload", "--gateway", gateway.control).returncode == 0


def test_the_revocation_file_has_a_cap(yett, site, with_tokens, tmp_path):
    path, file = site.write_policy(with_tokens), tmp_path / "state/revoked-tokens"
    Tokens(yett, path).revoke("a" * 39)
    line = file.read_text()
    file.write_text(line * (REVOCATION_FILE_BYTES // len(line) - 1))
    Tokens(yett, path).revoke("b" * 39)
    size = file.stat().st_size
    done = yett("token", "revoke", "--policy", path, "c" * 39)
    assert done.returncode == 125 and "is not revoked" in done.stderr and "is full" in done.stderr
    assert file.stat().st_size == size

    file.write_text(line * (REVOCATION_FILE_BYTES // len(line) + 1))
    path = site.write_policy(with_tokens, gateway={"listen": {"proxy": f"127.0.0.1:{free_port()}"}})
    done = yett("serve", "--policy", path)
    assert done.returncode == 2 and "larger than the limit" in done.stderr


@pytest.mark.slow
def test_a_worker_that_hangs_does_not_prevent_stopping(serve):
    gateway = serve({"gateway": {"timeouts": {"drain": "100ms"}}})
    worker = gateway.worker_pid
    os.kill(worker, signal.SIGSTOP)
    gateway.send_signal(signal.SIGTERM)
    assert gateway.wait(10 + PATIENCE) == 125
    assert "did not finish in time" in gateway.audit.wait(event="gateway_failed")["reason"]
    assert not os.path.exists(f"/proc/{worker}")


@pytest.mark.slow
def test_a_backend_that_hangs_does_not_prevent_stopping(origin, serve):
    over = threading.Event()

    def vault(request):
        if "revoke" in request.target:
            over.wait(3 * PATIENCE)
        return Reply(200, {"lease_id": "db/creds/ci/1", "lease_duration": 3600,
                           "data": {"password": "leased-password"}})

    backend = origin("vault.test", vault)
    origin("api.test")
    gateway = serve({
        "allow": [{"url": "api.test", "inject": {"headers": {"X-Key": "${db}"}}}],
        "secrets": {"db": {"vault_lease": "db/creds/ci", "key": "password"}},
        "backends": {"vault": {"address": "https://vault.test", "token": {"env": "LOGIN"}}},
    }, env={"LOGIN": "vault-login"})
    assert gateway.get("https://api.test/").status == 200
    gateway.send_signal(signal.SIGTERM)
    gateway.wait()
    over.set()
    assert "revoke" in backend.requests[-1].target
    assert "expire" in gateway.stderr and "leased-password" not in gateway.stderr


def test_a_record_that_goes_nowhere_is_pointed_out(serve):
    gateway = serve({"gateway": {"audit": None}}, prefix=["sh", "-c", 'exec "$@" >&-', "sh"])
    assert "no event is kept" in gateway.stderr
    assert "no event is kept" not in serve({"gateway": {"audit": None}}).stderr


def test_a_slow_reader_of_the_record_does_not_hold_the_keeper_up(serve, cleanup):
    unread, output = (cleanup.enter_context(open(fd, mode)) for fd, mode in zip(os.pipe(), "rw"))
    gateway = serve({"gateway": {"audit": None}}, listen=["control"], pass_fds=[output.fileno()],
                    prefix=["sh", "-c", f'exec "$@" >/dev/fd/{output.fileno()}', "sh"])
    wire = gateway.connect()
    for _ in range(400):
        wire.request("GET", SELF, "yett.internal")
    with Control(gateway.control) as control:
        control.attach("job")
        began = time.monotonic()
        assert control.ask("detach")["type"] == "detached"
        assert time.monotonic() - began < 1.9, "it waited out the audit's two seconds"
    wire.close()
    output.close()
    gateway.send_signal(signal.SIGTERM)
    assert unread.read().count('"type":"http"') == 400


def test_a_ca_key_that_all_can_read_is_pointed_out(serve):
    gateway = serve({})
    assert "open to every user" not in gateway.stderr
    os.chmod(gateway.ca.key, 0o644)
    assert gateway.reload()["event"] == "applied"
    assert f"{gateway.ca.key} is open to every user" in gateway.stderr


@pytest.mark.parametrize("connections, warned", [(447, False), (448, True)])
def test_a_limit_that_lets_one_sandbox_take_all_is_pointed_out(serve, connections, warned):
    gateway = serve({"gateway": {"limits": {"connections": connections}}}, listen=["control"],
                    prefix=["prlimit", "--nofile=1024"])
    assert ("one sandbox may take most of them" in gateway.stderr) == warned


@pytest.mark.parametrize("command", [["token", "mint", "--id", "job"], ["env"], ["serve"]])
def test_a_command_that_may_hold_a_key_cannot_be_dumped(binary, tmp_path, command):
    need_root()
    policy = tmp_path / "policy.yaml"
    os.mkfifo(policy, 0o644)
    argv = isolation.unprivileged([binary, *command, "--policy", policy])
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as process, open(policy, "w"):
        # The kernel gives root the /proc files of a process that is not dumpable.
        assert os.stat(f"/proc/{process.pid}/mem").st_uid == 0

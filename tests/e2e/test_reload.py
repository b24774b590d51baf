"""Reloading: all of it or none of it, and without disturbing traffic."""
import os
import shutil
import signal
import subprocess

import pytest

from harness import need, pki
from harness.control import Control
from harness.load import Load
from harness.process import PATIENCE, descriptors, memory, wait_until


def injecting(key_file, **more):
    return {"secrets": {"key": {"file": key_file}}, **more,
            "allow": [{"url": "https://api.test/**", "inject": {"headers": {"X-Key": "${key}"}}}]}


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_text("first-key-value")
    return tmp_path / "key"


def test_open_connections_get_the_new_policy_on_every_thread(origin, serve):
    origin("api.test")
    two = {"gateway": {"workers": 2}}
    gateway = serve({"allow": ["https://api.test/old"], **two})
    wires = [gateway.tls("api.test") for _ in range(2)]
    assert gateway.reload({"allow": ["https://api.test/new"], **two})["event"] == "applied"
    for wire in wires:
        assert wire.request("GET", "/new", "api.test").status == 200
        assert wire.request("GET", "/old", "api.test").status == 403


def test_broken_yaml_keeps_the_old_policy_and_gives_the_line(origin, serve):
    origin("api.test")
    gateway = serve({"allow": ["api.test"], "deny": ["https://api.test/private"]})
    event = gateway.reload("allow:\n  - api.test\n\tdeny: []\n")
    assert event["event"] == "failed" and f"{gateway.policy_path}:3:" in event["reason"]
    wait_until(lambda: event["reason"] in gateway.stderr)
    assert gateway.get("https://api.test/private").status == 403
    assert gateway.get("https://api.test/").status == 200


@pytest.mark.parametrize("changes, words", [
    ({"secrets": {"key": {"env": "ABSENT"}}}, "ABSENT"),
    ({"gateway": {"workers": 2}}, "gateway.workers"),
    ({"gateway": {"listen": {"proxy": "127.0.0.1:1"}}}, "gateway.listen.proxy"),
    ({"gateway": {"listen": {"control": "new.sock"}}}, "gateway.listen.control"),
    ({"gateway": {"ca": {"cert": "absent.crt", "key": "absent.key"}}}, "absent."),
    ({"gateway": {"audit": "/dev/null/audit"}}, "/dev/null/audit"),
])
def test_a_reload_that_fails_anywhere_changes_nothing(origin, serve, changes, words):
    origin(["old.test", "new.test"])
    gateway = serve({"allow": ["old.test"]})
    event = gateway.reload({"allow": ["new.test"], **changes})
    assert event["event"] == "failed" and words in event["reason"]
    assert [gateway.get(f"https://{host}.test/").status for host in ("old", "new")] == [200, 403]
    assert gateway.reload({"allow": ["new.test"]})["event"] == "applied"


def test_what_only_the_worker_can_refuse_changes_nothing_either(origin, serve, ca, tmp_path):
    origin(["old.test", "new.test"])
    gateway = serve({"allow": ["old.test"]})
    mismatched = {"address": f"127.0.0.1:{gateway.port}", "cert": ca.cert, "key": gateway.ca.key}
    event = gateway.reload({"allow": ["new.test"], "gateway": {
        "audit": tmp_path / "moved.jsonl", "listen": {"proxy": mismatched}}})
    assert event["event"] == "failed" and str(gateway.ca.key) in event["reason"]
    assert gateway.get("https://old.test/").status == 200
    assert gateway.audit.wait(type="http")["status"] == 200


def test_secrets_are_read_again(origin, serve, key_file):
    api = origin("api.test")
    gateway = serve(injecting(key_file))
    wire = gateway.tls("api.test")
    wire.request("GET", "/", "api.test")
    key_file.write_text("second-key-value")
    gateway.reload()
    wire.request("GET", "/", "api.test")
    assert [request.headers["x-key"] for request in api.requests] == [
        "first-key-value", "second-key-value"]


def test_the_ca_rotates_and_open_connections_go_on(origin, serve, tmp_path):
    origin("api.test")
    gateway = serve({"allow": ["api.test"]})
    before = gateway.tls("api.test")
    following = pki.Authority(tmp_path / "following")
    shutil.copyfile(following.cert, gateway.ca.cert)
    shutil.copyfile(following.key, gateway.ca.key)
    assert gateway.reload()["event"] == "applied"
    after = gateway.tls("api.test", ca_file=following.cert)
    assert [wire.request("GET", "/", "api.test").status for wire in (before, after)] == [200, 200]


def test_the_audit_is_reopened_even_if_the_policy_is_broken(serve, tmp_path):
    gateway = serve({})
    gateway.audit.wait(event="gateway_started")
    gateway.audit.path.rename(tmp_path / "rotated")
    assert gateway.reload("allow: [")["event"] == "failed"
    assert "gateway_started" not in gateway.audit.text
    assert '"reload"' not in (tmp_path / "rotated").read_text()


def test_traffic_goes_on_while_the_policy_is_slow_to_read(origin, serve):
    origin(["old.test", "new.test"])
    gateway = serve({"allow": ["old.test"]})
    text = gateway.policy_path.read_text()
    gateway.policy_path.unlink()
    os.mkfifo(gateway.policy_path)
    gateway.send_signal(signal.SIGHUP)
    with open(gateway.policy_path, "w") as pipe:
        # A first visit needs a leaf, so the keeper is answering too.
        assert gateway.get("https://old.test/").status == 200
        pipe.write(text.replace("- old.test", "- new.test"))
    assert gateway.audit.wait(type="reload")["event"] == "applied"
    assert gateway.get("https://new.test/").status == 200


def test_a_reload_that_is_stuck_does_not_prevent_stopping(serve):
    gateway = serve({"secrets": {"slow": {"command": ["echo", "first-value"]}}})
    gateway.site.write_policy({"secrets": {"slow": {"command": [
        "sh", "-c", f"touch {gateway.path}/begun; exec sleep 60"]}}},
        gateway.policy_path, gateway._defaults)
    gateway.send_signal(signal.SIGHUP)
    wait_until((gateway.path / "begun").exists)
    assert gateway.stop() == 0


def test_the_reload_command_reports_the_outcome(serve, yett):
    gateway = serve({}, listen=["control"])
    assert yett("reload", "--gateway", gateway.control).returncode == 0
    gateway.policy_path.write_text("version: 1\nallw: []\n")
    done = yett("reload", "--gateway", gateway.control)
    assert done.returncode == 2 and f"{gateway.policy_path}:2:1" in done.stderr


@pytest.mark.parametrize("arguments, status, words", [
    (["nobody"], 1, "no run"), (["--gateway", "absent.sock"], 1, "absent.sock"), ([], 2, "id"),
])
def test_the_reload_command_needs_a_gateway(yett, arguments, status, words):
    done = yett("reload", *arguments)
    assert done.returncode == status and words in done.stderr


@pytest.mark.parametrize("first", ["true", "$ASK"], ids=["before any traffic", "after traffic"])
def test_a_run_is_reloaded_by_its_id(origin, run, yett, site, first):
    origin(["flag.test", "new.test"])
    path = site.write_policy({})
    ask = f"{need('curl')} -s -o /dev/null -w %{{http_code}},"
    script = f"ASK='{ask} https://new.test/'; {first}; echo ready; read go; $ASK; " \
             f"{ask} https://flag.test/"
    sandbox = run.start(script, "--id", "agent", "--policy", path, "--allow", "flag.test",
                        stdin=subprocess.PIPE)
    wait_until(lambda: "ready" in sandbox.stdout)
    site.write_policy({"allow": ["new.test"]}, path)
    assert yett("reload", "agent", unprivileged=True).returncode == 0
    sandbox.process.communicate(b"\n", timeout=PATIENCE)
    assert sandbox.stdout.endswith("ready\n200,200,")
    assert sandbox.audit.wait(type="reload")["sandbox"] == "agent"


def test_a_run_refuses_a_bad_client_key_before_any_traffic(run, yett, site, ca):
    path = site.write_policy({})
    sandbox = run.start("echo ready; read go", "--id", "agent", "--policy", path,
                        stdin=subprocess.PIPE)
    wait_until(lambda: "ready" in sandbox.stdout)
    site.write_policy({"gateway": {"upstream": {"client_certificates": [
        {"host": "a.test", "cert": ca.cert, "key": ca.cert}]}}}, path)
    done = yett("reload", "agent", unprivileged=True)
    assert done.returncode == 2 and "client_certificates" in done.stderr
    sandbox.process.communicate(b"\n", timeout=PATIENCE)
    assert sandbox.wait() == 0


def test_a_thousand_reloads_under_load(origin, serve, key_file):
    api = origin("api.test")
    gateway = serve(injecting(key_file, gateway={"workers": 2}), listen=["control"])
    text = gateway.policy_path.read_text()
    processes = [gateway.pid, gateway.worker_pid]
    # A sanitizer holds freed memory back, but at the exit it reports a single lost block.
    sanitized = memory(gateway.pid, "VmSize") > 1 << 40
    # The worker's malloc caches grow by nearly 1 KiB a reload until about the 800th.
    rounds = (30, 70) if sanitized else (800, 400)

    def requester():
        wire = gateway.tls("api.test")

        def step():
            assert wire.request("GET", "/", "api.test").status == 200
        return step

    def reload(times):
        for i in range(times):
            gateway.policy_path.write_text(f"{text}deny: [host{i}.test]\n")
            assert control.ask("reload")["type"] == "reloaded"
        return [(memory(pid), descriptors(pid)) for pid in processes]

    with Control(gateway.control) as control, Load(requester(), requester()) as load:
        wait_until(lambda: load.count > 50)
        early, late = map(reload, rounds)
    for (memory_early, open_early), (memory_late, open_late) in zip(early, late):
        assert abs(open_late - open_early) <= 2
        assert sanitized or memory_late - memory_early < rounds[1] * 1024
    assert gateway.stop() == 0
    assert len(gateway.audit.events(type="reload", event="applied")) == sum(rounds)
    assert len(gateway.audit.events(type="http")) == len(api.requests) == load.count
    assert {request.headers["x-key"] for request in api.requests} == {"first-key-value"}

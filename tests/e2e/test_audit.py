"""The record that a gateway or a run writes, and what a run says of it."""
import contextlib
import json
import os
import shlex
import signal
import subprocess
import time

from harness import need, need_root
from harness.audit import Audit
from harness.process import wait_until


def fill(disk):
    with contextlib.suppress(OSError):
        (disk / "ballast").write_bytes(bytes(1 << 20))


def test_an_event_is_in_a_private_file_within_100_ms(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"]})
    delays = []
    for number in range(21):
        gateway.get(f"http://a.test/{number}")
        answered = time.monotonic()
        while f"a.test/{number}" not in gateway.audit.text and time.monotonic() < answered + 5:
            time.sleep(0.002)
        delays.append(time.monotonic() - answered)
    assert sorted(delays)[10] < 0.1
    assert gateway.audit.path.stat().st_mode & 0o777 == 0o600


def test_any_bytes_in_a_request_leave_valid_bounded_lines(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"]})
    for target in (b"/\xff\xc2\"\\", b"/\x1b[2J", b"/" + b"\xff" * 15_000):
        with gateway.connect() as wire:
            wire.send(b"GET http://a.test" + target + b" HTTP/1.1\r\nHost: a.test\r\n\r\n")
            wire.read_response()
    assert gateway.stop() == 0
    lines = gateway.audit.path.read_bytes().splitlines()
    events = [json.loads(line.decode("utf-8", "strict")) for line in lines]
    assert all(list(one)[:4] == ["v", "ts", "sandbox", "type"] for one in events)
    assert sum(one["type"] == "http" for one in events) == 3 and max(map(len, lines)) < 65536


def test_a_full_disk_stops_requests_until_there_is_space_and_loses_no_event(
        origin, serve, small_disk):
    server = origin("a.test", tls=False)
    record = Audit(small_disk / "audit.jsonl")
    gateway = serve({"allow": ["http://a.test"], "gateway": {"audit": record.path}})
    statuses = []

    def ask():
        statuses.append(gateway.get("http://a.test/").status)
        return statuses[-1]

    fill(small_disk)
    wait_until(lambda: ask() == 503, "the full disk to be noticed")
    assert gateway.get("http://a.test/").json()["error"] == "audit_unavailable"
    statuses.append(503)
    assert gateway.admin("/readyz").status == 503
    (small_disk / "ballast").unlink()
    wait_until(lambda: ask() == 200, "service to return")

    assert gateway.stop() == 0 and gateway.stderr.count("No space left on device") == 1
    assert [one["status"] for one in record.events(type="http")] == statuses
    assert len(server.requests) == statuses.count(200)


def test_a_policy_may_prefer_service_to_the_record(origin, serve, small_disk):
    origin("a.test", tls=False)
    audit = {"file": small_disk / "audit.jsonl", "on_error": "allow"}
    fill(small_disk)
    gateway = serve({"allow": ["http://a.test"], "gateway": {"audit": audit}})
    gateway.get("http://a.test/")
    wait_until(lambda: "No space left" in gateway.stderr, "the full disk to be noticed")
    assert gateway.get("http://a.test/").status == 200
    (small_disk / "ballast").unlink()
    Audit(audit["file"]).wait_for(2, type="http")


def test_rotation_loses_no_event(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"]})
    gateway.get("http://a.test/before")
    old = Audit(gateway.audit.path.rename(gateway.path / "old.jsonl"))
    gateway.send_signal(signal.SIGHUP)
    gateway.audit.wait(type="reload")
    gateway.get("http://a.test/after")
    gateway.audit.wait(url="http://a.test/after")
    assert len(old.events(type="http") + gateway.audit.events(type="http")) == 2


def test_a_command_does_not_run_without_a_record(run):
    done = run("echo ran", "--audit", "missing/audit.jsonl", audit=False)
    assert (done.returncode, done.stdout) == (125, "")
    assert "missing/audit.jsonl: No such file" in done.stderr


def test_a_user_with_no_home_still_gets_a_private_record(binary):
    script = """
        exec 3<"$0"; mount -t tmpfs tmpfs /tmp; cat <&3 >/tmp/yett; chmod 755 /tmp/yett; cd /
        as_user() { setpriv --reuid=4242 --regid=4242 --clear-groups env -i HOME=/none "$@"; }
        as_user /tmp/yett run --id homeless -- /bin/true
        as_user /tmp/yett log --json | grep -c homeless.*exit
        stat -c %a /tmp/yett-runs-4242
        chown 4243 /tmp/yett-runs-4242
        as_user /tmp/yett run -- /bin/echo ran || echo $?"""
    need_root()
    done = subprocess.run(["unshare", "--mount", "sh", "-ec", script, binary], text=True,
                          capture_output=True, timeout=60)
    assert done.stdout.split() == ["1", "700", "125"], done.stderr
    assert "is not this user's alone" in done.stderr


def test_a_run_ends_by_naming_its_refusals_with_flags_that_work(origin, run):
    origin(["a.test", "b.test"])
    work = f"{need('curl')} -s https://a.test/no?q=1 https://a.test/no https://b.test/ >/dev/null"
    done = run(work, "--allow", "https://a.test/yes", policy={})
    assert "  GET https://a.test/no (2 times)\n" in done.stderr
    assert "  lookup of b.test" in done.stderr

    hints = [shlex.split(line) for line in done.stderr.splitlines() if "--allow" in line]
    flags = [word for hint in hints for word in hint[hint.index("--allow"):][:2]]
    assert len(flags) == 4 and run(work, *flags, policy={}).stderr == ""
    assert run(work, "--quiet", policy={}).stderr == ""


def test_lookups_that_programs_make_in_passing_are_recorded_but_not_summarised(run):
    done = run(f"{need('dig')} +short _http._tcp.a.test SRV -x 192.0.2.1 -q data.b.test -t PTR",
               policy={"allow": ["a.test"]})
    assert len(done.audit.events(type="dns", verdict="deny")) == 3
    assert "1 attempt was refused:\n  lookup of data.b.test\n" in done.stderr


def test_verbose_shows_events_while_the_command_runs(origin, run):
    origin("a.test")
    sandbox = run.start(f"{need('curl')} -s https://a.test/x; read line", "--verbose",
                        policy={"allow": ["a.test"]}, stdin=subprocess.PIPE)
    wait_until(lambda: "allow GET https://a.test/x 200" in sandbox.stderr, lambda: sandbox.stderr)
    os.write(sandbox.process.stdin.fileno(), b"\n")
    assert sandbox.wait() == 0 and "\x1b" not in sandbox.stderr


def test_verbose_cuts_a_line_that_a_pipe_would_not_take_at_once(run):
    done = run(["true", *["é" * 300] * 20], "--verbose", policy={})
    line = next(line for line in done.stderr.splitlines() if " start " in line)
    assert line.endswith("...") and 4090 < len(line.encode()) < 4096


def test_log_finds_the_latest_run_or_a_named_one(run, yett, site):
    for name in ("first", "second"):
        assert run("true", "--id", name, audit=False).returncode == 0

    def sandboxes(*flags):
        lines = yett("log", "--json", *flags).stdout.splitlines()
        return {json.loads(line)["sandbox"] for line in lines}

    assert (sandboxes(), sandboxes("--run", "first")) == ({"second"}, {"first"})
    assert (site.home / ".local/state/yett/runs").stat().st_mode & 0o777 == 0o700

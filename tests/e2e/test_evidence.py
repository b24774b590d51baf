"""The record's hash chain, and `yett log --verify`."""
import hashlib
import json
import random
import re
import shutil
import signal
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from harness import isolation, need
from harness.audit import Audit
from harness.process import wait_until
from harness.records import sample_run, write_record


@pytest.fixture
def verify(yett):
    def check(*arguments, **options):
        done = yett("log", "--verify", *arguments, **options)
        return done.returncode, done.stdout + done.stderr
    return check


def refuse(gateway, count=1):
    """Adds that many events, quickly enough that they share batches."""
    with gateway.connect() as wire:
        for number in range(count):
            wire.request("GET", f"http://a.test/{number}", "a.test")


def record_of(serve, count=1, **audit):
    gateway = serve({"gateway": {"audit": audit}} if audit else {})
    refuse(gateway, count)
    assert gateway.stop() == 0
    return audit.get("file", gateway.audit.path)


def make_key(path):
    subprocess.run([need("openssl"), "genpkey", "-algorithm", "ed25519", "-out", path], check=True)
    public = path.with_suffix(".pub")
    subprocess.run([need("openssl"), "pkey", "-in", path, "-pubout", "-out", public], check=True)
    return path, public


def lines_of(path):
    return path.read_bytes().splitlines(keepends=True)


def place(text):
    return int(re.match(r"-:(\d+): ", text)[1])


def test_a_run_ends_its_chain_on_its_exit_event(run, verify, yett):
    done = run("true", audit=False)
    assert done.returncode == 0
    assert yett("log", "--verify", unprivileged=True).returncode == 0
    record = run("true").audit
    assert verify(record.path)[0] == 0 and record.events()[-1]["chain"]["end"]
    assert yett("log", record.path).stderr == ""


def test_a_long_drain_does_not_hold_back_its_events(origin, serve, verify):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["tcp://a.test:80"]})
    with gateway.tunnel("a.test:80"):
        gateway.send_signal(signal.SIGTERM)
        gateway.audit.wait(event="gateway_stopping")
        assert verify(gateway.audit.path)[0] == 4
    assert gateway.wait() == 0 and verify(gateway.audit.path)[0] == 0


def test_each_change_removal_and_swap_is_named_and_each_cut_is_seen(serve, verify):
    lines = lines_of(record_of(serve, 40))
    linked = [b'"chain"' in line for line in lines]
    assert not all(linked) and verify("-", input=b"".join(lines).decode())[0] == 0

    def check(edited):
        return verify("-", input=b"".join(edited).decode())

    exact = 0
    for at, line in enumerate(lines):
        before, after = lines[:at], lines[at + 1:]
        status, text = check([*before, line.replace(b'"ts":"2', b'"ts":"1'), *after])
        assert status == 1, text
        exact += place(text) == at + 1
        assert check(before)[0] == 4
        assert check([*before, line[:len(line) // 2]])[0] == 4
        assert check([*before, line, line, *after])[0] == 1
        if after:
            for edited in ([*before, *after], [*before, after[0], line, *after[1:]]):
                status, text = check(edited)
                assert status == 1, text
                assert at + 1 <= place(text) <= at + 2 or linked[at], text
    assert exact >= len(lines) - 1, "a checksum of 16 bits misses one change in 65,536"


def test_no_change_of_one_byte_passes(serve, verify, tmp_path):
    key, _ = make_key(tmp_path / "audit.key")
    text = record_of(serve, 3, file=tmp_path / "audit.jsonl", key=key).read_text()
    chance = random.Random(1)
    for at in chance.sample(range(len(text) - 1), 120):
        byte = chance.choice([one for one in '01afA" }' if one != text[at]])
        status, found = verify("-", input=text[:at] + byte + text[at + 1:])
        assert status in (1, 4), (at, byte, found)


def test_the_documented_format_is_enough_to_check_a_record(serve, tmp_path):
    key, _ = make_key(tmp_path / "audit.key")
    previous, batch, count = b"", b"", 0
    lines = lines_of(record_of(serve, 20, file=tmp_path / "audit.jsonl", key=key))
    for line in lines:
        batch += line
        if link := json.loads(line).get("chain"):
            hashed = previous + batch[:batch.rindex(b',"hash":')]
            previous = hashlib.sha256(hashed).hexdigest().encode()
            assert (link["hash"].encode(), link["seq"]) == (previous, count)
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(link["key"])).verify(
                bytes.fromhex(link["sig"]), b"yett audit chain 1 " + previous)
            count, batch = count + len(link["sums"]) // 4, b""
    assert count == len(lines) and link["end"]


def test_a_key_tells_the_gateways_record_from_anothers(serve, verify, tmp_path):
    key, public = make_key(tmp_path / "audit.key")
    other, other_public = make_key(tmp_path / "other.key")
    signed = record_of(serve, file=tmp_path / "signed.jsonl", key=key)
    assert verify("--key", public, signed)[0] == 0
    assert "whose is not checked" in verify(signed)[1]
    status, text = verify("--key", other_public, signed)
    assert status == 1 and "signed.jsonl:1: this line is signed by a key that was not" in text
    status, text = verify("--key", public, record_of(serve))
    assert status == 1 and "is not signed" in text

    audit = {"file": tmp_path / "both.jsonl", "key": key}
    gateway = serve({"gateway": {"audit": audit}})
    gateway.audit = Audit(audit["file"])
    gateway.audit.wait(event="gateway_started")
    failed = gateway.reload({"gateway": {"audit": {**audit, "key": public}}})
    assert "openssl genpkey -algorithm ed25519" in failed["reason"]
    assert gateway.reload({"gateway": {"audit": {**audit, "key": other}}})["event"] == "applied"
    assert gateway.stop() == 0
    assert verify("--key", public, audit["file"])[0] == 1
    assert verify("--key", public, "--key", other_public, audit["file"])[0] == 0


def test_the_sandbox_cannot_read_the_key(run, tmp_path):
    work = isolation.user_directory(tmp_path / "work")
    key, _ = make_key(work / "audit.key")
    shutil.chown(key, isolation.UID)
    done = run("cat audit.pub audit.key", "--workspace", work,
               policy={"gateway": {"audit": {"key": key}}})
    assert "PUBLIC KEY" in done.stdout and "PRIVATE KEY" not in done.stdout
    assert "sig" in done.audit.events()[0]["chain"]


@pytest.mark.parametrize("how", ["copytruncate", "create"])
def test_the_chain_crosses_logrotate(serve, verify, tmp_path, how):
    gateway = serve({})
    path, settings = gateway.audit.path, tmp_path / "logrotate.conf"
    script = f"postrotate\nkill -HUP {gateway.pid}\nendscript\n" if how == "create" else ""
    settings.write_text(f"{path} {{\nrotate 5\n{how}\n{script}}}\n")
    for _ in range(2):
        refuse(gateway, 5)
        gateway.audit.wait_for(5, type="http")
        subprocess.run([need("logrotate"), "-f", "-s", tmp_path / "state", settings], check=True)
        if script:
            gateway.audit.wait(type="reload")
    refuse(gateway)
    gateway.audit.wait(type="http")
    assert verify(path)[0] == 4
    assert gateway.stop() == 0

    first, second = f"{path}.2", f"{path}.1"
    assert verify(first, second, path)[0] == 0
    status, text = verify(second, path)
    assert status == 0 and "begins after a rotation" in text
    assert verify(first, second)[0] == 4
    assert verify(second, first, path)[0] == 1
    status, text = verify(first, path)
    assert status == 1 and "audit.jsonl:1: the file before this one is missing" in text
    assert verify("-", input=b"".join(lines_of(path)[1:]).decode())[0] == 1


def test_runs_that_share_a_file_are_chained_to_one_another(run, verify, tmp_path):
    path = tmp_path / "shared.jsonl"
    command = "for i in 1 2 3 4 5; do getent hosts $i.test; sleep 0.03; done; true"
    for name in "abc":
        run("true", "--id", name, "--audit", path, audit=False)
    for one in [run.start(command, "--audit", path, audit=False) for _ in range(3)]:
        assert one.wait() == 0
    assert verify(path)[0] == 0
    for name in "ab":
        kept = [line for line in lines_of(path) if json.loads(line)["sandbox"] != name]
        assert verify("-", input=b"".join(kept).decode())[0] == 1


def test_a_gateway_that_was_killed_is_cut_short_though_another_goes_on(serve, verify, tmp_path):
    record = Audit(tmp_path / "audit.jsonl")
    gateway = serve({"gateway": {"audit": record.path}})
    refuse(gateway)
    record.wait(type="http")
    gateway.stop(signal.SIGKILL)
    with record.path.open("a") as file:
        file.write('{"v":1,"ts":"2026-')
    record_of(serve, file=record.path)
    status, text = verify(record.path)
    assert status == 4 and "audit.jsonl:2: the chain stops here" in text
    assert verify("-", input=b"".join(lines_of(record.path)[:1] + lines_of(record.path)[2:])
                  .decode())[0] == 1


def test_an_old_record_has_no_chain_and_can_be_continued(serve, verify, yett, tmp_path):
    path = write_record(tmp_path / "audit.jsonl", sample_run())
    old = len(lines_of(path))
    status, text = verify(path)
    assert status == 3 and "has no chain" in text
    record_of(serve, file=path)
    status, text = verify(path)
    assert status == 3 and f"lines that no chain covers: {old}\n" in text
    assert yett("log", path).stderr == ""
    assert verify("-", input=path.read_text().replace("a.test/0", "a.test/1"))[0] == 1


def test_standard_output_is_chained_and_survives_other_line_ends(serve, verify):
    gateway = serve({"gateway": {"audit": "stdout"}}, stdout=subprocess.PIPE)
    refuse(gateway, 3)
    assert gateway.stop() == 0
    text = gateway.process.stdout.read().decode()
    assert verify("-", input=text)[0] == 0
    assert verify("-", input="\ufeff" + text.replace("\n", "\r\n"))[0] == 0
    assert verify("-", input=text + '{"ts":"2026-01-02T03:04:05Z","type":"dns"}\n')[0] == 1


def test_a_full_disk_leaves_the_chain_whole(serve, verify, small_disk):
    record = Audit(small_disk / "audit.jsonl")
    gateway = serve({"gateway": {"audit": {"file": record.path, "on_error": "allow"}}})
    record.wait(event="gateway_started")
    with pytest.raises(OSError):
        (small_disk / "ballast").write_bytes(bytes(1 << 20))
    refuse(gateway, 60)
    wait_until(lambda: "No space left" in gateway.stderr, "the full disk to be noticed")
    (small_disk / "ballast").unlink()
    assert gateway.stop() == 0
    assert verify(record.path)[0] == 0 and len(record.events(type="http")) == 60


@pytest.mark.parametrize("sync", ["50ms", None])
def test_the_file_is_synced_only_if_asked(serve, spawn, tmp_path, small_disk, sync):
    """In memory, since a busy disk can take longer to sync than a gateway waits as it stops."""
    record, calls = Audit(small_disk / "audit.jsonl"), tmp_path / "calls"
    gateway = serve({"gateway": {"audit": {"file": record.path, "sync": sync}}})
    tracer = spawn([need("strace"), "-fy", "-e", "fdatasync", "-o", calls, "-p", str(gateway.pid)])
    wait_until(lambda: "attached" in tracer.stderr, "strace to attach")
    # The keeper is not dumpable, so only root can read the names of its files.
    call = "audit.jsonl" if isolation.IS_ROOT else "fdatasync("
    for count in (1, 2):
        refuse(gateway)
        record.wait_for(count, type="http")
        wait_until(lambda: not sync or calls.read_text().count(call) >= count, "a sync")
    tracer.stop()
    assert ("fdatasync" in calls.read_text()) == bool(sync)


@pytest.mark.parametrize("arguments, content, message", [
    (["missing"], b"", "No such file"), (["file"], b"\x1f\x8b\x08", "zcat"),
    (["file"], b"hello\n", "is no audit file"), (["--follow", "file"], b"", "takes no --follow"),
    (["--key", "file", "file"], b"", "is not an Ed25519 key")])
def test_what_cannot_be_verified_exits_2(verify, tmp_path, arguments, content, message):
    (tmp_path / "file").write_bytes(content)
    status, text = verify(*arguments)
    assert status == 2 and message in text

"""`yett log`, on records that the tests write."""
import gzip
import json
import os
import re
import subprocess

import pytest

from harness.process import memory, wait_until
from harness.records import HOSTILE_NAME, HOSTILE_TEXT, event, sample_run, write_record


@pytest.fixture
def record(tmp_path):
    return write_record(tmp_path / "audit.jsonl", sample_run())


def test_each_event_is_one_readable_line(yett, record):
    done = yett("log", record)
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr, len(lines)) == (0, "", len(sample_run()))
    assert lines[2] == ("2026-01-02 03:00:01.000 one      http      allow POST "
                        "https://llm.test/v1/chat 200 duration=1.2s up=100B down=2.0KiB "
                        "secrets=[key]")
    assert lines[4].endswith("deny  A evil.test x7 | no rule allows this name | --allow evil.test")


@pytest.mark.parametrize("flags, types", [
    (["--verdict", "deny"], ["dns", "http", "syscall"]),
    (["--type", "llm,file", "--type", "tcp"], ["llm", "tcp", "file"]),
    (["--sandbox", "two"], ["tcp"]),
    (["--host", "LLM.test."], ["dns", "http", "llm", "http"]),
    (["--host", "*l.test", "--host", "db.test"], ["dns", "tcp"]),
    (["--host", "llm.test", "--verdict", "deny"], ["http"]),
])
def test_filters(yett, record, flags, types):
    lines = yett("log", "--json", *flags, record).stdout.splitlines()
    assert [json.loads(line)["type"] for line in lines] == types


def test_summary_adds_up_by_host(yett, record):
    rows = [line.split() for line in yett("log", "--summary", record).stdout.splitlines()]
    assert rows[1:] == [
        ["evil.test", "-", "7", "-", "-", "-", "-", "-"],
        ["llm.test", "1", "1", "100B", "2.0KiB", "1000", "50", "$0.2500"],
        ["db.test", "1", "-", "10B", "20B", "-", "-", "-"],
        ["total", "2", "8", "110B", "2.0KiB", "1000", "50", "$0.2500"]]
    total = json.loads(yett("log", "--summary", "--json", record).stdout)["total"]
    assert total == {"allowed": 2, "refused": 8, "bytes_up": 110, "bytes_down": 2068,
                     "input_tokens": 1000, "output_tokens": 50, "usd": 0.25}


@pytest.mark.parametrize("flags", [[], ["--json"], ["--summary"], ["--color", "always"]])
def test_no_text_in_a_record_reaches_the_terminal_raw(yett, tmp_path, flags):
    hostile = event(0, HOSTILE_TEXT, sandbox=HOSTILE_TEXT, verdict=HOSTILE_TEXT, url=HOSTILE_TEXT,
                    hint=HOSTILE_TEXT, argv=[HOSTILE_TEXT, {HOSTILE_NAME: 1}], **{HOSTILE_NAME: 1})
    done = yett("log", *flags, write_record(tmp_path / "audit.jsonl", [hostile]))
    assert ("\x1b[36m" in done.stdout) == ("always" in flags)
    shown = re.sub(r"\x1b\[[0-9;]+m", "", done.stdout) if "always" in flags else done.stdout
    assert done.returncode == 0 and re.fullmatch(r"[ -~\n]+", shown + done.stderr)
    assert len(shown.splitlines()) == (2 if "--summary" in flags else 1)
    if "--json" in flags:
        assert json.loads(shown) == hostile


def test_damage_and_unknown_types_are_warnings(yett, record):
    with record.open("a") as file:
        file.write("x" * 3_000_000 + "\n[]\n" + 2 * (json.dumps(event(9, "novel", a=1)) + "\n"))
        file.write('{"v":1,"ts":"2026-01-')
    done = yett("log", record)
    assert done.returncode == 0 and done.stdout.splitlines()[-1].split()[-2:] == ["novel", "a=1"]
    assert [line.split(": ")[-1] for line in done.stderr.splitlines()] == [
        "skipped a line that is longer than any event",
        "skipped a line that is no audit event, since it is not one JSON object in UTF-8",
        'unknown event type "novel"', "skipped a last line that is torn"]


@pytest.mark.parametrize("command", [["log", "--summary"], ["learn"]])
def test_a_record_reads_the_same_as_other_programs_save_it(yett, record, command):
    expected = yett(*command, record).stdout
    lines = [json.dumps(dict(reversed(one.items())), separators=(" , ", " : "))
             for one in sample_run()[2:]]
    record.write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    done = yett(*command, record)
    assert (done.stdout, done.stderr) == (expected, "")


@pytest.mark.parametrize("end, offset", [("\r", "Z"), ("\n", "+0000"), ("\r\n", "+00")])
def test_line_ends_and_offsets_of_other_programs_are_read(yett, record, end, offset):
    expected = yett("log", record).stdout
    lines = [json.dumps({**one, "ts": re.sub(r"(Z|\+00:00)$", offset, one["ts"])})
             for one in sample_run()]
    assert all(offset + '"' in line for line in lines)
    record.write_bytes(end.join([*lines, "junk", ""]).encode())
    done = yett("log", record)
    assert done.stdout == expected and f":{len(lines) + 1}: skipped" in done.stderr


@pytest.mark.parametrize("content, fix", [
    (json.dumps(sample_run() * 2000).encode(), "jq -c '.[]'"),
    (("[\n" + ",\n".join(map(json.dumps, sample_run())) + "\n]").encode(), "jq -c '.[]'"),
    (json.dumps(event(0, "dns"), indent=2).encode(), "jq -c ."),
    (gzip.compress(json.dumps(event(0, "dns")).encode()), "zcat"),
], ids=["array", "array_in_lines", "indented", "gzip"])
def test_another_format_is_named_with_the_way_to_convert_it(yett, record, content, fix):
    record.write_bytes(content)
    done = yett("log", "--summary", record)
    assert (done.returncode, done.stdout) == (2, "") and done.stderr.endswith(fix + "\n")


@pytest.mark.parametrize("content, status, message", [
    (json.dumps(event(0, "dns")).encode("utf-16"), 2, "it is UTF-16"),
    (json.dumps([event(0, "dns")]).encode(), 2, "not one JSON object"),
    (json.dumps(event(0, "dns", ts="2026-01-02 03:00")).encode(), 2, "no `ts` in RFC 3339"),
    (json.dumps(event(0, "")).encode(), 2, "no `type`"),
    (json.dumps(event(0, "http", verdict="Deny")).encode(), 0, '`verdict` is not "allow" or'),
    (json.dumps(event(0, "llm", input_tokens="5")).encode(), 0, "`input_tokens` is not a number"),
    (b'{"v":1,"ts":"2026-01-', 0, "a last line that is torn"),
], ids=["utf16", "array", "time", "type", "verdict", "number", "torn"])
def test_what_cannot_be_counted_is_named(yett, record, content, status, message):
    record.write_bytes(content)
    done = yett("log", "--summary", record)
    assert done.returncode == status and message in done.stderr
    assert status or done.stdout.split()[-8:] == ["total"] + ["-"] * 7


@pytest.mark.parametrize("command", [["learn"], ["report", "-o", "-"]])
def test_a_sandbox_that_the_record_lacks_is_an_error(yett, record, command):
    done = yett(*command, "--sandbox", "onw", record)
    assert (done.returncode, done.stdout) == (2, "") and 'sandbox "onw"' in done.stderr


@pytest.mark.parametrize("arguments, message", [
    (["missing"], "cannot read missing: No such file"),
    (["/etc/passwd"], "is no audit file"),
    ([], "no run has left a record"),
    (["--run", "x"], "no run named x"),
    (["a", "b"], "name one audit file"),
    (["--verdict", "denied", "-"], "--verdict is allow or deny"),
    (["--summary", "--follow", "-"], "cannot --follow"),
])
def test_bad_input_is_named(yett, arguments, message):
    done = yett("log", *arguments, input="")
    assert done.returncode == 2 and message in done.stderr


def test_following_waits_for_whole_lines_and_survives_rotation(spawn, binary, tmp_path):
    lines = [json.dumps(event(0, "dns", name=name)) + "\n" for name in "abcd"]
    path = tmp_path / "audit.jsonl"
    path.write_text(lines[0] + lines[1][:20])
    follower = spawn([binary, "log", "--follow", "--json", path])

    def wait_for(count):
        wait_until(lambda: follower.stdout == "".join(lines[:count]), lambda: follower.stdout)

    wait_for(1)
    with path.open("a") as file:
        file.write(lines[1][20:])
    wait_for(2)
    os.truncate(path, 0)
    with path.open("a") as file:
        file.write(lines[2])
    wait_for(3)
    path.rename(tmp_path / "old")
    path.write_text(lines[3])
    wait_for(4)
    assert follower.stderr == ""


@pytest.mark.parametrize("command", [["log", "--summary"], ["report", "-o", "-"], ["learn"]])
def test_memory_does_not_grow_with_the_record(binary, command):
    line = json.dumps(event(0, "http", verdict="allow", method="GET", url="https://h%d.test/%d"))

    def peak_after(numbers):
        reader.stdin.write("".join(line % (i, i) + "\n" for i in numbers))
        reader.stdin.flush()
        return memory(reader.pid, "VmHWM")

    with subprocess.Popen([binary, *command, "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                          text=True, env={"ASAN_OPTIONS": "quarantine_size_mb=0"}) as reader:
        early, late = peak_after(range(5_000)), peak_after(range(5_000, 50_000))
    assert reader.returncode == 0 and late < early * 1.1

"""The reference has every command, flag, error and type of event, and none that is gone."""
import re
import subprocess
import sys

from harness import REPOSITORY
from harness.manual import code_words
from harness.records import event, write_record

REWRITE = "run: python3 cmake/describe.py build/yett --markdown >docs/commands.md"


def test_the_help_has_each_command_in_one_group(yett):
    text = yett("--help").stdout
    assert "Other commands:" not in text, "add them to `groups` in cli/main.c"
    listed = re.findall(r"^  ([a-z]+) ", text.split("\nOptions:\n")[0], re.MULTILINE)
    built = {path.stem.removeprefix("cmd_") for path in REPOSITORY.glob("cli/cmd_*.c")}
    assert sorted(listed) == sorted(built - {"worker"})


def test_the_reference_is_what_the_help_says(binary):
    script = REPOSITORY / "cmake/describe.py"
    fresh = subprocess.check_output([sys.executable, script, binary, "--markdown"], text=True)
    assert (REPOSITORY / "docs/commands.md").read_text() == fresh, REWRITE


def test_the_reference_has_every_flag(yett):
    """This does not rely on describe.py, which could overlook a flag."""
    parts = re.split(r"^## yett (\w+)$", (REPOSITORY / "docs/commands.md").read_text(), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2]))
    assert len(sections) > 25
    for name, section in sections.items():
        if shared := re.search(r"It has the options of \[`yett (\w+)`", section):
            section = sections[shared[1]]
        options = yett(name, "--help").stdout.split("\nOptions:\n")[1].split("\n\n")[0]
        flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", options, re.MULTILINE)) - {"--help"}
        assert set(re.findall(r"^\| `(?:-\w, )?(--[\w-]+)", section, re.MULTILINE)) == flags, name


def test_every_error_has_its_status_a_cause_and_a_fix():
    faults = re.findall(r'X\(\w+, (\d+), "(\w+)"', (REPOSITORY / "base/fault.h").read_text())
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| [^|]+ \| [^|]+ \|$",
                      (REPOSITORY / "docs/errors.md").read_text(), re.MULTILINE)
    assert len(faults) > 45
    assert sorted(rows) == sorted((name, status) for status, name in faults)


def test_the_reference_has_every_preset():
    assert {path.stem for path in REPOSITORY.glob("policy/data/*.yaml")} <= code_words("policy")


def test_the_reference_has_every_type_of_event():
    types = re.findall(r'X\(\w+, "(\w+)"\)', (REPOSITORY / "audit/read/event.h").read_text())
    first_cells = re.findall(r"^\| ([^|]+) \|", (REPOSITORY / "docs/audit.md").read_text(), re.M)
    assert len(types) > 10 and set(types) <= set(re.findall(r"`(\w+)`", " ".join(first_cells)))


def test_yett_log_knows_every_type_of_event_in_the_reference(yett, tmp_path):
    table = (REPOSITORY / "docs/audit.md").read_text().split("| `type` |")[1].split("\n\n")[0]
    types = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]+) \|", table, re.MULTILINE)))
    record = write_record(tmp_path / "audit.jsonl", [event(0, name) for name in types])
    done = yett("log", "--type", ",".join(types), record)
    assert len(types) > 10 and (done.stderr, len(done.stdout.splitlines())) == ("", len(types))

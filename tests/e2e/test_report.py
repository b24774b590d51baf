"""`yett report`, with its page in a real browser."""
import itertools
import json
import random

import pytest

from harness import agent_run
from harness.browser import Browser
from harness.page import assert_readable, assert_totals_equal_summary, lanes, table, totals
from harness.process import wait_until
from harness.records import HOSTILE_NAME, HOSTILE_TEXT, event, sample_run, write_record


@pytest.fixture(scope="module")
def browser(session_path):
    with Browser(session_path / "report-profile") as opened:
        yield opened


@pytest.fixture
def show(yett, browser, tmp_path):
    """Opens the report on some events. The page must raise no error and load nothing else."""
    page = tmp_path / "report.html"

    def opened(events, *flags, scheme="light", width=1280):
        done = yett("report", write_record(tmp_path / "audit.jsonl", events), "-o", page, *flags)
        assert done.returncode == 0, done.stderr
        browser.resize(width)
        browser.open(page, scheme)
        return page

    yield opened
    assert browser.errors == [] and browser.requested_urls == [page.as_uri()]


def test_the_page_shows_the_whole_run(show, browser):
    assert show(sample_run()).stat().st_mode & 0o777 == 0o600
    assert totals(browser) == {"Requests": "2", "Refused": "8", "Sent": "110 B",
                               "Received": "2.0 KiB", "Tokens in": "1,000", "Tokens out": "50",
                               "Cost": "$0.2500", "Files changed": "1"}
    assert lanes(browser) == {
        "Network": "3", "DNS": "8", "LLM calls": "1", "System calls": "1", "Files": "1",
        "Lifecycle": "2", "CPU": "10%", "Memory": "2.0 MiB"}
    assert table(browser, "refusals") == [
        ["lookup of evil.test", "7"], ["DELETE https://llm.test/v1/files", "1"],
        ["system call ptrace", "1"]]
    assert browser.texts(".host") == ["evil.test", "llm.test", "db.test"]
    assert browser.evaluate("[...document.querySelectorAll('path.refused')].map("
                            "path => Boolean(path.getAttribute('d'))).slice(0, 5)") == [
        True, True, False, True, False]


def test_the_end_of_a_run_keeps_its_memory_and_names_its_cause_once(show, browser):
    show([event(0, "resource", memory_bytes=1 << 20), event(1, "resource", memory_bytes=0),
          event(1, "lifecycle", event="exit", cause="exit", status=0)])
    assert (lanes(browser)["Memory"], browser.texts(".what")) == ("1.0 MiB", ["exit status 0"])


def test_one_sandbox_can_be_chosen(show, browser):
    show(sample_run(), "--sandbox", "one")
    assert browser.texts("h1") == ["agent --fix"] and totals(browser)["Requests"] == "1"
    assert "exit status 0" in browser.texts("#facts")[0]


def test_the_keyboard_steps_plays_and_filters(show, browser):
    show(sample_run())
    browser.press("n", "n")
    assert browser.texts(".current .what") == ["DELETE https://llm.test/v1/files?a=b"]
    browser.press("p", "ArrowLeft")
    assert browser.texts(".current .what") == ["openai m"]
    assert (totals(browser)["Tokens in"], totals(browser)["Refused"]) == ("1,000", "0")
    browser.press(" ")
    wait_until(lambda: totals(browser)["Refused"] != "0", "the replay to reach the refusal")
    browser.press(" ", "/", *"ptrace")
    assert browser.texts("#play") == ["Play"] and browser.texts(".what") == ["ptrace"]


def test_the_theme_follows_the_system_and_can_be_switched(show, browser):
    background = "getComputedStyle(document.body).backgroundColor"
    show(sample_run(), scheme="dark")
    assert browser.evaluate(background) == "rgb(14, 18, 24)"
    browser.press("t")
    assert browser.evaluate(background) == "rgb(245, 246, 248)"


def test_text_from_the_sandbox_stays_text(show, browser):
    show([event(0, "lifecycle", sandbox=HOSTILE_TEXT, command=[HOSTILE_TEXT, "@data@"]),
          event(1, "http", sandbox=HOSTILE_TEXT, url=HOSTILE_TEXT, **{HOSTILE_NAME: {"a": None}}),
          event(2, HOSTILE_TEXT, sandbox=HOSTILE_TEXT, count="x", duration_ms=[], name={})])
    assert browser.texts("h1")[0].endswith("</script><img src=x onerror=alert(1)><!--' @data@")
    assert "\\u{202e}</script>" in browser.texts(".what")[1]
    assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 2]


def test_a_long_record_is_summarised_with_its_totals_refusals_and_spikes(show, browser):
    requests = [event(i / 100 if i < 20_000 else 200, "http", verdict="allow", method="GET",
                      url=f"https://a.test/{i}", bytes_down=1024) for i in range(30_720)]
    requests.insert(12_345, event(123.45, "http", verdict="deny", url="https://b.test/"))
    assert show(requests).stat().st_size < 600_000
    assert [totals(browser)[name] for name in ("Requests", "Refused", "Received")] == [
        "30,720", "1", "30.0 MiB"]
    assert len(browser.texts(".plot .spike")) == 1 and "summarised" in browser.texts("#note")[0]
    browser.press("n")
    assert browser.texts(".current .what") == ["https://b.test/"]


def test_allowed_keeps_the_cost_of_model_calls(show, browser):
    show(sample_run())
    browser.choose("#verdict", "allow")
    assert [totals(browser)[name] for name in ("Cost", "Refused")] == ["$0.2500", "0"]


def test_every_figure_follows_the_chosen_sandbox(show, browser):
    show([*sample_run(), event(9, "lifecycle", sandbox="two", event="exit", cause="timeout",
                               status=124)])
    assert set(browser.texts("#events .tag")) == {"one", "two"}
    assert table(browser, "sandboxes") == [["one", "exit status 0", "8"],
                                           ["two", "exit status 124 (timeout)", "–"]]
    browser.choose("#sandbox", "two")
    assert table(browser, "hosts") == [["db.test", "1", "–", "30 B"]]
    assert lanes(browser) == {"Network": "1", "Lifecycle": "1"}
    assert totals(browser)["Cost"] == "$0.00" and table(browser, "refusals") == []
    assert browser.texts("#facts")[0].endswith("5.00 s · exit status 124 (timeout)")


def test_back_applies_the_filters_that_the_url_holds(show, browser, tmp_path):
    page = show(sample_run())
    browser.choose("#verdict", "deny")
    browser.press("/", *"evil")
    assert browser.evaluate("location.hash") == "#verdict=deny&search=evil"
    browser.evaluate("history.back()")
    wait_until(lambda: len(browser.texts(".what")) == 3, "the three refusals")
    assert browser.evaluate("document.getElementById('search').value") == ""
    browser.open(page.as_uri() + "#kind=llm")
    assert browser.texts(".what") == ["openai m"]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_next_refusal_is_in_view_open_and_focused(show, browser, width):
    requests = [event(i, "http", verdict="deny" if i == 700 else "allow", method="GET",
                      url=f"https://a.test/{i}") for i in range(1500)]
    show(requests, width=width)
    browser.click("#next")
    assert browser.evaluate("""(row => {
        const box = row.getBoundingClientRect();
        return [row.querySelector(".what").textContent, row.parentNode.open,
                row.contains(document.elementFromPoint(box.left + 20, box.top + 5))];
    })(document.activeElement)""") == ["GET https://a.test/700", True, True]


def test_the_list_scrolls_through_every_row(show, browser):
    show([event(i, "file", change="created", path=f"/w/{i}") for i in range(450)])

    def scrolled_to_the_end():
        browser.evaluate("document.getElementById('events').scrollBy(0, 500)")
        return len(browser.texts(".what")) == 450
    wait_until(scrolled_to_the_end, "every row")
    assert browser.texts(".what") == [f"created /w/{i}" for i in range(450)]


def test_older_calls_keep_their_programs_and_true_counts(show, browser):
    calls = [event(i / 10, "syscall", verdict="allow", name="openat", path=f"/usr/lib/{i % 900}")
             for i in range(9000)]
    calls += [event(i / 20, "syscall", verdict="allow", name="execve", argv=["x", str(i)],
                    path="/bin/rare" if i == 5 else f"/bin/{i % 2}") for i in range(12_001)]
    calls += [event(1, "syscall", verdict="allow", name="execve", path="/bin/0", count=40,
                    mixed=True)]
    show(calls)
    assert table(browser, "programs") == [["/bin/0", "6,001"], ["/bin/1", "5,999"],
                                          ["/bin/rare", "1"]]
    assert lanes(browser) == {"Programs": "12,001", "System calls": "9,040"}
    browser.press("/", *"/usr/lib/77")
    assert browser.texts(".what")[0] == "openat /usr/lib/77"
    assert browser.texts(".aside")[0] == "×8"


def test_a_search_of_the_path_is_one_notable_row(show, browser):
    tries = [(2, "/usr/sbin/ls"), (2, "/usr/bin/ls"), (3, "/usr/bin/ls"), (3, "/tmp/other")]
    show([event(i, "syscall", verdict="allow", name="execve", pid=pid, path=path, argv=["ls"])
          for i, (pid, path) in enumerate(tries)])
    assert browser.texts("#events .time") == ["1.00 s", "2.00 s", "3.00 s"]
    assert ["/usr/sbin/ls", "1"] in table(browser, "programs")


def test_totals_stay_exact_past_every_bound_on_groups(show, browser, yett, tmp_path):
    chance = random.Random(18)
    show([event(chance.uniform(0, 5000), "http", sandbox=f"s{i % 7}", verdict="allow", count=3,
                url=f"https://h{chance.randrange(30_000)}.test/", bytes_up=1, bytes_down=i % 5)
          for i in range(50_000)])
    assert_totals_equal_summary(browser, yett, tmp_path / "audit.jsonl")
    browser.choose("#sandbox", "s3")
    assert_totals_equal_summary(browser, yett, tmp_path / "audit.jsonl", "--sandbox", "s3")


def test_a_real_run_reads_well_at_both_widths_in_both_themes(origin, raw_origin, run, yett, show,
                                                             serve, browser, tmp_path):
    gateway = serve({})
    gateway.reload()
    reloaded = gateway.audit.wait(type="reload")
    audit = agent_run.make_record(origin, raw_origin, run, yett, tmp_path)
    events = [reloaded, *map(json.loads, audit.text.splitlines())]
    assert {one["type"] for one in events} >= {
        "http", "http_open", "tcp", "tcp_open", "packet", "dns", "llm", "git", "mcp", "syscall",
        "file", "resource", "secret", "lifecycle", "reload"}
    calls = [one for one in events if one["type"] == "syscall"]
    programs = [one for one in calls if one["name"] == "execve"]
    assert len(calls) > 2000
    for width, scheme in itertools.product([360, 1280], ["light", "dark"]):
        show(events, width=width, scheme=scheme)
        assert_readable(browser, f"report-{width}-{scheme}")
        browser.choose("#kind", "llm")
        browser.click("#events summary")
        assert browser.texts("pre") == [agent_run.PROMPT, agent_run.COMPLETION]
        assert_readable(browser, f"prompt-{width}-{scheme}")
    show(events)
    assert_totals_equal_summary(browser, yett, audit.path)
    assert lanes(browser)["Programs"] == str(len(programs) + 1)  # And `yett exec`.
    assert lanes(browser)["System calls"] == f"{len(calls) - len(programs):,}"
    assert [note for note in browser.texts("#refusals .note") if "; add it to `git.push`" in note]
    assert [agent_run.DEEP_PATH, "created"] in table(browser, "files")
    assert not [text for text in browser.texts(".what") if text.startswith("openat")]
    browser.choose("#kind", "control")
    assert browser.texts(".what")[-8:-1] == [
        "pause", "resume", "copied out /etc/hosts", "copied in /tmp/hosts",
        "published port 8123 as 8123",
        f"live rule: allow docs.example.com by {audit.wait(event='rules_changed')['by']}", "stop"]
    browser.click("#clear")
    browser.press("/", *"failing test")
    assert browser.texts(".remark") == ["Make the failing test pass, please."]


def test_an_empty_record_says_so(show, browser):
    show([])
    browser.press("n", "ArrowLeft", " ")
    assert browser.texts("#facts") == ["The record has no events."]


@pytest.mark.parametrize("flags, message", [
    ([], "with -o OUT.html"),
    (["-o", "audit.jsonl"], "is the record itself"),
    (["-o", "."], "is no plain file"),
    (["-o", "missing/out.html"], "missing/out.html"),
])
def test_a_bad_destination_is_named(yett, tmp_path, flags, message):
    record = write_record(tmp_path / "audit.jsonl", sample_run())
    before = record.read_text()
    done = yett("report", record, *flags)
    assert done.returncode == 2 and message in done.stderr and record.read_text() == before

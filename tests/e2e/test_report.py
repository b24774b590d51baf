"""`yett report`, with its page in a real browser."""
import pytest

from harness.browser import Browser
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

    def opened(events, *flags, scheme="light"):
        done = yett("report", write_record(tmp_path / "audit.jsonl", events), "-o", page, *flags)
        assert done.returncode == 0, done.stderr
        browser.open(page, scheme)
        return page

    yield opened
    assert browser.errors == [] and browser.requested_urls == [page.as_uri()]


def totals(browser):
    return dict(zip(browser.texts("#totals dt"), browser.evaluate(
        "[...document.querySelectorAll('#totals dd')].map(e => e.firstChild.data)")))


def test_the_page_shows_the_whole_run(show, browser):
    assert show(sample_run()).stat().st_mode & 0o777 == 0o600
    assert totals(browser) == {"Requests": "2", "Refused": "9", "Sent": "110 B",
                               "Received": "2.0 KiB", "Tokens": "1,050", "Cost": "$0.2500",
                               "Files changed": "1"}
    assert dict(zip(browser.texts(".label"), browser.texts(".value"))) == {
        "Network": "3", "DNS": "8", "LLM calls": "1", "System calls": "1", "Files": "1",
        "CPU": "10%", "Memory": "2.0 MiB"}
    assert browser.texts(".host") == ["evil.test", "llm.test", "db.test"]
    assert browser.evaluate("[...document.querySelectorAll('path.refused')].map("
                            "path => Boolean(path.getAttribute('d'))).slice(0, 5)") == [
        True, True, False, True, False]


def test_the_end_of_a_run_keeps_its_memory_and_names_its_cause_once(show, browser):
    show([event(0, "resource", memory_bytes=1 << 20), event(1, "resource", memory_bytes=0),
          event(1, "lifecycle", event="exit", cause="exit", status=0)])
    assert (browser.texts(".value"), browser.texts(".what")) == (["1.0 MiB"], ["exit"])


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
    assert (totals(browser)["Tokens"], totals(browser)["Refused"]) == ("1,050", "0")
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
    assert browser.texts("h1")[0].endswith("</script><img src=x onerror=alert(1)><!-- @data@")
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

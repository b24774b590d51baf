"""`yett watch`, on a terminal and in a browser. test_watch_questions.py has its questions."""
import itertools
import json
import signal

import pytest

from harness import agent_run, wait_until
from harness.browser import Browser
from harness.page import assert_readable, assert_totals_equal_summary, lanes, table, totals
from harness.watching import user_fixture

POLICY = {"allow": ["api.test"]}
user = user_fixture()


@pytest.fixture(scope="module")
def browser(session_path):
    with Browser(session_path / "watch-profile") as opened:
        yield opened


def test_a_terminal_shows_every_sandbox_with_totals_and_is_left_as_it_was(origin, user):
    origin("api.test")
    first = user.sandbox("first", policy=POLICY)
    user.curl("first", "https://api.test/before")
    terminal = user.terminal()
    terminal.expect("GET https://api.test/before 200", "1 running")
    user.sandbox("second", policy=POLICY)
    user.curl("second", "https://api.test/after", "https://api.test:444/")
    terminal.expect("GET https://api.test/after 200", "2 running", "2 allowed  1 refused",
                    "second        running  1 allowed  1 refused")
    first.stop()
    terminal.expect("first         exited (143)", "1 running")
    terminal.type("q")
    assert terminal.wait() == 0 and terminal.modes == terminal.first_modes
    terminal.read()
    assert terminal.output.endswith(b"\x1b[?1049l")


def test_one_sandbox_is_watched_alone_through_a_rotation_of_a_shared_record(origin, serve, user):
    origin("api.test")
    gateway = serve(POLICY, listen=["control"], unprivileged=True)
    for name in "mine", "other":
        user.sandbox(name, "--gateway", gateway.control, audit=False)
    terminal = user.terminal("mi")
    for name in "other", "mine":
        user.curl(name, f"https://api.test/{name}")
    terminal.expect("https://api.test/mine", "1 allowed")
    assert "other" not in terminal.text
    gateway.audit.path.rename(gateway.audit.path.with_suffix(".old"))
    gateway.send_signal(signal.SIGHUP)
    wait_until(gateway.audit.path.exists, "the new record")
    user.curl("mine", "https://api.test/later")
    terminal.expect("https://api.test/later", "2 allowed")


def test_a_record_that_cannot_be_read_is_named(serve, user):
    gateway = serve(POLICY, listen=["control"], unprivileged=True)
    user.sandbox("box", "--gateway", gateway.control, audit=False)
    gateway.audit.path.chmod(0o200)
    user.sandbox("silent", "--audit", "/dev/null", audit=False)
    user.terminal(columns=160).expect(
        f"no events are shown: cannot read {gateway.audit.path}: Permission denied",
        "no events are shown: its gateway's record is not a plain file")
    gateway.audit.path.chmod(0o600)


def test_a_sandboxs_text_cannot_act_on_the_terminal(user, run):
    terminal = user.terminal(columns=200)
    terminal.expect("No sandbox is running")
    run(["/bin/true", "\x1b]0;title\x07\x1b[2J\r\nforged\u202e"], "--id", "box")
    terminal.expect(r"\x1b]0;title\x07\x1b[2J\x0d\x0aforged\xe2\x80\xae", "exited (0)")
    assert terminal.screen.title == "" and b"\x1b[2J" not in terminal.output
    for size in (20, 3), (1, 1), (60, 12):
        terminal.resize(*size)
    terminal.expect("yett watch", "exited (0)")
    terminal.type("\x03")
    assert terminal.wait() == 0 and terminal.modes == terminal.first_modes


@pytest.mark.parametrize("arguments, message", [
    ([], "needs a terminal"),
    (["--web", "nobody"], 'there is no sandbox "nobody"'),
    (["--web", "--listen", "0.0.0.0:8080"], "takes a loopback address"),
    (["--listen", "127.0.0.1:8080"], "needs --web"),
    (["a", "b"], "name one sandbox"),
])
def test_bad_usage_is_named(yett, arguments, message):
    done = yett("watch", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_the_server_needs_its_secret_its_own_name_and_its_own_page(user):
    web = user.web()
    own = web.url.rsplit("/", 2)[0]
    page = web.request("GET", "")
    assert page.status == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert web.request("GET", "data", {"Host": "localhost:9"}).status == 200
    for method, path, headers in [
        ("GET", "/", {}), ("GET", "/data", {}), ("GET", web.url[:-2] + "!/data", {}),
        ("GET", "data", {"Host": "rebound.test"}), ("GET", "data", {"Host": "localhost.test"}),
        ("GET", "data", {"Origin": "http://127.0.0.1:1"}),
        ("GET", "", {"Sec-Fetch-Site": "same-site"}),
        ("POST", "answer", {}), ("POST", "answer", {"Origin": "null"}),
        ("POST", "/answer", {"Origin": own}),
    ]:
        assert web.request(method, path, headers).status == 403, (method, path, headers)
    assert web.request("GET", "answer").status == 404
    assert web.request("POST", "answer?sandbox=x&answer=once", {"Origin": own}).status == 400
    assert user.web().url.split("/")[3] != web.url.split("/")[3]
    assert web.stop() == 0


def test_the_live_page_follows_a_real_run(origin, raw_origin, run, yett, user, browser, tmp_path):
    web = user.web()
    browser.open(web.url)
    audit = agent_run.make_record(origin, raw_origin, run, yett, tmp_path)
    wait_until(lambda: "exit status" in browser.texts("#facts")[0], "the end of the run")
    assert_totals_equal_summary(browser, yett, audit.path)
    calls = audit.events(type="syscall", name="openat")
    assert len(calls) > 2000 and int(lanes(browser)["System calls"].replace(",", "")) == len(
        audit.events(type="syscall")) - len(audit.events(name="execve"))
    assert browser.errors == []
    for width, scheme in itertools.product([360, 1280], ["light", "dark"]):
        browser.resize(width)
        browser.open(web.url, scheme)
        wait_until(lambda: totals(browser)["Files changed"] != "0", "the events")
        assert_readable(browser, f"live-{width}-{scheme}")
    assert table(browser, "sandboxes") == [["fix-42", "exit status 143 (stopped)", "5"]]
    browser.press("/", *"failing test")
    browser.click("#events summary")
    assert browser.texts("pre.prompt") == [agent_run.PROMPT]
    assert web.stop() == 0
    wait_until(lambda: browser.texts("#live") == ["yett watch has ended"], "the page to notice")


def test_new_events_leave_an_open_row_alone(origin, user, browser):
    origin("api.test")
    user.sandbox("box", policy=POLICY)
    web = user.web()
    browser.open(web.url)
    # The first sample adds lanes, which would move the list from under a click.
    wait_until(lambda: browser.texts(".what") and "Memory" in lanes(browser), "the first events")
    browser.click("#events summary")
    user.curl("box", "https://api.test/new")
    wait_until(lambda: "Network" in lanes(browser), "the request")
    assert len(browser.texts(".what")) == 1
    browser.click("#latest")
    assert "GET https://api.test/new" in browser.texts(".what")
    known = json.loads(web.request("GET", "data").text)
    later = json.loads(web.request("GET", f"data?since={known['events'] - 1}").text)
    assert sum(isinstance(row, list) for row in later["rows"]) < len(known["rows"])


@pytest.mark.parametrize("pool", [0, 1])
def test_it_is_the_console_of_yett_api(api, user, pool):
    service = api({"templates": {"base": {"pool": pool}}})
    web = user.web(env=service.env)
    name = service.create()["sandboxID"]
    service.yett("exec", name, "--", "getent", "hosts", "unlisted.test")

    def shown():
        data = json.loads(web.request("GET", "data").text)
        states = {one["id"]: one["state"] for one in data["state"]["sandboxes"]}
        return states.get(name) == "running" and (name, "unlisted.test") in {
            (row[3].get("sandbox"), row[2]) for row in data.get("rows", [])}
    wait_until(shown, lambda: web.request("GET", "data").text)

"""How `yett watch` shows and answers questions, from a supervisor that the test plays."""
import contextlib
import datetime
import fcntl
import itertools
import json
import select
import socket
import struct
import time

import pytest

from harness import isolation, wait_until
from harness.browser import Browser
from harness.page import assert_readable
from harness.process import PATIENCE
from harness.records import HOSTILE_TEXT
from harness.watching import user_fixture

ARMING_SECONDS = 0.7
ALL_ANSWERS = ["once", "run", "always", "no"]
user = user_fixture()


def question(number, url="https://new.test/a", answers=ALL_ANSWERS):
    expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=100 + number)
    return {"id": str(number), "method": "POST", "url": url, "rule": "POST https://new.test/a",
            "count": 2, "expires": expires.isoformat(), "answers": answers}


class PlayedSupervisor:
    def __init__(self, cleanup, site):
        folder = site.home / ".local/share/yett/sandboxes/box@00000000001"
        folder.mkdir(parents=True)
        folder.parents[1].chmod(0o700)
        self._listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(site.home / "socket"))
        self._listener.listen()
        self._listener.settimeout(PATIENCE)
        self._state = cleanup.enter_context(open(folder / "state", "a"))
        fcntl.flock(self._state, fcntl.LOCK_EX)
        self.update(version=1, id="box", state="running", command=["agent"],
                    socket=self._listener.getsockname())
        isolation.give_to_user(site.home)

    def update(self, **members):
        print(json.dumps(members), file=self._state, flush=True)

    def die(self):
        self._state.close()

    @property
    def was_called(self):
        return bool(select.select([self._listener], [], [], 0)[0])

    def take_answer(self, refusal=b""):
        with self._listener.accept()[0] as caller:
            length, _, _ = struct.unpack("!3I", caller.recv(12, socket.MSG_WAITALL))
            request = json.loads(caller.recv(length, socket.MSG_WAITALL))
            reply = json.dumps({"type": "refused" if refusal else "done"}).encode()
            caller.sendall(struct.pack("!3I", len(reply), len(refusal), 0) + reply + refusal)
        assert request["type"] == "answer"
        return request["id"], request["answer"]


@pytest.fixture
def supervisor(site):
    with contextlib.ExitStack() as cleanup:
        yield PlayedSupervisor(cleanup, site)


def test_one_key_answers_the_chosen_question(supervisor, user):
    supervisor.update(questions=[question(2, "https://second.test/"), question(1)])
    terminal = user.terminal()
    terminal.expect("Question 1 of 2 from box: 2 waiting", "host: new.test",
                    "[y] allow once  [r] for this run  [a] always  [n] refuse")
    time.sleep(ARMING_SECONDS)
    for key, answer in zip("yran", ALL_ANSWERS):
        terminal.type(key)
        assert supervisor.take_answer() == ("1", answer)
    terminal.expect('Answered "refuse": POST https://new.test/a')
    terminal.type("j")
    terminal.expect("host: second.test")
    supervisor.update(questions=[question(0), question(1), question(2, "https://second.test/")])
    terminal.expect("Question 3 of 3", "host: second.test")
    time.sleep(ARMING_SECONDS)
    terminal.type("y")
    assert supervisor.take_answer(b"that question has expired") == ("2", "once")
    terminal.expect("that question has expired")
    supervisor.die()
    terminal.expect("lost")
    assert "Question" not in terminal.text


def test_no_key_answers_what_was_not_offered_shown_or_typed(supervisor, user):
    supervisor.update(questions=[question(1, answers=["once", "no"])])
    terminal = user.terminal()
    terminal.expect("[y] allow once  [n] refuse")
    time.sleep(ARMING_SECONDS)
    terminal.type("a")
    terminal.expect("cannot be answered with [a]")
    terminal.type("yes, pasted")
    terminal.resize(100, 5)
    terminal.expect("A question needs more room.")
    time.sleep(ARMING_SECONDS)
    terminal.type("y")
    terminal.expect("Not answered")
    assert not supervisor.was_called


def test_a_long_and_hostile_request_leaves_its_host_and_keys_on_screen(supervisor, user):
    url = "https://xn--pple-43d.test/" + HOSTILE_TEXT.replace("\0", "") + "x" * 8000
    supervisor.update(questions=[question(1, url), *map(question, range(2, 10_001))])
    terminal = user.terminal(columns=80, rows=24)
    terminal.expect("Question 1 of 10000", "host: xn--pple-43d.test", r"\x1b]0;title\x07",
                    "more characters)", "[n] refuse")
    assert terminal.screen.title == ""


def test_the_page_has_a_button_for_each_answer(supervisor, user, tmp_path):
    web = user.web()
    hostile = "https://new.test/" + HOSTILE_TEXT.replace("\0", "") + "x" * 300
    supervisor.update(questions=[question(1), question(2, hostile, ["once", "no"])])

    def armed():
        return len(browser.texts("fieldset:enabled")) == 2

    with Browser(tmp_path / "profile") as browser:
        for width, scheme in itertools.product([360, 1280], ["light", "dark"]):
            browser.resize(width)
            browser.open(web.url, scheme)
            wait_until(armed, "the buttons")
            assert_readable(browser, f"questions-{width}-{scheme}")
        assert browser.texts(".question button") == [
            "Allow once", "Allow for this run", "Always allow", "Refuse", "Allow once", "Refuse"]
        assert browser.evaluate("[document.images.length, document.title]") == [
            0, "(2) yett watch · yett"]
        browser.click(".answer-run")
        assert supervisor.take_answer() == ("1", "run")
        assert browser.errors == []

        # The second takes the first one's place, and for a moment takes no click.
        browser.evaluate("""new MutationObserver(() => {
            window.disabledOnMoving ??= document.querySelector("fieldset").disabled;
        }).observe(document.getElementById("asked"), {childList: true})""")
        supervisor.update(questions=[question(2, hostile, ["once", "no"])])
        wait_until(lambda: len(browser.texts("fieldset")) == len(
            browser.texts("fieldset:enabled")) == 1, "the other question")
        assert browser.evaluate("window.disabledOnMoving") is True
        browser.click(".answer-no")
        assert supervisor.take_answer(b"that question has expired") == ("2", "no")
        wait_until(lambda: browser.texts(".outcome") == ["that question has expired"], "the reason")

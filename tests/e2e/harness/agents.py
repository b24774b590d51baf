"""`yett agent`, as the ordinary user, in a project of its own."""
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

from . import isolation
from .audit import Audit
from .process import PATIENCE, assert_no_sanitizer_report

ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)")


class Project:
    def __init__(self, binary, site):
        self.binary, self.site, self.path = binary, site, site.path / "project"
        (site.home / ".npmrc").write_text("registry=https://npm.test/\n")
        isolation.user_directory(self.path)
        for command in ("init -q", "config user.name Tester", "config user.email t@example.test",
                        "commit -q --allow-empty -m first"):
            self.git(*command.split())

    def git(self, *words):
        return subprocess.run(isolation.unprivileged(["git", *words]), cwd=self.path, check=True,
                              env=self.site.environment(), text=True, capture_output=True).stdout

    def argv(self, name, words, policy):
        """The policy is there to lead the gateway to the test's origins."""
        self.audit = Audit(self.site.unique("audit", ".jsonl"))
        self.policy = self.site.write_policy(policy or {})
        argv = [self.binary, "agent", name, "--policy", self.policy, "--audit", self.audit.path]
        return isolation.unprivileged([str(word) for word in (*argv, *words)])

    def run(self, name, *words, env=None, policy=None, cwd=None):
        done = subprocess.run(self.argv(name, words, policy), cwd=cwd or self.path, text=True,
                              env=self.site.environment(env), stdin=subprocess.DEVNULL,
                              capture_output=True, timeout=6 * PATIENCE)
        print(f"--- exit {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-8000:]}")
        print("refused:", {event.get("url") or event.get("name")
                           for event in self.audit.events(verdict="deny")})
        assert_no_sanitizer_report(done.stderr)
        return done

    def terminal(self, name, *words, env=None):
        return Terminal(self.argv(name, words, None), self.path,
                        self.site.environment({"TERM": "xterm-256color", **(env or {})}))


class Terminal:
    """A full-screen program on a pty. Such programs move the cursor in place of writing spaces, so
    text is compared without them."""

    def __init__(self, argv, cwd, env):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        os.chown(os.ttyname(slave), isolation.UID, -1)
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], cwd=cwd, env=env, stdin=slave,
                                        stdout=slave, stderr=slave)
        os.close(slave)
        self.output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        print(self.text[-6000:])

    @property
    def text(self):
        return ESCAPES.sub(b"", self.output).decode(errors="replace")

    def read(self, seconds):
        """False at the end of the output."""
        deadline = time.monotonic() + seconds
        while select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]:
            try:
                piece = os.read(self.master, 65536)
            except OSError:
                return False
            self.output += piece
            if b"\x1b[6n" in piece:
                os.write(self.master, b"\x1b[1;1R")
        return True

    def shows(self, text):
        return "".join(text.split()) in "".join(self.text.split())

    def expect(self, text, pressing=None):
        """A key that comes too soon after a screen is drawn is ignored, so it is pressed again."""
        deadline = time.monotonic() + 2 * PATIENCE
        while not self.shows(text):
            alive = self.read(0.7 if pressing else 0.1)
            assert self.shows(text) or (alive and time.monotonic() < deadline), f"no {text!r}"
            if pressing and not self.shows(text):
                self.type(pressing)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def wait(self, pressing):
        deadline = time.monotonic() + 2 * PATIENCE
        while self.read(0.7) and time.monotonic() < deadline:
            self.type(pressing)
        return self.process.wait(PATIENCE)

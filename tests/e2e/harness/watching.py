"""`yett watch` on a terminal and as a server, for the unprivileged user."""
import contextlib
import http.client
import urllib.parse

import pytest

from . import isolation
from .process import PATIENCE, Server, need, wait_until
from .terminal import Terminal


class Web(Server):
    def ready(self):
        return self.stdout.endswith("/\n")

    @property
    def url(self):
        return self.stdout.strip()

    def request(self, method, path, headers=None):
        """`path` is relative to the page. Returns the response, with its `text`."""
        url = urllib.parse.urlsplit(urllib.parse.urljoin(self.url, path))
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=PATIENCE)) as client:
            client.request(method, f"{url.path}?{url.query}", headers=headers or {})
            response = client.getresponse()
            response.text = response.read().decode()
        return response


class User:
    """The unprivileged user's commands."""

    def __init__(self, cleanup, binary, site, run, yett):
        self._cleanup, self._binary, self._site = cleanup, binary, site
        self._run, self._yett = run, yett

    def _start(self, kind, arguments, env=None, **options):
        return self._cleanup.enter_context(kind(
            isolation.unprivileged([self._binary, "watch", *arguments]),
            env=self._site.environment(env), cwd=self._site.path, **options))

    def terminal(self, *arguments, **size):
        return self._start(Terminal, arguments, **size)

    def web(self, *arguments, env=None):
        return self._start(Web, ["--web", *arguments], env)

    def sandbox(self, name, *flags, **options):
        sandbox = self._run.start("echo up; exec sleep 600", "--id", name, *flags, **options)
        wait_until(lambda: sandbox.stdout == "up\n", lambda: sandbox.stderr)
        return sandbox

    def curl(self, name, *arguments):
        return self._yett("exec", name, "--", need("curl"), "-s", *arguments, unprivileged=True)


def user_fixture():
    @pytest.fixture
    def user(binary, site, run, yett):
        with contextlib.ExitStack() as cleanup:
            yield User(cleanup, binary, site, run, yett)
    return user

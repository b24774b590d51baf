"""A running `yett api`, and its clients: plain HTTP, and the E2B SDK under Node.

    def test_command(api):
        service = api()                            # or api(policy, tls=True, root=True)
        assert service.node('''
            const sandbox = await Sandbox.create()
            return (await sandbox.commands.run('echo hi')).stdout''') == "hi\\n"
        box = service.create(timeout=60)           # the JSON of POST /sandboxes
        assert service.inside(box, "GET", "/health").status == 204
"""
import dataclasses
import http.client
import json
import os
import pathlib
import re
import shutil
import signal
import socket
import subprocess

import pytest

from . import isolation, pki
from .audit import Audit
from .process import (PATIENCE, Server, assert_no_sanitizer_report, free_port, need, need_root,
                      run_yett, wait_until)

DOMAIN = "sandboxes.test"
ENVD_PORT = 49983
SDK = pathlib.Path(isolation.TOOLS, "e2b")
# Stands in for wildcard DNS.
LOOPBACK_DNS = """const dns = require('node:dns'), lookup = dns.lookup
dns.lookup = (name, ...rest) => lookup('127.0.0.1', ...rest)
"""


@dataclasses.dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    """Calls the API at `host` and `port`, given `site`, `tls`, `key` and `variables`."""
    host = "127.0.0.1"
    answer_seconds = 2 * PATIENCE

    def connect(self):
        connection = http.client.HTTPConnection(self.host, self.port, timeout=self.answer_seconds)
        connection.sock = socket.create_connection((self.host, self.port), self.answer_seconds)
        if self.tls:
            connection.sock = pki.client_context(self.site.ca.cert).wrap_socket(
                connection.sock, server_hostname=f"api.{DOMAIN}")
        return connection

    def send(self, method, path, body=None, headers=None):
        """A body that is not bytes is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json", **(headers or {})}
        connection = self.connect()
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def call(self, method, path, body=None, key=None):
        return self.send(method, path, body, {"X-API-Key": key or self.key})

    def create(self, key=None, **options):
        answer = self.call("POST", "/sandboxes", {"templateID": "base", "timeout": 120, **options},
                           key)
        assert answer.status == 201, answer.body
        return answer.json

    def inside(self, box, method, path, body=None, headers=None, port=ENVD_PORT):
        return self.send(method, path, body, {
            "E2b-Sandbox-Id": box["sandboxID"], "E2b-Sandbox-Port": str(port),
            "X-Access-Token": box["envdAccessToken"], **(headers or {})})

    def sdk_environment(self, extra=None):
        resolver = self.site.path / "loopback-dns.cjs"
        resolver.write_text(LOOPBACK_DNS)
        return self.site.environment({
            **self.variables, "E2B_API_KEY": self.key, "NODE_EXTRA_CA_CERTS": self.site.ca.cert,
            "NODE_OPTIONS": f"--require {resolver}", "NODE_PATH": need(str(SDK / "node_modules")),
            **(extra or {})})

    def node(self, script, package="e2b", env=None, timeout=4 * PATIENCE):
        """Runs the body of an async function, which has `assert` and all that the package exports,
        and returns what that returns."""
        program = f"""const assert = require('node:assert/strict')
            Object.assign(globalThis, require({json.dumps(package)}))
            ;(async () => {{ {script}
            }})().then(value => process.stdout.write(
                '\\n' + JSON.stringify(value ?? null), () => process.exit(0)),
                error => {{ console.error(error); process.exit(1) }})"""
        done = subprocess.run([need("node"), "-e", program], env=self.sdk_environment(env),
                              capture_output=True, text=True, timeout=timeout, cwd=self.site.path)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.rsplit("\n", 1)[-1])

    def sdk_tests(self, *arguments, timeout=1800):
        """Runs the SDK's own tests, from a copy of $YETT_E2B_SOURCE, its packages/js-sdk. The
        arguments are vitest's. Its packages are in $YETT_TOOLS/e2b-tests."""
        source = os.environ.get("YETT_E2B_SOURCE") or pytest.skip("set YETT_E2B_SOURCE")
        modules = pathlib.Path(need(f"{isolation.TOOLS}/e2b-tests/node_modules"))
        copy = shutil.copytree(source, self.site.unique("sdk"))
        (copy / "node_modules").symlink_to(modules)
        return subprocess.run([need("node"), modules / "vitest/vitest.mjs", "run", *arguments],
                              env=self.sdk_environment({"NO_COLOR": 1}), cwd=copy, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=timeout)


class Api(Server, Client):
    """Listens on 127.0.0.1:`port`; with `tls`, as api.DOMAIN. It runs as the unprivileged user
    unless `root`. `key` is the key that it printed, or else the one given. Its sandboxes are ended
    with it, but for restart().
    """
    launcher = ()  # A command that runs it.

    def __init__(self, binary, site, policy=None, *flags, tls=False, root=False, key=None,
                 env=None, port=None):
        if root:
            need_root()
        self.binary, self.site, self.tls, self.root, self.key = binary, site, tls, root, key
        self.port = port or free_port()
        self.home = site.unique("api")
        self.home.mkdir()
        policy = dict(policy or {})
        policy["api"] = {"listen": f"{self.host}:{self.port}", **policy.get("api", {})}
        if tls:
            cert, private = site.ca.issue(f"*.{DOMAIN}", "127.0.0.1")
            os.chmod(private, 0o644)
            policy["api"].update(domain=DOMAIN, listen={
                "address": policy["api"]["listen"], "cert": cert, "key": private})
        if not root:
            isolation.give_to_user(self.home)
        self.policy_path = site.write_policy(policy, gateway={"workers": 1})
        self.env = {"HOME": self.home, "XDG_RUNTIME_DIR": self.home, **(env or {})}
        self.directory = self.home / ".local/share/yett/api"
        self.audit = Audit(self.directory / "audit.jsonl")
        self._argv = [binary, "api", "--policy", self.policy_path, *flags]
        self._start()

    def _start(self):
        argv = self._argv if self.root else isolation.unprivileged(self._argv)
        super().__init__([*self.launcher, *argv],
                         port=self.port, env=self.site.environment(self.env), cwd=self.site.path)

    def ready(self):
        self.variables = dict(re.findall(r"^export (\w+)=(\S+)$", self.stdout, re.MULTILINE))
        self.key = self.key or self.variables.get("E2B_API_KEY")
        return bool(self.variables)

    def restart(self, number=signal.SIGKILL, meanwhile=lambda: None):
        self.stop(number)
        assert_no_sanitizer_report(self.stderr)
        meanwhile()
        self._start()
        self.__enter__()

    def yett(self, *arguments, **options):
        return run_yett(self.binary, self.site, *arguments, env=self.env,
                        unprivileged=not self.root, **options)

    def supervisors(self):
        """The registry's entries for the sandboxes that have one, by id."""
        listed = json.loads(self.yett("ps", "--json").stdout)
        return {entry["id"]: entry for entry in listed}

    def await_pool(self, size, timeout=PATIENCE):
        """The ids of the sandboxes in pools, once there are that many."""
        def pooled():
            return {name for name, entry in self.supervisors().items()
                    if entry["state"] == "pooled"}
        return size and wait_until(lambda: len(ids := pooled()) == size and ids, "a full pool",
                                   timeout)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        for entry in self.supervisors().values():
            try:
                os.kill(entry["pid"], signal.SIGTERM)
            except ProcessLookupError:
                pass
        wait_until(lambda: not self.supervisors(), "the sandboxes to end")
        assert_no_sanitizer_report(self.stderr)
        assert self.process.returncode == 0, self.stderr

    def shell(self, box, script, user=None):
        """The output of a script that must succeed, run by `yett exec`."""
        flags = ["--user", user] if user else []
        done = self.yett("exec", *flags, box["sandboxID"], "--", "sh", "-ec", script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

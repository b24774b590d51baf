"""The commands in the README and the guides work as typed, against local mocks.

A page is followed from top to bottom in one shell, and each command must succeed.

- An `sh` block has commands. A `console` block has them after `$ `, each with the output that it
  must give, where `...` stands for anything. A line that begins with a space continues a command.
- A block that follows "this as `NAME`:" is saved under that name.
- A service runs in the background, and the shell takes the variables that it prints.
- A service writes its record, and learns of a revocation, a moment later. A command that shows
  either is repeated until it does.
"""
import dataclasses
import json
import pathlib
import re
import shlex
import subprocess

import pytest

from harness import REPOSITORY, Reply, isolation, need
from harness.agent_models import AgentModel
from harness.agents import Project
from harness.api import SDK
from harness.process import PATIENCE, Server, assert_no_sanitizer_report, wait_until

BLOCK = re.compile(r"(?:this as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These install packages. CI runs ./dev itself, and test_package.py tries the .deb.
NOT_RUN = ("./dev ", "sudo apt install ./build/yett_")
# What each service prints once all its ports are open.
SERVICES = {"yett api": "export ", "yett serve": "listening: "}
# With no policy to say otherwise, the address guard refuses loopback. So the mocks have an address
# that it permits, on the `lo` of this test's namespace, which has no route out.
MOCK_ADDRESS = "11.0.0.1"
HOSTS = ["example.com", "example.org", "pypi.org", "api.openai.com", "api.anthropic.com",
         "platform.claude.com"]
AGENTS = f"{isolation.TOOLS}/agents/node_modules/.bin"
KEYS = {"OPENAI_API_KEY": "sk-dummy-openai-0123456789", "ANTHROPIC_API_KEY": "sk-dummy-0123456789"}


@dataclasses.dataclass
class Step:
    text: str
    output: list = dataclasses.field(default_factory=list)
    save_as: str = ""


def read_steps(page):
    steps = []
    for name, language, body in BLOCK.findall(page.read_text()):
        if name:
            steps.append(Step(body, save_as=name))
            continue
        assert language in ("sh", "console"), f"this block is neither run nor saved:\n{body}"
        for line in body.splitlines():
            if line.startswith(" ") and not steps[-1].output:
                steps[-1].text += "\n" + line
            elif language == "sh" or line.startswith("$ "):
                steps.append(Step(line.removeprefix("$ ")))
            else:
                steps[-1].output.append(line)
    return steps


def shows(output, expected):
    """Whether the output has these lines, in this order."""
    lines = iter(output.splitlines())
    patterns = [".*".join(map(re.escape, line.split("..."))) for line in expected if line != "..."]
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Shell:
    """Runs each command in a bash that has the variables and functions of the one before."""

    def __init__(self, project, cleanup):
        self.project, self.cleanup, site = project, cleanup, project.site
        self.state = site.home / "shell-state"
        self.state.touch()
        isolation.give_to_user(site.home)
        path = f"{pathlib.Path(project.binary).parent}:{AGENTS}:{isolation.PATH}"
        self.options = {"cwd": project.path, "env": site.environment(
            {"PATH": path, "XDG_RUNTIME_DIR": site.home, **KEYS})}
        cleanup.callback(self.stop_sandboxes)

    def argv(self, script):
        return isolation.unprivileged(["bash", "-c", f". {self.state} 2>/dev/null\n{script}"])

    def run(self, command):
        save = ("status=$?; { declare -p token; export -p; declare -f; } "
                f">{self.state} 2>/dev/null; exit $status")
        # An agent with no terminal reads its prompt from standard input.
        done = subprocess.run(self.argv(f"{command}\n{save}"), input="Say hello\n", text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                              timeout=6 * PATIENCE, **self.options)
        assert_no_sanitizer_report(done.stdout)
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        return done.stdout

    def start(self, command, ready):
        service = self.cleanup.enter_context(
            Server(self.argv(f"exec {command}"), **self.options))
        wait_until(lambda: ready in service.stdout + service.stderr, lambda: service.stderr)
        self.run("\n".join(re.findall(r"^export .*", service.stdout, re.MULTILINE)) or ":")
        return service.stdout

    def stop_sandboxes(self):
        """One that a service has left may end by itself, and be gone before it is stopped."""
        def none_is_left():
            ids = [box["id"] for box in json.loads(self.run("yett ps --json"))]
            if ids:
                self.run(f"yett stop --grace 0 {shlex.join(ids)} || true")
            return not ids
        wait_until(none_is_left, "the sandboxes to end")

    def follow(self, step):
        ready = SERVICES.get(" ".join(step.text.split()[:2]))
        if step.save_as:
            return self.run(f"printf %s {shlex.quote(step.text)} >{step.save_as}")
        if step.text == "npm install e2b":
            return self.run(f"ln -s {need(str(SDK / 'node_modules'))} node_modules")
        return self.start(step.text, ready) if ready else self.run(step.text)


@pytest.fixture
def shell(private_network, binary, site, origin, cleanup):
    for program in ("curl", "node", "openssl", f"{AGENTS}/claude"):
        need(program)
    project = Project(binary, site)
    model = AgentModel(project.path / "NOTES.md", "true")

    def answer(request):
        if request.headers["host"] == "api.openai.com":
            has_key = request.headers.get("authorization") == f"Bearer {KEYS['OPENAI_API_KEY']}"
            return Reply(200, {"data": []}) if has_key else Reply(401, {})
        return model(request) if request.headers["host"] == "api.anthropic.com" else Reply(200, "")

    subprocess.run(["ip", "address", "add", f"{MOCK_ADDRESS}/32", "dev", "lo"], check=True)
    etc = isolation.user_directory(site.path / "etc")
    isolation.cover("/etc/hosts", etc, f"127.0.0.1 localhost\n{MOCK_ADDRESS} {' '.join(HOSTS)}\n")
    isolation.cover("/etc/ssl/certs/ca-certificates.crt", etc,
                    pathlib.Path(site.ca.cert).read_text())
    origin(HOSTS, answer, address=MOCK_ADDRESS)
    return Shell(project, cleanup)


@pytest.mark.parametrize("page", [REPOSITORY / "README.md",
                                  *sorted(REPOSITORY.glob("docs/guide-*.md"))],
                         ids=lambda page: page.name)
def test_the_page_works_as_typed(shell, page):
    steps = [step for step in read_steps(page) if not step.text.startswith(NOT_RUN)]
    assert len(steps) > 5
    for before, step in zip([Step(""), *steps], steps):
        if step.text.startswith("yett log") or before.text.startswith("yett token revoke"):
            wait_until(lambda: shows(shell.follow(step), step.output), lambda: shell.follow(step))
        output = shell.follow(step)
        print(f"$ {step.text}\n{output}")
        assert shows(output, step.output), f"$ {step.text}\n{output}"
        assert not any(key in output for key in KEYS.values())


def test_real_dns_mode_gives_a_client_that_guards_addresses_a_public_one(shell):
    """The fix that troubleshooting.md gives for a client that rejects synthetic addresses."""
    fetch = "--allow example.com -- curl -sSf -w '%{remote_ip}' https://example.com/"
    assert re.fullmatch(r"198\.1[89]\.\d+\.\d+", shell.run(f"yett run {fetch}"))
    shell.follow(Step("{version: 1, gateway: {dns: {mode: real}}}", save_as="real.yaml"))
    assert shell.run(f"yett run --policy real.yaml {fetch}") == MOCK_ADDRESS

"""The four real coding agents, from npm, against mock models."""
import json
import os
import re

import pytest

from harness import isolation, need
from harness.agent_models import ACCOUNT, ANSWER, CACHED, INPUT, OUTPUT, AgentModel
from harness.agents import Project
from harness.approvals import Person
from harness.microvm import settings_fixture

PROGRAMS = f"{isolation.TOOLS}/agents/node_modules/.bin"
KEY = "sk-dummy-key-of-the-host-0123456789"
HOSTS = ["api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com",
         "generativelanguage.googleapis.com", "models.dev", "models.opencode.ai", "npm.test",
         "github.com", "api.github.com", "raw.githubusercontent.com", "codeload.github.com"]
COMMAND = "ps -o comm= 1 > init.txt; env > env.txt; git add edit.txt && git commit -qm second"
CLAUDE_SANDBOX = json.dumps({"sandbox": {"enabled": True, "failIfUnavailable": True,
                                         "allowUnsandboxedCommands": False}})
# The key's variable, the arguments, and whether those turn on a sandbox of the agent's own.
AGENTS = {
    "claude": ("ANTHROPIC_API_KEY", ["-p", "go", "--settings", CLAUDE_SANDBOX,
                                     "--allowedTools", "Write,Bash"], True),
    "codex": ("OPENAI_API_KEY", ["exec", "--sandbox", "workspace-write", "--add-dir", ".git", "go"],
              True),
    "gemini": ("GEMINI_API_KEY", ["--yolo", "-p", "go"], True),
    "opencode": ("ANTHROPIC_API_KEY", ["run", "go"], False),
}

microvm_settings = settings_fixture()


@pytest.fixture
def project(binary, site, origin):
    need(f"{PROGRAMS}/opencode")
    project = Project(binary, site)
    project.model = AgentModel(project.path / "edit.txt", COMMAND)
    origin(HOSTS, project.model)
    return project


def environment(**variables):
    return {"PATH": f"{PROGRAMS}:{isolation.PATH}", **variables}


def is_quiet(text):
    return not re.search(r"yett: \d+ (allowed )?attempt", text)


def assert_work_done(project, key):
    assert project.git("show", "HEAD:edit.txt") == "edited\n"
    assert key not in (project.path / "env.txt").read_text()
    assert all(key in str(call.headers) for call in project.model.calls)
    metered = [(call["input_tokens"], call["cached_tokens"], call["output_tokens"])
               for call in project.audit.events(type="llm", status=200, input_tokens=bool)]
    assert metered == [(INPUT, CACHED, OUTPUT)] * len(project.model.calls)
    kept = [path for path in (project.site.home / ".local/share/yett").rglob("*") if path.is_file()]
    assert kept and not [path for path in kept if key.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", AGENTS)
def test_it_edits_runs_commits_and_answers(project, name):
    variable, words, has_sandbox = AGENTS[name]
    if name == "gemini":
        (project.path / ".gemini").mkdir()
        (project.path / ".gemini/settings.json").write_text('{"security":{"toolSandboxing":true}}')
        isolation.give_to_user(project.path)
    done = project.run(name, "--env", "GEMINI_CLI_TRUST_WORKSPACE=true", "--", *words,
                       env=environment(**{variable: KEY}))
    assert done.returncode == 0 and ANSWER in done.stdout
    assert_work_done(project, KEY)
    assert ((project.path / "init.txt").read_text() != "yett-init\n") == has_sandbox
    assert is_quiet(done.stderr)
    assert name == "opencode" or project.audit.events(verdict="deny"), "telemetry is on record"


LOGINS = {
    "claude": (".claude/.credentials.json", {"claudeAiOauth": {
        "accessToken": "sk-ant-oat01-" + KEY, "refreshToken": "r", "expiresAt": 2 ** 42}}),
    "codex": (".codex/auth.json", {"OPENAI_API_KEY": None, "tokens": {
        "access_token": KEY, "refresh_token": "r", "account_id": ACCOUNT}}),
}


@pytest.mark.parametrize("name", LOGINS)
def test_it_works_on_the_hosts_subscription(project, site, name):
    path, login = LOGINS[name]
    (site.home / path).parent.mkdir()
    (site.home / path).write_text(json.dumps(login))
    isolation.give_to_user(site.home)
    done = project.run(name, "--", *AGENTS[name][1], env=environment())
    assert done.returncode == 0 and ANSWER in done.stdout
    assert_work_done(project, KEY)
    headers = project.model.calls[0].headers
    assert headers["authorization"].startswith("Bearer ")
    assert name != "codex" or headers["chatgpt-account-id"] == ACCOUNT
    assert is_quiet(done.stderr)


# It may be pressed more than once. The down arrow would then go round to "No".
PAGE_DOWN = "\x1b[6~"


@pytest.mark.parametrize("name, words, to_trust, prompt", [
    ("claude", ["--permission-mode=default", "--allowedTools=Write,Bash"],
     PAGE_DOWN, "Claude Code v"),
    ("codex", ["--sandbox", "workspace-write", "--add-dir", ".git"], "", "Ask Codex"),
])
def test_on_a_terminal_from_an_empty_home(project, name, words, to_trust, prompt):
    with project.terminal(name, "--", *words, env=environment(**{AGENTS[name][0]: KEY})) as screen:
        screen.expect("Trust this folder?")
        screen.read(1)
        if to_trust:
            screen.expect("❯ Yes", pressing=to_trust)
        screen.output = b""
        screen.expect(prompt, pressing="\r")
        screen.expect("please-edit", pressing="please-edit")
        screen.expect(ANSWER, pressing="\r")
        screen.type("/exit")
        assert screen.wait(pressing="\r") == 0
        assert not screen.shows("yett:")
    assert_work_done(project, KEY)


# The agent, the rule that asks, a variable for the agent, and what it then logs of its protocol.
WAYS = {
    "http1": ("claude", "POST https://api.anthropic.com/v1/messages", "BUN_CONFIG_VERBOSE_FETCH=1",
              "HTTP/1.1 POST https://api.anthropic.com/v1/messages"),
    "http2": ("codex", "POST https://api.openai.com/v1/responses",
              "RUST_LOG=info,hyper_util=trace", "/responses.*ALPN negotiated h2"),
    "tunnel": ("claude", "tcp://model.test:8080", "ANTHROPIC_BASE_URL=http://model.test:8080", ""),
}
WORDS = {"claude": ["-p", "go", "--allowedTools", "Write,Bash"],
         "codex": ["exec", "--sandbox", "danger-full-access", "go"]}
# Under emulation an agent takes minutes, so only ./dev test-microvm-agents runs it there.
RUNTIMES = ["microvm"] if "YETT_MICROVM_AGENTS" in os.environ else ["native", "gvisor"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_it_waits_and_goes_on_after_an_answer(project, origin, site, yett, spawn, runtime, way,
                                              request):
    name, rule, variable, logged = WAYS[way]
    if runtime == "gvisor":
        need("runsc")
    settings = request.getfixturevalue("microvm_settings") if runtime == "microvm" else {}
    seconds = 600 if settings else 120
    origin("model.test", project.model, tls=False, port=8080)
    argv = project.argv(name, ["--runtime", runtime, "--env", variable, "--", *WORDS[name]],
                        {**settings, "ask": [rule]})
    agent = spawn(argv, cwd=project.path,
                  env=site.environment(environment(**{AGENTS[name][0]: KEY})))
    person = Person(yett)
    question = person.next_question(timeout=seconds)
    assert rule.endswith(question["url"].split("?")[0]) and not project.model.calls
    assert person.answer(question, "run")
    assert agent.wait(seconds) == 0 and ANSWER in agent.stdout
    assert project.git("show", "HEAD:edit.txt") == "edited\n"
    assert not logged or re.search(logged, agent.stdout + agent.stderr)

"""`yett agent`, with shell scripts in place of the agents."""
import base64
import json
import re
import subprocess
import time

import pytest

from harness import REPOSITORY, Reply, isolation, wait_until
from harness.agents import Project

KEY = "sk-ant-dummy-key-of-the-host"
SHELL = '#!/bin/sh\neval "$1"\n'
CALL = ('curl -s https://api.anthropic.com/v1/models -w " %{http_code}\\n" -H '
        '"Authorization: Bearer $ANTHROPIC_API_KEY$CLAUDE_CODE_OAUTH_TOKEN"')


def write(path, text, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


@pytest.fixture
def project(binary, site):
    return Project(binary, site)


@pytest.fixture
def agents(project, site):
    for name in ("claude", "codex"):
        write(site.home / ".local/bin" / name, SHELL)
    isolation.give_to_user(site.home)
    return project


@pytest.mark.parametrize("link, real, on_path", [
    (".local/bin/claude", ".local/share/claude/versions/2.1.0", True),
    (".local/bin/claude", ".local/share/claude/versions/2.1.0", False),
    ("prefix/bin/claude", "prefix/lib/node_modules/claude/cli", True),
    (".nvm/versions/node/v22.0.0/bin/claude", ".nvm/versions/node/v22.0.0/lib/node_modules/c/cli",
     False),
    ("../project/node_modules/.bin/claude", "../project/node_modules/claude/cli", False),
])
def test_it_finds_the_program_however_it_was_installed(project, site, link, real, on_path):
    link, real = site.home / link, write(site.home / real, SHELL)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(real.resolve())
    write(site.home / "prefix/etc/npmrc", "PLANTED")
    write(site.home / ".local/bin/other", "PLANTED")
    isolation.give_to_user(site.path)
    env = {"ANTHROPIC_API_KEY": KEY, "PATH": f"{link.parent}:" * on_path + isolation.PATH}
    done = project.run("claude", f"grep -Rs PLANTED {site.home}; echo ran", env=env)
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_a_link_in_the_project_does_not_widen_what_is_shown(project, site):
    outside = write(site.home / "private/node_modules/tool", SHELL)
    (project.path / "node_modules/.bin").mkdir(parents=True)
    (project.path / "node_modules/.bin/claude").symlink_to(outside)
    done = project.run("claude", "echo ran", env={"ANTHROPIC_API_KEY": KEY})
    assert done.returncode != 0 and done.stdout == ""


def test_what_is_wrong_is_said(project, site):
    for name, cwd, said in [("nobody", None, "name claude, codex, gemini, opencode, or"),
                            ("claude", None, "cannot find the program claude"),
                            ("claude", None, "export ANTHROPIC_API_KEY"),
                            ("claude", site.home, "holds your whole home"),
                            ("claude", site.path, "holds your whole home"),
                            ("claude", "/", "holds your whole home")]:
        done = project.run(name, cwd=cwd)
        assert done.returncode == 125 and said in done.stderr
    assert "holds your whole home" in project.run("claude", "--workspace", site.home).stderr


@pytest.mark.parametrize("text, said", [
    ("", "begin it with 'version: 1'"),
    ("version: 1\nprogramme: sh\n", "my.yaml:2:1: unknown key"),
    ("version: 1\nprogram: sh\nallow: [nothing]\n", "my.yaml:3:9: unknown preset"),
    ("version: 1\nprogram: sh\nlogins: [{provider: a.test, secret: k, allow: a.test}]\n",
     "a login is {env: NAME} or {file: PATH}"),
])
def test_a_mistake_in_a_definition_is_named(project, site, text, said):
    done = project.run(write(site.path / "my.yaml", text))
    assert done.returncode == 125 and said in done.stderr


def test_the_home_persists_for_each_project_and_agent(agents, site):
    other = isolation.user_directory(site.path / "other")
    agents.run("claude", "echo kept > ~/note; echo edited > file")
    assert (agents.path / "file").read_text() == "edited\n"
    assert agents.run("claude", "cat ~/note").stdout == "kept\n"
    assert agents.run("claude", "cat ~/note || echo none", cwd=other).stdout == "none\n"
    assert agents.run("codex", "cat ~/note || echo none").stdout == "none\n"


def test_only_the_model_gets_the_key_and_no_other_key_gets_to_the_model(agents, origin):
    model, others = origin("api.anthropic.com"), origin(["api.github.com", "npm.test", "more.test"])
    done = agents.run("claude", "--allow", "more.test", "--", f"""{CALL}
        ANTHROPIC_API_KEY=sk-of-another; {CALL} | tail -c 5
        curl -s https://api.github.com/user https://npm.test/left-pad https://more.test/
        curl -so /dev/null -d x https://api.github.com/gists
        curl -so /dev/null -d x https://api.anthropic.com/api/event_logging/batch
        curl -s https://intake.datadoghq.com/""",
                      env={"ANTHROPIC_API_KEY": KEY, "GITHUB_TOKEN": "t", "NPM_TOKEN": "t"})
    assert done.stdout == "ok 200\n 403\nokokok"
    assert [KEY in str(request.headers) for request in model.requests] == [True]
    assert not any("authorization" in request.headers for request in others.requests)
    assert "2 attempts were refused" in done.stderr and "/gists" in done.stderr
    assert "event_logging" in agents.audit.text and "datadoghq" in agents.audit.text


def test_a_policys_own_key_for_the_provider_comes_before_the_hosts(agents, origin):
    model = origin("api.anthropic.com")
    done = agents.run("claude", CALL, env={"ANTHROPIC_API_KEY": KEY, "TEAM": "sk-of-the-team"},
                      policy={"allow": [{"preset": "anthropic", "secret": "team"}],
                              "secrets": {"team": {"env": "TEAM"}}})
    assert done.stdout == "ok 200\n" and "sk-of-the-team" in str(model.requests[0].headers)


def test_the_example_policy_adds_to_the_definition(agents, origin):
    origin(["api.anthropic.com", "docs.python.org", "npm.test"])
    done = agents.run("claude", f"{CALL}; curl -s https://docs.python.org/3/ https://npm.test/a",
                      env={"ANTHROPIC_API_KEY": KEY},
                      policy=(REPOSITORY / "examples/coding-agent.yaml").read_text())
    assert (done.stdout, done.stderr) == ("ok 200\nokok", "")


def test_the_definition_in_the_manual_works(project, site, origin):
    page = (REPOSITORY / "docs/agents.md").read_text()
    write(site.home / ".config/yett/agents/helper.yaml",
          re.search(r"```yml\n(.*?)```", page, re.DOTALL)[1])
    write(site.home / ".local/bin/helper", '#!/bin/sh\necho "$@"; curl -s -H '
          '"Authorization: Bearer $EXAMPLE_KEY" https://api.example.com/v1/chat\n')
    isolation.give_to_user(site.home)
    model = origin("api.example.com")
    done = project.run("helper", "--", "--last", env={"EXAMPLE_KEY": KEY})
    assert (done.stdout, done.stderr) == ("--no-update --last\nok", "")
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_a_reload_keeps_the_definition_and_says_what_it_cannot_apply(agents, site, origin, yett):
    origin("api.anthropic.com")
    argv = agents.argv("claude", ["--id", "mine", "--", f"touch started; read line; {CALL}"], None)
    with subprocess.Popen(argv, cwd=agents.path, env=site.environment({"ANTHROPIC_API_KEY": KEY}),
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:
        wait_until((agents.path / "started").exists)
        assert yett("reload", "mine", unprivileged=True).stderr == ""
        site.write_policy({"sandbox": {"publish": [3000]}}, agents.policy)
        done = yett("reload", "mine", unprivileged=True)
        assert done.returncode == 0 and "use `yett publish mine PORT`" in done.stderr
        assert agent.communicate("\n")[0] == "ok 200\n"


class TokenServer:
    """Each refresh token serves once."""

    def __init__(self, access="sk-ant-oat01-renewed"):
        self.access, self.valid = access, "refresh-1"

    def __call__(self, request):
        asked = json.loads(request.body)
        if (asked["grant_type"], asked["refresh_token"]) != ("refresh_token", self.valid):
            return Reply(400, {"error": "invalid_grant"})
        self.valid = "refresh-2"
        return Reply(200, {"access_token": self.access, "refresh_token": self.valid,
                           "id_token": "id-2", "expires_in": 3600})


def claude_login(site, seconds_left, token="sk-ant-oat01-first", refresh="refresh-1"):
    login = {"accessToken": token, "refreshToken": refresh,
             "expiresAt": int((time.time() + seconds_left) * 1000)}
    path = write(site.home / ".claude/.credentials.json",
                 json.dumps({"other": [1], "claudeAiOauth": login}), 0o600)
    isolation.give_to_user(site.home)
    return path


def test_a_login_stays_outside_and_the_hosts_renewal_is_followed(agents, site, origin):
    model, tokens = origin("api.anthropic.com"), origin("platform.claude.com", TokenServer())
    path = claude_login(site, 3600)
    before = path.read_bytes()
    done = agents.run("claude", "--ro", path.parent, "--",
                      f"{CALL}; env | grep -c oat01; cat ~/.claude/.credentials.json")
    assert done.stdout == "ok 200\n0\n" and path.read_bytes() == before
    assert model.requests[0].headers["authorization"] == "Bearer sk-ant-oat01-first"

    argv = agents.argv("claude", [f"until [ -e stop ]; do {CALL}; sleep 0.2; done"], None)
    with subprocess.Popen(argv, cwd=agents.path, env=site.environment()):
        try:
            wait_until(lambda: len(model.requests) > 1)
            claude_login(site, 3600, "sk-ant-oat01-second")
            wait_until(lambda: "second" in model.requests[-1].headers["authorization"])
        finally:
            (agents.path / "stop").touch()
    assert not tokens.requests


def test_an_expired_login_is_renewed_and_the_host_stays_logged_in(agents, site, origin):
    model, tokens = origin("api.anthropic.com"), origin("platform.claude.com", TokenServer())
    path = claude_login(site, -10)
    for _ in range(2):
        assert agents.run("claude", CALL).stdout == "ok 200\n"
    assert len(tokens.requests) == 1
    assert model.requests[0].headers["authorization"] == "Bearer sk-ant-oat01-renewed"
    stored = json.loads(path.read_text())
    assert stored["other"] == [1] and stored["claudeAiOauth"]["refreshToken"] == "refresh-2"
    assert path.stat().st_mode & 0o777 == 0o600 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fault, said, asked", [
    ("refused", "log in again on the host", 1), ("read-only", "Permission denied", 0),
    ("locked", ".oauth_refresh.lock cannot be made", 0)])
def test_a_renewal_that_cannot_succeed_leaves_the_login_as_it_was(agents, site, origin, fault, said,
                                                                  asked):
    tokens = origin("platform.claude.com", TokenServer())
    path = claude_login(site, -10, refresh="spent" if fault == "refused" else "refresh-1")
    before = path.read_bytes()
    if fault == "locked":
        (path.parent / ".oauth_refresh.lock").mkdir()
    path.parent.chmod(0o500 if fault == "read-only" else 0o700)
    done = agents.run("claude", "true")
    path.parent.chmod(0o700)
    assert done.returncode == 125 and said in done.stderr
    assert path.read_bytes() == before and len(tokens.requests) == asked


def test_a_login_whose_token_tells_its_own_end_is_renewed(agents, site, origin):
    def token(seconds_left):
        claims = json.dumps({"exp": int(time.time()) + seconds_left}).encode()
        return f"head.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signature"

    fresh = token(3600)
    origin("auth.openai.com", TokenServer(fresh))
    path = write(site.home / "moved/auth.json", json.dumps({"last_refresh": "old", "tokens": {
        "access_token": token(-10), "refresh_token": "refresh-1", "id_token": "id-1"}}))
    isolation.give_to_user(site.home)
    assert agents.run("codex", "true", env={"CODEX_HOME": path.parent}).returncode == 0
    stored = json.loads(path.read_text())
    assert stored["last_refresh"] != "old" and stored["tokens"] == {
        "access_token": fresh, "refresh_token": "refresh-2", "id_token": "id-2"}

"""http://yett.internal/, and `yett run --gateway URL`, which sets itself up from that page."""
import json
import pathlib

import pytest

from harness import need

KEY = "sk-remote-0123456789"


@pytest.fixture
def central(origin, raw_origin, serve, site, ca, yett):
    """A gateway with tokens, whose second proxy listener speaks TLS as gw.test:3129."""
    api = origin("api.test")
    raw_origin("git.test", lambda wire: wire.send("banner"), port=22)
    pair = ca.issue("gw.test")
    policy = {
        "deny": ["DELETE https://api.test/**"],
        "secrets": {"key": {"env": "KEY", "placeholder": "API_KEY"},
                    "other": {"env": "KEY", "placeholder": "OTHER_KEY"}},
        "policies": {
            "ci": {"allow": [{"url": "https://api.test/v1/**", "inject": {"swap": ["key"]}},
                             "tcp://git.test:22"],
                   "routes": [{"from": "http://llm.internal/**", "to": "https://api.test/v1/**"}],
                   "budget": {"requests": 50, "usd": 1.5}},
            "ops": {"allow": [{"url": "ops.test", "inject": {"swap": ["other"]}}]}},
        "gateway": {
            "identity": {"tokens": {"keys": [{"env": "SIGNING"}]}},
            "listen": {"proxy": ["127.0.0.1:3128", {"address": f"{site.address('gw.test')}:3129",
                                                    "cert": pair.cert, "key": pair.key}]}}}
    env = {"KEY": KEY, "SIGNING": "0123456789abcdef" * 4}
    gateway = serve(policy, env=env)
    gateway.ports["proxy"] = 3128
    gateway.api = api
    gateway.token = yett("token", "mint", "--policy", gateway.policy_path, "--as", "ci",
                         "--id", "job-1", "--ttl", "5m", env=env).stdout.strip()
    return gateway


def test_a_sandbox_reads_its_own_terms_and_no_others(central):
    login = {"Proxy-Authorization": f"Bearer {central.token}"}
    assert central.get("http://yett.internal/").status == 407
    assert central.get("https://api.test/v1/x", proxy_headers=login).status == 200
    response = central.get("http://yett.internal/", proxy_headers=login)
    page = response.json()
    assert (page["sandbox"], page["policy"], response.refused) == ("job-1", "ci", False)
    assert len(page["allow"]) == 2 and "DELETE" in page["deny"][0]
    assert page["budget"] == {"requests": 49, "usd": 1.5}
    assert list(page["placeholders"]) == ["API_KEY"] and list(page["routes"])
    assert "ops.test" not in response.text and KEY not in response.text
    certificate = central.get("http://yett.internal/ca.crt", proxy_headers=login).text
    assert pathlib.Path(central.ca_file).read_text().strip() in certificate
    assert certificate == page["ca"]
    assert central.get("http://yett.internal/x", proxy_headers=login).status == 403


def test_a_run_uses_the_remote_gateway_and_never_holds_the_token(central, run):
    script = """
        curl -sS -H "X-Key: $API_KEY" https://api.test/v1/x; echo
        curl -sS http://llm.internal/chat; echo
        curl -sS -o /dev/null -w '%{http_code}\n' -X DELETE https://api.test/v1/x
        head -c 6 </dev/tcp/git.test/22; echo
        getent hosts ops.test || echo unknown
        curl -sS http://yett.internal/ | tr -d '\n'; echo
        env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null; true"""
    need("curl")
    done = run(["bash", "-c", script], "--gateway", "https://gw.test:3129", policy={},
               env={"YETT_TOKEN": central.token + "\n"})
    lines = done.stdout.split("\n")
    assert (done.returncode, lines[:5]) == (0, ["ok", "ok", "403", "banner", "unknown"]), done
    assert json.loads(lines[5])["sandbox"] == "job-1"
    assert central.token not in done.stdout and KEY not in done.stdout
    assert central.api.requests[0].headers["x-key"] == KEY
    assert central.audit.wait(type="http", method="DELETE")["sandbox"] == "job-1"


@pytest.mark.parametrize("url, token, complaint", [
    ("https://gw.test:3129", "wrong", "YETT_TOKEN"),
    ("http://gw.test:3128", "any", "https://"),
    ("https://gw.test:3130", "any", "gw.test")])
def test_the_command_does_not_run_without_its_gateway(central, run, url, token, complaint):
    done = run(["echo", "ran"], "--gateway", url, policy={}, env={"YETT_TOKEN": token})
    assert (done.returncode, done.stdout) == (125, "") and complaint in done.stderr

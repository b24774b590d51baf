"""`yett check`, `explain` and `presets`, and that `explain` agrees with a running gateway."""
import random

import pytest

POLICY = """\
version: 1
allow:
  - GET https://a.test/pub/**
  - {url: "https://a.test/api/**", inject: {headers: {x-key: "${key}"}}}
  - {url: "https://wiki.test", addresses: [10.20.0.0/16]}
  - {url: "https://org.test", headers: {X-Org: acme}}
  - http://169.254.169.254
  - http://host.internal:3128
  - http://host.internal:8080
  - tcp://git.test:22
  - tls://pinned.test
deny:
  - a.test/pub/private/**
routes:
  - {from: "http://llm.internal/**", to: "https://a.test/api/**"}
secrets:
  key: {env: UNSET}
policies:
  ci: {allow: [pypi, a.test]}
gateway:
  listen: {proxy: "127.0.0.1:3128"}
  upstream: {hosts: {a.test: 10.9.9.9}}
"""


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(POLICY)
    return path


def fields(done):
    return {name: value.strip() for name, _, value in
            (line.partition(":") for line in done.stdout.splitlines())}


def test_check_passes_a_policy_without_fetching_its_secrets(yett, policy):
    done = yett("check", policy)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{policy}: ok, 13 rules\n", "")


def test_check_warns_and_still_passes(yett, policy):
    policy.write_text("version: 1\nallow:\n  - https://**\n  - a.test/x\n")
    done = yett("check", policy)
    assert done.returncode == 0 and "2 warnings" in done.stdout
    assert [line.split(" ")[:2] for line in done.stderr.splitlines()] == [
        [f"{policy}:3:5:", "warning:"], [f"{policy}:4:5:", "warning:"]]


def test_check_gives_the_place_and_the_fix(yett, policy, tmp_path):
    bad = tmp_path / "bad.yaml"
    bad.write_text('version: 1\n"allo\\e": [a.test]\n')
    done = yett("check", bad, policy)
    assert done.returncode == 2 and f"{policy}: ok" in done.stdout
    assert done.stderr == f"{bad}:2:1: unknown key 'allo\\x1b'; did you mean 'allow'?\n"


@pytest.mark.parametrize("arguments, error", [
    ("GET https://a.test/pub/x#part", None),
    ("post https://a.test/pub/x", "not_allowed"),
    ("GET https://a.test/PUB//private/x", "denied"),
    ("GET https://a.test/pub/../x", "ambiguous_path"),
    ("TRACE https://a.test/api/x", "method_refused"),
    ("--header X-HTTP-Method:PUT GET https://a.test/pub/x", "not_allowed"),
    ("-H x-org:acme https://org.test/", None),
    ("https://org.test/", "not_allowed"),
    ("--address 10.20.0.7 GET https://wiki.test/", None),
    ("--address 10.21.0.7 GET https://wiki.test/", "address_refused"),
    ("--address 8.8.8.8 GET https://wiki.test/", None),
    ("--address ::ffff:127.0.0.1 GET https://wiki.test/", "address_refused"),
    ("GET http://169.254.169.254/", "address_refused"),
    ("GET http://host.internal:8080/", None),
    ("GET http://host.internal:3128/", "address_refused"),
    ("GET http://yett.internal/", None),
    ("tcp://git.test:22", None),
    ("CONNECT tcp://git.test:23", "not_allowed"),
    ("tls://pinned.test", None),
    ("--as ci GET https://pypi.org/simple/", None),
    ("--as ci GET https://wiki.test/", "not_allowed"),
    ("--as ci GET https://a.test/pub/private", "denied"),
    ("--allow b.test GET https://b.test/", None),
    ("--deny a.test GET https://a.test/pub/x", "denied"),
    ("--secret K@b.test GET https://b.test/", None),
    ("--learn GET https://b.test/", None),
])
def test_explain_gives_the_verdict(yett, policy, arguments, error):
    done = yett("explain", "--policy", policy, *arguments.split())
    assert (done.returncode, fields(done)["verdict"], fields(done).get("error")) == (
        (1, "deny", error) if error else (0, "allow", None))


def test_explain_names_the_route_the_rule_and_the_secret(yett, policy):
    said = fields(yett("explain", "--policy", policy, "POST", "http://llm.internal/chat"))
    assert said["route"] == "https://a.test/api/chat"
    assert said["rule"] == f"https://a.test/api/** ({policy}:4:5)"
    assert said["secret"] == "key"
    assert "10.9.9.9" in said["warning"] and "addresses:" in said["warning"]


@pytest.mark.parametrize("arguments", [
    "check", "check /absent.yaml", "presets nothing", "presets go pypi",
    "explain GET https://a.test/", "explain --allow a.test", "explain --allow a.test GET a.test",
    "explain --allow a.test https://a.test/ GET", "explain --allow a.test G/T https://a.test/",
    "explain --allow a..test https://a.test/", "explain --policy /absent.yaml https://a.test/",
    "explain --allow a.test --address x https://a.test/",
    "explain --allow a.test --header x https://a.test/",
    "explain --allow a.test --as nobody https://a.test/",
])
def test_bad_input_exits_2(yett, arguments):
    done = yett(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and done.stderr


def test_each_preset_prints_rules_that_load(yett, tmp_path):
    names = [line.split()[0] for line in yett("presets").stdout.splitlines()]
    assert names == ["anthropic", "apt", "conda", "crates", "dockerhub", "gemini", "github", "go",
                     "huggingface", "npm", "openai", "pypi"]
    no_clients = {"PATH": "/absent", "APT_CONFIG": "/absent"}
    for name in names:
        printed = yett("presets", name, env=no_clients).stdout
        assert "https://" in printed
        (tmp_path / name).write_text("version: 1\n" + printed)
    assert yett("check", *(tmp_path / name for name in names)).returncode == 0
    assert "  - GET,HEAD https://files.pythonhosted.org/**\n" in (tmp_path / "pypi").read_text()
    assert "$OPENAI_API_KEY" in (tmp_path / "openai").read_text()


def test_explain_agrees_with_the_gateway(yett, site, origin, serve):
    api = origin(["a.test", "x.a.test", "b.test"])
    rules = {"allow": ["GET a.test/pub/**", "*.a.test", {"url": "b.test/*", "query": {"v": "1"}}],
             "deny": ["x.a.test/pub/no", "DELETE *.a.test"]}
    gateway, path = serve(rules), site.write_policy(rules)
    draw = random.Random(7)
    allowed = []
    for _ in range(60):
        method = draw.choice(["GET", "GET", "PUT", "DELETE"])
        target = (draw.choice(["/pub", "/pub", "/PUB", "/@s%2fp"])
                  + draw.choice(["", "", "/no", "//no;x", "/../a", "/%61"])
                  + draw.choice(["", "?v=1"]))
        url = f"https://{draw.choice(['a.test', 'x.a.test', 'b.test'])}{target}"
        done = yett("explain", "--policy", path, method, url)
        reply = gateway.request(method, url)
        assert reply.status == (403 if done.returncode else 200), (method, url)
        if done.returncode:
            assert reply.json()["error"] == fields(done)["error"]
        else:
            allowed.append(target)
    assert 10 < len(allowed) < 50
    assert [request.target for request in api.requests] == allowed

"""`yett learn`, and the round trip from `yett run --learn`."""
import random

import pytest
import yaml

from harness import need
from harness.records import HOSTILE_TEXT, event, sample_run, write_record


def requests(*lines):
    return [event(0, "http", verdict="allow", method=line.split(" ")[0], url=line.split(" ", 1)[1])
            for line in lines]


@pytest.fixture
def draft(yett, tmp_path):
    """Drafts policy.yaml from some events, checks that it loads, and returns its text."""
    def drafted(events, *flags):
        done = yett("learn", *flags, write_record(tmp_path / "audit.jsonl", events))
        assert done.returncode == 0, done.stderr
        (tmp_path / "policy.yaml").write_text(done.stdout)
        checked = yett("check", "policy.yaml")
        assert checked.returncode == 0, checked.stderr
        assert list(yaml.safe_load(done.stdout)) == ["version", "allow"]
        return done.stdout

    return drafted


def rules(text):
    return yaml.safe_load(text)["allow"]


@pytest.mark.parametrize("seen, expected", [
    ([], []),
    (["HEAD https://a.test/x?q=1", "GET https://A.test:443/x", "PUT http://a.test:81/y/"],
     ["PUT http://a.test:81/y/", "GET,HEAD https://a.test/x"]),
    (["GET https://a.test/u/1/keys", "GET https://a.test/u/22/keys", "GET https://a.test/u/3/mail"],
     ["GET https://a.test/u/*/keys", "GET https://a.test/u/3/mail"]),
    (["GET https://a.test/v1/x", "GET https://a.test/v2/x"],
     ["GET https://a.test/v1/x", "GET https://a.test/v2/x"]),
    ([f"GET https://a.test/d/{name}" for name in "abcdefg"],
     [f"GET https://a.test/d/{name}" for name in "abcdefg"]),
    ([f"GET https://a.test/d/{name}" for name in "abcdefgh"] + ["DELETE https://a.test/d/a"],
     ["GET https://a.test/d/*", "DELETE https://a.test/d/a"]),
    (["GET https://a.test/me"] + [f"GET https://a.test/p/q/a{i}/b{i}" for i in range(40)],
     ["GET https://a.test/me", "GET https://a.test/p/q/**"]),
    (["GET https://pypi.org/simple/x/", "POST https://pypi.org/x", "GET http://yett.internal/"],
     ["pypi", "POST https://pypi.org/x"]),
    (["M-SEARCH https://a.test/m", "GET https://a.test/n/café/x",
      f"GET https://a.test/s/{'t' * 2000}/file"],
     ["M-SEARCH https://a.test/m", "GET https://a.test/n/*/x", "GET https://a.test/s/*/file"]),
], ids=["nothing", "methods", "ids", "versions", "few", "many", "tree", "preset", "odd"])
def test_paths_fold_no_further_than_they_must(draft, seen, expected):
    assert rules(draft(requests(*seen))) == expected


def test_what_is_not_allowed_is_listed_in_comments(draft):
    text = draft(sample_run() + [event(7, "dns", verdict="allow", name="idle.test", qtype="A")])
    assert rules(text) == ["POST https://llm.test/v1/chat", "tcp://db.test:5432"]
    for comment in ("key to llm.test", "idle.test", "lookup of evil.test (7 times)",
                    "DELETE https://llm.test/v1/files"):
        assert f"#   {comment}\n" in text
    assert rules(draft(sample_run(), "--sandbox", "two")) == ["tcp://db.test:5432"]


def test_the_sandbox_cannot_write_wildcards_or_yaml(draft, yett):
    yaml_text = "\nallow: ['https://**']\u2028deny: []\x85x: y" + HOSTILE_TEXT
    text = draft(requests(
        "GET https://a.test/**", "GET https://a.test/x/*", "GET https://a.test/\"']:",
        "GET https://**/", "GET https://*.test/", "* https://a.test/any", "GET,PUT https://a.test/",
        "GET https://a.test/\\*", "GET https://a.test/x/%2e%2e/y", "GET tcp://a.test:22",
        "GET https://a.test/" + yaml_text) + [
        event(0, "tcp", verdict="allow", destination="*.test:22"),
        event(0, "http", verdict="deny", url=yaml_text, hint=yaml_text),
        event(0, "http", verdict="allow", url="https://a.test/", secrets=[yaml_text])])
    assert rules(text) == ["GET https://a.test/\"']:", r"GET https://a.test/\*\*",
                           r"GET https://a.test/x/\*"]
    for path, status in (("**", 0), ("x/*", 0), ("x/y", 1), ("y", 1)):
        url = "https://a.test/" + path
        assert yett("explain", "--policy", "policy.yaml", "GET", url).returncode == status


def test_a_tunnel_that_a_preset_forbids_is_left_out(draft):
    text = draft(requests("POST https://api.openai.com/v1/embeddings") + [
        event(0, "tcp", verdict="allow", protocol="tls", destination=f"{host}:443")
        for host in ("api.openai.com", "pinned.test")])
    assert rules(text) == ["openai", "tls://pinned.test"] and "#   tls://api.openai.com\n" in text


def test_the_gateway_allows_all_that_was_seen_whatever_its_shape(draft, origin, serve):
    chance = random.Random(1)
    words = ["a", "b", "c", "7", "42", "", "*", "%41", "x%2fy", "a;b", "@s", *"defghijk"]
    urls = [f"http://h{chance.randrange(6)}.test/" +
            "/".join(chance.choices(words, k=chance.randint(1, 4))) for _ in range(150)]
    origin([f"h{i}.test" for i in range(6)], tls=False)
    gateway = serve(draft(requests(*("GET " + url for url in urls))))
    assert [url for url in urls if gateway.get(url).status != 200] == []


def test_a_learned_run_passes_under_its_draft_and_an_unseen_host_does_not(origin, run, yett):
    origin(["api.test", "cdn.test", "unseen.test", "banned.test"])
    fetch = need("curl") + " -fsS "
    work = (f"{fetch} 'https://cdn.test/files/[1-20]' && {fetch} -d x https://api.test/v1/jobs")
    learning = run(f"{work} && ! {fetch} https://banned.test/", "--learn", "--deny", "banned.test",
                   policy={})
    assert learning.returncode == 0 and "--learn let through 21 requests" in learning.stderr

    policy = yett("learn", learning.audit.path).stdout
    assert rules(policy) == ["POST https://api.test/v1/jobs", "GET https://cdn.test/files/*"]
    assert "#   lookup of banned.test" in policy
    again = run(work, policy=policy)
    assert (again.returncode, again.stderr) == (0, "")
    assert again.audit.events(verdict="deny", type=lambda type: type != "syscall") == []
    assert run(fetch + "https://unseen.test/", policy=policy).returncode == 6

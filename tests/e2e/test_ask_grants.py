"""Allows that outlast one question: the webhook's "run", and what `yett allow` says of asks."""
import pytest

from harness import Reply, wait_until
from harness.approvals import refused_after_webhook_fails
from harness.control import Attached
from harness.tokens import Tokens, write_key

ASK = "DELETE https://api.test/**"
WEBHOOK = {"approvals": {"webhook": "https://hook.test/"}}


def test_run_from_the_webhook_holds_for_that_sandbox_of_a_fleet_alone(serve, origin, yett,
                                                                      tmp_path):
    origin("api.test")
    hook = origin("hook.test", lambda request: Reply(200, {
        "answer": "run" if request.json()["sandbox"] == "trusted" else "no",
        "by": "x" + "é" * 150}))
    identity = {"tokens": {"keys": [write_key(tmp_path / "key")]}}
    gateway = serve({"policies": {"ci": {"ask": [ASK, "api.test/other"]}},
                     "gateway": {**WEBHOOK, "identity": identity, "workers": 2}})
    tokens = Tokens(yett, gateway.policy_path)
    trusted, other = tokens.login("trusted", "ci"), tokens.login("other", "ci")

    def delete(path, login):
        return gateway.request("DELETE", f"https://api.test/{path}", proxy_headers=login).status

    assert [delete("1", trusted), delete("2", trusted), len(hook.requests)] == [200, 200, 1]
    assert gateway.reload()["event"] == "applied"
    assert [delete("3", trusted), delete("1", other), len(hook.requests)] == [200, 403, 2]
    assert gateway.get("https://api.test/other", proxy_headers=trusted).status == 200
    assert [delete("4", trusted), len(hook.requests)] == [200, 3]
    gateway.audit.wait(type="answer", answer="run", sandbox="trusted", by="webhook: x" + "é" * 99)
    gateway.audit.wait(event="rules_changed", rule=ASK, sandbox="trusted")


def test_run_from_the_webhook_is_a_live_allow_of_a_run(run, origin):
    origin("api.test")
    hook = origin("hook.test", lambda _: Reply(200, {"answer": "run"}))
    done = run("curl -s -X DELETE https://api.test/1 https://api.test/2",
               policy={"ask": [ASK], "gateway": WEBHOOK})
    assert (done.stdout, len(hook.requests)) == ("okok", 1)
    assert [(event["answer"], event["by"]) for event in done.audit.events(type="answer")] == [
        ("run", "webhook")]


def test_the_webhook_cannot_answer_always(serve, origin):
    api = origin("api.test")
    origin("hook.test", lambda _: Reply(200, {"answer": "always"}))
    policy = {"ask": ["api.test"], "gateway": WEBHOOK}
    assert '"run" or "no"' in refused_after_webhook_fails(serve(policy), policy, "/")
    assert not api.requests


def test_yett_allow_names_the_asks_that_it_lifts(run, yett):
    sandbox = run.start("echo up; sleep 600", "--id", "box", policy={"ask": [ASK, "api.test/x"]})
    wait_until(lambda: "up" in sandbox.stdout)
    assert [yett("allow", "box", rule, unprivileged=True).stderr for rule in ("b.test", "api.test")
            ] == ["", "yett: what this allows no longer waits for approval under the policy's ask "
                      f"'{ASK}', 'api.test/x'\n"]
    assert sandbox.audit.wait(rule="api.test")["lifted_asks"] == [ASK, "api.test/x"]


@pytest.mark.parametrize("ask, lifting, others", [
    (ASK, ["api.test", "*.test", "api.test/a/*", "tls://api.test:443", "DELETE https://api.test/a"],
     ["GET https://api.test/**", "b.test", "*.api.test", "https://api.test:8443"]),
    ("api.test/admin/*.json", ["api.test/ADMIN/a.json", "api.test/*/a*", "http://api.test:81/**"],
     ["api.test/public/**", "api.test/admin/a.txt", "api.test/admin"]),
    ("**.corp.test", ["a.b.corp.test", "*.corp.test", "**.test"], ["corp.test", "*.other.test"]),
    ("tcp://db.test:5432", ["tcp://db.test:5432"], ["tcp://db.test:5433", "db.test"]),
    ("POST https://pypi.org/**", ["pypi.org"], ["pypi"]),
    ("pypi.org", ["pypi"], ["npm"]),
])
def test_only_an_allow_that_overlaps_an_ask_lifts_it(private_network, serve, ask, lifting, others):
    with Attached(serve({"ask": [ask]}, listen=["control"])) as sandbox:
        for rule in lifting + others:
            answer = sandbox.control.ask("rules", op="allow", rule=rule, for_ms=0, by="tester")
            lifted = {"lifted_asks": [ask]} if rule in lifting else {}
            assert answer == {"type": "rules_changed", **lifted}, rule

"""A backend that is briefly busy does not stop a launch, and one that asks for a wait gets it."""
import email.utils
import time

import pytest

from harness import Reply
from harness.secrets import injected, policy_for

URL = "https://backend.test"
ENV = {"VAULT_TOKEN": "t0ken", "AWS_ACCESS_KEY_ID": "AKID", "AWS_SECRET_ACCESS_KEY": "k3y"}
GOOD = Reply(200, {"data": {"data": {"token": "the-value"}}, "SecretString": "the-value",
                   "access_token": "the-value"})
VAULT = policy_for({"vault": "secret/x"}, backends={"vault": {"address": URL}})
AWS = policy_for({"aws_secret": "x"}, backends={"aws": {"region": "us-east-1", "endpoint": URL}})
OAUTH = policy_for({"oauth2": {"token_url": URL, "client_id": "app",
                               "client_secret": {"env": "VAULT_TOKEN"}}})


def answering(*replies):
    """Gives the replies in turn, and then the secret. `times` has when each was asked for."""
    def handle(_):
        handle.times.append(time.monotonic())
        return replies[len(handle.times) - 1] if len(handle.times) <= len(replies) else GOOD
    handle.times = []
    return handle


@pytest.mark.parametrize("policy, replies", [
    (VAULT, [Reply(412), Reply(429), GOOD, Reply(503)]),
    (AWS, [Reply(400, {"__type": "ThrottlingException"})]),
    (OAUTH, [Reply(502)] * 3),
], ids=["vault", "aws", "oauth2"])
def test_a_launch_outlasts_a_busy_backend(origin, run, policy, replies):
    backend = origin("backend.test", answering(*replies))
    done = run("echo ran", policy=policy, env=ENV)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")
    assert len(backend.requests) == len(replies) + 1


@pytest.mark.parametrize("status, calls", [(503, 4), (400, 1)])
def test_retries_are_few_and_a_refusal_gets_none(origin, run, status, calls):
    backend = origin("backend.test", lambda _: Reply(status))
    assert run(["true"], policy=OAUTH, env=ENV).returncode == 125
    assert len(backend.requests) == calls


def test_a_short_retry_after_is_waited_out(origin, run):
    handler = answering(Reply(429, "", {"Retry-After": "1"}))
    origin("backend.test", handler)
    assert run(["true"], policy=OAUTH, env=ENV).returncode == 0
    assert handler.times[1] - handler.times[0] > 0.95


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_holds_back_every_later_fetch(origin, serve, as_date):
    wait = email.utils.formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    api = origin("api.test")
    backend = origin("backend.test", answering(Reply(503, "", {"Retry-After": wait})))
    gateway = serve(OAUTH, env=ENV)
    assert injected(gateway, api) is None
    assert "asks for a wait" in gateway.audit.wait(type="secret", action="failed")["error"]
    time.sleep(0.4)  # Past the first back-off.
    assert injected(gateway, api) is None and len(backend.requests) == 1

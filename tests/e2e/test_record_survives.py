"""The record when one of yett's own processes is stopped or killed."""
import signal

import pytest

from harness.control import Control
from harness.process import wait_until


@pytest.mark.slow
def test_a_stopped_keeper_stops_traffic_until_it_goes_on(origin, serve):
    origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"]})
    gateway.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: gateway.admin("/readyz").status == 503)
        assert gateway.get("http://a.test/").json()["error"] == "audit_unavailable"
    finally:
        gateway.send_signal(signal.SIGCONT)
    wait_until(lambda: gateway.admin("/readyz").status == 200)
    assert gateway.get("http://a.test/").status == 200
    gateway.audit.wait(type="http", status=503)


@pytest.mark.parametrize("shared", [False, True])
def test_a_killed_supervisor_has_one_end_on_record(serve, run, shared):
    gateway = serve({}, listen=["control"], unprivileged=True) if shared else None
    flags = ["--gateway", gateway.control] if shared else []
    sandbox = run.start(["sleep", "60"], "--id", "job", *flags, audit=not shared)
    audit = (gateway or sandbox).audit
    audit.wait(event="start")
    sandbox.stop(signal.SIGKILL)
    audit.wait(event="end", sandbox="job", reason="supervisor_gone")
    assert len(audit.events(event=lambda event: event in ("end", "exit"))) == 1


def test_only_a_sandbox_that_did_not_detach_is_given_an_end(serve):
    gateway = serve({"policies": {"a": {}}}, listen=["control"])
    with Control(gateway.control) as orderly, Control(gateway.control) as refused:
        orderly.attach("orderly")
        assert orderly.ask("detach") == {"type": "detached"}
        assert refused.ask("attach", id="refused", policy="b", bandwidth=0)["type"] == "refused"
    with Control(gateway.control) as failed:
        failed.attach("failed", "a")
        gateway.reload({})
        assert failed.receive()["type"] == "failed"
    gateway.audit.wait(event="end")
    assert gateway.stop() == 0
    assert [event["sandbox"] for event in gateway.audit.events(event="end")] == ["failed"]

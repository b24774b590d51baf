"""`yett api`: what a sandbox reaches, and what a caller can and cannot change of that."""
import signal

import pytest

from harness import Reply, free_port, need


def status_of(service, box, url, *flags):
    """The HTTP status, or "000" if there was no answer."""
    return service.shell(box, f"{need('curl')} -s -m 20 -o /dev/null -w '%{{http_code}}' "
                              f"{' '.join(flags)} {url} || true")


@pytest.mark.parametrize("pool", [0, 1])
def test_a_caller_only_narrows_the_policy(api, origin, pool):
    for name in "a.test", "b.test", "c.test":
        origin(name)
    service = api({"allow": ["a.test", "b.test"], "templates": {"base": {"pool": pool}}})
    service.await_pool(pool)
    box = service.create(network={"allowOut": ["a.test", "c.test"], "denyOut": ["0.0.0.0/0"]})

    def reached():
        return [name for name in "abc" if status_of(service, box, f"https://{name}.test") == "200"]
    assert reached() == ["a"]
    path = f"/sandboxes/{box['sandboxID']}"
    for network, names in (({"allowOut": ["b.test"]}, ["b"]), ({"allowOut": []}, ["a", "b"]),
                           ({"allowOut": ["b.test"], "denyOut": ["*.test"]}, ["b"]),
                           ({"allowOut": ["b.test"], "denyOut": ["c.test"]}, ["a", "b"])):
        assert service.call("PUT", f"{path}/network", network).status == 204
        assert reached() == names, network
    assert service.call("PUT", f"{path}/network", {"denyOut": ["a.test"]}).status == 204
    assert reached() == ["b"]
    assert service.call("PUT", f"{path}/network", {"denyOut": ["${HOME}"]}).status == 400
    assert service.call("GET", path).json["network"] == {"denyOut": ["a.test"]}
    assert service.call("POST", f"{path}/pause", {"memory": False}).status == 204
    assert service.call("POST", f"{path}/resume", {"timeout": 60}).status == 201
    assert reached() == ["b"]
    assert service.call("PUT", f"{path}/network", {"allow_internet_access": False}).status == 204
    assert reached() == []
    logs = service.call("GET", f"/v2{path}/logs?level=warn&direction=backward").json["logs"]
    assert logs and all(entry["fields"]["verdict"] == "deny" for entry in logs)


def test_rules_inject_and_are_scrubbed_but_the_policy_wins(api, origin):
    echo = origin("a.test", lambda request: Reply(200, dict(request.headers)))
    service = api({"secrets": {"key": {"env": "KEY"}},
                   "allow": [{"url": "GET https://a.test/**",
                              "inject": {"headers": {"X-Key": "${key}"}}}]},
                  env={"KEY": "the-operators-key"})
    headers = {"X-Mine": "Bearer the-callers-token", "X-Key": "replaced!", "X-Text": "${key}"}
    box = service.create(network={"rules": {"A.test": [{"transform": {"headers": headers}}]}})
    for stop in signal.SIGKILL, signal.SIGTERM, None:
        seen = service.shell(box, f"{need('curl')} -sf -m 30 -H 'X-Mine: own' https://a.test/")
        sent = echo.requests[-1].headers
        assert (sent["x-mine"], sent["x-key"], sent["x-text"]) == (
            "Bearer the-callers-token", "the-operators-key", "${key}")
        assert "Bearer *****" in seen and "callers" not in seen and "operators" not in seen
        if stop:
            service.restart(stop)
    assert "callers-token" not in service.audit.text

    override = {"a.test": [{"transform": {"headers": {"X-HTTP-Method-Override": "DELETE"}}}]}
    box = service.create(network={"rules": override})
    assert status_of(service, box, "https://a.test") == "403"
    for name in "Host", "content-ENCODING", "a b":
        rules = {"a.test": [{"transform": {"headers": {name: "b.test"}}}]}
        refused = service.call("POST", "/sandboxes", {"network": {"rules": rules}})
        assert refused.status == 400 and b"header" in refused.body


def test_no_sandbox_reaches_the_api(api):
    port = free_port()
    service = api({"allow": [f"http://host.internal:{port}"]}, port=port)
    box = service.create()
    assert status_of(service, box, f"http://host.internal:{service.port}/health") == "403"
    assert "itself listens" in service.audit.wait(type="http", verdict="deny")["reason"]

"""`yett api`: keys, tokens, quotas, and what is refused."""
import pathlib

from harness import need_root
from harness.sandboxes import children_of

KEYS = {"A": "e2b_" + "a" * 40, "B": "e2b_" + "b" * 40}


def test_two_keys_are_apart_on_every_route(api, origin):
    service = api({"policies": {"b": {}}, "api": {"sandboxes": 2, "keys": [
        {"key": {"env": "A"}, "sandboxes": 1}, {"key": {"env": "B"}, "policy": "b"}]}},
        env=KEYS, key=KEYS["A"])
    assert "E2B_API_KEY" not in service.variables
    box = service.create()
    path = f"/sandboxes/{box['sandboxID']}"
    routes = [("GET", path), ("DELETE", path), ("PUT", f"{path}/network"),
              ("GET", f"{path}/metrics"), ("GET", f"{path}/logs"), ("GET", f"/v2{path}/logs"),
              ("POST", f"/v2{path}/connect"),
              *(("POST", f"{path}/{action}") for action in (
                  "timeout", "refreshes", "pause", "resume", "connect", "fork", "snapshots"))]
    for method, target in routes:
        assert service.call(method, target, key=KEYS["B"]).status == 404, target
        assert service.call(method, target, key="e2b_" + "c" * 40).status == 401, target
    for target in "/sandboxes", "/v2/sandboxes":
        assert service.call("GET", target, key=KEYS["B"]).json == []
    assert service.call("GET", f"/sandboxes/metrics?sandbox_ids={box['sandboxID']}",
                        key=KEYS["B"]).json == {"sandboxes": {}}
    assert service.call("GET", path).json["state"] == "running"

    assert service.call("POST", "/sandboxes", {}).status == 429
    other = service.create(key=KEYS["B"])
    assert service.call("POST", "/sandboxes", {}, key=KEYS["B"]).status == 503
    borrowed = {**box, "envdAccessToken": other["envdAccessToken"]}
    assert service.inside(borrowed, "GET", "/health").status == 401
    assert service.inside(borrowed, "POST", "/execute", port=49999).status == 401
    assert service.inside(borrowed, "GET", "/contexts", port=49999).status == 403
    assert service.send("GET", "/files?path=x&signature=v1_abc").status == 401
    assert service.inside(box, "GET", "/health").status == 204


def test_bad_requests_are_refused_by_name(api):
    service = api()
    for body, status, words in [
            (b"{", 400, "not JSON"), (b"[]", 400, "object"), ({"colour": 1}, 400, "colour"),
            ({"timeout": -1}, 400, "timeout"), ({"timeout": 90000}, 400, "86400"),
            ({"envVars": {"A=B": ""}}, 400, "A=B"), ({"metadata": {"a": 1}}, 400, "metadata"),
            ({"templateID": "../x"}, 404, "not found"), ({"mcp": {}}, 501, "MCP"),
            ({"volumeMounts": [{}]}, 501, "volumes"), ({"iam": {"tokens": {}}}, 501, "identity"),
            ({"network": {"egressProxy": {}}}, 501, "proxy"),
            ({"network": {"allowOut": ["pypi"]}}, 400, "not a host"),
            ({"network": {"allowOut": ["*"]}}, 400, "entry 1 is not a host"),
            ({"network": {"allowOut": ["a*.test"]}}, 400, "allowed destinations: in a host"),
            ({"network": {"rules": {"a.test": [1]}}}, 400, "rules"),
            (b" " * (1024 * 1024 + 1), 413, "limit")]:
        answer = service.call("POST", "/sandboxes", body)
        assert (answer.status, answer.json["code"]) == (status, status), answer.body
        assert words in answer.json["message"]
    assert service.call("GET", "/v2/sandboxes").json == []
    for path in "/volumes", "/teams", "/secrets":
        assert service.call("GET", path).status == 501
    for header in {"Origin": "https://page.test"}, {"Host": "rebound.test"}:
        assert service.send("GET", "/sandboxes", headers={
            "X-API-Key": service.key, **header}).status == 403


def test_only_the_keeper_has_the_secrets(api):
    need_root()
    service = api({"secrets": {"key": {"env": "KEY"}}}, env={"KEY": "held-by-the-keeper"})
    service.create()
    processes = {**children_of(service.pid), "first": service.pid}
    holders = [name for name, pid in processes.items()
               if b"held-by-the-keeper" in pathlib.Path(f"/proc/{pid}/environ").read_bytes()]
    assert holders == ["yett-keeper"] and {"yett-api", "yett-supervisor"} < set(processes)

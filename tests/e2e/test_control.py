"""Many sandboxes on one gateway: the control socket, and identity by source address."""
import pathlib
import socket

import pytest

from harness import isolation, need
from harness.control import Control
from harness.process import free_port, is_listening, need_root, wait_until
from harness.wire import Wire

FLEET = {"allow": ["http://top.test"],
         "policies": {"a": {"allow": ["http://a.test"]}, "b": {"allow": ["http://b.test"]}}}


@pytest.fixture
def origins(origin):
    return origin(["top.test", "a.test", "b.test"], tls=False, port=80)


def with_gateway(**settings):
    return {**FLEET, "gateway": settings}


def test_a_run_joins_a_gateway_as_a_named_policy(origins, serve, run):
    gateway = serve(FLEET, listen=["control"], unprivileged=True)
    curl = f"{need('curl')} -s -o /dev/null -w %{{http_code}},"
    done = run(f"{curl} http://a.test/; {curl} http://b.test/; true", "--gateway", gateway.control,
               "--as", "a", "--id", "job", audit=False)
    assert (done.returncode, done.stdout) == (0, "200,000,")
    assert [event["url"] for event in gateway.audit.events(type="http", sandbox="job")] == [
        "http://a.test/"]


def test_an_unknown_policy_is_refused(serve, run):
    gateway = serve(FLEET, listen=["control"], unprivileged=True)
    done = run(["echo", "ran"], "--gateway", gateway.control, "--as", "c", audit=False)
    assert (done.returncode, done.stdout) == (125, "") and '"c"' in done.stderr


@pytest.mark.parametrize("guests, admitted", [
    ({}, False), ({"users": [1]}, False), ({"groups": [1]}, False),
    ({"users": [isolation.UID]}, True), ({"groups": [isolation.GID]}, True),
])
def test_peer_credentials_decide_who_may_attach(serve, run, yett, tmp_path, guests, admitted):
    need_root()
    path = tmp_path / "control.sock"
    serve(with_gateway(listen={"control": {"path": path, **guests}}))
    done = run(["true"], "--gateway", path, audit=False)
    assert done.returncode == (0 if admitted else 125)
    assert admitted or "gateway.listen.control" in done.stderr
    assert yett("reload", "--gateway", path, unprivileged=True).returncode != 0


def test_a_launcher_is_told_what_to_hide_and_to_trust(serve, tmp_path, ca):
    (tmp_path / "key").write_text("from-a-file")
    gateway = serve({"secrets": {"one": {"env": "ONE"}, "two": {"file": tmp_path / "key"}}},
                    env={"ONE": "from-a-variable"}, listen=["control"])
    with Control(gateway.control) as control:
        control.attach("job")
    private = [gateway.policy_path, gateway.ca.key, gateway.audit.path, gateway.control,
               tmp_path / "key"]
    assert set(map(str, private)) <= set(control.attach_reply["hidden"])
    assert control.attach_reply["withheld"] == ["ONE"]
    assert control.attach_reply["secret_files"] == {str(tmp_path / "key"): False}
    assert control.attach_reply["ca"].split() == [
        line for path in (gateway.ca.cert, ca.cert)
        for line in pathlib.Path(path).read_text().split()]
    assert "from-a-" not in str(control.attach_reply)


def test_detaching_closes_that_sandbox_and_no_other(serve):
    gateway = serve(with_gateway(workers=2), listen=["control"])
    with Control(gateway.control) as leaving, Control(gateway.control) as staying:
        ports = [leaving.attach("job", "a"), staying.attach("job", "a")]
        with Wire.connect("127.0.0.1", ports[0]) as wire:
            wait_until(lambda: "yett_connections_open 1" in gateway.admin("/metrics").text)
            assert leaving.ask("detach") == {"type": "detached"}
            assert wire.is_closed()
        assert [is_listening(port) for port in ports] == [False, True]
    wait_until(lambda: "yett_sandboxes 0" in gateway.admin("/metrics").text)


def test_a_sandbox_ends_when_a_reload_removes_its_policy(serve):
    gateway = serve(FLEET, listen=["control"])
    with Control(gateway.control) as control:
        port = control.attach("job", "b")
        gateway.reload({"policies": {"a": FLEET["policies"]["a"]}})
        assert "policy_removed" in control.receive()["why"]
        assert not is_listening(port)


def test_launchers_are_told_when_the_gateway_stops(serve):
    gateway = serve(FLEET, listen=["control"])
    with Control(gateway.control) as control:
        control.attach("job")
        gateway.process.terminate()
        assert control.receive() == {"type": "failed", "why": "the gateway has stopped"}
        assert control.ask("detach") == {"type": "detached"}
    assert gateway.wait() == 0 and not gateway.control.exists()


ATTACH = {"type": "attach", "id": "x", "policy": "", "bandwidth": 0}


@pytest.mark.parametrize("members, answer", [
    ({**ATTACH, "id": "x" * 256}, "attached"),
    ({**ATTACH, "id": "x" * 257}, "refused"),
    ({**ATTACH, "id": 7}, "refused"),
    ({**ATTACH, "bandwidth": -1}, "refused"),
    *[({name: value for name, value in ATTACH.items() if name != missing}, "refused")
      for missing in ("id", "policy", "bandwidth")],
    ({"type": "sockets"}, "refused"),
])
def test_a_first_message_is_checked(serve, members, answer):
    with Control(serve({}, listen=["control"]).control) as control:
        assert control.ask(**members)["type"] == answer


def test_sockets_are_checked_and_bounded(serve):
    gateway = serve({}, listen=["control"])
    with socket.socket() as unbound, socket.create_server(("127.0.0.1", 0)) as listener:
        for handed, kinds in [([unbound], ["capture"]), ([listener], ["dns_udp"]),
                              ([listener], []), ([listener] * 16, ["capture"] * 16)]:
            with Control(gateway.control) as control:
                control.attach("job")
                assert control.ask("sockets", sockets=handed, kinds=kinds)["type"] == "failed"
        with Control(gateway.control) as control:
            control.attach("job")
            control.send("sockets", [listener] * 15, kinds=["capture"] * 15)
            assert control.ask("detach") == {"type": "detached"}


def test_a_worker_with_no_descriptor_left_fails_only_that_sandbox(serve):
    gateway = serve({}, listen=["control"], prefix=["prlimit", "--nofile=48"])
    hogs = [gateway.connect("admin") for _ in range(48)]
    wait_until(lambda: gateway.worker_descriptors() == 48)
    with Control(gateway.control) as control:
        control.attach("job")
        assert "out_of_resources" in control.receive()["why"]
    assert hogs[0].request("GET", "/healthz", "localhost").status == 200


def test_an_abandoned_socket_is_replaced_and_a_live_one_is_not(serve, yett, site, tmp_path):
    path = tmp_path / "control.sock"
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(path))
    gateway = serve({"gateway": {"listen": {"control": path}}})
    assert path.stat().st_mode & 0o777 == 0o600
    second = site.write_policy({}, gateway={
        "listen": {"control": path, "proxy": f"127.0.0.1:{free_port()}"}})
    done = yett("serve", "--policy", second)
    assert done.returncode == 125 and str(path) in done.stderr
    assert yett("reload", "--gateway", path).returncode == 0
    assert gateway.audit.wait(type="reload")["event"] == "applied"


def by_source(*sources):
    return with_gateway(identity={"sources": list(sources)})


def test_a_source_range_picks_the_policy(origins, serve):
    gateway = serve(by_source({"range": "127.0.2.0/24", "policy": "a"},
                              {"range": "127.0.2.9/32", "policy": "b"}), listen=["dns"])
    reached = {source: [gateway.get(f"http://{host}.test/", source=source).status
                        for host in ("a", "b", "top")]
               for source in ("127.0.2.1", "127.0.2.9", "127.0.3.1")}
    assert reached == {"127.0.2.1": [200, 403, 403], "127.0.2.9": [403, 200, 403],
                       "127.0.3.1": [407, 407, 407]}
    assert gateway.audit.wait(url="http://b.test/", status=200)["sandbox"] == "127.0.2.9"
    for source, status in [("127.0.2.1", "NOERROR"), ("127.0.2.9", "NXDOMAIN"),
                           ("127.0.3.1", "REFUSED")]:
        done = gateway.client([need("dig"), "-b", source, "@127.0.0.1", "-p", gateway.ports["dns"],
                               "a.test"])
        assert f"status: {status}" in done.stdout


def test_an_idle_source_is_forgotten_and_a_connected_one_is_not(origins, serve):
    gateway = serve(by_source({"range": "127.0.2.0/24", "policy": "a", "idle": "100ms"}))
    connected = gateway.connect(source="127.0.2.1")
    connected.request("GET", "http://a.test/", "a.test")
    gateway.get("http://a.test/", source="127.0.2.2")
    ended = gateway.audit.wait(type="lifecycle", event="end")
    assert (ended["sandbox"], ended["reason"]) == ("127.0.2.2", "idle")
    assert "yett_sandboxes 1" in gateway.admin("/metrics").text
    assert connected.request("GET", "http://a.test/", "a.test").status == 200


def test_a_reload_that_changes_who_a_client_is_ends_its_sandbox(origins, serve):
    gateway = serve(FLEET)
    assert gateway.get("http://top.test/").status == 200
    for policy, ended in [("a", "default"), ("b", "127.0.0.1")]:
        gateway.reload(by_source({"range": "127.0.0.1/32", "policy": policy}))
        assert gateway.audit.wait(event="end", sandbox=ended)["reason"] == "policy_removed"
        assert gateway.get(f"http://{policy}.test/").status == 200
        assert gateway.get("http://top.test/").status == 403

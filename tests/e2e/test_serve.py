"""`yett serve` as an operator sees it: starting, listeners, the admin pages, and stopping."""
import json
import os
import pathlib
import re
import signal
import socket
import ssl
import subprocess
import threading
import time

import pytest

from harness import Reply, need, pki
from harness.load import Load
from harness.process import PATIENCE, free_port, is_listening, wait_until
from harness.wire import Wire

PLAIN = {"allow": ["http://api.test"]}


def plain_origin(origin, handler=None):
    return origin("api.test", handler, tls=False, port=80)


def samples(gateway):
    lines = gateway.admin("/metrics").text.splitlines()
    return {name: float(value) for name, value in
            (line.split(" ") for line in lines if not line.startswith("#"))}


def test_first_start_makes_a_ca_that_later_starts_keep(origin, serve, tmp_path):
    origin("api.test")
    policy = {"allow": ["api.test"], "gateway": {"ca": None, "state_dir": tmp_path / "state"}}
    serve(policy).stop()
    key = (tmp_path / "state/ca.key").read_bytes()
    assert (tmp_path / "state/ca.key").stat().st_mode & 0o777 == 0o600
    wire = serve(policy).tls("api.test", ca_file=tmp_path / "state/ca.crt")
    assert wire.request("GET", "/", "api.test").status == 200
    assert (tmp_path / "state/ca.key").read_bytes() == key


def test_events_go_to_standard_output_and_nothing_else_does(origin, serve):
    plain_origin(origin)
    gateway = serve({**PLAIN, "gateway": {"audit": None}})
    gateway.get("http://api.test/")
    assert gateway.stop() == 0
    events = [json.loads(line) for line in gateway.stdout.splitlines()]
    assert sorted(event.get("event", event["type"]) for event in events) == [
        "gateway_started", "gateway_stopping", "http"]


@pytest.mark.parametrize("changes, words", [
    ({"allw": []}, "allow"),
    ({"secrets": {"key": {"env": "ABSENT"}}}, "ABSENT"),
    ({"gateway": {"listen": None}}, "names no listener"),
    ({"gateway": {"audit": "/dev/null/audit"}}, "/dev/null/audit"),
    ({"gateway": {"upstream": {"ca_files": ["absent.crt"]}}}, "absent.crt"),
    ({"gateway": {"listen": {"control": {"path": "s", "users": ["no-such"]}}}}, "no-such"),
])
def test_what_the_policy_names_must_be_usable(yett, site, changes, words):
    path = site.write_policy(changes, gateway={"listen": {"proxy": f"127.0.0.1:{free_port()}"}})
    done = yett("serve", "--policy", path)
    assert done.returncode == 2 and words in done.stderr


def test_a_port_in_use_is_named(yett, site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        path = site.write_policy({}, gateway={"listen": {"dns": address}})
        done = yett("serve", "--policy", path)
    assert done.returncode == 125
    assert "gateway.listen.dns" in done.stderr and address in done.stderr


def test_port_zero_is_reported(serve):
    gateway = serve({"gateway": {"listen": {"admin": "127.0.0.1:0"}}})
    gateway.ports["admin"] = int(re.search(r"admin 127.0.0.1:(\d+)", gateway.stderr)[1])
    assert gateway.admin("/healthz").status == 200


def test_connections_are_spread_over_the_threads(origin, serve):
    api = plain_origin(origin)
    gateway = serve({**PLAIN, "gateway": {"workers": 3}})
    for _ in range(9):
        assert gateway.get("http://api.test/").status == 200
    # Each thread has a pool of its own.
    assert len({id(request.wire) for request in api.requests}) == 3


def test_metrics_count_what_happened(origin, serve):
    plain_origin(origin, lambda request: Reply(200, "12345"))
    gateway = serve({**PLAIN, "gateway": {"workers": 2}}, listen=["dns"])
    for url in ["http://api.test/", "http://api.test/", "http://other.test/"]:
        gateway.get(url)
    gateway.client([need("dig"), "@127.0.0.1", "-p", gateway.ports["dns"], "other.test"])
    gateway.reload()
    gateway.reload("allow: [")
    wanted = {
        'yett_requests_total{verdict="allow"}': 2, 'yett_requests_total{verdict="deny"}': 1,
        'yett_responses_total{status="4xx"}': 1, 'yett_errors_total{error="not_allowed"}': 1,
        'yett_relayed_bytes_total{direction="down"}': 10, "yett_connections_total": 3,
        'yett_dns_queries_total{verdict="deny"}': 1, "yett_connections_open": 0,
        'yett_reloads_total{result="applied"}': 1, 'yett_reloads_total{result="failed"}': 1,
        "yett_sandboxes": 1, "yett_audit_healthy": 1, "yett_request_duration_seconds_count": 3,
    }
    wait_until(lambda: wanted.items() <= samples(gateway).items(),
               lambda: wanted.items() - samples(gateway).items())


def test_promtool_accepts_the_metrics(serve):
    done = subprocess.run([need("promtool"), "check", "metrics"], capture_output=True, text=True,
                          input=serve({}).admin("/metrics").text, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_admin_listener_is_read_only(serve):
    gateway = serve({})
    with gateway.connect("admin") as wire:
        statuses = [wire.request(method, path, "localhost").status for method, path in [
            ("GET", "/healthz"), ("GET", "/readyz?verbose"), ("GET", "/"), ("POST", "/healthz")]]
    assert statuses == [200, 200, 404, 405]
    with gateway.connect("admin") as wire:
        wire.send("nonsense\r\n\r\n")
        assert wire.read_response().status == 400


def test_idle_admin_connections_cannot_shut_a_probe_out(serve):
    gateway = serve({})
    idle = [gateway.connect("admin") for _ in range(64)]
    assert idle[-1].request("GET", "/healthz", "localhost").status == 200
    assert gateway.admin("/healthz").status == 200
    assert idle[0].is_closed()
    assert idle[1].request("GET", "/healthz", "localhost").status == 200


def test_it_is_not_ready_while_the_audit_cannot_be_written(serve):
    gateway = serve({"gateway": {"audit": "/dev/full"}})
    wait_until(lambda: gateway.admin("/readyz").status == 503)
    assert gateway.admin("/healthz").status == 200
    assert gateway.stop() == 125


@pytest.fixture
def tls_listener(serve, origin, ca, tmp_path):
    origin("api.test")
    clients = pki.Authority(tmp_path / "clients")
    cert, key = ca.issue("127.0.0.1")
    port = free_port()
    gateway = serve({"allow": ["api.test"], "gateway": {"listen": {"proxy": {
        "address": f"127.0.0.1:{port}", "cert": cert, "key": key, "client_ca": clients.cert}}}})
    return gateway, port, clients


def test_tls_on_the_proxy_listener(tls_listener, ca):
    gateway, port, clients = tls_listener
    cert, key = clients.issue("client.test")
    done = gateway.curl("--proxy", f"https://127.0.0.1:{port}", "--proxy-cacert", ca.cert,
                        "--proxy-cert", cert, "--proxy-key", key, "https://api.test/")
    assert (done.returncode, done.stdout) == (0, "ok")


@pytest.mark.parametrize("shows_one", [True, False])
def test_a_client_without_a_certificate_from_that_ca_is_refused(tls_listener, ca, shows_one):
    _, port, _ = tls_listener
    context = pki.client_context(ca.cert)
    if shows_one:
        context.load_cert_chain(*ca.issue("client.test"))
    with Wire.connect("127.0.0.1", port) as wire:
        with pytest.raises((ssl.SSLError, EOFError, ConnectionError)):
            wire.start_tls(context, "127.0.0.1").request("CONNECT", "api.test:443", "api.test:443",
                                                         stream=True)


def test_a_listener_key_that_does_not_match_is_refused(yett, site, ca):
    proxy = {"address": f"127.0.0.1:{free_port()}", "cert": ca.issue("a.test")[0], "key": ca.key}
    done = yett("serve", "--policy", site.write_policy({}, gateway={"listen": {"proxy": proxy}}))
    assert done.returncode == 2 and str(ca.key) in done.stderr


@pytest.fixture
def held_request(origin, serve):
    """Starts a gateway with one request that its origin answers only when told to."""
    release = threading.Event()
    api = plain_origin(origin, lambda request: release.wait(PATIENCE) and Reply(200, "late"))

    def start(**timeouts):
        gateway = serve({**PLAIN, "gateway": {"timeouts": {"drain": "10m", **timeouts}}})
        wire = gateway.connect()
        wire.send("GET http://api.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n")
        wait_until(lambda: api.requests)
        gateway.send_signal(signal.SIGTERM)
        return gateway, wire, release

    yield start
    release.set()


def test_a_drain_finishes_what_is_open_and_takes_no_more(held_request):
    gateway, wire, release = held_request()
    wait_until(lambda: gateway.admin("/readyz").status == 503)
    wait_until(lambda: not is_listening(gateway.port))
    assert gateway.admin("/healthz").status == 200
    release.set()
    response = wire.read_response()
    assert (response.text, response.headers["connection"]) == ("late", "close")
    wire.close()
    assert gateway.wait() == 0
    assert gateway.audit.wait(type="http")["complete"]


def test_a_drain_ends_at_its_timeout(held_request):
    gateway, wire, _ = held_request(drain="200ms")
    assert gateway.wait() == 0
    assert wire.read_response().status == 503
    assert gateway.audit.wait(type="http")["error"] == "shutting_down"


def test_a_second_signal_ends_a_drain(held_request):
    gateway, _, _ = held_request()
    gateway.audit.wait(event="gateway_stopping")
    assert gateway.stop(signal.SIGINT) == 0
    assert gateway.audit.wait(type="http")["error"] == "shutting_down"


def test_an_idle_connection_does_not_hold_up_a_drain(origin, serve):
    plain_origin(origin)
    gateway = serve({**PLAIN, "gateway": {"timeouts": {"drain": "10m", "head": "10m"}}})
    assert gateway.connect().request("GET", "http://api.test/", "api.test").status == 200
    gateway.connect()
    assert gateway.stop() == 0


def test_a_drain_under_load_fails_no_request(origin, serve):
    plain_origin(origin)
    gateway = serve({**PLAIN, "gateway": {"workers": 2}})

    def request():
        try:
            wire = Wire.connect("127.0.0.1", gateway.port)
        except ConnectionRefusedError:
            return False
        with wire:
            assert wire.request("GET", "http://api.test/", "api.test").status == 200

    with Load(*[request] * 4, pause=0) as load:
        wait_until(lambda: load.count > 100)
        assert gateway.stop() == 0
    assert len(gateway.audit.events(type="http", status=200)) == load.count


def test_the_service_manager_is_told_each_step(spawn, binary, site):
    name = f"yett-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + name)
        manager.settimeout(PATIENCE)
        path = site.write_policy({}, gateway={"listen": {"proxy": f"127.0.0.1:{free_port()}"}})
        gateway = spawn([binary, "serve", "--policy", path],
                        env=site.environment({"NOTIFY_SOCKET": "@" + name}))
        assert manager.recv(256) == b"READY=1"
        gateway.send_signal(signal.SIGHUP)
        assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", manager.recv(256))
        assert manager.recv(256) == b"READY=1"
        assert gateway.stop() == 0
        assert manager.recv(256) == b"STOPPING=1"


def test_the_limit_on_descriptors_is_raised(serve):
    gateway = serve({}, prefix=["prlimit", "--nofile=64:900"])
    limits = pathlib.Path(f"/proc/{gateway.worker_pid}/limits").read_text()
    assert re.search(r"open files +900 +900", limits)


def test_running_out_of_descriptors_harms_only_newcomers(origin, serve):
    plain_origin(origin)
    gateway = serve(PLAIN, prefix=["prlimit", "--nofile=64"])
    early = gateway.connect()
    flood = [gateway.connect() for _ in range(80)]
    refusal = flood[-1].read_response()
    assert (refusal.status, refusal.json()["error"]) == (503, "out_of_resources")
    assert early.request("GET", "http://api.test/", "api.test").status == 200
    assert samples(gateway)["yett_accept_failures_total"] > 0
    assert gateway.audit.wait(error="out_of_resources")["verdict"] == "deny"
    for wire in flood:
        wire.close()
    wait_until(lambda: samples(gateway)["yett_connections_open"] == 1)
    assert gateway.get("http://api.test/").status == 200


def test_with_no_descriptor_left_clients_wait_and_the_worker_does_not_spin(origin, serve):
    plain_origin(origin)
    gateway = serve(PLAIN, prefix=["prlimit", "--nofile=48"])
    hogs = [gateway.connect("admin") for _ in range(48)]
    gateway_stat = pathlib.Path(f"/proc/{gateway.worker_pid}/stat")
    wait_until(lambda: gateway.worker_descriptors() == 48)
    waiting = gateway.connect()
    gateway.audit.wait(error="out_of_resources")

    def cpu_seconds():
        return sum(map(int, gateway_stat.read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    time.sleep(0.5)
    assert cpu_seconds() - before < 0.1
    for wire in [waiting, *hogs]:
        wire.close()
    wait_until(lambda: gateway.worker_descriptors() < 30)
    assert gateway.get("http://api.test/").status == 200

"""Two gateways behind HAProxy, with one store between them."""
import pytest

from harness import need, pki
from harness.load import Load
from harness.process import free_port, wait_until
from harness.tokens import Tokens, write_key
from harness.wire import Wire

# With one thread, connections take their turns in the order in which they were made.
BALANCER = """
global
    nbthread 1
defaults
    mode tcp
    timeout connect 10s
    timeout client 1m
    timeout server 1m
    retries 3
    option redispatch 1
listen gateways
    bind 127.0.0.1:{port}
    balance roundrobin
    option httpchk GET /readyz
    default-server inter 200ms fall 1 rise 1
    timeout check 10s
"""


def is_ready(gateway):
    return gateway.admin("/readyz").status == 200


class Fleet:
    def __init__(self, serve, spawn, yett, path):
        self._serve, self._spawn, self._path = serve, spawn, path
        self.store_port, self.port = free_port(), free_port()
        self.ca = pki.Authority(path / "fleet-ca")
        (path / "store.password").write_text("the-stores-password")
        self.policy = {
            "allow": ["api.test"],
            "policies": {"limited": {"allow": ["api.test"], "budget": {"requests": 6}}},
            "gateway": {
                "ca": {"cert": self.ca.cert, "key": self.ca.key},
                "identity": {"tokens": {"keys": [write_key(path / "token.key")]}},
                "store": {"url": f"redis://store.test:{self.store_port}",
                          "password": {"file": path / "store.password"}},
                "upstream": {"hosts": {"store.test": "127.0.0.1"}}}}
        self.start_store()
        self.gateways = [self.start_gateway(), self.start_gateway()]
        self.tokens = Tokens(yett, self.gateways[0].policy_path)
        config = path / "haproxy.cfg"
        config.write_text(BALANCER.format(port=self.port) + "".join(
            f"    server g{one.port} 127.0.0.1:{one.port} check port {one.admin_port}\n"
            for one in self.gateways))
        spawn([need("haproxy"), "-db", "-f", config], port=self.port)

    def start_store(self):
        self.store = self._spawn(
            [need("redis-server"), "--bind", "127.0.0.1", "--port", self.store_port, "--dir",
             self._path, "--save", "60 1", "--requirepass", "the-stores-password"],
            port=self.store_port)

    def start_gateway(self, ready=True):
        gateway = self._serve(self.policy)
        wait_until(lambda: not ready or is_ready(gateway), "the revocations to be read")
        return gateway

    def connect(self, login):
        """The answer to CONNECT through the balancer; after a 200, its wire has TLS."""
        wire = Wire.connect("127.0.0.1", self.port)
        response = wire.request("CONNECT", "api.test:443", "api.test:443", login, stream=True)
        if response.status == 200:
            wire.start_tls(pki.client_context(self.ca.cert), "api.test")
        return response

    def status(self, login):
        response = self.connect(login)
        with response.wire as wire:
            if response.status != 200:
                return response.status
            return wire.request("GET", "/", "api.test").status


@pytest.fixture
def fleet(origin, serve, spawn, yett, tmp_path):
    origin("api.test")
    return Fleet(serve, spawn, yett, tmp_path)


def direct(gateway, login):
    return gateway.try_connect("api.test:443", login).status


def test_they_share_one_budget(fleet):
    login = fleet.tokens.login("job", "limited")
    assert [fleet.status(login) for _ in range(10)] == [200] * 6 + [429] * 4
    for gateway in fleet.gateways:
        assert gateway.audit.wait(type="http", status=200)["sandbox"] == "job"
    assert fleet.status(fleet.tokens.login("other", "limited")) == 200


def test_they_share_one_revocation(fleet):
    login = fleet.tokens.login("job")
    wires = [fleet.connect(login).wire for _ in fleet.gateways]
    fleet.tokens.revoke("job")
    for wire, gateway in zip(wires, fleet.gateways):
        with wire:
            assert wire.is_closed()
        assert gateway.audit.wait(event="end")["reason"] == "revoked"
    assert [direct(gateway, login) for gateway in [*fleet.gateways, fleet.start_gateway()]] == [
        407] * 3
    assert fleet.status(fleet.tokens.login("job")) == 200


def test_draining_one_under_load_fails_no_request(fleet):
    login = fleet.tokens.login("job")

    def on_new_connections():
        assert fleet.status(login) == 200

    def keeping_alive():
        with fleet.connect(login).wire as wire:
            for _ in range(20):
                response = wire.request("GET", "/", "api.test")
                assert response.status == 200
                if response.headers.get("connection") == "close":
                    break

    with Load(on_new_connections, keeping_alive, keeping_alive) as load:
        for gateway in fleet.gateways:
            gateway.audit.wait_for(30, type="http")
        assert fleet.gateways[0].stop() == 0
        so_far = load.count
        wait_until(lambda: load.count > so_far + 10)
    for gateway in fleet.gateways:
        assert {event["status"] for event in gateway.audit.events(type="http")} == {200}


def test_without_the_store_limits_fail_closed_and_then_recover(fleet, yett):
    limited, free, revoked = [fleet.tokens.login(*names)
                              for names in [("job", "limited"), ("free",), ("revoked",)]]
    fleet.tokens.revoke("revoked")
    wait_until(lambda: [direct(gateway, revoked) for gateway in fleet.gateways] == [407, 407])
    fleet.store.stop()
    assert [fleet.status(login) for login in (limited, limited, free, revoked)] == [
        503, 503, 200, 407]
    done = yett("token", "revoke", "--policy", fleet.gateways[0].policy_path, "free")
    assert done.returncode == 125 and "free is not revoked" in done.stderr

    # One that starts now cannot know what was revoked.
    newcomer = fleet.start_gateway(ready=False)
    assert (direct(newcomer, revoked), newcomer.admin("/readyz").status) == (503, 503)

    fleet.start_store()
    wait_until(lambda: fleet.status(limited) == 200)
    wait_until(lambda: is_ready(newcomer))
    assert [direct(newcomer, revoked), direct(newcomer, free)] == [407, 200]
    fleet.tokens.revoke("free")
    wait_until(lambda: [direct(gateway, free) for gateway in fleet.gateways] == [407, 407])


def test_a_reload_can_take_the_store_away_and_bring_it_back(fleet):
    gateway, login = fleet.gateways[1], fleet.tokens.login("job")
    local = {**fleet.policy, "gateway": {**fleet.policy["gateway"]}}
    del local["gateway"]["store"]
    assert gateway.reload(local)["event"] == "applied"
    fleet.tokens.revoke("job")
    assert direct(gateway, login) == 200
    for _ in range(2):
        assert gateway.reload(fleet.policy)["event"] == "applied"
        # It answers 503 for as long as a slow store has not been read.
        assert wait_until(lambda: {direct(gateway, login)} - {503}) == {407}

"""Secrets from a real Vault. Its RabbitMQ engine, aimed at a mock, supplies renewable leases."""
import base64
import concurrent.futures
import itertools
import json
import signal
import subprocess
import threading
import time
import urllib.parse

import pytest

from harness import Reply, Wire, free_port, isolation, need, wait_until
from harness.process import Server
from harness.secrets import injected, policy_for, start_up_error

ROOT = "root-token-of-the-test"
ENV = {"VAULT_TOKEN": ROOT}
ACCESS = """
path "secret/*" { capabilities = ["read"] }
path "queue*" { capabilities = ["read"] }
path "sys/leases/revoke" { capabilities = ["update"] }
"""
serials = itertools.count()


class Vault(Server):
    def __init__(self):
        port = 8200  # It takes the next one too, so this is kept apart from free_port().
        self.url = f"http://127.0.0.1:{port}"
        super().__init__([need("vault"), "server", "-dev", "-dev-no-store-token",
                          f"-dev-root-token-id={ROOT}", f"-dev-listen-address=127.0.0.1:{port}"],
                         port=port, env={"PATH": isolation.PATH, "HOME": "/nonexistent"})

    def ready(self):
        return "Development mode should NOT" in self.stdout

    def call(self, method, path, body=None, expect=(200, 204)):
        with Wire.connect("127.0.0.1", self.port) as wire:
            response = wire.request(method, f"/v1/{path}", "vault", {"X-Vault-Token": ROOT}, body)
        assert response.status in expect, response
        return response.json() if response.body else {}

    def put(self, path, **fields):
        self.call("POST", f"secret/data/{urllib.parse.quote(path)}", {"data": fields})

    def list(self, path):
        return self.call("LIST", path, expect=(200, 404)).get("data", {}).get("keys", [])

    def policy(self, source, login=None, **options):
        backend = {"address": self.url, **(login or {"token": {"env": "VAULT_TOKEN"}})}
        return policy_for(source, backends={"vault": backend}, **options)

    def approle(self, **settings):
        """The login, and the environment that it needs."""
        path = f"auth/approle/role/r{next(serials)}"
        self.call("POST", path, {"token_policies": ["access"], **settings})
        role_id = self.call("GET", f"{path}/role-id")["data"]["role_id"]
        secret_id = self.call("POST", f"{path}/secret-id", {})["data"]["secret_id"]
        return {"approle": {"role_id": role_id, "secret_id": {"env": "ID"}}}, {"ID": secret_id}


@pytest.fixture(scope="module")
def vault():
    with Vault() as server:
        wait_until(lambda: "data" in server.call("POST", "secret/data/up", {"data": {}},
                                                 expect=range(600)))
        server.call("PUT", "sys/policies/acl/access", {"policy": ACCESS})
        server.call("POST", "sys/auth/approle", {"type": "approle"})
        yield server


class Broker:
    """Mounts the engine. `users` are those that Vault has made and not deleted."""

    def __init__(self, vault, origin, ttl=3600, max_ttl=7200):
        self.vault, self.users, self.mount = vault, {}, f"queue{next(serials)}"
        server = origin("broker.test", self.handle, tls=False, address="127.0.0.1",
                        port=free_port())
        vault.call("POST", f"sys/mounts/{self.mount}", {"type": "rabbitmq"})
        vault.call("POST", f"{self.mount}/config/connection", {
            "connection_uri": f"http://127.0.0.1:{server.port}", "username": "a", "password": "b",
            "verify_connection": False})
        vault.call("POST", f"{self.mount}/config/lease", {"ttl": ttl, "max_ttl": max_ttl})
        vault.call("POST", f"{self.mount}/roles/app", {"tags": "management"})
        self.source = {"vault_lease": f"{self.mount}/creds/app", "key": "password"}

    def handle(self, request):
        if request.method == "PUT":
            self.users[request.path.split("/")[-1]] = request.json()["password"]
        else:
            self.users.pop(request.path.split("/")[-1], None)
        return Reply(204)

    @property
    def leases(self):
        return self.vault.list(f"sys/leases/lookup/{self.mount}/creds/app")


def test_both_versions_of_the_key_value_store(vault, origin, serve):
    api = origin("api.test")
    vault.put("ci/a b", token="first-value", user="someone")
    vault.put("ci/a b", token="second-value", user="someone")
    vault.call("POST", "sys/mounts/old/kv", {"type": "kv", "options": {"version": "1"}})
    vault.call("POST", "old/kv/ci", {"only": "third-value"})
    policy = vault.policy({"vault": "secret/ci/a b", "key": "token"}, inject={
        "headers": {"Authorization": "${key} ${key.user} ${pinned} ${old}"}})
    policy["secrets"]["pinned"] = {"vault": "secret/ci/a b", "key": "token", "revision": 1}
    policy["secrets"]["old"] = {"vault": "ci", "mount": "old/kv", "version": 1}
    assert injected(serve(policy, env=ENV), api) == "second-value someone first-value third-value"


def test_what_vault_kv_get_reads_is_read(vault, origin, serve):
    api = origin("api.test")
    vault.put("tidy/x", token="second\n")
    for mount, version in (("team/one", "1"), ("team/two", "2")):
        vault.call("POST", f"sys/mounts/{mount}", {"type": "kv", "options": {"version": version}})
    vault.call("POST", "team/one/x", {"token": "first"})
    wait_until(lambda: "data" in vault.call("POST", "team/two/data/x", {"data": {"token": "third"}},
                                            expect=range(600)))
    policy = vault.policy({"vault": "team/one/x"}, inject={
        "headers": {"Authorization": "${key} ${slashes} ${deep}"}})
    policy["secrets"].update(slashes={"vault": "/tidy//x/", "mount": "secret/", "version": 2},
                             deep={"vault": "team/two/x"})
    assert injected(serve(policy, env=ENV), api) == "first second third"


@pytest.mark.parametrize("source, token, cause", [
    ({"vault": "secret/absent", "key": "a"}, ROOT, "404; not found"),
    ({"vault": "secret/pair", "key": "c"}, ROOT, "field 'c' is missing"),
    ({"vault": "secret/pair"}, ROOT, "pick one with 'key'"),
    ({"vault": "secret/pair", "key": "a"}, "hidden-wrong", "403; permission denied"),
    ({"vault": "secret/pair", "key": "a"}, "", "VAULT_TOKEN is empty"),
])
def test_mistakes_are_named(vault, yett, site, source, token, cause):
    vault.put("pair", a="hidden-a", b="hidden-b")
    said = start_up_error(yett, site, vault.policy(source), env={"VAULT_TOKEN": token})
    assert "secret 'key'" in said and cause in said and "hidden" not in said


def test_a_value_that_rotates_under_load_fails_no_request(vault, origin, serve):
    api = origin("api.test")
    vault.put("busy", token="value-0")
    policy = vault.policy({"vault": "secret/busy", "key": "token", "refresh": "50ms"})
    gateway = serve({**policy, "gateway": {"workers": 2}}, env=ENV)
    stop = threading.Event()

    def load():
        with gateway.tls("api.test") as wire:
            for _ in range(20000):
                assert wire.request("GET", "/", "api.test").status == 200
                if stop.wait(0.001):
                    break
    with concurrent.futures.ThreadPoolExecutor() as pool:
        clients = [pool.submit(load) for _ in range(4)]
        try:
            for number in range(1, 6):
                vault.put("busy", token=f"value-{number}")
                wait_until(lambda: api.requests and f"value-{number}".encode()
                           in api.requests[-1].head)
        finally:
            stop.set()
    assert [client.result() for client in clients] == [None] * 4
    assert {request.headers["authorization"] for request in api.requests} <= {
        f"Bearer value-{number}" for number in range(6)}


def test_while_vault_is_down_the_last_value_serves_and_then_503(vault, origin, serve):
    api = origin("api.test")
    vault.put("outage", token="the-value")
    policy = vault.policy({"vault": "secret/outage", "refresh": "100ms", "ttl": "3s",
                           "timeout": "1s"})
    gateway = serve(policy, env=ENV)
    vault.send_signal(signal.SIGSTOP)
    try:
        assert injected(gateway, api) == "the-value"
        assert "out of reach" in gateway.audit.wait(type="secret", action="failed")["error"]
        wait_until(lambda: injected(gateway, api) is None)
    finally:
        vault.send_signal(signal.SIGCONT)
    wait_until(lambda: injected(gateway, api) == "the-value")
    gateway.audit.wait(type="secret", action="recovered")


def test_an_approle_login_is_replaced_when_revoked_and_given_up_at_exit(vault, origin, serve):
    api = origin("api.test")
    vault.put("role", token="first-value")
    login, env = vault.approle()
    before = set(vault.list("auth/token/accessors"))
    gateway = serve(vault.policy({"vault": "secret/role", "refresh": "100ms"}, login), env=env)
    assert injected(gateway, api) == "first-value"
    [accessor] = set(vault.list("auth/token/accessors")) - before
    vault.call("POST", "auth/token/revoke-accessor", {"accessor": accessor})
    vault.put("role", token="second-value")
    wait_until(lambda: injected(gateway, api) == "second-value")
    assert not gateway.audit.events(type="secret", action="failed")
    assert gateway.stop() == 0
    assert set(vault.list("auth/token/accessors")) <= before


def test_a_kubernetes_login(vault, origin, serve, tmp_path):
    def review(request):
        user = {"username": "system:serviceaccount:ci:yett", "uid": "1"}
        return Reply(201, {"status": {"authenticated": request.json()["spec"]["token"] == jwt,
                                      "user": user}})
    claims = {"kubernetes.io": {"namespace": "ci", "serviceaccount": {"name": "yett", "uid": "1"}}}
    jwt = ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
                   for part in ({"alg": "RS256"}, claims, "signature"))
    (tmp_path / "jwt").write_text(jwt)
    api = origin("api.test")
    cluster = origin("cluster.test", review, tls=False, address="127.0.0.1", port=free_port())
    vault.put("pod", token="the-value")
    vault.call("POST", "sys/auth/cluster", {"type": "kubernetes"})
    vault.call("POST", "auth/cluster/config", {
        "kubernetes_host": f"http://127.0.0.1:{cluster.port}", "disable_local_ca_jwt": True})
    vault.call("POST", "auth/cluster/role/gate", {
        "bound_service_account_names": "yett", "bound_service_account_namespaces": "ci",
        "token_policies": ["access"]})
    login = {"kubernetes": {"role": "gate", "mount": "cluster", "token_file": "jwt"}}
    assert injected(serve(vault.policy({"vault": "secret/pod"}, login)), api) == "the-value"


def test_the_namespace_is_sent_and_a_standby_is_followed(origin, serve):
    """Against a mock, since a development server has neither."""
    def active(request):
        assert (request.headers["x-vault-namespace"], request.headers["x-vault-token"]) == (
            "team/a", ROOT)
        return Reply(200, {"data": {"data": {"token": "the-value"}}})
    api = origin("api.test")
    origin("active.test", active)
    origin("standby.test", lambda r: Reply(307, "", {"Location": f"https://active.test{r.target}"}))
    backend = {"address": "https://standby.test", "namespace": "team/a"}
    gateway = serve(policy_for({"vault": "secret/x"}, backends={"vault": backend}), env=ENV)
    assert injected(gateway, api) == "the-value"


def test_a_lease_is_handed_in_and_is_gone_when_its_sandbox_exits(vault, origin, run):
    broker = Broker(vault, origin)
    hand_in = {"env": {"USER_NAME": "username", "URL": "amqp://${username}:${password}@mq"},
               "file": "password"}
    sandbox = run.start('echo "$USER_NAME $URL $(cat /run/secrets/password)"; read line',
                        policy=vault.policy({**broker.source, "hand_in": hand_in}), env=ENV,
                        stdin=subprocess.PIPE)
    wait_until(lambda: "\n" in sandbox.stdout, lambda: sandbox.stderr)
    [(user, password)] = broker.users.items()
    assert sandbox.stdout == f"{user} amqp://{user}:{password}@mq {password}\n"
    assert len(broker.leases) == 1
    sandbox.process.stdin.close()
    sandbox.wait()
    assert (broker.leases, broker.users) == ([], {})
    assert [event["action"] for event in sandbox.audit.events(type="secret")] == [
        "minted", "handed_in", "revoked"]
    assert password not in sandbox.audit.text


@pytest.mark.parametrize("ending", ["timeout", signal.SIGINT, signal.SIGKILL])
def test_a_lease_is_revoked_however_the_sandbox_ends(vault, origin, run, ending):
    broker = Broker(vault, origin)
    flags = ("--timeout", "500ms") if ending == "timeout" else ()
    sandbox = run.start("echo up; exec sleep 60", *flags, policy=vault.policy(broker.source),
                        env=ENV)
    sandbox.audit.wait(type="secret", action="minted")
    if not flags:
        wait_until(lambda: sandbox.stdout)
        sandbox.send_signal(ending)
    sandbox.wait()
    sandbox.audit.wait(type="secret", action="revoked")
    assert (broker.leases, broker.users) == ([], {})


def test_a_stored_secret_is_never_handed_in_as_if_it_were_a_lease(vault, run):
    vault.put("stored", token="hidden")
    source = {"vault_lease": "secret/data/stored", "key": "data", "hand_in": {"env": "VALUE"}}
    done = run("env", policy=vault.policy(source), env=ENV)
    assert done.returncode == 125 and "issues no lease" in done.stderr and not done.stdout


def test_a_lease_that_is_read_as_a_stored_secret_is_given_back(vault, origin, yett, site):
    broker = Broker(vault, origin)
    source = {"vault": broker.source["vault_lease"], "version": 1, "key": "password"}
    assert "write 'vault_lease'" in start_up_error(yett, site, vault.policy(source), ENV)
    assert (broker.leases, broker.users) == ([], {})


def test_a_lease_that_cannot_be_revoked_is_reported(vault, origin, run):
    broker = Broker(vault, origin)
    vault.call("PUT", "sys/policies/acl/narrow", {"policy": ACCESS.rsplit("path", 1)[0]})
    token = vault.call("POST", "auth/token/create", {"policies": ["narrow"]})["auth"]
    done = run(["true"], policy=vault.policy(broker.source),
               env={"VAULT_TOKEN": token["client_token"]})
    assert "was not revoked" in done.stderr and "sys/leases/revoke" in done.stderr
    assert done.audit.events(type="secret", action="revoke_failed")


@pytest.mark.slow
def test_leases_and_logins_are_renewed_and_then_replaced_without_a_gap(vault, origin, serve):
    broker = Broker(vault, origin, ttl=9, max_ttl=18)

    def check(request):
        valid = request.headers["authorization"].split()[1] in broker.users.values()
        return Reply(200 if valid else 401)
    api = origin("api.test", check)
    login, env = vault.approle(token_ttl=12, token_max_ttl=27)
    gateway = serve(vault.policy(broker.source, login), env=env)
    passwords, deadline = set(), time.monotonic() + 36
    while time.monotonic() < deadline:
        passwords.add(injected(gateway, api))
        time.sleep(0.2)
    assert None not in passwords and 2 <= len(passwords) <= 5
    assert gateway.audit.events(type="secret", action="renewed")
    assert gateway.stop() == 0
    wait_until(lambda: not broker.users)


@pytest.mark.slow
@pytest.mark.parametrize("replaced_early", [True, False])
def test_a_lease_is_replaced_when_the_token_in_a_file_ends(vault, origin, serve, tmp_path,
                                                           replaced_early):
    def write_token(ttl):
        auth = vault.call("POST", "auth/token/create",
                          {"policies": ["access"], "ttl": ttl, "renewable": False})["auth"]
        (tmp_path / "next").write_text(auth["client_token"] + "\n")
        (tmp_path / "next").rename(tmp_path / "token")
    broker, api = Broker(vault, origin), origin("api.test")
    write_token("15s")
    gateway = serve(vault.policy(broker.source, {"token": {"file": "token"}}))
    first = injected(gateway, api)
    assert list(broker.users.values()) == [first]
    if replaced_early:
        write_token("1h")
    wait_until(lambda: first not in broker.users.values())
    if not replaced_early:
        wait_until(lambda: injected(gateway, api) is None)
        write_token("1h")
    wait_until(lambda: injected(gateway, api) in broker.users.values())
    assert gateway.stop() == 0
    assert len(gateway.audit.events(type="secret", action="minted")) == 2

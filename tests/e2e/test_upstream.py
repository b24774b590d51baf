"""The way to an origin: addresses, verification, pools, and company networks."""
import base64
import select
import shutil
import socket
import ssl
import subprocess
import time

import pytest

from harness import Reply, Wire, need, pki

POLICY = {"allow": ["api.test", "http://api.test"]}
LOGIN = "Basic " + base64.b64encode(b"svc:hunter2").decode()


def upstream(rules=POLICY, **settings):
    return {**rules, "gateway": {"upstream": settings}}


def refusal(response):
    return response.status, response.json()["error"]


@pytest.mark.parametrize("flaw, words", [("unknown CA", "issuer"), ("other name", "mismatch"),
                                         ("expired", "expired")])
def test_an_unverified_origin_sees_no_request(origin, serve, ca, tmp_path, flaw, words):
    issuer = pki.Authority(tmp_path / "stranger") if flaw == "unknown CA" else ca
    api = origin("api.test", tls=issuer.server_context(
        "other.test" if flaw == "other name" else "api.test", days=-1 if flaw == "expired" else 1))
    response = serve(POLICY).get("https://api.test/")
    assert refusal(response) == (502, "origin_certificate") and words in response.json()["reason"]
    assert ("ca_files" in response.json()["hint"]) == (flaw == "unknown CA")
    assert not api.requests


@pytest.mark.parametrize("where", ["hashed directory", "bundle", "bundle beside a directory"])
def test_the_systems_roots_are_trusted(private_network, origin, serve, ca, tmp_path, where):
    roots = tmp_path / "roots"
    roots.mkdir()
    if "directory" in where:
        hashed = pki.Authority(tmp_path / "other") if "bundle" in where else ca
        shutil.copy(hashed.cert, roots / "test.pem")
        subprocess.run([need("openssl"), "rehash", roots], check=True)
    if "bundle" in where:
        shutil.copy(ca.cert, roots / "ca-certificates.crt")
    subprocess.run([need("mount"), "--bind", roots, "/etc/ssl/certs"], check=True)
    origin("api.test")
    assert serve(upstream(ca_files=None)).get("https://api.test/").status == 200


def test_an_origin_without_tls_is_named_as_such(raw_origin, serve):
    raw_origin("api.test", lambda wire: wire.read() and wire.send("HTTP/1.1 400 No\r\n\r\n"),
               port=443)
    assert refusal(serve(POLICY).get("https://api.test/")) == (502, "origin_tls_error")


def test_a_handshake_that_never_ends_gets_504(raw_origin, serve):
    raw_origin("api.test", Wire.read_all, port=443)
    gateway = serve({**POLICY, "gateway": {"timeouts": {"connect": "200ms"}}})
    assert refusal(gateway.get("https://api.test/")) == (504, "connect_timeout")


def test_an_address_is_verified_as_an_address(origin, serve):
    origin("127.0.1.9", address="127.0.1.9")
    origin("127.0.1.9", address="127.0.1.8")
    gateway = serve({"allow": ["https://127.0.1.9", "https://127.0.1.8"]})
    assert gateway.get("https://127.0.1.9/").status == 200
    assert refusal(gateway.get("https://127.0.1.8/")) == (502, "origin_certificate")


def test_sessions_are_resumed_until_the_trust_changes(origin, serve, tmp_path):
    def handler(request):
        request.wire.send_message("HTTP/1.1 200 OK", {"Connection": "close"},
                                  str(request.wire.socket.session_reused))
        request.wire.read()

    origin("api.test", handler)
    gateway = serve(POLICY)
    assert [gateway.get("https://api.test/").text for _ in range(3)] == ["False", "True", "True"]
    gateway.reload(upstream(ca_files=[pki.Authority(tmp_path / "other").cert]))
    assert refusal(gateway.get("https://api.test/")) == (502, "origin_certificate")


def test_a_client_certificate_goes_only_to_its_host(origin, serve, ca):
    context = ca.server_context("api.test", "other.test")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(ca.cert)
    origin(["api.test", "other.test"], tls=context, handler=lambda request: Reply(
        200, request.wire.socket.getpeercert()["subjectAltName"][0][1]))
    cert, key = ca.issue("gateway.test")
    gateway = serve(upstream({"allow": ["api.test", "other.test"]},
                             client_certificates=[{"host": "api.test", "cert": cert, "key": key}]))
    assert gateway.get("https://api.test/").text == "gateway.test"
    assert gateway.get("https://other.test/").status == 502


def test_a_client_certificate_may_be_asked_for_after_the_handshake(origin, serve, ca):
    def handler(request):
        tls = request.wire.socket
        tls.verify_client_post_handshake()
        tls.do_handshake()
        select.select([tls], [], [], 10)
        tls.settimeout(0.2)
        with pytest.raises(TimeoutError):  # This reads the certificate, and no data follows it.
            tls.recv(1)
        return Reply(200, str(tls.getpeercert()))

    context = ca.server_context("api.test")
    context.verify_mode, context.post_handshake_auth = ssl.CERT_REQUIRED, True
    context.load_verify_locations(ca.cert)
    origin("api.test", handler, tls=context)
    cert, key = ca.issue("gateway.test")
    gateway = serve(upstream(client_certificates=[{"host": "api.test", "cert": cert, "key": key}]))
    assert "gateway.test" in gateway.get("https://api.test/").text


def test_a_key_that_does_not_fit_its_certificate_stops_the_start(site, yett, ca):
    entry = {"host": "api.test", "cert": ca.issue("a.test").cert, "key": ca.issue("b.test").key}
    done = yett("serve", "--policy", site.write_policy(
        upstream(client_certificates=[entry]), gateway={"listen": {"proxy": "127.0.0.1:3128"}}))
    assert done.returncode and "is not the key of" in done.stderr


def test_dead_silent_and_guarded_addresses_are_passed_over(origin, serve):
    origin("api.test", address="::1", tls=False)
    guarded = origin("api.test", address="127.0.0.9", tls=False)
    # With its queue full, a listener answers no SYN.
    with socket.create_server(("127.0.1.2", 80), backlog=0), Wire.connect("127.0.1.2", 80):
        gateway = serve(upstream(hosts={"api.test": ["127.0.0.9", "127.0.1.2", "127.0.1.3", "::1"]},
                                 addresses=["127.0.1.0/24", "::1/128"]))
        started = time.monotonic()
        assert gateway.get("http://api.test/").status == 200
        assert 0.2 < time.monotonic() - started < 5
    assert not guarded.connections


def test_a_pooled_connection_does_not_lend_its_rules_addresses(origin, serve):
    api = origin("api.test")
    gateway = serve(upstream({"allow": [{"url": "api.test/in/**", "addresses": [api.address]},
                                        "api.test/out/**"]}, addresses=None))
    assert gateway.get("https://api.test/in/").status == 200
    assert refusal(gateway.get("https://api.test/out/")) == (403, "address_refused")
    assert len(api.requests) == 1


def test_sandboxes_never_share_a_connection(origin, serve):
    api = origin("api.test")
    gateway = serve({"policies": {"ci": POLICY},
                     "gateway": {"identity": {"sources": [{"range": "127.0.2.0/24",
                                                           "policy": "ci"}]}}})
    for source in ("127.0.2.1", "127.0.2.2") * 2:
        assert gateway.get("https://api.test/", source=source).status == 200
    wires = [request.wire for request in api.requests]
    assert wires[0] is wires[2] and wires[1] is wires[3] and wires[0] is not wires[1]


def test_host_internal_is_one_port_and_never_the_gateways_own(origin, serve):
    granted, other = (origin("host.internal", address="127.0.0.1", tls=False, port=0)
                      for _ in range(2))
    gateway = serve({"allow": [granted.url]})
    admin = f"http://host.internal:{gateway.admin_port}"
    gateway.reload({"allow": [granted.url, admin]})
    assert gateway.get(granted.url + "/").status == 200
    assert refusal(gateway.get(other.url + "/")) == (403, "not_allowed")
    assert refusal(gateway.get(admin + "/")) == (403, "address_refused")


def test_a_listener_on_every_address_is_refused_on_each(private_network, serve):
    subprocess.run([need("ip"), "address", "add", "10.9.9.9/32", "dev", "lo"], check=True)
    gateway = serve({"allow": ["http://10.9.9.9:9901"],
                     "gateway": {"listen": {"admin": "0.0.0.0:9901"}}})
    assert refusal(gateway.get("http://10.9.9.9:9901/")) == (403, "address_refused")


class Parent:
    """A proxy that wants a login, and that alone knows where names lead."""

    def __init__(self, hosts):
        self.hosts, self.lines = hosts, []

    def __call__(self, request):
        self.lines.append(f"{request.method} {request.target}")
        host, _, port = request.headers["host"].partition(":")
        if request.headers.get("proxy-authorization") != LOGIN:
            return Reply(407, "", {"Proxy-Authenticate": "Basic"})
        if host not in self.hosts:
            return Reply(403)
        if request.method != "CONNECT":
            return Reply(200, "from the parent")
        with Wire.connect(self.hosts[host], int(port)) as far:
            request.wire.send("HTTP/1.1 200 Connection established\r\n\r\n")
            self._relay(request.wire.socket, far.socket)

    @staticmethod
    def _relay(near, far):
        while True:
            for ready in select.select([near, far], [], [])[0]:
                if not (data := ready.recv(65536)):
                    return
                (far if ready is near else near).sendall(data)


@pytest.fixture
def company(origin, serve, ca, tmp_path):
    """Starts a gateway behind a parent proxy, whose certificate is from a CA of its own."""
    def start(rules, tls=False, password="hunter2", trusted=True):
        authority = pki.Authority(tmp_path / "company")
        parent = Parent({"api.test": "127.0.3.1"})
        server = origin("proxy.test", parent, tls=tls and authority.server_context("proxy.test"),
                        port=8080)
        proxy = {"url": server.url, "user": "svc", "password": {"env": "PASSWORD"},
                 "bypass": ["**.corp.test"]}
        roots = [ca.cert, authority.cert] if trusted else [ca.cert]
        return parent, serve(upstream({"allow": rules}, proxy=proxy, ca_files=roots),
                             env={"PASSWORD": password})
    return start


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_only_what_is_allowed_reaches_the_parent(origin, raw_origin, company, tls):
    api = origin("api.test", address="127.0.3.1")
    raw_origin("api.test", lambda wire: wire.send("SSH-2.0"), address="127.0.3.1", port=22)
    origin("wiki.corp.test")
    local = origin("host.internal", address="127.0.0.1", tls=False, port=0)
    parent, gateway = company(["api.test/v1/**", "http://api.test", "tcp://api.test:22",
                               "wiki.corp.test", local.url], tls)
    assert gateway.get("https://api.test/admin").status == 403
    assert gateway.get("https://other.test/").status == 403
    assert gateway.get("https://wiki.corp.test/").text == "ok"
    assert gateway.get(local.url + "/").text == "ok"
    assert not parent.lines

    assert [gateway.get("https://api.test/v1/x").text for _ in range(2)] == ["ok", "ok"]
    assert gateway.get("http://api.test/a?b").text == "from the parent"
    assert gateway.tunnel("api.test:22").read() == b"SSH-2.0"
    assert parent.lines == ["CONNECT api.test:443", "GET http://api.test/a?b",
                            "CONNECT api.test:22"]
    assert "proxy-authorization" not in api.requests[0].headers


@pytest.mark.parametrize("url, options, words", [
    ("https://api.test/", {"password": "wrong"}, "login"),
    ("http://api.test/", {"password": "wrong"}, "login"),
    ("https://blocked.test/", {}, "403"),
    ("https://api.test/", {"tls": True, "trusted": False}, "certificate of the parent"),
])
def test_a_parents_refusal_is_explained(company, url, options, words):
    _, gateway = company([url + "**"], **options)
    response = gateway.get(url)
    assert refusal(response) == (502, "parent_proxy_error") and words in response.json()["reason"]
    assert words != "login" or "`password`" in response.json()["hint"]

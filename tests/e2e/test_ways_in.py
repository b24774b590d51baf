"""Every way into the gateway leads to the same verdict, the same key and the same record."""
import socket
import subprocess
import time

import pytest

from harness import Wire, need, pki

POLICY = {
    "secrets": {"key": {"env": "KEY"}},
    "allow": [{"url": "https://api.test/v1/**",
               "inject": {"headers": {"Authorization": "Bearer ${key}"}}},
              "http://plain.test"],
    "deny": ["DELETE https://api.test/**"],
    "routes": [{"from": "http://llm.internal/**", "to": "https://api.test/**"}],
}


def by_connect(gateway, method, path):
    return gateway.request(method, "https://api.test" + path)


def by_absolute_form(gateway, method, path):
    return gateway.connect().request(method, "https://api.test" + path, "api.test")


def by_forward_to(gateway, method, path):
    return gateway.connect().request(method, "/", "localhost",
                                     {"X-Forward-To": "https://api.test" + path})


def by_forward_to_origin(gateway, method, path):
    return gateway.connect().request(method, path, "localhost",
                                     {"X-Forward-To": "https://api.test"})


def by_route(gateway, method, path):
    return gateway.request(method, "http://llm.internal" + path)


def by_capture(gateway, method, path):
    wire = gateway.connect("transparent").start_tls(pki.client_context(gateway.ca_file), "api.test")
    return wire.request(method, path, "api.test")


def by_socks(gateway, method, path):
    wire = gateway.connect()
    wire.send(b"\5\1\0" + b"\5\1\0\3\x08api.test\1\xbb")
    assert wire.read_exactly(12)[:4] == b"\5\0\5\0"
    wire.start_tls(pki.client_context(gateway.ca_file), "api.test")
    return wire.request(method, path, "api.test")


@pytest.fixture
def api(origin):
    return origin("api.test")


@pytest.fixture
def plain(origin):
    return origin("plain.test", tls=False)


@pytest.fixture
def gateway(api, plain, serve):
    return serve(POLICY, env={"KEY": "sk-ways-in-0123"}, listen=["transparent"])


@pytest.mark.parametrize("way", [by_connect, by_absolute_form, by_forward_to, by_forward_to_origin,
                                 by_route, by_capture, by_socks])
def test_one_pipeline(api, gateway, way):
    assert way(gateway, "GET", "/v1/x?a=%2F").status == 200
    for method, path, error in [("GET", "/admin", "not_allowed"), ("DELETE", "/v1/x", "denied")]:
        refusal = way(gateway, method, path)
        assert (refusal.status, refusal.json()["error"]) == (403, error)
        assert refusal.headers["proxy-status"] == "yett; error=http_request_denied"
        assert refusal.json()["reason"] and refusal.json()["hint"]

    [seen] = api.requests
    assert (seen.target, seen.headers["host"]) == ("/v1/x?a=%2F", "api.test")
    assert seen.headers["authorization"] == "Bearer sk-ways-in-0123"
    assert "x-forward-to" not in seen.headers
    events = gateway.audit.wait_for(3, type="http")
    assert [(e["verdict"], e["url"], e["status"], e["secrets"]) for e in events] == [
        ("allow", "https://api.test/v1/x?a=%2F", 200, ["key"]),
        ("deny", "https://api.test/admin", 403, []),
        ("deny", "https://api.test/v1/x", 403, [])]


def test_curl_through_socks(api, gateway):
    done = gateway.curl("--proxy", f"socks5h://u:p@127.0.0.1:{gateway.port}", api.url + "/v1/x")
    assert (done.returncode, done.stdout) == (0, "ok")


def test_plain_http_inside_connect(plain, gateway):
    assert gateway.tunnel("plain.test:80").request("GET", "/a", "plain.test").status == 200
    assert plain.requests[0].target == "/a"


def test_bytes_sent_with_the_connect_are_not_lost(plain, gateway):
    wire = gateway.connect()
    wire.send("CONNECT plain.test:80 HTTP/1.1\r\nHost: plain.test:80\r\n\r\n"
              "GET /eager HTTP/1.1\r\nHost: plain.test\r\n\r\n")
    assert wire.read_response(body=False).status == 200
    assert wire.read_response().text == "ok"


def test_a_refused_connect_names_the_host_and_the_fix(gateway):
    refusal = gateway.try_connect("other.test:443")
    assert refusal.status == 403 and "other.test" in refusal.json()["hint"]
    assert gateway.audit.wait(type="http", method="CONNECT")["verdict"] == "deny"


def test_a_captured_client_can_read_its_refusal(gateway):
    wire = gateway.connect("transparent").start_tls(pki.client_context(gateway.ca_file), "no.test")
    assert wire.request("GET", "/", "no.test").json()["error"] == "not_allowed"


@pytest.mark.parametrize("server_name, host, status", [
    ("api.test", "api.test:443", 200), ("API.test", "Api.Test.", 200),
    ("api.test", "plain.test", 403), ("api.test", "api.test:8443", 403),
    ("plain.test", "api.test", 403), ("plain.test", "plain.test", 403)])
def test_one_name(api, gateway, server_name, host, status):
    response = gateway.tls("api.test", server_name=server_name).request("GET", "/v1/x", host)
    assert response.status == status
    if status == 403:
        assert response.json()["error"] == "name_mismatch" and not api.requests


def test_a_tunnel_cannot_be_used_as_a_proxy(api, plain, gateway):
    wire = gateway.tunnel("plain.test:80")
    assert wire.request("GET", "https://api.test/v1/x", "api.test").status == 403
    assert wire.request("GET", "/", "plain.test", {"X-Forward-To": api.url + "/v1/x"}).status == 200
    assert wire.request("CONNECT", "api.test:443", "api.test:443").status == 400
    assert not api.requests


@pytest.mark.parametrize("value", ["api.test/v1", "tcp://api.test:443", "https://u@api.test/v1/x"])
def test_a_bad_forward_to_gets_400(api, gateway, value):
    response = gateway.connect().request("GET", "/", "localhost", {"X-Forward-To": value})
    assert (response.status, response.json()["error"], api.requests) == (400, "bad_url", [])


def test_the_proxy_login_stays_at_the_gateway(plain, gateway):
    gateway.get("http://plain.test/", proxy_headers={"Proxy-Authorization": "Basic dTpw"})
    assert "proxy-authorization" not in plain.requests[0].headers


def test_a_refused_upload_keeps_the_connection(api, gateway):
    wire = gateway.tls("api.test")
    # The gateway does not wait for a refused body that stalls, so the kernel is given all of it.
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 300_000)
    with gateway.paused_worker():
        wire.send_message("POST /admin HTTP/1.1", {"Host": "api.test"}, b"x" * 300_000)
    assert wire.read_response().status == 403
    assert wire.request("GET", "/v1/x", "api.test").status == 200


def test_a_client_that_distrusts_the_ca_is_on_record(ca, gateway):
    done = gateway.client([need("curl"), "--cacert", ca.cert, "https://api.test/v1/x"])
    assert done.returncode == 60
    event = gateway.audit.wait(type="tcp", error="client_tls_error")
    assert event["destination"] == "api.test:443" and "trust" in event["hint"]


@pytest.mark.parametrize("message, code", [
    (b"\5\1\0\3\x07no.test\1\xbb", 2), (b"\5\3\0\1\0\0\0\0\0\1", 7)])
def test_socks_refusals(gateway, message, code):
    wire = gateway.connect()
    wire.send(b"\5\1\0" + message)
    assert wire.read_all()[:4] == bytes([5, 0, 5, code])
    assert gateway.audit.wait(type="tcp")["verdict"] == "deny"


def test_an_address_through_socks_is_told_to_send_the_name(api, gateway):
    wire = gateway.connect()
    wire.send(b"\5\1\0" + b"\5\1\0\1" + bytes(map(int, api.address.split("."))) + b"\1\xbb")
    assert wire.read_all()[:4] == bytes([5, 0, 5, 2])
    assert "socks5h://" in gateway.audit.wait(type="tcp", verdict="deny")["hint"]


def test_two_names_are_on_record_even_without_a_request(gateway):
    gateway.tls("api.test", server_name="plain.test").close()
    assert gateway.audit.wait(error="name_mismatch")["destination"] == "api.test:443"


@pytest.mark.parametrize("mode, first_bytes", [("synthetic", 1), ("real", 0)])
def test_a_slow_captured_client_may_still_name_its_host(private_network, origin, serve, mode,
                                                        first_bytes):
    origin("a.test", tls=False, port=8080)
    gateway = serve({"allow": ["http://a.test:8080"], "gateway": {"dns": {"mode": mode}}},
                    listen=["transparent"])
    capture = f"""table ip capture {{ chain out {{ type nat hook output priority -100;
        ip daddr 127.0.2.1 tcp dport 8080 redirect to :{gateway.ports["transparent"]}; }}; }}"""
    subprocess.run([need("nft"), "-f", "-"], input=capture, text=True, check=True)
    # "P" may begin HTTP/2's preface, so it leaves the protocol open.
    request = "PUT / HTTP/1.1\r\nHost: a.test:8080\r\n\r\n"
    with gateway.paused_worker():
        wire = Wire.connect("127.0.2.1", 8080)
        wire.send(request[:first_bytes])
    with wire:
        time.sleep(1.2)
        wire.send(request[first_bytes:])
        assert wire.read_response().status == 200


def test_the_oldest_unidentified_client_makes_room_and_known_ones_stay(plain, serve):
    most = 1024
    identity = {"sources": [{"range": "127.0.3.1/32"}]}
    gateway = serve({"allow": ["http://plain.test"], "gateway": {"identity": identity}})

    def status(wire):
        return wire.request("GET", "http://plain.test/", "plain.test").status

    known = gateway.connect(source="127.0.3.1")
    unidentified = [gateway.connect() for _ in range(most)]
    assert (status(unidentified[-1]), status(unidentified[0])) == (407, 407)
    assert status(gateway.connect()) == 407
    assert unidentified[0].is_closed()
    assert (status(unidentified[1]), status(known)) == (407, 200)

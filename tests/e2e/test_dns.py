"""The DNS server that sandboxes ask, and the gateway's own lookups."""
import ipaddress
import socket
import subprocess
import time

import pytest

from harness import need
from harness.dns import Resolver, parse_dig, query
from harness.process import PATIENCE, wait_until

SYNTHETIC = ipaddress.ip_network("198.18.0.0/15")


@pytest.fixture
def resolver(cleanup):
    return cleanup.enter_context(Resolver({}))


@pytest.fixture
def start(serve, resolver):
    """A gateway that resolves through `resolver` alone, with dig as its method."""
    def started(allow=("a.test",), **settings):
        upstream = {"resolvers": [resolver.endpoint], "hosts": None}
        return serve({"allow": list(allow), "gateway": {"upstream": upstream, **settings}},
                     listen=["dns"])

    return started


@pytest.mark.parametrize("transport", ["+notcp", "+tcp", "+noedns"])
def test_names_are_answered_from_the_rules_and_no_query_leaves(start, resolver, transport):
    gateway = start()
    allowed = gateway.dig(transport, "A.Test")
    assert ipaddress.ip_address(allowed.records[0]) in SYNTHETIC
    assert ("EDNS: version: 0" in allowed.text) == (transport != "+noedns")
    assert gateway.dig(transport, "-x", allowed.records[0]).records == ["a.test."]
    for qtype in ("AAAA", "HTTPS", "SRV", "TXT"):
        assert gateway.dig(transport, "a.test", qtype)[:2] == ("NOERROR", [])
    for name in ("b.test", "secret.a.test", r"a\.test", "."):
        assert gateway.dig(transport, "-q", name, "-t", "A")[:2] == ("NXDOMAIN", [])

    refusal = gateway.audit.wait(type="dns", name="secret.a.test")
    assert (refusal["verdict"], refusal["qtype"]) == ("deny", "A")
    assert refusal["hint"].endswith("--allow secret.a.test")
    assert len(gateway.audit.wait_for(10, type="dns")) == 10 and resolver.asked == []


def test_odd_queries_get_their_own_codes(start):
    gateway = start()
    assert gateway.dig("+edns=1", "+noednsnegotiation", "a.test").status == "BADVERS"
    assert gateway.dig("+opcode=update", "a.test").status == "NOTIMP"
    assert gateway.dig("+header-only").status == "FORMERR"
    assert gateway.dig("version.bind", "CH", "TXT").status == "REFUSED"
    gateway.audit.wait_for(4, type="dns", verdict="deny", error="bad_request")


def test_a_reload_changes_the_answers_and_a_restart_does_not(start):
    gateway = start()
    assert gateway.dig("a.test").records == start().dig("a.test").records
    gateway.reload({"allow": ["b.test"], "gateway": {"dns": {"range": "10.7.0.0/24"}}})
    assert gateway.dig("a.test").status == "NXDOMAIN"
    assert gateway.dig("b.test").records[0].startswith("10.7.0.")


def test_fixed_mode_gives_every_allowed_name_the_same_addresses(start):
    gateway = start(dns={"mode": "fixed", "address": ["10.0.0.5", "fd00::5"]})
    assert gateway.dig("a.test", "A").records == ["10.0.0.5"]
    assert gateway.dig("a.test", "AAAA").records == ["fd00::5"]
    assert gateway.dig("b.test").status == "NXDOMAIN"


def test_real_mode_resolves_allowed_names_through_the_guard(start, resolver):
    resolver.addresses = {"a.test": "127.0.1.9", "local.test": "127.0.0.1", "b.test": "127.0.1.9"}
    gateway = start(["a.test", "local.test", "absent.test"], dns={"mode": "real"})
    assert gateway.dig("a.test").records == gateway.dig("+tcp", "a.test").records == ["127.0.1.9"]
    assert gateway.dig("local.test")[:2] == ("NOERROR", [])
    assert gateway.dig("absent.test").status == gateway.dig("b.test").status == "NXDOMAIN"
    assert resolver.asked == ["a.test", "local.test", "absent.test"]
    assert "addresses:" in gateway.audit.wait(name="local.test", verdict="deny")["hint"]


def test_no_flood_hides_a_name_that_left_the_machine(start, resolver):
    gateway = start(["*.a.test"], dns={"mode": "real"}, workers=1)
    names = [f"n{number}.a.test" for number in range(100)]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", gateway.ports["dns"]))
        for name in ["cached.a.test"] * 1500 + names:
            client.send(query(name))
            client.recv(512)
    assert gateway.stop() == 0
    lookups = gateway.audit.events(type="dns")
    assert any("count" in one for one in lookups)
    assert set(names) <= set(resolver.asked) <= {one["name"] for one in lookups}


def test_no_flood_hides_a_name_that_a_failed_request_resolved(start, resolver):
    gateway = start(["http://*.a.test"], workers=1)
    proxy = f"http://127.0.0.1:{gateway.ports['proxy']}"
    subprocess.run([need("curl"), "-s", "-x", proxy, "http://n[1-1300].a.test/"],
                   stdout=subprocess.DEVNULL, env={}, timeout=60, check=True)
    assert gateway.stop() == 0 and len(resolver.asked) == 1300
    urls = {one["url"] for one in gateway.audit.events(type="http")}
    assert [name for name in resolver.asked if f"http://{name}/" not in urls] == []


def test_hints_are_rules_that_permit_the_name(start, yett):
    gateway = start()
    for name, url in (("wiki", "https://wiki/"), ("host.internal", "http://host.internal:81/")):
        gateway.dig(name)
        rule = gateway.audit.wait(name=name)["hint"].split()[-1].replace("PORT", "81")
        assert yett("explain", "--allow", rule, "GET", url).returncode == 0


@pytest.mark.slow
def test_a_connection_that_completes_no_query_is_closed(start):
    port, began = start().ports["dns"], time.monotonic()
    with socket.create_connection(("127.0.0.1", port), PATIENCE + 10) as client:
        time.sleep(5)
        client.send(b"\0\x20half")
        assert client.recv(1) == b"" and 9.5 < time.monotonic() - began < 14.5


def test_a_flood_is_counted_exactly_in_few_lines(start):
    gateway, began = start(), time.monotonic()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", gateway.ports["dns"]))
        for first in range(0, 10_000, 50):
            for number in range(first, first + 50):
                client.send(query(f"n{number}.denied.test", number))
            assert {client.recv(512)[3] & 15 for _ in range(50)} == {3}
    gateway.dig("a.test")
    assert gateway.stop() == 0

    refusals = gateway.audit.events(type="dns", verdict="deny")
    assert [one["name"] for one in refusals[:1000]] == [f"n{i}.denied.test" for i in range(1000)]
    assert sum(one.get("count", 1) for one in refusals) == 10_000
    # After the burst, each second has 20 lines of their own and twice 33 merged ones.
    assert len(refusals) < 1000 + 90 * (1 + time.monotonic() - began)
    assert "count" not in gateway.audit.wait(name="a.test")


def test_requests_that_wait_for_a_slow_resolver_share_a_query_and_delay_no_other(
        start, resolver, origin, site):
    origin(["a.test", "b.test"], tls=False)
    resolver.addresses = dict(site.hosts)
    gateway = start(["http://a.test", "http://b.test"])
    assert gateway.get("http://b.test/").status == 200

    resolver.answering.clear()
    waiting = [gateway.connect() for _ in range(20)]
    for wire in waiting:
        wire.send(b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
    assert gateway.get("http://b.test/").status == 200
    resolver.answering.set()
    assert [wire.read_response().status for wire in waiting] == [200] * 20
    assert resolver.asked == ["b.test", "a.test"]


def test_an_answer_that_changes_is_guarded_again(start, resolver, origin, site):
    server = origin("a.test", tls=False)
    resolver.addresses, resolver.ttl = dict(site.hosts), 0
    gateway = start(["http://a.test"])
    assert gateway.get("http://a.test/").status == 200
    server.stop()
    resolver.addresses["a.test"] = "127.0.0.1"
    refused = gateway.get("http://a.test/")
    assert (refused.status, refused.json()["error"]) == (403, "address_refused")


def test_a_resolver_that_is_down_or_knows_no_such_name_gives_502(start, resolver):
    gateway = start(["http://*.test"])
    absent = gateway.get("http://a.test/")
    assert absent.status == 502 and "no such name" in absent.json()["reason"]
    resolver.stop()
    down = gateway.get("http://b.test/")
    assert (down.status, down.json()["error"]) == (502, "dns_error")
    assert "unreachable" in down.json()["reason"]


@pytest.mark.slow
def test_a_resolver_that_is_silent_gives_504_and_is_used_when_it_returns(
        start, resolver, origin, site):
    origin("a.test", tls=False)
    resolver.addresses = dict(site.hosts)
    gateway = start(["http://a.test"])
    resolver.answering.clear()
    silent = gateway.get("http://a.test/")
    assert (silent.status, silent.json()["error"]) == (504, "dns_timeout")
    resolver.answering.set()
    wait_until(lambda: gateway.get("http://a.test/").status == 200, "service to return")


@pytest.mark.parametrize("server", ["", "+tcp", "@192.0.2.53", "@2001:db8::53"])
def test_a_sandbox_reaches_the_server_whichever_it_names(run, server):
    """Inside a sandbox these addresses, like all others, are on its own `lo`."""
    done = run(f"{need('dig')} {server} a.test", "--allow", "a.test")
    assert ipaddress.ip_address(parse_dig(done.stdout).records[0]) in SYNTHETIC


def test_a_search_list_is_walked_at_once(run):
    done = run([need("getent"), "ahostsv4", "a.test"], "--allow", "a.test",
               "--env", "LOCALDOMAIN=one.test two.test", "--env",
               "RES_OPTIONS=ndots:5 timeout:30")
    assert ipaddress.ip_address(done.stdout.split()[0]) in SYNTHETIC
    assert [(one["name"], one["verdict"]) for one in done.audit.events(type="dns")] == [
        ("a.test.one.test", "deny"), ("a.test.two.test", "deny"), ("a.test", "allow")]
    assert done.audit.wait(event="exit")["duration_ms"] < 15_000, "a lookup waited for its timeout"
